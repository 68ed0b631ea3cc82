"""Writing GGUF models with numpy alone: tiny random ones, and SmolLM2 from its checkpoint."""

import json
import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
ALIGNMENT = 32

# ggml's number for each type, and the elements and bytes of a block.
TYPES = {
    "F32": (0, 1, 4),
    "F16": (1, 1, 2),
    "BF16": (30, 1, 2),
    "Q8_0": (8, 32, 34),
    "Q4_0": (2, 32, 18),
    "Q5_0": (6, 32, 22),
    "Q4_K": (12, 256, 144),
    "Q5_K": (13, 256, 176),
    "Q6_K": (14, 256, 210),
    "MXFP4": (39, 32, 17),
}
_STRING, _LIST = 8, 9
_SCALARS = {bool: (7, "?"), int: (4, "I"), float: (6, "f"), np.int32: (5, "i")}


@dataclass
class Tensor:
    kind: str  # a key of TYPES
    shape: tuple[int, ...]  # outermost first
    data: Array


def encode(values: Array, kind: str) -> Tensor:
    """As F32, F16 or BF16."""
    data: Array = np.ascontiguousarray(values, np.float16 if kind == "F16" else np.float32)
    if kind == "BF16":
        bits = data.view(np.uint32)
        data = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    return Tensor(kind, values.shape, data)


def _pack(value: Any) -> tuple[int, bytes]:
    if isinstance(value, str):
        return _STRING, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        items = [_pack(item) for item in value]
        return _LIST, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    number, code = _SCALARS[type(value)]
    return number, struct.pack(f"<{code}", value)


def write_gguf(path: Path, keys: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Path:
    header, offset = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys))], 0
    for key, value in keys.items():
        number, data = _pack(value)
        header += [_pack(key)[1], struct.pack("<I", number), data]
    for name, tensor in tensors.items():
        rank = len(tensor.shape)
        header += [
            _pack(name)[1],
            struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], TYPES[tensor.kind][0], offset),
        ]
        offset += tensor.data.nbytes + -tensor.data.nbytes % ALIGNMENT
    with path.open("wb") as file:
        for part in [memoryview(b"".join(header)), *(tensor.data.data for tensor in tensors.values())]:
            file.write(part)
            file.write(bytes(-file.tell() % ALIGNMENT))
    return path


@dataclass(frozen=True)
class Shape:
    hidden: int = 256
    intermediate: int = 512
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    vocabulary: int = 128

    def keys(self, architecture: str, own: Mapping[str, Any]) -> dict[str, Any]:
        """`own` adds or replaces keys, without the architecture's prefix."""
        keys = {
            "context_length": 8192,
            "embedding_length": self.hidden,
            "feed_forward_length": self.intermediate,
            "block_count": self.layers,
            "vocab_size": self.vocabulary,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.dimension_count": self.head_size,
            "rope.freq_base": 10000.0,
            **own,
        }
        return {"general.architecture": architecture} | {f"{architecture}.{key}": keys[key] for key in keys}

    def layer(self, architecture: str) -> dict[str, tuple[int, ...]]:
        """The shapes of a dense layer's tensors."""
        q, kv = self.heads * self.head_size, self.kv_heads * self.head_size
        rows = {"attn_q": q, "attn_k": kv, "attn_v": kv}
        shapes: dict[str, tuple[int, ...]] = {
            "attn_norm.weight": (self.hidden,),
            **{f"{name}.weight": (count, self.hidden) for name, count in rows.items()},
            "attn_output.weight": (self.hidden, q),
            "ffn_norm.weight": (self.hidden,),
            "ffn_gate.weight": (self.intermediate, self.hidden),
            "ffn_down.weight": (self.hidden, self.intermediate),
            "ffn_up.weight": (self.intermediate, self.hidden),
        }
        if architecture.startswith("qwen2"):
            shapes |= {f"{name}.bias": (count,) for name, count in rows.items()}
        if architecture.startswith("qwen3"):
            shapes |= dict.fromkeys(("attn_q_norm.weight", "attn_k_norm.weight"), (self.head_size,))
        return shapes

    def tensors(self, layer: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """Without output.weight, for which most architectures then use the embedding."""
        return {"token_embd.weight": (self.vocabulary, self.hidden), "output_norm.weight": (self.hidden,)} | {
            f"blk.{index}.{name}": shape for index in range(self.layers) for name, shape in layer.items()
        }


def letters(count: int) -> dict[str, Any]:
    """A vocabulary with a token for each printable ASCII character."""
    unknown, control, byte, normal = map(np.int32, (2, 3, 6, 1))
    tokens = ["<unk>", "<s>", "</s>", "<0x0A>", "\u2581", *map(chr, range(33, 127))]
    tokens += [f"[{index}]" for index in range(len(tokens), count)]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": [0.0] * count,
        "tokenizer.ggml.token_type": [unknown, control, control, byte] + [normal] * (count - 4),
    }


def tiny_model(
    path: Path,
    architecture: str = "llama",
    kind: str = "F16",
    shape: Shape | None = None,
    keys: Mapping[str, Any] | None = None,
    layer: Mapping[str, tuple[int, ...]] | None = None,
) -> Path:
    """Its activations stay near 1, so every op matters to the logits. `layer` replaces the dense one."""
    shape, generator = shape or Shape(), np.random.default_rng(1)

    def make(name: str, sizes: tuple[int, ...]) -> Tensor:
        values = generator.standard_normal(sizes, np.float32)
        if len(sizes) == 1 or name.endswith(".bias"):
            return encode(1 + 0.2 * values if "norm" in name else 0.5 * values, "F32")
        gain = 1.5 if any(part in name for part in ("attn_q", "attn_k")) or name == "output.weight" else 1
        return encode(values * gain / math.sqrt(sizes[-1]), "F32" if "gate_inp" in name else kind)

    shapes = shape.tensors(layer or shape.layer(architecture)) | {
        "output.weight": (shape.vocabulary, shape.hidden)
    }
    tensors = {name: make(name, sizes) for name, sizes in shapes.items()}
    if architecture == "llama":
        tensors["rope_freqs.weight"] = encode(np.linspace(1, 8, shape.head_size // 2), "F32")
    return write_gguf(path, shape.keys(architecture, keys or {}) | letters(shape.vocabulary), tensors)


_HUB_NAMES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{name}": f"self_attn.{name}_proj" for name in "qkv"},
    **{f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}


def _bf16_reader(path: Path) -> Callable[[str], Array]:
    file = np.memmap(path, np.uint8, "r")
    start = 8 + int(file[:8].view("<u8")[0])
    entries = json.loads(file[8:start].tobytes())

    def read(name: str) -> Array:
        first, end = entries[name]["data_offsets"]
        bits = np.asarray(file[start + first : start + end]).view(np.uint16).astype(np.uint32) << 16
        values: Array = bits.view(np.float32).reshape(entries[name]["shape"])
        return values

    return read


def _byte_pairs(folder: Path) -> dict[str, Any]:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    numbers, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(numbers, key=numbers.get),
        "tokenizer.ggml.token_type": [
            np.int32(3 if index in special else 1) for index in range(len(numbers))
        ],
        "tokenizer.ggml.merges": [
            pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]
        ],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 0,
        "tokenizer.ggml.add_bos_token": False,
    }


def smol_model(path: Path, folder: Path, kind: str = "F16", widened: bool = False) -> Path:
    """SmolLM2-135M. `widened` is the same function, with rows padded to 768 so that K-quants divide them."""
    hidden = 768 if widened else 576
    shape, share = Shape(hidden, 1536, 30, hidden // 64, hidden // 192, 64, 49152), 576 / hidden
    read = _bf16_reader(folder / "model.safetensors")

    def convert(name: str, sizes: tuple[int, ...]) -> Tensor:
        *block, part, _ = name.split(".")
        values = read(
            ".".join(["model", *(["layers", block[1]] if block else []), _HUB_NAMES[part], "weight"])
        )
        if part in ("attn_q", "attn_k"):  # ggml's Llama turns neighbouring columns
            values = values.reshape(-1, 2, 32, 576).swapaxes(1, 2).reshape(-1, 576)
        if widened:
            values = np.pad(values, [(0, size - own) for size, own in zip(sizes, values.shape, strict=True)])
        return encode(values * math.sqrt(share), "F32") if len(sizes) == 1 else encode(values, kind)

    keys = shape.keys("llama", {"rope.freq_base": 1e5, "attention.layer_norm_rms_epsilon": 1e-5 * share})
    tensors = {name: convert(name, sizes) for name, sizes in shape.tensors(shape.layer("llama")).items()}
    return write_gguf(path, keys | _byte_pairs(folder), tensors)
