"""Site tables, `kiln reload`, `kiln explain` and the shapes that a daemon has seen."""

import grp
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from private_daemon import KILN, private_daemon

CELL = ["linear", "x=70x64@f32", "w=40x64@f32"]
ROW = {"kernel": "gemm", "when": {"n": [40, 40]}, "variant": "packed_generic", "source": "derived"}


class Site:
    def __init__(self, daemon, folder):
        self.daemon = daemon
        self.arch = self.json("status")["device"]["arch"]
        self.path = folder / f"{self.arch}.json"

    def json(self, *arguments):
        return json.loads(self.daemon.kiln(*arguments, "--json"))

    def write(self, *rows, version=1):
        self.path.write_text(json.dumps({"format": version, "arch": self.arch, "rows": rows}))

    def row(self):
        return self.json("explain", *CELL)["steps"][0]["row"]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with private_daemon("cpu", settings=f"[device]\nsite_tables = {folder}\n") as daemon:
        yield Site(daemon, folder)


@pytest.fixture
def site(running):
    yield running
    running.path.unlink(missing_ok=True)
    running.daemon.kiln("reload")


def test_a_reload_brings_the_site_table_first_and_explain_names_the_kernel_that_runs(site, random):
    x, w = random(70, 64), random(40, 64)
    np.save("x.npy", x)
    np.save("w.npy", w)
    variants = []
    for rows in ([], [ROW]):
        site.write(*rows)
        assert site.json("reload")["site_rows"] == len(rows)
        row = site.row()
        before = site.json("status")["stats"]["variants"][row["variant"]]
        site.daemon.kiln("run", "linear", "x=x.npy", "w=w.npy", "out=y.npy")
        np.testing.assert_allclose(np.load("y.npy"), x @ w.T, atol=1e-4)
        assert site.json("status")["stats"]["variants"][row["variant"]] == before + 1
        variants.append(row["variant"])
    assert variants[0] != variants[1] == "packed_generic"
    assert (row["file"], row["number"], row["site"], row["when"]) == (str(site.path), 1, True, ROW["when"])


def test_sighup_reloads(site):
    site.write(ROW)
    site.daemon.process.send_signal(signal.SIGHUP)
    deadline = time.monotonic() + 60
    while not site.row()["site"]:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("rows", "version", "cause"),
    [
        ([ROW, ROW | {"when": {"n": [9, 1]}}], 1, 'row 2: "n" is [9, 1], which is empty'),
        ([ROW | {"launch": {"speed": 11}}], 1, "row 1: "),
        ([ROW], 2, "format"),
    ],
)
def test_a_bad_table_is_refused_and_the_old_one_stays(site, rows, version, cause):
    site.write(ROW | {"when": {"n": [39, None]}})
    site.daemon.kiln("reload")
    site.write(*rows, version=version)
    result = site.daemon.run(KILN, "reload")
    assert result.returncode == 1
    assert f"bad_file: {site.path}: " in result.stderr
    assert cause in result.stderr
    assert site.row()["when"] == {"n": [39, None]}


def test_a_restart_survives_a_spoilt_site_table(tmp_path):
    with private_daemon("cpu", settings=f"[device]\nsite_tables = {tmp_path}\n", restarts=True) as daemon:
        site = Site(daemon, tmp_path)
        site.write(ROW, ROW | {"when": {"n": [9, 1]}})
        daemon.process.send_signal(signal.SIGSEGV)
        deadline = time.monotonic() + daemon.timeout
        while '"restarts": 0' in (status := daemon.run(KILN, "status", "--json")).stdout or status.returncode:
            assert daemon.process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert not site.row()["site"]
        site.write(ROW)
        daemon.kiln("reload")
        assert site.row()["site"]


def test_explain_says_why_earlier_rows_do_not_serve(site):
    declines = ROW | {"variant": "stream_generic", "when": {"dtype": ["f32", "f16"]}}
    site.write(
        ROW | {"when": {"k": [1, 2]}}, declines, ROW | {"source": "measured", "measured_on": "a\x1b[2Jb"}
    )
    site.daemon.kiln("reload")
    text = site.daemon.kiln("explain", "linear", "x=300x64@f32", "w=40x64@f32")
    assert "m=300 n=40 k=64" in text
    assert f"row 3 of {site.path}, measured on a" in text
    assert "asks n=40..40" in text
    assert "other keys: 1; rows whose variant declines: 1" in text
    assert f"stream_generic, in row 2 of {site.path}: " in text
    assert "\x1b" not in text


def test_explain_has_each_step_of_an_op(site):
    cell = ["moe", "x=2x64@bf16", "router_logits=2x4@f32", "w_gate_up=4x32x64@bf16", "w_down=4x64x16@bf16"]
    steps = site.json("explain", *cell, "top_k=2")["steps"]
    assert [step["kernel"] for step in steps] == ["routing", "quant_gemm", "quant_gemm", "routing"]


def test_explain_has_the_kernels_on_both_sides_of_a_host_step(site):
    steps = site.json("explain", "factorized_matmul", "a=8x64@f32", "b=64x8@f32", "rank=2")["steps"]
    assert [step["kernel"] for step in steps] == ["gemm", "gemm"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["linear", "x=3x64@f32", "w=40x65@f32"], "inner sizes 64 and 65 differ"),
        (["linear", "x=3by64@f32", "w=40x64@f32"], "3by64"),
        ([*CELL, "variant=packed_generic"], "override the table"),
        (["x" * 9000], "the limit is 8191"),
    ],
)
def test_explain_refuses_a_bad_cell(site, words, cause):
    result = site.daemon.run(KILN, "explain", *words)
    assert result.returncode != 0
    assert cause in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a client as another user")
def test_another_user_may_explain_but_not_reload():
    group = grp.getgrgid(65534)
    with private_daemon("cpu", settings=f"[daemon]\ngroup = {group.gr_name}\n") as daemon:
        daemon.socket.parent.chmod(0o755)

        def as_another(*words):
            command = [KILN, "--socket", daemon.socket, *words]
            return subprocess.run(
                command, user=65534, group=group.gr_gid, capture_output=True, text=True, cwd=Path("/")
            )

        try:
            explained = as_another("explain", *CELL)
        except PermissionError:
            pytest.skip("another user cannot reach this build")
        assert explained.returncode == 0, explained.stderr
        assert "permission_denied" in as_another("reload").stderr
