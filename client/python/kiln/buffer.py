"""Memory that the daemon knows: shared with this process, private on the device, or immutable weights."""

import ctypes
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from kiln import native
from kiln.connection import Connection
from kiln.dtypes import Array, DTypeLike, dtype_name
from kiln.errors import Status, error_for
from kiln.tensor import Tensor, as_shape, dense_strides

Kind = Literal["shared", "device", "weights"]

_MREMAP_MAYMOVE = 1
_MAP_FAILED = ctypes.c_void_p(-1).value
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mremap.restype = ctypes.c_void_p
_libc.mremap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def _map_again(address: int, size: int) -> int:
    """A second mapping of the same pages, which outlives the one that libkiln removes on release."""
    twin: int = _libc.mremap(address, 0, size, _MREMAP_MAYMOVE)
    if twin == _MAP_FAILED:
        raise error_for(Status.SYSTEM_ERROR, f"cannot map {size} bytes: {os.strerror(ctypes.get_errno())}")
    return twin


class _Owner:
    """The base of every array over a shared buffer, which it keeps alive."""

    def __init__(self, buffer: "Buffer") -> None:
        self.buffer = buffer
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (buffer.size,),
            "data": (buffer.address, False),
        }


def as_bytes(data: Any) -> Array:
    if isinstance(data, np.ndarray):
        return np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    return np.frombuffer(data, np.uint8)


class Buffer:
    """Made by a Client, and released when nothing refers to it: no tensor, array or program."""

    def __init__(self, connection: Connection, kind: Kind, handle: ctypes.c_void_p) -> None:
        self.connection = connection
        self.kind = kind
        self.address = 0  # of a shared buffer that is not empty
        self._handle = handle
        self._unmap = _libc.munmap  # globals may be gone when the interpreter exits
        library = connection.library
        self.id: int = library.buffer_id(handle)
        self.size: int = library.buffer_size(handle)
        if kind == "shared" and self.size:
            self.address = _map_again(library.buffer_data(handle), self.size)

    def __del__(self) -> None:
        self.connection.release(self.connection.library.buffer_release, self._handle, wait=False)
        if self.address:
            self._unmap(self.address, self.size)

    def __repr__(self) -> str:
        return f"<kiln.Buffer {self.id}: {self.size} bytes, {self.kind}>"

    def __reduce__(self) -> Any:
        raise TypeError("a kiln.Buffer belongs to its connection, and cannot be copied or pickled")

    def release(self) -> None:
        """Jobs and finished programs keep the memory that they use, and arrays stay valid."""
        self.connection.release(self.connection.library.buffer_release, self._handle, wait=True)

    def _call(self, function: Any, *arguments: Any) -> None:
        with self.connection.lock:
            if not self._handle:
                raise error_for(Status.BAD_HANDLE, f"buffer {self.id} has been released")
            self.connection.call(function, self._handle, *arguments)

    def view(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        offset: int = 0,
        strides: Sequence[int] | None = None,
    ) -> Tensor:
        """`offset` counts bytes and `strides` elements; by default the view is row-major without gaps."""
        sizes = as_shape(shape)
        steps = dense_strides(sizes) if strides is None else tuple(strides)
        if len(steps) != len(sizes):
            raise ValueError(f"the shape {sizes} and the strides {steps} differ in length")
        return Tensor(self, native.unsigned(offset, "the offset"), dtype_name(dtype), sizes, steps)

    def numpy(self) -> Array:
        """A shared buffer's own bytes."""
        if self.kind != "shared":
            raise TypeError(f"a {self.kind} buffer is not in this process's memory: read it instead")
        return np.asarray(_Owner(self)) if self.size else np.empty(0, np.uint8)

    def read(self, offset: int = 0, size: int | None = None) -> Array:
        """A copy of the bytes, after the jobs already submitted."""
        size = self.size - offset if size is None else size
        if not 0 <= offset <= offset + size <= self.size:
            raise error_for(Status.OUT_OF_BOUNDS, f"{size} bytes at offset {offset} leave {self!r}")
        data = np.empty(size, np.uint8)
        self.connection.settle()
        self._call(self.connection.library.buffer_read, offset, data.ctypes.data, size)
        return data

    def write(self, data: Any, offset: int = 0) -> None:
        """Copies in the bytes of an array or a bytes-like object, after the jobs already submitted."""
        source = as_bytes(data)
        offset = native.unsigned(offset, "the offset")
        self.connection.settle()
        self._call(self.connection.library.buffer_write, offset, source.ctypes.data, source.size)

    def publish(self, name: str, group: str | None = None) -> None:
        """Names weights for this tenant, and for a group of the daemon's configuration."""
        group_text = None if group is None else native.text(group)
        self._call(self.connection.library.weights_publish, native.text(name), group_text)
