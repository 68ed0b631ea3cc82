"""Operands that attention converts first give the results of the plain ones with the same values."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from quantized import decode, spread


def stored(name, array, dtype):
    np.save(f"{name}.npy", array)
    return f"{name}={name}.npy@{dtype}"


@pytest.fixture
def integers():
    generator = np.random.default_rng(4)
    return lambda end, *shape: generator.integers(0, end, shape).astype(np.uint8)


@pytest.fixture
def up_projections(random):
    return {name: random(24, 2 * 16, dtype=np.float16) / 16 for name in ("w_uk", "w_uv")}


@pytest.mark.parametrize(("dtype", "kind"), [("f16", np.float16), ("e4m3", ml_dtypes.bfloat16)])
def test_f32_queries_are_rounded(run, random, dtype, kind):
    narrow = "f16" if kind == np.float16 else "bf16"
    keys = [stored(name, random(2, 9, 1, 16), dtype) for name in "kv"]
    keys.append(stored("k_rope", random(2, 9, 1, 8), narrow))
    queries = {"q": random(2, 3, 2, 16), "q_rope": random(2, 3, 2, 8)}
    out = run("attention", *keys, **queries)
    rounded = [stored(name, array, narrow) for name, array in queries.items()]
    assert_array_equal(out, run("attention", *keys, *rounded, "out_dtype=f32"), strict=True)
    assert out.any()


def test_mla_takes_f32_queries(run, random, up_projections):
    q, call = random(2, 1, 2, 16), up_projections | {"c": random(2, 9, 24, dtype=np.float16)}
    wanted = run("mla_decode", "out_dtype=f32", q=q.astype(np.float16), **call)
    assert_array_equal(run("mla_decode", q=q, **call), wanted, strict=True)


@pytest.mark.parametrize(
    ("dtype", "scale_dtype", "zero_dtype"),
    [
        ("u8", "e4m3", "i64"),
        ("u8", "f32", "f64"),
        ("u8", "e5m2", "u4"),
        ("u4", "f32", "u8"),
        ("f16", "f32", "u8"),
    ],
)
def test_any_cache_takes_any_scale_and_zero(run, random, integers, dtype, scale_dtype, zero_dtype):
    """Small integers and powers of 2, so that every dequantized value is exact."""
    codes, zero = integers(16, 3, 4, 2, 16), integers(16, 3, 4, 2, 2)
    scale = np.exp2(-2 - integers(3, 3, 4, 2, 2).astype(np.float32))

    def key(name, array, to):
        if to == "u4":
            return stored(name, array[..., ::2] | array[..., 1::2] << 4, to)
        return stored(name, array.astype({"i64": np.int64, "u8": np.uint8}.get(to, np.float32)), to)

    keys = [
        word
        for cache in ("k_cache", "v_cache")
        for word in (
            key(cache, codes, dtype),
            key(f"{cache}_scale", scale, scale_dtype),
            key(f"{cache}_zero", zero, zero_dtype),
            f"{cache}_block=1,8",
        )
    ]
    call = {"q": random(3, 4, 16, dtype=np.float16), "block_table": np.array([[2, 0], [1, -1]])}
    call |= {"q_offsets": np.array([0, 1, 3]), "kv_lens": np.array([7, 4])}
    out = run("paged_attention", *keys, **call)
    plain = ((codes - zero.repeat(8, -1).astype(np.float32)) * scale.repeat(8, -1)).astype(np.float16)
    assert_allclose(out, run("paged_attention", k_cache=plain, v_cache=plain, **call), atol=4e-3)
    assert np.abs(out).max() > 0.5


def test_tokens_of_a_latent_cache_may_share_a_scale(run, random, integers, up_projections):
    codes, zero = integers(16, 2, 11, 24), integers(16, 2, 3, 2)
    scale = np.exp2(-integers(3, 1, 3, 2).astype(np.float32))
    call = up_projections | {"q": random(2, 1, 2, 16, dtype=np.float16)}
    out = run("mla_decode", "c_block=4,16", c=codes, c_scale=scale, c_zero=zero, **call)
    plain = (decode(codes, "u8") - spread(zero, (4, 16), codes.shape)) * spread(scale, (4, 16), codes.shape)
    assert_allclose(out, run("mla_decode", c=plain.astype(np.float16), **call), atol=8e-3)
    assert np.abs(out).max() > 0.5


def test_mla_with_rope_alone(run, random):
    """With D = 0, the heads of its first product become rows: more than 64 here, from 6 tokens."""
    shapes = {
        "q": (2, 3, 16, 0),
        "c": (2, 5, 8),
        "w_uk": (8, 0),
        "q_rope": (2, 3, 16, 8),
        "k_rope": (2, 5, 8),
    }
    call = {name: random(*shape, dtype=np.float16) for name, shape in shapes.items()}
    out = run("mla_decode", w_uv=np.tile(np.eye(8, dtype=np.float16), 16), **call)
    wanted = run("attention", q=call["q_rope"], k=call["k_rope"][:, :, None], v=call["c"][:, :, None])
    assert_allclose(out, wanted, atol=4e-3)
