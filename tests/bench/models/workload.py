"""What both sides are timed on."""

import statistics
import time
from collections.abc import Callable

# The steps see a context of 256 on average.
DECODE_PROMPT, DECODE_STEPS = 192, 128
PREFILL_TOKENS = 2048

SMOL = "HuggingFaceTB/SmolLM2-135M"
SMOL_PROMPT, SMOL_STEPS = 32, 64


def median_seconds(work: Callable[[], object], rounds: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(rounds))
