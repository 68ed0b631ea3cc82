"""kv_append through `kiln run`, against numpy's indexing and ml_dtypes' rounding."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

SLOTS = np.array([5, -1, 11, 0, 5, 7], np.int32)


def saved(**arrays):
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return [f"{name}={name}.npy" for name in arrays]


def appended(cache, rows):
    result = cache.copy()
    for slot, row in zip(SLOTS, rows, strict=True):
        if slot >= 0:
            result[divmod(slot, cache.shape[1])] = row
    return result


@pytest.fixture
def operands(random):
    shapes = {"k": (6, 2, 16), "v": (6, 2, 8), "k_cache": (3, 4, 2, 16), "v_cache": (3, 4, 2, 8)}
    return {name: random(*shape, dtype=np.float16) for name, shape in shapes.items()} | {"slots": SLOTS}


def test_the_files_of_the_caches_are_updated(daemon, operands):
    daemon.kiln("run", "kv_append", *saved(**operands))
    for side in "kv":
        wanted = appended(operands[f"{side}_cache"], operands[side])
        np.testing.assert_array_equal(np.load(f"{side}_cache.npy"), wanted, strict=True)


def test_both_caches_may_share_a_file(daemon, operands):
    caches = {side: operands.pop(f"{side}_cache") for side in "kv"}
    save_file(caches, "cache.safetensors")
    daemon.kiln(
        "run", "kv_append", *saved(**operands), "k_cache=cache.safetensors:k", "v_cache=cache.safetensors:v"
    )
    for side in "kv":
        np.testing.assert_array_equal(
            load_file("cache.safetensors")[side], appended(caches[side], operands[side])
        )


def test_a_file_keeps_all_else_that_it_holds(daemon, operands):
    lone = operands.pop("v_cache")
    operands["flags"] = np.array([True, False, True])
    save_file(operands, "all.safetensors", {"format": "pt"})
    save_file({"layer.0.v": lone}, "lone.safetensors")
    keys = [f"{name}=all.safetensors:{name}" for name in ("k", "v", "slots", "k_cache")]
    daemon.kiln("run", "kv_append", *keys, "v_cache=lone.safetensors")
    wanted = operands | {"k_cache": appended(operands["k_cache"], operands["k"])}
    np.testing.assert_equal(load_file("all.safetensors"), wanted)
    np.testing.assert_equal(load_file("lone.safetensors"), {"layer.0.v": appended(lone, operands["v"])})
    with safe_open("all.safetensors", "np") as file:
        assert file.metadata() == {"format": "pt"}


def test_a_missing_cache_is_explained(daemon, refusal, operands):
    del operands["k_cache"]
    message = refusal("--socket", daemon.socket, "run", "kv_append", *saved(**operands), "k_cache=new.npy")
    assert "k_cache=new.npy: there is no such file; it is updated in place, so first save zeros" in message


@pytest.mark.parametrize("zero_dtype", [np.uint8, np.int64, np.float64])
def test_8_bit_caches_are_scaled_and_saturate(daemon, operands, zero_dtype):
    codes = np.random.default_rng(2).integers(0, 120, (3, 4, 2, 16), np.uint8)
    k_scale = np.array([0.003, 0.7], np.float32).reshape(1, 1, 2, 1)
    v_scale, v_zero = np.array(0.01, np.float32), np.array(100, zero_dtype)
    operands |= {
        "k_cache_scale": k_scale,
        "v_cache": codes[..., :8],
        "v_cache_scale": v_scale,
        "v_cache_zero": v_zero,
    }
    del operands["k_cache"]
    np.save("codes.npy", codes)
    daemon.kiln("run", "kv_append", *saved(**operands), "k_cache=codes.npy@e4m3", "k_cache_block=1,0")
    k = np.clip(operands["k"].astype(np.float32) / k_scale[0], -448, 448)
    v = np.clip(np.rint(operands["v"].astype(np.float32) / v_scale + 100), 0, 255)
    assert (abs(k) == 448).any()
    assert (v == 0).any()
    np.testing.assert_array_equal(
        np.load("codes.npy"), appended(codes, k.astype(ml_dtypes.float8_e4m3fn).view(np.uint8))
    )
    np.testing.assert_array_equal(np.load("v_cache.npy"), appended(codes[..., :8], v))


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        ("e4m3", ml_dtypes.float8_e4m3fn),
        ("e5m2", ml_dtypes.float8_e5m2),
        ("e4m3fnuz", ml_dtypes.float8_e4m3fnuz),
        ("e5m2fnuz", ml_dtypes.float8_e5m2fnuz),
    ],
)
def test_every_f16_gets_its_nearest_code(daemon, dtype, kind):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    k = every[~np.isnan(every)][:-2].reshape(1, 1, -1)
    np.save("codes.npy", np.zeros((1, *k.shape), np.uint8))
    others = saved(k=k, v=k[..., :0], v_cache=k[None, ..., :0], slots=np.zeros(1, np.int64))
    daemon.kiln("run", "kv_append", *others, f"k_cache=codes.npy@{dtype}")
    most = float(ml_dtypes.finfo(kind).max)
    np.testing.assert_array_equal(
        np.load("codes.npy")[0], np.clip(k.astype(np.float32), -most, most).astype(kind).view(np.uint8)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"slots": np.array([5, 1, 12, 0, 5, 7])},
            "bad_index: kv_append: slots[2] is 12 but must be from -1 to 11",
        ),
        ({"slots": SLOTS[:5]}, "k is [6, 2, 16] but slots is [5]: as [T], its axis 0 must have size 6"),
        ({"slots": SLOTS.astype(np.float32)}, "slots is f32 but must be i32 or i64"),
        (
            {"v_cache": np.ones((4, 3, 2, 8), np.float16)},
            "k_cache is [3, 4, 2, 16] but v_cache is [4, 3, 2, 8]",
        ),
        (
            {"v_cache": np.ones((12, 2, 8), np.float16)},
            "v_cache is [12, 2, 8] but must be [pages, page, Hkv, Dv]",
        ),
        (
            {"k_cache_scale": np.ones((), np.float32)},
            "k_cache is f16, but only fp8, i8 and u8 take k_cache_scale",
        ),
    ],
)
def test_a_refusal_leaves_the_files_alone(daemon, refusal, operands, change, message):
    keys = saved(**operands | change)
    before = Path("k_cache.npy").read_bytes()
    assert message in refusal("--socket", daemon.socket, "run", "kv_append", *keys)
    assert Path("k_cache.npy").read_bytes() == before
