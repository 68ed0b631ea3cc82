"""A daemon of one's own, and the `kiln` command pointed at it."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KILN_BUILD_DIR", ROOT / "build")).resolve()
KILN = BUILD / "client/cli/kiln"
DEVICE = os.environ.get("KILN_TEST_DEVICE", "cpu")
TIMEOUT_S = 300


@dataclass
class Daemon:
    socket: Path
    process: subprocess.Popen[bytes]

    def run(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        """Runs a program that finds this daemon through KILN_SOCKET."""
        environment = os.environ | {"KILN_SOCKET": str(self.socket)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_S)

    def kiln(self, *arguments: str) -> str:
        """Returns the output of a `kiln` command that must succeed."""
        result = self.run(KILN, *arguments)
        if result.returncode != 0 or result.stderr:
            raise RuntimeError(f"kiln {' '.join(arguments)} exited with {result.returncode}: {result.stderr}")
        return result.stdout


@contextmanager
def private_daemon(device: str = DEVICE, environment: dict[str, str] | None = None) -> Iterator[Daemon]:
    # Socket paths are short, so this stays out of pytest's deep folders.
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        socket, log = Path(folder, "socket"), Path(folder, "log")
        with log.open("wb") as stream:
            command = [str(BUILD / "server/kilnd"), "--socket", str(socket), "--device", device]
            daemon = Daemon(
                socket, subprocess.Popen(command, stderr=stream, env=os.environ | (environment or {}))
            )
        try:
            deadline = time.monotonic() + TIMEOUT_S
            while daemon.run(KILN, "status").returncode != 0:
                if daemon.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"kilnd did not become ready:\n{log.read_text()}")
                time.sleep(0.01)
            yield daemon
            daemon.process.terminate()
            if daemon.process.wait(TIMEOUT_S) != 0:
                raise RuntimeError(f"kilnd exited with {daemon.process.returncode}:\n{log.read_text()}")
        finally:
            daemon.process.kill()
            daemon.process.wait()
