"""What is known of a traced graph before it runs: the layout of each tensor, and whose memory it views.

kiln gives every result the strides that torch's tracing found for it. A view of any kind is then just the
layout that tracing found, over the memory of its root, and needs no lowering.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

aten = torch.ops.aten

Size = Any  # an int, or a sympy expression of the graph's symbols


class Layout(NamedTuple):
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size


def expression(size: Any) -> Size:
    if isinstance(size, torch.SymInt):
        size = size.node.expr
        return int(size) if size.is_number else size
    return size


def traced(node: Node) -> Any:
    return node.meta.get("val")


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


class Graph:
    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.nodes: list[Node] = list(module.graph.nodes)
        self.inputs = [node for node in self.nodes if node.op == "placeholder"]
        self.output = self.nodes[-1]
        # Where each symbol is read: an input, and its axis unless the input is the number itself.
        self.symbols: dict[Size, tuple[int, int | None]] = {}
        self.numbers: dict[Node, None] = {}  # that follow from the symbols, in order
        self.layouts: dict[Node, Layout] = {}  # of the tensors whose layouts do
        self.roots: dict[Node, Node] = {}  # of views
        self._find_symbols()
        for node in self.nodes[:-1]:
            self._describe(node)

    def root(self, node: Node) -> Node:
        return self.roots.get(node, node)

    def sources(self, node: Node) -> list[Node]:
        """The roots of what a node reads."""
        return [self.root(source) for source in node.all_input_nodes if source not in self.numbers]

    def read_sizes(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        places = self.symbols.values()
        return tuple(arguments[at] if axis is None else arguments[at].shape[axis] for at, axis in places)

    def _find_symbols(self) -> None:
        for at, node in enumerate(self.inputs):
            value = traced(node)
            sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for axis, size in sizes:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self.symbols.setdefault(size.node.expr, (at, axis))

    def _is_known(self, size: Size) -> bool:
        return isinstance(size, int) or size.free_symbols <= self.symbols.keys()

    def _describe(self, node: Node) -> None:
        value = traced(node)
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            shape, strides = tuple(map(expression, value.shape)), tuple(map(expression, value.stride()))
            is_view = self._is_view(node)
            offset = expression(value.storage_offset()) if is_view else 0
            if is_view:
                offset = expression(offset - expression(traced(self.root(node.args[0])).storage_offset()))
            if all(map(self._is_known, (*shape, *strides, offset))):
                self.layouts[node] = Layout(shape, strides, offset)
                if is_view:
                    self.roots[node] = self.root(node.args[0])
        elif isinstance(value, list | tuple):
            if self._is_view(node) and all(source in self.numbers for source in node.all_input_nodes[1:]):
                self.roots[node] = self.root(node.args[0])
        elif self._is_number(node):
            self.numbers[node] = None

    def _is_number(self, node: Node) -> bool:
        value = traced(node)
        if isinstance(value, torch.SymInt):
            return self._is_known(expression(value))
        is_derived = node.op == "call_function" and all(n in self.numbers for n in node.all_input_nodes)
        return is_derived and isinstance(value, torch.SymFloat | torch.SymBool | int | float)

    def _is_view(self, node: Node) -> bool:
        if is_item(node):
            return node.args[0] in self.roots
        # as_strided may reach memory that its input does not show.
        if node.target is aten.as_strided.default or not node.args or node.op != "call_function":
            return False
        if not (getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default):
            return False
        value, base = traced(node), node.args[0]
        if base not in self.layouts:
            return False
        return not isinstance(value, torch.Tensor) or (
            value.dtype == traced(base).dtype and not value.is_neg()
        )


class Sizes:
    """A graph's numbers and layouts for given values of its symbols."""

    def __init__(self, graph: Graph, values: Sequence[int]) -> None:
        self._graph = graph
        self._symbols = dict(zip(graph.symbols, values, strict=True))
        self._known: dict[Size, int] = dict(self._symbols)
        self.numbers: dict[Node, Any] = {}
        for node in graph.numbers:
            if isinstance(traced(node), torch.SymInt):
                self.numbers[node] = self._evaluate(expression(traced(node)))
            else:
                self.numbers[node] = node.target(*map_arg(node.args, self.numbers.__getitem__))

    def layout(self, node: Node) -> Layout:
        shape, strides, offset = self._graph.layouts[node]
        evaluate = self._evaluate
        return Layout(tuple(map(evaluate, shape)), tuple(map(evaluate, strides)), evaluate(offset))

    def _evaluate(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size not in self._known:
            self._known[size] = self._compute(size)
        return self._known[size]

    def _compute(self, size: Size) -> int:
        """sympy is slow at the sums and products that nearly all sizes are."""
        if size.is_Integer:
            return int(size)
        if (size.is_Add or size.is_Mul) and all(part.is_integer for part in size.args):
            parts = [self._evaluate(part) for part in size.args]
            return sum(parts) if size.is_Add else math.prod(parts)
        return int(size.subs({symbol: self._symbols[symbol] for symbol in size.free_symbols}))
