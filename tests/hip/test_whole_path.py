"""client -> kilnd --device hip:0 -> the stand-in -> the simulator -> a checked result."""

import json
import subprocess
import time
from contextlib import ExitStack
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pytest
from amd_tools import OBJECTS, need_target, run, stand_in
from private_daemon import BUILD, KILN, TIMEOUT_S, private_daemon

GEMM = ["run", "gemm", "a=a.npy", "b=b.npy", "out=out.npy"]


def hip_daemon(target, configuration=None, **settings):
    need_target(target.split(":")[0])
    return private_daemon("hip:0", stand_in(target=target, log="calls", **settings), settings=configuration)


def calls(name):
    return sum(line.split()[0] == name for line in Path("calls").read_text().splitlines())


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def multiply(daemon):
    """Checks a product against numpy, and returns how many copies it took."""
    generator = np.random.default_rng(1)
    a, b = (generator.standard_normal(shape).astype(np.float16) for shape in [(70, 100), (100, 50)])
    np.save("a.npy", a)
    np.save("b.npy", b)
    copies, launches = calls("copy"), calls("launch")
    daemon.kiln(*GEMM)
    np.testing.assert_allclose(np.load("out.npy"), a.astype(float) @ b.astype(float), rtol=1e-3, atol=1e-3)
    assert calls("launch") > launches
    return calls("copy") - copies


@pytest.mark.parametrize(("target", "units"), [("gfx942:sramecc+:xnack-", 3), ("gfx1151", 6)])
def test_a_discrete_gpu_stages(target, units):
    with hip_daemon(target, units=3) as daemon:
        device = json.loads(daemon.kiln("status", "--json"))["device"]
        assert (device["spec"], device["arch"], device["units"]) == ("hip:0", target.split(":")[0], units)
        assert not [variant for variant in device["variants"] if variant["state"] == "disabled"]
        assert multiply(daemon) == 2
    assert calls("register") == 0


@pytest.mark.skipif(not find_library("openblas"), reason="OpenBLAS is not installed")
def test_a_host_step_reads_and_writes_a_discrete_gpu():
    a, b = np.random.default_rng(1).standard_normal((2, 20, 20), np.float32)
    np.save("a.npy", a)
    np.save("b.npy", b)
    with hip_daemon("gfx1151") as daemon:
        daemon.kiln("run", "factorized_matmul", *GEMM[2:], "rank=3")
    u, s, vt = np.linalg.svd(a @ b)
    np.testing.assert_allclose(np.load("out.npy"), u[:, :3] * s[:3] @ vt[:3], atol=1e-3)


def test_more_keys_than_one_tile_may_take_are_refused_unless_a_window_hides_them():
    keys = np.zeros((1, 2**22 + 1, 1, 8), np.float16)
    keys[0, -1] = 3
    np.save("k.npy", keys)
    np.save("q.npy", keys[:, -1:])
    command = ["run", "attention", "q=q.npy", "k=k.npy", "v=k.npy", "causal=1", "out=out.npy"]
    with hip_daemon("gfx1151", integrated=1) as daemon:
        refusal = daemon.run(KILN, *command).stderr
        assert "a query could see 4194305 keys, and on a GPU the limit is 4194304" in refusal
        daemon.kiln(*command, "window=5")
    assert (np.load("out.npy") == 3).all()


def test_the_daemon_outlives_a_fault_and_a_hang():
    environment = stand_in(target=need_target("gfx1151"), log="calls", fault_in="*dot_8*", hold_while="hold")
    with private_daemon("hip:0", environment, settings="", restarts=True) as daemon:
        multiply(daemon)
        np.save("row.npy", np.ones((1, 100), np.float16))
        refusal = daemon.run(KILN, "run", "gemm", "a=row.npy", "b=b.npy", "out=c.npy", "variant=dot_8").stderr
        assert "the daemon crashed: SIGABRT" in refusal
        multiply(daemon)
        (daemon.socket.parent / "kilnd.conf").write_text("[daemon]\nhang_ms = 1000\n")
        daemon.kiln("reload")
        Path("hold").touch()
        refusal = daemon.run(KILN, *GEMM).stderr
        Path("hold").unlink()
        assert "a kernel hung" in refusal
        assert json.loads(daemon.kiln("status", "--json"))["health"]["restarts"] == 2


def test_an_apu_copies_nothing():
    with hip_daemon("gfx1151", integrated=1) as daemon:
        assert multiply(daemon) == 0
    assert calls("register") == calls("unregister") == 3


def test_an_apu_stages_what_it_cannot_register():
    with hip_daemon("gfx1151", integrated=1, refuse_register=1) as daemon:
        assert multiply(daemon) == 2


def test_a_busy_apu_is_not_stalled_to_unregister():
    with hip_daemon("gfx1151", integrated=1, hold_while="hold") as daemon:
        multiply(daemon)
        wait_until(lambda: calls("unregister") == 3)
        launches = calls("launch")
        Path("hold").touch()
        with subprocess.Popen([KILN, "--socket", daemon.socket, *GEMM]) as held:
            try:
                wait_until(lambda: calls("launch") > launches)
                assert "bad_variant" in daemon.run(KILN, *GEMM, "variant=none").stderr
                time.sleep(2.5)  # past the pause after which an idle daemon unregisters
                assert (calls("register"), calls("unregister"), calls("stall")) == (9, 3, 0)
            finally:
                Path("hold").unlink()
        assert held.returncode == 0
        wait_until(lambda: calls("unregister") == 9)


def test_a_bad_index_spares_the_tenant_behind_it():
    shapes = {"k": (2, 1, 8), "v": (2, 1, 8), "k_cache": (2, 2, 1, 8), "v_cache": (2, 2, 1, 8)}
    for name, shape in shapes.items():
        np.save(f"{name}.npy", np.full(shape, len(name), np.float16))
    append = ["run", "kv_append", *(f"{name}={name}.npy" for name in [*shapes, "slots"])]
    patient = (
        "[dispatch]\nslice_us = 60000000\n"  # or the held kernel is asked to yield, and nothing follows it
    )
    with hip_daemon("gfx942", patient, hold_while="hold") as daemon, ExitStack() as tenants:
        multiply(daemon)
        product = np.load("out.npy")
        Path("out.npy").unlink()
        np.save("slots.npy", np.array([-1, -1]))
        daemon.kiln(*append)  # so that no first trial meets the hold
        np.save("slots.npy", np.array([1, 4]))
        Path("hold").touch()
        started = []
        try:
            for command in (append, GEMM):
                launches = calls("launch")
                tenant = subprocess.Popen(
                    [KILN, "--socket", daemon.socket, *command], stderr=subprocess.PIPE, text=True
                )
                started.append(tenants.enter_context(tenant))
                wait_until(lambda launches=launches: calls("launch") > launches)
        finally:
            launches = calls("launch")
            Path("hold").unlink()
        messages = [tenant.communicate(timeout=TIMEOUT_S)[1] for tenant in started]
        assert messages == ["kiln: bad_index: kv_append: slots[1] is 4 but must be from -1 to 3\n", ""]
        assert calls("launch") > launches, "the product was queued again"
        np.testing.assert_array_equal(np.load("out.npy"), product)


def test_a_launch_is_saved_as_plain_files():
    with hip_daemon("gfx1151", save="saved", save_each=1):
        folder = Path("saved/tiled_64x64_f16.0")
    launch = json.loads((folder / "launch.json").read_text())
    assert (launch["kernel"], launch["arch"], launch["threads"]) == ("tiled_64x64_f16", "gfx1151", 256)
    assert (folder / "object.hsaco").read_bytes() == (OBJECTS / "gemm_tiled.gfx1151.hsaco").read_bytes()
    words = np.fromfile(folder / "arguments.bin", np.uint64).tolist()
    changed = 0
    for address, size in launch["memory"].items():
        before, after = ((folder / f"{address}.{moment}").read_bytes() for moment in ("before", "after"))
        assert len(before) == len(after) == size
        assert any(0 <= word - int(address, 16) < size for word in words)
        changed += before != after
    assert changed


def test_merged_runs_replay_as_graphs():
    settings = stand_in(target=need_target("gfx942"), log=Path("calls").absolute())
    selection = {"KILN_TEST_DEVICE": "hip:0", "CK_RUN_CASE": "merged_runs"}
    result = run(BUILD / "tests/system/system_tests", environment=settings | selection)
    assert result.returncode == 0, result.stdout + result.stderr
    assert calls("graph") > 0
