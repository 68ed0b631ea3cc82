"""What the tenants of both sides compute."""

import math
from dataclasses import dataclass

PAUSE_S = 0.005  # between an interactive tenant's steps
PROCESSES = 8
CROWD = 500


@dataclass(frozen=True)
class Workload:
    """A decode step is a chain of products. Each reads the first columns of the last one's result."""

    layer: tuple[tuple[int, int], ...]  # N and K
    layers: int
    hog: tuple[int, int]  # the size of its cubic products, and their number in a step
    rivals: dict[int, tuple[int, int]]  # the same, by the tenant's weight
    model: str
    streams: int
    context: int
    single_ops: tuple[str, ...]

    @property
    def matrices(self) -> tuple[tuple[int, int], ...]:
        return self.layer * self.layers

    @property
    def width(self) -> int:
        return self.layer[0][1]

    @property
    def deviation(self) -> float:
        """With weights of this size, a layer keeps the size of its input."""
        return math.pow(math.prod(k for _, k in self.layer), -0.5 / len(self.layer))

    @property
    def step_bytes(self) -> int:
        return sum(2 * n * k for n, k in self.matrices)


_LLAMA_8B_LAYER = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))

ON_GPU = Workload(
    layer=_LLAMA_8B_LAYER,
    layers=8,
    hog=(8192, 8),
    rivals={1: (8192, 1), 2: (4096, 1), 4: (1024, 32)},
    model="1b",
    streams=32,
    context=512,
    single_ops=("1x4096x4096", "32x4096x4096", "4096x4096x4096"),
)
ON_CPU = Workload(
    layer=tuple((n // 4, k // 4) for n, k in _LLAMA_8B_LAYER),
    layers=8,
    hog=(1024, 2),
    rivals={1: (1024, 1), 2: (512, 1), 4: (128, 32)},
    model="135m",
    streams=8,
    context=128,
    single_ops=("1x4096x4096", "32x2048x2048", "512x1024x1024"),
)
