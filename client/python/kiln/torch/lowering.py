"""Applies the table of lowerings to a node."""

from collections.abc import Callable

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from kiln.torch import lower_attention, lower_elementwise, lower_products, lower_rows  # noqa: F401 (fill the table)
from kiln.torch.builder import RULES, Builder, UnsupportedError, require
from kiln.torch.graph import Graph, Sizes, is_item, traced
from kiln.torch.options import Options
from kiln.torch.views import DTYPES, FLOATS, MAX_RANK, Place, View

BELONGS_IN_TORCH = {
    torch.ops.aten.copy_.default: "it updates one of the caller's tensors",
    torch.ops.aten.lift_fresh_copy.default: "it makes a constant",
}


def is_heavy(node: Node) -> bool:
    return node.target in RULES and RULES[node.target].heavy


def results(node: Node) -> list[Node]:
    """The nodes that stand for what an op gives: itself, or the items of its tuple that are used."""
    return list(node.users) if isinstance(traced(node), list | tuple) else [node]


def lower(builder: Builder, node: Node, sizes: Sizes, view_of: Callable[[Node], View]) -> None:
    args, kwargs = map_arg(
        (node.args, node.kwargs), lambda n: sizes.numbers[n] if n in sizes.numbers else view_of(n)
    )
    out: View | list[View | None]
    if isinstance(traced(node), list | tuple):
        items = {item.args[1]: view_of(item) for item in node.users}
        out = [items.get(index) for index in range(len(traced(node)))]
    else:
        out = view_of(node)
    RULES[node.target].lower(builder, out, *args, **kwargs)


def check_tensor(graph: Graph, node: Node) -> None:
    require(node in graph.layouts, "a size or a number in it depends on data")
    value = traced(node)
    require(value.dtype in DTYPES, f"kiln has no arithmetic in {value.dtype}")
    require(value.device.type == "cpu", f"a tensor is on {value.device}")
    require(value.dim() <= MAX_RANK, f"a tensor has over {MAX_RANK} axes")


def refusal(graph: Graph, node: Node, sizes: Sizes, options: Options) -> str | None:
    """Why kiln cannot run a node, if it cannot. The lowering itself is asked, and its ops are thrown away."""

    def stand_in(tensor: Node) -> View:
        shape, strides, _ = sizes.layout(tensor)
        return View.allocate(Place.TEMPORARY, traced(tensor).dtype, shape, strides)

    try:
        require(node.target in RULES, BELONGS_IN_TORCH.get(node.target, "kiln has no such op"))
        outs = results(node)
        if outs != [node]:
            require(
                all(map(is_item, outs)) and len({n.args[1] for n in outs}) == len(outs), "its tuple is used"
            )
        for tensor in (*node.all_input_nodes, *outs):
            if tensor not in graph.numbers:
                check_tensor(graph, tensor)
        is_float = all(traced(out).dtype in FLOATS for out in outs)
        require(is_float or RULES[node.target].integers, "its result is integers or booleans")
        lower(Builder(options), node, sizes, stand_in)
    except UnsupportedError as error:
        return str(error)
    return None
