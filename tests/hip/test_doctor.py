"""`kiln doctor`, on machines made of a folder and the stand-in, and on daemons in every state."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from amd_tools import need_target, run, stand_in
from private_daemon import KILN, private_daemon

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a client as another user")


class Report:
    def __init__(self, result):
        answer = json.loads(result.stdout)
        self.findings = answer["findings"]
        self.failed = [each["check"] for each in self.findings if each["verdict"] == "failed"]
        assert (result.returncode, answer["usable"]) == (int(bool(self.failed)), not self.failed)

    def __getitem__(self, check):
        return "\n".join(
            f"{each['verdict']}: {each['detail']}. {each['advice']}"
            for each in self.findings
            if each["check"] == check
        )


def doctor(*words, folder="no-daemon", kiln=KILN, variables=None, **settings):
    environment = stand_in(**settings) | {"KILN_SYSROOT": "machine", "KILN_SOCKET": str(folder)}
    return Report(run(kiln, "doctor", "--json", *words, environment=environment | (variables or {})))


def make(*paths, text=""):
    for path in map(Path("machine").joinpath, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def plug_in(vendor, kind="0x030000"):
    make(f"sys/bus/pci/devices/{kind}/vendor", text=vendor + "\n")
    make(f"sys/bus/pci/devices/{kind}/class", text=kind + "\n")


@pytest.fixture
def amd():
    make("dev/kfd", "dev/dri/renderD128")


@pytest.fixture(scope="module")
def daemon():
    with private_daemon("cpu") as running:
        yield running


def test_with_nothing_it_checks_the_cpu():
    plug_in("0x1002", kind="0x040300")  # sound
    report = doctor()
    assert report.failed == ["folder"]
    assert "no-daemon, named by $KILN_SOCKET: No such file or directory. Start kilnd" in report["folder"]
    assert report["hip"].startswith("note: this machine shows no AMD GPU")
    assert report.findings[-1]["check"] == "cpu computation"
    assert "kernels agree with the reference" in report["cpu computation"]


def test_a_healthy_daemon_is_left_as_it_was(daemon):
    def stats():
        return json.loads(daemon.kiln("status", "--json"))["stats"]

    before = stats()
    report = doctor("--socket", daemon.socket)
    assert report.failed == []
    assert report["folder"].startswith(f"ok: {daemon.socket}, named by --socket")
    assert report["llama.cpp plugin"].endswith("libggml-kiln.so. ")
    assert (report.findings[-1]["check"], report.findings[-1]["verdict"]) == ("computation", "ok")
    after = stats()
    assert (after["jobs_completed"] - before["jobs_completed"], after["weights_stored_bytes"]) == (1, 0)


def test_the_users_own_folder_and_the_text_form(daemon):
    Path("kiln").symlink_to(daemon.socket)
    environment = stand_in() | {"KILN_SYSROOT": "machine", "KILN_SOCKET": "", "XDG_RUNTIME_DIR": "."}
    result = run(KILN, "doctor", environment=environment | {"KILN_GGML_PLUGIN": "gone\x1b[2J"})
    lines = result.stdout.splitlines()
    assert (result.returncode, result.stderr) == (1, "kiln: system_error: 1 of the checks failed\n")
    assert lines[0] == "ok       folder              ./kiln, the user's own, since $KILN_SOCKET is not set"
    assert r"failed   llama.cpp plugin    KILN_GGML_PLUGIN is gone\x1b[2J: No such file" in result.stdout
    report = doctor("--device", "hip:0", folder="", variables={"XDG_RUNTIME_DIR": "empty"})
    assert report["folder"].startswith("failed: machine/run/kiln, the system's, since")


def test_a_daemon_that_is_stopped_or_gone(daemon):
    # With a GPU that fails at once, no time goes into checking the CPU.
    quickly = ("--device", "hip:0")
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.process.pid, os.WUNTRACED)
    try:
        report = doctor(*quickly, "--seconds", "4", folder=daemon.socket)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert f"failed: kilnd, pid {daemon.process.pid}, is stopped. Let it go on" in report["connection"]

    Path("left").mkdir()
    assert "there is no left/tenant.sock, so no daemon runs" in doctor(*quickly, folder="left")["socket"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as dead:
        dead.bind("left/tenant.sock")
    Path("left/kilnd.lock").write_text(f"{os.getpid()}\n")
    assert "left/tenant.sock is stale" in doctor(*quickly, folder="left")["socket"]
    shutil.copy(daemon.socket / "kilnd.lock", "left")
    assert "is starting or stopping" in doctor(*quickly, folder="left")["socket"]
    assert "is no folder" in doctor(*quickly, folder=daemon.socket / "tenant.sock")["folder"]
    assert "too long" in doctor(*quickly, folder="x" * 200)["folder"]


def test_a_daemon_that_is_hung_or_speaks_another_protocol():
    def refuse_greeting():
        for _ in range(2):
            with listener.accept()[0] as peer:
                if peer.recv(1024):
                    peer.send(b"\x83\xa6status\x0f\xa5error\xa1x\xa7message\xaaprotocol 9")

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind("tenant.sock")
        listener.listen()
        threading.Thread(target=refuse_greeting, daemon=True).start()
        assert "protocol 9. Install one release" in doctor("--device", "hip:0", folder=".")["connection"]
        assert "It may be hung" in doctor("--device", "hip:0", "--seconds", "4", folder=".")["connection"]


def test_the_reasons_of_a_degraded_daemon():
    with private_daemon("cpu") as first:
        variant = json.loads(first.kiln("status", "--json"))["device"]["variants"][0]["name"]
        first.process.terminate()
        first.process.wait()
        (first.socket / "variant-on-trial").write_text(variant + "\n")
        first.process = subprocess.Popen(first.process.args, stderr=subprocess.PIPE)
        next(line for line in first.process.stderr if b"ready" in line)
        report = doctor(folder=first.socket)
    assert report.failed == []
    assert f"is degraded. \nwarning: {variant} is disabled" in report["health"]


@needs_root
def test_permissions_name_the_group(daemon):
    machine = daemon.socket.parent / "machine"
    (machine / "dev").mkdir(parents=True)
    (machine / "dev/kfd").touch()
    (machine / "dev/kfd").chmod(0o660)
    os.chown(machine / "dev/kfd", 0, 70001)
    daemon.socket.parent.chmod(0o755)
    command = [KILN, "doctor", "--json", "--socket", daemon.socket]
    environment = os.environ | stand_in() | {"KILN_SYSROOT": str(machine)}
    try:
        result = subprocess.run(
            command, user=NOBODY, group=NOBODY, env=environment, capture_output=True, cwd="/"
        )
    except PermissionError:
        pytest.skip("another user cannot reach this build")
    report = Report(result)
    assert f"may not use {daemon.socket}, which belongs to root:root with mode 0700" in report["socket"]
    assert "root:70001 with mode 0660. Run `sudo usermod -aG 70001 " in report["hip nodes"]


@pytest.mark.parametrize(
    ("settings", "check", "words"),
    [
        ({}, "driver", "HIP 7.0.0 finds no AMD GPU"),
        (
            {"target": "gfx1151", "version": 50221153},
            "driver",
            "too old: kiln needs HIP 6 or 7. Install the HIP",
        ),
        ({"target": "gfx1030"}, "device", 'unknown AMD architecture "gfx1030"'),
    ],
)
@pytest.mark.usefixtures("amd")
def test_an_unusable_gpu_beside_a_daemon_on_the_cpu(daemon, settings, check, words):
    report = doctor(folder=daemon.socket, variables={"ROCR_VISIBLE_DEVICES": "7\x1b"}, **settings)
    assert report.failed == [f"hip:0 {check}", "device"]
    assert words in report[f"hip:0 {check}"]
    assert "although there is a GPU. Mend what failed above" in report["device"]
    assert r"warning: ROCR_VISIBLE_DEVICES='7\x1b' may hide" in report["hip variables"]


def test_cards_without_drivers():
    plug_in("0x1002", kind="0x120000")
    plug_in("0x10de")
    report = doctor()
    assert report.failed == ["folder", "cuda:0 driver", "hip nodes", "hip nodes", "hip:0 driver"]
    assert "there is no /dev/kfd. Load the module amdgpu" in report["hip nodes"]


@pytest.mark.usefixtures("amd")
def test_a_gpu_that_works_beside_a_daemon_on_the_cpu(daemon):
    report = doctor(folder=daemon.socket, target=need_target("gfx1151"))
    assert report.failed == ["device"]
    assert "If the CPU is meant" in report["device"]
    checks = [each["check"][6:] for each in report.findings if each["check"].startswith("hip:0")]
    assert checks == ["driver", "device", "kernels", "tables", "blas", "computation"]
    assert doctor("--device", "cpu", folder=daemon.socket, target="gfx1151").failed == []


@pytest.mark.usefixtures("amd")
def test_a_damaged_installation(tree):
    def examine(*words, **settings):
        return doctor("--device", "hip:0", *words, kiln=tree.kiln, target=tree.arch, **settings)

    tree.keep_only("gemm_fma", "gemm_finish")
    report = examine(fault_in="*")
    assert "rows name kernels that no code object has" in report["hip:0 tables"]
    assert report["hip:0 blas"].startswith(("note: ", "warning: "))
    assert "died of signal 6" in report["hip:0"]
    assert report["llama.cpp plugin"].startswith("warning: ")
    assert "no answer in 2 s" in examine("--seconds", "2", hold_while=".")["hip:0"]
    (tree.tables / "gfx1151.json").write_text("{")
    assert "gfx1151.json" in examine()["hip:0 tables"]
    tree.object("gemm_fma").write_text("damaged")
    assert examine()["hip:0 kernels"].startswith(f"failed: {tree.object('gemm_fma')}")
    tree.object("gemm_finish").unlink()
    assert "no kernels were built for" in examine()["hip:0 kernels"]


def test_misuse_exits_2():
    for words in ["hip:0"], ["--device", "hip"], ["--device", "hip:1x"]:
        assert run(KILN, "doctor", "--socket", "no-daemon", *words).returncode == 2
