"""What ran where."""

import os
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class Fallback(NamedTuple):
    op: str  # such as "aten.cumsum.default"
    reason: str
    count: int  # type: ignore[assignment]


@dataclass
class GraphReport:
    """One graph that torch.compile gave to kiln."""

    programs: int  # that each call runs
    in_kiln: Counter[str]  # the graph's ops, without its views
    fallbacks: list[Fallback]
    weights: int
    kiln_ops: Counter[str] = field(default_factory=Counter)  # as last recorded, before the daemon fuses them
    calls: int = 0
    recordings: int = 0  # one for each new set of sizes or weights
    uploads: int = 0

    def __str__(self) -> str:
        ops = ", ".join(f"{count} {name}" for name, count in self.kiln_ops.most_common())
        lines = [
            f"programs {self.programs}, weights {self.weights}, calls {self.calls}, "
            f"recordings {self.recordings}, uploads {self.uploads}",
            f"  in kiln: {ops or 'nothing'}",
            *(f"  in torch: {count} {op}: {reason}" for op, reason, count in self.fallbacks),
        ]
        return "\n".join(lines)


@dataclass
class Report:
    graphs: list[GraphReport]

    @property
    def fallbacks(self) -> list[Fallback]:
        return [fallback for graph in self.graphs for fallback in graph.fallbacks]

    def __str__(self) -> str:
        parts = [f"kiln graph {number}: {graph}" for number, graph in enumerate(self.graphs)]
        return "\n".join(parts) or "kiln has run no graph"


_graphs: list[GraphReport] = []


def report(clear: bool = False) -> Report:
    """The graphs that have run so far. With `clear`, later reports leave these out."""
    result = Report(list(_graphs))
    if clear:
        _graphs.clear()
    return result


def announce(graph: GraphReport) -> None:
    if os.environ.get("KILN_TORCH_REPORT", "0").strip() not in ("", "0"):
        print(f"kiln graph {len(_graphs)}: {graph}", file=sys.stderr)
    _graphs.append(graph)
