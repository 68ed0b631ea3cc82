"""Lists of ops that the daemon checks once and then runs as one job."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kiln import native
from kiln.connection import closed_error
from kiln.dtypes import DTYPES, DTypeLike, dtype_name
from kiln.errors import Status, error_for
from kiln.job import Job
from kiln.request import Call
from kiln.tensor import Temporary, Tensor, as_shape

if TYPE_CHECKING:
    from kiln.client import Client


class Program:
    """Made by Client.program. Record with `add`, then `finish`, or leave a `with` block; then `run`."""

    def __init__(self, client: "Client", max_rows: int) -> None:
        self._connection = connection = client.connection
        self._handle = ctypes.c_void_p()
        self._client = client
        self._identity = object()  # in its temporaries, which so do not keep it alive
        self._buffers: set[object] = set()
        if native.signed(max_rows, "max_rows") < 1:
            raise ValueError(f"max_rows is {max_rows}, but must be at least 1")
        self.max_rows = max_rows
        options = native.ProgramOptions(0, max_rows)
        connection.call(
            connection.library.program_create,
            connection.handle,
            ctypes.byref(options),
            ctypes.byref(self._handle),
        )

    def __del__(self) -> None:
        self._connection.release(self._connection.library.program_release, self._handle, wait=False)

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.finish()
        else:
            self.release()

    def release(self) -> None:
        """Runs already submitted still complete."""
        self._connection.release(self._connection.library.program_release, self._handle, wait=True)
        self._buffers.clear()

    def _call(self, function: Any, *arguments: Any) -> None:
        with self._connection.lock:
            if not self._handle:
                raise error_for(Status.BAD_HANDLE, "the program has been released")
            self._connection.call(function, self._handle, *arguments)

    def temporary(self, shape: int | Sequence[int], dtype: DTypeLike) -> Tensor:
        """A dense intermediate, whose first size may be ROWS. It starts each run as zeros."""
        sizes, name = as_shape(shape), dtype_name(dtype)
        listed = (ctypes.c_int64 * len(sizes))(*[native.signed(size, "a size") for size in sizes])
        view = ctypes.create_string_buffer(native.TENSOR.size)
        self._call(self._connection.library.program_temporary, DTYPES[name].code, len(sizes), listed, view)
        number, offset, _, rank, *axes = native.TENSOR.unpack(view)
        strides = tuple(axes[native.MAX_RANK :][:rank])
        return Tensor(Temporary(number, self._identity), offset, name, sizes, strides)

    def add(self, op: str, /, *inputs: Any, **named: Any) -> Any:
        """Records an op, with arguments and results as in Client.run. Outputs not given are temporaries."""
        catalogue = self._client.catalogue
        call = Call(catalogue.op(op), inputs, named, self._shared_view)
        for name in call.missing_outputs():
            call.operands[name] = self.temporary(*catalogue.infer(call, name))
        request = call.encode(self._connection, self._identity)
        self._call(self._connection.library.program_add, ctypes.byref(request))
        self._buffers.update(tensor.buffer for tensor in call.operands.values())
        return call.outputs()

    def _shared_view(self, array: Any, is_output: bool) -> Tensor:
        tensor = self._client.find_shared(array)
        if tensor is None:
            raise TypeError(
                "a program cannot use an array outside kiln's memory: pass client.weights(array) for a "
                "constant, or client.tensor(array) for values that change between runs"
            )
        return tensor

    def finish(self) -> None:
        """Ends the recording, and raises what the daemon finds wrong with it."""
        self._call(self._connection.library.program_finish)

    def describe(self) -> Any:
        """What the daemon made of a finished program: its ops after fusion, and whether its runs merge."""
        answer = ctypes.c_void_p()
        self._call(self._connection.library.program_describe, ctypes.byref(answer))
        return native.take_json(answer)

    def _start(self, rows: int | None, deadline: float | None, chain: bool) -> int:
        connection = self._connection
        if rows is None:
            rows = self.max_rows
        elif not 0 <= rows <= self.max_rows:
            raise error_for(Status.BAD_SHAPE, f"a run of {rows} rows is outside 0 to {self.max_rows}")
        options = None
        if chain or deadline is not None:
            options = ctypes.byref(native.RunOptions(native.CHAIN * chain, native.deadline_us(deadline)))
        with connection.lock:
            if not connection.handle:
                raise closed_error()
            if not self._handle:
                raise error_for(Status.BAD_HANDLE, "the program has been released")
            status = connection.library.program_run(
                self._handle, rows, options, connection.latest_job_pointer
            )
            if status:
                raise connection.library.error(status)
            return connection.latest_job.value

    def submit(self, rows: int | None = None, *, deadline: float | None = None, chain: bool = False) -> Job:
        """Queues a run, of max_rows rows by default. The options are those of Client.submit."""
        return Job(self._connection, self._start(rows, deadline, chain))

    def run(self, rows: int | None = None, *, deadline: float | None = None, chain: bool = False) -> None:
        """Submits and waits. Ctrl-C cancels the run."""
        self._connection.wait_or_cancel(self._start(rows, deadline, chain))
