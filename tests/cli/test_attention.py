"""The attention ops from the command line, against torch's SDPA."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from private_daemon import ROOT

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
TOLERANCES = {"f16": 2e-3, "bf16": 1.6e-2}  # four roundings of a value near 1
SIDES = {"mask", "sinks", "alibi_slopes", "gate"}  # these stay f32

each_dtype = pytest.mark.parametrize("dtype", DTYPES)


@pytest.fixture(scope="module")
def sdpa():
    python = Path(sys.executable) if find_spec("torch") else ROOT / ".torch/bin/python"
    if not python.exists():
        pytest.skip(
            "torch is neither in this Python nor in .torch, which ./run test fills if it has micromamba"
        )
    command = [python, Path(__file__).with_name("torch_attention.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:

        def ask(call):
            np.savez("call.npz", **call)
            print(Path("call.npz").resolve(), file=worker.stdin, flush=True)
            assert worker.stdout.readline() == "done\n", "torch failed: see its standard error"
            with np.load("call.npz") as outputs:
                return dict(outputs)

        yield ask


def keys_for(call, dtype):
    """Saves a call's arrays. Returns its keys, and the call with the values that kiln then reads."""
    keys, as_read = [], dict(call)
    for name, value in call.items():
        if not isinstance(value, np.ndarray):
            keys.append(f"{name}={value}")
            continue
        is_code = value.dtype == ml_dtypes.float8_e4m3fn
        is_narrowed = value.dtype == np.float32 and name not in SIDES and not name.endswith("_scale")
        np.save(f"{name}.npy", value.view(np.uint8) if is_code else value)
        keys.append(f"{name}={name}.npy" + ("@e4m3" if is_code else f"@{dtype}" if is_narrowed else ""))
        if value.dtype.kind != "i":
            as_read[name] = (value.astype(DTYPES[dtype]) if is_narrowed else value).astype(np.float64)
    return keys, as_read


@pytest.fixture
def check(run, sdpa):
    def check_op(op, dtype, roundings=1, **call):
        keys, as_read = keys_for(call, dtype)
        out = run(op, *keys, "lse=lse.npy", "out_dtype=f32")
        for name in [name for name in call if name.endswith("_scale")]:
            as_read[name.removesuffix("_scale")] *= as_read[name]
        expected = sdpa(as_read)
        tolerance = TOLERANCES[dtype] * roundings
        assert np.abs(expected["out"]).max() > 10 * tolerance
        for actual, name in [(out, "out"), (np.load("lse.npy"), "lse")]:
            assert actual.shape == expected[name].shape
            assert_allclose(
                actual, expected[name], rtol=tolerance * (name == "out"), atol=tolerance, equal_nan=False
            )

    return check_op


@pytest.fixture
def qkv(random):
    def make(queries, keys, heads=4, kv_heads=2, size=64, v_size=None, batch=2):
        return {
            "q": 2 * random(batch, queries, heads, size),
            "k": random(batch, keys, kv_heads, size),
            "v": random(batch, keys, kv_heads, v_size or size),
        }

    return make


@pytest.fixture
def pages(random):
    """A table for sequences of these lengths, and caches with NaN in every slot that holds no key."""

    def make(lengths, page, **rows):
        counts = [-(-length // page) for length in lengths]
        order = iter(np.random.default_rng(2).permutation(sum(counts) + 1))
        table = np.full((len(lengths), max(counts) + 1), -1, np.int32)
        caches = {
            name: np.full((sum(counts) + 1, page, *shape), np.nan, np.float32) for name, shape in rows.items()
        }
        for sequence, length in enumerate(lengths):
            table[sequence, : counts[sequence]] = [next(order) for _ in range(counts[sequence])]
            tokens = np.arange(length)
            for name, shape in rows.items():
                caches[name][table[sequence, tokens // page], tokens % page] = random(length, *shape)
        return caches | {"block_table": table, "kv_lens": np.array(lengths)}

    return make


@each_dtype
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    "shape",
    [
        (150, 150),
        (1, 700, 8, 1, 128),
        (37, 90, 7, 7, 96),
        (20, 9, 2, 1, 256),
        (5, 70, 2, 2, 576, 512),
        (9, 33, 3, 1, 8, 24),
    ],
)
def test_attention(check, qkv, dtype, causal, shape):
    check("attention", dtype, **qkv(*shape), causal=causal)


def features(random, queries, keys):
    mask = np.where(random(4, queries, keys) > 0.5, -np.inf, random(4, queries, keys)).astype(np.float32)
    mask[:, 0] = -np.inf
    each = {
        "window": {"causal": 1, "window": 17},
        "softcap": {"softcap": 1.5},
        "scale": {"scale": -0.07},
        "sinks": {"sinks": 4 + random(4)},
        "alibi": {"alibi_slopes": np.float32(2) ** -np.arange(1, 5, dtype=np.float32)},
        "mask": {"mask": mask},
    }
    return each | {"all": {name: value for feature in each.values() for name, value in feature.items()}}


@each_dtype
@pytest.mark.parametrize("feature", ["window", "softcap", "scale", "sinks", "alibi", "mask", "all"])
def test_features(check, qkv, random, dtype, feature):
    check("attention", dtype, **qkv(40, 100), **features(random, 40, 100)[feature])


@pytest.mark.parametrize("op", ["gated_attention", "block_sparse_attention", "mla_decode"])
def test_other_ops_take_the_same_features(check, qkv, random, op):
    call = qkv(40, 100) | features(random, 40, 100)["all"]
    if op == "gated_attention":
        call["gate"] = 2 * random(2, 40, 4, 64)
    elif op == "block_sparse_attention":
        call |= {"block": 32, "block_indices": np.array([[[[2, 1], [3, -1]]]])}
    else:
        del call["k"], call["v"]
        call |= {"c": random(2, 100, 32), "w_uk": random(32, 256) / 6, "w_uv": random(32, 96) / 6}
    check(op, "f16", roundings=3, **call)


@each_dtype
@pytest.mark.parametrize(("page", "window"), [(16, 0), (1, 0), (24, 30)])
def test_paged_mixed_batch(check, pages, random, dtype, page, window):
    """Decodes, a prefill after a prefix, a fresh one, a sequence with no query and one with no key."""
    queries, lengths = [1, 70, 4, 20, 0, 1], [650, 100, 33, 20, 5, 0]
    call = pages(lengths, page, k_cache=(2, 128), v_cache=(2, 128))
    call |= {"q": 2 * random(sum(queries), 8, 128), "q_offsets": np.cumsum([0, *queries], dtype=np.int32)}
    check("paged_attention", dtype, **call, window=window)


def test_paged_features(check, pages, random):
    call = (
        pages([40, 21], 16, k_cache=(2, 64), v_cache=(2, 32), k_rope=(2, 16)) | features(random, 9, 64)["all"]
    )
    check(
        "paged_attention",
        "f16",
        q=2 * random(9, 4, 64),
        q_rope=random(9, 4, 16),
        q_offsets=np.array([0, 6, 9]),
        **call,
    )


@each_dtype
@pytest.mark.parametrize("scales", ["tensor", "head", "token"])
def test_fp8_cache(check, pages, random, dtype, scales):
    call = pages([90, 17], 16, k_cache=(2, 64), v_cache=(2, 64))
    for name in ("k_cache", "v_cache"):
        shape = {"tensor": (1, 1, 1, 1), "head": (1, 1, 2, 1), "token": (*call[name].shape[:3], 1)}[scales]
        scale = (0.02 + 0.01 * np.abs(random(*shape))).astype(np.float32)
        call |= {name: (call[name] / scale).astype(ml_dtypes.float8_e4m3fn), f"{name}_scale": scale}
        call[f"{name}_block"] = "0,0" if scales == "tensor" else "1,0"
    check(
        "paged_attention", dtype, roundings=2, q=2 * random(3, 4, 64), q_offsets=np.array([0, 1, 3]), **call
    )


@each_dtype
def test_gated(check, qkv, random, dtype):
    check("gated_attention", dtype, **qkv(33, 70, v_size=32), gate=2 * random(2, 33, 4, 32), causal=1)


@each_dtype
@pytest.mark.parametrize(("block", "causal"), [(64, 0), (64, 1), (24, 1)])
def test_block_sparse(check, qkv, dtype, block, causal):
    shape = (2, 4, -(-150 // block), 3)
    indices = np.random.default_rng(3).integers(-1, -(-200 // block), shape)
    indices[0, 0, 0], indices[0, 1, 0] = -1, 0
    check("block_sparse_attention", dtype, **qkv(150, 200), block_indices=indices, block=block, causal=causal)


@each_dtype
@pytest.mark.parametrize("source", ["dense", "paged", "fused"])
@pytest.mark.parametrize(("heads", "latent", "rope"), [(16, 512, 64), (3, 40, 0)])
def test_mla(check, pages, random, dtype, source, heads, latent, rope):
    call = {"q": random(2, 2, heads, 32), "causal": 1}
    call |= {name: random(latent, heads * size) / latent**0.5 for name, size in [("w_uk", 32), ("w_uv", 48)]}
    rows = {"c": (latent,)} | ({"k_rope": (rope,)} if rope else {})
    call |= (
        pages([130, 7], 16, **rows)
        if source == "paged"
        else {name: random(2, 70, *rows[name]) for name in rows}
    )
    if source == "fused":
        del call["c"]
        call |= {"x": random(2, 70, 100), "w_dkv": random(100, latent) / 10}
    if rope:
        call["q_rope"] = 2 * random(2, 2, heads, rope)
    check("mla_decode_fused" if source == "fused" else "mla_decode", dtype, roundings=2, **call)


def test_the_result_has_the_dtype_of_q(run):
    zeros, v = np.zeros((1, 2, 1, 8), np.float16), np.array([2, 6], np.float16).repeat(8).reshape(1, 2, 1, 8)
    out = run("attention", "causal=true", q=zeros, k=zeros, v=v)
    assert out.dtype == np.float16
    assert_array_equal(out[0, :, 0, 0], [2, 4])


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 3, 5), (2, 0, 5), (2, 3, 0)])
def test_empty_axes(run, batch, queries, keys):
    q, k = np.ones((batch, queries, 2, 8), np.float16), np.ones((batch, keys, 1, 8), np.float16)
    assert_array_equal(run("attention", "lse=lse.npy", q=q, k=k, v=k), np.zeros_like(q), strict=True)
    assert_array_equal(np.load("lse.npy"), np.full((batch, 2, queries), -np.inf, np.float32), strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"block_table": np.array([[0, 3]])}, "block_table[0, 1] is 3 but must be from 0 to 2"),
        ({"kv_lens": np.array([33])}, "kv_lens[0] is 33 but must be from 0 to 32"),
        ({"q_offsets": np.array([0, 3])}, "q_offsets[1] is 3 but must be 2"),
        (
            {"q_offsets": np.array([2])},
            "q_offsets is [1] but block_table is [1, 2]: it needs B + 1 = 2 entries",
        ),
        ({"kv_lens": np.array([20], np.float16)}, "kv_lens is f16 but must be i32 or i64"),
        ({"q": np.ones((2, 3, 8), np.float32)}, "3 heads do not divide among 2 KV heads"),
        ({"q": np.ones((1, 2, 2, 8), np.float32)}, "q is [1, 2, 2, 8] but must have 3 axes: [T, H, D]"),
        ({"window": 4, "causal": 0}, "window is 4, which needs causal=1"),
    ],
)
def test_refusals_name_the_numbers(run, refusal, change, message):
    cache = np.ones((3, 16, 2, 8), np.float32)
    call = {"q": np.ones((2, 2, 8), np.float32), "k_cache": cache, "v_cache": cache}
    call |= {"block_table": np.array([[0, 2]]), "q_offsets": np.array([0, 2]), "kv_lens": np.array([20])}
    assert message in refusal("run", "paged_attention", *keys_for(call | change, "f16")[0], "out=out.npy")
    assert not Path("out.npy").exists()
    assert_array_equal(run("paged_attention", *keys_for(call, "f16")[0]), call["q"])
