"""libkiln as ctypes sees it: kiln.h, restated. Every call releases the GIL."""

import ctypes
import json
import operator
import os
import struct
from ctypes import c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from kiln.errors import KilnError, Status, error_for

MAX_RANK = 8
CHAIN = 1
VALUE_INT, VALUE_REAL, VALUE_COMPLEX, VALUE_TEXT, VALUE_INTS = range(1, 6)

# kiln_tensor. Packing bytes is several times faster than filling a ctypes structure.
TENSOR = struct.Struct(f"=QQII{MAX_RANK}q{MAX_RANK}q")

PROGRESS = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint64, c_uint64)

_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


class Growing(ctypes.Structure):
    """A struct that begins with its own size."""

    _fields_: ClassVar[Any] = (("struct_size", c_uint32),)

    def __init__(self, *fields: object) -> None:
        super().__init__(ctypes.sizeof(self), *fields)


class ConnectOptions(Growing):
    _fields_ = (
        ("timeout_ms", c_uint32),
        ("socket_dir", c_char_p),
        ("tenant", c_char_p),
        ("service_class", c_char_p),
        ("wait_ms", c_uint64),
    )


class Extent(ctypes.Structure):
    _fields_ = (("fd", c_int), ("file_offset", c_uint64), ("offset", c_uint64), ("size", c_uint64))


class Upload(Growing):
    _fields_ = (
        ("flags", c_uint32),
        ("size", c_uint64),
        ("extents", ctypes.POINTER(Extent)),
        ("extent_count", c_size_t),
        ("progress", PROGRESS),
        ("context", c_void_p),
    )


class Operand(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", c_char_p))


class Value(ctypes.Union):
    _fields_ = (
        ("integer", c_int64),
        ("real", c_double),
        ("parts", c_double * 2),
        ("text", c_char_p),
        ("ints", ctypes.POINTER(c_int64)),
    )


class Param(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("type", c_int), ("count", c_uint32), ("value", Value))


class Request(Growing):
    _fields_ = (
        ("flags", c_uint32),
        ("op", c_char_p),
        ("operands", ctypes.POINTER(Operand)),
        ("operand_count", c_size_t),
        ("params", ctypes.POINTER(Param)),
        ("param_count", c_size_t),
        ("deadline_us", c_uint64),
    )


class ProgramOptions(Growing):
    _fields_ = (("flags", c_uint32), ("max_rows", c_int64))


class RunOptions(Growing):
    _fields_ = (("flags", c_uint32), ("deadline_us", c_uint64))


_P = c_void_p
# The result's type, then the arguments'.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "version": (c_char_p,),
    "connect": (c_int, _P, _P),
    "disconnect": (None, _P),
    "query": (c_int, _P, c_char_p, _P),
    "shared_create": (c_int, _P, c_size_t, _P),
    "device_create": (c_int, _P, c_size_t, _P),
    "weights_create": (c_int, _P, _P, c_size_t, _P),
    "weights_upload": (c_int, _P, _P, _P),
    "weights_publish": (c_int, _P, c_char_p, c_char_p),
    "weights_attach": (c_int, _P, c_char_p, _P),
    "buffer_release": (c_int, _P),
    "buffer_id": (c_uint64, _P),
    "buffer_size": (c_size_t, _P),
    "buffer_data": (_P, _P),
    "buffer_write": (c_int, _P, c_size_t, _P, c_size_t),
    "buffer_read": (c_int, _P, c_size_t, _P, c_size_t),
    "submit": (c_int, _P, _P, _P),
    "wait": (c_int, _P, c_uint64, c_int),
    "finish": (c_int, _P),
    "cancel": (c_int, _P, c_uint64),
    "poll": (c_int, _P, _P),
    "poll_fd": (c_int, _P),
    "infer": (c_int, _P, _P, c_char_p, _P),
    "program_create": (c_int, _P, _P, _P),
    "program_temporary": (c_int, _P, c_int, c_uint32, _P, _P),
    "program_add": (c_int, _P, _P),
    "program_finish": (c_int, _P),
    "program_run": (c_int, _P, c_int64, _P, _P),
    "program_describe": (c_int, _P, _P),
    "program_release": (c_int, _P),
}


class Library:
    """Has each function of kiln.h, without the prefix. An older library lacks only what it lacks."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._functions = ctypes.CDLL(path)

    def __getattr__(self, name: str) -> Any:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        function = getattr(self._functions, f"kiln_{name}", None)
        if function is None:
            raise error_for(
                Status.UNSUPPORTED, f"{self.path} has no kiln_{name}: it is older than the package"
            )
        function.restype, *arguments = _SIGNATURES[name]
        function.argtypes = arguments
        setattr(self, name, function)
        return function

    def error(self, status: int) -> KilnError:
        """For this thread's latest failed call."""
        return error_for(status, self.last_error().decode(errors="replace"))

    def check(self, status: int) -> None:
        if status:
            raise self.error(status)


@cache
def library() -> Library:
    carried = Path(__file__).with_name("libkiln.so.0")
    path = os.environ.get("KILN_LIBRARY") or (str(carried) if carried.exists() else carried.name)
    try:
        return Library(path)
    except OSError as cause:
        raise error_for(
            Status.SYSTEM_ERROR,
            f"cannot load libkiln ({cause}): install the package with pip, or set KILN_LIBRARY to its path",
        ) from None


def take_json(answer: c_void_p) -> Any:
    """Parses and frees."""
    try:
        return json.loads(ctypes.string_at(answer).decode(errors="replace"))
    finally:
        _free(answer)


def text(value: str) -> bytes:
    """C would silently end the text at a NUL."""
    if "\0" in value:
        raise ValueError(f"{value!r} holds a NUL character")
    return os.fsencode(value)


def signed(value: int, what: str) -> int:
    """ctypes would silently wrap a number that does not fit."""
    if not -(1 << 63) <= operator.index(value) < 1 << 63:
        raise ValueError(f"{what} is {value}, which does not fit in 64 bits")
    return int(value)


def unsigned(value: int, what: str) -> int:
    if signed(value, what) < 0:
        raise ValueError(f"{what} is {value}, but cannot be negative")
    return int(value)


def duration(seconds: float | None, per_second: int, most: int, what: str) -> int:
    """In libkiln's unit, where 0 stands for none."""
    if seconds is None:
        return 0
    if not seconds > 0:
        raise ValueError(f"{what} is {seconds} s, but must be positive")
    return max(1, int(min(seconds * per_second, most)))


def deadline_us(seconds: float | None) -> int:
    return duration(seconds, 10**6, 1 << 50, "the deadline")
