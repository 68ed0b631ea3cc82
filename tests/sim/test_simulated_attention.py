"""The harness's attention sections on simulated AMD GPUs."""

import re
import subprocess

import pytest
from amd_tools import BUILT
from simulator import FULL, HARNESS, MODEL_TARGETS, simulated

UNITS = 4  # enough for sequences to be split
ONE_OF_EACH_WAVE = ["gfx942", "gfx1201"]


def harness(environment, *options):
    command = [HARNESS, "--device", "hip:0", "--time-limit", "600", *options]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def check(target, variants, every_case):
    options = ["--section", "attention*", "--variant", variants, *([] if every_case else ["--quick"])]
    result = harness(simulated(target, units=UNITS), *options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("target", sorted({*MODEL_TARGETS, *BUILT}))
def test_the_tables_choices_are_right(target):
    check(target, "table", FULL)


@pytest.mark.skipif(not FULL, reason="only ./run test --full forces wide kernels on narrow heads")
@pytest.mark.parametrize("target", MODEL_TARGETS)
def test_every_variant_is_right(target):
    check(target, "flash_*", target in ONE_OF_EACH_WAVE)


@pytest.mark.parametrize("target", MODEL_TARGETS)
def test_a_wrong_lane_layout_is_caught(target):
    options = ["--quick", "--section", "attention_cases", "--variant", "flash_64"]
    result = harness(simulated(target, wrong_layout=True), *options)
    assert result.returncode == 1
    assert re.search(r"^FAIL +\d+ right +[1-9]\d* wrong .* flash_64", result.stdout, re.MULTILINE)
