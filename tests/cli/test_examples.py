import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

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


def test_gemm_example_builds_against_an_installation(daemon, tmp_path):
    options_file = BUILD / "meson-info/intro-buildoptions.json"
    if not options_file.exists() or not all(map(shutil.which, ["meson", "cc", "pkg-config"])):
        pytest.skip("installing needs meson, cc, pkg-config and the whole build folder")
    options = {option["name"]: option["value"] for option in json.loads(options_file.read_text())}
    stage = tmp_path / "stage"
    prefix = Path(f"{stage}{options['prefix']}")
    libraries = prefix / options["libdir"]
    subprocess.check_call(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", stage])

    staged = {"PKG_CONFIG_LIBDIR": str(libraries / "pkgconfig"), "PKG_CONFIG_SYSROOT_DIR": str(stage)}
    query = ["pkg-config", "--cflags", "--libs", "kiln"]
    flags = subprocess.check_output(query, env=os.environ | staged, text=True).split()
    if options["b_sanitize"] != "none":
        flags.append(f"-fsanitize={options['b_sanitize']}")
    subprocess.check_call(["cc", "-std=c11", "-Wall", "-Werror", ROOT / "client/examples/gemm.c", *flags])

    installed = ("env", f"LD_LIBRARY_PATH={libraries}")
    assert daemon.run(*installed, "./a.out").stdout == PRODUCT
    assert daemon.run(*installed, prefix / "bin/kiln", "status").returncode == 0

    settings = prefix / options["datadir"] / "kiln/kilnd.conf"
    checked = daemon.run(prefix / "bin/kilnd", "--config", settings, "--check-config")
    assert (checked.returncode, "slice_us = 2000" in checked.stdout) == (0, True), checked.stderr
    unit = "systemd/system/kilnd.service"
    assert (prefix / "lib" / unit).read_text() == (ROOT / "systemd/kilnd.service").read_text()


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
