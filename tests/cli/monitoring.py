"""What the tests of monitoring share: the manual's examples, the HTTP listener and Debian's tools."""

import http.client
import json
import os
import re
import shutil
import socket
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from private_daemon import KILN, ROOT, TIMEOUT_S, Daemon

MANUAL = ROOT / "docs/monitoring.md"
LISTENING = "[daemon]\nmetrics_listen = 0\n"


def tool(name: str) -> str:
    unpacked = Path(os.environ.get("KILN_MONITORS", ROOT / ".monitors"), "usr/bin")
    return shutil.which(name, path=f"{unpacked}:{os.environ['PATH']}") or pytest.skip(
        f"{name} is not installed"
    )


def example(language: str, holding: str) -> str:
    (block,) = [
        text
        for text in re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
        if holding in text
    ]
    return str(block)


def eventually(attempt: Callable[[], object]) -> object:
    """The first result that is true. The limit only ends a hang."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := attempt()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def port_of(daemon: Daemon) -> int:
    host, port = json.loads(daemon.kiln("status", "--json"))["health"]["metrics_address"].split(":")
    assert host == "127.0.0.1"
    return int(port)


def dial(port: int) -> socket.socket:
    return socket.create_connection(("127.0.0.1", port), timeout=TIMEOUT_S)


def get(port: int, path: str) -> tuple[int, str]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def scrape(port: int) -> dict[str, float]:
    status, text = get(port, "/metrics")
    assert status == 200
    return {name: float(value) for name, value in re.findall(r"^(kiln_.*) (\S+)$", text, re.MULTILINE)}


def run_as(daemon: Daemon, tenant: str, op: str, *operands: str) -> int:
    """One job on a connection of its own, with x.npy to hand. Gives the exit status."""
    np.save("x.npy", np.ones((4, 4), np.float32))
    return daemon.run("env", f"KILN_TENANT={tenant}", KILN, "run", op, *operands, "out=out.npy").returncode
