"""Decides which nodes run in kiln, and orders the graph so that they make few programs.

The graph runs in stages: some nodes in torch, then one program. Every node goes in the earliest stage that
has its inputs, so only a chain from kiln through torch back to kiln starts another program.
"""

from dataclasses import dataclass, field

import torch
from torch.fx import Node

from kiln.torch.graph import Graph, Sizes, is_item
from kiln.torch.lowering import is_heavy, refusal, results
from kiln.torch.options import Options

FEEDS_TORCH = "torch needs its result before the first program"
TOO_LIGHT = "too little work for a program of its own"


@dataclass
class Stage:
    in_torch: list[Node] = field(default_factory=list)  # with the views that torch needs
    inputs: list[Node] = field(default_factory=list)  # roots that kiln reads for the first time
    in_kiln: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)  # results that torch reads
    kept: list[Node] = field(default_factory=list)  # results that only later programs read


def writes_memory(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target._schema.is_mutable)


class Partition:
    def __init__(self, graph: Graph, sizes: Sizes, options: Options) -> None:
        self._graph = graph
        self._work = [
            node
            for node in graph.nodes
            if node.op == "call_function" and node not in graph.roots and node not in graph.numbers
        ]
        self._ops = [node for node in self._work if not is_item(node)]
        self.fallbacks = {node: why for node in self._ops if (why := refusal(graph, node, sizes, options))}
        self._keep_preparation_in_torch()
        while self._dissolve_light_program():
            pass
        self.stages = self._build_stages()

    def _in_kiln(self, node: Node) -> bool:
        op = node.args[0] if is_item(node) else node
        return op.op == "call_function" and op not in self.fallbacks and not is_item(op)

    def _keep_preparation_in_torch(self) -> None:
        """Masks and positions mix ops that kiln has with ops that it lacks. All of that goes first."""
        late: set[Node] = set()
        for node in self._work:
            if (is_heavy(node) and self._in_kiln(node)) or not late.isdisjoint(self._graph.sources(node)):
                late.add(node)
        for node in reversed(self._work):
            if node not in late and not self._in_kiln(node):
                for source in self._graph.sources(node):
                    if self._in_kiln(source):
                        self.fallbacks[source.args[0] if is_item(source) else source] = FEEDS_TORCH

    def _number_stages(self) -> dict[Node, int]:
        stages: dict[Node, int] = {}
        programs = floor = last_impure = 0
        for node in self._work:
            in_kiln = self._in_kiln(node)
            sources = (n for n in self._graph.sources(node) if n in stages)
            stage = max([floor, *(stages[n] + (self._in_kiln(n) and not in_kiln) for n in sources)])
            if in_kiln:
                programs = max(programs, stage + 1)
            elif writes_memory(node):  # after all that came before, which may read that memory
                stage = floor = max(stage, programs)
            elif node.is_impure():  # random numbers are drawn in the graph's order
                stage = last_impure = max(stage, last_impure)
            stages[node] = stage
        return stages

    def _dissolve_light_program(self) -> bool:
        stages = self._number_stages()
        programs: dict[int, list[Node]] = {}
        for node in filter(self._in_kiln, self._ops):
            programs.setdefault(stages[node], []).append(node)
        light = [nodes for nodes in programs.values() if not any(map(is_heavy, nodes))]
        if len(programs) < 2 or not light:
            return False
        self.fallbacks.update(dict.fromkeys(light[-1], TOO_LIGHT))
        return True

    def _read_by_torch(self) -> set[Node]:
        """Nodes that torch needs a value of, with the views on the way to them."""
        needed: set[Node] = set()
        readers = {self._graph.output, *(node for node in self._work if not self._in_kiln(node))}
        for node in reversed(self._graph.nodes):
            if node in readers or (node in needed and node in self._graph.roots):
                needed.update(node.all_input_nodes)
        return needed

    def _build_stages(self) -> list[Stage]:
        graph, numbers, needed = self._graph, self._number_stages(), self._read_by_torch()
        stages = [Stage() for _ in range(max(numbers.values(), default=0) + 2)]
        for node in graph.nodes:
            root = graph.root(node)
            if node is not root:
                if node in needed:
                    stages[numbers.get(root, 0) + self._in_kiln(root)].in_torch.append(node)
            elif node in numbers and not self._in_kiln(node):
                stages[numbers[node]].in_torch.append(node)
            elif node in numbers and not is_item(node):
                stages[numbers[node]].in_kiln.append(node)
                stages[numbers[node]].outputs += [out for out in results(node) if out in needed]
        placed = {node for stage in stages for node in stage.outputs}
        for number, stage in enumerate(stages):
            for source in (source for node in stage.in_kiln for source in graph.sources(node)):
                if source not in placed and not self._in_kiln(source):
                    stage.inputs.append(source)
                    placed.add(source)
                elif source not in placed and numbers[source] < number:
                    stages[numbers[source]].kept.append(source)
                    placed.add(source)
        return [stage for stage in stages if stage.in_torch or stage.in_kiln]
