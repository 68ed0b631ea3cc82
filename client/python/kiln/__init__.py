"""Run tensor operations and whole programs on a kiln daemon. The manual is docs/python.md."""

from kiln.buffer import Buffer
from kiln.client import Client, connect
from kiln.dtypes import DTypeLike, dtype_name, numpy_dtype
from kiln.errors import (
    CancelledError,
    DeadlineExceededError,
    DeviceError,
    DisconnectedError,
    EvictedError,
    KilnError,
    NoDaemonError,
    NotFoundError,
    OutOfMemoryError,
    QuotaExceededError,
    Status,
    TimedOutError,
    UnsupportedError,
)
from kiln.job import Job
from kiln.program import Program
from kiln.request import NEW
from kiln.tensor import ROWS, Tensor
from kiln.upload import Extent

__all__ = [
    "NEW",
    "ROWS",
    "Buffer",
    "CancelledError",
    "Client",
    "DTypeLike",
    "DeadlineExceededError",
    "DeviceError",
    "DisconnectedError",
    "EvictedError",
    "Extent",
    "Job",
    "KilnError",
    "NoDaemonError",
    "NotFoundError",
    "OutOfMemoryError",
    "Program",
    "QuotaExceededError",
    "Status",
    "Tensor",
    "TimedOutError",
    "UnsupportedError",
    "connect",
    "dtype_name",
    "numpy_dtype",
]
