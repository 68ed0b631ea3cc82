"""Turns the arguments of a call into a kiln_request, by the daemon's own description of the op."""

import ctypes
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kiln import native
from kiln.connection import Connection
from kiln.dtypes import NAMES_BY_CODE, dtype_name
from kiln.errors import Status, error_for
from kiln.tensor import Shape, Temporary, Tensor, dense_strides, pack_view

NEW: Any = type("New", (), {"__repr__": lambda self: "kiln.NEW"})()
"""As an optional output: asks for it, in memory that the call makes."""

_MOST_SHAPES_KEPT = 4096

Params = tuple[tuple[str, Any], ...]


class Op:
    def __init__(self, description: Mapping[str, Any]) -> None:
        operands = description["operands"]
        self.name: str = description["name"]
        self.operands = {spec["name"] for spec in operands}
        self.inputs = [spec["name"] for spec in operands if not spec["output"]]
        self.outputs = [spec["name"] for spec in operands if spec["output"]]
        self.made_unasked = {
            spec["name"]
            for spec in operands
            if spec["output"] and not spec["optional"] and not spec["in_place"]
        }
        self.takes_scalar = any(spec["name"] == "scalar" for spec in description["params"])
        self.dtype_params = {spec["name"] for spec in description["params"] if spec["type"] == "dtype"}


def _plain(name: str, value: Any) -> Any:
    """A parameter's value as a hashable int, float, complex, str or tuple of ints."""
    if type(value) in (str, float):
        return value
    if isinstance(value, numbers.Integral):
        return native.signed(int(value), name)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, numbers.Complex):
        return complex(value)
    if isinstance(value, tuple | list) and value and all(isinstance(item, str) for item in value):
        return ",".join(value)
    if isinstance(value, tuple | list):
        return tuple(native.signed(item, name) for item in value)
    raise TypeError(
        f"parameter {name} must be a number, a text or a list of integers or texts, not {value!r}"
    )


def _fill(param: native.Param, name: str, value: Any) -> None:
    param.name = native.text(name)
    if isinstance(value, int):
        param.type, param.value.integer = native.VALUE_INT, value
    elif isinstance(value, float):
        param.type, param.value.real = native.VALUE_REAL, value
    elif isinstance(value, complex):
        param.type, param.value.parts = native.VALUE_COMPLEX, (value.real, value.imag)
    elif isinstance(value, str):
        param.type, param.value.text = native.VALUE_TEXT, native.text(value)
    else:
        param.type, param.count = native.VALUE_INTS, len(value)
        param.value.ints = (ctypes.c_int64 * len(value))(*value)


def _encode(op: Op, views: list[tuple[bytes, bytes]], params: Params) -> native.Request:
    filled = (native.Param * len(params))()
    for index, (name, value) in enumerate(params):
        _fill(filled[index], name, value)
    operands = (native.Operand * len(views))(*views)  # type: ignore[misc]  # tuples do for structures
    return native.Request(0, op.name.encode(), operands, len(views), filled, len(params))


class Call:
    """One use of an op. `as_tensor` takes the operands that are not tensors yet."""

    def __init__(
        self,
        op: Op,
        positional: Sequence[Any],
        named: dict[str, Any],
        as_tensor: Callable[[Any, bool], Tensor],
    ) -> None:
        if len(positional) > len(op.inputs):
            raise TypeError(f"{op.name} has {len(op.inputs)} inputs, but {len(positional)} are given")
        for name, value in zip(op.inputs, positional, strict=False):
            if name in named:
                raise TypeError(f"{op.name}: operand {name} is given twice")
            named[name] = value
        self.op = op
        self.operands: dict[str, Tensor] = {}
        self.wanted = set(op.made_unasked)
        params = []
        for name, value in named.items():
            if value is None:
                continue
            if value is NEW and name in op.outputs:
                self.wanted.add(name)
            elif isinstance(value, Tensor) and name in op.operands:
                self.operands[name] = value
            elif name == "b" and op.takes_scalar and isinstance(value, numbers.Real):
                params.append(("scalar", _plain(name, value)))
            elif name in op.operands:
                self.operands[name] = as_tensor(value, name in op.outputs)
            elif name in op.dtype_params:
                params.append((name, dtype_name(value)))
            elif isinstance(value, Tensor) or getattr(value, "ndim", 0) > 0:
                known = ", ".join(op.inputs + op.outputs)
                raise error_for(Status.BAD_OPERAND, f"{op.name} has no operand {name!r}; it has {known}")
            else:
                params.append((name, _plain(name, value)))
        self.params: Params = tuple(params)

    def missing_outputs(self) -> list[str]:
        return [name for name in self.op.outputs if name in self.wanted and name not in self.operands]

    def outputs(self) -> Any:
        """The one output, or a tuple in the op's order."""
        outputs = [self.operands[name] for name in self.op.outputs if name in self.operands]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def encode(self, connection: Connection, program: object = None) -> native.Request:
        """Ids mean nothing outside their connection or program, so a stranger's would name other memory."""
        views = []
        for name, tensor in self.operands.items():
            buffer = tensor.buffer
            if isinstance(buffer, Temporary):
                if buffer.program is not program:
                    raise ValueError(f"{self.op.name}: {name} is a temporary, which only its program can use")
            elif buffer.connection is not connection:
                raise ValueError(f"{self.op.name}: {name} belongs to another connection")
            view = pack_view(buffer.id, tensor.offset, tensor.dtype, tensor.shape, tensor.strides)
            views.append((name.encode(), view))
        return _encode(self.op, views, self.params)


class Catalogue:
    """The daemon's ops, and the shapes that it has inferred so far."""

    def __init__(self, connection: Connection, descriptions: Sequence[Mapping[str, Any]]) -> None:
        self._connection = connection
        self.descriptions = {each["name"]: each for each in descriptions}
        self.descriptions |= {each["alias"]: each for each in descriptions if "alias" in each}
        self._ops: dict[str, Op] = {}
        self._shapes: dict[object, tuple[Shape, str]] = {}

    def op(self, name: str) -> Op:
        if name not in self._ops:
            if name not in self.descriptions:
                # This raises the daemon's refusal, which suggests others.
                self._send_infer(native.Request(0, native.text(name), None, 0, None, 0), "out")
            self._ops[name] = Op(self.descriptions[name])
        return self._ops[name]

    def infer(self, call: Call, output: str) -> tuple[Shape, str]:
        """A model's layers repeat their shapes, so most answers need no word with the daemon."""
        layouts = tuple((name, tensor.dtype, tensor.shape) for name, tensor in call.operands.items())
        key = (call.op, output, layouts, call.params)
        known = self._shapes.get(key)
        if known is None:
            if len(self._shapes) >= _MOST_SHAPES_KEPT:
                self._shapes.clear()
            known = self._shapes[key] = self._ask(call, output)
        return known

    def _ask(self, call: Call, output: str) -> tuple[Shape, str]:
        views = [
            (name.encode(), pack_view(0, 0, tensor.dtype, tensor.shape, dense_strides(tensor.shape)))
            for name, tensor in call.operands.items()
        ]
        return self._send_infer(_encode(call.op, views, call.params), output)

    def _send_infer(self, request: native.Request, output: str) -> tuple[Shape, str]:
        answer = ctypes.create_string_buffer(native.TENSOR.size)
        connection = self._connection
        connection.call(
            connection.library.infer, connection.handle, ctypes.byref(request), native.text(output), answer
        )
        _, _, code, rank, *sizes = native.TENSOR.unpack(answer)
        return tuple(sizes[:rank]), NAMES_BY_CODE[code]
