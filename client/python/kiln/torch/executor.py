"""Runs one functional ATen graph: its programs on the daemon, and the rest in torch."""

import operator
import weakref
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from kiln.torch.graph import Graph, Sizes, traced
from kiln.torch.lower_products import MATRIX_ARGUMENT
from kiln.torch.options import Options
from kiln.torch.partition import Partition, Stage, writes_memory
from kiln.torch.patterns import simplify
from kiln.torch.plan import Arena, Plan, Planner, Step
from kiln.torch.reporting import Fallback, GraphReport, announce
from kiln.torch.session import PlanKey, Session, forget, session
from kiln.torch.views import Place

Values = dict[Node, Any]


def op_name(node: Node) -> str:
    return str(node.target if isinstance(node.target, torch._ops.OpOverload) else node.target.__name__)


def write_slot(slot: torch.Tensor, value: torch.Tensor) -> None:
    for axis, stride in enumerate(slot.stride()):
        if stride == 0 and slot.shape[axis] > 1:  # torch refuses to write an element twice
            slot, value = slot.narrow(axis, 0, 1), value.narrow(axis, 0, 1)
    slot.copy_(value)


class Executor:
    """Partitions at the first call, which shows real sizes. Errors there reach the caller as they are."""

    _boxed_call = True

    def __init__(self, module: GraphModule, static: Collection[int], options: Options) -> None:
        simplify(module.graph)
        self._graph, self._static, self._options = Graph(module), static, options
        self._constants = {
            node: operator.attrgetter(node.target)(module)
            for node in self._graph.nodes
            if node.op == "get_attr"
        }
        self._arenas = [Arena(Place.SHARED), Arena(Place.DEVICE)]
        self._report: GraphReport | None = None
        self._token = object()
        weakref.finalize(self, forget, self._token).atexit = False

    def __call__(self, arguments: list[Any]) -> Any:
        values: Values = dict(zip(self._graph.inputs, arguments, strict=True)) | self._constants
        sizes = self._graph.read_sizes(arguments)
        with session() as current:
            report = self._report = self._report or self._prepare(Sizes(self._graph, sizes), arguments)
            plan = self._find_plan(current, sizes, values, report)
            values |= plan.numbers
            for stage, step in zip(self._stages, plan.steps, strict=True):
                self._run_in_torch(stage, values)
                self._run_in_kiln(step, values)
            report.calls += 1
            if report.calls == 1:
                announce(report)
        return map_arg(self._graph.output.args[0], values.__getitem__)

    def _prepare(self, sizes: Sizes, arguments: Sequence[Any]) -> GraphReport:
        partition = Partition(self._graph, sizes, self._options)
        self._stages = partition.stages
        in_kiln = [node for stage in self._stages for node in stage.in_kiln]
        self._weights = self._choose_weights(in_kiln, arguments)
        self._last_uses = self._find_last_uses()
        reasons = Counter((op_name(node), reason) for node, reason in partition.fallbacks.items())
        return GraphReport(
            programs=sum(bool(stage.in_kiln) for stage in self._stages),
            in_kiln=Counter(map(op_name, in_kiln)),
            fallbacks=[Fallback(*kind, count) for kind, count in sorted(reasons.items())],
            weights=len(self._weights),
        )

    def _choose_weights(self, in_kiln: list[Node], arguments: Sequence[Any]) -> dict[Node, torch.dtype]:
        """The parameters and buffers that kiln reads and the graph leaves alone, and the dtype to store."""
        graph = self._graph
        written = {
            source for node in graph.nodes if writes_memory(node) for source in graph.sources(node)[:1]
        }
        read, read_exactly = set(), set()
        for node in in_kiln:
            read.update(graph.sources(node))
            others = [arg for at, arg in enumerate(node.args) if at != MATRIX_ARGUMENT.get(node.target)]
            map_arg((others, node.kwargs), lambda source: read_exactly.add(graph.root(source)))
        weights = {}
        for at, node in enumerate(graph.inputs):
            if node in read - written and (
                at in self._static or isinstance(arguments[at], torch.nn.Parameter)
            ):
                narrows = traced(node).dtype == torch.float32 and node not in read_exactly
                weights[node] = self._options.weights if narrows else traced(node).dtype
        return weights

    def _find_last_uses(self) -> dict[Node, list[Node]]:
        """For each node in torch, the values that nothing needs after it."""
        last = {
            source: node
            for stage in self._stages
            for node in stage.in_torch
            for source in node.all_input_nodes
        }
        for node in (
            *self._graph.output.all_input_nodes,
            *(n for stage in self._stages for n in stage.inputs),
        ):
            last.pop(node, None)
        uses: dict[Node, list[Node]] = {}
        for source, node in last.items():
            uses.setdefault(node, []).append(source)
        return uses

    def _find_plan(
        self, current: Session, sizes: tuple[int, ...], values: Values, report: GraphReport
    ) -> Plan:
        tensors, uploads = [values[node] for node in self._weights], current.weights.uploads
        weights = current.weights.resident(tensors, list(self._weights.values()), self._options.watch)
        report.uploads += current.weights.uploads - uploads

        def make() -> Plan:
            by_node = dict(zip(self._weights, weights, strict=True))
            planner = Planner(current.client, self._graph, Sizes(self._graph, sizes), by_node, self._options)
            plan = planner.plan(self._stages, self._arenas)
            report.kiln_ops = plan.ops
            report.recordings += 1
            return plan

        return current.plan(PlanKey(self._token, sizes, tuple(weight.buffer.id for weight in weights)), make)

    def _run_in_torch(self, stage: Stage, values: Values) -> None:
        for node in stage.in_torch:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **kwargs)
            for source in self._last_uses.get(node, ()):
                del values[source]

    @staticmethod
    def _run_in_kiln(step: Step, values: Values) -> None:
        for node, slot in step.inputs:
            write_slot(slot, values[node])
        if step.program:
            step.program.run(step.rows)
        for node, slot in step.outputs:
            only_stored = all(user.target is torch.ops.aten.copy_.default for user in node.users)
            values[node] = slot if only_stored else slot.clone()
