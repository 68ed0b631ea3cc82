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

# The wave's width, K, an operand's elements in a lane, and their type.
BUILTINS = {
    "mfma_f32_16x16x16f16": (64, 16, 4, F16),
    "mfma_f32_16x16x16bf16_1k": (64, 16, 4, BF16),
    "mfma_f32_16x16x32_f16": (64, 32, 8, F16),
    "mfma_f32_16x16x32_bf16": (64, 32, 8, BF16),
    "wmma_f32_16x16x16_f16_w32": (32, 16, 16, F16),
    "wmma_f32_16x16x16_bf16_w32": (32, 16, 16, BF16),
    "wmma_f32_16x16x16_f16_w32_gfx12": (32, 16, 8, F16),
    "wmma_f32_16x16x16_bf16_w32_gfx12": (32, 16, 8, BF16),
}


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
    wave, depth, elements, dtype = BUILTINS[builtin]
    random = np.random.default_rng(1)
    copies = wave * elements // (16 * depth)
    a, b = (np.tile(random.integers(-99, 100, (wave // copies, elements)), (copies, 1)) for _ in "ab")
    return a.astype(dtype), b.astype(dtype), random.integers(-99, 100, (wave, 256 // wave)).astype(np.float32)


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
