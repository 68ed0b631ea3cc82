"""Strided views of memory that has no address yet, which the lowerings compute with."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

FLOATS = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}
DTYPES = FLOATS | {
    torch.bool: "u8",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int32: "i32",
    torch.int64: "i64",
}
MAX_RANK = 8


class Place(enum.Enum):
    TEMPORARY = enum.auto()  # within one program
    DEVICE = enum.auto()  # from one program to a later one
    SHARED = enum.auto()  # to or from torch
    WEIGHTS = enum.auto()


@dataclass(eq=False)
class Region:
    place: Place
    dtype: torch.dtype
    length: int  # in elements

    @property
    def size(self) -> int:
        return int(self.length * self.dtype.itemsize)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from a view's first to its last."""
    return 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))


class View(NamedTuple):
    region: Region
    offset: int  # in elements, as the strides are
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def allocate(
        place: Place, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int] | None = None
    ) -> "View":
        strides = dense_strides(shape) if strides is None else strides
        return View(Region(place, dtype, span(shape, strides)), 0, tuple(shape), tuple(strides))

    @property
    def dtype(self) -> torch.dtype:
        return self.region.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def permute(self, *axes: int) -> "View":
        shape, strides = tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes)
        return View(self.region, self.offset, shape, strides)

    def transpose(self, first: int = -2, second: int = -1) -> "View":
        axes = list(range(self.rank))
        axes[first], axes[second] = axes[second], axes[first]
        return self.permute(*axes)

    def narrow(self, axis: int, start: int, length: int) -> "View":
        shape = list(self.shape)
        shape[axis] = length
        return View(self.region, self.offset + start * self.strides[axis], tuple(shape), self.strides)

    def select(self, axis: int, index: int) -> "View":
        axis %= self.rank
        return self.narrow(axis, index, 1).permute(*(a for a in range(self.rank) if a != axis))

    def unsqueeze(self, axis: int) -> "View":
        axis %= self.rank + 1
        stride = self.shape[axis] * self.strides[axis] if axis < self.rank else 1
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return View(self.region, self.offset, shape, (*self.strides[:axis], stride, *self.strides[axis:]))

    def split(self, axis: int, outer: int) -> "View":
        """Two axes in place of one, the first of `outer` entries."""
        inner, stride = self.shape[axis] // outer, self.strides[axis]
        shape = (*self.shape[:axis], outer, inner, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], inner * stride, *self.strides[axis:])
        return View(self.region, self.offset, shape, strides)

    def expand(self, shape: Sequence[int]) -> "View":
        added = len(shape) - self.rank
        axes = zip(self.shape, self.strides, shape[added:], strict=True)
        strides = (0,) * added + tuple(stride if size == wanted else 0 for size, stride, wanted in axes)
        return View(self.region, self.offset, tuple(shape), strides)

    def reshape(self, *shape: int) -> "View":
        """Of a dense view."""
        assert self.is_dense
        return View(self.region, self.offset, shape, dense_strides(shape))
