import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from private_daemon import BUILD, ROOT


def test_a_wheel_carries_libkiln_and_the_command(daemon, monkeypatch):
    if b"__asan_init" in (BUILD / "server/kilnd").read_bytes():
        pytest.skip("pip builds the same wheel whatever this build's options")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", ROOT], check=True)
    (wheel,) = Path().glob("kiln-*-abi3-linux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "kiln/py.typed" in archive.namelist()
        assert not [name for name in archive.namelist() if name.endswith(".pyc")]
    subprocess.run([*pip, "install", "--no-deps", "--no-compile", "--target=site", wheel], check=True)
    monkeypatch.setenv("PYTHONPATH", "site")
    monkeypatch.delenv("KILN_LIBRARY")
    code = "import kiln; print(kiln.connect().query('health')['pid'], kiln.native.library().path)"
    assert (
        daemon.run(sys.executable, "-c", code).stdout
        == f"{daemon.process.pid} {Path.cwd()}/site/kiln/libkiln.so.0\n"
    )
    assert "neither a folder" in daemon.run("site/bin/kiln-generate", "./absent", "hi").stderr
