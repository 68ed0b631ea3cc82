"""Finding the runtime and the device, with the stand-in and with AMD's own library."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from amd_tools import BUILT, OBJECTS, need_target, run, stand_in
from private_daemon import BUILD, ROOT, private_daemon


def refusal(environment, device="hip:0"):
    result = run(BUILD / "server/kilnd", "--socket", "socket", "--device", device, environment=environment)
    assert result.returncode == 1, result.stderr
    return result.stderr


def device_of_auto(environment):
    with private_daemon("auto", environment) as daemon:
        return json.loads(daemon.kiln("status", "--json"))["device"]["spec"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "hip:0: HIP 7.0.0 finds no AMD GPU"),
        ({"target": "gfx1151", "version": 50221153}, "HIP 5.2.21153 is too old: kiln needs HIP 6 or 7"),
        ({"target": "gfx1030"}, 'unknown AMD architecture "gfx1030"; kiln knows gfx90a, gfx942, '),
        ({"target": "gfx1151", "wave": 64}, "its waves have 64 lanes, but the kernels for gfx1151 need 32"),
    ],
)
def test_an_unusable_device_is_explained_and_passed_over(settings, message):
    assert message in refusal(stand_in(**settings))
    assert device_of_auto(stand_in(**settings)) == "cpu"


@pytest.mark.skipif(Path("/opt/rocm").exists(), reason="this machine has a HIP runtime")
def test_a_damaged_runtime_is_not_called_absent():
    Path("libamdhip64.so.7").write_text("damaged")
    assert "libamdhip64.so.7 does not load: " in refusal({"LD_LIBRARY_PATH": str(Path.cwd())})


def test_a_missing_index_is_explained():
    assert "hip:1: no such device: HIP 7.0.0 finds 1" in refusal(stand_in(target="gfx1151"), "hip:1")


def test_auto_takes_an_amd_gpu():
    assert device_of_auto(stand_in(target=need_target("gfx1151"))) == "hip:0"


@pytest.fixture
def runtime():
    folder = Path(os.environ.get("KILN_HIP_RUNTIME", ROOT / ".hip/runtime/lib"))
    if not (folder / "libamdhip64.so.6").exists():
        pytest.skip("AMD's HIP 6 library is not here; ./run test fetches it if micromamba is installed")
    return folder


def test_the_real_library_has_every_symbol(runtime):
    wanted = set(re.findall(r"\bX\((hip\w+),", (ROOT / "kernels/gpu/hip_abi.h").read_text()))
    exported = re.findall(r" T (\w+)", run("nm", "-D", runtime / "libamdhip64.so.6").stdout)
    assert "hipModuleLaunchKernel" in wanted
    assert (wanted | {"hipGetErrorString"}) - set(exported) == set()


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU")
def test_the_real_library_without_a_gpu(runtime):
    # The runtime never frees what it allocates as it starts.
    environment = {
        "LD_LIBRARY_PATH": str(runtime),
        "CUDA_VISIBLE_DEVICES": "",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    assert re.search(r"hip:0: HIP 6\.\d+\.\d+ finds no AMD GPU", refusal(environment))
    assert device_of_auto(environment) == "cpu"


ASK_COMGR = """
import ctypes as c, sys
comgr, data, name = c.CDLL(sys.argv[1]), c.c_uint64(), c.create_string_buffer(256)
code, executable = open(sys.argv[2], "rb").read(), 8
assert comgr.amd_comgr_create_data(executable, c.byref(data)) == 0
assert comgr.amd_comgr_set_data(data, c.c_size_t(len(code)), code) == 0
assert comgr.amd_comgr_get_data_isa_name(data, c.byref(c.c_size_t(len(name))), name) == 0
print(name.value.decode())
"""


# The other targets are newer than HIP 6.3.
@pytest.mark.parametrize("arch", sorted({"gfx1151", *BUILT} - {"gfx950", "gfx1153", "gfx1250"}))
def test_the_real_runtime_identifies_our_objects(runtime, arch):
    path = OBJECTS / f"gemm_tiled.{need_target(arch)}.hsaco"
    result = run(sys.executable, "-c", ASK_COMGR, runtime / "libamd_comgr.so.2", path)
    assert result.stdout == f"amdgcn-amd-amdhsa--{arch}\n", result.stderr


@pytest.mark.parametrize(
    ("versions", "override", "targets"),
    [
        ([], "", ""),
        ([0, 110501], "", "gfx1151"),
        ([0, 90010, 90010, 120001], "", "gfx1201,gfx90a"),
        ([0, 110003], "11.0.0", "gfx1100"),
        ([0], "11.0.0", ""),
    ],
)
def test_the_demo_finds_local_targets_in_the_topology(versions, override, targets):
    for node, version in enumerate(versions):
        Path(f"nodes/{node}").mkdir(parents=True)
        Path(f"nodes/{node}/properties").write_text(
            f"simd_count 80\ngfx_target_version {version}\nvendor_id 4098\n"
        )
    script = 'set -euo pipefail; root=.; source "$0"; local_amd_targets nodes | sort -u | paste -sd,'
    result = run(
        "bash", "-c", script, ROOT / "scripts/setup.sh", environment={"HSA_OVERRIDE_GFX_VERSION": override}
    )
    assert (result.returncode, result.stdout.strip(), result.stderr) == (0, targets, "")
