"""Forked processes that each hold one tenant, and the window of time in which they are measured together."""

import gc
import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

TIMEOUT_S = 60
WARM_UP_S = 0.3


@dataclass(frozen=True)
class Window:
    start: float
    end: float

    @classmethod
    def after_warm_up(cls, seconds: float) -> "Window":
        start = time.monotonic() + WARM_UP_S
        return cls(start, start + seconds)


@dataclass(frozen=True)
class Timing:
    rate: float
    latencies: list[float]


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))


class Tenant:
    """Lives in a member's process."""

    def step(self) -> None:
        raise NotImplementedError

    def settle(self) -> None:
        """Waits for what `step` left running."""

    def repeat(self, window: Window, pause: float) -> Timing:
        """Steps from now until past the window. A step that crosses its edge counts in part."""
        ends, latencies = [time.monotonic()], []
        while ends[-1] < window.end:
            began = time.monotonic()
            self.step()
            ends.append(time.monotonic())
            if window.start <= ends[-1] and began < window.end:
                latencies.append(ends[-1] - began)
            if pause:
                time.sleep(pause)
        self.settle()
        before, after = np.interp([window.start, window.end], ends, range(len(ends)))
        return Timing(float(after - before) / (window.end - window.start), latencies)


def _serve(pipe: Connection, make: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    gc.disable()  # its pauses would be in the tail
    try:
        tenant = make()
        pipe.send((True, None))
        while True:
            method, arguments = pipe.recv()
            pipe.send((True, getattr(tenant, method)(*arguments)))
    except Exception:
        pipe.send((False, traceback.format_exc()))


class Member:
    def __init__(self, make: Callable[[], object]) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, make), daemon=True)
        self._process.start()
        theirs.close()
        self._task = "its start"

    def send(self, method: str, *arguments: object) -> None:
        self._task = method
        self._pipe.send((method, arguments))

    def receive(self) -> Any:
        if not self._pipe.poll(TIMEOUT_S):
            raise TimeoutError(f"a process did not finish {self._task} in {TIMEOUT_S} s")
        try:
            succeeded, answer = self._pipe.recv()
        except EOFError:
            self._process.join(TIMEOUT_S)
            raise RuntimeError(f"a process exited with {self._process.exitcode} in {self._task}") from None
        if not succeeded:
            raise RuntimeError(f"a process failed in {self._task}:\n{answer}")
        return answer

    def ask(self, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def kill(self) -> None:
        self._process.kill()

    def reap(self) -> None:
        self._process.join(TIMEOUT_S)
        self._pipe.close()


def start(stack: ExitStack, makers: Sequence[Callable[[], object]]) -> list[Member]:
    """The processes prepare side by side, and end with the stack."""
    members: list[Member] = []
    stack.callback(dismiss, members)
    members.extend(map(Member, makers))
    for member in members:
        member.receive()
    return members


def dismiss(members: Sequence[Member]) -> None:
    for member in members:
        member.kill()
    for member in members:
        member.reap()


def ask_all(members: Sequence[Member], method: str, *arguments: object) -> list[Any]:
    for member in members:
        member.send(method, *arguments)
    return [member.receive() for member in members]


@dataclass(frozen=True)
class Measurement:
    timings: list[Timing]
    before: Any
    after: Any

    @property
    def rate(self) -> float:
        return sum(timing.rate for timing in self.timings)


def measure(
    members: Sequence[Member],
    seconds: float,
    pausing: dict[Member, float] | None = None,
    observe: Callable[[], object] = lambda: None,
) -> Measurement:
    """`observe` is called at both edges of the window."""
    window, seen = Window.after_warm_up(seconds), []
    for member in members:
        member.send("repeat", window, (pausing or {}).get(member, 0))
    for edge in (window.start, window.end):
        sleep_until(edge)
        seen.append(observe())
    return Measurement([member.receive() for member in members], *seen)
