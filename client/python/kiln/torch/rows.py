"""Programs that treat each row alike, which the daemon can run for several processes at once."""

import math
from collections.abc import Sequence

from kiln.torch.builder import Op
from kiln.torch.views import Place, View

MAX_MERGED_ROWS = 64

UNARY = (
    *("relu", "silu", "sigmoid", "tanh", "exp", "log", "neg", "abs"),
    *("sqrt", "rsqrt", "reciprocal", "sin", "cos"),
)
BINARY = ("add", "sub", "mul", "div", "maximum", "minimum", "pow")
ALONG_LAST_AXIS = {
    *UNARY,
    *BINARY,
    *("gelu", "gelu_tanh", "clamp", "where", "copy"),
    *("linear", "embedding", "rms_norm", "layer_norm", "softmax", "log_softmax"),
}


def is_common(name: str, view: View) -> bool:
    """Whether every row reads all of the operand."""
    return name in ("w", "weight") or (view.rank <= 1 and name not in ("ids", "out", "x"))


def as_matrices(op: Op) -> Op | None:
    """The op with one axis of rows, if it has such a form. The daemon fuses ops whose views are the same."""
    if op.name not in ALONG_LAST_AXIS or op.params.get("dim", -1) != -1 or op.operands["out"].rank < 2:
        return None
    leading = op.operands["out"].shape[:-1]
    operands = dict(op.operands)
    for name, view in op.operands.items():
        if not is_common(name, view):
            columns = () if name == "ids" else view.shape[-1:]
            if not view.is_dense or view.shape != (*leading, *columns):
                return None
            operands[name] = view.reshape(math.prod(leading), *columns)
    return op._replace(operands=operands)


def count_rows(ops: Sequence[Op | None]) -> int | None:
    """The rows of a program that reads only weights besides them, if they are few enough to merge."""
    counts = set()
    for op in ops:
        if op is None:
            return None
        for name, view in op.operands.items():
            if is_common(name, view) != (view.region.place is Place.WEIGHTS):
                return None
            if not is_common(name, view):
                if view.is_empty or math.prod(view.shape) != view.region.length:
                    return None
                counts.add(view.shape[0])
    return counts.pop() if len(counts) == 1 and max(counts) <= MAX_MERGED_ROWS else None
