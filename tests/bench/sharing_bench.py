"""Processes that share one device through kiln, beside torch processes that are time-sliced or under MPS."""

import argparse
import json
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import kiln
from models.random_model import TITLES
from private_daemon import private_daemon
from sharing import peers, scenarios
from sharing.common import Figures, SkippedError, gpu_mib
from sharing.crew import TIMEOUT_S
from sharing.report import print_report
from sharing.scenarios import SCENARIOS, Setup
from sharing.workload import ON_CPU, ON_GPU, PROCESSES

MAX_SECONDS = 20


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-peer", action="store_true", help="time only kiln")
    parser.add_argument(
        "--seconds", type=float, default=1, help="for a rate; tails and shares get twice as long"
    )
    parser.add_argument("--baseline", type=Path, metavar="BUILD", help="another build, for `alone`")
    parser.add_argument("--json", type=Path, metavar="FILE", help="for the results; BUILD/sharing.json")
    options = parser.parse_intermixed_args()
    for word in set(options.scenarios) - set(SCENARIOS):
        parser.error(f"{word!r} is not one of {', '.join(SCENARIOS)}")
    if not 0 < options.seconds <= MAX_SECONDS:
        parser.error(f"--seconds is {options.seconds}, but must be above 0 and at most {MAX_SECONDS}")
    for build in filter(None, (options.build, options.baseline)):
        if not (build / "server/kilnd").is_file():
            parser.error(f"{build} is no finished build: it lacks server/kilnd")
    options.json = options.json or options.build / "sharing.json"
    if not options.json.parent.is_dir():
        parser.error(f"--json needs the folder {options.json.parent}")
    return options


def prepare(options: argparse.Namespace) -> tuple[Setup, Figures]:
    with (
        private_daemon(options.device, build=options.build, timeout=TIMEOUT_S) as daemon,
        kiln.connect(daemon.socket, timeout=TIMEOUT_S) as client,
    ):
        device = client.query("device")
    spec = device["spec"]
    workload = ON_CPU if spec == "cpu" else ON_GPU
    idle_mib = gpu_mib() if spec.startswith("cuda") and shutil.which("nvidia-smi") else None
    results = {
        "device": spec,
        "name": device["name"],
        "seconds": options.seconds,
        "processes": PROCESSES,
        "step_bytes": workload.step_bytes,
        "model": TITLES[workload.model],
        "streams": workload.streams,
        "context": workload.context,
        "sides": {"kiln": {}},
        "skipped": [],
        "failed": [],
    }
    return Setup(options.build, options.baseline, spec, workload, options.seconds, idle_mib), results


def attempt(title: str, work: Callable[[], None], results: Figures, path: Path) -> None:
    started = time.monotonic()
    try:
        work()
        print(f"Measured {title} in {time.monotonic() - started:.1f} s", flush=True)
    except SkippedError as reason:
        results["skipped"].append(f"{title}: {reason}")
        print(f"Skipped {title}: {reason}", flush=True)
    except Exception:
        results["failed"].append(title)
        print(f"FAILED: {title}\n{traceback.format_exc()}", flush=True)
    path.write_text(json.dumps(results, indent=1) + "\n")


def main() -> int:
    options = parse_options()
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that MPS and the daemon are shut down
        signal.signal(number, signal.default_int_handler)
    setup, results = prepare(options)
    wanted = [name for name in SCENARIOS if name in (options.scenarios or SCENARIOS)]

    def ours(name: str) -> None:
        results["sides"]["kiln"][name] = scenarios.run(setup, name)

    def theirs(side: str) -> None:
        if reason := peers.why_not(setup):
            raise SkippedError(reason)
        peers.run(setup, side, wanted, results["sides"].setdefault(side, {}))

    try:
        for name in wanted:
            attempt(name, partial(ours, name), results, options.json)
        if not options.no_peer and peers.SCENARIOS.intersection(wanted):
            for side in peers.SIDES:
                attempt(f"the {side} peers", partial(theirs, side), results, options.json)
    except KeyboardInterrupt:
        results["failed"].append("the rest, which was interrupted")
    print_report(results)
    print(f"\nSaved in {options.json}")
    for title in results["failed"]:
        print(f"FAILED: {title}")
    return 1 if results["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
