"""A cell's operands, its f32 reference, and the row that reports it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from bridge import Kernels, Plan, Ratios, Refused, Side, time_on_gpu

PAGE = 16
CHECKED_QUERIES = 24
TOLERANCE = 1e-2


def rand(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def indices(values: Sequence[int]) -> torch.Tensor:
    return torch.tensor(values, device="cuda", dtype=torch.int32)


@dataclass(frozen=True)
class Shape:
    batch: int
    queries: int
    keys: int
    heads: int = 32
    kv_heads: int = 8
    size: int = 128
    window: int = 0

    def __str__(self) -> str:
        window = f" W{self.window}" if self.window else ""
        return (
            f"B{self.batch} H{self.heads}/{self.kv_heads} Q{self.queries} KV{self.keys} D{self.size}{window}"
        )

    @property
    def first_key(self) -> int:
        return max(0, self.keys - self.queries - self.window + 1) if self.window else 0

    @property
    def flops(self) -> float:
        seen = torch.arange(self.keys - self.queries, self.keys) + 1
        return 4.0 * self.batch * self.heads * self.size * int(seen.clamp(max=self.window or self.keys).sum())

    @property
    def bytes(self) -> int:
        rows = self.heads * self.queries + self.kv_heads * (self.keys - self.first_key)
        return 4 * self.batch * self.size * rows

    def sees(self, queries: torch.Tensor) -> torch.Tensor:
        behind = queries[:, None] + (self.keys - self.queries) - torch.arange(self.keys, device="cuda")
        return (behind >= 0) & (behind < (self.window or self.keys))


def scatter_pages(order: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    pages = values.flatten(0, 1).unflatten(0, (-1, PAGE))
    return pages[order.argsort()]


class Operands:
    """One set of a causal cell, as [batch, token, head, column]."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.q = rand(shape.batch, shape.queries, shape.heads, shape.size)
        self.k, self.v = (rand(shape.batch, shape.keys, shape.kv_heads, shape.size) for _ in range(2))
        self.out = torch.empty_like(self.q)

    def dense(self) -> dict[str, object]:
        return {
            "q": self.q,
            "k": self.k,
            "v": self.v,
            "out": self.out,
            "causal": 1,
            "window": self.shape.window,
        }

    def paged(self, cache: torch.dtype = torch.bfloat16) -> dict[str, object]:
        """With the pages in random order."""
        shape = self.shape
        order = torch.randperm(shape.batch * shape.keys // PAGE, device="cuda", dtype=torch.int32)
        self.k, self.v = (values.to(cache).to(values.dtype) for values in (self.k, self.v))
        return {
            "q": self.q.flatten(0, 1),
            "k_cache": scatter_pages(order, self.k).to(cache),
            "v_cache": scatter_pages(order, self.v).to(cache),
            "block_table": order.view(shape.batch, -1),
            "q_offsets": indices(range(0, (shape.batch + 1) * shape.queries, shape.queries)),
            "kv_lens": indices([shape.keys] * shape.batch),
            "out": self.out.flatten(0, 1),
            "window": shape.window,
        }

    def by_head(self) -> list[torch.Tensor]:
        """q, k and v as torch's kernels like them."""
        return [values.transpose(1, 2).contiguous() for values in (self.q, self.k, self.v)]

    def is_right(
        self, listed: Callable[[torch.Tensor], torch.Tensor] | None = None, causal: bool = True
    ) -> bool:
        """Checks some queries of the first and the last sequence, and that all of `out` was written."""
        shape = self.shape
        queries = torch.linspace(0, shape.queries - 1, CHECKED_QUERIES, device="cuda").long().unique()
        sees = (shape.sees(queries) | (not causal)) & (listed(queries) if listed else True)
        ends = [0, shape.batch - 1]
        q = self.q[ends][:, queries].float().unflatten(2, (shape.kv_heads, -1))
        scores = torch.einsum("bqhgd,bkhd->bhgqk", q, self.k[ends].float()).flatten(1, 2) * shape.size**-0.5
        weights = scores.masked_fill(~sees, -torch.inf).softmax(-1).unflatten(1, (shape.kv_heads, -1))
        expected = torch.einsum("bhgqk,bkhd->bqhgd", weights, self.v[ends].float()).flatten(2, 3)
        return is_close(self.out[ends][:, queries], expected) and bool(self.out.isfinite().all())


def is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    return bool(((actual - expected).norm(dim=-1) <= TOLERANCE * expected.norm(dim=-1)).all())


@dataclass
class Cell:
    name: str
    op: str
    sets: list[dict[str, object]]
    is_right: Callable[[], bool]  # about the last set
    flops: float
    bytes: int
    peers: dict[str, Side] = field(default_factory=dict)


@dataclass
class Bench:
    kernels: Kernels
    candidates: list[dict[str, str]]  # parameters to try beside the table's choice
    rounds: int
    wrong: int = 0
    ratios: Ratios = field(default_factory=Ratios)

    def plan(
        self, op: str, sets: Sequence[dict[str, object]], params: dict[str, str] | None = None
    ) -> list[Plan]:
        return [self.kernels.plan(op, **{**operands, **(params or {})}) for operands in sets]

    def check(self, cell: Cell, plans: list[Plan]) -> bool:
        out = cell.sets[-1]["out"]
        assert isinstance(out, torch.Tensor)
        out.fill_(torch.nan)
        plans[-1]()
        self.kernels.wait()
        return cell.is_right()

    def measure(self, cell: Cell) -> None:
        ours = {"": self.plan(cell.op, cell.sets)}
        for params in self.candidates:
            try:
                ours[" ".join(f"{name}={value}" for name, value in params.items())] = self.plan(
                    cell.op, cell.sets, params
                )
            except Refused:
                continue
        times = time_on_gpu([*ours.values(), *cell.peers.values()], self.rounds)
        peer_us, peer = min(zip(times[len(ours) :], cell.peers, strict=True), default=(0.0, "-"))
        if cell.peers:
            self.ratios.append(peer_us / times[0])
        for (label, plans), us in zip(ours.items(), times, strict=False):
            is_right = self.check(cell, plans)
            self.wrong += not is_right
            versus = f"{peer_us:9.1f} {peer_us / us:6.3f}" if cell.peers else f"{'-':>9} {'-':>6}"
            rates = f"{cell.flops / us / 1e6:7.0f} {cell.bytes / us / 1e6:5.2f}"
            print(
                f"{'' if label else cell.name:36} {us:9.1f} {versus} {rates}"
                f" {'ok' if is_right else 'WRONG'} {label or f'{peer} {plans[0].variant}'}",
                flush=True,
            )
