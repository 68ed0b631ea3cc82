"""Every code of every 8-bit and 4-bit float against ml_dtypes: in the kernels, and in `@DTYPE`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from private_daemon import BUILD
from quantized import FLOATS, decode, encode
from safetensors.numpy import save_file

RECODE = BUILD / "tests/cli/recode"
BYTES = np.arange(256, dtype=np.uint8).reshape(1, -1)
ONE = np.ones((1, 1), np.float32)
SIGNED = [name for name in FLOATS if name != "e8m0"]


def assert_same(actual, expected):
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual)[~np.isnan(expected)], np.signbit(expected)[~np.isnan(expected)])


def near_every_code(name):
    """Each finite value, each tie, and the floats on either side of them."""
    values = np.unique(decode(BYTES, name))
    values = values[np.isfinite(values)]
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(np.float32)
    around = np.stack(
        [points, np.nextafter(points, np.float32(np.inf)), np.nextafter(points, np.float32(-np.inf))]
    )
    return around.clip(values[0], values[-1]).astype(np.float32).reshape(1, -1)


@pytest.mark.parametrize("name", FLOATS)
def test_dequantize_reads_every_code(run, name):
    np.save("q.npy", BYTES)
    assert_same(run("dequantize", f"q=q.npy@{name}", "out_dtype=f32", scale=ONE), decode(BYTES, name))


def test_every_e8m0_code_as_a_scale(run):
    np.save("scale.npy", BYTES)
    out = run(
        "dequantize", "scale=scale.npy@e8m0", "block=1,1", "out_dtype=f32", q=np.ones((1, 256), np.int8)
    )
    assert_same(out, decode(BYTES, "e8m0"))


@pytest.mark.parametrize("name", SIGNED)
def test_products_read_every_code(run, name):
    codes = np.repeat(BYTES.T if name != "e2m1" else BYTES.T[:16] * 17, 32, axis=1)
    np.save("b.npy", codes)
    b = decode(codes, name)
    out = run("gemm_quant", f"b=b.npy@{name}", "out_dtype=f32", a=np.ones((1, b.shape[1]), np.float16))
    assert_array_equal(out[0], b.sum(axis=1))


@pytest.mark.parametrize("name", SIGNED)
def test_quantize_rounds_as_ml_dtypes_does(daemon, name):
    x = near_every_code(name)
    np.save("x.npy", x)
    daemon.kiln("run", "quantize", "x=x.npy", f"dtype={name}", "q=q.npy", "scale=scale.npy")
    assert_array_equal(np.load("scale.npy"), ONE)
    assert_array_equal(np.load("q.npy"), encode(x, name))


@pytest.mark.parametrize("name", FLOATS)
def test_floats_convert_to_narrow_ones(daemon, name):
    x = near_every_code(name)
    # ml_dtypes rounds e8m0's one subnormal binade up throughout, and not to the nearest.
    x = x[x >= 2.0**-126] if name == "e8m0" else np.append(x, [3e38, -np.inf, np.inf]).astype(np.float32)
    x = np.asfortranarray(np.stack([x, x[::-1]]))
    np.save("x.npy", x)
    assert daemon.run(RECODE, f"x.npy@{name}", "q.npy").stdout == f"{name} 2 {x.shape[1]}"
    assert_array_equal(np.load("q.npy"), encode(np.ascontiguousarray(x), name))


@pytest.mark.parametrize("name", [name for name in FLOATS if name != "e2m1"])
def test_narrow_floats_convert_to_wide_ones(daemon, name):
    save_file({"q": BYTES.view(FLOATS[name])}, "q.safetensors")
    assert daemon.run(RECODE, "q.safetensors@f32", "x.npy").returncode == 0
    assert_same(np.load("x.npy"), decode(BYTES, name))


def test_encoding_saturates_and_keeps_nan(daemon):
    np.save("x.npy", np.float32([17, 19, 288, 1000, np.nan]))
    assert daemon.run(RECODE, "x.npy@e4m3", "q.npy").returncode == 0
    assert list(np.load("q.npy")) == [0x58, 0x5A, 0x79, 0x7E, 0x7F]
