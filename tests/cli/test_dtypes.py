"""Every dtype's way in and out of both formats, through recode.c."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from private_daemon import BUILD
from safetensors import deserialize
from safetensors.numpy import load_file, save_file

RECODE = BUILD / "tests/cli/recode"
FP8 = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e8m0": ml_dtypes.float8_e8m0fnu,
}
BYTES = np.random.default_rng(5).integers(0, 256, (3, 5), np.uint8)


@pytest.fixture
def recode(daemon):
    def copy(*values):
        result = daemon.run(RECODE, *values)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return copy


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("descr", ["|i1", "|u1", "<i4", ">i4", "<i8", ">i8", "<f8", "<c8", ">c8"])
def test_dtypes_of_both_formats(recode, descr, order):
    values = BYTES + 1j * BYTES[::-1] if "c" in descr else BYTES
    array = values.astype(descr, order=order)
    np.save("x.npy", array)
    recode("x.npy", "y.safetensors")
    recode("y.safetensors", "y.npy")
    for out in (load_file("y.safetensors")["first"], np.load("y.npy")):
        assert_array_equal(out, array.astype(array.dtype.newbyteorder("=")), strict=True)


def test_complex128(daemon, recode, random):
    array = (random(3, 4, dtype=float) + 1j * random(3, 4, dtype=float)).astype(">c16")
    np.save("x.npy", array)
    recode("x.npy", "same.npy")
    recode("x.npy@c64", "narrow.npy")
    assert_array_equal(np.load("same.npy"), array.astype(np.complex128), strict=True)
    assert_array_equal(np.load("narrow.npy"), array.astype(np.complex64), strict=True)
    assert "cannot hold c128" in daemon.run(RECODE, "x.npy", "y.safetensors").stderr


@pytest.mark.parametrize("name", FP8)
def test_fp8(recode, name):
    np.save("x.npy", BYTES.view(FP8[name]))
    save_file({"first": BYTES.view(FP8[name])}, "x.safetensors")
    assert recode("x.safetensors", "y.npy") == recode(f"x.npy@{name}", "y.safetensors") == f"{name} 3 5"
    assert_array_equal(np.load("y.npy"), BYTES, strict=True)
    assert deserialize(Path("y.safetensors").read_bytes()) == deserialize(Path("x.safetensors").read_bytes())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", ["i4", "u4", "e2m1"])
def test_packed_doubles_the_last_axis(recode, name, order):
    np.save("x.npy", np.asarray(BYTES, order=order))
    assert recode(f"x.npy@{name}", "y.npy", "y.safetensors") == f"{name} 3 10"
    assert_array_equal(np.load("y.npy"), BYTES, strict=True)
    assert_array_equal(load_file("y.safetensors")["second"], BYTES, strict=True)


def test_outputs_share_a_safetensors_file_but_not_an_npy(daemon, recode):
    np.save("x.npy", BYTES)
    recode("x.npy", "y.safetensors", "./y.safetensors:named")
    tensors = load_file("y.safetensors")
    assert sorted(tensors) == ["first", "named"]
    assert_array_equal(list(tensors.values()), [BYTES, BYTES])
    assert "holds one array" in daemon.run(RECODE, "x.npy", "y.npy", "./y.npy").stderr
    assert "is taken" in daemon.run(RECODE, "x.npy", "z.safetensors:t", "z.safetensors:t").stderr
