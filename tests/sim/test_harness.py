"""The kernel harness on simulated AMD GPUs: a tenth of its cases, or with `./run test --full` all of them."""

import re
import subprocess

import pytest
from amd_tools import BUILT
from simulator import FULL, HARNESS, MODEL_TARGETS, simulated

# A simulated tile is slow however empty it is, so kernels for few rows get only a few tiles' worth of rows.
GROUPS = {
    "dot": ["--variant", "dot_*", "--most-rows", "24"],
    "skinny": ["--variant", "skinny_*", "--most-rows", "72"],
    "others": ["--variant", "!(dot_*|skinny_*|flash_*|table)"],
    "table": ["--variant", "table", "--most-weights", "2400000"],
}

# Other targets run the same simulated code as one of MODEL_TARGETS, under their own tables.
RUNS = [(target, group) for target in MODEL_TARGETS for group in GROUPS]
RUNS += [(target, "table") for target in BUILT if target not in MODEL_TARGETS]


@pytest.mark.parametrize(("target", "group"), RUNS)
def test_every_variant_is_right(target, group, record_property):
    command = [HARNESS, "--device", "hip:0", "--time-limit", "600", *GROUPS[group]]
    command += ["--section", "!(attention*)"]  # those are test_simulated_attention.py's
    result = subprocess.run(
        command if FULL else [*command, "--quick"], env=simulated(target), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    # The sections that need the table are another group's.
    for left_out in re.findall(r"^SKIP: (?!.*table is not)(.*)$", result.stdout, re.MULTILINE):
        record_property("left_out", left_out)
