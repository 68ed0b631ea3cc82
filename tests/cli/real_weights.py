"""Sends every weight matrix of a model through `kiln run`, and compares the results with numpy's."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from private_daemon import Daemon, private_daemon
from quantized import SCHEMES
from real_quantized import Errors, report_schemes, try_scheme
from safetensors import safe_open

DTYPES: dict[str, Any] = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}
ROW_COUNTS = (1, 7, 100)

# The most that f32 accumulation may lose, as a share of the sum of the terms' magnitudes.
ERROR_LIMIT = 2.0**-17


@dataclass(order=True)
class Outcome:
    error: float  # the worst element's, over the sum of its terms' magnitudes
    norm_error: float  # |out - exact| / |exact|, in the Frobenius norm
    tensor: str


def find_files(model: str) -> list[Path]:
    if Path(model).is_file() or model.lower().endswith(".safetensors"):
        return [Path(model)]
    if Path(model).is_dir():
        return sorted(Path(model).glob("*.safetensors"))
    from huggingface_hub import snapshot_download

    return sorted(Path(snapshot_download(model, allow_patterns="model*.safetensors")).glob("*.safetensors"))


def matrices(files: list[Path]) -> Iterator[tuple[Path, str, NDArray[Any]]]:
    for file in files:
        with safe_open(file, framework="numpy") as tensors:
            for name in tensors.keys():  # noqa: SIM118 (it is not a dict)
                part = tensors.get_slice(name)
                if len(part.get_shape()) == 2 and part.get_dtype() in ("F32", "BF16", "F16"):
                    yield file, name, tensors.get_tensor(name)


def try_matrix(
    daemon: Daemon, file: Path, name: str, weights: NDArray[Any], dtype: str, folder: Path
) -> Iterator[tuple[int, Outcome]]:
    w = weights.astype(DTYPES[dtype]).astype(np.float64)
    for rows in ROW_COUNTS:
        x = np.random.default_rng(rows).standard_normal((rows, w.shape[1]), dtype=np.float32)
        np.save(folder / "x.npy", x)
        operands = [f"x={folder}/x.npy@{dtype}", f"w={file}:{name}@{dtype}", f"out={folder}/y.npy"]
        daemon.kiln("run", "linear", *operands, "out_dtype=f32")
        rounded = x.astype(DTYPES[dtype]).astype(np.float64)
        exact, magnitude = rounded @ w.T, np.abs(rounded) @ np.abs(w).T
        difference = np.nan_to_num(np.abs(np.load(folder / "y.npy") - exact), nan=np.inf)
        error = (difference / np.maximum(magnitude, np.finfo(np.float32).tiny)).max(initial=0)
        norm_error = np.linalg.norm(difference) / (np.linalg.norm(exact) or 1)
        yield rows, Outcome(float(error), float(norm_error), name)


def report(outcomes: dict[tuple[str, int], list[Outcome]]) -> bool:
    print(f"{'dtype':6}{'rows':>5}{'matrices':>10}{'norm error':>12}{'element error':>15}  worst element in")
    for (dtype, rows), each in outcomes.items():
        worst, norm_error = max(each), max(outcome.norm_error for outcome in each)
        print(f"{dtype:6}{rows:5}{len(each):10}{norm_error:12.1e}{worst.error:15.1e}  {worst.tensor!r}")
    errors = [outcome.error for each in outcomes.values() for outcome in each]
    failed = sum(error > ERROR_LIMIT for error in errors)
    print("An element's error is relative to the sum of its terms' magnitudes.")
    print(f"{len(errors) - failed} passed, {failed} failed (element error over {ERROR_LIMIT:.1e})")
    return failed == 0


def check_dense(daemon: Daemon, files: list[Path], folder: Path) -> bool:
    outcomes: dict[tuple[str, int], list[Outcome]] = {}
    for file, name, weights in matrices(files):
        print(f"  {name!r} {weights.shape}", file=sys.stderr)
        for dtype in DTYPES:
            for rows, outcome in try_matrix(daemon, file, name, weights, dtype, folder):
                outcomes.setdefault((dtype, rows), []).append(outcome)
    return report(outcomes)


def check_quantized(daemon: Daemon, files: list[Path], folder: Path) -> bool:
    outcomes: dict[str, list[Errors]] = {}
    for file in files:
        weights = {name: matrix for _, name, matrix in matrices([file]) if matrix.size}
        for scheme in SCHEMES if weights else ():
            print(f"  {file.name!r} as {scheme}", file=sys.stderr)
            outcomes.setdefault(scheme, []).extend(try_scheme(daemon, scheme, file, weights, folder))
    return report_schemes(outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", required=True, help="a Hugging Face name, a .safetensors file, or a folder"
    )
    parser.add_argument(
        "--quantized", action="store_true", help="check each scheme of `kiln quantize` instead"
    )
    arguments = parser.parse_args()
    files = find_files(arguments.model)
    if next(matrices(files), None) is None:
        sys.exit(f"{arguments.model} has no f32, bf16 or f16 matrix in a .safetensors file")
    with private_daemon() as daemon, tempfile.TemporaryDirectory() as folder:
        device = json.loads(daemon.kiln("status", "--json"))["device"]
        print(
            f"{arguments.model} on {device['name']} ({device['arch']}), against numpy in float64", flush=True
        )
        check = check_quantized if arguments.quantized else check_dense
        return 0 if check(daemon, files, Path(folder)) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, RuntimeError) as cause:
        sys.exit(str(cause))
