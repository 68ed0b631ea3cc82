"""Resident copies of parameters and buffers, and how a change to one is noticed.

A tensor's version counter misses writes through `.data`, and an inference tensor has none. So a storage is
marked copy-on-write instead. With no other owner that copies nothing, but torch drops the mark at the first
access that could write. Memory that torch does not own alone cannot be marked, so each call takes a checksum.
"""

import ctypes
import weakref
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import kiln
from kiln.torch.views import span


@dataclass(eq=False)
class Weight:
    buffer: kiln.Buffer  # with the tensor's own strides
    dtype: torch.dtype
    stamp: object


@dataclass
class Watched:
    copies: dict[object, Weight] = field(default_factory=dict)
    is_marked: bool = False


def elements_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().as_strided((span(tensor.shape, tensor.stride()),), (1,))


def bytes_of(flat: torch.Tensor) -> Any:
    """Valid while the tensor lives. Tensor.numpy would do, but leaves the storage unfit for marking."""
    return (ctypes.c_char * flat.nbytes).from_address(flat.data_ptr()) if flat.nbytes else b""


def mark(tensor: torch.Tensor) -> bool:
    # A storage stops being resizable once numpy can write to it.
    if not tensor.untyped_storage().resizable():
        return False
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


def private_file_mappings() -> list[range]:
    mappings = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _, _, inode = line.split()[:5]
        if permissions.endswith(b"p") and int(inode):
            mappings.append(range(*(int(address, 16) for address in addresses.split(b"-"))))
    return mappings


def move_out_of_files(tensors: Sequence[torch.Tensor]) -> None:
    """A loaded checkpoint often stays mapped from its file, where it cannot be marked."""
    foreign = [(tensor, tensor.untyped_storage()) for tensor in tensors]
    foreign = [(tensor, storage) for tensor, storage in foreign if not storage.resizable()]
    mappings = private_file_mappings() if foreign else []
    moved: dict[tuple[int, int], torch.UntypedStorage] = {}
    for tensor, storage in foreign:
        place = storage.data_ptr(), storage.nbytes()
        if any(place[0] in mapping for mapping in mappings):
            if place not in moved:
                moved[place] = storage.clone()
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = torch.empty(0, dtype=tensor.dtype).set_(moved[place], *layout)


class WeightStore:
    """A copy lasts as long as its storage, unchanged. `on_drop` then gets its buffer's id."""

    def __init__(self, client: kiln.Client, on_drop: Callable[[int], None]) -> None:
        self._client, self._on_drop = client, on_drop
        self._storages: weakref.WeakKeyDictionary[torch.UntypedStorage, Watched] = weakref.WeakKeyDictionary()
        self.uploads = 0

    def resident(
        self, tensors: Sequence[torch.Tensor], dtypes: Sequence[torch.dtype], watch: str
    ) -> list[Weight]:
        if watch == "memory":
            move_out_of_files(
                [tensor for tensor in tensors if tensor.untyped_storage() not in self._storages]
            )
        return [self._resident(tensor, dtype, watch) for tensor, dtype in zip(tensors, dtypes, strict=True)]

    def _resident(self, tensor: torch.Tensor, dtype: torch.dtype, watch: str) -> Weight:
        storage = tensor.untyped_storage()
        watched = self._storages.get(storage) or self._storages.setdefault(storage, Watched())
        if watched.is_marked and not torch._C._is_cow_tensor(tensor):
            watched.copies.clear()
            watched.is_marked = False
        by_version = watch == "version" and not tensor.is_inference()
        owner = tensor._cdata if by_version else None  # each alias may count versions of its own
        key = tensor.storage_offset(), span(tensor.shape, tensor.stride()), tensor.dtype, dtype, owner
        weight = watched.copies.get(key)
        if weight is not None and weight.stamp == self._stamp(tensor, watched, by_version):
            return weight
        watched.copies.pop(key, None)
        del weight  # so that the daemon needs no room for both
        converted = elements_of(tensor).to(dtype)
        buffer = self._client.weights_buffer(bytes_of(converted))
        self.uploads += 1
        # Taking the address dropped the mark, though nothing was written.
        if watched.is_marked or not by_version:
            watched.is_marked = mark(tensor)
        weight = watched.copies[key] = Weight(buffer, dtype, self._stamp(tensor, watched, by_version))
        weakref.finalize(weight, self._on_drop, buffer.id).atexit = False
        return weight

    @staticmethod
    def _stamp(tensor: torch.Tensor, watched: Watched, by_version: bool) -> object:
        if by_version:
            return tensor._version
        return None if watched.is_marked else zlib.crc32(bytes_of(elements_of(tensor)))
