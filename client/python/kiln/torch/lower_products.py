"""Matrix products and table look-ups: the ops that read a model's matrices."""

from typing import Any

import torch

from kiln.torch.builder import Builder, lowers, require
from kiln.torch.views import FLOATS, View

aten = torch.ops.aten

# The argument of each op that may be stored in 16 bits while the others are f32.
MATRIX_ARGUMENT = {aten.mm.default: 1, aten.addmm.default: 2, aten.embedding.default: 0}


def linear(b: Builder, out: View, x: View, w: View, bias: View | None) -> None:
    if w.strides[0] == 1:
        b.emit("linear", x=x, w=w.transpose(), bias=bias, out=out)
    else:
        b.emit("linear", x=x, w=w, bias=bias, out=out, trans_w="n")


@lowers(aten.mm.default, heavy=True)
def mm(b: Builder, out: View, x: View, w: View) -> None:
    linear(b, out, x, w, None)


@lowers(aten.bmm.default, heavy=True)
def bmm(b: Builder, out: View, x: View, y: View) -> None:
    b.emit("gemm", a=x, b=y, out=out)


@lowers(aten.baddbmm.default, aten.addmv.default, heavy=True)
def baddbmm(b: Builder, out: View, c: View, x: View, y: View, beta: float = 1, alpha: float = 1) -> None:
    b.emit("gemm", a=x, b=y, c=c, out=out, alpha=float(alpha), beta=float(beta))


@lowers(aten.addmm.default, heavy=True)
def addmm(b: Builder, out: View, c: View, x: View, w: View, beta: float = 1, alpha: float = 1) -> None:
    if beta == 1 and alpha == 1:
        linear(b, out, x, w, c)
    else:
        baddbmm(b, out, c, x, w, beta, alpha)


lowers(aten.mv.default, aten.dot.default, heavy=True)(bmm)


@lowers(aten.embedding.default, heavy=True)
def embedding(b: Builder, out: View, weight: View, ids: View, *_for_training: Any) -> None:
    require(weight.dtype in FLOATS, "its table holds integers")
    b.emit("embedding", weight=weight, ids=ids, out=out)


@lowers(aten.index_select.default)
def index_select(b: Builder, out: View, x: View, dim: int, ids: View) -> None:
    require(x.rank == 2 and ids.rank == 1, "kiln selects only the rows or columns of a matrix")
    embedding(b, out.transpose(0, dim), x.transpose(0, dim), ids)
