"""Collects the ops of one program, and holds the table that says how each torch op becomes some."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from kiln.torch.options import Options
from kiln.torch.views import FLOATS, Place, View

Operand = View | float
Lowering = TypeVar("Lowering", bound=Callable[..., None])


class UnsupportedError(Exception):
    """Leaves a node to torch. The cause may be its dtypes, ranks or constants, never a size that varies."""


class Op(NamedTuple):
    name: str
    operands: dict[str, View]
    params: dict[str, float | str]


class Rule(NamedTuple):
    lower: Callable[
        ..., None
    ]  # takes the builder, the output, and the node's arguments with views for tensors
    heavy: bool  # worth a program of its own
    integers: bool  # its result may be of integers, which are otherwise torch's work


RULES: dict[Any, Rule] = {}


def lowers(*targets: Any, heavy: bool = False, integers: bool = False) -> Callable[[Lowering], Lowering]:
    def register(lower: Lowering) -> Lowering:
        RULES.update(dict.fromkeys(targets, Rule(lower, heavy, integers)))
        return lower

    return register


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


class Builder:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.ops: list[Op] = []
        self.constants: dict[object, View] = {}  # temporaries that later ops may read again

    def emit(self, name: str, **arguments: View | float | str | None) -> None:
        """Views are operands, None leaves one out, and the rest are parameters."""
        operands = {key: value for key, value in arguments.items() if isinstance(value, View)}
        params = {key: value for key, value in arguments.items() if isinstance(value, int | float | str)}
        if "out" not in operands or not operands["out"].is_empty:
            self.ops.append(Op(name, operands, params))

    def temporary(self, dtype: torch.dtype, shape: Sequence[int]) -> View:
        return View.allocate(Place.TEMPORARY, dtype, shape)

    def copy(self, x: View, dtype: torch.dtype) -> View:
        out = self.temporary(dtype, x.shape)
        self.emit("copy", x=x, out=out)
        return out

    def cast(self, x: View, dtype: torch.dtype) -> View:
        return x if x.dtype == dtype else self.copy(x, dtype)

    def floats(self, x: Operand) -> View:
        """A number or a tensor of any dtype, as something that arithmetic takes."""
        if isinstance(x, View):
            return x if x.dtype in FLOATS else self.copy(x, torch.float32)
        key = float(x).hex()
        if key not in self.constants:
            self.constants[key] = self.temporary(torch.float32, ())
            self.emit("fill", out=self.constants[key], value=float(x))
        return self.constants[key]
