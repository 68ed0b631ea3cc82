"""Each kind of cell: one set of its operands, torch's call on them, and the right answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from bridge import BLOCKS

from .blocks import BlockMatrix
from .schemes import BF16, FP8_BLOCKS, FP8_ROWS, INT4, Matrix, Scheme

Peer = Callable[[], torch.Tensor]
EXPERTS, TOP_K, HIDDEN, INNER = 256, 8, 2048, 512


@dataclass
class Work:
    op: str
    arguments: dict[str, object]
    result: Callable[[], torch.Tensor]
    expected: Callable[[], torch.Tensor]
    bytes: int  # that must move; for products against few rows, those of the weights' codes alone
    flops: int = 0
    peer: Peer | None = None
    tolerance: float = 2.5e-3  # in norm: rounding to bf16 alone gives 1.7e-3


def output(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(shape, device="cuda", dtype=dtype)


def weights(scheme: Scheme, *shape: int) -> Matrix | BlockMatrix:
    return BlockMatrix(scheme.dtype, *shape) if scheme.dtype in BLOCKS else Matrix(scheme, *shape)


def int4_peer(a: Matrix, b: Matrix) -> Peer:
    """torch has the first code in the high nibble, and adds an offset to (code - 8) * scale."""
    packed = torch._convert_weight_to_int4pack(b.codes << 4 | b.codes >> 4, 8)
    scale, zero = b.numbers["scale"].float(), b.numbers["zero"].float()
    numbers = torch.stack([scale.t(), ((8 - zero) * scale).t()], -1).bfloat16().contiguous()
    return partial(torch._weight_int4pack_mm, a.codes, packed, b.block[1], numbers)


def fp8_peer(a: Matrix, b: Matrix) -> Peer:
    if b.scheme == FP8_BLOCKS:  # torch wants these with M innermost; kiln gets the same tensor
        a.numbers["scale"] = a.numbers["scale"].t().contiguous().t()
    scales = a.numbers["scale"], b.numbers["scale"].t()
    return partial(torch._scaled_mm, a.codes, b.codes.t(), *scales, out_dtype=torch.bfloat16)


def product(a_scheme: Scheme, b_scheme: Scheme, m: int, n: int, k: int) -> Work:
    a, b, out = Matrix(a_scheme, m, k), weights(b_scheme, n, k), output(m, n)
    peer = None
    if isinstance(b, Matrix) and b_scheme == INT4:
        peer = int4_peer(a, b)
    elif isinstance(b, Matrix) and a_scheme != BF16 and b_scheme in (FP8_ROWS, FP8_BLOCKS):
        peer = fp8_peer(a, b)
    arguments = a.arguments("a") | b.arguments("b", is_weights=True) | {"out": out}
    moved = b.codes.nbytes if m <= 64 else a.size() + b.size() + out.nbytes
    return Work(
        "gemm_quant", arguments, lambda: out, lambda: a.values() @ b.values().t(), moved, 2 * m * n * k, peer
    )


def grouped(a_scheme: Scheme, b_scheme: Scheme, groups: int, m: int, n: int, k: int) -> Work:
    a, b, out = Matrix(a_scheme, groups * m, k), weights(b_scheme, groups, n, k), output(groups * m, n)
    offsets = torch.arange(groups + 1, device="cuda", dtype=torch.int32) * m
    arguments = a.arguments("a") | b.arguments("b", is_weights=True) | {"offsets": offsets, "out": out}

    def expected() -> torch.Tensor:
        return (a.values().view(groups, m, k) @ b.values().transpose(1, 2)).view(-1, n)

    work = Work(
        "grouped_gemm",
        arguments,
        lambda: out,
        expected,
        a.size() + b.size() + out.nbytes,
        2 * groups * m * n * k,
    )
    if b_scheme == BF16:
        work.peer = partial(torch._grouped_mm, a.codes, b.codes.transpose(1, 2), offs=offsets[1:].clone())
    return work


def moe(scheme: Scheme, tokens: int) -> Work:
    x, out = Matrix(BF16, tokens, HIDDEN), output(tokens, HIDDEN)
    gate_up, down = weights(scheme, EXPERTS, 2 * INNER, HIDDEN), weights(scheme, EXPERTS, HIDDEN, INNER)
    logits = torch.randn(tokens, EXPERTS, device="cuda")
    top = logits.topk(TOP_K)
    touched = top.indices.unique().tolist()

    def expected() -> torch.Tensor:
        shares = torch.zeros_like(logits).scatter(1, top.indices, top.values.softmax(1))
        total = torch.zeros(out.shape, device="cuda")
        for expert in touched:
            gate, up = (x.values() @ gate_up.values(expert).t()).chunk(2, 1)
            total += shares[:, expert, None] * (
                (torch.nn.functional.silu(gate) * up) @ down.values(expert).t()
            )
        return total

    arguments = x.arguments("x") | gate_up.arguments("w_gate_up", True) | down.arguments("w_down", True)
    arguments |= {"router_logits": logits, "top_k": TOP_K, "out": out}
    moved = (gate_up.size() + down.size()) * len(touched) // EXPERTS
    return Work(
        "moe", arguments, lambda: out, expected, moved, 6 * tokens * TOP_K * HIDDEN * INNER, tolerance=3.5e-3
    )


def quantize(scheme: Scheme, rows: int, columns: int) -> Work:
    """The result is held against x, so its tolerance is the scheme's own error."""
    x, q = Matrix(BF16, rows, columns), Matrix(scheme, rows, columns)
    views = q.arguments("q")
    arguments = x.arguments("x") | {name.removeprefix("q_"): view for name, view in views.items()}
    arguments |= {"dtype": scheme.dtype, "scale_dtype": "bf16" if scheme.scale == torch.bfloat16 else "f32"}
    tolerance = {"e4m3": 0.028, "i8": 0.011, "u4": 0.105}[scheme.dtype]
    return Work("quantize", arguments, q.values, x.values, x.size() + q.size(), tolerance=tolerance)
