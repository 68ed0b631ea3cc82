"""Quantization in numpy and ml_dtypes, to compare kiln's with."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

FLOATS: dict[str, Any] = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
}
INTEGERS = {"i8": (-128, 127), "u8": (0, 255), "i4": (-8, 7), "u4": (0, 15)}
PACKED = ("i4", "u4", "e2m1")

Array = NDArray[Any]
Block = tuple[int, int]


def largest_float(dtype: str) -> float:
    values = decode(np.arange(256, dtype=np.uint8), dtype)
    return float(values[np.isfinite(values)].max())


def pack(codes: Array) -> Array:
    even = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)]).astype(np.uint8) & 15
    return np.asarray(even[..., ::2] | even[..., 1::2] << 4, np.uint8)


def decode(stored: Array, dtype: str) -> Array:
    """The values of raw bytes; a packed dtype doubles the last axis."""
    codes = stored.view(np.uint8)
    if dtype in PACKED:
        codes = np.stack([codes & 15, codes >> 4], axis=-1).reshape(*codes.shape[:-1], -1)
    if dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            return np.asarray(codes.view(FLOATS[dtype]), np.float64)
    least, most = INTEGERS[dtype]
    return np.where(codes > most, codes.astype(np.float64) + 2 * least, codes)


def encode(values: Array, dtype: str) -> Array:
    """Raw bytes, rounded to nearest even and saturated."""
    if dtype in FLOATS:
        most = largest_float(dtype)
        codes = np.clip(values, -most, most).astype(FLOATS[dtype]).view(np.uint8)
    else:
        codes = np.clip(np.rint(values), *INTEGERS[dtype]).astype(np.int64).astype(np.uint8)
    return pack(codes) if dtype in PACKED else codes


def spread(blocks: Array, block: Block, shape: tuple[int, ...]) -> Array:
    """One element a block, repeated to an operand's shape."""
    rows, columns = (np.arange(size) // (step or size) for size, step in zip(shape[-2:], block, strict=True))
    return blocks[..., rows, :][..., columns]


def per_block(reduce: np.ufunc, x: Array, block: Block) -> Array:
    for axis, step in zip((-2, -1), block, strict=True):
        x = reduce.reduceat(x, np.arange(0, x.shape[axis], step or x.shape[axis]), axis)
    return x


def quantize(
    x: Array, dtype: str, block: Block, scale_dtype: Any = np.float32, with_zero: bool = False
) -> tuple[Array, Array, Array]:
    """The raw codes, the scale and the zero of f32 values."""
    least, most = INTEGERS.get(dtype) or (0, largest_float(dtype))
    low, high = per_block(np.minimum, x, block).clip(max=0), per_block(np.maximum, x, block).clip(min=0)
    absmax = np.maximum(-low, high)
    if scale_dtype == FLOATS["e8m0"]:
        exact = np.exp2((np.frexp(absmax)[1] - np.frexp(most)[1]).clip(min=-127).astype(np.float64))
    else:
        exact = (high - low) / np.float32(most - least) if with_zero else absmax / np.float32(most)
        exact = exact.clip(min=2.0**-24 if scale_dtype == np.float16 else 2.0**-126)
    scale = np.where(absmax == 0, 1, exact).astype(scale_dtype).astype(np.float32)
    zero = np.clip(least - np.rint(low / scale), least, most) * with_zero
    ratio = x / spread(scale, block, x.shape)
    return encode(np.rint(ratio) + spread(zero, block, x.shape) if with_zero else ratio, dtype), scale, zero


def dequantize(codes: Array, scale: Array, zero: Array, block: Block) -> Array:
    return np.asarray((codes - spread(zero, block, codes.shape)) * spread(scale, block, codes.shape))


def relative_error(actual: Array, exact: Array) -> float:
    """In the Frobenius norm; infinite for a NaN."""
    return float(np.nan_to_num(np.linalg.norm(actual - exact) / (np.linalg.norm(exact) or 1), nan=np.inf))


# The schemes of `kiln quantize`: the codes' dtype, the block, the scale's dtype, and whether there is a zero.
SCHEMES: dict[str, tuple[str, Block, Any, bool]] = {
    **{
        f"int4-{kind}{name}": (dtype, (1, size), np.float16, dtype == "u4")
        for kind, dtype in (("", "u4"), ("sym-", "i4"))
        for name, size in (("g32", 32), ("g64", 64), ("g128", 128), ("row", 0))
    },
    **{
        f"{kind}-{name}": (dtype, block, np.float32, False)
        for kind, dtype in (("int8", "i8"), ("fp8", "e4m3"))
        for name, block in (("tensor", (0, 0)), ("row", (1, 0)), ("g128", (1, 128)), ("block", (128, 128)))
    },
    "mxfp8": ("e4m3", (1, 32), FLOATS["e8m0"], False),
    "mxfp4": ("e2m1", (1, 32), FLOATS["e8m0"], False),
}


def round_trip(
    x: Array, dtype: str, block: Block, scale_dtype: Any = np.float32, with_zero: bool = False
) -> Array:
    """What quantization leaves of x, in float64."""
    raw, scale, zero = quantize(x.astype(np.float32), dtype, block, scale_dtype, with_zero)
    return dequantize(decode(raw, dtype)[..., : x.shape[-1]], scale, zero, block)
