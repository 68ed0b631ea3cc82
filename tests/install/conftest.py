import tempfile
from pathlib import Path

import pytest
from installed import need, option, output_of
from private_daemon import BUILD


@pytest.fixture(scope="session", autouse=True)
def _plain_build():
    if not (BUILD / "meson-info/intro-buildoptions.json").exists():
        pytest.skip("installing needs the whole build folder")
    if option("b_sanitize") not in ("none", "[]"):
        pytest.skip("a sanitized build is not for installing")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test works in its own folder, and no program in it can fall back to a default socket."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_SOCKET", "no-daemon")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


@pytest.fixture(scope="session")
def prefix():
    """What `meson install` gives, moved away from its prefix to where any user can read it."""
    need("meson")
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        Path(folder).chmod(0o755)
        output_of("meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", f"{folder}/stage")
        yield Path(f"{folder}/stage{option('prefix')}").rename(Path(folder, "moved").resolve())
