"""Stock llama-bench through kiln: beside its own back end on the CPU, and beside kiln-generate on a GPU."""

import argparse
import ctypes
import itertools
import json
import os
import selectors
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import kiln
import llama_cpp
from gguf_files import smol_model
from kiln.generate import Stream
from models.random_gguf import KINDS, random_gguf
from models.random_model import TITLES, load_random, random_prompt
from private_daemon import TIMEOUT_S, Daemon, private_daemon

ROUNDS = 3
CPU_TOKENS, GPU_TOKENS = 32, 512
CPU_CROWD, GPU_CROWD = 4, 8
NEAREST_SCHEME = {"BF16": None, "F16": None, "Q8_0": "fp8", "Q6_K": "fp8"}  # otherwise int4


@dataclass
class Result:
    rate: float  # tokens a second, over all the processes
    copies: float = 0  # of the weights, in the daemon
    pass_size: float = 0
    pass_us: float = 0  # on the device


def watch(
    processes: list[subprocess.Popen[bytes]], at_start: Callable[[], None], limit_s: float
) -> list[list[float]]:
    """When each process began its rounds, from the moment that all are generating."""
    marks: list[list[float]] = [[] for _ in processes]
    logs, started, deadline = [b""] * len(processes), False, time.monotonic() + limit_s
    with selectors.DefaultSelector() as selector:
        for index, process in enumerate(processes):
            assert process.stderr
            selector.register(process.stderr, selectors.EVENT_READ, index)
        while not started or min(map(len, marks)) <= ROUNDS:
            events = selector.select(deadline - time.monotonic())
            if not events:
                raise TimeoutError(f"llama-bench did not finish its rounds in {limit_s:.0f} s")
            for key, _ in events:
                text, seen = os.read(key.fd, 1 << 16), logs[key.data].count(b": generation run ")
                if not text:
                    raise RuntimeError(
                        f"llama-bench ended:\n{logs[key.data].decode(errors='replace')[-2000:]}"
                    )
                logs[key.data] += text
                marks[key.data] += [time.perf_counter()] * (logs[key.data].count(b": generation run ") - seen)
            if not started and all(marks):
                marks, started = [own[-1:] if len(marks) == 1 else [] for own in marks], True
                at_start()
    return marks


def decode(
    daemon: Daemon | None,
    model: Path,
    tokens: int,
    count: int = 1,
    *options: str | int,
    limit_s: float = TIMEOUT_S,
) -> Result:
    """`count` processes generate at once, each from an empty context, again and again."""
    command = llama_cpp.command_of(
        daemon, "bench", "-m", model, "-p", 0, "-n", tokens, "-r", 10**6, "--progress"
    )
    command += map(str, options or ("-fa", 1, "--device", "KILN0"))
    stats = []

    def note() -> None:
        if daemon:
            with kiln.connect(daemon.socket) as client:
                stats.append(client.query("stats") | {"device_ns": client.query("tenant")["device_ns"]})

    with ExitStack() as stack:
        processes = []
        for _ in range(count):
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        marks = watch(processes, note, limit_s)
        note()
    rate = sum(tokens * (len(own) - 1) / (own[-1] - own[0]) for own in marks)
    if not daemon:
        return Result(rate)
    before, after = stats
    runs = after["program_runs"] - before["program_runs"]
    passes = after["merging"]["passes"] - before["merging"]["passes"]
    if runs < count * tokens * (ROUNDS - 1) or not passes:
        raise RuntimeError(f"kiln did not do the work: {runs} runs in {passes} passes")
    pass_us = (after["device_ns"] - before["device_ns"]) / passes / 1e3
    return Result(rate, after["weights_bytes"] / model.stat().st_size, runs / passes, pass_us)


def best_plain(model: Path, count: int) -> tuple[float, str]:
    cores = len(os.sched_getaffinity(0))
    threads = sorted(
        {max(cores // count // 2, 1), max(cores // count, 1), min(max(2 * cores // count, 2), cores)}
    )
    rates, limit_s = [], float(TIMEOUT_S)
    for each, flash in itertools.product(threads, (0, 1)):
        start = time.monotonic()
        # More spinning threads than cores can take minutes to lose.
        with suppress(TimeoutError):
            result = decode(None, model, CPU_TOKENS, count, "-t", each, "-fa", flash, limit_s=limit_s)
            rates.append((result.rate, f"-t {each} -fa {flash}"))
            limit_s = min(limit_s, 3 * (time.monotonic() - start))
    return max(rates)


def generate_rate(daemon: Daemon, scheme: str | None) -> float:
    def once(stream: Stream) -> float:
        token, start = stream.start(random_prompt("1b", 1)), time.perf_counter()
        for _ in range(GPU_TOKENS - 1):
            token = stream.step(token)
        return (GPU_TOKENS - 1) / (time.perf_counter() - start)

    with kiln.connect(daemon.socket) as client:
        stream = Stream(client, load_random(client, "1b", scheme), GPU_TOKENS)
        return statistics.median(once(stream) for _ in range(ROUNDS))


def report(count: int, ours: Result, peer: float, peer_name: str, target: float) -> None:
    verdict = "met" if ours.rate >= target * peer else "MISSED"
    print(
        f"  {count} at once: {ours.rate:.1f} tokens/s, {ours.rate / peer:.2f}x {peer_name} ({peer:.1f}); "
        f"target {target}x: {verdict}\n"
        f"    {ours.copies:.2f} copies of the weights; a pass has {ours.pass_size:.1f} processes "
        f"and takes {ours.pass_us:.0f} us",
        flush=True,
    )


def smol(folder: Path, kind: str) -> Path:
    try:
        checkpoint = llama_cpp.smol_checkpoint()
    except (ImportError, OSError) as error:
        print(f"  random weights, since the real ones cannot be had: {error}")
        return random_gguf(folder / "model.gguf", "135m", kind)
    model = smol_model(folder / "model.gguf", checkpoint, kind if kind == "BF16" else "F16")
    return model if kind in ("F16", "BF16") else llama_cpp.quantize(model, folder / "quantized.gguf", kind)


def on_cpu(daemon: Daemon, folder: Path, kind: str, crowded: bool) -> None:
    model = smol(folder, kind)
    for count, target in [(1, 0.9), (CPU_CROWD, 2)][: 1 + crowded]:
        result = decode(daemon, model, CPU_TOKENS, count)
        peer, options = best_plain(model, count)
        report(count, result, peer, f"llama.cpp's CPU with {options}", target)


def on_gpu(daemon: Daemon, folder: Path, kind: str, crowded: bool) -> None:
    model, scheme = random_gguf(folder / "model.gguf", "1b", kind), NEAREST_SCHEME.get(kind, "int4")
    alone = decode(daemon, model, GPU_TOKENS)
    report(1, alone, generate_rate(daemon, scheme), f"kiln-generate in {scheme or 'bf16'}", 0.7)
    if crowded:
        result = decode(daemon, model, GPU_TOKENS, GPU_CROWD)
        report(GPU_CROWD, result, alone.rate, "one", 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", type=str.upper, help=f"of {', '.join(KINDS)}")
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--crowds", action="store_true", help="several processes for every type, not just the first"
    )
    options = parser.parse_args()
    if unknown := set(options.types) - set(KINDS):
        parser.error(f"{', '.join(sorted(unknown))}: the types are {', '.join(KINDS)}")
    with private_daemon(options.device) as daemon, tempfile.TemporaryDirectory() as folder:
        device = json.loads(daemon.kiln("status", "--json"))["device"]
        is_cpu = device["spec"] == "cpu"
        if is_cpu and not ctypes.CDLL(str(llama_cpp.PREFIX / "lib/libggml-cpu.so.0")).ggml_cpu_has_avx2():
            print("This llama.cpp was built without AVX2, so it is a weak peer. KILN_LLAMA can name another.")
        for index, kind in enumerate(
            options.types or (("F16", "Q8_0") if is_cpu else ("BF16", "Q8_0", "Q4_K"))
        ):
            print(f"{TITLES['135m' if is_cpu else '1b']} in {kind} on {device['name']}, decode", flush=True)
            (on_cpu if is_cpu else on_gpu)(daemon, Path(folder), kind, options.crowds or index == 0)


if __name__ == "__main__":
    main()
