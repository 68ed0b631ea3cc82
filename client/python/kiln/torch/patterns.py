"""Rewrites of the graph: ops that models spell out become one again, and repeats are dropped."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from kiln.torch.views import FLOATS

aten = torch.ops.aten

# A pattern is a name, which stands for the same thing wherever it appears, a constant, or (op, *arguments).
Pattern = Any
Bindings = dict[str, Any]

ADD, MUL, POW = aten.add, aten.mul, aten.pow
CUBIC = (ADD, "x", (MUL, (POW, "x", 3), 0.044715))
GELU_TANH = (MUL, (MUL, "x", 0.5), (ADD, (aten.tanh, (MUL, CUBIC, math.sqrt(2 / math.pi))), 1))
RMS_NORM = (MUL, "x", (aten.rsqrt, (ADD, (aten.mean, (POW, "x", 2), "dims", True), "eps")))
# Each layer converts the one boolean mask again.
REPEATED = (aten.scalar_tensor.default, aten.where.self)


def rms_norm(x: torch.Tensor, weight: torch.Tensor | None, eps: float, dtype: torch.dtype) -> torch.Tensor:
    wide = x.float()
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)
    return (normed if weight is None else normed * weight).to(dtype)


def matches(pattern: Pattern, value: Any, bound: Bindings) -> Iterator[Bindings]:
    if isinstance(pattern, str):
        if bound.get(pattern, value) == value:
            yield bound | {pattern: value}
    elif not isinstance(pattern, tuple):
        if isinstance(value, int | float) and math.isclose(value, pattern, rel_tol=1e-7):
            yield bound
    elif is_op(value, pattern[0]) and not value.kwargs and len(value.args) == len(pattern) - 1:
        yield from all_match(pattern[1:], value.args, bound)
        if pattern[0] in (ADD, MUL):
            yield from all_match(pattern[1:], value.args[::-1], bound)


def all_match(patterns: tuple[Pattern, ...], values: tuple[Any, ...], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for more in matches(patterns[0], values[0], bound):
        yield from all_match(patterns[1:], values[1:], more)


def is_op(value: Any, packet: Any) -> bool:
    return isinstance(value, Node) and getattr(value.target, "overloadpacket", None) is packet


def is_float(value: Any) -> bool:
    return isinstance(value, Node) and getattr(value.meta.get("val"), "dtype", None) in FLOATS


def is_cast(value: Any) -> bool:
    return is_op(value, aten._to_copy) and is_float(value) and is_float(value.args[0])


def become(node: Node, target: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    node.target, node.args, node.kwargs = target, args, kwargs


def find_gelu(node: Node) -> None:
    found = next(matches(GELU_TANH, node, {}), None)
    if found and is_float(found["x"]):
        become(node, aten.gelu.default, found["x"], approximate="tanh")


def find_rms_norm(node: Node) -> None:
    found = next(matches(RMS_NORM, node, {}), None)
    if not found or not is_float(found["x"]) or not isinstance(found["eps"], float) or found["eps"] < 0:
        return
    x, rank = found["x"], found["x"].meta["val"].dim()
    if rank > 0 and list(found["dims"] or ()) in ([-1], [rank - 1]):
        widened = is_cast(x) and x.meta["val"].dtype == torch.float32
        become(node, rms_norm, x.args[0] if widened else x, None, found["eps"], node.meta["val"].dtype)


def is_bare_norm(value: Any) -> bool:
    return isinstance(value, Node) and value.target is rms_norm and len(value.users) == 1


def extend_rms_norm(node: Node) -> None:
    """Takes in the cast and the weight that follow a norm."""
    if is_cast(node) and is_bare_norm(node.args[0]):
        if node.args[0].meta["val"].dtype == torch.float32:
            become(node, rms_norm, *node.args[0].args[:3], node.meta["val"].dtype)
    elif node.target is MUL.Tensor and is_float(node):
        for norm, weight in (node.args, node.args[::-1]):
            if is_bare_norm(norm) and norm.args[1] is None and is_float(weight) and is_row(weight, norm):
                become(node, rms_norm, norm.args[0], weight, norm.args[2], node.meta["val"].dtype)
                return


def is_row(weight: Node, of: Node) -> bool:
    shape = weight.meta["val"].shape
    return len(shape) == 1 and bool(statically_known_true(shape[0] == of.meta["val"].shape[-1]))


def drop_repeats(graph: Graph) -> None:
    """A result that reaches the caller, even as a view, stays a tensor of its own."""
    seen: dict[str, Node] = {}
    for node in graph.nodes:
        escapes = any(user.op == "output" or getattr(user.target, "is_view", True) for user in node.users)
        if node.target in REPEATED and not escapes:
            first = seen.setdefault(repr((node.target, node.args, node.kwargs)), node)
            if first is not node:
                node.replace_all_uses_with(first)


def simplify(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:  # which tracing has checked
            graph.erase_node(node)
            continue
        find_gelu(node)
        find_rms_norm(node)
        extend_rms_norm(node)
    drop_repeats(graph)
    graph.eliminate_dead_code()
