"""delta_rule through `kiln run`, against its recurrence in numpy."""

import ml_dtypes
import numpy as np
import pytest


def recurrence(q, k, v, beta, g=None, state=None):
    q, k, v, beta = (array.astype(float) for array in (q, k, v, beta))
    batch, tokens, heads, key_size = q.shape
    state = np.zeros((batch, heads, key_size, v.shape[3])) if state is None else state.astype(float)
    out = np.empty(v.shape)
    for t in range(tokens):
        if g is not None:
            state = state * np.exp(g[:, t, :, None, None].astype(float))
        change = beta[:, t, :, None] * (v[:, t] - np.einsum("bhkv,bhk->bhv", state, k[:, t]))
        state = state + np.einsum("bhk,bhv->bhkv", k[:, t], change)
        out[:, t] = np.einsum("bhkv,bhk->bhv", state, q[:, t]) / np.sqrt(key_size)
    return out, state


def assert_near(actual, wanted, share):
    """No element is further off than that share of the largest."""
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=share * abs(wanted).max())


@pytest.fixture
def inputs(random):
    def make(tokens, dtype):
        q, k = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in random(2, 2, tokens, 3, 32))
        beta, g = 1 / (1 + np.exp(-random(2, tokens, 3))), -abs(random(2, tokens, 3)) / 16
        return {
            "q": q.astype(dtype),
            "k": k.astype(dtype),
            "v": random(2, tokens, 3, 24, dtype=dtype),
            "beta": beta,
            "g": g,
        }

    return make


@pytest.mark.parametrize("tokens", [1, 5, 300])
@pytest.mark.parametrize(("dtype", "share"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_it_follows_the_recurrence(run, random, inputs, tokens, dtype, share):
    arrays = inputs(tokens, dtype) | {"state": random(2, 3, 32, 24)}
    out, state = recurrence(**arrays)
    assert_near(run("delta_rule", "state_out=after.npy", **arrays), out, share)
    assert_near(np.load("after.npy"), state, share)


def test_bf16_with_no_gate_and_no_state(run, inputs):
    arrays = inputs(70, ml_dtypes.bfloat16)
    for name in "qkv":
        np.save(f"{name}.npy", arrays[name].astype(np.float32))
    del arrays["g"]
    out = run("delta_rule", *(f"{name}={name}.npy@bf16" for name in "qkv"), "scale=1", beta=arrays["beta"])
    assert_near(out, recurrence(**arrays)[0] * np.sqrt(32), 1.5e-2)


def test_decoding_takes_up_the_state_of_a_prefill(run, inputs):
    arrays = inputs(42, np.float16)
    parts = []
    for tokens in (slice(0, 40), slice(40, 41), slice(41, 42)):
        keys = ["state_out=state.npy", *(["state=state.npy"] if parts else [])]
        parts.append(run("delta_rule", *keys, **{name: array[:, tokens] for name, array in arrays.items()}))
    assert_near(np.concatenate(parts, axis=1), recurrence(**arrays)[0], 2e-3)


def test_a_huge_decay_only_wipes_the_state(run, inputs):
    arrays = inputs(80, np.float16)
    arrays["g"][:, [3, 20, 21, 50]] = np.array([-1e4, -np.inf, -100, -3e38])[:, None]
    assert_near(run("delta_rule", **arrays), recurrence(**arrays)[0], 2e-3)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "message"),
    [
        ("k", (2, 4, 3, 16), np.float16, "q is [2, 4, 3, 32] but k is [2, 4, 3, 16]"),
        ("beta", (2, 4), np.float16, "beta is [2, 4] but must be [B, S, H]"),
        ("state", (2, 3, 24, 32), np.float32, "as [B, H, Dk, Dv], its axis 2 must have size 32"),
        ("state", (2, 3, 32, 24), np.float16, "state is f16 but must be f32"),
        ("v", (2, 4, 3, 24), np.float32, "v is f32 but must be f16"),
        ("v", (2, 4, 3, 577), np.float16, "its last size must be at most 576"),
    ],
)
def test_operands_that_do_not_fit_are_refused(run, inputs, name, shape, dtype, message):
    with pytest.raises(RuntimeError) as refused:
        run("delta_rule", **inputs(4, np.float16) | {name: np.ones(shape, dtype)})
    assert message in str(refused.value)
