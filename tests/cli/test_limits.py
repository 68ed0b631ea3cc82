"""A file past each kind of stated limit is refused, by name, under a cap on memory."""

import json
import os
import struct
import subprocess
from pathlib import Path

import pytest
from private_daemon import BUILD, KILN, TIMEOUT_S

CAP_MIB = 256
KILND = BUILD / "server/kilnd"


def capped(*command, daemon=None):
    """The message of a command that must fail. ASan reserves terabytes, so there its own cap serves."""
    environment = os.environ.copy()
    if daemon:
        environment["KILN_SOCKET"] = str(daemon.socket)
    if b"__asan_init" in KILN.read_bytes():
        caps = f"max_allocation_size_mb={CAP_MIB}:hard_rss_limit_mb={2 * CAP_MIB}:quarantine_size_mb=16"
        environment["ASAN_OPTIONS"] = f"{environment.get('ASAN_OPTIONS', '')}:{caps}"
    else:
        command = ("prlimit", f"--as={CAP_MIB << 20}", *command)
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert result.returncode in (1, 2), result.stderr
    return result.stderr


def write(name, content, size=0):
    """A hole pads it to `size`."""
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    if size:
        os.truncate(name, size)
    return name


def npy(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header


def safetensors(header):
    return struct.pack("<Q", len(header)) + header.encode()


def gguf(tensors, values, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, values) + rest


def many_objects():
    return '{"w":[' + "{}," * 2_000_000 + "{}]}"


def marked(mark):
    entry = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}
    return safetensors(json.dumps({"__metadata__": {"kiln.quantized.w": mark}, "w": entry}))


GGUF_ARRAY = struct.pack("<QI", 0, 9)
ARRAYS = {
    "npy header": ("a.npy", lambda: b"\x93NUMPY\2\0\xff\xff\xff\xff", 1 << 33, "the limit is 1048576"),
    "npy axes": ("a.npy", lambda: npy((1,) * 9), 0, "more than 8 axes"),
    "npy size": ("a.npy", lambda: npy((1 << 20, 1 << 20)), 0, "truncated"),
    "npy overflow": ("a.npy", lambda: npy((1 << 40, 1 << 40)), 0, "shape is impossible"),
    "safetensors header": (
        "a.safetensors",
        lambda: struct.pack("<Q", 1 << 32),
        1 << 33,
        "the limit is 100000000",
    ),
    "safetensors values": (
        "a.safetensors",
        lambda: safetensors(many_objects()),
        0,
        "limit of 2097152 values",
    ),
    "safetensors depth": ("a.safetensors", lambda: safetensors("[" * 100_000), 0, "maximum parsing depth"),
    "safetensors mark": ("a.safetensors", lambda: marked(many_objects()), 0, "does not fit its dtype"),
    "gguf counts": ("a.gguf", lambda: gguf(1 << 60, 1 << 60), 0, "cut short"),
    "gguf header": (
        "a.gguf",
        lambda: gguf(1, 1, struct.pack("<Q", 1 << 32)),
        1 << 33,
        "limit of 268435456 bytes",
    ),
    "gguf depth": (
        "a.gguf",
        lambda: gguf(1, 1, GGUF_ARRAY + struct.pack("<IQ", 9, 1) * 1000),
        0,
        "over 8 deep",
    ),
}


@pytest.mark.parametrize("case", ARRAYS)
def test_arrays(daemon, case):
    name, content, size, message = ARRAYS[case]
    operand = write(name, content(), size) + ("" if name.endswith(".npy") else ":w")
    assert message in capped(KILN, "run", "relu", f"x={operand}", "out=out.npy", daemon=daemon)


TEXTS = {
    "cells": (
        "--cells",
        lambda: "relu x={1,2,3,4,5}x{1,2,3,4,5}x{1,2,3,4}\n" * 201,
        "line 201: there are more than 20000",
    ),
    "grid": ("--cells", lambda: "relu x=" + "{1,2}" * 60, "the grid has more than 20000 cells"),
    "cell": ("--cells", lambda: "relu x=" + "1" * 9000, "at most 8191 characters"),
    "definitions": ("--cells", lambda: "M=1\n" * 1_000_000, "limit of 65536 bytes"),
    "model depth": ("--model", lambda: "[" * 100_000, "maximum parsing depth"),
    "model size": ("--model", lambda: '{"hidden_size": 4611686018427387904}', "from 1 to 16777216"),
    "store values": ("--store", many_objects, "line 1: its JSON is over the limit of 2097152 values"),
}


@pytest.mark.parametrize("case", TEXTS)
def test_the_tuners_files(case):
    option, content, message = TEXTS[case]
    mode = ["--reselect"] if option == "--store" else ["--device", "cpu"]
    assert message in capped(KILN, "tune", *mode, option, write("file", content()))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([KILN, "tune", "--cells"], "over the limit of 4 MiB"),
        ([KILN, "tune", "--model"], "over the limit of 4 MiB"),
        ([KILN, "tune", "--shapes"], "over the limit of 4 MiB"),
        ([KILN, "tune", "--reselect", "--store"], "over the limit of 32 MiB for a line"),
        ([KILND, "--check-config", "--config"], "over the limit of 262144 bytes"),
    ],
    ids=["cells", "model", "shapes", "store", "configuration"],
)
def test_a_file_of_8_gib(command, message):
    assert message in capped(*command, write("file", "", 1 << 33))


def test_sections():
    text = "".join(f"[tenant t{number}]\n" for number in range(5000))
    assert "file:4097: there are more than 4096" in capped(
        KILND, "--check-config", "--config", write("file", text)
    )
