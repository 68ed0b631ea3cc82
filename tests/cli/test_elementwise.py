"""The element-wise ops, the look-ups and rope through `kiln run`, against numpy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

erf = np.vectorize(math.erf)

UNARY = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "neg": np.negative,
    "rsqrt": lambda x: 1 / np.sqrt(x),
} | {name: getattr(np, name) for name in ("tanh", "exp", "log", "abs", "sqrt", "reciprocal", "sin", "cos")}
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def assert_close(actual, wanted):
    np.testing.assert_allclose(actual, wanted.astype(np.float32), rtol=2e-6, atol=2e-6, strict=True)


def assert_equal(actual, wanted):
    np.testing.assert_array_equal(actual, wanted, strict=True)


def saved(**arrays):
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return [f"{name}={name}.npy" for name in arrays]


@pytest.mark.parametrize("op", UNARY)
def test_unary(run, random, op):
    x = 2 * random(3, 37)
    with np.errstate(invalid="ignore"):
        assert_close(run(op, x=x), UNARY[op](x.astype(np.float64)))


@pytest.mark.parametrize(("op", "function"), (BINARY | {"div": np.divide, "pow": np.power}).items())
def test_binary_ops_broadcast(run, random, op, function):
    a, b = np.abs(random(4, 1, 19)), random(3, 1, dtype=np.float16)
    assert_close(run(op, a=a, b=b), function(a.astype(np.float64), b))


@pytest.mark.parametrize("op", BINARY)
def test_integers_are_exact_and_wrap(run, op):
    a, b = np.random.default_rng(2).integers(-(2**63), 2**63, (2, 21))
    assert_equal(run(op, a=a, b=b), BINARY[op](a, b))


def test_parameters(run, random):
    x, up = random(2, 5, 24)
    assert_close(run("sub", "scalar=1.5", "alpha=4", a=x), x - 6)
    assert_equal(run("add", "scalar=7", "alpha=-2", a=np.int32([3, 20])), np.int32([-11, 6]))
    assert_equal(run("mul", "out_dtype=f16", a=x, b=up), (x * up).astype(np.float16))
    assert_equal(run("clamp", "min=-0.5", "max=0.25", x=x), x.clip(-0.5, 0.25))
    assert_equal(run("where", condition=np.uint8(x[0] > 0), a=x, b=up), np.where(x[0] > 0, x, up))
    assert_close(run("gated_act", gate=x, up=up), UNARY["silu"](x) * up)
    assert_close(run("gated_act", "act=gelu", gate=x, up=up), UNARY["gelu"](x) * up)


def test_copy_truncates_and_saturates_floats_and_wraps_integers(run):
    x = np.float32([2.9, -2.9, 300, -np.inf, np.nan])
    assert_equal(run("copy", "out_dtype=i8", x=x), np.int8([2, -2, 127, -128, 0]))
    assert_equal(run("copy", "out_dtype=u8", x=np.int64([-1, 257])), np.uint8([255, 1]))
    assert_equal(run("copy", "out_dtype=f32", x=np.int64([-3, 2**40])), np.float32([-3, 2**40]))


@pytest.mark.parametrize(("dtype", "value"), [(np.float16, "-inf"), (np.float32, "nan"), (np.uint8, "255")])
def test_fill_updates_its_file(daemon, dtype, value):
    daemon.kiln("run", "fill", f"value={value}", *saved(out=np.ones((2, 3), dtype)))
    assert_equal(np.load("out.npy"), np.full((2, 3), float(value), dtype))


def test_embedding(run, random):
    weight, ids = random(11, 24, dtype=np.float16), np.int64([[10, 0, 3], [3, 7, 1]])
    assert_equal(run("embedding", weight=weight, ids=ids), weight[ids])
    assert_equal(run("embedding", "out_dtype=f32", weight=weight, ids=ids), np.float32(weight[ids]))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_gather_and_scatter(daemon, run, random, dim):
    x = random(5, 6, 7)
    ids = np.argsort(random(5, 6, 7), dim).take([0, 1, 2], dim)
    taken = np.take_along_axis(x, ids, dim)
    assert_equal(run("gather", f"dim={dim}", x=x, ids=ids), taken)
    daemon.kiln("run", "scatter", f"dim={dim}", *saved(x=-taken, ids=ids, out=x))
    np.put_along_axis(x, ids, -taken, dim)
    assert_equal(np.load("out.npy"), x)


def test_unchecked_ids(daemon, run):
    ids = np.int32([2, 3, -1, 0])
    assert_equal(run("gather", "checked=0", x=np.int64([5, 6, 7]), ids=ids), np.int64([7, -1, -1, 5]))
    daemon.kiln(
        "run", "scatter", "checked=0", *saved(x=np.float32([1, 2, 3, 4]), ids=ids, out=np.zeros(3, "f2"))
    )
    assert_equal(np.load("out.npy"), np.float16([4, 0, 1]))


def test_clamped_swiglu(run, random):
    gate, up = 6 * random(2, 5, 24)
    g = np.float64(gate).clip(max=7)
    assert_close(run("clamped_swiglu", gate=gate, up=up), g / (1 + np.exp(-1.702 * g)) * (up.clip(-7, 7) + 1))


def turned(x, positions, frequencies, interleaved=False, scale=1):
    """Pairs as complex numbers, times e^(i angle)."""
    size, out = 2 * len(frequencies), x.astype(np.float64)
    first, second = (
        (np.s_[0:size:2], np.s_[1:size:2]) if interleaved else (np.s_[: size // 2], np.s_[size // 2 : size])
    )
    angles = positions.astype(np.float32)[..., None, None] * frequencies.astype(np.float32)
    pairs = (out[..., first] + 1j * out[..., second]) * scale * np.exp(1j * angles.astype(np.float64))
    out[..., first], out[..., second] = pairs.real, pairs.imag
    return out


def test_rope(run, random):
    x, positions, frequencies = random(2, 3, 4, 32), np.int32([0, 7, 999_983]), random(16)
    assert_close(run("rope", x=x, positions=positions), turned(x, positions, 10000 ** -(np.arange(16) / 16)))
    assert_close(
        run("rope", "theta=500000", "rotary_size=12", "interleaved=1", x=x, positions=positions),
        turned(x, positions, 500000 ** -(np.arange(6) / 6), interleaved=True),
    )
    assert_close(
        run("rope", "scale=1.25", x=x, positions=positions, frequencies=frequencies),
        turned(x, positions, frequencies, scale=1.25),
    )


FLOATS, WHOLE, HEADS = np.ones((2, 3), np.float32), np.int32([[0, 1, 2]]), np.ones((3, 2, 6), np.float16)


@pytest.mark.parametrize(
    ("words", "arrays", "message"),
    [
        ("add", {"a": FLOATS, "b": FLOATS.T}, "a is [2, 3] but b is [3, 2]: sizes 3 and 2 do not broadcast"),
        ("add", {"a": FLOATS}, "operand b is missing, and there is no scalar"),
        ("add scalar=1", {"a": FLOATS, "b": FLOATS}, "only one of them may be given"),
        ("add", {"a": FLOATS, "b": WHOLE}, "b is i32 but must be f16, bf16 or f32"),
        ("mul scalar=0.5", {"a": WHOLE}, "scalar is 0.5 but for i32 must be an integer from -2147483648"),
        ("add scalar=1 alpha=nan", {"a": WHOLE}, "alpha is nan but for i32 must be an integer"),
        ("div", {"a": WHOLE, "b": WHOLE}, "a is i32 but must be f16, bf16 or f32"),
        ("where", {"condition": WHOLE, "a": FLOATS, "b": FLOATS}, "condition is i32 but must be u8"),
        ("copy out_dtype=e4m3", {"x": FLOATS}, "out_dtype is e4m3 but must be"),
        (
            "embedding",
            {"weight": FLOATS, "ids": WHOLE},
            "bad_index: embedding: ids[0, 2] is 2 but must be from 0 to 1",
        ),
        ("embedding", {"weight": HEADS, "ids": WHOLE}, "weight is [3, 2, 6] but must be [V, D]"),
        ("gather dim=0", {"x": FLOATS, "ids": WHOLE}, "ids[0, 2] is 2 but must be from 0 to 1"),
        (
            "gather",
            {"x": FLOATS, "ids": WHOLE.T},
            "ids is [3, 1] but x is [2, 3], which is shorter along axis 0",
        ),
        ("gather dim=2", {"x": FLOATS, "ids": WHOLE}, "dim is 2, but ids is [1, 3] and has no such axis"),
        ("gather", {"x": HEADS, "ids": WHOLE}, "their ranks differ"),
        ("expert_gemm", {"a": HEADS, "b": HEADS, "ids": WHOLE}, "a is [3, 2, 6] but must be [1, 1 or 3, K]"),
        ("rope", {"x": HEADS, "positions": WHOLE}, "positions is [1, 3], which does not broadcast to [3]"),
        ("rope rotary_size=8", {"x": HEADS, "positions": WHOLE[0]}, "it must be even and at most D"),
        ("rope", {"x": HEADS, "positions": WHOLE[0], "frequencies": FLOATS[:, 0]}, "[2] but must be [3]"),
    ],
)
def test_refusals(refusal, words, arrays, message):
    assert message in refusal("run", *words.split(), *saved(**arrays), "out=out.npy")


def test_the_usual_spellings(run, random):
    x = random(3, 4)
    np.save("x.npy", x)
    np.save("mask.npy", x > 0)
    save_file({"mask": x > 0}, "mask.safetensors")
    for mask in ("mask.npy", "mask.safetensors"):
        out = run("where", f"condition={mask}", "a=x.npy", "b=x.npy@float16")
        assert_array_equal(out, np.where(x > 0, x, x.astype(np.float16)))
    assert_array_equal(
        run("mul", "a=x.npy", "b=-2", "out_dtype=torch.float16"), np.float16(-2 * x), strict=True
    )
