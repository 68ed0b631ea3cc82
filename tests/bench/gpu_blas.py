"""f32, f64, c64 and c128 products beside cuBLAS, through torch, on an NVIDIA GPU.

kiln's side runs through its queue as in the daemon, so its time includes the holding back of pieces.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from bridge import Kernels
from bridge.kernels import DTYPES

Action = Callable[[], object]

ALL = (torch.float32, torch.float64, torch.complex64, torch.complex128)
ROUNDS, ROUND_SECONDS = 5, 0.012


@dataclass
class Cell:
    dtype: torch.dtype
    m: int
    n: int
    k: int
    batch: int = 1
    trans: str = "nn"
    variant: str = ""
    bias: bool = False


CELLS = [
    *(Cell(dtype, 2048, 2048, 2048) for dtype in ALL),
    Cell(torch.complex128, 2048, 2048, 2048, trans="ct"),
    Cell(torch.complex64, 256, 256, 256, batch=512),
    Cell(torch.float64, 3000, 5000, 3500),
    Cell(torch.float64, 2048, 2048, 2048, variant="blas_fma"),
]
ALL_CELLS = [
    *(Cell(dtype, 2048, 2048, 2048, trans=trans) for trans in ("nn", "ct") for dtype in ALL),
    *(Cell(dtype, 256, 256, 256, batch=512) for dtype in ALL),
    *(Cell(dtype, 3000, 5000, 3500) for dtype in ALL),
    *(Cell(dtype, 8192, 8192, 8192) for dtype in ALL[:2]),
    Cell(torch.float64, 512, 512, 1 << 18),
    Cell(torch.float64, 1, 16384, 16384),
    Cell(torch.float64, 512, 512, 512),
    Cell(torch.float32, 2048, 2048, 2048, trans="nt", bias=True),
    *(
        Cell(torch.float32, m, n, k, trans="nt", bias=True, variant=name)
        for m, n, k in [(128, 768, 768), (128, 768, 2048), (1024, 2048, 1024)]  # round the tables' thresholds
        for name in ("vendor_f32", "fma_64x64")
    ),
    Cell(torch.float32, 2048, 2048, 2048, variant="fma_128x128"),
    *(Cell(dtype, 2048, 2048, 2048, variant="blas_fma") for dtype in ALL[1:]),
]


def factor(cell: Cell, rows: int, columns: int, trans: str) -> tuple[torch.Tensor, torch.Tensor]:
    """As it is stored, and as it is meant."""
    shape = (rows, columns) if trans == "n" else (columns, rows)
    stored = torch.randn(cell.batch, *shape, dtype=cell.dtype, device="cuda").squeeze(0)
    return stored, stored if trans == "n" else stored.mT if trans == "t" else stored.mH


def time_calls(call: Action, wait: Action, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def measure(kernels: Kernels, cell: Cell) -> None:
    a, left = factor(cell, cell.m, cell.k, cell.trans[0])
    b, right = factor(cell, cell.k, cell.n, cell.trans[1])
    expected = left @ right
    out = torch.full_like(expected, float("nan"))
    extras: dict[str, object] = {"variant": cell.variant} if cell.variant else {}
    peer = partial(torch.matmul, left, right, out=expected)
    if cell.bias:
        extras["bias"] = bias = torch.randn(cell.n, dtype=cell.dtype, device="cuda")
        peer = partial(torch.addmm, bias, left, right, out=expected)
    plan = kernels.plan("gemm", a=a, b=b, out=out, trans_a=cell.trans[0], trans_b=cell.trans[1], **extras)
    sides: list[tuple[Action, Action]] = [(plan, kernels.wait), (peer, torch.cuda.synchronize)]
    time_calls(*sides[1], 1)
    first = time_calls(*sides[0], 1)
    count = min(200, round(ROUND_SECONDS / time_calls(*sides[1], 1)) + 1)
    rounds = [[time_calls(*side, count) for side in sides] for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(times) * 1e6 for times in zip(*rounds, strict=True))
    error = float((out - expected).abs().max() / expected.abs().max())
    assert error < 4 * cell.k**0.5 * torch.finfo(cell.dtype).eps, f"{cell} is off by {error}"
    name = f"{DTYPES[cell.dtype]} {cell.batch}x{cell.m}x{cell.n}x{cell.k} {cell.trans}{' bias' * cell.bias}"
    print(f"{name:34}{plan.variant:13}{ours:10.1f}{theirs:10.1f}{theirs / ours:7.3f}x{first * 1e6:11.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--all", action="store_true", help="four times as many cells")
    arguments = parser.parse_args()
    kernels = Kernels(arguments.build, "cuda:0", shares_stream=False)
    square = torch.ones(2, 8, 8, dtype=torch.float64, device="cuda")
    start = time.perf_counter()
    kernels.plan("gemm", a=square[0], b=square[0], out=square[1], variant="vendor_blas")
    print(f"# {kernels.device_name}; probing, loading and verifying took {time.perf_counter() - start:.2f} s")
    print(
        f"{'batch x M x N x K':34}{'variant':13}{'kiln us':>10}{'cuBLAS us':>10}{'speed':>8}{'first us':>11}"
    )
    for cell in ALL_CELLS if arguments.all else CELLS:
        measure(kernels, cell)


if __name__ == "__main__":
    main()
