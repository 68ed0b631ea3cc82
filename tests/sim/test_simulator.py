"""The simulator exposes the faults that it is there to find."""

import numpy as np
import pytest
from simulator import FaultError, probe

THREADS = 64
GARBAGE = 0xFFFFFFFF
BANKS_32, BANKS_32_CROSSED, BANKS_64, BANKS_64_CROSSED = range(1, 5)


def trial(kernel, number, blocks=1, banking=0):
    out = np.zeros((blocks, THREADS), np.uint32)
    return probe(kernel, THREADS, [out.ctypes.data], number, blocks, banking), out


def test_a_barrier_orders_shared_memory():
    _, out = trial("swap_waves", 1, blocks=9)
    assert (out == np.arange(THREADS) ^ 32).all()


def test_without_it_either_wave_reads_garbage():
    _, out = trial("swap_waves", 0, blocks=10)
    assert (out[0::2, :32] == GARBAGE).all()
    assert (out[1::2, 32:] == GARBAGE).all()


@pytest.mark.parametrize(("threads", "others"), [(5, "lanes"), (32, "waves")])
def test_a_barrier_that_some_miss_is_a_fault(threads, others):
    with pytest.raises(FaultError, match=f"thread [0-9]+: .* end while other {others} reached a barrier"):
        trial("barrier_for_some", threads)
    trial("barrier_for_some", THREADS)


def test_a_misaligned_load_is_a_fault():
    with pytest.raises(FaultError, match="misaligned"):
        trial("load_at", 2)


@pytest.mark.parametrize(
    ("kernel", "threads", "reason"), [("absent", 64, "no such kernel"), ("load_at", 32, "number of threads")]
)
def test_a_wrong_launch_is_refused(kernel, threads, reason):
    with pytest.raises(FaultError, match=reason):
        probe(kernel, threads, [0])


@pytest.mark.parametrize(
    ("banking", "pitch", "passes", "conflicts"),
    [
        (BANKS_32, 0, 8, 0),
        (BANKS_32, 1, 8, 0),
        (BANKS_32, 4, 8, 24),
        (BANKS_32, 8, 8, 56),
        (BANKS_32_CROSSED, 1, 8, 0),
        (BANKS_32_CROSSED, 2, 8, 8),
        (BANKS_64, 5, 4, 0),
        (BANKS_64, 4, 4, 12),
        (BANKS_64_CROSSED, 1, 4, 0),
        (BANKS_64_CROSSED, 16, 4, 60),
    ],
)
def test_bank_conflicts_are_counted(banking, pitch, passes, conflicts):
    launch, _ = trial("read_with_pitch", pitch, banking=banking)
    assert (launch.passes, launch.conflicts) == (passes, conflicts)
