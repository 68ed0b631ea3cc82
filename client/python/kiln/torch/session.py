"""The process's one connection, with the weights and plans that live on it."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import kiln
from kiln.torch.plan import Plan
from kiln.torch.weights import WeightStore

# Well within what the daemon allows a connection.
MAX_PROGRAMS = 256
MAX_OPS = 32768


class PlanKey(NamedTuple):
    graph: object
    sizes: tuple[int, ...]
    weights: tuple[int, ...]  # the ids of their buffers


class Session:
    def __init__(self) -> None:
        self.client = kiln.connect()
        self.weights = WeightStore(self.client, self.forget)
        self._plans: OrderedDict[PlanKey, Plan] = OrderedDict()
        self._gone: list[object] = []

    def plan(self, key: PlanKey, make: Callable[[], Plan]) -> Plan:
        self._drop_orphans()
        if key not in self._plans:
            self._make_room()
            self._plans[key] = make()
        self._plans.move_to_end(key)
        return self._plans[key]

    def forget(self, graph_or_weight: object) -> None:
        """Drops the plans that use it, which hold its memory. The collector calls this on any thread."""
        self._gone.append(graph_or_weight)
        if _lock.acquire(blocking=False):
            try:
                self._drop_orphans()
            finally:
                _lock.release()

    def _drop_orphans(self) -> None:
        while self._gone:
            gone = self._gone.pop()
            for key in list(self._plans):
                if gone is key.graph or gone in key.weights:
                    self._plans.pop(key, None)

    def _make_room(self) -> None:
        plans = list(self._plans.items())
        programs = sum(plan.programs for _, plan in plans)
        ops = sum(plan.ops.total() for _, plan in plans)
        for key, plan in plans:
            if programs < MAX_PROGRAMS and ops < MAX_OPS:
                break
            self._plans.pop(key, None)
            programs, ops = programs - plan.programs, ops - plan.ops.total()


_lock = threading.RLock()
_current: Session | None = None


@contextmanager
def session() -> Iterator[Session]:
    """For one thread at a time. After the daemon has gone, the next use connects again."""
    global _current
    with _lock:
        _current = _current or Session()
        try:
            yield _current
        except kiln.DisconnectedError:
            disconnect()
            raise


def forget(graph: object) -> None:
    if _current:
        _current.forget(graph)


def disconnect() -> None:
    """Releases all that the back end holds on the daemon. A compiled model's next call connects again."""
    global _current
    with _lock:
        ended, _current = _current, None
        if ended:
            ended.client.close()


def _start_afresh() -> None:
    global _current, _lock
    _lock, _current = threading.RLock(), None


os.register_at_fork(after_in_child=_start_afresh)
