"""kiln's attention beside torch's, in bf16, in one process."""

import argparse
import sys
from pathlib import Path

import torch
from attention.cell import Bench
from attention.groups import GROUPS
from bridge import Kernels


def parse_params(text: str) -> dict[str, str]:
    return {name: value for name, _, value in (word.partition("=") for word in text.split())}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"some of {', '.join(GROUPS)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        type=parse_params,
        metavar="PARAMS",
        help="time these too where they fit: 'variant=hopper_attention_64x128 launch.chunk=512'",
    )
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {', '.join(sorted(unknown))}")
    kernels = Kernels(options.build, "cuda:0")
    print(f"# {kernels.device_name}, torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    print(f"# {'':34} {'kiln us':>9} {'peer us':>9} {'ratio':>6} TFLOP/s  TB/s")
    wrong = 0
    for name in options.groups or GROUPS:
        bench = Bench(kernels, options.also, options.rounds)
        GROUPS[name](bench)
        wrong += bench.wrong
        if bench.ratios:
            print(bench.ratios.summary(name))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
