"""The norms, softmax, argmax, top_k and sample beside torch's own operators, on the CPU or an NVIDIA GPU."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from append_and_delta import run_and_wait
from bridge import Kernels, Plan, View, count_sets, time_on_cpu, time_on_gpu
from torch.nn import functional

VOCABULARY = 128256


@dataclass
class Work:
    """One set of operands. `agrees` judges the plan's result by the peer's."""

    plan: Plan
    peer: Callable[[], torch.Tensor]
    agrees: Callable[[torch.Tensor], bool]
    size: int  # bytes that must move


def is_close(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    return bool((ours.float() - theirs.float()).norm() <= 2**-7 * theirs.float().norm())


def norm(kernels: Kernels, op: str, rows: int, columns: int) -> Work:
    x, residual, out, total = torch.randn(4, rows, columns, dtype=torch.bfloat16)
    weight = torch.randn(columns, dtype=torch.bfloat16)
    plan = kernels.plan(
        op, x=x, residual=residual, weight=View(weight, is_weights=True), out=out, sum=total, eps=1e-5
    )
    peer = partial(getattr(functional, op), normalized_shape=[columns], weight=weight, eps=1e-5)
    return Work(plan, lambda: peer(x + residual), partial(is_close, out), 4 * x.nbytes)


def softmax(kernels: Kernels, rows: int, columns: int) -> Work:
    x, out = torch.randn(2, rows, columns, dtype=torch.bfloat16)
    plan = kernels.plan("softmax", x=x, out=out)
    return Work(plan, partial(x.softmax, -1), partial(is_close, out), 2 * x.nbytes)


def top_k(kernels: Kernels, rows: int, columns: int, k: int) -> Work:
    x, values = torch.randn(rows, columns), torch.empty(rows, k)
    plan = kernels.plan("top_k", x=x, values=values, indices=values.long(), k=k)
    return Work(plan, lambda: x.topk(k).values, values.equal, x.nbytes)


def filtered(logits: torch.Tensor, top_k: int, top_p: float) -> torch.Tensor:
    if top_k:
        logits = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -torch.inf)
    if top_p < 1:
        ordered = logits.sort(descending=True).values
        kept = (ordered.softmax(-1).cumsum(-1) < top_p).sum(-1, keepdim=True)
        logits = logits.masked_fill(logits < ordered.gather(1, kept), -torch.inf)
    return logits


def sample(kernels: Kernels, rows: int, dtype: torch.dtype, temperature: float, k: int, p: float) -> Work:
    """Normal logits, which leave top_p far more to search than a trained model's."""
    logits, out = torch.randn(rows, VOCABULARY, dtype=dtype), torch.empty(rows, dtype=torch.int64)
    plan = kernels.plan(
        "sample",
        logits=logits,
        temperature=torch.full([rows], float(temperature)),
        top_k=torch.full([rows], k, dtype=torch.int32),
        top_p=torch.full([rows], float(p)),
        seeds=torch.randint(1 << 62, [rows]),
        out=out,
    )
    if temperature == 0:
        return Work(plan, partial(logits.argmax, -1), out.equal, logits.nbytes)

    def kept() -> torch.Tensor:
        return filtered(logits.float() / temperature, k, p)

    def draw() -> torch.Tensor:
        """What multinomial does, without the check that would stop a capture."""
        odds = kept().softmax(-1)
        return (odds / torch.empty_like(odds).exponential_()).argmax(-1)

    return Work(plan, draw, lambda _: bool(kept().gather(1, out[:, None]).isfinite().all()), logits.nbytes)


def cells(kernels: Kernels, on_cpu: bool) -> Iterator[tuple[str, Callable[[], Work]]]:
    for rows, columns in [(1, 576), (1, 2048), (1, 4096), (64, 4096), (2048, 2048), (2048, 4096)]:
        yield f"rms_norm {rows}x{columns}", partial(norm, kernels, "rms_norm", rows, columns)
    yield "rms_norm 65536x128", partial(norm, kernels, "rms_norm", 65536, 128)
    yield "layer_norm 2048x768", partial(norm, kernels, "layer_norm", 2048, 768)
    for rows, columns in [(1, VOCABULARY), (8192, 1024)]:
        yield f"softmax {rows}x{columns}", partial(softmax, kernels, rows, columns)
    for rows, columns, k in [(1, VOCABULARY, 50), (2048, 128, 8)]:
        yield f"top_k {rows}x{columns} k={k}", partial(top_k, kernels, rows, columns, k)
    for temperature, k, p in [(0, 0, 1), (0.7, 0, 1), (0.7, 50, 0.9), (0.7, 0, 0.9)]:
        for name, dtype in [("bf16", torch.bfloat16), ("f32", torch.float32)]:
            for rows in [1] if on_cpu else [1, 32]:
                title = f"sample {rows} {name} t={temperature} k={k} p={p}"
                yield title, partial(sample, kernels, rows, dtype, temperature, k, p)


def measure(name: str, make: Callable[[], Work], on_cpu: bool) -> None:
    first = make()
    sets = [first, *(make() for _ in range(count_sets(first.size, 2 if on_cpu else 16) - 1))]
    run_and_wait(first.plan)
    if not first.agrees(first.peer()):
        raise SystemExit(f"{name}: the result disagrees with torch's")
    peers = [work.peer for work in sets]
    if on_cpu:
        ours, theirs = time_on_cpu([[partial(run_and_wait, work.plan) for work in sets], peers], pause=0.05)
    else:
        ours, theirs = time_on_gpu([[work.plan for work in sets], peers])
    figures = f"{ours:10.1f}{first.size / ours / 1e3:8.0f}{theirs:11.1f}{theirs / ours:7.1f}x"
    print(f"{name:36}{first.plan.variant:16}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--device", default="cpu", help="cpu or cuda:0")
    parser.add_argument("--cells", default="", help="only those with this in their names")
    options = parser.parse_args()
    on_cpu = options.device == "cpu"
    kernels = Kernels(options.build, options.device, torch.get_num_threads())
    torch.set_default_device(options.device)
    print(kernels.device_name)
    print(f"{'cell':36}{'variant':16}{'kiln us':>10}{'GB/s':>8}{'torch us':>11}{'ratio':>8}")
    for name, make in cells(kernels, on_cpu):
        if options.cells in name:
            measure(name, make, on_cpu)


if __name__ == "__main__":
    main()
