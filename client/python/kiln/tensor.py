"""Views of buffers and of programs' temporaries. Making one moves no data."""

import math
import operator
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kiln import dlpack, native
from kiln.dtypes import DTYPES, Array, DTypeLike, dtype_name

if TYPE_CHECKING:
    from kiln.buffer import Buffer

ROWS = -1
"""In a program, as the size of a first axis: the number of rows that each run gives."""

Shape = tuple[int, ...]
_PADDING = [(0,) * (native.MAX_RANK - rank) for rank in range(native.MAX_RANK + 1)]


class Temporary(NamedTuple):
    """What a view of a program's intermediate has in place of a buffer."""

    id: int
    program: object


def as_shape(shape: int | Sequence[int]) -> Shape:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else (shape,)))
    if sizes and (sizes[0] < ROWS or min(sizes[1:], default=0) < 0):
        raise ValueError(f"the shape {sizes} has a negative size; only the first may be ROWS")
    return sizes


def dense_strides(shape: Shape) -> Shape:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= max(size, 1)
    return tuple(reversed(strides))


def pack_view(buffer: int, offset: int, dtype: str, shape: Shape, strides: Shape) -> bytes:
    if len(shape) > native.MAX_RANK:
        raise ValueError(f"the shape {shape} has {len(shape)} axes; the limit is {native.MAX_RANK}")
    padding, code = _PADDING[len(shape)], DTYPES[dtype].code
    try:
        return native.TENSOR.pack(buffer, offset, code, len(shape), *shape, *padding, *strides, *padding)
    except struct.error as cause:
        raise ValueError(f"bad view {shape} with strides {strides} at offset {offset}: {cause}") from None


def _strides_for(old_shape: Shape, old_strides: Shape, shape: Shape) -> Shape | None:
    """Strides that give the same elements a new shape, if there are any."""
    if 0 in shape:
        return dense_strides(shape)
    old = [(size, stride) for size, stride in zip(old_shape, old_strides, strict=True) if size != 1]
    strides: list[int] = []
    left, stride = 1, 1  # what remains of the run of old axes that is being split
    for size in reversed(shape):
        while left % size:
            outer_size, outer_stride = old.pop()
            if left == 1:
                stride = outer_stride
            elif outer_stride != left * stride:
                return None
            left *= outer_size
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))


class Tensor:
    """`offset` counts bytes and `strides` elements. Slicing and reshaping follow numpy, and never copy."""

    __slots__ = ("buffer", "dtype", "offset", "shape", "strides")

    def __init__(
        self, buffer: "Buffer | Temporary", offset: int, dtype: str, shape: Shape, strides: Shape
    ) -> None:
        self.buffer = buffer
        self.offset = offset
        self.dtype = dtype
        self.shape = shape
        self.strides = strides

    def __repr__(self) -> str:
        sizes = ", ".join("ROWS" if size == ROWS else str(size) for size in self.shape)
        return f"<kiln.Tensor {self.dtype}[{sizes}]>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def has_rows(self) -> bool:
        return self.shape[:1] == (ROWS,)

    def as_strided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> "Tensor":
        """Any view of the same memory, starting `shift` elements after this one."""
        if len(shape) != len(strides):
            raise ValueError(f"the shape {tuple(shape)} and the strides {tuple(strides)} differ in length")
        if ROWS in shape[1:]:
            raise ValueError(f"the rows of {self!r} must stay its first axis")
        kind = DTYPES[self.dtype]
        blocks, inside = divmod(shift, kind.block_elements)
        if inside:
            raise ValueError(f"a view of {self!r} cannot start inside a {'byte' if kind.bits else 'block'}")
        offset = self.offset + blocks * kind.block_bytes
        return Tensor(self.buffer, offset, self.dtype, tuple(shape), tuple(strides))

    def rows(self) -> "Tensor":
        """The same view with ROWS as its first size."""
        return self.as_strided((ROWS, *self.shape[1:]), self.strides)

    def __getitem__(self, key: Any) -> "Tensor":
        """Takes integers, slices, None and `...`. On ROWS, a slice with an end gives a fixed size."""
        keys = list(key) if isinstance(key, tuple) else [key]
        spare = self.ndim - sum(part is not None and part is not ... for part in keys)
        gaps = [at for at, part in enumerate(keys) if part is ...] or [len(keys)]
        if spare < 0 or len(gaps) > 1:
            raise IndexError(f"too many indices for {self!r}")
        keys[gaps[0] : gaps[0] + 1] = [slice(None)] * spare
        axes = zip(self.shape, self.strides, strict=True)
        shape, strides, shift = [], [], 0
        for part in keys:
            size, stride = (1, 0) if part is None else next(axes)
            if part is None or isinstance(part, slice):
                start, size, step = _sliced(part or slice(None), size)
                shape.append(size)
                strides.append(stride * step)
            else:
                start = _indexed(operator.index(part), size)
            shift += start * stride
        return self.as_strided(shape, strides, shift)

    def reshape(self, *shape: Any) -> "Tensor":
        """One size may be -1. A view with ROWS keeps that axis, and names it first."""
        sizes = list(map(operator.index, shape[0] if shape and isinstance(shape[0], Sequence) else shape))
        kept = int(self.has_rows)
        if kept and sizes[:1] != [ROWS]:
            raise ValueError(f"the rows of {self!r} must stay its first axis")
        new, count = sizes[kept:], math.prod(self.shape[kept:])
        if new.count(-1) == 1 and 0 not in new:
            new[new.index(-1)] = count // -math.prod(new)
        if math.prod(new) != count or min(new, default=0) < 0:
            raise ValueError(f"{self!r} cannot take the shape {tuple(sizes)}")
        strides = _strides_for(self.shape[kept:], self.strides[kept:], tuple(new))
        if strides is None:
            raise ValueError(f"{self!r} with strides {self.strides} needs a copy to become {tuple(sizes)}")
        return self.as_strided((*self.shape[:kept], *new), self.strides[:kept] + strides)

    def permute(self, *axes: int) -> "Tensor":
        order = [_indexed(axis, self.ndim) for axis in axes]
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"{axes} is not an order of the axes of {self!r}")
        return self.as_strided([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    @property
    def T(self) -> "Tensor":
        return self.permute(*reversed(range(self.ndim)))

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        sizes = as_shape(shape)
        added = len(sizes) - self.ndim
        axes = list(zip(self.shape, sizes[max(added, 0) :], self.strides, strict=False))
        if added < 0 or any(old not in (1, new) for old, new, _ in axes):
            raise ValueError(f"{self!r} does not broadcast to {sizes}")
        return self.as_strided(sizes, [0] * added + [stride * (old == new) for old, new, stride in axes])

    def view(self, dtype: DTypeLike) -> "Tensor":
        """The same bits as another dtype. If its width differs, so does the size of the last axis."""
        name = dtype_name(dtype)
        old, new = DTYPES[self.dtype], DTYPES[name]
        if (old.block_elements, old.block_bytes) == (new.block_elements, new.block_bytes):
            return Tensor(self.buffer, self.offset, name, self.shape, self.strides)
        scaled = (*self.strides[:-1], *self.shape[-1:])
        is_dense = self.strides[-1:] == (1,) or self.shape[-1:] in ((0,), (1,))
        sizes = [count // old.block_elements * old.block_bytes for count in scaled]
        cuts = any(count % old.block_elements for count in scaled) or any(n % new.block_bytes for n in sizes)
        if not is_dense or scaled[-1] == ROWS or cuts:
            raise ValueError(f"the last axis of {self!r} with strides {self.strides} is not whole {name}s")
        *strides, size = (count // new.block_bytes * new.block_elements for count in sizes)
        return Tensor(self.buffer, self.offset, name, (*self.shape[:-1], size), (*strides, 1))

    def _memory(self) -> "Buffer":
        if isinstance(self.buffer, Temporary) or self.has_rows:
            raise TypeError(f"{self!r} has values only inside a run of its program")
        return self.buffer

    def _in_bytes(self) -> "Tensor":
        return self.view("u8") if DTYPES[self.dtype].bits < 8 else self

    def _span(self) -> tuple[int, int]:
        """The offset and the size of the bytes that hold it."""
        if 0 in self.shape:
            return 0, 0
        width = DTYPES[self.dtype].bits // 8
        reaches = [(size - 1) * stride * width for size, stride in zip(self.shape, self.strides, strict=True)]
        start, size = self.offset + sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + width
        if start < 0 or start + size > self._memory().size:
            raise ValueError(f"{self!r} spans {size} bytes at offset {start}, which leave {self.buffer!r}")
        return start, size

    def _over(self, data: Array, start: int) -> Array:
        dtype = DTYPES[self.dtype].numpy
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, data.data, self.offset - start, strides)

    def numpy(self) -> Array:
        """A shared tensor's own memory, at once; for any other, a copy after the jobs already submitted.

        The 4-bit and the block dtypes come as bytes.
        """
        buffer, view = self._memory(), self._in_bytes()
        start, size = view._span()
        shared = buffer.kind == "shared"
        return view._over(buffer.numpy()[start:] if shared else buffer.read(start, size), start)

    def write(self, values: Any) -> None:
        """Assigns as numpy does, converting and broadcasting, after the jobs already submitted."""
        buffer, view = self._memory(), self._in_bytes()
        start, size = view._span()
        if buffer.kind == "shared":
            buffer.connection.settle()
            self.numpy()[...] = dlpack.as_array(values)
            return
        is_dense = view.strides == dense_strides(view.shape)
        data = np.empty(size, np.uint8) if is_dense else buffer.read(start, size)
        view._over(data, start)[...] = dlpack.as_array(values)
        buffer.write(data, start)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self.numpy()
        converts = dtype is not None and dtype != array.dtype
        if copy is False and (converts or self._memory().kind != "shared"):
            raise ValueError(f"that array of {self!r} would be a copy")
        return array.astype(dtype or array.dtype) if copy or converts else array

    def __dlpack__(self, **options: Any) -> Any:
        if options.get("copy") is False and self._memory().kind != "shared":
            raise BufferError(f"{self!r} is on the device, so it can only be copied")
        array = self.numpy()
        if min(array.strides, default=0) < 0:
            raise BufferError(f"{self!r} has a negative stride, which torch cannot import: copy it first")
        return dlpack.export(array, self.dtype, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU


def _indexed(index: int, size: int) -> int:
    if not (index >= 0 if size == ROWS else -size <= index < size):
        raise IndexError(f"index {index} is outside an axis of size {'ROWS' if size == ROWS else size}")
    return index + size * (index < 0)


def _sliced(part: slice, size: int) -> tuple[int, int, int]:
    """The start, the size and the step."""
    if part == slice(None):
        return 0, size, 1
    if size == ROWS:
        if part.stop is None or min(part.start or 0, part.stop, part.step or 1) < 0:
            raise IndexError("a slice of ROWS needs an end, and cannot count from the last row")
        size = part.stop
    taken = range(*part.indices(size))
    return taken.start if taken else 0, len(taken), taken.step
