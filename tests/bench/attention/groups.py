"""The groups of cells. Each function measures one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from bridge import Plan, Side, View, count_sets

from .cell import PAGE, Bench, Cell, Operands, Shape, indices, is_close, rand, scatter_pages
from .peers import CUDNN, EVERY_BACKEND, compile_flex_ahead, flex_peer, sdpa_peers


def make_sets(shape: Shape) -> list[Operands]:
    return [Operands(shape) for _ in range(count_sets(shape.bytes))]


def causal_cell(sets: list[Operands], is_paged: bool, cache: torch.dtype = torch.bfloat16) -> Cell:
    shape = sets[0].shape
    arguments = [operands.paged(cache) if is_paged else operands.dense() for operands in sets]
    op = "paged_attention" if is_paged else "attention"
    return Cell(str(shape), op, arguments, sets[-1].is_right, shape.flops, shape.bytes * cache.itemsize // 2)


def beside_torch(bench: Bench, sets: list[Operands], is_paged: bool, peers: dict[str, Side]) -> None:
    cell = causal_cell(sets, is_paged)
    for name, side in peers.items():
        result = side[-1]()
        assert isinstance(result, torch.Tensor)
        sets[-1].out.copy_(result.transpose(1, 2))
        if not cell.is_right():
            print(f"{cell.name}: {name} is WRONG")
            bench.wrong += 1
    bench.measure(replace(cell, peers=peers))


def beside_sdpa(bench: Bench, shapes: list[Shape], is_paged: bool, is_standard: bool = True) -> None:
    for shape in shapes:
        sets = make_sets(shape)
        beside_torch(bench, sets, is_paged, sdpa_peers(sets, CUDNN if is_standard else EVERY_BACKEND))


def prefill(bench: Bench) -> None:
    shapes = [Shape(1, length, length) for length in (512, 2048, 8192)]
    beside_sdpa(
        bench, [*shapes, Shape(4, 2048, 2048, size=64), Shape(1, 4096, 4096, heads=16, size=256)], False
    )


def decode(bench: Bench) -> None:
    cells = [(1, 1024), (1, 8192), (1, 32768), (16, 4096), (64, 1024)]
    beside_sdpa(bench, [Shape(batch, 1, keys) for batch, keys in cells], True)


def sizes(bench: Bench) -> None:
    """Other head sizes, groups and windows, all paged."""
    for size, heads, kv_heads in [(64, 32, 8), (96, 32, 32), (128, 28, 4), (256, 16, 8), (512, 16, 2)]:
        cells = [(1, 1, 8192, 0), (32, 1, 4096, 0), (32, 1, 4096, 1024), (1, 4096, 4096, 0), (8, 512, 512, 0)]
        shapes = [
            Shape(batch, queries, keys, heads, kv_heads, size, window)
            for batch, queries, keys, window in cells
        ]
        beside_sdpa(bench, shapes, True, is_standard=False)


def fp8(bench: Bench) -> None:
    """e4m3 caches beside our own bf16 ones."""
    for shape in [Shape(1, 1, 8192), Shape(16, 1, 4096), Shape(1, 2048, 2048)]:
        sets = make_sets(shape)
        cell = causal_cell(sets, True, torch.float8_e4m3fn)
        bench.measure(replace(cell, peers={"bf16": bench.plan(cell.op, causal_cell(sets, True).sets)}))


def chunked(bench: Bench) -> None:
    """Prefill after a cached prefix."""
    shapes = [
        Shape(1, queries, cached + queries)
        for cached in (0, 4096, 16384)
        for queries in (16, 128, 512, 2048, 8192)
    ]
    compile_flex_ahead(shapes)
    for shape in [replace(shape, window=window) for window in (0, 1024) for shape in shapes]:
        sets = make_sets(shape)
        beside_torch(bench, sets, True, sdpa_peers(sets, EVERY_BACKEND) | {"flex": flex_peer(sets)})


def join(first: dict[str, object], second: dict[str, object]) -> dict[str, object]:
    """Two paged calls as one."""
    a, b = (
        {name: value for name, value in call.items() if isinstance(value, torch.Tensor)}
        for call in (first, second)
    )
    width = a["block_table"].shape[1]
    b["block_table"] = torch.nn.functional.pad(
        b["block_table"] + len(a["k_cache"]), (0, width - b["block_table"].shape[1])
    )
    b["q_offsets"] = b["q_offsets"][1:] + len(a["q"])
    return {name: torch.cat([a[name], b[name]]) for name in a}


def run_both(first: Plan, second: Plan) -> None:
    first()
    second()


def mixed_cell(bench: Bench, shapes: tuple[Shape, Shape]) -> Cell:
    parts = [[Operands(shape) for _ in range(2)] for shape in shapes]
    calls = [[operands.paged() for operands in sets] for sets in parts]
    joined = [join(*pair) for pair in zip(*calls, strict=True)]
    apart = zip(*(bench.plan("paged_attention", sets) for sets in calls), strict=True)

    def is_right() -> bool:
        out = joined[-1]["out"]
        assert isinstance(out, torch.Tensor)
        for sets, rows in zip(
            parts, out.split([shape.batch * shape.queries for shape in shapes]), strict=True
        ):
            sets[-1].out.copy_(rows.view_as(sets[-1].out))
        return all(sets[-1].is_right() for sets in parts)

    name = (
        f"{shapes[0].batch} x KV{shapes[0].keys} + Q{shapes[1].queries} KV{shapes[1].keys} D{shapes[0].size}"
    )
    flops, size = sum(shape.flops for shape in shapes), sum(shape.bytes for shape in shapes)
    return Cell(
        name,
        "paged_attention",
        joined,
        is_right,
        flops,
        size,
        {"two-calls": [partial(run_both, *pair) for pair in apart]},
    )


def mixed(bench: Bench) -> None:
    """Decodes and a prefill in one call, beside our two separate calls."""
    for shapes in [
        (Shape(63, 1, 4096), Shape(1, 2048, 2048)),
        (Shape(63, 1, 4096), Shape(1, 512, 4096)),
        (Shape(255, 1, 2048), Shape(1, 1024, 1024)),
        (Shape(63, 1, 4096, size=64), Shape(1, 2048, 2048, size=64)),
    ]:
        bench.measure(mixed_cell(bench, shapes))


def mla_cell(batch: int, keys: int, heads: int) -> Cell:
    latent, rope, size = 512, 64, 128
    sets: list[dict[str, object]] = []
    size_in_bytes = 2 * (batch * keys * (latent + rope) + 2 * latent * heads * size)
    for _ in range(count_sets(size_in_bytes)):
        q, q_rope, cache = (
            rand(batch, 1, heads, size),
            rand(batch, 1, heads, rope),
            rand(batch, keys, latent + rope),
        )
        w_uk, w_uv = (rand(latent, heads * size) * latent**-0.5 for _ in range(2))
        order = torch.randperm(batch * keys // PAGE, device="cuda", dtype=torch.int32)
        pages, out = scatter_pages(order, cache), torch.empty_like(q)
        sets.append(
            {"q": q, "q_rope": q_rope, "c": pages[..., :latent], "k_rope": pages[..., latent:], "out": out}
            | {"w_uk": View(w_uk, is_weights=True), "w_uv": View(w_uv, is_weights=True)}
            | {"block_table": order.view(batch, -1), "kv_lens": indices([keys] * batch)}
        )

    def is_right() -> bool:
        c, k_rope = cache[-1].float().split([latent, rope], -1)
        k, v = ((c @ weights.float()).view(keys, heads, size) for weights in (w_uk, w_uv))
        scores = torch.einsum("hd,khd->hk", q[-1, 0].float(), k) + q_rope[-1, 0].float() @ k_rope.T
        expected = torch.einsum("hk,khd->hd", (scores * (size + rope) ** -0.5).softmax(-1), v)
        return is_close(out[-1, 0], expected) and bool(out.isfinite().all())

    flops = 2.0 * batch * heads * keys * (2 * latent + rope)
    return Cell(f"MLA B{batch} H{heads} KV{keys}", "mla_decode", sets, is_right, flops, size_in_bytes)


def mla(bench: Bench) -> None:
    """The whole op, with both of its products."""
    for batch, keys, heads in [(64, 4096, 16), (1, 4096, 16), (64, 4096, 128)]:
        bench.measure(mla_cell(batch, keys, heads))


def sparse_cell(bench: Bench, block: int, causal: int) -> Cell:
    """Each block of queries gets its own keys and random others: a tenth of the blocks that it may see."""
    shape = Shape(1, 16384, 16384)
    sets, count = make_sets(shape), shape.keys // block
    own = torch.arange(count, device="cuda")
    visible = own + 1 if causal else torch.full_like(own, count)
    order = (
        torch.rand(shape.heads, count, count, device="cuda")
        + (own >= visible[:, None])
        - 2 * (own == own[:, None])
    )
    lengths = (visible / 10).round().clamp(min=1)
    lists = order.argsort(-1).masked_fill(own >= lengths[:, None], -1)[..., : int(lengths.max())]
    is_listed = (lists[..., None] == own).any(-2)
    dense = [operands.dense() | {"causal": causal} for operands in sets]
    arguments = [call | {"block_indices": lists[None].int(), "block": block} for call in dense]

    def is_right() -> bool:
        return sets[-1].is_right(
            lambda queries: is_listed[:, queries // block].repeat_interleave(block, -1), bool(causal)
        )

    density = float(lengths.sum() / visible.sum())
    name = f"S16384 block {block} {'causal ' if causal else ''}{density:.1%}"
    flops = shape.flops * density * (1 if causal else 2)
    return Cell(
        name,
        "block_sparse_attention",
        arguments,
        is_right,
        flops,
        shape.bytes,
        {"dense": bench.plan("attention", dense)},
    )


def sparse(bench: Bench) -> None:
    for block, causal in [(128, 0), (128, 1), (64, 0)]:
        bench.measure(sparse_cell(bench, block, causal))


def memory(bench: Bench) -> None:
    """The scratch that a call needs beside its operands, at ten times the length."""
    for shape in [Shape(1, 4096, 4096), Shape(1, 40960, 40960), Shape(16, 1, 4096), Shape(16, 1, 40960)]:
        plan = bench.kernels.plan("paged_attention", **Operands(shape).paged())
        print(f"{shape!s:36} operands {shape.bytes >> 10} KiB, scratch {plan.scratch_size >> 10} KiB")


GROUPS: dict[str, Callable[[Bench], None]] = {
    group.__name__: group for group in (prefill, decode, chunked, mixed, mla, sparse, sizes, fp8, memory)
}
