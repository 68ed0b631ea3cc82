"""Sends a model's weights through each scheme of `kiln quantize`, and multiplies by the results."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from private_daemon import Daemon
from quantized import SCHEMES, Array, relative_error, round_trip

ROW_COUNTS = (1, 100)
# How far a kernel may lie from the exact product of the dequantized values.
KERNEL_LIMIT = 1e-3
# The blocks in which these schemes quantize their activations too.
ACTIVATION_BLOCKS = {
    "int8-row": (1, 0),
    "fp8-tensor": (0, 0),
    "fp8-row": (1, 0),
    "fp8-block": (1, 128),
    "mxfp8": (1, 32),
    "mxfp4": (1, 32),
}


@dataclass
class Errors:
    weights: float  # of the dequantized weights, as `kiln quantize` reports it
    kernel: float  # of the product, against numpy on what numpy's own quantization gives


def activations(daemon: Daemon, scheme: str, x: Array, folder: Path) -> Iterator[tuple[list[str], Array]]:
    """The keys of each form of `a`, and its exact values."""
    np.save(folder / "x.npy", x)
    yield [f"a={folder}/x.npy@bf16"], x.astype(ml_dtypes.bfloat16).astype(np.float64)
    if block := ACTIVATION_BLOCKS.get(scheme):
        dtype, _, scale_dtype, _ = SCHEMES[scheme]
        text, scale = f"{block[0]},{block[1]}", "f32" if scale_dtype == np.float32 else "e8m0"
        outputs = [f"q={folder}/q.npy", f"scale={folder}/scale.npy"]
        daemon.kiln(
            "run",
            "quantize",
            f"x={folder}/x.npy",
            f"dtype={dtype}",
            f"block={text}",
            f"scale_dtype={scale}",
            *outputs,
        )
        keys = [f"a={folder}/q.npy@{dtype}", f"a_scale={folder}/scale.npy@{scale}", f"a_block={text}"]
        yield keys, round_trip(x, dtype, block, scale_dtype)


def try_scheme(
    daemon: Daemon, scheme: str, file: Path, matrices: dict[str, Array], folder: Path
) -> Iterator[Errors]:
    quantized = folder / "quantized.safetensors"
    report = json.loads(daemon.kiln("quantize", str(file), str(quantized), "--scheme", scheme, "--json"))
    for name, weights in matrices.items():
        exact, worst = round_trip(weights, *SCHEMES[scheme]), 0.0
        for rows in ROW_COUNTS:
            x = np.random.default_rng(rows).standard_normal((rows, weights.shape[1]), dtype=np.float32)
            for keys, a in activations(daemon, scheme, x, folder):
                daemon.kiln(
                    "run",
                    "gemm_quant",
                    *keys,
                    f"b={quantized}:{name}",
                    "out_dtype=f32",
                    f"out={folder}/y.npy",
                )
                worst = max(worst, relative_error(np.load(folder / "y.npy"), a @ exact.T))
        yield Errors(report["quantized"][name]["relative_error"], worst)


def report_schemes(outcomes: dict[str, list[Errors]]) -> bool:
    print(f"{'scheme':15}{'matrices':>9}{'median weight error':>21}{'worst':>8}{'worst kernel error':>20}")
    for scheme, each in outcomes.items():
        weights, kernel = [errors.weights for errors in each], max(errors.kernel for errors in each)
        print(f"{scheme:15}{len(each):9}{np.median(weights):21.2%}{max(weights):8.2%}{kernel:20.1e}")
    kernels = [errors.kernel for each in outcomes.values() for errors in each]
    failed = sum(error > KERNEL_LIMIT for error in kernels)
    print(f"{len(kernels) - failed} passed, {failed} failed (kernel error over {KERNEL_LIMIT:.0e})")
    return failed == 0
