"""Makes a checkpoint resident: attaches it if another process has, or else uploads and publishes it."""

import os
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

import kiln
from kiln.dtypes import Array
from kiln.generate import resident
from kiln.generate.architecture import Architecture
from kiln.generate.checkpoint import Checkpoint, Stored
from kiln.generate.files import ModelError
from kiln.generate.layout import EMBEDDING, Entry, Layout, Place
from kiln.upload import Progress, memory_file

# Tensors are converted and quantized in pieces of about this many elements.
_PIECE = 1 << 23


@dataclass
class Weights:
    architecture: Architecture
    layout: Layout
    buffer: kiln.Buffer
    was_resident: bool
    name: str  # in the daemon

    def view(self, place: Place) -> kiln.Tensor:
        return self.buffer.view(place.shape, place.dtype, place.offset)

    def get(self, name: str, part: str = "q") -> kiln.Tensor | None:
        entry = self.layout.entries.get(name)
        return self.view(entry.places[part]) if entry and part in entry.places else None


def load_weights(
    client: kiln.Client, checkpoint: Checkpoint, quantize: str | None = None, progress: Progress | None = None
) -> Weights:
    """`quantize` is "int4" or "fp8". Models compute in f16 if they are stored so, and otherwise in bf16."""
    model = checkpoint.architecture
    stored_dtype = checkpoint.find(EMBEDDING, (model.vocabulary, model.hidden)).dtype
    layout = Layout(model, "f16" if stored_dtype == "f16" else "bf16", quantize)
    name = resident.name_for((checkpoint.identity, model.frequencies, layout.entries))
    if (buffer := resident.attach(client, name)) is not None:
        return Weights(model, layout, buffer, was_resident=True, name=name)
    with memory_file() as scratch:
        buffer = client.upload(_gather(client, checkpoint, layout, scratch), layout.size, progress)
    if not checkpoint.is_unchanged():
        raise ModelError("the weights' files changed while they were being read")
    resident.publish(buffer, name)
    return Weights(model, layout, buffer, was_resident=False, name=name)


def _gather(
    client: kiln.Client, checkpoint: Checkpoint, layout: Layout, scratch: BinaryIO
) -> list[kiln.Extent]:
    """Tensors that stay as they are come straight from their files. The rest go through `scratch`."""
    sources = [
        (entry, [checkpoint.find(name, shape) for name, shape in entry.parts.items()])
        for entry in layout.entries.values()
    ]
    converter = _Converter(client, layout.dtype, scratch)
    converter.put(layout.frequencies.offset, np.array(checkpoint.architecture.frequencies, np.float32))
    extents = []
    for entry, parts in sources:
        row = 0
        for stored in parts:
            if entry.scheme or stored.dtype != layout.dtype:
                converter.convert(stored, entry, row)
            else:
                offset = _row_offset(entry.places["q"], row)
                extents.append(kiln.Extent(stored.file, stored.offset, offset, stored.size))
            row += stored.shape[0]
    scratch.flush()
    return extents + converter.extents


def _row_offset(place: Place, row: int) -> int:
    return place.offset + row * (place.size // place.shape[0])


class _Converter:
    def __init__(self, client: kiln.Client, dtype: str, scratch: BinaryIO) -> None:
        self._client = client
        self._dtype = dtype
        self._scratch = scratch
        self._buffers: dict[str, kiln.Buffer] = {}
        self.extents: list[kiln.Extent] = []

    def put(self, offset: int, values: Array) -> None:
        self.extents.append(kiln.Extent(self._scratch, self._scratch.tell(), offset, values.nbytes))
        self._scratch.write(values.reshape(-1).view(np.uint8).data)

    def _reused(self, role: str, dtype: str, shape: tuple[int, ...]) -> kiln.Tensor:
        size = Place(0, dtype, shape).size
        if role not in self._buffers or self._buffers[role].size < size:
            self._buffers[role] = self._client.shared_buffer(size)
        return self._buffers[role].view(shape, dtype)

    def convert(self, stored: Stored, entry: Entry, first_row: int) -> None:
        rows, *width = stored.shape
        step = max(1, _PIECE // max(width, default=1))
        for start in range(0, rows, step):
            piece = self._reused("x", stored.dtype, (min(step, rows - start), *width))
            target = piece.numpy().reshape(-1).view(np.uint8).data
            if os.preadv(stored.file.fileno(), [target], stored.offset + start * (stored.size // rows)) < len(
                target
            ):
                raise ModelError(f"{stored.file.name} was cut short while it was being read")
            for name, values in self._encode(piece, entry).items():
                self.put(_row_offset(entry.places[name], first_row + start), values)

    def _encode(self, piece: kiln.Tensor, entry: Entry) -> dict[str, Array]:
        if not entry.scheme:
            return {"q": piece.numpy().astype(kiln.numpy_dtype(self._dtype))}
        outputs: dict[str, Any] = {
            name: self._reused(name, place.dtype, (piece.shape[0], place.shape[1]))
            for name, place in entry.places.items()
        }
        self._client.run("quantize", piece, block=(1, entry.scheme.group), **outputs)
        return {name: output.numpy() for name, output in outputs.items()}
