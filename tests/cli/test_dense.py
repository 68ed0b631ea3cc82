"""gemm and linear from the command line, against numpy."""

import json
import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "silu_exp2": lambda x: x / (1 + np.exp(-x)),
}


def wide(array, through="f32"):
    return array.astype(DTYPES[through]).astype(np.float64)


def assert_close(out, expected, rtol=1e-5):
    assert out.shape == expected.shape
    assert_allclose(out, expected, rtol=rtol, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("trans_a", "nt")
@pytest.mark.parametrize("trans_b", "ntc")
@pytest.mark.parametrize("m", [3, 130])
def test_layouts(run, random, dtype, trans_a, trans_b, m):
    a, b = random(m, 131), random(131, 77)
    np.save("a.npy", (a if trans_a == "n" else a.T).copy())
    np.save("b.npy", (b if trans_b == "n" else b.T).copy())
    keys = f"a=a.npy@{dtype} b=b.npy@{dtype} trans_a={trans_a} trans_b={trans_b} out_dtype=f32"
    assert_close(run("gemm", *keys.split()), wide(a, dtype) @ wide(b, dtype))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((4, 3, 5), (4, 5, 2)),
        ((2, 1, 3, 5), (4, 5, 2)),
        ((3, 5), (2, 5, 4)),
        ((5,), (3, 5, 2)),
        ((3, 5), (5,)),
    ],
)
def test_batches_broadcast(run, random, a_shape, b_shape):
    a, b = random(*a_shape), random(*b_shape)
    assert_close(run("batched_gemm", a=a, b=b), wide(a) @ wide(b))


@pytest.mark.parametrize("act", ACTIVATIONS)
def test_epilogue(run, random, act):
    a, b, c, bias = random(9, 20), random(20, 11), random(9, 1), random(11)
    out = run("gemm", "alpha=0.5", "beta=-2", f"act={act}", a=a, b=b, c=c, bias=bias)
    assert_close(out, ACTIVATIONS[act](0.5 * wide(a) @ wide(b) - 2 * c + bias))


def test_beta_zero_ignores_c(run):
    a, w = np.float32([[1, 2], [3, 4]]), np.float32([[5, 6], [7, 8]])
    c = np.float32([[np.nan, np.inf], [-np.inf, np.nan]])
    assert_array_equal(run("gemm", "trans_b=t", a=a, b=w, c=c), [[17, 23], [39, 53]])


def test_split_k(run, random):
    a, b = random(5, 300), random(300, 7)
    assert_close(run("gemm", "split_k=3", a=a, b=b), wide(a) @ wide(b))
    partials = run("gemm", "split_k=3", "skip_reduce=1", "alpha=2", a=a, b=b)
    assert partials.shape == (3, 5, 7)
    assert_close(partials.sum(axis=0), 2 * wide(a) @ wide(b))


@pytest.mark.parametrize("trans_w", "tn")
def test_linear(run, random, trans_w):
    x, w, bias = random(2, 3, 40, dtype=np.float16), random(17, 40, dtype=np.float16), random(17)
    out = run("linear", f"trans_w={trans_w}", "act=gelu", x=x, w=w if trans_w == "t" else w.T, bias=bias)
    assert out.dtype == np.float16
    assert_close(out, ACTIVATIONS["gelu"](wide(x) @ wide(w).T + bias), rtol=2**-10)


def test_f32_activations_are_rounded_to_the_weights(run, random):
    x, w = random(4, 64), random(9, 64)
    np.save("w.npy", w)
    assert_close(run("linear_general", "w=w.npy@bf16", x=x), wide(x, "bf16") @ wide(w, "bf16").T)


def test_variant_and_launch_parameters_reach_the_daemon(daemon, run, random, refusal):
    def status():
        return json.loads(daemon.kiln("status", "--json"))

    def jobs():
        return status()["stats"]["variants"]

    x, w = random(8, 256, dtype=np.float16), random(128, 256, dtype=np.float16)
    before = jobs()
    run("linear", x=x, w=w)
    (name,) = (name for name, count in jobs().items() if count > before.get(name, 0))
    (variant,) = (each for each in status()["device"]["variants"] if each["name"] == name)
    launch = [f"launch.{knob['name']}={knob['default']}" for knob in variant["launch"]]
    assert_close(run("linear", f"variant={name}", *launch, "out_dtype=f32", x=x, w=w), wide(x) @ wide(w).T)
    assert jobs()[name] == before.get(name, 0) + 2

    linear = ("run", "linear", "x=x.npy", "w=w.npy", "out=y.npy")
    assert "bad_variant" in refusal(*linear, "variant=imaginary")
    assert "imaginary" in refusal(*linear, f"variant={name}", "launch.imaginary=1")


@pytest.mark.parametrize(
    ("keys", "parts"),
    [
        ("gemm a=a.npy b=a.npy out=y.npy", ["bad_shape", "[4, 96]", "96 and 4"]),
        ("gemm a=a.npy out=y.npy", ["bad_operand", " b"]),
        ("gemm a=a.npy b=b.npy", ["bad_operand", "out"]),
        ("gemm a=a.npy b=b.npy bais=b.npy out=y.npy", ["no operand 'bais'", "bias"]),
        ("gemm a=a.npy b=b.npy act=swish out=y.npy", ["bad_parameter", "swish", "silu"]),
        ("gemm a=a.npy b=b.npy alpha=two out=y.npy", ["bad_parameter", "alpha", "two"]),
        ("gemm a=a.npy b=b.npy gamma=1 out=y.npy", ["bad_parameter", "gamma"]),
        ("gemm a=a.npy b=b.npy split_k=2 skip_reduce=1 act=relu out=y.npy", ["skip_reduce", "act"]),
        ("gemm a=a.npy@f16 b=b.npy@bf16 out=y.npy", ["bad_dtype", "f16", "bf16"]),
        ("matmul a=a.npy b=b.npy out=y.npy", ["unknown_op", '"matmul"; try gemm; `kiln ops`']),
    ],
)
def test_refusals_name_the_cause(refusal, random, keys, parts):
    np.save("a.npy", random(4, 96))
    np.save("b.npy", random(96, 5))
    message = refusal("run", *keys.split())
    assert [part for part in parts if part not in message] == [], message


@pytest.mark.parametrize("act", ["silu", "gelu"])
@pytest.mark.parametrize("rows", [(), (2, 35)])
def test_gated_linear(run, random, act, rows):
    x, w = random(*rows, 40), random(48, 40)
    both = wide(x) @ wide(w).T
    out = run("gated_linear", *([] if act == "silu" else [f"act={act}"]), x=x, w=w)
    assert_close(out, ACTIVATIONS[act](both[..., :24]) * both[..., 24:], rtol=1e-4)


def test_gated_linear_rounds_as_its_two_steps_do(run, random):
    x, w = random(5, 40).astype(np.float16), random(48, 40).astype(np.float16)
    both = run("linear", x=x, w=w)
    steps = run("gated_act", gate=both[:, :24].copy(), up=both[:, 24:].copy())
    assert_array_equal(run("gated_linear", x=x, w=w), steps)


def test_gated_linear_needs_two_halves(refusal, random):
    np.save("x.npy", random(2, 8))
    np.save("w.npy", random(5, 8))
    message = refusal("run", "gated_linear", "x=x.npy", "w=w.npy", "out=out.npy")
    assert "w is [5, 8] but must have two axes and an even number of rows" in message
