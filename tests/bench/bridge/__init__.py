"""kiln's ops on torch's tensors, in this process, and the timing of both sides."""

from .kernels import BLOCKS, Kernels, Plan, Refused, View
from .timing import Ratios, Side, count_sets, time_on_cpu, time_on_gpu

__all__ = [
    "BLOCKS",
    "Kernels",
    "Plan",
    "Ratios",
    "Refused",
    "Side",
    "View",
    "count_sets",
    "time_on_cpu",
    "time_on_gpu",
]
