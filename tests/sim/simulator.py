"""The simulator's libraries, and programs that run on them through the stand-in for HIP."""

import ctypes
import os
from pathlib import Path

import pytest
from amd_tools import need_target, stand_in
from private_daemon import BUILD

HARNESS = BUILD / "tests/kernels/kernel_harness"
FULL = os.environ.get("KILN_TEST_FULL") == "1"

# For each simulator library, a target that has all of its kernels.
MODEL_TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1151", "gfx1201", "gfx1250"]


class Launch(ctypes.Structure):
    """struct sim_launch."""

    _fields_ = [
        ("kernel", ctypes.c_char_p),
        ("blocks", ctypes.c_uint32),
        ("threads", ctypes.c_uint32),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("fault", ctypes.c_char * 256),
        ("banking", ctypes.c_int),
        ("passes", ctypes.c_uint64),
        ("conflicts", ctypes.c_uint64),
    ]


class FaultError(Exception):
    """A launch did what hardware leaves undefined."""


def probes_path() -> Path:
    path = BUILD / "tests/sim/libkiln-sim.probes.so"
    if not path.exists():
        pytest.skip("this build has no simulator: it needs an AMD target, clang-22 and an x86-64 host")
    return path


def probe(
    kernel: str, threads: int, addresses: list[int], number: int = 0, blocks: int = 1, banking: int = 0
) -> Launch:
    """Runs a kernel of device/probes.cpp."""
    run = ctypes.CDLL(str(probes_path())).kiln_sim_run
    run.restype = ctypes.c_bool
    first, second = ctypes.c_uint32(number), (ctypes.c_void_p * len(addresses))(*addresses)
    arguments = (ctypes.c_void_p * 2)(ctypes.addressof(first), ctypes.addressof(second))
    launch = Launch(kernel.encode(), blocks, threads, arguments, banking=banking)
    if not run(ctypes.byref(launch)):
        raise FaultError(launch.fault.decode())
    return launch


def simulated(target: str, wrong_layout: bool = False, units: int = 1) -> dict[str, str]:
    """The environment in which hip:0 is a simulated `target`, so small that small problems fill it."""
    probes_path()
    settings = stand_in(target=need_target(target), units=units)
    return os.environ | settings | ({"KILN_SIM_WRONG_LAYOUT": "1"} if wrong_layout else {})
