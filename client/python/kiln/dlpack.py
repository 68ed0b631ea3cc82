"""DLPack through numpy, which lacks bf16 and fp8: such a capsule passes through it labelled as unsigned."""

import ctypes
from typing import Any

import numpy as np

from kiln.dtypes import DTYPES, Array

CPU = (1, 0)

# DLDataTypeCode
_UNSIGNED = 1
_CODES = {"bf16": 4, "e4m3": 10, "e4m3fnuz": 11, "e5m2": 12, "e5m2fnuz": 13, "e8m0": 14}
_NAMES = {code: name for name, code in _CODES.items()}

# Where the DLTensor starts in each kind of capsule, and where its dtype's code lies in it.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_CODE_OFFSET = 20

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _code_in(capsule: object) -> ctypes.c_uint8:
    name = _capsule_name(capsule)
    return ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name] + _CODE_OFFSET)


class _Relabelled:
    def __init__(self, source: Any) -> None:
        self._source = source
        self.dtype: str | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        code = _code_in(capsule)
        self.dtype = _NAMES.get(code.value)
        if self.dtype:
            code.value = _UNSIGNED
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._source.__dlpack_device__()


def as_array(source: Any) -> Array:
    """A numpy view of anything in host memory that speaks DLPack, or else numpy's own conversion."""
    if isinstance(source, np.ndarray) or not hasattr(source, "__dlpack__"):
        array = np.asarray(source)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    # torch exports neither a tensor that tracks gradients nor a lazy conjugate, and drops a lazy negation.
    if hasattr(source, "resolve_neg"):
        source = source.detach().resolve_conj().resolve_neg()
    relabelled = _Relabelled(source)
    array = np.from_dlpack(relabelled)
    return array.view(DTYPES[relabelled.dtype].numpy) if relabelled.dtype else array


def export(array: Array, dtype: str, options: dict[str, Any]) -> Any:
    options = {name: value for name, value in options.items() if value is not None}
    if dtype not in _CODES:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    _code_in(capsule).value = _CODES[dtype]
    return capsule
