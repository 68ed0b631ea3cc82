"""The simulator's matrix builtins against tinygrad's model of the same instructions, lane by lane.

tinygrad has no model of gfx1250's WMMA, so that layout has no outside check.
"""

import pickle
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from simulator import FaultError, probe
from tinygrad.dtype import dtypes
from tinygrad.runtime.ops_python import PythonProgram
from tinygrad.uop.ops import Ops, UOp

F16, BF16 = np.float16, ml_dtypes.bfloat16
FP8 = {"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2}

# The wave's width, K, an operand's elements in a lane, and their type, or a's and then b's.
BUILTINS = {
    "mfma_f32_16x16x16f16": (64, 16, 4, F16),
    "mfma_f32_16x16x16bf16_1k": (64, 16, 4, BF16),
    "mfma_f32_16x16x32_f16": (64, 32, 8, F16),
    "mfma_f32_16x16x32_bf16": (64, 32, 8, BF16),
    "wmma_f32_16x16x16_f16_w32": (32, 16, 16, F16),
    "wmma_f32_16x16x16_bf16_w32": (32, 16, 16, BF16),
    "wmma_f32_16x16x16_f16_w32_gfx12": (32, 16, 8, F16),
    "wmma_f32_16x16x16_bf16_w32_gfx12": (32, 16, 8, BF16),
    "mfma_i32_16x16x16i8": (64, 16, 4, np.int8),
    "mfma_i32_16x16x32_i8": (64, 32, 8, np.int8),
    "mfma_i32_16x16x64_i8": (64, 64, 16, np.int8),
    "wmma_i32_16x16x16_iu8_w32": (32, 16, 16, np.int8),
    "wmma_i32_16x16x16_iu8_w32_gfx12": (32, 16, 8, np.int8),
    **{f"mfma_f32_16x16x32_{a}_{b}": (64, 32, 8, FP8[a], FP8[b]) for a in FP8 for b in FP8},
    **{f"wmma_f32_16x16x16_{a}_{b}_w32_gfx12": (32, 16, 8, FP8[a], FP8[b]) for a in FP8 for b in FP8},
}

# In the order of sim_byte_format.
BYTE_FORMATS = [np.int8, *FP8.values(), ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]


def tinygrad_sums(depth, a, b, sums):
    """Runs one WMMA on the PYTHON device, in f32: its layouts do not depend on the type."""
    wave = len(a)
    buffers = [np.array(values.T, np.float32, order="C") for values in (a, b, sums)]
    lane = UOp.special(wave, "lidx0", dtypes.int)

    def places(slot):
        param = UOp.placeholder((buffers[slot].size,), dtypes.float, slot)
        return [param.index(lane + UOp.const(i * wave, dtypes.int)) for i in range(len(buffers[slot]))]

    operands = [UOp(Ops.STACK, src=tuple(place.load() for place in places(slot))) for slot in range(3)]
    result = UOp.wmma(*operands, (16, 16, depth), "AMD", wave)
    stores = [place.store(result.index(UOp.const(i, dtypes.int))) for i, place in enumerate(places(2))]
    steps = list(UOp.sink(result, *stores).toposort())
    program = PythonProgram(None, SimpleNamespace(lib=pickle.dumps(steps)))
    program(*(memoryview(buffer).cast("B") for buffer in buffers), local_size=(wave, 1, 1))
    return buffers[2].T


def simulated_sums(builtin, a, b, sums):
    sums = sums.copy()
    probe(builtin, len(a), [values.ctypes.data for values in (a, b, sums)])
    return sums


def random_lanes(builtin):
    """Whole numbers, which every order of summation adds exactly."""
    wave, depth, elements, *dtypes_of_operands = BUILTINS[builtin]
    random = np.random.default_rng(1)
    copies = wave * elements // (16 * depth)
    a, b = (np.tile(random.integers(-99, 100, (wave // copies, elements)), (copies, 1)) for _ in "ab")
    sums = random.integers(-99, 100, (wave, 256 // wave)).astype(np.int32 if "i32" in builtin else np.float32)
    return a.astype(dtypes_of_operands[0]), b.astype(dtypes_of_operands[-1]), sums


@pytest.mark.parametrize("builtin", BUILTINS)
def test_agrees_with_tinygrad(builtin):
    lanes = random_lanes(builtin)
    np.testing.assert_array_equal(
        simulated_sums(builtin, *lanes), tinygrad_sums(BUILTINS[builtin][1], *lanes)
    )


@pytest.mark.parametrize("builtin", BUILTINS)
def test_a_wrong_layout_does_not(builtin, monkeypatch):
    monkeypatch.setenv("KILN_SIM_WRONG_LAYOUT", "1")
    lanes = random_lanes(builtin)
    assert (simulated_sums(builtin, *lanes) != tinygrad_sums(BUILTINS[builtin][1], *lanes)).mean() > 0.4


@pytest.mark.parametrize("operand", [0, 1])
def test_gfx11_needs_the_half_waves_to_agree(operand):
    builtin = "wmma_f32_16x16x16_f16_w32"
    lanes = random_lanes(builtin)
    lanes[operand][31, 15] += 1
    with pytest.raises(FaultError, match="do not repeat"):
        simulated_sums(builtin, *lanes)


@pytest.mark.parametrize("dtype", BYTE_FORMATS)
def test_every_8_bit_code_agrees_with_ml_dtypes(dtype):
    values = np.zeros(256, np.float32)
    probe("widen_codes", 256, [values.ctypes.data], number=BYTE_FORMATS.index(dtype))
    np.testing.assert_array_equal(values, np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32))
