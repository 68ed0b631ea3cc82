"""Where a model's tensors lie in its files. Only the headers are read: the daemon reads the rest."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

from kiln.dtypes import DTYPES
from kiln.generate.architecture import Architecture
from kiln.generate.files import ModelError, identity_of, parse_object, read_object, weight_files

_FLOATS = {"BF16": "bf16", "F16": "f16", "F32": "f32"}
_MOST_HEADER_VALUES = 1 << 21  # each may take a hundred times its text
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit


class File(Protocol):
    @property
    def name(self) -> str: ...

    def fileno(self) -> int: ...


class Stored(NamedTuple):
    file: File
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].bits // 8


@dataclass
class Checkpoint:
    architecture: Architecture
    tensors: dict[str, Stored]  # by transformers' names
    identity: str  # differs whenever the tensors' bytes may

    def find(self, name: str, shape: tuple[int, ...]) -> Stored:
        stored = self.tensors.get(name)
        if stored is None:
            raise ModelError(f"the checkpoint has no f32, f16 or bf16 tensor {name}")
        if stored.shape != shape:
            raise ModelError(f"{name} is {list(stored.shape)}, but config.json implies {list(shape)}")
        return stored

    def is_unchanged(self) -> bool:
        return True


@dataclass
class _InFiles(Checkpoint):
    files: list[BinaryIO]

    def is_unchanged(self) -> bool:
        return _identity(self.files) == self.identity


def _identity(files: list[BinaryIO]) -> str:
    return identity_of([os.fstat(file.fileno()) for file in files])


@contextmanager
def open_checkpoint(folder: Path) -> Iterator[Checkpoint]:
    architecture = Architecture.from_config(read_object(folder / "config.json"))
    with ExitStack() as opened:
        try:
            files: list[BinaryIO] = [
                opened.enter_context(open(folder / name, "rb")) for name in weight_files(folder)
            ]
        except OSError as cause:
            hint = "; only safetensors weights are supported" if any(folder.glob("*.bin")) else ""
            raise ModelError(f"cannot read {cause.filename}: {cause.strerror}{hint}") from None
        identity = _identity(files)
        tensors = {name: stored for file in files for name, stored in _read_header(file)}
        yield _InFiles(architecture, tensors, identity, files)


def _read_header(file: BinaryIO) -> Iterator[tuple[str, Stored]]:
    """The safetensors library would do, but it does not tell where a tensor lies."""
    size, start = os.fstat(file.fileno()).st_size, file.read(8)
    length = int.from_bytes(start, "little")
    if start == b"version ":
        raise ModelError(f"{file.name} is a Git LFS pointer, not the weights: run `git lfs pull`")
    if length > min(size - 8, _MOST_HEADER_BYTES):
        raise ModelError(f"{file.name} is cut short or not a safetensors file: it has {size} bytes")
    header = file.read(length)
    if sum(map(header.count, b",:[{")) >= _MOST_HEADER_VALUES:
        raise ModelError(f"the header of {file.name} is over the limit of {_MOST_HEADER_VALUES} values")
    for name, entry in parse_object(header, f"the header of {file.name}").items():
        if name != "__metadata__" and isinstance(entry, dict) and str(entry.get("dtype")) in _FLOATS:
            stored = _read_entry(file, name, entry, 8 + length)
            if (end := stored.offset + stored.size) > size:
                raise ModelError(f"{file.name} is cut short: {name} ends at byte {end} of {size}")
            yield name, stored


def _read_entry(file: BinaryIO, name: str, entry: dict[str, Any], data_start: int) -> Stored:
    shape, span = entry.get("shape"), entry.get("data_offsets")
    if isinstance(shape, list) and isinstance(span, list) and len(span) == 2:  # noqa: SIM102
        if all(type(number) is int and number >= 0 for number in shape + span):
            stored = Stored(file, data_start + span[0], _FLOATS[entry["dtype"]], tuple(shape))
            if stored.size == span[1] - span[0]:
                return stored
    raise ModelError(f"{file.name} is damaged: {name} has the shape {shape} and the bytes {span}")
