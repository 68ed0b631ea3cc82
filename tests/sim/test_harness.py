"""The kernel harness on simulated AMD GPUs: a tenth of its cases, or with `./run test --full` all of them."""

import re
import subprocess

import pytest
from amd_tools import BUILT
from simulator import FULL, HARNESS, MODEL_TARGETS, simulated

GEMM_SECTIONS = "@(cases|field|live_rows|verification|chains|yields)"
# Attention's are test_simulated_attention.py's.
SECTIONS = "!(attention*)"
PLAIN = "fma_*|blas_*|elementwise*|rope*|norm_*|softmax_*|rows_*|pick*|route*|routing*|kv_append*|unblock*"

# A simulated tile is slow however empty it is, so kernels for few rows get only a few tiles' worth of rows.
GROUPS = {
    "dot": ["--variant", "dot_*", "--most-rows", "24", "--section", GEMM_SECTIONS],
    "skinny": ["--variant", "skinny_*", "--most-rows", "72", "--section", GEMM_SECTIONS],
    "plain": ["--variant", f"@({PLAIN})", "--section", SECTIONS],
    "others": ["--variant", f"!(dot_*|skinny_*|flash_*|table|{PLAIN})", "--section", SECTIONS],
    "table": ["--variant", "table", "--most-weights", "2400000", "--section", SECTIONS],
    "table's bits": ["--variant", "table", "--most-weights", "2400000", "--section", "?(quant_)invariance"],
}


def groups_of(target):
    """Other targets run the same simulated code as one of MODEL_TARGETS, under their own tables."""
    kernels = ["dot", "skinny", "plain", "others"] if target in MODEL_TARGETS else []
    if FULL:
        return [*kernels, "table"]
    if HARNESS.exists() and b"__asan_init" in HARNESS.read_bytes():  # no sanitizer reaches a kernel
        return ["table"]
    if target in ("gfx90a", "gfx950"):  # without matrix instructions, their tile header is gfx942's
        kernels.remove("plain")
    return [*kernels, "table" if target in ("gfx942", "gfx1151") else "table's bits"]


RUNS = [(target, group) for target in sorted({*MODEL_TARGETS, *BUILT}) for group in groups_of(target)]


@pytest.mark.parametrize(("target", "group"), RUNS)
def test_every_variant_is_right(target, group, record_property):
    command = [HARNESS, "--device", "hip:0", "--time-limit", "600", *GROUPS[group]]
    result = subprocess.run(
        command if FULL else [*command, "--quick"], env=simulated(target), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    # The sections that need the table are another group's.
    for left_out in re.findall(r"^SKIP: (?!.*table is not)(.*)$", result.stdout, re.MULTILINE):
        record_property("left_out", left_out)
