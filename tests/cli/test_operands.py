"""The syntax of an operand's value, and @DTYPE."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.mark.parametrize("suffix", ["", "@F32"])
@pytest.mark.parametrize(
    "path", ["X.NPY", "a:b@c=d.npy", "v@f16/x.npy", "m.safetensors:1/x.npy", "m.safetensors:x.npy", "é x.npy"]
)
def test_npy_paths(read, random, path, suffix):
    array = random(2, 3)
    Path(path).parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        np.save(file, array)
    assert_array_equal(read(path + suffix, (2, 3)), array)


@pytest.mark.parametrize("suffix", ["", "@f32"])
@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("M.SafeTensors", "w"),
        ("12:30@host/m.safetensors", "dense/kernel:0"),
        ("m.safetensors", "w@v2"),
        ("m.safetensors", "w.npy"),
        ("m.safetensors", "n.safetensors:w"),
        ("m.safetensors:n.safetensors", "w"),
    ],
)
def test_safetensors_paths_and_names(read, random, path, name, suffix):
    array = random(2, 3)
    Path(path).parent.mkdir(exist_ok=True)
    save_file({name: array, "other": random(2, 3)}, path)
    assert_array_equal(read(f"{path}:{name}{suffix}", (2, 3)), array)


def test_values_that_name_no_readable_file(refused_input):
    Path("folder.npy").mkdir()
    os.mkfifo("pipe.npy")
    assert "a=gone.npy: cannot open it: No such file" in refused_input("gone.npy")
    assert "a=gone.safetensors:w: cannot open it" in refused_input("gone.safetensors:w")
    assert "/gone.npy: cannot open it: No such file" in refused_input("long/" * 200 + "gone.npy")
    assert "it is a folder" in refused_input("folder.npy")
    assert "not a regular file" in refused_input("pipe.npy")
    assert "'float' is not a dtype" in refused_input("x.npy@float")
    for value in ("x.csv", "", "1.5"):
        assert "expected FILE.npy or FILE.safetensors:TENSOR" in refused_input(value, status=2)


@pytest.mark.parametrize("name", HALVES)
def test_f32_narrows_as_the_peer_does(read, name):
    values = np.random.default_rng(2).integers(0, 2**32, (64, 256), np.uint32).view(np.float32)
    np.save("x.npy", values)
    with np.errstate(all="ignore"):
        assert_array_equal(
            read(f"x.npy@{name}", values.shape), values.astype(HALVES[name]).astype(np.float32)
        )


@pytest.mark.parametrize(("name", "first", "last"), [("f16", 0, 0x7BFF), ("bf16", 0x0080, 0x7F7F)])
def test_f64_rounds_once(read, name, first, last):
    """Values a hair to either side of every tie, which a detour through f32 would turn into ties."""
    codes = np.arange(first, last + 1, dtype=np.uint16)
    grid = codes.view(HALVES[name]).astype(np.float64)
    below, above = grid[:-1], grid[1:]
    tie = (below + above) / 2
    values = np.stack([np.nextafter(tie, 0), tie, np.nextafter(tie, np.inf)])
    expected = np.stack([below, np.where(codes[:-1] % 2, above, below), above])
    np.save("x.npy", np.stack([values, -values]))
    assert_array_equal(read(f"x.npy@{name}", (2, *values.shape)), np.stack([expected, -expected]))


@pytest.mark.parametrize("name", ["f16", "bf16", "f32"])
def test_f64_beyond_the_range(read, name):
    np.save("x.npy", [[1e300, -1e300, 1e-300, np.inf, np.nan]])
    assert_array_equal(read(f"x.npy@{name}", (1, 5)), [[np.inf, -np.inf, 0, np.inf, np.nan]])


@pytest.mark.parametrize("order", "CF")
def test_u8_is_reinterpreted(read, random, order):
    array = random(3, 4, dtype=ml_dtypes.bfloat16)
    np.save("x.npy", np.asarray(array.view(np.uint8), order=order))
    assert_array_equal(read("x.npy@bf16", (3, 4)), array.astype(np.float32))


@pytest.mark.parametrize(
    ("array", "dtype", "cause"),
    [
        (np.ones((2, 3), np.float32), "u4", "it holds f32, which cannot become u4"),
        (np.ones((2, 3), np.float32), "i8", "it holds f32, which cannot become i8"),
        (np.ones((2, 3), np.int64), "f32", "it holds i64, which cannot become f32"),
        (np.ones((2, 3), np.uint8), "f16", "last axis has 3 bytes, and one f16 takes 2"),
        (np.uint8(1), "i4", "0-d array"),
        # These reach the daemon, whose gemm takes no such dtype.
        (np.ones((2, 3), np.uint8), "e5m2", "bad_dtype: gemm: "),
        (np.ones((2, 3), np.uint8), "u4", "bad_dtype: gemm: "),
    ],
)
def test_refused_casts(refused_input, array, dtype, cause):
    np.save("x.npy", array)
    message = refused_input(f"x.npy@{dtype}")
    assert cause in message
    assert dtype in message.replace(f"x.npy@{dtype}", "")


def test_float64_says_what_to_add(refused_input):
    np.save("x.npy", np.ones((2, 3)))
    assert "add @f32, @bf16 or @f16, as in a=x.npy@f32" in refused_input("x.npy")
