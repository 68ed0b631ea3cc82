"""Graphs built through ggml's public API, and run on any of its back ends."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import gguf_files
import numpy as np
from gguf_files import Array
from llama_cpp import PLUGIN, PREFIX

TYPES = {name: facts[0] for name, facts in gguf_files.TYPES.items()} | {"I32": 26, "I64": 27, "Q4_1": 3}
STORAGE = {"F32": "f4", "F16": "f2", "BF16": "u2", "I32": "i4", "I64": "i8"}
USAGE_WEIGHTS = 1
CONTEXT_BYTES = 1 << 20


class Tensor(ctypes.Structure):
    """The start of ggml_tensor."""

    _fields_ = (("type", c_int), ("buffer", c_void_p), ("ne", c_int64 * 4), ("nb", c_size_t * 4))


class ContextOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


def as_argument(value: Any) -> Any:
    """Any integer travels in a 64-bit register or stack slot, so one type serves for them all."""
    if isinstance(value, Tensor):
        return ctypes.byref(value)
    if isinstance(value, np.ndarray):
        return c_void_p(value.ctypes.data)
    return c_int64(value) if isinstance(value, int) else c_float(value) if isinstance(value, float) else value


class Library:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)

    def call(self, name: str, *arguments: Any, gives: Any = c_int64) -> Any:
        function = self.library[f"ggml_{name}"]
        function.restype = gives
        return function(*map(as_argument, arguments))

    def tensor(self, name: str, *arguments: Any) -> Tensor:
        tensor: Tensor = self.call(name, *arguments, gives=POINTER(Tensor)).contents
        return tensor


class Graph(ExitStack):
    """Shapes are in ggml's order, and `graph.NAME(...)` is ggml_NAME with the graph's context."""

    def __init__(self, ggml: Library) -> None:
        super().__init__()
        self.ggml, self.random = ggml, np.random.default_rng(1)
        options = ContextOptions(CONTEXT_BYTES, None, True)
        self.contexts = {role: self.owned("init", "free", options) for role in ("weights", "state", "work")}
        self.graph = ggml.call("new_graph", self.contexts["work"])
        self.new_tensor_1d(TYPES["F32"], 1)  # ggml gives no addresses to a context of nothing but views
        self.leaves: list[tuple[Tensor, Array]] = []
        self.results: list[Tensor] = []

    def owned(self, make: str, free: str, *arguments: Any) -> int:
        handle: int = self.ggml.call(make, *arguments)
        self.callback(self.ggml.call, free, handle)
        return handle

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        return lambda *arguments: self.ggml.tensor(name, self.contexts["work"], *arguments)

    def leaf(self, role: str, shape: tuple[int, ...], kind: str, values: Any) -> Tensor:
        """Values are normally distributed unless they are given."""
        tensor = self.ggml.tensor(
            "new_tensor", self.contexts[role], TYPES[kind], len(shape), np.array(shape, "i8")
        )
        values = self.random.standard_normal(shape[::-1]) if values is None else values
        data = values = np.ascontiguousarray(values, STORAGE[kind] if kind[0] == "I" else "f4")
        if kind[0] != "I" and values.size:
            data = np.empty(self.ggml.call("nbytes", tensor), "u1")
            self.ggml.call(
                "quantize_chunk", tensor.type, values, data, 0, values.size // shape[0], shape[0], None
            )
        self.leaves.append((tensor, data))
        return tensor

    def input(self, *shape: int, kind: str = "F32", values: Any = None) -> Tensor:
        tensor = self.leaf("work", shape, kind, values)
        self.ggml.call("set_input", tensor)
        return tensor

    def weights(self, *shape: int, kind: str = "F32", values: Any = None) -> Tensor:
        return self.leaf("weights", shape, kind, values)

    def matrix(self, *shape: int, kind: str = "F32") -> Tensor:
        """Weights whose products are about as large as their inputs."""
        return self.weights(*shape, kind=kind, values=self.random.normal(0, shape[0] ** -0.5, shape[::-1]))

    def state(self, *shape: int, kind: str = "F32") -> Tensor:
        """A tensor that outlives the graph, as a cache does. All of it counts as a result."""
        self.results.append(self.leaf("state", shape, kind, None))
        return self.results[-1]

    def ids(self, count: int, *shape: int, kind: str = "I32", distinct: bool = False) -> Tensor:
        """From 0 to count - 1."""
        if not distinct:
            return self.input(*shape, kind=kind, values=self.random.integers(0, count, shape[::-1]))
        order = self.random.random((*shape[:0:-1], count)).argsort()
        return self.input(*shape, kind=kind, values=order[..., : shape[0]])

    def part(self, tensor: Tensor, *shape: int, first: int = 0) -> Tensor:
        """A view with the tensor's strides, from column `first` on."""
        return self.view_4d(tensor, *shape, *tensor.ne[len(shape) :], *tensor.nb[1:], first * tensor.nb[0])

    def padded(self, *shape: int, kind: str = "F32") -> Tensor:
        """An input with gaps along every axis."""
        return self.part(
            self.input(shape[0] + 3, *(size + 1 for size in shape[1:]), kind=kind), *shape, first=1
        )

    def expand(self, tensor: Tensor) -> None:
        self.ggml.call("build_forward_expand", self.graph, tensor)

    def output(self, tensor: Tensor) -> None:
        self.ggml.call("set_output", tensor)
        self.expand(tensor)
        self.results.append(tensor)

    def op_names(self, refused_by: int = 0) -> list[str]:
        count = self.ggml.call("graph_n_nodes", self.graph, gives=c_int)
        return [
            self.ggml.call("op_desc", node, gives=c_char_p).decode()
            for node in (self.ggml.tensor("graph_node", self.graph, i) for i in range(count))
            if not (refused_by and self.ggml.call("backend_supports_op", refused_by, node, gives=c_bool))
        ]

    def allocate(self, backend: int, planned: bool) -> None:
        """A planned graph has weights and reuses memory, as llama.cpp's do."""
        for role, context in self.contexts.items():
            if planned and role == "work":
                buffer_type = self.ggml.call("backend_get_default_buffer_type", backend)
                allocator = self.owned("gallocr_new", "gallocr_free", buffer_type)
                if not self.ggml.call("gallocr_alloc_graph", allocator, self.graph, gives=c_bool):
                    raise MemoryError("the graph's tensors were not allocated")
                continue
            buffer = self.owned("backend_alloc_ctx_tensors", "backend_buffer_free", context, backend)
            if buffer and planned and role == "weights":
                self.ggml.call("backend_buffer_set_usage", buffer, USAGE_WEIGHTS)

    def compute(self, backend: int, planned: bool) -> list[Array]:
        self.allocate(backend, planned)
        for tensor, data in self.leaves:
            if data.size:
                self.ggml.call("backend_tensor_set", tensor, data, 0, data.nbytes)
        if status := self.ggml.call("backend_graph_compute", backend, self.graph, gives=c_int):
            raise RuntimeError(f"the graph failed with status {status}")
        return [self.read(tensor) for tensor in self.results]

    def read(self, tensor: Tensor) -> Array:
        """Blocks come as their bytes."""
        data = np.empty(self.ggml.call("nbytes", tensor), "u1")
        kind = next(name for name, number in TYPES.items() if number == tensor.type)
        if data.size:
            self.ggml.call("backend_tensor_get", tensor, data, 0, data.size)
        if not data.size or kind not in STORAGE:
            return data
        values: Array = np.ndarray(tensor.ne[::-1], STORAGE[kind], data, strides=tensor.nb[::-1])
        return (values.astype("u4") << 16).view("f4") if kind == "BF16" else values.copy()


@cache
def back_ends() -> tuple[Library, int, int]:
    """ggml, with its CPU and kiln. Only for a process that `apart` has started."""
    ggml = Library(PREFIX / "lib/libggml.so.0")
    assert ggml.call("backend_load", bytes(PLUGIN))
    cpu, kiln = (ggml.call("backend_init_by_name", name, None) for name in (b"CPU", b"KILN0"))
    assert cpu
    assert kiln
    ggml.call("backend_cpu_set_n_threads", cpu, 1)
    return ggml, cpu, kiln
