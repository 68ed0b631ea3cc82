"""The Python side of bridge.h."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path

import torch

DTYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "c64",
    torch.complex128: "c128",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
}
# The elements and the bytes of a block.
BLOCKS = {
    "q8_0": (32, 34),
    "q4_0": (32, 18),
    "q5_0": (32, 22),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "mxfp4": (32, 17),
}
PACKED = BLOCKS | dict.fromkeys(["i4", "u4", "e2m1"], (2, 1))
SIGNATURES = {
    "error": (c_char_p,),
    "open": (c_bool, c_char_p, c_char_p, c_char_p, c_int, c_uint64),
    "device_name": (c_char_p,),
    "stream": (c_void_p,),
    "begin": (c_bool, c_char_p),
    "operand": (c_bool, c_char_p, c_uint64, c_char_p, c_int, POINTER(c_int64), POINTER(c_int64), c_bool),
    "param": (c_bool, c_char_p, c_char_p),
    "plan": (c_void_p,),
    "variant": (c_char_p, c_void_p),
    "scratch_size": (c_uint64, c_void_p),
    "launch": (c_bool, c_void_p),
    "wait": (c_bool,),
    "free": (None, c_void_p),
}


class Refused(Exception):
    pass


@dataclass
class View:
    """A tensor that counts as weights, or whose bytes have a dtype that torch lacks."""

    tensor: torch.Tensor
    dtype: str = ""
    is_weights: bool = False


class Plan:
    """Calling it queues its launches. It keeps its operands alive."""

    def __init__(self, kernels: "Kernels", handle: int, arguments: dict[str, object]) -> None:
        self.kernels, self.handle, self.arguments = kernels, handle, arguments
        self.variant = kernels.library.bridge_variant(handle).decode()
        self.scratch_size = kernels.library.bridge_scratch_size(handle)

    def __call__(self) -> None:
        self.kernels.call("launch", self.handle)

    def __del__(self) -> None:
        self.kernels.library.bridge_free(self.handle)


class Kernels:
    """On a GPU, kiln's stream becomes torch's current one, if it `shares_stream`."""

    def __init__(
        self,
        build: Path,
        device: str,
        cpu_threads: int = 0,
        scratch_size: int = 1 << 30,
        shares_stream: bool = True,
    ) -> None:
        self.library = ctypes.CDLL(str(build.resolve() / "tests/bench/libbench_bridge.so"))
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(self.library, f"bridge_{name}")
            function.restype, function.argtypes = result, arguments
        folders = [str(build / folder) for folder in ("configs/tables", "kernels/gpu")]
        self.call("open", device, *folders, cpu_threads, scratch_size)
        self.device_name = self.library.bridge_device_name().decode()
        if device != "cpu" and shares_stream:
            torch.cuda.set_stream(torch.cuda.ExternalStream(self.library.bridge_stream()))

    def call(self, name: str, *arguments: object) -> int:
        encoded = [value.encode() if isinstance(value, str) else value for value in arguments]
        result: int = getattr(self.library, f"bridge_{name}")(*encoded)
        if not result:
            raise Refused(self.library.bridge_error().decode())
        return result

    def plan(self, op: str, **arguments: object) -> Plan:
        """Tensors and Views are operands, and the rest parameters, `variant` and `launch.NAME` too."""
        self.call("begin", op)
        for name, value in arguments.items():
            if isinstance(value, torch.Tensor | View):
                self.set_operand(name, value if isinstance(value, View) else View(value))
            else:
                self.call("param", name, str(value))
        return Plan(self, self.call("plan"), arguments)

    def set_operand(self, name: str, view: View) -> None:
        tensor = view.tensor
        shape, strides = list(tensor.shape), list(tensor.stride())
        if view.dtype in PACKED:
            elements, size = PACKED[view.dtype]
            shape[-1] = shape[-1] // size * elements
            strides[:-1] = [stride // size * elements for stride in strides[:-1]]
        axes = c_int64 * len(shape)
        dtype = view.dtype or DTYPES[tensor.dtype]
        self.call(
            "operand",
            name,
            tensor.data_ptr(),
            dtype,
            len(shape),
            axes(*shape),
            axes(*strides),
            view.is_weights,
        )

    def wait(self) -> None:
        self.call("wait")
