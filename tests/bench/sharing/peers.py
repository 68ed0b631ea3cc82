"""The same tenants as torch processes that each open the GPU, time-sliced or under MPS.

This process imports torch once for all that it forks, and so must never start CUDA itself.
"""

import importlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sharing import crew
from sharing.common import Figures, SkippedError, beside_hog, gpu_mib
from sharing.crew import Tenant, measure
from sharing.scenarios import Setup
from sharing.workload import PROCESSES, Workload

SIDES = ("time-sliced", "MPS")
SCENARIOS = {"decode", "distinct", "hog"}

_CONTROL = "nvidia-cuda-mps-control"
_CONTROL_TIMEOUT_S = 15
_NORMAL, _BELOW_NORMAL = "0", "1"  # MPS's client priorities

Work = Callable[[], object]


def _decode_step(torch: Any, workload: Workload, device: str) -> Work:
    normal = partial(torch.randn, device=device, dtype=torch.bfloat16)
    row = normal(1, workload.width)
    weights = [normal(n, k).mul_(workload.deviation) for n, k in workload.matrices]

    def step() -> object:
        x = row
        for w in weights:
            x = torch.nn.functional.linear(x[:, : w.shape[1]], w)
        return x

    return step


def _hog_step(torch: Any, workload: Workload, device: str) -> Work:
    size, count = workload.hog
    x, w, out = (torch.randn(size, size, device=device, dtype=torch.bfloat16) for _ in range(3))
    return lambda: [torch.mm(x, w.T, out=out) for _ in range(count)]


class Replayer(Tenant):
    """A step is one replay of a CUDA graph."""

    def __init__(
        self, setup: Setup, environment: dict[str, str], make: Callable[[Any, Workload, str], Work]
    ) -> None:
        os.environ.update(environment)
        torch = importlib.import_module("torch")
        self._cuda = torch.cuda
        self._cuda.set_device(setup.device)
        self._work = make(torch, setup.workload, setup.device)  # kept, since it holds the tensors
        self._work()
        self._graph = self._cuda.CUDAGraph()
        with self._cuda.graph(self._graph):
            self._work()
        self.step()

    def step(self) -> None:
        self._graph.replay()
        self._cuda.synchronize()


def _tell_mps(environment: dict[str, str], command: str) -> str:
    return subprocess.check_output(
        [_CONTROL], input=f"{command}\n", env=os.environ | environment, text=True, timeout=_CONTROL_TIMEOUT_S
    )


@contextmanager
def _mps(environment: dict[str, str], folder: Path) -> Iterator[None]:
    if not shutil.which(_CONTROL):
        raise SkippedError(f"{_CONTROL} is not on the path")
    pid_file = folder / f"{_CONTROL}.pid"
    with (folder / "start.log").open("w+") as log:
        started = subprocess.run(
            [_CONTROL, "-d"], env=os.environ | environment, stdout=log, stderr=log, timeout=_CONTROL_TIMEOUT_S
        )
        if started.returncode != 0:
            log.seek(0)
            raise SkippedError(f"MPS did not start: {log.read().strip()}")
    try:
        yield
    finally:
        try:
            _tell_mps(environment, "quit")
        except subprocess.SubprocessError as failure:
            print(f"MPS did not quit, and is sent SIGTERM: {failure}", flush=True)
            os.kill(int(pid_file.read_text()), signal.SIGTERM)


def why_not(setup: Setup) -> str | None:
    if setup.idle_mib is None:
        return f"they need an NVIDIA GPU and nvidia-smi, and the device is {setup.device}"
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return "this Python has no torch; KILN_TORCH_PYTHON can name one that has"
    return (
        None if torch.version.cuda else "this Python's torch lacks CUDA; KILN_TORCH_PYTHON can name another"
    )


def run(setup: Setup, side: str, wanted: Collection[str], figures: Figures) -> None:
    """Adds each scenario to `figures` as it ends. They share processes, which are slow to start."""
    with ExitStack() as stack:
        # Time-sliced processes get a private folder too, so that they cannot find the machine's MPS.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mps-", ignore_cleanup_errors=True))
        environment = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        if side == "MPS":
            stack.enter_context(_mps(environment, Path(folder)))

        def start(count: int, make: Callable[[Any, Workload, str], Work], priority: str) -> list[crew.Member]:
            variables = environment | {"CUDA_MPS_CLIENT_PRIORITY": priority}
            return crew.start(stack, [partial(Replayer, setup, variables, make)] * count)

        def throughput(members: list[crew.Member]) -> Figures:
            return {"rate": measure(members, setup.seconds).rate, "mib": gpu_mib() - (setup.idle_mib or 0)}

        first = start(1, _decode_step, _NORMAL)
        if side == "MPS" and not _tell_mps(environment, "get_server_list").strip():
            raise RuntimeError("the process opened the GPU without MPS")
        if "decode" in wanted or "distinct" in wanted:
            one, others = throughput(first), start(PROCESSES - 1, _decode_step, _NORMAL)
            # Each process has its own copy, so it makes no difference whether their weights are equal.
            figures["distinct"] = throughput(first + others)
            figures["decode"] = {"one": one, "many": figures["distinct"]}
            crew.dismiss(others)
        if "hog" in wanted:
            figures["hog"] = beside_hog(first[0], start(1, _hog_step, _BELOW_NORMAL)[0], setup.seconds)
