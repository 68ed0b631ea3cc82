"""Arithmetic, activations, and ops that only move data."""

import math
from functools import partial
from typing import Any

import torch

from kiln.torch.builder import Builder, Operand, lowers, require
from kiln.torch.rows import UNARY
from kiln.torch.views import View

aten = torch.ops.aten


def unary(name: str, b: Builder, out: View, x: View) -> None:
    b.emit(name, x=b.floats(x), out=out)


def binary(name: str, b: Builder, out: View, x: Operand, y: Operand, alpha: float = 1) -> None:
    scale = None if alpha == 1 else float(alpha)
    if isinstance(y, View):
        b.emit(name, a=b.floats(x), b=b.floats(y), out=out, alpha=scale)
    else:
        b.emit(name, a=b.floats(x), scalar=float(y), out=out, alpha=scale)


for _name in UNARY:
    lowers(getattr(aten, _name).default)(partial(unary, _name))
for _name in ("add", "sub", "mul", "div"):
    lowers(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(partial(binary, _name))
lowers(aten.maximum.default)(partial(binary, "maximum"))
lowers(aten.minimum.default)(partial(binary, "minimum"))
lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)(partial(binary, "pow"))


@lowers(aten.rsub.Scalar, aten.rsub.Tensor)
def reversed_sub(b: Builder, out: View, x: View, y: Operand, alpha: float = 1) -> None:
    binary("sub", b, out, y, x, alpha)


@lowers(aten.gelu.default)
def gelu(b: Builder, out: View, x: View, approximate: str = "none") -> None:
    unary("gelu_tanh" if approximate == "tanh" else "gelu", b, out, x)


@lowers(aten.clamp.default, aten.clamp_min.default)
def clamp(b: Builder, out: View, x: View, min: float | None = None, max: float | None = None) -> None:
    require(not any(math.isnan(bound or 0) for bound in (min, max)), "a bound is NaN")
    b.emit("clamp", x=b.floats(x), out=out, min=min, max=max)


@lowers(aten.clamp_max.default)
def clamp_max(b: Builder, out: View, x: View, max: float) -> None:
    clamp(b, out, x, None, max)


@lowers(aten.hardtanh.default)
def hardtanh(b: Builder, out: View, x: View, min_val: float = -1, max_val: float = 1) -> None:
    clamp(b, out, x, min_val, max_val)


@lowers(aten.where.self)
def where(b: Builder, out: View, condition: View, x: Operand, y: Operand) -> None:
    b.emit("where", condition=condition.expand(out.shape), a=b.floats(x), b=b.floats(y), out=out)


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(b: Builder, out: View, x: View, mask: View, value: Operand) -> None:
    where(b, out, mask, value, x)


@lowers(aten.scalar_tensor.default)
def fill(b: Builder, out: View, value: float, **_: Any) -> None:
    b.emit("fill", out=out, value=float(value))


@lowers(aten.full.default, aten.full_like.default, aten.fill.Scalar)
def full(b: Builder, out: View, _shape: Any, value: float, **_: Any) -> None:
    fill(b, out, value)


@lowers(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
def zeros(b: Builder, out: View, *_shape: Any, **_: Any) -> None:
    fill(b, out, 0)


@lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def ones(b: Builder, out: View, *_shape: Any, **_: Any) -> None:
    fill(b, out, 1)


@lowers(aten.clone.default, aten._to_copy.default)
def copy(b: Builder, out: View, x: View, **_: Any) -> None:
    b.emit("copy", x=x, out=out)


@lowers(aten.copy.default)
def copy_over(b: Builder, out: View, _old: View, x: View, _non_blocking: bool = False) -> None:
    require(x.rank <= out.rank, "its source has more axes than its result")
    copy(b, out, x)


@lowers(aten.cat.default)
def cat(b: Builder, out: View, parts: list[View], dim: int = 0) -> None:
    start = 0
    for part in parts:
        if not part.is_empty:
            copy(b, out.narrow(dim, start, part.shape[dim]), part)
            start += part.shape[dim]


@lowers(aten.stack.default)
def stack(b: Builder, out: View, parts: list[View], dim: int = 0) -> None:
    cat(b, out, [part.unsqueeze(dim) for part in parts], dim)


@lowers(aten.slice_scatter.default)
def slice_scatter(
    b: Builder,
    out: View,
    x: View,
    part: View,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> None:
    indices = range(out.shape[dim])[start:end:step]
    strides = list(out.strides)
    strides[dim] *= step
    copy(b, out, x)
    copy(b, out.narrow(dim, indices.start, len(indices))._replace(strides=tuple(strides)), part)


@lowers(aten.select_scatter.default)
def select_scatter(b: Builder, out: View, x: View, part: View, dim: int, index: int) -> None:
    copy(b, out, x)
    copy(b, out.select(dim, index % out.shape[dim]), part)


@lowers(aten.index_copy.default)
def index_copy(b: Builder, out: View, cache: View, dim: int, index: View, new: View) -> None:
    """The update of a static cache. kv_append fills two caches, so each gets half of the columns."""
    is_cache = out.rank == 4 and dim % 4 == 2 and index.rank == 1 and out.shape[3] > 1
    require(is_cache, "kiln indexes only the tokens of a [batch, heads, tokens, columns] cache")
    copy(b, out, cache)
    half, rest = out.shape[3] // 2, (out.shape[3] + 1) // 2
    for sequence in range(0 if new.is_empty else out.shape[0]):
        tokens = new.select(0, sequence).transpose(0, 1)
        pages = out.select(0, sequence).transpose(0, 1).unsqueeze(0)
        b.emit(
            "kv_append",
            k=tokens.narrow(-1, 0, half),
            v=tokens.narrow(-1, half, rest),
            slots=index,
            k_cache=pages.narrow(-1, 0, half),
            v_cache=pages.narrow(-1, half, rest),
        )
