import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from private_daemon import BUILD, ROOT

PRODUCT = """
import kiln, numpy as np
a, b = np.arange(1, 7, dtype="f4").reshape(2, 3), np.arange(7, 13, dtype="f4").reshape(3, 2)
print(kiln.connect().run("gemm", a, b).numpy().tolist())
"""


def git_url():
    """A repository of the files as they are now, committed or not."""
    listing = ["git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, capture_output=True, text=True).stdout.split("\0")[:-1]
    if not names:
        pytest.skip("this is not a git checkout")
    git = ["git", "--git-dir", Path("kiln.git").resolve(), "-c", "user.name=test", "-c", "user.email="]
    subprocess.run([*git, "init", "--quiet", "--bare"], check=True)
    present = [name for name in names if (ROOT / name).exists()]
    subprocess.run([*git, "--work-tree=.", "add", "--", *present], cwd=ROOT, check=True)
    subprocess.run([*git, "--work-tree=.", "commit", "--quiet", "--message=All"], cwd=ROOT, check=True)
    return f"git+{Path('kiln.git').resolve().as_uri()}"


@pytest.mark.parametrize("source", ["git", "checkout"])
def test_a_wheel_carries_libkiln_and_the_command(daemon, monkeypatch, source):
    if source == "checkout" and not os.environ.get("KILN_TEST_FULL"):
        pytest.skip("the git URL builds the same wheel; `./run test --full` does both")
    if b"__asan_init" in (BUILD / "server/kilnd").read_bytes():
        pytest.skip("pip builds the same wheel whatever this build's options")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", git_url() if source == "git" else ROOT], check=True)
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
    product = daemon.run(sys.executable, "-c", PRODUCT)
    assert (product.returncode, product.stdout) == (0, "[[58.0, 64.0], [139.0, 154.0]]\n"), product.stderr
    assert "neither a folder" in daemon.run("site/bin/kiln-generate", "./absent", "hi").stderr
