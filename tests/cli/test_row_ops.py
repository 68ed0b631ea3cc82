"""The norms, softmax, reductions, argmax and top_k through `kiln run`, against numpy."""

import numpy as np
import pytest


def test_rms_norm_with_a_residual(run, random):
    x, residual, weight = random(2, 3, 96, dtype=np.float16), random(2, 3, 96), random(96)
    out = run("rms_norm", "sum=sum.npy", "out_dtype=f32", x=x, residual=residual, weight=weight)
    total = (x + residual).astype(np.float16)
    np.testing.assert_array_equal(np.load("sum.npy"), total, strict=True)
    total = total.astype(np.float64)
    wanted = total / np.sqrt((total**2).mean(-1, keepdims=True) + 1e-6) * weight
    np.testing.assert_allclose(out, wanted, rtol=1e-5)


def test_layer_norm(run, random):
    x, weight, bias = random(5, 77) / 100, random(77), random(77)
    wanted = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias
    np.testing.assert_allclose(run("layer_norm", x=x, weight=weight, bias=bias), wanted, atol=1e-5)


def test_softmax_along_a_middle_axis(run, random):
    x = random(3, 20, 4)
    x[0, :5] = -np.inf
    wanted = np.exp(2.5 * x.astype(np.float64))
    wanted /= wanted.sum(1, keepdims=True)
    np.testing.assert_allclose(run("softmax", "dim=1", "scale=2.5", x=x), wanted, rtol=1e-5)
    np.testing.assert_allclose(np.exp(run("log_softmax", "dim=-2", "scale=2.5", x=x)), wanted, rtol=1e-5)


@pytest.mark.parametrize(("op", "dim", "keepdim"), [("sum", 0, 1), ("mean", -1, 0), ("argmax", 1, 0)])
def test_reductions(run, random, op, dim, keepdim):
    x = random(4, 9, 30).round(1)
    wanted, out = getattr(x, op)(dim, keepdims=keepdim), run(op, f"dim={dim}", f"keepdim={keepdim}", x=x)
    assert (out.dtype, out.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_allclose(out, wanted, atol=1e-5)


def test_top_k_breaks_ties_by_index(daemon, random):
    x = random(3, 1000).round(1)
    np.save("x.npy", x)
    daemon.kiln("run", "top_k", "x=x.npy", "k=40", "values=values.npy", "indices=indices.npy")
    wanted = np.argsort(-x, stable=True)[:, :40]
    np.testing.assert_array_equal(np.load("indices.npy"), wanted, strict=True)
    np.testing.assert_array_equal(np.load("values.npy"), np.take_along_axis(x, wanted, 1), strict=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rms_norm x=x.npy weight=x.npy out=o.npy", "weight is [2, 6]: it must have only the last axis of x"),
        ("layer_norm x=x.npy residual=row.npy out=o.npy", "residual is [6]: it must have the same shape"),
        ("softmax x=x.npy dim=2 out=o.npy", "dim is 2 but x is [2, 6], so it must be from -2 to 1"),
        ("sum x=seeds.npy out=o.npy", "x is i64 but must be"),
        ("argmax x=empty.npy out=o.npy", "x is [2, 0], but its axis 1 must have from 1 to"),
        ("top_k x=x.npy values=o.npy", "parameter k is missing"),
        ("top_k x=x.npy k=7 values=o.npy", "k is 7 but x is [2, 6], with only 6 along axis 1"),
        ("sample logits=x.npy seeds=seeds.npy top_p=row.npy out=o.npy", "its axis 0 must have size 2"),
        ("sample logits=x.npy seeds=seeds.npy top_k=seeds.npy out=o.npy", "top_k is i64 but must be i32"),
    ],
)
def test_refusals(daemon, refusal, random, command, message):
    for name, array in {"x": random(2, 6), "row": random(6), "empty": random(2, 0), "seeds": [1, 2]}.items():
        np.save(f"{name}.npy", array)
    assert message in refusal("--socket", daemon.socket, "run", *command.split())
