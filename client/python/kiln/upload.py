"""Weights that the daemon reads from files."""

import ctypes
import os
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple, Protocol

from kiln import native
from kiln.buffer import Buffer
from kiln.connection import Connection

Progress = Callable[[int, int], object]

_MFD_CLOEXEC = 1


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


class Extent(NamedTuple):
    """`size` bytes at `file_offset` of an open file or memfd, which go to `offset` in the weights."""

    file: int | HasDescriptor
    file_offset: int
    offset: int
    size: int


def memory_file() -> BinaryIO:
    """An empty memfd. conda's builds of Python lack os.memfd_create."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"kiln-upload", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"cannot make a memfd: {os.strerror(ctypes.get_errno())}")
    return open(descriptor, "r+b")


def _encode(extent: Extent) -> native.Extent:
    descriptor = extent.file if isinstance(extent.file, int) else extent.file.fileno()
    return native.Extent(
        descriptor, *(native.unsigned(number, "a number in an extent") for number in extent[1:])
    )


def upload(
    connection: Connection, extents: Iterable[Extent], size: int | None, progress: Progress | None
) -> Buffer:
    """Calls libkiln on another thread: ctypes would swallow a Ctrl-C that arrived in its callback."""
    ordered = sorted(extents, key=lambda extent: extent.offset)
    if size is None:
        size = max((extent.offset + extent.size for extent in ordered), default=0)
    reports: queue.SimpleQueue[tuple[int, int] | None] = queue.SimpleQueue()
    stopped = threading.Event()

    def report(_context: object, done: int, total: int) -> bool:
        reports.put((done, total))
        return stopped.is_set()

    listed = (native.Extent * len(ordered))(*map(_encode, ordered))
    request = native.Upload(
        0, native.unsigned(size, "the size"), listed, len(listed), native.PROGRESS(report)
    )

    def send() -> Buffer:
        handle = ctypes.c_void_p()
        try:
            with connection.lock:
                function = connection.library.weights_upload
                connection.call(function, connection.handle, ctypes.byref(request), ctypes.byref(handle))
                return Buffer(connection, "weights", handle)
        finally:
            reports.put(None)

    with ThreadPoolExecutor(1) as sender:
        try:
            sent = sender.submit(send)
            while state := reports.get():
                if progress:
                    progress(*state)
        finally:
            stopped.set()
    return sent.result()
