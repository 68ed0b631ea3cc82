"""kiln's side of each scenario, on a daemon of its own."""

import re
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import kiln
import numpy as np
from private_daemon import Daemon, private_daemon

from sharing import crew
from sharing.common import Figures, beside_hog, gpu_mib
from sharing.crew import Member, ask_all, measure
from sharing.tenants import (
    Connect,
    Decoder,
    Generator,
    Idlers,
    Multiplier,
    StepWeights,
    configuration,
    input_row,
)
from sharing.workload import CROWD, PROCESSES, Workload

# Rounding to bf16 after each of a step's 32 products comes to about 1%.
_MAX_ERROR = 0.03
_QUEUED_AHEAD = 8
_BURST_S = 0.01
_IDLERS_IN_A_PROCESS = 100  # within the usual limit on open files


@dataclass
class Setup:
    build: Path
    baseline: Path | None
    device: str
    workload: Workload
    seconds: float
    idle_mib: int | None  # None without an NVIDIA GPU

    @cached_property
    def weights(self) -> StepWeights:
        return StepWeights(self.workload)


class Scene:
    """A daemon and processes that end with the stack."""

    def __init__(self, setup: Setup, stack: ExitStack) -> None:
        self.setup, self.stack = setup, stack
        self.workload, self.seconds = setup.workload, setup.seconds
        self.daemon = self.start_daemon(setup.build, configuration(setup.workload))
        self.client = stack.enter_context(self.connect("t0")())

    def start_daemon(self, build: Path, settings: str | None = None) -> Daemon:
        daemon = private_daemon(self.setup.device, build=build, settings=settings, timeout=crew.TIMEOUT_S)
        return self.stack.enter_context(daemon)

    def connect(self, tenant: str, service_class: str = "normal") -> Connect:
        socket = self.daemon.socket
        return partial(
            kiln.connect, socket, tenant=tenant, service_class=service_class, timeout=crew.TIMEOUT_S
        )

    def stats(self) -> Any:
        return self.client.query("stats")

    def decoders(
        self, seeds: dict[int, int], service_class: str = "normal"
    ) -> tuple[list[Member], list[Any]]:
        """Takes the seed of each process's weights by its number. Also gives each one's result alone."""
        makers = [
            partial(Decoder, self.connect(f"t{number}", service_class), self.setup.weights, seed, number)
            for number, seed in seeds.items()
        ]
        members = crew.start(self.stack, makers)
        return members, [member.ask("run_alone") for member in members]

    def throughput(self, members: list[Member], seconds: float | None = None) -> Figures:
        measured = measure(members, seconds or self.seconds, observe=self.stats)
        return {"rate": measured.rate, "merge_size": merge_size(measured.before, measured.after)}

    def memory(self) -> Figures:
        idle = self.setup.idle_mib
        return {"mib": self.stats()["reserved_bytes"] >> 20 if idle is None else gpu_mib() - idle}

    def error_of(self, results: list[Any], seed: int, numbers: range) -> float:
        rows = np.concatenate([input_row(self.workload, number) for number in numbers])
        wanted = self.setup.weights.reference(seed, rows)
        error = np.max(
            np.linalg.norm(np.concatenate(results) - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
        )
        if not error <= _MAX_ERROR:
            raise RuntimeError(f"a step's result differs from numpy's by {error:.1%}")
        return float(error)


def merge_size(before: Any, after: Any) -> float:
    """Runs for each pass, where a solo run counts as a pass of one."""

    def counts(stats: Any) -> Any:
        merging = stats["merging"]
        in_passes = merging["merged_runs"] + merging["pass_sizes"][0]
        return np.array([stats["program_runs"], merging["passes"], in_passes])

    runs, passes, in_passes = counts(after) - counts(before)
    solo = max(0, runs - in_passes)
    return float((in_passes + solo) / max(1, passes + solo))


def decode(scene: Scene) -> Figures:
    first, results = scene.decoders({0: 0})
    one = scene.throughput(first) | scene.memory()
    others, more_results = scene.decoders(dict.fromkeys(range(1, PROCESSES), 0))
    many = scene.throughput(first + others) | scene.memory()
    return {"one": one, "many": many, "error": scene.error_of(results + more_results, 0, range(PROCESSES))}


def generate(scene: Scene) -> Figures:
    workload = scene.workload
    makers = [partial(Generator, scene.connect("t0"), workload, n) for n in range(workload.streams)]
    # They are one tenant, so the others attach by name what the first has uploaded.
    members = crew.start(scene.stack, makers[:1]) + crew.start(scene.stack, makers[1:])
    alone = [member.ask("digest_of_logits", 0) for member in members]
    before = scene.stats()
    together = ask_all(members, "digest_of_logits", time.monotonic() + 0.05)
    figures: Figures = {"checked_merge_size": merge_size(before, scene.stats())}
    if differing := sum(one != other for one, other in zip(alone, together, strict=True)):
        raise RuntimeError(f"the logits of {differing} of {len(members)} processes changed in company")
    measure(members, scene.seconds / 2)  # plans the stages
    figures["decoding"] = {"one": scene.throughput(members[:1]), "many": scene.throughput(members)}
    ask_all(members, "reread_prompts")
    figures["with_prompts"] = {"one": scene.throughput(members[:1]), "many": scene.throughput(members)}
    return figures


def distinct(scene: Scene) -> Figures:
    members, results = scene.decoders({number: number for number in range(PROCESSES)})
    figures = scene.throughput(members) | scene.memory()
    last = PROCESSES - 1
    return figures | {"error": scene.error_of(results[last:], last, range(last, PROCESSES))}


def hog(scene: Scene) -> Figures:
    (batch,) = crew.start(
        scene.stack, [partial(Multiplier, scene.connect("t1", "batch"), *scene.workload.hog)]
    )
    (interactive,), _ = scene.decoders({0: 0}, "interactive")
    return beside_hog(interactive, batch, scene.seconds)


def shares(scene: Scene) -> Figures:
    rivals = scene.workload.rivals
    connects = {weight: scene.connect(f"weight{weight}") for weight in rivals}
    makers = [partial(Multiplier, connects[weight], *rivals[weight], _QUEUED_AHEAD) for weight in rivals]
    members = crew.start(scene.stack, makers)
    watchers = [scene.stack.enter_context(connect()) for connect in connects.values()]

    def rates_alone() -> list[float]:
        return [measure([member], scene.seconds / 3).rate for member in members]

    earlier = rates_alone()
    measured = measure(
        members, 2 * scene.seconds, observe=lambda: [each.query("tenant")["device_ns"] for each in watchers]
    )
    counted = np.subtract(measured.after, measured.before)
    best_alone = np.maximum(earlier, rates_alone())  # other work on the machine can only lower a rate
    rates = [timing.rate for timing in measured.timings]
    rested = [
        member.ask("rested_rate", max(1, round(rate * _BURST_S)))
        for member, rate in zip(members, best_alone, strict=True)
    ]
    return {
        "weights": list(rivals),
        "counted": (counted / counted.sum()).tolist(),
        "rate_over_alone": np.divide(rates, best_alone).tolist(),
        "rate_over_rested": np.divide(rates, rested).tolist(),
    }


def _latency_us(daemon: Daemon) -> float:
    output = daemon.kiln("bench", "latency", "--seconds", "0.5")
    return float(re.findall(r"back to back +p50 +([\d.]+)", output)[0])


def _microseconds(row: str) -> float:
    """From whichever column of `kiln bench gemm` has more digits."""
    m, n, k, microseconds, _, gb_per_s = map(float, row.split()[1:7])
    return microseconds if microseconds > gb_per_s else 2 * (m * k + n * k + m * n) / gb_per_s / 1e3


def _single_ops(scene: Scene, daemon: Daemon) -> dict[str, float]:
    shapes = scene.workload.single_ops
    rows = daemon.kiln("bench", "gemm", *shapes, "--seconds", str(scene.seconds / 5)).splitlines()[2:]
    times = {shape: _microseconds(row) for shape, row in zip(shapes, rows, strict=True)}
    return {"latency": _latency_us(daemon), **times}


def alone(scene: Scene) -> Figures:
    """In µs, the latency of a tiny product and the time of each pipelined one. Two builds take turns."""
    daemons = {"now": scene.daemon}
    if scene.setup.baseline:
        daemons["baseline"] = scene.start_daemon(scene.setup.baseline)
    rounds = [
        {name: _single_ops(scene, daemon) for name, daemon in daemons.items()}
        for _ in range(3 if scene.setup.baseline else 1)
    ]
    return {
        name: {key: statistics.median(each[name][key] for each in rounds) for key in rounds[0][name]}
        for name in daemons
    }


def crowd(scene: Scene) -> Figures:
    before = _latency_us(scene.daemon)
    connects = [scene.connect(f"t{number}") for number in range(CROWD)]
    parts = [connects[at : at + _IDLERS_IN_A_PROCESS] for at in range(0, CROWD, _IDLERS_IN_A_PROCESS)]
    members = crew.start(scene.stack, [partial(Idlers, part) for part in parts])
    for member in members:
        member.send("stir", time.monotonic() + crew.TIMEOUT_S)
    among = _latency_us(scene.daemon)
    connections = scene.stats()["connections"]
    if connections < CROWD:
        raise RuntimeError(f"only {connections} of {CROWD} idle tenants stayed connected")
    crew.dismiss(members)
    return {"alone_us": (before + _latency_us(scene.daemon)) / 2, "among_us": among}


SCENARIOS = {each.__name__: each for each in (decode, generate, distinct, hog, shares, alone, crowd)}


def run(setup: Setup, name: str) -> Figures:
    with ExitStack() as stack:
        return SCENARIOS[name](Scene(setup, stack))
