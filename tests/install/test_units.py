"""The systemd units, as systemd-analyze reads them. No systemd runs them here."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from installed import need, option, output_of
from private_daemon import private_daemon

# Where each is installed, a name to check it under, and the most that it may leave exposed, out of 100.
UNITS = {
    "system": ("lib/systemd/system/kilnd.service", "kilnd.service", 20),
    "instance": ("lib/systemd/system/kilnd@.service", "kilnd@cuda:1.service", 20),
    "user": ("share/systemd/user/kilnd.service", "kilnd.service", 70),
}


@pytest.fixture(params=UNITS)
def kind(request):
    need("systemd-analyze")
    return request.param


@pytest.fixture
def unit(kind, prefix):
    """A copy whose programs exist."""
    installed = UNITS[kind][0]
    text = (prefix / installed).read_text().replace(f"={option('prefix')}/bin/", f"={prefix}/bin/")
    copy = Path(Path(installed).name).resolve()
    copy.write_text(text)
    return copy


def analyze(kind, *arguments, **environment):
    scope = "--user" if kind == "user" else "--system"
    environment |= dict.fromkeys(("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "TMPDIR"), str(Path.cwd()))
    command = ["systemd-analyze", scope, "--no-pager", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def verify(kind, unit, **environment):
    # Without --recursive-errors, a misspelt key is only a warning.
    return analyze(
        kind, "verify", "--recursive-errors=no", "--man=no", f"{unit}:{UNITS[kind][1]}", **environment
    )


def test_it_verifies_and_a_misspelt_one_does_not(kind, unit):
    result = verify(kind, unit)
    assert (result.returncode, result.stderr) == (0, "")
    unit.write_text(unit.read_text().replace("NoNewPrivileges", "NoNewPrivilege"))
    result = verify(kind, unit)
    assert (result.returncode, "NoNewPrivilege" in result.stderr) == (1, True)


def test_its_exposure_is_within_the_bound_and_a_bare_one_is_not(kind, unit):
    gate = ("security", "--offline=true", f"--threshold={UNITS[kind][2]}", unit)
    result = analyze(kind, *gate)
    assert result.returncode == 0, result.stdout + result.stderr
    unit.write_text(re.sub(r"(?m)^(Protect|Restrict|SystemCall).*", "", unit.read_text()))
    assert analyze(kind, *gate).returncode == 1


def test_the_daemon_takes_its_command_line_and_serves_the_folder_that_systemd_makes(kind, unit):
    loaded = verify(kind, unit, SYSTEMD_LOG_LEVEL="debug").stdout
    (folder,) = re.findall(r"\bRuntimeDirectory: (.*)", loaded)
    start, reload = (
        shlex.split(re.search(rf"-> {key}:\s+Command Line: (.*)", loaded)[1])
        for key in ("ExecStart", "ExecReload")
    )
    socket = f"{Path.cwd() if kind == 'user' else '/run'}/{folder}"
    assert folder == ("kiln-cuda:1" if kind == "instance" else "kiln")
    assert reload[1:] == ["reload", "--socket", socket]

    Path("empty.conf").touch()
    start[start.index("--config") + 1] = "empty.conf"
    settings = output_of(*start, "--check-config")
    assert f"\nsocket = {socket}\n" in settings
    assert f"\ndevice = {'cuda:1' if kind == 'instance' else 'auto'}\n" in settings


def test_the_sysusers_file_makes_all_that_the_units_name(prefix):
    need("systemd-sysusers")
    Path("etc").mkdir()
    made = subprocess.run(
        ["systemd-sysusers", f"--root={Path.cwd()}", "--dry-run", prefix / "lib/sysusers.d/kiln.conf"],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    named = dict(re.findall(r"(?m)^(\w+)=(.*)", (prefix / UNITS["system"][0]).read_text()))
    assert f"user '{named['User']}'" in made
    for group in [named["Group"], *named["SupplementaryGroups"].split()]:
        assert f"group '{group}'" in made


def system_calls(group):
    listed = re.findall(r"(?m)^ +(@?[\w-]+)$", output_of("systemd-analyze", "syscall-filter", group))
    return {call for name in listed for call in (system_calls(name) if name[0] == "@" else [name])}


def test_the_sandbox_allows_the_calls_that_the_daemon_makes(prefix):
    need("systemd-analyze", "strace")
    if subprocess.run(["strace", "-o", os.devnull, "true"]).returncode != 0:
        pytest.skip("strace may not trace here")
    Path("kiln").symlink_to(prefix / "bin/kiln")
    Path("kilnd").write_text(f'#!/bin/sh\nexec strace -Dfqq -o trace {prefix}/bin/kilnd "$@"\n')
    Path("kilnd").chmod(0o755)
    with private_daemon(installed=Path.cwd()) as daemon:
        daemon.kiln("bench", "gemm", "3x40x24", "--seconds", "0.001")
        daemon.kiln("reload")

    trace = Path("trace").read_text()
    calls = set(re.findall(r"(?m)^\d+ +(\w+)\(", trace))
    assert {"memfd_create", "bind"} <= calls
    for installed, _, _ in UNITS.values():
        named = dict(re.findall(r"(?m)^(\w+)=(.*)", (prefix / installed).read_text()))
        assert calls - system_calls(named["SystemCallFilter"]) == set()
        assert set(re.findall(r" socket\((\w+)", trace)) <= set(named["RestrictAddressFamilies"].split())
