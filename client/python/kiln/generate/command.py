"""kiln-generate MODEL "prompt"."""

import argparse
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import kiln
from kiln.generate import ModelError, Sampling, Stream, Weights, load_weights, locate, open_checkpoint
from kiln.generate.layout import SCHEMES
from kiln.generate.stream import CHUNK
from kiln.generate.text import Decoder, apply_chat_template, end_tokens, printable, stream_text
from kiln.generate.vocabulary import open_tokenizer, resident_vocabulary

RESTART_WAIT_S = 60
_MOST_PROMPT_BYTES = 16 << 20


def _number(kind: type, least: float, most: float, wanted: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value: float = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
        return value

    return parse


def _parser() -> argparse.ArgumentParser:
    count = _number(int, 0, math.inf, "a whole number from 0")
    parser = argparse.ArgumentParser(
        prog="kiln-generate",
        description="Generates text with a Llama, Qwen2, Qwen3 or SmolLM2 model, through the kiln daemon.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder, or a name on the Hugging Face hub")
    add("prompt", metavar="PROMPT", help="the text; - reads standard input").required = False
    add("--preload", action="store_true", help="take no prompt, and make the model resident for later users")
    add("--hold", action="store_true", help="as --preload, then keep it from eviction until stopped")
    add("--max-tokens", type=count, default=512, metavar="N", help="the most new tokens (default 512)")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--raw", action="store_true", help="continue the text as it is, without the chat template")
    form("--system", metavar="TEXT", help="a system message for the chat template")
    add("--quantize", choices=list(SCHEMES), type=str.lower, help="quantize the weights on their way in")
    add("--socket", metavar="DIR", help="the daemon's folder (default $KILN_SOCKET, as for every client)")
    add("--stats", action="store_true", help="print a line of timings on standard error")
    add = parser.add_argument_group(
        "sampling", "Greedy by default. With a filter, the temperature is 1 unless it is given."
    ).add_argument
    add(
        "--temperature",
        type=_number(float, 0, 1e30, "a number from 0"),
        metavar="T",
        help="divides the logits",
    )
    add("--top-k", type=count, metavar="K", help="keep the K likeliest tokens")
    add(
        "--top-p",
        type=_number(float, 1e-30, 1, "above 0 and at most 1"),
        metavar="P",
        help="keep the fewest tokens whose probabilities reach P",
    )
    add(
        "--min-p",
        type=_number(float, 0, 1, "from 0 to 1"),
        metavar="P",
        help="drop tokens less than P times as likely as the best",
    )
    add("--seed", type=count, metavar="N", help="makes the text repeatable")
    return parser


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args(arguments)
    options.preload |= options.hold
    if options.preload == (options.prompt is not None):
        parser.error("give either a PROMPT, or --preload or --hold")
    return options


def _sampling(options: argparse.Namespace) -> Sampling:
    given = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p", "min_p")}
    given = {name: value for name, value in given.items() if value is not None}
    return Sampling(**{"temperature": 1.0 if given else 0.0, **given, "seed": options.seed})


def _utf8(data: bytes, what: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as cause:
        raise ModelError(f"{what} is not UTF-8: {cause}") from None


def _encode(
    client: kiln.Client, folder: Path, options: argparse.Namespace
) -> tuple[Decoder, list[int], list[int]]:
    """The decoder, the prompt's tokens, and those whose text the new text continues."""
    given = (
        sys.stdin.buffer.read(_MOST_PROMPT_BYTES + 1)
        if options.prompt == "-"
        else os.fsencode(options.prompt)
    )
    if len(given) > _MOST_PROMPT_BYTES:
        raise ModelError(f"the prompt is over the limit of {_MOST_PROMPT_BYTES} bytes")
    prompt = _utf8(given, "the prompt")
    system = None if options.system is None else _utf8(os.fsencode(options.system), "the system message")
    chat = None if options.raw else apply_chat_template(folder, prompt, system)
    if chat is None and system is not None:
        raise ModelError(f"{options.model} has no chat template, so it takes no system message")
    text = prompt if chat is None else chat
    tokenizer, decoder = open_tokenizer(client, folder, text)
    # A template writes the special tokens itself.
    tokens = tokenizer.encode(text, add_special_tokens=chat is None).ids
    if not tokens:
        raise ModelError("the prompt is empty")
    return decoder, tokens, tokens if chat is None else []


def _show_upload(done: int, total: int) -> None:
    line = f"\rUploading the weights: {done / 1e6:.0f} of {total / 1e6:.0f} MB"
    if sys.stderr.isatty():
        print(line if done < total else f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)


def _statistics(started: float, arrivals: list[float], prompt: list[int], weights: Weights) -> str:
    line = (
        f"weights {'attached' if weights.was_resident else 'uploaded'} ({weights.buffer.size / 1e6:.0f} MB); "
    )
    line += f"{len(prompt)} prompt tokens, {len(arrivals)} new"
    if arrivals:
        line += f"; first token after {(arrivals[0] - started) * 1e3:.0f} ms"
    if len(arrivals) > 2:  # the second token waits for the decode program's recording
        line += f", then {(len(arrivals) - 2) / (arrivals[-1] - arrivals[1]):.1f} tokens/s"
    return line


def _preload(client: kiln.Client, options: argparse.Namespace) -> tuple[kiln.Buffer, kiln.Buffer]:
    folder = locate(options.model)
    with open_checkpoint(folder) as checkpoint:
        vocabulary = resident_vocabulary(client, folder)
        weights = load_weights(client, checkpoint, options.quantize, _show_upload)
    tenant = client.query("tenant")
    group = tenant["sharing_group"] if tenant["publish_to_group"] else None
    for buffer, name in (vocabulary, (weights.buffer, weights.name)):
        buffer.publish(name, group or None)
    whom = f"the sharing group {group}" if group else f"the tenant {tenant['name']}"
    size = weights.buffer.size / 1e6
    print(printable(f"{options.model} ({size:.0f} MB) is resident for {whom}"), file=sys.stderr, flush=True)
    return vocabulary[0], weights.buffer


def _hold(client: kiln.Client, options: argparse.Namespace) -> None:
    """Loads the model again after each restart. Raises once the daemon has gone for good."""
    while True:
        with client:
            _held = _preload(client, options)
            try:
                while True:
                    time.sleep(1)
                    client.query("tenant")
            except kiln.DeviceError as failure:
                print(f"kiln-generate: {printable(str(failure))}; loading again", file=sys.stderr, flush=True)
        client = kiln.connect(options.socket, wait=RESTART_WAIT_S)


def _generate(client: kiln.Client, options: argparse.Namespace, started: float) -> None:
    folder = locate(options.model)
    with open_checkpoint(folder) as checkpoint:
        ends, context = end_tokens(folder), checkpoint.architecture.context
        decoder, prompt, continued = _encode(client, folder, options)
        if len(prompt) >= context:
            raise ModelError(f"the prompt has {len(prompt)} tokens, but the model has room for {context - 1}")
        weights = load_weights(client, checkpoint, options.quantize, _show_upload)
    count = min(options.max_tokens, context - len(prompt))
    stream = Stream(client, weights, len(prompt) + count, min(len(prompt), CHUNK))
    arrivals: list[float] = []

    def timed_tokens() -> Iterator[int]:
        for token in stream.generate(prompt, count, _sampling(options), ends):
            arrivals.append(time.perf_counter())
            yield token

    piece = "\n"
    for piece in stream_text(decoder, continued, timed_tokens()):
        sys.stdout.buffer.write(piece.encode())
        sys.stdout.buffer.flush()
    notes = [_statistics(started, arrivals, prompt, weights)] if options.stats else []
    if len(arrivals) == count < options.max_tokens:
        notes.insert(0, f"kiln-generate: stopped at the end of the model's context of {context} tokens")
    # A note or the shell's prompt starts on a line of its own, at no cost to standard output.
    if not piece.endswith("\n") and (notes or os.isatty(1)) and os.path.sameopenfile(1, 2):
        notes.insert(0, "")
    sys.stderr.writelines(f"{note}\n" for note in notes)


def main(arguments: Sequence[str] | None = None) -> int:
    started = time.perf_counter()
    options = _parse(arguments)
    try:
        if not options.preload and (sys.stdout is None or (options.prompt == "-" and sys.stdin is None)):
            raise ModelError(f"standard {'input' if sys.stdout else 'output'} is closed")
        with kiln.connect(options.socket) as client:
            if options.preload and options.hold:
                _hold(client, options)
            elif options.preload:
                _preload(client, options)
            else:
                _generate(client, options, started)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        return 128 + signal.SIGPIPE
    except (ModelError, kiln.KilnError, OSError) as failure:
        print(f"kiln-generate: {printable(str(failure))}", file=sys.stderr)
        return 1
    return 0
