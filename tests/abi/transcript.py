"""Exchanges as text: a label and hex, under a comment that decodes them."""

import re
import struct
import textwrap
from collections.abc import Iterator
from typing import Any

import msgpack
from wire import ENTRY_HEADER, Exchange

ANSWERS = {"greeting": "welcome", "request": "reply", "entry": "completion"}
JOB, COMPLETION, RUN, TEMPORARY = 1, 2, 3, 4
DEADLINE = 2
WIDTH = 108


def decode_entry(entry: bytes) -> dict[str, Any]:
    _, kind, flags = ENTRY_HEADER.unpack_from(entry)
    body, fields = entry[ENTRY_HEADER.size :], {"kind": kind, "flags": flags}
    if flags & DEADLINE:
        fields["deadline"], body = struct.unpack_from("=q", body)[0], body[8:]
    if kind == COMPLETION:
        job, status, length = struct.unpack_from("=QII", body)
        return fields | {"job": job, "status": status, "message": body[16 : 16 + length].decode()}
    if kind == RUN:
        return fields | dict(zip(("program", "rows"), struct.unpack("=Qq", body), strict=True))
    return fields | {"body": msgpack.unpackb(body)}


def split_recording(recording: bytes) -> Iterator[bytes]:
    while recording:
        size = ENTRY_HEADER.size + ENTRY_HEADER.unpack_from(recording)[0]
        yield recording[:size]
        recording = recording[size:]


def decode(kind: str, message: bytes) -> Any:
    return decode_entry(message) if kind == "entry" else msgpack.unpackb(message)


def is_recording(exchange: Exchange) -> bool:
    return exchange.kind == "request" and msgpack.unpackb(exchange.sent)["request"] == "load_program"


def decode_file(exchange: Exchange) -> Any:
    if exchange.file and is_recording(exchange):
        return [decode_entry(entry) for entry in split_recording(exchange.file)]
    return exchange.file


def write_block(label: str, data: bytes, meaning: object = None) -> list[str]:
    comment = (
        textwrap.wrap(repr(meaning), WIDTH, initial_indent="# ", subsequent_indent="# ") if meaning else []
    )
    return [*comment, *textwrap.wrap(f"{label} {data.hex(' ', -16)}", WIDTH, subsequent_indent="    ")]


def write_file(label: str, content: bytes, meaning: object = None) -> list[str]:
    """Its size stands for the zeros at its end."""
    return write_block(f"{label}:{len(content)}", content.rstrip(b"\0"), meaning)


def write_exchange(exchange: Exchange) -> str:
    lines = write_block(exchange.kind, exchange.sent, decode(exchange.kind, exchange.sent))
    if exchange.file is not None:
        lines += write_file("file", exchange.file, is_recording(exchange) and decode_file(exchange))
    lines += write_block(ANSWERS[exchange.kind], exchange.answer, decode(exchange.kind, exchange.answer))
    if exchange.file_after is not None and exchange.file_after != exchange.file:
        lines += write_file("filled", exchange.file_after)
    return "\n".join(lines) + "\n"


def read_exchanges(text: str) -> list[Exchange]:
    exchanges: list[Exchange] = []
    for label, size, digits in re.findall(r"^(\w+)(?::(\d+))?(.*(?:\n +.*)*)", text, re.MULTILINE):
        data = bytes.fromhex(digits).ljust(int(size or 0), b"\0")
        if label in ANSWERS:
            exchanges.append(Exchange(label, data))
        elif label == "file":
            exchanges[-1].file = exchanges[-1].file_after = data
        elif label == "filled":
            exchanges[-1].file_after = data
        else:
            exchanges[-1].answer = data
    return exchanges
