"""Times recovery from a kernel that faults and from one that hangs, as a client sees it.

PYTHONPATH=client/python:tests/cli KILN_TEST_DEVICE=cuda:0 python3 tests/bench/recovery_bench.py
"""

import argparse
import os
import time

import kiln
import numpy as np
from private_daemon import BUILD, DEVICE, Daemon, private_daemon

ROGUES = {"fault": 4301, "hang": 4302}  # as in tests/system/rogue.h


def multiply(client: kiln.Client) -> None:
    x, w = np.random.default_rng(1).standard_normal((2, 8, 64), np.float32)
    out = client.shared((8, 8), "f32")
    client.run("linear", x=client.tensor(x), w=client.tensor(w), out=out)
    np.testing.assert_allclose(out.numpy(), x @ w.T, atol=1e-3)


def provoke(daemon: Daemon, rogue: str, held_mib: int) -> None:
    with kiln.connect(daemon.socket) as client:
        _held = client.device_buffer(held_mib << 20)
        multiply(client)
        client.device_buffer(ROGUES[rogue])
        started = time.perf_counter()
        try:
            multiply(client)
        except kiln.DeviceError as error:
            cause, failed = str(error), time.perf_counter()
        else:
            raise RuntimeError("the rogue kernel did no harm")
    with kiln.connect(daemon.socket, wait=60) as client:
        ready = time.perf_counter()
        multiply(client)
        served = time.perf_counter()
    times = (failed - started, ready - failed, served - failed)
    print(f"{rogue:6}", *(f"{seconds * 1e3:15.0f}" for seconds in times), "", cause, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--hang-ms", type=int, default=1000)
    parser.add_argument("--held-mib", type=int, default=64, help="device memory in use at the fault")
    options = parser.parse_args()
    os.environ.setdefault("KILN_LIBRARY", str(BUILD / "client/libkiln.so"))
    settings = f"[daemon]\nhang_ms = {options.hang_ms}\nrestart_limit = 1000\n"
    print(f"{DEVICE}, hang_ms = {options.hang_ms}, {options.held_mib} MiB in use; milliseconds from")
    print("kernel", *(f"{title:>15}" for title in ("launch to error", "error to ready", "error to result")))
    with private_daemon(settings=settings, program="tests/system/kilnd_rogue", restarts=True) as daemon:
        for rogue in list(ROGUES) * options.rounds:
            provoke(daemon, rogue, options.held_mib)


if __name__ == "__main__":
    main()
