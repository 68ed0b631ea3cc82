"""Stock llama.cpp programs, on their own CPU back end or through `kiln exec`."""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
from gguf_files import Array
from private_daemon import BUILD, ROOT, TIMEOUT_S, Daemon

PREFIX = Path(os.environ.get("KILN_LLAMA") or ROOT / ".llama")
PLUGIN = BUILD / "client/ggml/libggml-kiln.so"
TEXT = Path(__file__).with_name("text.txt")
SMOL = "HuggingFaceTB/SmolLM2-135M"
Word = str | Path | int


def why_no_llama() -> str | None:
    if (PREFIX / "bin/llama-bench").exists():
        return None
    return f"{PREFIX} has no llama.cpp: install micromamba, or name a prefix in KILN_LLAMA"


def smol_checkpoint() -> Path:
    """Raises OSError or ImportError if it cannot be had."""
    from huggingface_hub import hf_hub_download

    hf_hub_download(SMOL, "tokenizer.json")
    return Path(hf_hub_download(SMOL, "model.safetensors")).parent


def sanitizer_environment(*preloads: Path) -> dict[str, str]:
    """A plugin built with ASan needs its runtime loaded first. llama.cpp's own leaks are not ours."""
    first = []
    if b"__asan_init" in PLUGIN.read_bytes():
        runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
        first = [runtime, "libstdc++.so.6"]
    return {"LD_PRELOAD": " ".join(map(str, [*first, *preloads])), "ASAN_OPTIONS": "detect_leaks=0"}


def command_of(
    daemon: Daemon | None,
    program: str,
    *arguments: Word,
    prefix: Path = PREFIX,
    preloads: Sequence[Path] = (),
) -> list[str]:
    """With no daemon, it runs on llama.cpp's CPU."""
    words = [str(prefix / "bin" / f"llama-{program}"), *map(str, arguments)]
    if daemon is None:
        return [*words, "--device", "none"]
    settings = [f"{name}={value}" for name, value in sanitizer_environment(*preloads).items()]
    return [str(daemon.command), "--socket", str(daemon.socket), "exec", "--", "env", *settings, *words]


def attempt(
    command: list[str], environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env={**os.environ, "KILN_GGML_VERBOSE": "1", **(environment or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=TIMEOUT_S,
    )


def run(
    daemon: Daemon | None, program: str, *arguments: Word, prefix: Path = PREFIX
) -> subprocess.CompletedProcess[str]:
    result = attempt(command_of(daemon, program, *arguments, prefix=prefix))
    if result.returncode != 0:
        raise RuntimeError(f"llama-{program} exited with {result.returncode}:\n{result.stderr[-4000:]}")
    return result


def quantize(source: Path, target: Path, kind: str) -> Path:
    """Every matrix gets the type."""
    types = ["--tensor-type", f"blk={kind}", "--token-embedding-type", kind, "--output-tensor-type", kind]
    subprocess.run(
        [PREFIX / "bin/llama-quantize", *types, source, target, "Q8_0"], check=True, capture_output=True
    )
    return target


def stats(daemon: Daemon) -> dict[str, Any]:
    answer: dict[str, Any] = json.loads(daemon.kiln("status", "--json"))["stats"]
    return answer


def programs_in(log: str) -> list[dict[str, Any]]:
    """What the daemon said of each program that the plugin made."""
    return [json.loads(line) for line in re.findall(r"kiln: program (\{.*\})", log)]


def splits_in(log: str) -> set[int]:
    """The counts of splits that a verbose log gives, for any batch size."""
    lines = re.findall(r"graph splits = (.*)", log)
    return {int(count) for line in lines for count in re.findall(r"(?<![=\d])\d+", line)}


def read_text(
    daemon: Daemon | None, model: Path, *arguments: Word, prefix: Path = PREFIX
) -> tuple[Array, Array, str]:
    """Of each token that llama-perplexity scores: every log-probability, and the true token's. Then the log.

    They come from its file, since it can exit before it has printed its result.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "logits")
        options = ("-m", model, "-f", TEXT, "--save-all-logits", path, "--no-warmup", "-fit", "off", "-v")
        log = run(daemon, "perplexity", *options, *arguments, prefix=prefix).stderr
        length, vocabulary, chunks = map(int, np.fromfile(path, np.int32, 3, offset=8))
        tokens = np.fromfile(path, np.int32, length * chunks, offset=20)
        row = np.dtype([("step", "f4"), ("least", "f4"), ("codes", "u2", vocabulary + vocabulary % 2)])
        rows = np.fromfile(path, row, offset=20 + tokens.nbytes)
    values = rows["least"][:, None] + rows["step"][:, None] * rows["codes"][:, :vocabulary]
    scored = tokens.reshape(chunks, length)[:, length // 2 + 1 :].ravel()
    return values, values[np.arange(len(scored)), scored], log


@dataclass
class Comparison:
    divergence: float  # the worst token's Kullback-Leibler divergence from the CPU's distribution, in nats
    perplexity: float
    ratio: float  # to the CPU's perplexity
    log: str


def compare(daemon: Daemon, model: Path, *arguments: Word, prefix: Path = PREFIX) -> Comparison:
    """Reads the text on llama.cpp's CPU, and then through kiln."""
    expected, expected_scores, _ = read_text(None, model, *arguments, prefix=prefix)
    actual, scores, log = read_text(daemon, model, *arguments, prefix=prefix)
    # The divergence's leading term, which the file's rounding does not bias.
    weights, difference = np.exp(expected), actual - expected
    divergence = (weights * (difference - (weights * difference).sum(1, keepdims=True)) ** 2).sum(1).max() / 2
    ratio = np.exp(expected_scores.mean() - scores.mean())
    return Comparison(float(divergence), float(np.exp(-scores.mean())), float(ratio), log)


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    path: Path  # of its socket
    log: Path

    def ask(self, route: str, body: Mapping[str, Any] | None = None) -> tuple[int, Any]:
        connection = HTTPConnection("llama")
        connection.sock = socket.socket(socket.AF_UNIX)
        try:
            connection.sock.settimeout(TIMEOUT_S)
            connection.sock.connect(str(self.path))
            connection.request("POST" if body else "GET", route, json.dumps(body) if body else None)
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def is_ready(self) -> bool:
        try:
            return self.ask("/health")[0] == 200
        except OSError:
            return False

    def complete(self, prompt: Any, count: int, **options: Any) -> Any:
        request = {"prompt": prompt, "n_predict": count, "temperature": 0, "ignore_eos": True, **options}
        status, answer = self.ask("/completion", request)
        if status != 200:
            raise RuntimeError(f"llama-server answered {status}: {answer}\n{self.output()[-4000:]}")
        return answer


@contextmanager
def server(daemon: Daemon | None, model: Path, *arguments: Word) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="llama-") as folder:
        path, log = Path(folder, "llama.sock"), Path(folder, "log")
        command = command_of(daemon, "server", "-m", model, "--host", path, "--no-webui", *arguments)
        with log.open("wb") as stream:
            process = subprocess.Popen(
                command, stdout=stream, stderr=stream, env=os.environ | {"KILN_GGML_VERBOSE": "1"}
            )
        try:
            running, deadline = Server(process, path, log), time.monotonic() + TIMEOUT_S
            while not running.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"llama-server did not become ready:\n{running.output()[-4000:]}")
                time.sleep(0.02)
            yield running
        finally:
            process.kill()
            process.wait()
