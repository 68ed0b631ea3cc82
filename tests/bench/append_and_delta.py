"""kv_append and delta_rule beside the same work in torch's own operators, on the CPU or an NVIDIA GPU."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from bridge import Kernels, Plan, count_sets, time_on_cpu, time_on_gpu
from torch.nn.functional import normalize

HEADS, KV_HEADS, SIZE, PAGE, CHUNK = 32, 8, 128, 16, 64


@dataclass
class Work:
    """One set of operands. The peer returns what the plan leaves in `result`."""

    plan: Plan
    peer: Callable[[], torch.Tensor]
    result: torch.Tensor
    size: int  # bytes that must move


def append(kernels: Kernels, tokens: int) -> Work:
    pages = 2 * tokens // PAGE + 1
    k, v = torch.randn(2, tokens, KV_HEADS, SIZE, dtype=torch.bfloat16)
    ours, theirs = torch.zeros(2, 2, pages, PAGE, KV_HEADS, SIZE, dtype=torch.bfloat16)
    slots = torch.randperm(pages * PAGE)[:tokens]

    def peer() -> torch.Tensor:
        for cache, rows in zip(theirs, (k, v), strict=True):
            cache.flatten(0, 1).index_copy_(0, slots, rows)
        return theirs

    return Work(
        kernels.plan("kv_append", k=k, v=v, slots=slots, k_cache=ours[0], v_cache=ours[1]),
        peer,
        ours,
        4 * k.nbytes,
    )


def delta_in_chunks(inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    q, k, v, beta, g = (inputs[name].transpose(1, 2).float() for name in ("q", "k", "v", "beta", "g"))
    state, outputs = inputs["state"], []
    for first in range(0, q.shape[2], CHUNK):
        queries, keys, values, betas, gates = (x[:, :, first : first + CHUNK] for x in (q, k, v, beta, g))
        logs, betas = gates.cumsum(-1)[..., None], betas[..., None]
        decays = (logs - logs.mT).tril().exp().tril()
        changes = betas * (values - logs.exp() * (keys @ state))
        if keys.shape[2] > 1:
            pairs = betas * decays * (keys @ keys.mT)
            changes = torch.linalg.solve_triangular(pairs, changes, upper=False, unitriangular=True)
        outputs.append(logs.exp() * (queries @ state) + (decays * (queries @ keys.mT)) @ changes)
        state = logs[:, :, -1:].exp() * state + keys.mT @ (decays[:, :, -1, :, None] * changes)
    out: torch.Tensor = torch.cat(outputs, 2).transpose(1, 2) * SIZE**-0.5
    return out


def delta(kernels: Kernels, batch: int, tokens: int) -> Work:
    q, k, v = normalize(torch.randn(3, batch, tokens, HEADS, SIZE), dim=-1).bfloat16()
    beta, g = torch.rand(2, batch, tokens, HEADS)
    state, state_out = torch.randn(2, batch, HEADS, SIZE, SIZE) / SIZE
    inputs, out = {"q": q, "k": k, "v": v, "beta": beta, "g": -g / 8, "state": state}, torch.empty_like(v)
    plan = kernels.plan("delta_rule", **inputs, out=out, state_out=state_out)
    return Work(plan, partial(delta_in_chunks, inputs), out, 4 * q.nbytes + 2 * state.nbytes)


def run_and_wait(plan: Plan) -> None:
    plan()
    plan.kernels.wait()


def measure(name: str, make: Callable[[], Work], on_cpu: bool) -> float:
    """Prints a line, and returns how many times as long the peer takes."""
    first = make()
    sets = [first, *(make() for _ in range(count_sets(first.size, 8) - 1))]
    run_and_wait(first.plan)
    wanted = first.peer().float()
    error = ((first.result.float() - wanted).norm() / wanted.norm()).item()
    if not error <= torch.finfo(torch.bfloat16).eps:
        raise SystemExit(f"{name}: the result has a relative error of {error:.3g}")
    peers = [work.peer for work in sets]
    if on_cpu:
        ours, theirs = time_on_cpu([[partial(run_and_wait, work.plan) for work in sets], peers])
    else:
        ours, theirs = time_on_gpu([[work.plan for work in sets], peers])
    figures = f"{ours:10.1f}{first.size / ours / 1e3:8.0f}{theirs:11.1f}{theirs / ours:7.2f}x"
    print(f"{name:28}{first.plan.variant:22}{figures}")
    return theirs / ours


def begin(description: str | None, sizes: str) -> tuple[Kernels, bool]:
    """Opens the device that the command line names, prints the table's head, and tells if it is the CPU."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("build", type=Path)
    parser.add_argument("--device", default="cpu", help="cpu or cuda:0")
    options = parser.parse_args()
    kernels = Kernels(options.build, options.device, torch.get_num_threads())
    torch.set_default_device(options.device)
    print(f"{kernels.device_name}, bf16, {sizes}")
    print(f"{'cell':28}{'variant':22}{'kiln us':>10}{'GB/s':>8}{'torch us':>11}{'ratio':>8}")
    return kernels, options.device == "cpu"


def main() -> None:
    kernels, on_cpu = begin(__doc__, f"head size {SIZE}")
    for tokens in (1, 64, 2048, *(() if on_cpu else (16384,))):
        measure(f"kv_append T={tokens}", partial(append, kernels, tokens), on_cpu)
    shapes = (
        [(1, 1), (8, 1), (1, 512)] if on_cpu else [(1, 1), (64, 1), (1, 16), (1, 17), (1, 4096), (8, 2048)]
    )
    for batch, tokens in shapes:
        measure(f"delta_rule B={batch} S={tokens}", partial(delta, kernels, batch, tokens), on_cpu)


if __name__ == "__main__":
    main()
