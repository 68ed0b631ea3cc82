import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file


def write_raw(header, data=bytes(24)):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    Path("raw.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return "raw.safetensors:t"


def entry(**changes):
    return {"t": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]} | changes}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_tensor_among_others(read, random, dtype):
    tensors = {name: random(2, 3, 5, dtype=dtype) for name in ("first", "layer.0.weight", "z")}
    save_file(tensors | {"flags": np.ones(3, bool)}, "m.safetensors", metadata={"format": "pt"})
    for name, tensor in tensors.items():
        assert_array_equal(read(f"m.safetensors:{name}@f32", tensor.shape), tensor.astype(np.float32))


def test_data_at_an_odd_offset(read, random):
    array = random(2, 3)
    assert_array_equal(read(write_raw(entry(data_offsets=[1, 25]), b"x" + array.tobytes()), (2, 3)), array)


def test_scalar_and_empty_tensors(run, random):
    save_file({"a": random(2, 0), "b": random(0, 3), "bias": np.array(2, np.float32)}, "m.safetensors")
    out = run("gemm", *(f"{name}=m.safetensors:{name}" for name in ("a", "b", "bias")))
    assert_array_equal(out, np.full((2, 3), 2, np.float32), strict=True)


def test_an_only_tensor_needs_no_name(read, random, refused_input):
    array = random(2, 3)
    save_file({"only": array}, "one.safetensors", metadata={"format": "pt"})
    save_file({"p": array, "q": array}, "two.safetensors")
    assert_array_equal(read("one.safetensors", (2, 3)), array)
    assert "FILE.safetensors:TENSOR; it holds 'p', 'q'" in refused_input("two.safetensors")


def test_unknown_name_lists_the_nearest(refused_input, random):
    save_file({f"h.{i}.weight": random(1) for i in range(50)} | {"wte.weight": random(1)}, "m.safetensors")
    message = refused_input("m.safetensors:transformer.h.37.weight")
    assert "no such tensor; it holds 'h.37.weight', " in message
    assert message.endswith(" and 47 more\n")
    assert "'f33' is not a dtype" in refused_input("m.safetensors:wte.weight@f33")


def test_names_cannot_drive_the_terminal(refused_input, random):
    save_file({"\x1b[2Jred\n": random(1)}, "m.safetensors")
    assert r"'\x1b[2Jred\x0a'" in refused_input("m.safetensors:other")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (entry(data_offsets=[8, 32]), "truncated: the tensor ends at byte 32 of the data, and 24 are there"),
        (entry(data_offsets=[0, 20]), "data_offsets are [0, 20], but its shape takes 24 bytes"),
        (entry(data_offsets=[24, 0]), "data_offsets are [24, 0]"),
        (entry(data_offsets=[-8, 16]), "data_offsets are [-8, 16]"),
        (entry(data_offsets=[2**63 - 25, 2**63 - 1]), "truncated"),
        (entry(data_offsets=[0, 2**64]), "not valid JSON"),
        (entry(data_offsets=[0]), "malformed"),
        (entry(shape=[2**32, 2**32]), "axis 1 has size 4294967296"),
        (entry(shape=[-2, -3]), "axis 0 has size -2"),
        (entry(shape=[2, "3"]), "axis 1 is not an integer"),
        (entry(shape=6), "not a list"),
        (entry(dtype="I16"), "dtype 'I16'"),
        ({"t": 1}, "malformed"),
        ({}, "it holds no tensors"),
        ([], "not a JSON object"),
        ('{"t": 1, "t": 2}', "duplicate"),
        ('{"t": ', "not valid JSON"),
    ],
)
def test_lying_headers(refused_input, header, cause):
    assert cause in refused_input(write_raw(header))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "truncated"),
        (b"\xff" * 16, "claims 18446744073709551615 bytes, and 8 follow"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_other_content(refused_input, content, cause):
    Path("m.safetensors").write_bytes(content)
    assert cause in refused_input("m.safetensors:t")
