"""qkv_projection, einsum, factorized_matmul and gemm_multi from the command line, against numpy."""

from ctypes.util import find_library
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

needs_lapack = pytest.mark.skipif(not find_library("openblas"), reason="OpenBLAS is not installed")
OPS = {"add": np.add, "mul": np.multiply}


def saved(**arrays):
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return [f"{name}={name}.npy" for name in arrays]


@pytest.mark.parametrize(
    ("rows", "keys", "cuts"),
    [
        ((), "", (8, 16)),
        ((2, 3), "q_size=14", (14, 19)),
        ((70,), "kv_size=1 trans_w=t", (22, 23)),
        ((2, 40), "q_size=4 kv_size=10", (4, 14)),
        ((0,), "", (8, 16)),
    ],
)
def test_qkv_projection(daemon, random, rows, keys, cuts):
    x, w, bias = random(*rows, 19), random(19, 24), random(24)
    operands = saved(x=x, w=w.T.copy() if "trans_w" in keys else w, bias=bias)
    daemon.kiln("run", "qkv_projection", *operands, *keys.split(), "q=q.npy", "k=k.npy", "v=v.npy")
    for name, expected in zip("qkv", np.split(x @ w + bias, cuts, -1), strict=True):
        assert_allclose(np.load(f"{name}.npy"), expected, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("spec", "a_shape", "b_shape"),
    [
        ("b i j, b j K -> b K i", (2, 3, 4), (2, 4, 5)),
        ("i,i->", (9,), (9,)),
        ("...a,...B", (2, 1, 3), (4, 5)),
        (",", (), ()),
    ],
)
def test_einsum(run, random, spec, a_shape, b_shape):
    a, b = random(*a_shape), random(*b_shape)
    assert_allclose(run("einsum", f"spec={spec}", a=a, b=b), np.einsum(spec, a, b), atol=1e-5, strict=True)


@needs_lapack
@pytest.mark.parametrize(("m", "k", "n"), [(30, 40, 20), (20, 20, 33), (50, 7, 31)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_factorized_matmul(run, random, m, k, n, dtype):
    turn = 1j if np.issubdtype(dtype, np.complexfloating) else 1
    a, b = ((random(*shape) + turn * random(*shape)).astype(dtype) for shape in [(m, k), (k, n)])
    u, s, vt = np.linalg.svd(a.astype(complex) @ b)
    out = run("factorized_matmul", "rank=4", a=a, b=b)
    assert out.dtype == dtype
    assert_allclose(out, u[:, :4] * s[:4] @ vt[:4], atol=100 * s[0] * np.finfo(dtype).eps)


def test_ranks_at_the_ends_need_no_svd(run, random):
    a, b = random(9, 5), random(5, 7)
    assert_array_equal(run("factorized_matmul", "rank=0", a=a, b=b), np.zeros((9, 7)))
    for rank in (5, 1 << 40):
        assert_array_equal(run("factorized_matmul", f"rank={rank}", a=a, b=b), run("gemm", a=a, b=b))


@needs_lapack
@pytest.mark.parametrize("k", [4, 9])
@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_an_svd_of_special_values(run, random, k, value):
    a, b = random(8, k), np.zeros((k, 8), np.float32)
    b[1, 2] = value
    assert_array_equal(run("factorized_matmul", "rank=2", a=a, b=b), np.full((8, 8), value and np.nan))


@pytest.mark.parametrize(
    ("counts", "a_op", "b_op", "d_ops"),
    [
        ((1, 1, 0), "add", "add", ""),
        ((4, 2, 2), "add", "mul", "mul,add"),
        ((2, 4, 4), "mul", "add", "ADD, mul,mul,add"),
        ((1, 1, 2), "add", "add", ""),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gemm_multi(run, random, counts, a_op, b_op, d_ops, dtype):
    shapes = [[(70, 33)] * 3 + [(70, 1)], [(33, 21)] * 3 + [(21,)], [(70, 21), (21,), (70, 1), ()]]
    a, b, d = (
        [random(*shape, dtype=dtype) for shape in own[:count]]
        for own, count in zip(shapes, counts, strict=True)
    )
    left, right = (
        reduce(OPS[op], terms[1:], terms[0].astype(np.float32)).astype(dtype)
        for op, terms in [(a_op, a), (b_op, b)]
    )
    expected = left.astype(float) @ right
    for op, term in zip(d_ops.lower().split(",") if d_ops else ["add"] * 4, d, strict=False):
        expected = OPS[op.strip()](expected, term)
    arrays = {
        f"{name}{i}": term
        for name, terms in zip("abd", (a, b, d), strict=True)
        for i, term in enumerate(terms)
    }
    keys = [f"a_op={a_op}", f"b_op={b_op}", "out_dtype=f32"] + [f"d_ops={d_ops}"] * bool(d_ops)
    assert_allclose(run("gemm_multi", *keys, **arrays), expected, rtol=1e-5, atol=1e-4)


QKV = "qkv_projection x=a.npy w=b.npy q=q.npy k=k.npy v=v.npy"
EINSUM = "einsum a=a.npy b=b.npy out=out.npy"
SVD = "factorized_matmul out=out.npy"
MULTI = "gemm_multi a0=a.npy b0=b.npy out=out.npy"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (QKV, "w is [3, 4], whose width of 4 does not split into 3 equal parts"),
        (f"{QKV} q_size=1", "width of 4 does not split into q, k and v with q_size=1"),
        (f"{QKV} kv_size=2", "does not split"),
        (f"{QKV} q_size=6", "does not split"),
        (EINSUM, "parameter spec is missing"),
        (f"{EINSUM} spec=ij,jk,kl", "a term for each of two operands, but has 3"),
        (f"{EINSUM} spec=ij->ji", "a term for each of two operands, but has 1"),
        (f"{EINSUM} spec=ij,kj", "a is [2, 3] but b is [3, 4]: sizes 3 and 4 of j do not broadcast"),
        (f"{EINSUM} spec=ii,jk", "its axes 0 and 1 share the index i"),
        (f"{EINSUM} spec=ijk,jk", "a is [2, 3], of rank 2, but its term names 3"),
        (f"{EINSUM} spec=ij,jk->il", "its output has l, which no operand has"),
        (f"{EINSUM} spec=ij,jk->ii", "its output has i twice"),
        (f"{EINSUM} spec=...j,jk->k", "its output needs one too"),
        (f"{EINSUM} spec=i..,jk", '"." is neither a letter'),
        (f"{EINSUM} spec=ij,jk->i->k", '"->k" follows its output'),
        (f"{EINSUM} spec=ij,j\u00e9", "must be printable ASCII"),
        (f"{EINSUM} spec={'i' * 40}", "at most 39 characters"),
        (f"{SVD} a=a.npy b=b.npy", "parameter rank is missing"),
        (f"{SVD} a=a.npy b=b.npy rank=-1", 'rank is "-1"'),
        (
            f"{SVD} a=tall.npy b=a.npy rank=1",
            "the SVD would be of 2097153 x 2 elements; the limit is 4194304",
        ),
        (f"{MULTI} a2=a.npy", "operand a2 is given but a1 is missing"),
        (f"{MULTI} b1=a.npy", "b1 is [2, 3], which does not broadcast to b0's [3, 4]"),
        (f"{MULTI} d_ops=add", "a list of 1, but the number of d's is 0"),
        (f"{MULTI} d_ops=add,", "must list add or mul for each d"),
    ],
)
def test_refusals(refusal, random, words, message):
    saved(a=random(2, 3), b=random(3, 4))
    if "tall" in words:
        saved(tall=np.zeros(((1 << 21) + 1, 2), np.float32))
    assert message in refusal("run", *words.split())
