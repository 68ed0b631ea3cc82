"""add, gated_act, embedding and rope beside torch's own operators, on the CPU or an NVIDIA GPU."""

from functools import partial

import torch
from append_and_delta import Work, begin, measure
from bridge import Kernels
from torch.nn.functional import silu

WIDTH, INNER, HEADS, KV_HEADS, SIZE = 4096, 14336, 32, 8, 128


def add(kernels: Kernels, rows: int) -> Work:
    a, b, out = torch.randn(3, rows, WIDTH, dtype=torch.bfloat16)
    return Work(kernels.plan("add", a=a, b=b, out=out), lambda: a + b, out, 3 * out.nbytes)


def gated_act(kernels: Kernels, rows: int) -> Work:
    gate, up = torch.randn(rows, 2 * INNER, dtype=torch.bfloat16).chunk(2, dim=1)
    out = torch.empty(rows, INNER, dtype=torch.bfloat16)
    return Work(
        kernels.plan("gated_act", gate=gate, up=up, out=out), lambda: silu(gate) * up, out, 3 * out.nbytes
    )


def embedding(kernels: Kernels, rows: int) -> Work:
    weight, ids = torch.randn(rows, WIDTH, dtype=torch.bfloat16), torch.randperm(rows)
    out = torch.empty(rows, WIDTH, dtype=torch.bfloat16)
    plan = kernels.plan("embedding", weight=weight, ids=ids, out=out)
    return Work(plan, partial(torch.embedding, weight, ids), out, 2 * out.nbytes)


def rope(kernels: Kernels, rows: int) -> Work:
    """The peer's sines and cosines are ready, as in transformers, where all layers share them."""
    x = torch.randn(rows, HEADS + 2 * KV_HEADS, SIZE, dtype=torch.bfloat16)[:, :HEADS]
    positions, frequencies = torch.arange(rows) + 100, 500000 ** -(torch.arange(0, SIZE, 2) / SIZE)
    angles = (positions[:, None, None] * frequencies).repeat(1, 1, 2)
    cosines, sines, out = angles.cos().bfloat16(), angles.sin().bfloat16(), torch.empty_like(x)

    def peer() -> torch.Tensor:
        first, second = x.chunk(2, dim=-1)
        return x * cosines + torch.cat([-second, first], dim=-1) * sines

    plan = kernels.plan("rope", x=x, positions=positions, frequencies=frequencies, out=out)
    return Work(plan, peer, out, 2 * out.nbytes)


def main() -> None:
    kernels, on_cpu = begin(__doc__, "Llama-3.1-8B's sizes")
    for make in (add, gated_act, embedding, rope):
        for rows in (1, 64) if on_cpu else (1, 64, 2048):
            measure(f"{make.__name__} T={rows}", partial(make, kernels, rows), on_cpu)


if __name__ == "__main__":
    main()
