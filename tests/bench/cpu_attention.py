"""Attention on the CPU beside torch's SDPA, with the same number of threads. Each side has its own layout."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from bridge import Kernels, Ratios, count_sets, time_on_cpu
from torch.nn.functional import scaled_dot_product_attention

HEADS, KV_HEADS, SIZE = 32, 8, 128
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16}


@dataclass
class Cell:
    name: str
    queries: int
    keys: int
    most_sets: int


CELLS = [Cell("prefill", 1024, 1024, 3), Cell("decode", 1, 4096, 16)]

# These take and give [B, H, S, D].
Peer = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def grouped(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """torch's diagonal starts at the first key, so a lone query takes no mask."""
    return scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)


def folded(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """A decode's heads as the queries of their KV head, which torch then reads once."""
    return scaled_dot_product_attention(q.view(1, KV_HEADS, -1, SIZE), k, v).reshape(q.shape)


class Operands:
    """One set, with the latest result of each side."""

    def __init__(self, kernels: Kernels, cell: Cell, dtype: torch.dtype) -> None:
        q = torch.randn(1, cell.queries, HEADS, SIZE).to(dtype)
        k, v = (torch.randn(1, cell.keys, KV_HEADS, SIZE).to(dtype) for _ in range(2))
        out = torch.full_like(q, torch.nan)
        self.kernels = kernels
        self.plan = kernels.plan("attention", q=q, k=k, v=v, out=out, causal=1)
        self.by_heads = [tensor.transpose(1, 2).contiguous() for tensor in (q, k, v)]
        self.results = {"kiln": out.transpose(1, 2)}

    def run_ours(self) -> None:
        self.plan()
        self.kernels.wait()

    def run_peer(self, peer: Peer) -> None:
        self.results[peer.__name__] = peer(*self.by_heads)

    def check(self) -> None:
        """Each row within a few roundings of the same in f32."""
        expected = grouped(*(tensor.float() for tensor in self.by_heads))
        for side, result in self.results.items():
            error = ((result.float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()
            if not error <= 2 * torch.finfo(result.dtype).eps:
                raise SystemExit(f"a row of the result of {side} has a relative error of {error:.3g}")


def measure(kernels: Kernels, cell: Cell, dtype: str, rounds: int) -> float:
    set_bytes = 2 * (cell.queries * HEADS + cell.keys * KV_HEADS) * SIZE * DTYPES[dtype].itemsize
    sets = [Operands(kernels, cell, DTYPES[dtype]) for _ in range(count_sets(set_bytes, cell.most_sets))]
    peers = [grouped, folded] if cell.queries == 1 else [grouped]
    sides = [[partial(each.run_peer, peer) for each in sets] for peer in peers]
    ours, *theirs = time_on_cpu([[each.run_ours for each in sets], *sides], rounds)
    for each in sets:
        each.check()
    peer_text = ", ".join(f"{peer.__name__} {time:.0f}" for peer, time in zip(peers, theirs, strict=True))
    ratio = min(theirs) / ours
    print(
        f"{cell.name:8}{cell.keys:5} {dtype:5}{ours:9.0f}  {peer_text:30}{ratio:6.2f}  {sets[0].plan.variant}"
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.manual_seed(1)
    torch.set_num_threads(options.threads)
    kernels = Kernels(options.build, "cpu", options.threads)
    print(
        f"# {kernels.device_name}, {options.threads} threads; torch {torch.__version__} with "
        f"{torch.backends.cpu.get_cpu_capability()}, {'' if torch.backends.mkl.is_available() else 'no '}MKL"
    )
    print(f"# H {HEADS}/{KV_HEADS}, D {SIZE}, causal; median microseconds; ratio to torch's faster form")
    print(f"{'cell':8}{'keys':>5} {'dtype':5}{'kiln':>9}  {'torch':30}{'ratio':>6}  variant")
    ratios = Ratios(measure(kernels, cell, dtype, options.rounds) for cell in CELLS for dtype in DTYPES)
    print(ratios.summary("CPU attention"))


if __name__ == "__main__":
    main()
