"""The quantized ops through `kiln run`, against numpy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from quantized import FLOATS, decode, dequantize, quantize, relative_error

E8M0 = FLOATS["e8m0"]
LIMIT = 1e-3

# The codes' dtype, the block, the scale's dtype, and whether there is a zero.
FP8_ROW = ("e4m3", (1, 0), np.float32, False)
INT4 = ("u4", (1, 32), np.float16, True)
STORAGES = [
    FP8_ROW,
    INT4,
    ("e5m2", (0, 0), np.float32, False),
    ("e4m3fnuz", (4, 64), np.float32, False),
    ("e5m2fnuz", (0, 1), np.float32, False),
    ("i8", (1, 64), np.float16, False),
    ("i8", (2, 7), np.float32, True),
    ("u8", (1, 0), np.float32, True),
    ("i4", (1, 128), np.float16, False),
    ("e4m3", (1, 32), E8M0, False),
    ("e2m1", (1, 32), E8M0, False),
]


@pytest.fixture
def uneven(random):
    """Random values whose size changes from block to block."""
    return lambda *shape: (
        random(*shape) * np.exp2(random(*shape[:-1], 1) + np.arange(shape[-1]) // 32 % 3, dtype=np.float32)
    )


def store(name, x, storage):
    """Saves an operand; returns its keys and its exact values."""
    if isinstance(storage, str):
        np.save(f"{name}.npy", x)
        rounded = x.astype({"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32}[storage])
        return [f"{name}={name}.npy@{storage}"], rounded.astype(np.float64)
    dtype, block, scale_dtype, with_zero = storage
    raw, scale, zero = quantize(x, *storage)
    np.save(f"{name}.npy", raw)
    np.save(f"{name}_scale.npy", scale)
    np.save(f"{name}_zero.npy", zero.astype(np.int32))
    keys = [f"{name}={name}.npy@{dtype}", f"{name}_block={block[0]},{block[1]}"]
    keys += [f"{name}_scale={name}_scale.npy" + "@e8m0" * (scale_dtype == E8M0)]
    return keys + [f"{name}_zero={name}_zero.npy"] * with_zero, dequantize(
        decode(raw, dtype), scale, zero, block
    )


@pytest.mark.parametrize("storage", STORAGES, ids=str)
def test_quantize_and_dequantize(daemon, run, uneven, storage):
    dtype, block, scale_dtype, with_zero = storage
    x = uneven(2, 5, 150)
    raw, scale, zero = quantize(x, *storage)
    np.save("x.npy", x)
    scale_name = {np.float32: "f32", np.float16: "f16", E8M0: "e8m0"}[scale_dtype]
    keys = [f"block={block[0]},{block[1]}", *["zero=zero.npy"] * with_zero]
    daemon.kiln(
        "run",
        "quantize",
        "x=x.npy",
        f"dtype={dtype}",
        f"scale_dtype={scale_name}",
        "q=q.npy",
        "scale=scale.npy",
        *keys,
    )
    assert_array_equal(np.load("q.npy").view(np.uint8), raw)
    assert_array_equal(np.load("scale.npy").view(scale_dtype).astype(np.float32), scale)
    if with_zero:
        assert_array_equal(np.load("zero.npy"), zero)
    out = run("dequantize", f"q=q.npy@{dtype}", f"scale=scale.npy@{scale_name}", "out_dtype=f32", *keys)
    assert_array_equal(out, dequantize(decode(raw, dtype), scale, zero, block).astype(np.float32))


def test_blocks_of_zeros_and_of_nan(daemon, run):
    np.save("x.npy", np.float32([[0, 0], [np.nan, 1], [-np.inf, 1], [127, -3]]))
    daemon.kiln("run", "quantize", "x=x.npy", "dtype=i8", "block=1,0", "q=q.npy", "scale=scale.npy")
    assert_array_equal(np.load("scale.npy")[:, 0], [1, np.nan, np.nan, 1])
    out = run("dequantize", "q=q.npy", "scale=scale.npy", "block=1,0")
    assert_array_equal(out, [[0, 0], [np.nan, np.nan], [np.nan, np.nan], [127, -3]])


@pytest.mark.parametrize("shape", [(), (5,), (0, 4), (3, 0)])
def test_few_axes_and_empty_ones(daemon, run, shape):
    np.save("x.npy", np.full(shape, 254, np.float32))
    daemon.kiln("run", "quantize", "x=x.npy", "dtype=i8", "q=q.npy", "scale=scale.npy")
    assert_array_equal(run("dequantize", "q=q.npy", "scale=scale.npy"), np.load("x.npy"), strict=True)


@pytest.mark.parametrize(
    ("a_storage", "b_storage"),
    [("bf16", each) for each in STORAGES]
    + [(each, each) for each in STORAGES]
    + [(FP8_ROW, INT4), (FP8_ROW, "f16")],
    ids=str,
)
def test_gemm_quant(run, random, uneven, a_storage, b_storage):
    a_keys, a = store("a", uneven(2, 5, 200), a_storage)
    b_keys, b = store("b", uneven(21, 200), b_storage)
    bias = 20 * random(21)
    out = run("gemm_quant", *a_keys, *b_keys, "act=relu", "out_dtype=f32", bias=bias)
    assert relative_error(out, np.maximum(a @ b.T + bias, 0)) < LIMIT


def test_int4_rows_of_any_length(run):
    np.save("b.npy", np.full((1, 80), 0x99, np.uint8))
    scales = {"b_scale": np.ones((1, 5), np.float16), "b_zero": np.full((1, 5), 8, np.uint8)}
    assert run("gemm_quant", "b=b.npy@u4", "b_block=1,32", a=np.ones(160, np.float16), **scales) == [160]


def test_default_dtypes(run, random):
    a, b = (np.int8(40 * random(rows, 3000).clip(-3, 3)) for rows in (3, 4))
    a[0] = b[0] = -128
    a[0, 0] = b[0, 0] = 1
    exact = a.astype(np.int32) @ b.astype(np.int32).T
    assert_array_equal(run("gemm_quant", a=a, b=b), exact, strict=True)
    scaled = run("gemm_quant", a=a, b=b, b_scale=np.float32(1))
    assert_array_equal(scaled, scaled.astype(ml_dtypes.bfloat16).astype(np.float32))
    assert relative_error(scaled, exact) < 2**-8
    assert run("gemm_quant", a=np.float16(a) / 1024, b=b).dtype == np.float16


@pytest.mark.parametrize(
    ("a_storage", "b_storage"), [("bf16", "bf16"), ("f32", "f32"), ("f16", INT4), (FP8_ROW, FP8_ROW)], ids=str
)
def test_grouped_gemm(run, uneven, a_storage, b_storage):
    offsets = np.array([0, 0, 3, 3, 140, 141, 141])
    a_keys, a = store("a", uneven(141, 96), a_storage)
    b_keys, b = store("b", uneven(6, 10, 96), b_storage)
    exact = np.concatenate([a[offsets[g] : offsets[g + 1]] @ b[g].T for g in range(6)])
    assert (
        relative_error(run("grouped_gemm", *a_keys, *b_keys, "out_dtype=f32", offsets=offsets), exact) < LIMIT
    )


@pytest.mark.parametrize(("tokens", "rows"), [(1, 1), (1, 3), (9, 1), (9, 3)])
def test_expert_gemm(run, random, tokens, rows):
    a, b = random(tokens, rows, 40), random(4, 10, 40)
    ids = np.random.default_rng(3).integers(0, 4, (tokens, 3))
    exact = np.einsum("tuk,tunk->tun", np.float64(a), b[ids])
    ids[-1, 1], exact[-1, 1] = 4, np.nan
    np.testing.assert_allclose(run("expert_gemm", a=a, b=b, ids=ids), exact, atol=1e-5)


def test_a_list_of_gemms(run, random):
    shapes = np.random.default_rng(2).integers(0, [5, 13, 41], (300, 3))
    offsets = np.append(0, shapes[:, 0].cumsum())
    a, b = np.full((offsets[-1], 40), np.nan, np.float16), np.full((300, 12, 40), np.nan, np.float16)
    exact = np.zeros((offsets[-1], 12))
    for g, (m, n, k) in enumerate(shapes):
        rows = slice(offsets[g], offsets[g + 1])
        a[rows, :k], b[g, :n, :k] = random(m, k), random(n, k)
        exact[rows, :n] = np.float64(a[rows, :k]) @ np.float64(b[g, :n, :k]).T
    out = run("grouped_gemm", "out_dtype=f32", a=a, b=b, offsets=offsets, sizes=shapes[:, 1:])
    assert relative_error(out, exact) < 1e-6


def moe(x, logits, gate_up, down, top_k, renormalize):
    weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    out = np.zeros_like(x)
    for token, row in enumerate(weights):
        chosen = np.argsort(-logits[token], kind="stable")[:top_k]
        for expert in chosen:
            gate, up = np.split(gate_up[expert] @ x[token], 2)
            out[token] += row[expert] * down[expert] @ (gate / (1 + np.exp(-gate)) * up)
        out[token] /= row[chosen].sum() if renormalize else row.sum()
    return out


@pytest.mark.parametrize(
    ("storage", "experts", "top_k", "renormalize"),
    [("f16", 512, 8, 1), (FP8_ROW, 7, 2, 0), (INT4, 5, 5, 1)],
    ids=str,
)
def test_moe(run, random, uneven, storage, experts, top_k, renormalize):
    x_keys, x = store("x", random(9, 64), "f16")
    gate_up_keys, gate_up = store("w_gate_up", uneven(experts, 2 * 40, 64) / 32, storage)
    down_keys, down = store("w_down", uneven(experts, 64, 40), storage)
    logits = np.round(2 * random(9, experts)) / 2  # with ties
    keys = [
        *x_keys,
        *gate_up_keys,
        *down_keys,
        f"top_k={top_k}",
        f"renormalize={renormalize}",
        "out_dtype=f32",
    ]
    out = run("moe", *keys, router_logits=logits)
    assert relative_error(out, moe(x, logits, gate_up, down, top_k, renormalize)) < LIMIT


def test_a_bad_offset_fails_that_job_alone(run, refusal, random, tmp_path):
    a, b = random(4, 8), random(2, 3, 8)
    good = run("grouped_gemm", a=a, b=b, offsets=np.int32([0, 1, 4]))
    np.save("bad.npy", np.int64([0, 5, 4]))
    message = refusal("run", "grouped_gemm", "a=a.npy", "b=b.npy", "offsets=bad.npy", "out=none.npy")
    assert "bad_index" in message
    assert "offsets[1] is 5 but must be from 0 to 4" in message
    assert not (tmp_path / "none.npy").exists()
    assert_array_equal(run("grouped_gemm", a=a, b=b, offsets=np.int32([0, 1, 4])), good)


def test_packed_bytes_without_their_dtype(refusal, random):
    np.save("a.npy", random(2, 64))
    np.save("b.npy", np.ones((3, 32), np.uint8))
    assert "must be u4, i4 or e2m1" in refusal("run", "gemm_quant", "a=a.npy", "b=b.npy", "out=out.npy")
