"""Tunes from nothing but the default rows of the last table in the chain, and holds the result against the
shipped tables."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

ROUNDS = 3
TARGET = 1.03


def write_poor_tables(shipped: Path, poor: Path) -> None:
    """Of `gemm`, only rows that ask about nothing but the dtype stay."""
    for name in ("portable.json", "cpu.json"):
        table = json.loads((shipped / name).read_text())
        table["rows"] = [
            row for row in table["rows"] if row["kernel"] != "gemm" or set(row.get("when", {})) <= {"dtype"}
        ]
        (poor / name).write_text(json.dumps(table))


def measure(kiln: Path, cells: list[str], tables: dict[str, list[str]]) -> dict[str, dict[str, float]]:
    """Each cell's median seconds with each choice of tables. They take turns."""
    samples: dict[str, dict[str, list[float]]] = {}
    for _ in range(ROUNDS):
        for name, options in tables.items():
            command = [str(kiln), "bench", *cells, *options, "--json"]
            for cell in json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)[
                "cells"
            ]:
                samples.setdefault(cell["cell"], {}).setdefault(name, []).append(cell["seconds"])
    return {
        cell: {name: statistics.median(each) for name, each in lists.items()}
        for cell, lists in samples.items()
    }


def report(times: dict[str, dict[str, float]]) -> None:
    print(f"\n{'shipped, us':>12} {'tuned, us':>12} {'ratio':>7}  cell")
    ratios = []
    for cell, seconds in times.items():
        ratios.append(seconds["tuned"] / seconds["shipped"])
        print(f"{seconds['shipped'] * 1e6:12.2f} {seconds['tuned'] * 1e6:12.2f} {ratios[-1]:7.3f}  {cell}")
    within = sum(ratio <= TARGET for ratio in ratios)
    print(
        f"Tuned over shipped time: geometric mean {statistics.geometric_mean(ratios):.3f}, "
        f"worst {max(ratios):.3f}; {within} of {len(ratios)} cells within {TARGET - 1:.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--budget", default="120")
    parser.add_argument("--preset", default="gemm")
    parser.add_argument("--keep", type=Path, help="a folder that gets the store and the tables")
    options = parser.parse_args()
    kiln, shipped = options.build / "client/cli/kiln", options.build / "configs/tables"
    cells = ["--preset", options.preset, "--device", options.device]
    with tempfile.TemporaryDirectory() as folder:
        poor = Path(folder)
        write_poor_tables(shipped, poor)
        places = ["--tables", folder, "--site", f"{folder}/site", "--store", f"{folder}/store.jsonl"]
        start = time.monotonic()
        subprocess.run([kiln, "tune", *cells, *places, "--budget", options.budget, "--apply"], check=True)
        print(f"Tuning took {time.monotonic() - start:.0f} s")
        if options.keep:
            shutil.copytree(poor, options.keep, dirs_exist_ok=True)
        report(
            measure(
                kiln,
                cells,
                {"shipped": ["--tables", str(shipped)], "tuned": [*places[:2], "--site-tables", places[3]]},
            )
        )


if __name__ == "__main__":
    main()
