"""The processes of kiln's side."""

import hashlib
import random
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache

import kiln
import numpy as np
from kiln.dtypes import Array
from kiln.generate import Stream
from models.random_model import PERIOD, Noise, load_random, random_prompt

from sharing.crew import Tenant, sleep_until
from sharing.workload import CROWD, Workload

Connect = Callable[[], kiln.Client]

_BURSTS, _REST_S = 7, 0.06
_BF16 = kiln.numpy_dtype("bf16")
_CHECKED_TOKENS = 16
_CROWD_PERIOD_S = 5


class StepWeights:
    """Any number of sets of a decode step's matrices, as windows on noise that forked processes inherit."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._noise = Noise(0, max(n * k for n, k in workload.layer), 0, workload.deviation)
        self._noise.fileno()

    def _starts(self, seed: int) -> list[int]:
        return random.Random(seed).sample(range(PERIOD), len(self.workload.matrices))

    def upload(self, client: kiln.Client, seed: int) -> list[kiln.Tensor]:
        shapes, extents, offset = self.workload.matrices, [], 0
        for start, (n, k) in zip(self._starts(seed), shapes, strict=True):
            extents.append(kiln.Extent(self._noise, 2 * start, offset, 2 * n * k))
            offset += 2 * n * k
        buffer = client.upload(extents)
        return [buffer.view(shape, "bf16", at.offset) for shape, at in zip(shapes, extents, strict=True)]

    def reference(self, seed: int, x: Array) -> Array:
        """The step in numpy, with no rounding to bf16."""
        shapes = self.workload.matrices
        used_rows = [k for _, k in shapes[1:]] + [shapes[-1][0]]
        for start, (_, k), n in zip(self._starts(seed), shapes, used_rows, strict=True):
            x = x @ _widened(self._noise)[start : start + n * k].reshape(n, k).T
        return x


@cache
def _widened(noise: Noise) -> Array:
    with open(f"/proc/self/fd/{noise.fileno()}", "rb") as file:
        return np.fromfile(file, _BF16).astype(np.float32)


def input_row(workload: Workload, number: int) -> Array:
    values = np.random.default_rng(number).standard_normal((1, workload.width), np.float32)
    return values.astype(_BF16).astype(np.float32)


class Decoder(Tenant):
    """Uploads a set of weights, and compares every step's result with that of its last `run_alone`."""

    def __init__(self, connect: Connect, weights: StepWeights, seed: int, number: int) -> None:
        client, workload = connect(), weights.workload
        *inner, last = weights.upload(client, seed)
        x = client.tensor(input_row(workload, number), "bf16").rows()
        out = client.shared((1, last.shape[0]), "bf16")
        with client.program(1) as self._program:
            for w in inner:
                x = self._program.add("linear", x[:, : w.shape[1]], w)
            self._program.add("linear", x[:, : last.shape[1]], last, out=out.rows())
        self._out = out.numpy().view(np.uint16)
        self._alone = b""

    def run_alone(self) -> Array:
        self._program.run()
        self._alone = self._out.tobytes()
        return self._out.view(_BF16).astype(np.float32)

    def step(self) -> None:
        self._out.fill(0)
        self._program.run()
        if self._out.tobytes() != self._alone:
            raise RuntimeError("a step's result differs from its result alone")


class Multiplier(Tenant):
    """A step is `count` cubic products. `ahead` further steps are kept queued."""

    def __init__(self, connect: Connect, size: int, count: int, ahead: int = 0) -> None:
        client, noise = connect(), np.random.default_rng(size).standard_normal(1 << 20, np.float32)
        x, w = (client.weights(np.resize(noise[skip:].astype(_BF16), (size, size))) for skip in (3, 5))
        out = client.device((size, size), "bf16")
        with client.program() as self._program:
            for _ in range(count):
                self._program.add("linear", x, w, out=out)
        self._program.run()
        self._ahead = ahead
        self._queued: deque[kiln.Job] = deque()

    def step(self) -> None:
        while len(self._queued) <= self._ahead:
            self._queued.append(self._program.submit())
        self._queued.popleft().wait()

    def settle(self) -> None:
        while self._queued:
            self._queued.popleft().wait()

    def rested_rate(self, steps: int) -> float:
        """Steps a second in short bursts, between which the device's power limit lets its clock recover."""
        times = []
        for _ in range(_BURSTS):
            time.sleep(_REST_S)
            began = time.monotonic()
            self._queued.extend(self._program.submit() for _ in range(steps))
            self.settle()
            times.append(time.monotonic() - began)
        return steps / statistics.median(times)


class Generator(Tenant):
    """A step is a token. At its length it goes back to the end of its prompt, or reads the prompt again."""

    def __init__(self, connect: Connect, workload: Workload, number: int) -> None:
        client, context = connect(), workload.context
        lengths = random.Random(number)
        self._prompt = random_prompt(workload.model, lengths.randint(context // 32, context // 2), number)
        self._length = lengths.randint(context * 3 // 4, context)
        weights = load_random(client, workload.model)
        self._stream = Stream(client, weights, self._length, len(self._prompt))
        self._checked = Stream(client, weights, self._length, len(self._prompt), keep_logits=True)
        self._checked.start(self._prompt)
        for _ in range(2):  # a GPU makes its graphs in the second run
            self._first = self._stream.start(self._prompt)
        self._token = self._stream.step(self._first)
        self._rereads = False

    def reread_prompts(self) -> None:
        self._rereads = True

    def step(self) -> None:
        if self._stream.length < self._length:
            self._token = self._stream.step(self._token)
        elif self._rereads:
            self._token = self._stream.start(self._prompt)
        else:
            self._stream.length = len(self._prompt)
            self._token = self._stream.step(self._first)

    def digest_of_logits(self, moment: float) -> str:
        stream, token, digest = self._checked, self._first, hashlib.sha256()
        stream.length = len(self._prompt)
        kept = []
        sleep_until(moment)
        for _ in range(_CHECKED_TOKENS):
            token = stream.step(token)
            kept.append(np.array(stream.logits))
        for logits in kept:
            if not (np.isfinite(logits).all() and logits.any()):
                raise RuntimeError("the logits are all zero, or not finite")
            digest.update(logits.tobytes())
        return digest.hexdigest()


class Idlers:
    """Part of the crowd, each of which runs one small product every few seconds."""

    def __init__(self, connects: Sequence[Connect]) -> None:
        self._programs: deque[kiln.Program] = deque()
        for connect in connects:
            client = connect()
            x, out = (client.device((16, 16), "bf16") for _ in range(2))
            with client.program() as program:
                program.add("linear", x, x, out=out)
            program.run()
            self._programs.append(program)

    def stir(self, until: float) -> None:
        while time.monotonic() < until:
            time.sleep(random.expovariate(len(self._programs) / _CROWD_PERIOD_S))
            self._programs[0].run()
            self._programs.rotate()


def configuration(workload: Workload) -> str:
    """Enough tenants for the crowd, which all may share weights."""
    sections = ["[tenants]\nsharing_group = bench"]
    sections += [f"[tenant t{number}]\nweight = 1" for number in range(CROWD)]
    sections += [f"[tenant weight{weight}]\nweight = {weight}" for weight in workload.rivals]
    return "\n".join(sections) + "\n"
