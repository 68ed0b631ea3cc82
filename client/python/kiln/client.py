"""A connection to the daemon, and all that can be made or run on it."""

import ctypes
import math
import os
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from kiln import native
from kiln.buffer import Buffer, Kind, as_bytes
from kiln.connection import Connection
from kiln.dlpack import as_array
from kiln.dtypes import DTYPES, Array, DTypeLike, dtype_name, numpy_dtype
from kiln.errors import DisconnectedError, NoDaemonError, TimedOutError
from kiln.job import Job
from kiln.program import Program
from kiln.request import Call, Catalogue
from kiln.tensor import Shape, Tensor, as_shape
from kiln.upload import Extent, Progress, upload

_RETRY_S = 0.01


def connect(
    socket_dir: str | os.PathLike[str] | None = None,
    *,
    tenant: str | None = None,
    service_class: str | None = None,
    timeout: float | None = None,
    wait: float = 0,
) -> "Client":
    """The defaults come from KILN_SOCKET, KILN_TENANT and KILN_CLASS, as for every client.

    `service_class` is "interactive", "normal" or "batch". `timeout` is in seconds, for the daemon's greeting
    and for queries. For `wait` seconds, it keeps trying while the daemon is absent, stopping or silent.
    """
    texts = [
        None if value is None else native.text(os.fspath(value))
        for value in (socket_dir, tenant, service_class)
    ]
    timeout_ms = native.duration(timeout, 1000, (1 << 31) - 1, "the timeout")
    end = time.monotonic() + wait
    while True:  # not libkiln's wait_ms, which Ctrl-C could not end
        try:
            return Client(Connection(native.ConnectOptions(timeout_ms, *texts)))
        except (NoDaemonError, DisconnectedError, TimedOutError):
            if not time.monotonic() < end:
                raise
        time.sleep(_RETRY_S)


class Client:
    """Any thread may use it, but not a forked child. It closes once nothing made from it is left."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._shared: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Releases every buffer and program, and drops the jobs that have not started. Arrays stay valid."""
        self.connection.close()

    def query(self, topic: str) -> Any:
        """The daemon's answer about "health", "stats", "device" or "ops"."""
        connection, answer = self.connection, ctypes.c_void_p()
        connection.call(connection.library.query, connection.handle, native.text(topic), ctypes.byref(answer))
        return native.take_json(answer)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.connection, self.query("ops")["ops"])

    @property
    def ops(self) -> Mapping[str, Mapping[str, Any]]:
        """The daemon's description of each op, by name and alias."""
        return self.catalogue.descriptions

    # Buffers

    def _create(self, kind: Kind, function: Any, *arguments: Any) -> Buffer:
        connection, handle = self.connection, ctypes.c_void_p()
        with connection.lock:
            connection.call(function, connection.handle, *arguments, ctypes.byref(handle))
            buffer = Buffer(connection, kind, handle)
            if buffer.address:
                self._shared[buffer.id] = buffer
        return buffer

    def shared_buffer(self, size: int) -> Buffer:
        """Zeroed memory that this process and the daemon both map. Leave it alone while a job uses it."""
        return self._create(
            "shared", self.connection.library.shared_create, native.unsigned(size, "the size")
        )

    def device_buffer(self, size: int) -> Buffer:
        """Zeroed memory on the device."""
        return self._create(
            "device", self.connection.library.device_create, native.unsigned(size, "the size")
        )

    def weights_buffer(self, data: Any) -> Buffer:
        """An immutable copy on the device of a numpy array's or a bytes-like object's bytes."""
        source = as_bytes(data)
        return self._create(
            "weights", self.connection.library.weights_create, source.ctypes.data, source.size
        )

    def upload(
        self, extents: Iterable[Extent], size: int | None = None, progress: Progress | None = None
    ) -> Buffer:
        """Weights from parts of files; what no extent covers is zero.

        `progress(done, total)` is called with bytes. If it raises, the upload ends.
        """
        return upload(self.connection, extents, size, progress)

    def attach(self, name: str) -> Buffer:
        """Weights that were published or preloaded, or NotFoundError."""
        return self._create("weights", self.connection.library.weights_attach, native.text(name))

    # Tensors

    def shared(self, shape: int | Sequence[int], dtype: DTypeLike) -> Tensor:
        """Zeros in a shared buffer of their own."""
        return self.shared_buffer(_size_of(shape, dtype)).view(shape, dtype)

    def device(self, shape: int | Sequence[int], dtype: DTypeLike) -> Tensor:
        """Zeros in a device buffer of their own."""
        return self.device_buffer(_size_of(shape, dtype)).view(shape, dtype)

    def weights(self, values: Any, dtype: DTypeLike = None) -> Tensor:
        """An immutable copy on the device of an array or a DLPack tensor, converted to `dtype`."""
        array = _converted(values, dtype)
        return self.weights_buffer(array).view(array.shape, array.dtype)

    def tensor(self, values: Any, dtype: DTypeLike = None) -> Tensor:
        """A view of the values if they lie in a shared buffer and have that dtype, or else a shared copy."""
        array = _converted(values, dtype)
        tensor = self.find_shared(array)
        if tensor is None:
            tensor = self.shared(array.shape, array.dtype)
            tensor.numpy()[...] = array
        return tensor

    def find_shared(self, values: Any) -> Tensor | None:
        """The view that an array or a DLPack tensor is of one of this client's shared buffers, if any."""
        array = as_array(values)
        address, width = array.ctypes.data, array.itemsize
        with self.connection.lock:
            buffers = list(self._shared.values())
        for buffer in buffers:
            if 0 <= address - buffer.address < buffer.size and not any(
                step % width for step in array.strides
            ):
                strides = [step // width for step in array.strides]
                return buffer.view(array.shape, array.dtype, address - buffer.address, strides)
        return None

    # Jobs

    def _as_operand(self, values: Any, is_output: bool) -> Tensor:
        if not is_output or 0 in as_array(values).shape:
            return self.tensor(values)
        tensor = self.find_shared(values)
        if tensor is None:
            raise TypeError("the daemon cannot write to an array outside kiln's memory: use client.shared")
        return tensor

    def _start(
        self, op: str, inputs: Sequence[Any], named: dict[str, Any], deadline: float | None, chain: bool
    ) -> tuple[int, Call]:
        connection = self.connection
        call = Call(self.catalogue.op(op), inputs, named, self._as_operand)
        for name in call.missing_outputs():
            call.operands[name] = self.shared(*self.catalogue.infer(call, name))
        request = call.encode(connection)
        request.flags, request.deadline_us = native.CHAIN * chain, native.deadline_us(deadline)
        with connection.lock:
            submit = connection.library.submit
            connection.call(submit, connection.handle, ctypes.byref(request), connection.latest_job_pointer)
            return connection.latest_job.value, call

    def submit(
        self, op: str, /, *inputs: Any, deadline: float | None = None, chain: bool = False, **named: Any
    ) -> Job:
        """Queues an op, whose arguments are those of `run`.

        The job fails unless it completes within `deadline` seconds. With `chain`, it runs only if the job
        before it succeeded.
        """
        number, call = self._start(op, inputs, named, deadline, chain)
        return Job(self.connection, number, call.outputs())

    def run(
        self, op: str, /, *inputs: Any, deadline: float | None = None, chain: bool = False, **named: Any
    ) -> Any:
        """Runs an op, and returns its output tensor, or a tuple of them. Ctrl-C cancels it.

        Inputs go in the op's order or by name, and outputs and parameters by name; None leaves one out.
        Arrays and DLPack tensors pass through `tensor`. Outputs that are not given are made in shared
        memory: the required ones, and the optional ones that are given as NEW.
        """
        number, call = self._start(op, inputs, named, deadline, chain)
        self.connection.wait_or_cancel(number)
        return call.outputs()

    def infer(self, op: str, output: str, /, *inputs: Any, **named: Any) -> tuple[Shape, str]:
        """The shape and dtype that an output of this call would have."""
        return self.catalogue.infer(Call(self.catalogue.op(op), inputs, named, self._as_operand), output)

    def finish(self) -> None:
        """Waits for every job, and raises the first failure that no wait has raised."""
        self.connection.settle()
        self.connection.call(self.connection.library.finish, self.connection.handle)

    def fileno(self) -> int:
        """For event loops: after a Job.done that said no, readable once a job completes."""
        return self.connection.poll_fd()

    def program(self, max_rows: int = 1) -> Program:
        """Starts a recording, in which ROWS may stand for up to `max_rows`."""
        return Program(self, max_rows)


def _size_of(shape: int | Sequence[int], dtype: DTypeLike) -> int:
    sizes = as_shape(shape)
    if sizes and sizes[0] < 0:
        raise ValueError(f"memory needs a fixed size, not {sizes}: make it for max_rows, and take its rows()")
    kind = DTYPES[dtype_name(dtype)]
    return -(-math.prod(sizes) // kind.block_elements) * kind.block_bytes


def _converted(values: Any, dtype: DTypeLike) -> Array:
    array = as_array(values.numpy() if isinstance(values, Tensor) else values)
    if dtype is None:
        return array
    if DTYPES[dtype_name(dtype)].bits < 8:
        raise TypeError(f"values cannot be converted to {dtype}: pass packed bytes, and take their view")
    return array.astype(numpy_dtype(dtype), copy=False)
