"""Attention, as kiln's 16-bit op or as products round an f32 softmax."""

import math
from collections.abc import Sequence

import torch

from kiln.torch.builder import Builder, lowers, require
from kiln.torch.views import View

aten = torch.ops.aten

HEAD_SIZE_STEP, MAX_HEAD_SIZE = 8, 576  # of the attention op
MAX_SCORES = 1 << 26  # held at once; more queries than that take turns
LOWEST = torch.finfo(torch.float32).min
# Lifts a mask of LOWEST clear of the sinks below, and changes any other by one rounding.
ALMOST_ONE = 1 - 2**-23


def scores_with_sinks(b: Builder, shape: Sequence[int]) -> tuple[View, View]:
    """Room for scores, and the same rows with further columns of LOWEST.

    A softmax over the longer rows gives those columns nothing unless every key is hidden, and then all.
    So such a row gets zeros as it does in torch, and not NaN.
    """
    keys = shape[-1]
    rows = b.temporary(torch.float32, (*shape[:-1], (keys // 8 + 1) * 8))
    b.emit("fill", out=rows, value=LOWEST)
    return rows.narrow(-1, 0, keys), rows


def probabilities(b: Builder, rows: View, keys: int, dtype: torch.dtype) -> View:
    out = b.temporary(dtype, rows.shape)
    b.emit("softmax", x=rows, out=out)
    return out.narrow(-1, 0, keys)


@lowers(aten._safe_softmax.default)
def safe_softmax(b: Builder, out: View, x: View, dim: int, dtype: torch.dtype | None = None) -> None:
    require(x.rank > 0, "its input has no axes")
    x = b.cast(x, dtype or x.dtype).transpose(dim, -1)
    scores, rows = scores_with_sinks(b, x.shape)
    b.emit("mul", a=x, scalar=ALMOST_ONE, out=scores)
    b.emit("copy", x=probabilities(b, rows, x.shape[-1], out.dtype), out=out.transpose(dim, -1))


def causal_mask(b: Builder, queries: int, keys: int) -> View:
    """Hides key j from query i where j > i. Each row is the last one shifted, so one line holds all."""
    name = ("causal", queries, keys)
    if name not in b.constants:
        line = b.temporary(torch.float32, (queries + keys - 1,))
        b.emit("fill", out=line, value=-math.inf)
        b.emit("fill", out=line.narrow(0, 0, queries), value=0.0)
        b.constants[name] = b.copy(View(line.region, queries - 1, (queries, keys), (-1, 1)), torch.float32)
    return b.constants[name]


def with_causality(b: Builder, mask: View | None, queries: int, keys: int) -> View:
    causal = causal_mask(b, queries, keys)
    if mask is None:
        return causal
    both = b.temporary(torch.float32, (*mask.shape[:-2], queries, keys))
    b.emit("add", a=mask, b=causal, out=both)
    return both


def attend_by_products(
    b: Builder, out: View, q: View, k: View, v: View, mask: View | None, scale: float, may_hide_all: bool
) -> None:
    batch, heads, queries, _ = q.shape
    _, groups, keys, _ = k.shape
    mask = mask and mask.expand((batch, heads, queries, keys)).split(1, groups)
    q, out, k, v = q.split(1, groups), out.split(1, groups), k.unsqueeze(2), v.unsqueeze(2)
    step = max(1, MAX_SCORES // (batch * heads * keys))
    for first in range(0, queries, step):
        count = min(step, queries - first)
        shape = (*q.shape[:3], count, keys)
        if may_hide_all:
            scores, rows = scores_with_sinks(b, shape)
        else:
            scores = rows = b.temporary(torch.float32, shape)
        added = mask and mask.narrow(3, first, count)
        b.emit(
            "gemm",
            a=q.narrow(3, first, count),
            b=k.transpose(),
            c=added,
            out=scores,
            alpha=scale,
            beta=ALMOST_ONE if added else None,
        )
        b.emit("gemm", a=probabilities(b, rows, keys, v.dtype), b=v, out=out.narrow(3, first, count))


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default, heavy=True)
def attention(
    b: Builder,
    outs: Sequence[View | None],
    q: View,
    k: View,
    v: View,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: View | None = None,
    scale: float | None = None,
) -> None:
    out, log_sum = outs
    require(dropout_p == 0 and log_sum is None, "it has dropout, or its log-sum is used")
    if out is None or out.is_empty:
        return
    queries, keys, size = q.shape[2], k.shape[2], q.shape[3]
    scale = size**-0.5 if scale is None else scale
    if is_causal and keys > queries:
        # torch aligns the first query with the first key, so no query sees the later keys.
        attn_mask = attn_mask and attn_mask.expand((*attn_mask.shape[:-1], keys)).narrow(-1, 0, queries)
        k, v, keys = k.narrow(2, 0, queries), v.narrow(2, 0, queries), queries
    dtype = b.options.attention if q.dtype == torch.float32 else q.dtype
    fused = dtype != torch.float32 and size % HEAD_SIZE_STEP == 0 and size <= MAX_HEAD_SIZE
    aligned = is_causal and fused and queries == keys
    mask = with_causality(b, attn_mask, queries, keys) if is_causal and not aligned else attn_mask
    if fused:
        q, k, v, out = (x.transpose(1, 2) for x in (q, k, v, out))
        k, v = b.cast(k, dtype), b.cast(v, dtype)
        b.emit("attention", q=q, k=k, v=v, mask=mask, out=out, scale=scale, causal=int(aligned))
    else:
        attend_by_products(b, out, q, k, v, mask, scale, may_hide_all=attn_mask is not None)
