"""Measurements that are made in the same way on kiln and on its peers."""

import subprocess
from typing import Any

import numpy as np

from sharing.crew import TIMEOUT_S, Member, Timing, measure
from sharing.workload import PAUSE_S

Figures = dict[str, Any]


class SkippedError(Exception):
    """The machine lacks what a side needs."""


def gpu_mib() -> int:
    """In use on all NVIDIA GPUs."""
    command = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(command, timeout=TIMEOUT_S).split()))


def _latencies(timing: Timing) -> Figures:
    p50, p99 = np.percentile(timing.latencies, [50, 99]) * 1e3
    return {"p50_ms": float(p50), "p99_ms": float(p99), "steps": len(timing.latencies)}


def beside_hog(interactive: Member, hog: Member, seconds: float) -> Figures:
    """The time left over is what the interactive steps would not take at their median time alone."""
    pausing = {interactive: PAUSE_S}
    alone = _latencies(measure([interactive], 2 * seconds, pausing).timings[0])
    hog_alone = measure([hog], seconds).rate
    steps, products = measure([interactive, hog], 2 * seconds, pausing).timings
    left_over = 1 - steps.rate * alone["p50_ms"] / 1e3
    return {
        "alone": alone,
        "beside": _latencies(steps),
        "hog_rate_alone": hog_alone,
        "hog_rate": products.rate,
        "hog_share": products.rate / hog_alone / left_over,
    }
