"""Dtypes are their names, such as "bf16". numpy's, ml_dtypes' and torch's are accepted in their place."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DTypeLike = object
Array = NDArray[Any]


class DType(NamedTuple):
    code: int  # kiln_dtype
    bits: int  # 0 for a block dtype
    numpy: "np.dtype[Any]"  # bytes, for the packed and the block dtypes
    block_elements: int  # the fewest that fill whole bytes
    block_bytes: int


DTYPES = {
    name: DType(code, bits, np.dtype(kind), -(-8 // bits), -(-bits // 8))
    for code, (name, bits, kind) in enumerate(
        [
            ("f16", 16, np.float16),
            ("bf16", 16, ml_dtypes.bfloat16),
            ("f32", 32, np.float32),
            ("f64", 64, np.float64),
            ("c64", 64, np.complex64),
            ("c128", 128, np.complex128),
            ("i8", 8, np.int8),
            ("u8", 8, np.uint8),
            ("i32", 32, np.int32),
            ("i64", 64, np.int64),
            ("e4m3", 8, ml_dtypes.float8_e4m3fn),
            ("e5m2", 8, ml_dtypes.float8_e5m2),
            ("e4m3fnuz", 8, ml_dtypes.float8_e4m3fnuz),
            ("e5m2fnuz", 8, ml_dtypes.float8_e5m2fnuz),
            ("e8m0", 8, ml_dtypes.float8_e8m0fnu),
            ("i4", 4, np.uint8),
            ("u4", 4, np.uint8),
            ("e2m1", 4, np.uint8),
        ],
        start=1,
    )
}
DTYPES |= {
    name: DType(code, 0, np.dtype(np.uint8), elements, size)
    for code, (name, elements, size) in enumerate(
        [
            ("q8_0", 32, 34),
            ("q4_0", 32, 18),
            ("q5_0", 32, 22),
            ("q4_k", 256, 144),
            ("q5_k", 256, 176),
            ("q6_k", 256, 210),
            ("mxfp4", 32, 17),
        ],
        start=len(DTYPES) + 1,
    )
}
NAMES_BY_CODE = {dtype.code: name for name, dtype in DTYPES.items()}

# torch spells its dtypes as numpy and ml_dtypes do.
_NAMES_BY_SPELLING = {dtype.numpy.name: name for name, dtype in DTYPES.items() if dtype.bits >= 8}
_NAMES_BY_SPELLING |= {"bool": "u8"} | {name: name for name in DTYPES}


def dtype_name(dtype: DTypeLike) -> str:
    """kiln's name for a dtype. Booleans are u8. As text, "i8" and "u8" have kiln's meaning, not numpy's."""
    if isinstance(dtype, str):
        spelling = dtype.lower().removeprefix("torch.")
    elif isinstance(dtype, np.dtype | type):
        spelling = np.dtype(dtype).name
    else:
        spelling = str(dtype).removeprefix("torch.")
    if spelling not in _NAMES_BY_SPELLING:
        raise TypeError(f"kiln has no dtype {spelling}; it has {', '.join(DTYPES)}")
    return _NAMES_BY_SPELLING[spelling]


def numpy_dtype(dtype: DTypeLike) -> "np.dtype[Any]":
    """uint8 for the packed and the block dtypes."""
    return DTYPES[dtype_name(dtype)].numpy
