"""Products in f64, c64 and c128 from the command line, against numpy."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from private_daemon import KILN, private_daemon

DTYPES = [np.float64, np.complex64, np.complex128]


@pytest.fixture
def draw(random):
    def numbers(dtype, *shape):
        real, imaginary = random(2, *shape, dtype=np.float64)
        return (real if dtype == np.float64 else real + 1j * imaginary).astype(dtype)

    return numbers


def assert_close(out, expected, dtype):
    assert (out.dtype, out.shape) == (dtype, expected.shape)
    assert_allclose(out, expected, rtol=0, atol=500 * np.finfo(dtype).eps)


def stored(matrix, trans):
    return {"n": matrix, "t": matrix.swapaxes(-1, -2), "c": matrix.swapaxes(-1, -2).conj()}[trans].copy()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("trans", ["nn", "nc", "tn", "ct", "cc"])
def test_batches_broadcast_with_alpha_and_beta_in_full(run, draw, dtype, trans):
    a, b, c = draw(dtype, 3, 1, 13, 21), draw(dtype, 2, 21, 7), draw(dtype, 13, 7)
    alpha, beta = (1 / 3, -math.pi) if dtype == np.float64 else (1 / 3 - 0.7j, math.pi * 1j)
    keys = [f"alpha={alpha}", f"beta={beta}", f"trans_a={trans[0]}", f"trans_b={trans[1]}"]
    out = run("gemm", *keys, a=stored(a, trans[0]), b=stored(b, trans[1]), c=c)
    assert_close(out, alpha * (a.astype(complex) @ b) + beta * c.astype(complex), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_fortran_order_and_empty_axes(run, draw, dtype):
    a, b, c = draw(dtype, 5, 9), draw(dtype, 9, 4), draw(dtype, 5, 4)
    assert_close(run("gemm", a=np.asfortranarray(a), b=np.asfortranarray(b), c=c * np.nan), a @ b, dtype)
    assert_close(run("gemm", "beta=2", a=a[:, :0], b=b[:0], c=c), 2 * c, dtype)
    assert run("gemm", a=draw(dtype, 0, 5, 9), b=b).shape == (0, 5, 4)
    assert_array_equal(run("copy", x=np.asfortranarray(a)), a)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("spec", "of_b"), [("aij,jak->kia", (5, 3, 2)), ("aij,ja->i", (5, 3))])
def test_einsum_has_these_dtypes_too(run, draw, dtype, spec, of_b):
    a, b = draw(dtype, 3, 4, 5), draw(dtype, *of_b)
    assert_close(run("einsum", f"spec={spec}", a=a, b=b), np.einsum(spec, a, b), dtype)


def test_f64_keeps_its_range_and_digits_through_an_activation(run, draw):
    x, w, bias = draw(np.float64, 6, 11), draw(np.float64, 5, 11), draw(np.float64, 5)
    sums = x @ w.T + bias
    expected = sums / 2 * np.vectorize(math.erfc)(-sums / math.sqrt(2))
    assert_close(run("linear", "act=gelu", x=x, w=w, bias=bias), expected, np.float64)
    assert_allclose(run("gemm", "alpha=1e300", "trans_b=t", a=x, b=w), 1e300 * (x @ w.T), rtol=1e-11)


@pytest.mark.parametrize(("library", "variant"), [("", "blas_openblas"), ("absent.so", "blas_plain")])
def test_the_cpu_says_which_kernel_serves_and_gains_no_thread(draw, library, variant):
    a = draw(np.complex128, 300, 300)
    np.save("a.npy", a)
    with private_daemon("cpu", {"KILN_OPENBLAS": library}) as daemon:
        process = Path(f"/proc/{daemon.process.pid}")
        daemon.kiln("run", "gemm", "a=a.npy@c64", "b=a.npy@c64", "out=out.npy", "variant=blas_plain")
        assert "blas       not loaded" in daemon.kiln("status")
        assert "openblas" not in (process / "maps").read_text()
        threads = len(list((process / "task").iterdir()))
        daemon.kiln("run", "gemm", "a=a.npy", "b=a.npy", "out=out.npy")
        assert_allclose(np.load("out.npy"), a @ a, rtol=0, atol=1e-11)
        assert len(list((process / "task").iterdir())) <= threads
        report = json.loads(daemon.kiln("status", "--json"))
        assert report["health"]["status"] == "ready"
        assert report["stats"]["variants"][variant] == 1 + (variant == "blas_plain")
        if library:
            assert "absent, so kiln's own kernels serve: no OpenBLAS (absent.so" in daemon.kiln("status")
            forced = daemon.run(
                KILN, "run", "gemm", "a=a.npy", "b=a.npy", "out=out.npy", "variant=blas_openblas"
            )
            assert "variant blas_openblas is disabled: no OpenBLAS" in forced.stderr
        else:
            assert "blas       OpenBLAS 0." in daemon.kiln("status")
