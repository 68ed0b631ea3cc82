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
    command: Path = KILN
    timeout: float = TIMEOUT_S

    def run(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        """Runs a program that finds this daemon through KILN_SOCKET."""
        environment = os.environ | {"KILN_SOCKET": str(self.socket)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=self.timeout)

    def kiln(self, *arguments: str) -> str:
        """Returns the output of a `kiln` command that must succeed."""
        result = self.run(self.command, *arguments)
        if result.returncode != 0 or result.stderr:
            raise RuntimeError(f"kiln {' '.join(arguments)} exited with {result.returncode}: {result.stderr}")
        return result.stdout


@contextmanager
def private_daemon(
    device: str = DEVICE,
    environment: dict[str, str] | None = None,
    *,
    build: Path = BUILD,
    installed: Path | None = None,
    settings: str | None = None,
    on_trial: str | None = None,
    timeout: float = TIMEOUT_S,
    program: str = "server/kilnd",
    restarts: bool = False,
) -> Iterator[Daemon]:
    """`settings` is the text of its configuration file. `installed` is a bin folder, in place of a build.

    Without `restarts`, it is a failure if the daemon restarts.
    """
    kilnd = installed / "kilnd" if installed else build / program
    kiln = installed / "kiln" if installed else build / "client/cli/kiln"
    # Socket paths are short, so this stays out of pytest's deep folders.
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        socket, log = Path(folder, "socket"), Path(folder, "log")
        command = [str(kilnd), "--socket", str(socket), "--device", device]
        if settings is not None:
            Path(folder, "kilnd.conf").write_text(settings)
            command += ["--config", str(Path(folder, "kilnd.conf"))]
        if on_trial:  # as if that variant had crashed an earlier daemon
            socket.mkdir(0o700)
            (socket / "variant-on-trial").write_text(on_trial)
        with log.open("wb") as stream:
            process = subprocess.Popen(command, stderr=stream, env=os.environ | (environment or {}))
        daemon = Daemon(socket, process, kiln, timeout)
        try:
            deadline = time.monotonic() + timeout
            while daemon.run(daemon.command, "status").returncode != 0:
                if daemon.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"kilnd did not become ready:\n{log.read_text()}")
                time.sleep(0.01)
            try:
                yield daemon
            except Exception as failure:
                failure.add_note(f"The daemon's log:\n{log.read_text()}")
                raise
            daemon.process.terminate()
            if daemon.process.wait(timeout) != 0:
                raise RuntimeError(f"kilnd exited with {daemon.process.returncode}:\n{log.read_text()}")
            if not restarts and "kilnd: restarting" in log.read_text():
                raise RuntimeError(f"kilnd restarted:\n{log.read_text()}")
        finally:
            daemon.process.kill()
            daemon.process.wait()
