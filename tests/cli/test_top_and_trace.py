import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest
from monitoring import LISTENING, eventually, port_of, run_as, scrape
from private_daemon import BUILD, KILN, TIMEOUT_S, private_daemon

LONG_NAME = "a-tenant-with-a-name-that-goes-on-and-on"
ENTER, LEAVE = b"\x1b[?1049h\x1b[?25l", b"\x1b[?25h\x1b[?1049l"


@pytest.fixture(scope="module")
def daemon():
    tenants = "".join(f"[tenant {name}]\n" for name in ("ann", "bob", LONG_NAME))
    with private_daemon(
        settings=f"{LISTENING}[dispatch]\nmerge_quorum = 3\nmerge_wait_us = 100000\n{tenants}"
    ) as running:
        yield running


@contextmanager
def started(daemon, *arguments, **streams):
    command = [KILN, "--socket", daemon.socket, *arguments]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command, env=environment, text=True, **(streams or {"stdout": subprocess.PIPE})
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_timeline_has_every_job_pass_and_reload(daemon):
    port = port_of(daemon)
    before = scrape(port)
    with started(daemon, "trace", "--seconds", "3600", "trace.json") as tracing:
        assert tracing.stdout.readline().startswith("Tracing")
        assert run_as(daemon, "ann", "gemm", "a=x.npy", "b=x.npy") == 0
        assert run_as(daemon, "bob", "gemm", "a=x.npy", "b=x.npy", "variant=none") == 1
        Path('m"\\\x1b').symlink_to(BUILD / "client/examples/merge")
        assert daemon.run('./m"\\\x1b', "3", "64", "50").returncode == 0
        daemon.kiln("bench", "gemm", "1x64x64", "--seconds", "0.01")
        daemon.kiln("reload")
        tracing.send_signal(signal.SIGINT)
        assert tracing.wait(TIMEOUT_S) == 0
    grown = {name: value - before.get(name, 0) for name, value in scrape(port).items()}
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    tracks = {
        name: [event for event in events if event["tid"] == tid and event["ph"] != "M"]
        for tid, name in names.items()
    }
    for track in tracks.values():
        slices = [event for event in track if event["ph"] == "X"]
        assert all(
            0 <= first["ts"] <= first["ts"] + first["dur"] < second["ts"]
            for first, second in pairwise(slices)
        )

    def track(start):
        (found,) = [events for name, events in tracks.items() if name.startswith(start)]
        return found

    queued, gemm = track("ann #")
    assert (queued["name"], gemm["name"], gemm["args"]["status"]) == ("queued", "gemm", "ok")
    assert queued["dur"] == pytest.approx(gemm["args"]["queued_us"], abs=0.002)
    assert [(event["name"], event["args"]["status"]) for event in track("bob #")] == [
        ("(refused)", "bad_variant")
    ]
    assert sum('(m"\\\\x1b, pid ' in name for name in tracks) >= 3
    device = track("device")
    assert (device[0]["name"][:5], device[0]["ts"], device[-1]["name"]) == ("ann #", gemm["ts"], "reload")

    jobs = [(names[event["tid"]], event["args"]) for event in events if "queued_us" in event.get("args", {})]
    assert len(jobs) == grown['kiln_jobs_total{result="ok"}'] + 1
    passes = {
        turn["args"]["pass"]: turn["args"]["members"] for turn in device if turn["name"].startswith("pass of")
    }
    members = {(number, member) for number, listed in passes.items() for member in listed}
    assert members == {(job["pass"], f"{name} job {job['job']}") for name, job in jobs if "pass" in job}
    assert (len(passes), len(members)) == (grown["kiln_pass_members_count"], grown["kiln_pass_members_sum"])
    assert len(members) > len(passes) > 0


def test_a_trace_that_is_killed_leaves_no_file_and_frees_the_daemon(daemon, refusal):
    with started(daemon, "trace", "--seconds", "3600", "first.json") as tracing:
        tracing.stdout.readline()
        assert "one at a time" in refusal("trace", "second.json")
    eventually(lambda: daemon.run(KILN, "trace", "--seconds", "0.001", "second.json").returncode == 0)
    assert [path.name for path in Path().iterdir()] == ["second.json"]
    assert "absent/t.json" in refusal("trace", "--seconds", "3600", "absent/t.json")
    assert "one file" in refusal("trace", status=2)


def test_intervals_add_up_to_the_jobs_that_ran(daemon):
    with started(daemon, "top", "--json", "--seconds", "0.05") as top:
        top.stdout.readline()
        for variant in ("", "", "variant=none"):
            run_as(daemon, "ann", "gemm", "a=x.npy", "b=x.npy", *variant.split())
        run_as(daemon, "bob", "relu", "x=x.npy")
        jobs = errors = 0
        timed = []
        for line in map(json.loads, top.stdout):
            rows = {row["name"]: row for row in line["tenants"]}
            if ann := rows.get("ann"):
                jobs += ann["jobs_per_s"] * line["seconds"]
                errors += ann["errors_per_s"] * line["seconds"]
                timed += [ann] if ann["run_p50_us"] else []
            if rows.get("bob", {}).get("jobs_per_s"):
                break
    assert (jobs, errors) == pytest.approx((3, 1), rel=1e-4)
    assert timed
    assert all(
        0 < row["run_p50_us"] < row["run_p99_us"] and 0 < row["queue_p50_us"] < row["queue_p99_us"]
        for row in timed
    )


def test_plain_output_is_whole(daemon):
    run_as(daemon, LONG_NAME, "relu", "x=x.npy")
    text = daemon.kiln("top", "--once", "--seconds", "0.01")
    assert text.startswith("ready   device 0% busy; 0 jobs/s")
    assert re.search(rf"^{LONG_NAME} +0% +0 +0( +-){{4}}", text, re.MULTILINE)
    assert "\x1b" not in text


@pytest.mark.parametrize("ending", ["q", signal.SIGINT, signal.SIGTERM])
def test_it_fits_a_terminal_and_restores_it(daemon, ending):
    for tenant in ("ann", "bob", LONG_NAME):
        run_as(daemon, tenant, "relu", "x=x.npy")
    ours, its = pty.openpty()
    usual = termios.tcgetattr(its)
    seen = b""

    def read_until(pattern):
        nonlocal seen
        while not (found := re.search(pattern, seen, re.DOTALL)):
            assert select.select([ours], [], [], TIMEOUT_S)[0]
            seen += os.read(ours, 4096)
        return found[0]

    fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 8, 50, 0, 0))
    with started(daemon, "top", stdin=its, stdout=its) as top:
        lines = re.sub(rb"\x1b\[\d?[HK]", b"", read_until(rb"\x1b\[H.*?and 3 more")).decode().split("\r\n")
        assert (len(lines), max(map(len, lines))) == (8, 50)
        assert lines[5].split() == ["TENANT", "USE", "JOBS/S", "ERR/S", "WAIT50", "WAIT99"]
        assert not termios.tcgetattr(its)[3] & termios.ECHO
        fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 30, 200, 0, 0))
        top.send_signal(signal.SIGWINCH)
        read_until(LONG_NAME.encode())
        os.write(ours, b"q") if ending == "q" else top.send_signal(ending)
        assert top.wait(TIMEOUT_S) == (0 if ending == "q" else -ending)
    read_until(re.escape(LEAVE) + b"$")
    assert seen.startswith(ENTER)
    assert termios.tcgetattr(its) == usual
    os.close(ours)
    os.close(its)
