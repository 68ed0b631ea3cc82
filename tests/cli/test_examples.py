import subprocess
import sys

import numpy as np
import pytest
from private_daemon import BUILD, ROOT, private_daemon
from safetensors.numpy import save_file

PRODUCT = "58 64\n139 154\n"


def test_gemm_example(daemon):
    result = daemon.run(BUILD / "client/examples/gemm")
    assert (result.returncode, result.stdout) == (0, PRODUCT), result.stderr


def test_program_example(daemon):
    result = daemon.run(BUILD / "client/examples/program")
    inputs = np.arange(8).reshape(4, 2)
    hidden = np.maximum(inputs @ np.array([[1, -1], [2, 1], [-3, 2]]).T, 0)
    scores = hidden @ np.array([4, 5, 6])
    wanted = [" ".join(map(str, scores[:rows])) for rows in (1, 4)]
    assert (result.returncode, result.stdout.splitlines()) == (0, wanted), result.stderr


def test_gemm_example_without_a_daemon():
    result = subprocess.run([BUILD / "client/examples/gemm"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("no_daemon: ")


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_tenant(daemon, dtype):
    result = daemon.run(BUILD / "client/examples/tenant", dtype, "5", "33", "70", "10")
    assert result.returncode == 0, result.stderr
    assert result.stdout.split()[2:6] == [dtype, "M=5", "N=33", "K=70"]
    assert result.stdout.endswith(" ok\n")


def test_merge_example():
    with private_daemon(settings="[dispatch]\nmerge_quorum = 3\nmerge_wait_us = 100000\n") as daemon:
        result = daemon.run(BUILD / "client/examples/merge", "3", "256", "100")
    assert result.returncode == 0, result.stderr
    assert "3 MiB uploaded, 1 MiB stored" in result.stdout
    assert "the same bits" in result.stdout


def test_merge_example_without_a_daemon():
    result = subprocess.run(
        [BUILD / "client/examples/merge", "3", "256", "100"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.endswith("merge: a process has failed\n")


def test_real_weights_script_on_a_local_file(daemon, random):
    save_file({"weight": random(40, 24), "bias": random(40)}, "m.safetensors")
    result = daemon.run(sys.executable, ROOT / "tests/cli/real_weights.py", "--model", "m.safetensors")
    assert result.returncode == 0, result.stderr
    assert "\n9 passed, 0 failed" in result.stdout


def test_real_weights_script_through_each_scheme(daemon, random):
    weight = random(12, 160)
    weight[3] = 0
    save_file({"weight": weight, "bias": random(40)}, "m.safetensors")
    script = ROOT / "tests/cli/real_weights.py"
    result = daemon.run(sys.executable, script, "--model", "m.safetensors", "--quantized")
    assert result.returncode == 0, result.stderr
    assert "\n18 passed, 0 failed" in result.stdout
