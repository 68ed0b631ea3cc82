"""One kiln_client and its lock. libkiln serves one thread at a time, so every call holds the lock."""

import ctypes
import math
import os
import select
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from kiln import native
from kiln.errors import KilnError, Status, error_for

# A wait spends this long inside libkiln, holding the lock. It then sleeps in Python, without it.
HELD_WAIT_MS = 10
# Another thread's call may take the wake-up that a sleeper expects.
_LONGEST_SLEEP_MS = 20

_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


class Connection:
    def __init__(self, options: native.ConnectOptions) -> None:
        self.handle = ctypes.c_void_p()  # NULL once closed
        # Re-entrant for finalizers and signal handlers, which run between calls into libkiln.
        self.lock = threading.RLock()
        self.latest_job = ctypes.c_uint64()
        self.latest_job_pointer = ctypes.byref(self.latest_job)
        self._abandoned: deque[tuple[Callable[[ctypes.c_void_p], int], ctypes.c_void_p]] = deque()
        self.library = native.library()
        self.library.check(self.library.connect(ctypes.byref(options), ctypes.byref(self.handle)))
        _connections.add(self)

    def close(self) -> None:
        """Frees the handles of its buffers and programs too."""
        with self.lock:
            handle, self.handle.value = self.handle.value, None
            if handle:
                self.library.disconnect(handle)

    __del__ = close

    def call(self, function: Callable[..., int], *arguments: Any) -> None:
        with self.lock:
            if not self.handle:
                raise closed_error()
            self._release_abandoned()
            self.library.check(function(*arguments))

    def release(
        self, function: Callable[[ctypes.c_void_p], int], handle: ctypes.c_void_p, wait: bool
    ) -> None:
        """Frees a buffer's or program's handle once. Without `wait`, a busy connection does so later."""
        self._abandoned.append((function, handle))
        if self.lock.acquire(blocking=wait):
            try:
                self._release_abandoned()
            finally:
                self.lock.release()

    def _release_abandoned(self) -> None:
        while self._abandoned:
            function, handle = self._abandoned.popleft()
            address, handle.value = handle.value, None
            # It fails only if the connection is over, which has released everything.
            if address and self.handle:
                function(ctypes.c_void_p(address))

    def is_complete(self, job: int) -> bool:
        completed = ctypes.c_uint64()
        with self.lock:
            if not self.handle:
                raise closed_error()
            status = self.library.poll(self.handle, ctypes.byref(completed))
            if completed.value < job:
                self.library.check(status)
        return completed.value >= job

    def sleep_until_complete(self, job: int, timeout: float | None = None) -> None:
        """Whatever the job's status. Signals get through, and other threads may use the connection."""
        end = math.inf if timeout is None else time.monotonic() + timeout
        while not self.is_complete(job):
            left_ms = (end - time.monotonic()) * 1000
            if left_ms <= 0:
                raise error_for(Status.TIMEOUT, f"job {job} has not completed after {timeout} s")
            bell = select.poll()
            bell.register(self.poll_fd(), select.POLLIN)
            bell.poll(min(left_ms, _LONGEST_SLEEP_MS))

    def poll_fd(self) -> int:
        with self.lock:
            if not self.handle:
                raise closed_error()
            return int(self.library.poll_fd(self.handle))

    def settle(self) -> None:
        """Waits for the jobs so far, ahead of a call that would wait for them deaf to signals."""
        self.sleep_until_complete(self.latest_job.value)

    def wait(self, job: int, timeout: float | None = None) -> None:
        """Raises the job's failure."""
        if timeout is None:
            with self.lock:
                if not self.library.wait(self.handle, job, HELD_WAIT_MS):
                    return
        self.sleep_until_complete(job, timeout)
        self.call(self.library.wait, self.handle, job, 0)

    def wait_or_cancel(self, job: int) -> None:
        """For a job that the caller cannot name, and so could not stop after Ctrl-C."""
        try:
            self.wait(job)
        except KilnError:
            raise
        except BaseException:
            with self.lock:
                self.library.cancel(self.handle, job)
            raise


def closed_error() -> KilnError:
    return error_for(Status.DISCONNECTED, "the connection is closed")


def _renew_locks() -> None:
    """A thread that held a lock does not exist in the child, where libkiln refuses every call anyway."""
    for connection in _connections:
        connection.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
