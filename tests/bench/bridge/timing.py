"""Timing several sides in turn, each over enough sets of operands to overflow the caches."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

# One call for each set of operands.
Side = Sequence[Callable[[], object]]

ROTATED_BYTES = 256 << 20
LEAST_CALLS = 8


def count_sets(set_bytes: int, most: int = 64) -> int:
    return max(2, min(most, ROTATED_BYTES // set_bytes + 1))


def capture(side: Side) -> tuple[torch.cuda.CUDAGraph, int, list[object]]:
    """The results stay alive, so that a peer's outputs rotate too."""
    for call in side:
        call()
    torch.cuda.synchronize()
    calls = list(side) * -(-LEAST_CALLS // len(side))
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="relaxed")
    results = [call() for call in calls]
    graph.capture_end()
    return graph, len(calls), results


def time_on_gpu(sides: Sequence[Side], rounds: int = 7) -> list[float]:
    """Each side's median, in microseconds a call, from graphs on the current stream."""
    graphs = [capture(side) for side in sides]
    times: list[list[float]] = [[] for _ in sides]
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for _ in range(rounds):
        for (graph, calls, _results), own in zip(graphs, times, strict=True):
            graph.replay()  # hides the launch, and leaves the L2 as a steady stream of these calls would
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            own.append(start.elapsed_time(end) * 1e3 / calls)
    return [statistics.median(own) for own in times]


def time_on_cpu(sides: Sequence[Side], rounds: int = 7, pause: float = 0.25) -> list[float]:
    """The same for calls that return when done. The pause lets the other side's threads stop spinning."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for side, own in zip(sides, times, strict=True):
            time.sleep(pause)
            side[-1]()
            start = time.perf_counter()
            for call in side:
                call()
            own.append((time.perf_counter() - start) * 1e6 / len(side))
    return [statistics.median(own) for own in times]


class Ratios(list[float]):
    def summary(self, title: str) -> str:
        mean = statistics.geometric_mean(self)
        return f"# {title}, {len(self)} cells: geometric mean {mean:.3f}x, worst {min(self):.3f}x"
