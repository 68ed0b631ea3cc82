"""Norms, softmax and reductions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from kiln.torch.builder import Builder, lowers, require
from kiln.torch.patterns import rms_norm
from kiln.torch.views import FLOATS, View

aten = torch.ops.aten

MAX_TOP_K = 2048


@lowers(aten.native_layer_norm.default)
def layer_norm(
    b: Builder,
    outs: Sequence[View | None],
    x: View,
    shape: Sequence[int],
    weight: View | None,
    bias: View | None,
    eps: float,
) -> None:
    require(len(shape) == 1, "kiln normalises over one axis")
    require(not any(outs[1:]), "its mean or deviation is used")
    b.emit("layer_norm", x=x, weight=weight, bias=bias, out=outs[0], eps=eps)


@lowers(rms_norm)
def lower_rms_norm(b: Builder, out: View, x: View, weight: View | None, eps: float, _dtype: Any) -> None:
    b.emit("rms_norm", x=x, weight=weight, out=out, eps=eps)


def softmax(name: str, b: Builder, out: View, x: View, dim: int, _half_to_float: bool) -> None:
    require(x.rank > 0, "its input has no axes")
    b.emit(name, x=x, out=out, dim=dim % x.rank - x.rank)


def reduce(
    name: str,
    b: Builder,
    out: View,
    x: View,
    dims: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> None:
    require(x.rank > 0, "its input has no axes")
    x = b.cast(x, dtype) if dtype else x
    *firsts, last = sorted({dim % x.rank for dim in dims or range(x.rank)}, reverse=True)
    for axis in firsts:
        kept = x.narrow(axis, 0, 1) if keepdim else x.select(axis, 0)
        part = b.temporary(torch.float32, kept.shape)
        b.emit(name, x=x, out=part, dim=axis, keepdim=int(keepdim))
        x = part
    b.emit(name, x=x, out=out, dim=last, keepdim=int(keepdim))


lowers(aten._softmax.default)(partial(softmax, "softmax"))
lowers(aten._log_softmax.default)(partial(softmax, "log_softmax"))
lowers(aten.sum.default, aten.sum.dim_IntList)(partial(reduce, "sum"))
lowers(aten.mean.default, aten.mean.dim)(partial(reduce, "mean"))


@lowers(aten.argmax.default, integers=True)
def argmax(b: Builder, out: View, x: View, dim: int | None = None, keepdim: bool = False) -> None:
    require(x.dtype in FLOATS and x.rank > 0, "its input holds integers, or has no axes")
    require(dim is not None or x.rank == 1, "kiln searches along one axis")
    axis = (dim or 0) % x.rank
    rows = x.permute(*(a for a in range(x.rank) if a != axis), axis)
    b.emit("argmax", x=rows, out=out.select(axis, 0) if keepdim else out)


@lowers(aten.topk.default, integers=True)
def top_k(
    b: Builder,
    outs: Sequence[View | None],
    x: View,
    k: int,
    dim: int = -1,
    largest: bool = True,
    _sorted: bool = True,
) -> None:
    require(x.dtype in FLOATS and x.rank > 0, "its input holds integers, or has no axes")
    require(largest and 0 < k <= MAX_TOP_K, f"kiln finds only the largest 1 to {MAX_TOP_K}")
    values, indices = outs
    values = values or b.temporary(x.dtype, x.narrow(dim, 0, k).shape)
    b.emit("top_k", x=x, values=values, indices=indices, k=k, dim=dim)
