"""einsum, gemm_multi and qkv_projection beside torch, on the CPU or an NVIDIA GPU."""

import operator
from functools import partial, reduce

import torch
from append_and_delta import Work, begin, measure
from bridge import Kernels, Ratios, View

COMMON_SPECS = [
    ("ij,jk->ik", {"i": 4096, "j": 4096, "k": 4096}),
    ("bij,bjk->bik", {"b": 64, "i": 512, "j": 512, "k": 512}),
    ("bsd,df->bsf", {"b": 8, "s": 512, "d": 1024, "f": 4096}),
    ("bhqd,bhkd->bhqk", {"b": 4, "h": 16, "q": 1024, "k": 1024, "d": 64}),
    ("bqhd,bkhd->bhqk", {"b": 4, "h": 16, "q": 1024, "k": 1024, "d": 128}),
    ("bhqk,bkhd->bqhd", {"b": 4, "h": 16, "q": 1024, "k": 1024, "d": 128}),
    ("bshd,hde->bse", {"b": 4, "s": 1024, "h": 32, "d": 128, "e": 4096}),
    ("ij,j->i", {"i": 8192, "j": 4096}),
    ("bi,bi->b", {"b": 4096, "i": 1024}),
    ("i,j->ij", {"i": 4096, "j": 4096}),
]
OTHER_SPECS = [
    ("bsd,hde->bhse", {"b": 4, "s": 1024, "d": 2048, "h": 16, "e": 128}),
    ("ecd,edf->ecf", {"e": 8, "c": 512, "d": 2048, "f": 2048}),
    ("bchw,oc->bohw", {"b": 32, "c": 256, "h": 28, "w": 28, "o": 512}),
    ("bsi,bsj->ij", {"b": 8, "s": 1024, "i": 2048, "j": 2048}),
    ("aibj,icjd->abcd", dict.fromkeys("abcdij", 48)),
    ("ij,ij->ij", {"i": 4096, "j": 4096}),
    ("i,i->", {"i": 1 << 22}),
]
LONGEST_ON_CPU = 256


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def moved(*tensors: torch.Tensor) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def einsum(kernels: Kernels, spec: str, sizes: dict[str, int]) -> Work:
    """torch's result may have any strides, and ours is dense."""
    a, b, out = (random(*(sizes[index] for index in term)) for term in spec.replace("->", ",").split(","))
    return Work(
        kernels.plan("einsum", spec=spec, a=a, b=b, out=out),
        partial(torch.einsum, spec, a, b),
        out,
        moved(a, b, out),
    )


def gemm_multi(kernels: Kernels, side: int, counts: tuple[int, int], d_shapes: list[tuple[int, ...]]) -> Work:
    depth, ops = side // 4, ["add", "mul"] * 2
    a, b = [random(side, depth) for _ in range(counts[0])], [random(depth, side) for _ in range(counts[1])]
    d, out = [random(*shape) for shape in d_shapes], random(side, side)
    terms = {f"{name}{i}": x for name, own in zip("abd", (a, b, d), strict=True) for i, x in enumerate(own)}

    def peer() -> torch.Tensor:
        result: torch.Tensor = reduce(operator.add, a) @ reduce(operator.add, b)
        for op, term in zip(ops, d, strict=False):
            result = getattr(operator, op)(result, term)
        return result

    plan = kernels.plan("gemm_multi", **terms, d_ops=",".join(ops[: len(d)]), out=out)
    return Work(plan, peer, out, moved(*terms.values(), out))


def qkv_projection(kernels: Kernels, rows: int, width: int, side_by_side: bool) -> Work:
    """The peer is one product, whose q, k and v are views. When ours lie apart, only v is checked."""
    sizes = [width, width // 4, width // 4]
    x, w, bias, out = (
        random(rows, width),
        random(width, sum(sizes)),
        random(sum(sizes)),
        random(rows, sum(sizes)),
    )
    q, k, v = (part if side_by_side else part.contiguous().clone() for part in out.split(sizes, 1))
    plan = kernels.plan(
        "qkv_projection", x=x, w=View(w, is_weights=True), bias=bias, kv_size=sizes[1], q=q, k=k, v=v
    )
    first = 0 if side_by_side else -sizes[2]
    return Work(
        plan, lambda: torch.addmm(bias, x, w)[:, first:], out if side_by_side else v, moved(x, w, out)
    )


def main() -> None:
    kernels, on_cpu = begin(__doc__, "a transformer's sizes")
    for title, specs in [("common einsum specs", COMMON_SPECS), ("other einsum specs", OTHER_SPECS)]:
        ratios = Ratios()
        for spec, sizes in specs:
            own = {index: min(size, LONGEST_ON_CPU) if on_cpu else size for index, size in sizes.items()}
            ratios.append(measure(spec, partial(einsum, kernels, spec, own), on_cpu))
        print(ratios.summary(title))
    side = 1024 if on_cpu else 4096
    forms: dict[str, tuple[tuple[int, int], list[tuple[int, ...]]]] = {
        "2 d's": ((1, 1), [(side, side)] * 2),
        "row and column d's": ((1, 1), [(side,), (side, 1)]),
        "4 d's": ((1, 1), [(side, side)] * 4),
        "2 a's, b's and d's": ((2, 2), [(side, side)] * 2),
    }
    for name, form in forms.items():
        measure(f"multi, {name}", partial(gemm_multi, kernels, side, *form), on_cpu)
    for rows in (1, 64, side // 2):
        for side_by_side in (True, False):
            name = f"qkv T={rows}, {'side by side' if side_by_side else 'apart'}"
            measure(name, partial(qkv_projection, kernels, rows, side, side_by_side), on_cpu)


if __name__ == "__main__":
    main()
