"""A partitioned graph at one set of sizes: its programs, and the memory between them and torch."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import Node

import kiln
from kiln.torch.builder import Builder, Op
from kiln.torch.graph import Graph, Sizes, traced
from kiln.torch.lowering import lower, results
from kiln.torch.options import Options
from kiln.torch.partition import Stage
from kiln.torch.rows import MAX_MERGED_ROWS, as_matrices, count_rows, is_common
from kiln.torch.views import DTYPES, Place, Region, View
from kiln.torch.weights import Weight

ALIGNMENT = 256


class Arena:
    """One graph's shared or device memory. Its plans never run at once, so all lie over the same bytes."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._buffer: kiln.Buffer | None = None

    def reserve(self, client: kiln.Client, size: int) -> kiln.Buffer:
        """Older plans keep an outgrown buffer, so it grows by doubling."""
        old = self._buffer
        if old is None or old.size < size or old.connection is not client.connection:
            create = client.shared_buffer if self.place is Place.SHARED else client.device_buffer
            self._buffer = old = create(1 << max(size - 1, ALIGNMENT).bit_length())
        return old


class Lowered(NamedTuple):
    ops: list[Op]
    rows: int | None  # if the program can have KILN_ROWS


@dataclass
class Step:
    program: kiln.Program | None
    rows: int | None
    inputs: list[tuple[Node, torch.Tensor]]  # with their places in shared memory
    outputs: list[tuple[Node, torch.Tensor]]


@dataclass
class Plan:
    numbers: dict[Node, Any]
    steps: list[Step]  # one for each stage
    ops: Counter[str]

    @property
    def programs(self) -> int:
        """At least one, so that plans without any are bounded too."""
        return max(1, sum(step.program is not None for step in self.steps))


class Planner:
    def __init__(
        self,
        client: kiln.Client,
        graph: Graph,
        sizes: Sizes,
        weights: Mapping[Node, Weight],
        options: Options,
    ) -> None:
        self._client, self._graph, self._sizes, self._options = client, graph, sizes, options
        self._views: dict[Node, View] = {}
        self._addresses: dict[Region, tuple[kiln.Buffer, int]] = {}
        for node, weight in weights.items():
            self._place(node, Place.WEIGHTS, weight.dtype)
            self._addresses[self._views[node].region] = weight.buffer, 0

    def plan(self, stages: list[Stage], arenas: list[Arena]) -> Plan:
        lowered = [self._lower(stage) for stage in stages]
        for arena in arenas:
            self._lay_out(arena, lowered)
        steps = [
            Step(self._record(*program), program.rows, self._slots(stage.inputs), self._slots(stage.outputs))
            for stage, program in zip(stages, lowered, strict=True)
        ]
        return Plan(self._sizes.numbers, steps, Counter(op.name for each in lowered for op in each.ops))

    def _place(self, node: Node, place: Place, dtype: torch.dtype | None = None) -> None:
        if node not in self._views:
            shape, strides, _ = self._sizes.layout(node)
            self._views[node] = View.allocate(place, dtype or traced(node).dtype, shape, strides)

    def _view_of(self, node: Node) -> View:
        if node not in self._views:
            shape, strides, offset = self._sizes.layout(node)
            return View(self._views[self._graph.root(node)].region, offset, shape, strides)
        return self._views[node]

    def _lower(self, stage: Stage) -> Lowered:
        for node in (*stage.inputs, *stage.outputs):
            self._place(node, Place.SHARED)
        for node in stage.kept:
            self._place(node, Place.DEVICE)
        builder = Builder(self._options)
        for node in stage.in_kiln:
            for out in results(node):
                self._place(out, Place.TEMPORARY)
            lower(builder, node, self._sizes, self._view_of)
        flat = [as_matrices(op) for op in builder.ops]
        return Lowered([new or old for new, old in zip(flat, builder.ops, strict=True)], count_rows(flat))

    def _lay_out(self, arena: Arena, programs: list[Lowered]) -> None:
        sizes = {view.region: view.region.size for view in self._views.values()}
        for ops, rows in programs:
            for region in {view.region for op in ops for view in op.operands.values()} if rows else ():
                sizes[region] = max(sizes.get(region, 0), region.size // (rows or 1) * MAX_MERGED_ROWS)
        offsets, end = {}, 0
        for region, size in sizes.items():
            if region.place is arena.place:
                offsets[region] = end
                end += -(-size // ALIGNMENT) * ALIGNMENT
        if offsets:
            buffer = arena.reserve(self._client, end)
            self._addresses.update((region, (buffer, offset)) for region, offset in offsets.items())

    def _record(self, ops: list[Op], rows: int | None) -> kiln.Program | None:
        if not ops:
            return None
        starts: dict[Region, kiln.Tensor] = {}
        with self._client.program(MAX_MERGED_ROWS if rows else 1) as program:
            for op in ops:
                operands = {}
                for name, view in op.operands.items():
                    if view.region not in starts:
                        starts[view.region] = self._start_of(view.region, program, rows)
                    shape = (kiln.ROWS, *view.shape[1:]) if rows and not is_common(name, view) else view.shape
                    offset = 0 if view.is_empty else view.offset
                    operands[name] = starts[view.region].as_strided(shape, view.strides, offset)
                program.add(op.name, **operands, **op.params)
        return program

    def _start_of(self, region: Region, program: kiln.Program, rows: int | None) -> kiln.Tensor:
        if region.place is Place.TEMPORARY:
            shape = (kiln.ROWS, region.length // rows) if rows else shape_of_length(region.length)
            return program.temporary(shape, DTYPES[region.dtype])
        buffer, offset = self._addresses[region]
        return buffer.view((), DTYPES[region.dtype], offset)

    def _slots(self, nodes: list[Node]) -> list[tuple[Node, torch.Tensor]]:
        slots = []
        for node in nodes:
            region, _, shape, strides = self._views[node]
            if region.place is Place.SHARED:
                buffer, offset = self._addresses[region]
                # Made outside inference mode, it may be written both inside and outside.
                with torch.inference_mode(False):
                    memory = torch.from_numpy(buffer.numpy())[offset : offset + region.size]
                    slots.append((node, memory.view(region.dtype).as_strided(shape, strides)))
        return slots


def shape_of_length(length: int) -> tuple[int, ...]:
    """Room for that many elements, within the limit on one axis."""
    row = 1 << 30
    return (length,) if length <= row else (-(-length // row), row)
