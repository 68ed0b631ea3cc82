"""Times the quantized, grouped and moe ops on an NVIDIA GPU beside torch, and checks every result."""

import argparse
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from bridge import BLOCKS, Kernels, Ratios, Refused, Side, View, count_sets, time_on_gpu
from quant.cells import Work, grouped, moe, product, quantize
from quant.schemes import BF16, FP8_BLOCKS, FP8_GROUPS, FP8_ROWS, INT4, INT8_ROWS, Scheme

Cell = tuple[str, str, Callable[[], Work]]
Setting = dict[str, str]

WEIGHTS = [(4096, 4096), (28672, 4096), (4096, 14336)]
GROUPS = [(128, 4, 1536, 2048), (8, 512, 4096, 4096)]
LLAMA_1B = [(512, 2048), (2048, 2048), (3072, 2048), (16384, 2048), (2048, 8192)]
PEER_TOLERANCE = 1e-2
SWEEP_HELP = """lines such as 'w4a16.*N28672 variant=hopper_stream_8 launch.warps_k=1,2,4': every
combination is also timed on the cells that the pattern finds"""


def products(family: str, a: Scheme, b: Scheme, rows: tuple[int, ...]) -> Iterator[Cell]:
    for (n, k), m in itertools.product(WEIGHTS, rows):
        yield family, f"M{m} N{n} K{k}", partial(product, a, b, m, n, k)


def groups(family: str, a: Scheme, b: Scheme) -> Iterator[Cell]:
    for g, m, n, k in GROUPS:
        yield family, f"G{g} M{m} N{n} K{k}", partial(grouped, a, b, g, m, n, k)


def standard_cells() -> Iterator[Cell]:
    yield from products("fp8-rowcol", FP8_ROWS, FP8_ROWS, (16, 128, 4096))
    yield from products("fp8-block", FP8_GROUPS, FP8_BLOCKS, (16, 128, 4096))
    yield from products("w4a16-g128", BF16, INT4, (1, 4, 16))
    yield from groups("grouped-bf16", BF16, BF16)
    for (name, scheme), tokens in itertools.product([("bf16", BF16), ("int4", INT4)], (1, 4, 8, 16, 32, 64)):
        yield f"moe-{name}", f"T{tokens}", partial(moe, scheme, tokens)
    for name, scheme in [
        ("fp8-rows", FP8_ROWS),
        ("fp8-groups", FP8_GROUPS),
        ("fp8-blocks", FP8_BLOCKS),
        ("int8-rows", INT8_ROWS),
        ("int4-g128", INT4),
    ]:
        yield "quantize", name, partial(quantize, scheme, 4096, 14336)


def other_cells() -> Iterator[Cell]:
    yield from products("w4a16-more", BF16, INT4, (2, 8, 12, 32, 64, 512))
    yield from products("w4a16-symmetric", BF16, Scheme("i4", (1, 128), torch.float16), (1, 16))
    yield from products("w4a16-g32", BF16, Scheme("u4", (1, 32), torch.float16, torch.uint8), (1, 16))
    yield from products(
        "w4a16-float-zeros", BF16, Scheme("u4", (1, 128), torch.float16, torch.float16), (1, 16)
    )
    yield from products("w4a16-e2m1", BF16, Scheme("e2m1", (1, 32), torch.bfloat16), (1, 16))
    yield from products("w8a16-int8", BF16, INT8_ROWS, (1, 16, 64))
    yield from products("w8a16-fp8", BF16, FP8_BLOCKS, (1, 16))
    yield from products("fp8-more", FP8_GROUPS, FP8_BLOCKS, (64, 256, 512, 1024))
    yield from groups("grouped-fp8", FP8_GROUPS, FP8_BLOCKS)
    yield from groups("grouped-int4", BF16, INT4)
    for name, scheme, tokens in [
        ("fp8", FP8_BLOCKS, 8),
        ("fp8", FP8_BLOCKS, 64),
        ("bf16", BF16, 512),
        ("bf16", BF16, 4096),
        ("int4", INT4, 512),
        ("int4", INT4, 4096),
    ]:
        yield "moe-more", f"{name} T{tokens}", partial(moe, scheme, tokens)


def block_cells() -> Iterator[Cell]:
    def cell(dtype: str, m: int, n: int, k: int, a: str = "bf16") -> Cell:
        return f"gguf-{dtype}", f"{a} M{m} N{n} K{k}", partial(product, Scheme(a), Scheme(dtype), m, n, k)

    for dtype in BLOCKS:
        is_common = dtype in ("q8_0", "q4_0", "q4_k", "q6_k")
        yield from (cell(dtype, m, 28672, 4096) for m in ((1, 8, 16, 64) if is_common else (1,)))
        yield cell(dtype, 512, 14336, 4096)
    for dtype, (n, k) in itertools.product(("q8_0", "q4_k"), LLAMA_1B):
        yield from (
            cell(dtype, m, n, k, a)
            for m, a in [(1, "f32"), (1, "bf16"), (8, "bf16"), (16, "bf16"), (32, "bf16")]
        )
    for dtype in ("q8_0", "q6_k"):
        yield cell(dtype, 1, 128256, 2048)
    for tokens in (1, 64):
        yield "gguf-mxfp4", f"moe T{tokens}", partial(moe, Scheme("mxfp4"), tokens)


def read_settings(sweep: list[str], title: str) -> Iterator[Setting]:
    for pattern, *choices in (line.split() for line in sweep if line.strip()):
        if re.search(pattern, title):
            values = dict(choice.split("=") for choice in choices)
            for combination in itertools.product(*(listed.split(",") for listed in values.values())):
                yield dict(zip(values, combination, strict=True))


def relative_error(result: torch.Tensor, expected: torch.Tensor) -> float:
    """That of the worst 16 rows, so that one wrong tile shows."""
    pairs = ((result.float() - expected).square().sum(1), expected.square().sum(1))
    errors, sizes = (
        torch.nn.functional.pad(rows, (0, -len(rows) % 16)).view(-1, 16).sum(1) for rows in pairs
    )
    return float((errors / sizes).sqrt().max())


def poison(work: Work) -> None:
    out = work.arguments.get("out", work.arguments.get("q"))
    tensor = out.tensor if isinstance(out, View) else out
    assert isinstance(tensor, torch.Tensor)
    tensor.view(torch.uint8).fill_(255)


def run_cell(
    kernels: Kernels, title: str, make: Callable[[], Work], sweep: list[str]
) -> tuple[float | None, bool]:
    """Returns the ratio of the table's choice to the peer, and whether every result was right."""
    works = [make()]
    works += [make() for _ in range(count_sets(works[0].bytes, 32) - 1)]
    first, expected = works[0], works[0].expected()
    sides: list[Side] = []
    lines = []
    for setting in [{}, *read_settings(sweep, title)]:
        try:
            plans = [kernels.plan(work.op, **work.arguments, **setting) for work in works]
        except Refused:
            if setting:
                continue
            raise
        poison(first)
        plans[0]()
        kernels.wait()
        sides.append(plans)
        knobs = [
            f"{name.removeprefix('launch.')}={value}" for name, value in setting.items() if name != "variant"
        ]
        lines.append((" ".join([plans[0].variant, *knobs]), relative_error(first.result(), expected)))
    peers = [work.peer for work in works if work.peer]
    is_right = not peers or relative_error(peers[0](), expected) <= PEER_TOLERANCE
    times = time_on_gpu([*sides, peers] if peers else sides)
    moved = sum(work.bytes for work in works) / len(works)
    for (variant, error), us in zip(lines, times, strict=False):
        versus = f"{times[-1]:.2f},{times[-1] / us:.2f}" if peers else ","
        verdict = "" if error <= first.tolerance else " WRONG"
        rates = f"{first.flops / us / 1e6:.0f},{moved / us / 1e6:.2f}"
        print(f"{title},{us:.2f},{versus},{rates},{error:.1e}{verdict},{variant}", flush=True)
    if not is_right:
        print(f"# {title}: torch's result is wrong")
    return times[-1] / times[0] if peers else None, is_right and all(
        error <= first.tolerance for _, error in lines
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--all", action="store_true", help="also cells that have no target")
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="the cells whose 'family,cell' it finds"
    )
    parser.add_argument("--sweep", type=Path, metavar="FILE", help=SWEEP_HELP)
    options = parser.parse_args()
    sweep = options.sweep.read_text(encoding="utf-8-sig").splitlines() if options.sweep else []
    kernels = Kernels(options.build, "cuda:0")
    torch.manual_seed(0)
    print(f"# {kernels.device_name}, torch {torch.__version__}")
    print("family,cell,us,torch_us,ratio,tflop_s,tb_s,error,variant")
    ratios: dict[str, Ratios] = defaultdict(Ratios)
    all_right = True
    for family, name, make in itertools.chain(
        standard_cells(), block_cells(), other_cells() if options.all else []
    ):
        if re.search(options.only, f"{family},{name}"):
            ratio, is_right = run_cell(kernels, f"{family},{name}", make, sweep)
            all_right &= is_right
            if ratio:
                ratios[family].append(ratio)
    for family, own in ratios.items():
        print(own.summary(family))
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
