import os
import signal
from contextlib import contextmanager

import kiln
import numpy as np
import pytest
from private_daemon import BUILD, ROOT, private_daemon

os.environ.setdefault("KILN_LIBRARY", str(BUILD / "client/libkiln.so"))


@pytest.fixture(scope="session")
def daemon():
    with private_daemon() as running:
        yield running


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test works in its own folder, and nothing in it can fall back to a default socket."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KILN_SOCKET", "no-daemon")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "client/python"))


@pytest.fixture
def client(daemon):
    with kiln.connect(daemon.socket, timeout=120) as connected:
        yield connected


@pytest.fixture
def random():
    generator = np.random.default_rng(1)
    return lambda *shape: generator.standard_normal(shape, np.float32)


@pytest.fixture
def frozen(daemon):
    """Stops the daemon, so that a job stays unfinished for exactly as long as a test needs."""

    @contextmanager
    def freeze():
        daemon.process.send_signal(signal.SIGSTOP)
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            daemon.process.send_signal(signal.SIGCONT)

    return freeze
