"""Whole language models through the daemon at KILN_SOCKET, beside transformers."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import kiln
import numpy as np
from kiln.generate import ModelError, Stream, Weights, load_weights, locate, open_checkpoint
from models import newcomer, workload
from models.random_model import CONFIGS, TITLES, load_random, random_prompt
from models.worker import Worker

ROUNDS = 3
# By the data sheets, in TB/s.
BANDWIDTHS = {"H100 80GB HBM3": 3.35, "H200": 4.8}


class Bench:
    def __init__(self, client: kiln.Client, options: argparse.Namespace, processes: ExitStack) -> None:
        self.client = client
        self.options = options
        self.processes = processes
        device = client.query("device")
        self.name = device["name"]
        self.torch_device = device["spec"].replace("hip", "cuda")
        known = [rate for name, rate in BANDWIDTHS.items() if name in self.name]
        self.bandwidth = options.bandwidth or next(iter(known), None)
        self.peers: dict[tuple[str, str], Worker] = {}

    def start_peers(self, wanted: list[tuple[str, str]]) -> None:
        """They compile side by side. Nothing is timed until all are ready, and idle."""
        started = time.perf_counter()
        for task, subject in wanted:
            self.peers[task, subject] = self.processes.enter_context(
                Worker("peer", task, subject, self.torch_device)
            )
        for key in wanted:
            try:
                self.peers[key].wait_until_ready()
            except RuntimeError as failure:
                print(f"FAILED: {failure}")
                del self.peers[key]
        if wanted:
            print(f"transformers was ready after {time.perf_counter() - started:.0f} s")

    def decoder(self, weights: Weights, prompt: list[int], steps: int) -> Callable[[], float]:
        """Gives tokens/s without the prompt's time."""
        stream = Stream(self.client, weights, len(prompt) + steps, len(prompt))

        def rate(count: int = steps) -> float:
            token = stream.start(prompt)
            start = time.perf_counter()
            for _ in range(count):
                token = stream.step(token)
            return count / (time.perf_counter() - start)

        rate(4)
        return rate

    def decode(self, shape: str, quantize: str | None = None) -> str:
        weights = load_random(self.client, shape, quantize)
        ours = self.decoder(weights, random_prompt(shape, workload.DECODE_PROMPT), workload.DECODE_STEPS)
        peer = None if quantize else self.peers.get(("decode", shape))
        rounds = [(ours(), peer.ask() if peer else 0) for _ in range(ROUNDS)]
        rate, peer_rate = map(statistics.median, zip(*rounds, strict=True))
        traffic = rate * bytes_per_token(weights, workload.DECODE_PROMPT + workload.DECODE_STEPS // 2) / 1e12
        kind = "eager" if self.torch_device == "cpu" else "compiled"  # as its `generate` decides
        line = f"{quantize or 'bf16'} at a context of 256: {rate:.1f} tokens/s, reading {traffic:.3f} TB/s"
        line += f", {traffic / self.bandwidth:.1%} of {self.bandwidth}" if self.bandwidth else ""
        return line + (f"; {kind} transformers {peer_rate:.1f}, ratio {rate / peer_rate:.2f}" if peer else "")

    def int4(self, shape: str) -> str:
        return self.decode(shape, "int4")

    def fp8(self, shape: str) -> str:
        return self.decode(shape, "fp8")

    def prefill(self, shape: str) -> str:
        prompt, peer = random_prompt(shape, workload.PREFILL_TOKENS), self.peers.get(("prefill", shape))
        read = partial(Stream(self.client, load_random(self.client, shape), len(prompt)).start, prompt)
        workload.median_seconds(read, 3)
        rounds = [(workload.median_seconds(read, 7), peer.ask(7) if peer else 0) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        line = f"{len(prompt)} tokens in {ours * 1e3:.2f} ms"
        return line + (
            f"; compiled transformers {theirs * 1e3:.2f} ms, ratio {theirs / ours:.2f}" if peer else ""
        )

    def second(self, shape: str) -> str:
        weights = load_random(self.client, shape)
        first = Stream(self.client, weights, newcomer.CAPACITY, newcomer.PROMPT)
        first.step(first.start(random_prompt(shape, newcomer.PROMPT)))
        times, added = [], []
        with ExitStack() as processes:  # they stay, so that none frees memory while another is measured
            for _ in range(ROUNDS):
                before = device_memory(self.client)
                answer = processes.enter_context(Worker("newcomer", shape)).ask()
                if not answer["attached"]:
                    raise RuntimeError("the second process uploaded the weights again")
                times.append(answer["seconds"] * 1e3)
                added.append((device_memory(self.client) - before) / 1e6)
        return (
            f"first token after {statistics.median(times):.1f} ms (worst {max(times):.1f}) with "
            f"{newcomer.PROMPT} prompt tokens and no tokenizer; it adds {max(added):.1f} MB, of which "
            f"{answer['cache'] / 1e6:.1f} is its cache, to {weights.buffer.size / 1e6:.0f} MB of weights"
        )

    def agree(self, shape: str) -> str:
        """transformers reads kiln's own sequence, so that one near tie does not part them for good."""
        tokens, count = random_prompt(shape, 100), 32
        stream = Stream(
            self.client, load_random(self.client, shape), len(tokens) + count, 64, keep_logits=True
        )
        ours = []
        for step in range(count):
            tokens.append(stream.step(tokens[-1]) if step else stream.start(tokens))
            ours.append(np.array(stream.logits))
        with (
            tempfile.TemporaryDirectory() as folder,
            Worker("peer", "logits", shape, self.torch_device) as peer,
        ):
            peer.ask({"tokens": tokens[:-1], "count": count, "path": str(Path(folder, "logits.npy"))})
            rounded, exact = np.load(Path(folder, "logits.npy"))
        errors = [np.linalg.norm(each - exact) / np.linalg.norm(exact) for each in (np.array(ours), rounded)]
        equal = [np.sum(each == exact.argmax(-1)) for each in (np.array(tokens[-count:]), rounded.argmax(-1))]
        line = (
            f"against transformers in f32, logits differ by {errors[0]:.2%} and {equal[0]} of {count} greedy "
            f"tokens are equal; for transformers in bf16, {errors[1]:.2%} and {equal[1]}"
        )
        if not errors[0] <= 1.5 * errors[1]:
            raise RuntimeError(line)
        return line

    def smol(self) -> str:
        folder = locate(workload.SMOL)
        with open_checkpoint(folder) as checkpoint:
            weights = load_weights(self.client, checkpoint)
        ours = self.decoder(weights, random_prompt("135m", workload.SMOL_PROMPT), workload.SMOL_STEPS)
        if self.options.no_peer:
            return f"{statistics.median(ours() for _ in range(ROUNDS)):.1f} tokens/s"
        with Worker("peer", "smol", str(folder), "cpu") as peer:
            peer.wait_until_ready()
            rounds = [{"kiln": ours(), **peer.ask()} for _ in range(ROUNDS)]
        rates = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
        rate = rates.pop("kiln")
        theirs = ", ".join(f"{value:.1f} in {name}" for name, value in rates.items())
        return (
            f"{rate:.1f} tokens/s; transformers {theirs}; ratio to its best {rate / max(rates.values()):.2f}"
        )


def bytes_per_token(weights: Weights, context: int) -> int:
    model, entries = weights.architecture, weights.layout.entries
    read = [entry for name, entry in entries.items() if name != "embedding" or "head" not in entries]
    cache = model.layers * 2 * context * model.kv_heads * model.head_size * 2
    return cache + sum(place.size for entry in read for place in entry.places.values())


def device_memory(client: kiln.Client) -> int:
    stats = client.query("stats")
    return int(stats["device_bytes"] + stats["scratch_bytes"] + stats["weights_stored_bytes"])


BY_SHAPE = ("decode", "prefill", "second", "int4", "fp8", "agree")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", metavar="SECTION|SHAPE", help=", ".join([*BY_SHAPE, "smol", *CONFIGS])
    )
    parser.add_argument("--no-peer", action="store_true", help="time only kiln, and so skip the compiling")
    parser.add_argument(
        "--bandwidth", type=float, metavar="TB/S", help="the limit; by default the data sheet's"
    )
    options = parser.parse_args()
    for word in set(options.words) - {*BY_SHAPE, "smol", *CONFIGS}:
        parser.error(f"{word!r} is neither a section nor a shape")
    return options


def report(title: str, measure: Callable[[], str]) -> bool:
    try:
        print(f"{title}: {measure()}", flush=True)
    except (kiln.KilnError, ModelError, RuntimeError) as failure:
        print(f"{title}: FAILED: {failure}", flush=True)
        return False
    return True


def main() -> int:
    options = parse_options()
    with kiln.connect() as client, ExitStack() as processes:
        bench = Bench(client, options, processes)
        on_cpu = bench.torch_device == "cpu"
        sections = [word for word in (*BY_SHAPE, "smol") if word in options.words]
        sections = sections or (["second", "smol"] if on_cpu else list(BY_SHAPE))
        shapes = [word for word in CONFIGS if word in options.words] or (["135m"] if on_cpu else ["1b", "8b"])
        cells = [(section, shape) for section in sections if section != "smol" for shape in shapes]
        compared = [cell for cell in cells if cell[0] in ("decode", "prefill") and not options.no_peer]
        print(f"Models on {bench.name}", flush=True)
        bench.start_peers(compared)
        passed = [len(bench.peers) == len(compared)]
        for section, shape in cells:
            if section not in ("decode", "prefill"):
                processes.close()  # the peers' memory is needed
            passed.append(
                report(f"{section}, random {TITLES[shape]} shape", partial(getattr(bench, section), shape))
            )
        if "smol" in sections:
            passed.append(report(f"decode, {workload.SMOL}", bench.smol))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
