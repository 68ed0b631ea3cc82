"""Where each of a model's tensors lies in its one weights buffer, and which stored tensors make it up."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from kiln.dtypes import DTYPES
from kiln.generate.architecture import Architecture

ALIGNMENT = 256
EMBEDDING = "model.embed_tokens.weight"

Shape = tuple[int, ...]
Parts = dict[str, Shape]  # stored tensors, which are stacked along their first axis


class Scheme(NamedTuple):
    codes: str
    group: int  # the columns that share a scale; 0 for a whole row
    scale: str
    zero: str | None = None


# For the layers, and for the head, where 4 bits cost the most quality.
SCHEMES = {
    "int4": (Scheme("u4", 128, "bf16", "u8"), Scheme("i8", 0, "f32")),
    "fp8": (Scheme("e4m3", 0, "f32"), Scheme("e4m3", 0, "f32")),
}
# Groups of 128 are the fastest, but narrow models lose too much in them.
_LEAST_HIDDEN_FOR_WIDE_GROUPS = 2048


class Place(NamedTuple):
    offset: int
    dtype: str
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].bits // 8


class Entry(NamedTuple):
    """A vector or a matrix. Its places are named as the outputs of `quantize`: q, scale and zero."""

    parts: Parts
    scheme: Scheme | None
    places: dict[str, Place]


def _layer_parts(model: Architecture, layer: int) -> Iterator[tuple[str, Parts]]:
    """q, k and v become one matrix, as do gate and up, so that each is one product."""
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    matrices = {
        "qkv": (
            {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys},
            model.hidden,
        ),
        "o": ({"self_attn.o_proj": model.hidden}, queries),
        "gate_up": ({"mlp.gate_proj": model.intermediate, "mlp.up_proj": model.intermediate}, model.hidden),
        "down": ({"mlp.down_proj": model.hidden}, model.intermediate),
    }
    norms = {
        "attention_norm": ("input_layernorm", model.hidden),
        "mlp_norm": ("post_attention_layernorm", model.hidden),
    }
    if model.qk_norm:
        norms |= {f"{kind}_norm": (f"self_attn.{kind}_norm", model.head_size) for kind in "qk"}
    prefix = f"model.layers.{layer}."
    for name, (stored, size) in norms.items():
        yield name, {f"{prefix}{stored}.weight": (size,)}
    for name, (heights, width) in matrices.items():
        yield name, {f"{prefix}{stored}.weight": (rows, width) for stored, rows in heights.items()}
        if name in model.biased:
            yield f"{name}_bias", {f"{prefix}{stored}.bias": (rows,) for stored, rows in heights.items()}


class Layout:
    """Depends only on its arguments, so a process that attaches the weights finds everything again."""

    def __init__(self, model: Architecture, dtype: str, quantize: str | None = None) -> None:
        self.dtype = dtype
        self.size = 0
        self.entries: dict[str, Entry] = {}
        layer_scheme, head_scheme = SCHEMES[quantize] if quantize else (None, None)
        if layer_scheme and layer_scheme.group and model.hidden < _LEAST_HIDDEN_FOR_WIDE_GROUPS:
            layer_scheme = layer_scheme._replace(group=32)
        table = (model.vocabulary, model.hidden)
        self.frequencies = self._place("f32", (len(model.frequencies),))
        self._add("embedding", {EMBEDDING: table}, None)
        for layer in range(model.layers):
            for name, parts in _layer_parts(model, layer):
                self._add(f"{layer}.{name}", parts, layer_scheme)
        self._add("norm", {"model.norm.weight": (model.hidden,)}, None)
        if head_scheme or not model.tied:
            self._add("head", {EMBEDDING if model.tied else "lm_head.weight": table}, head_scheme)

    def _place(self, dtype: str, shape: Shape) -> Place:
        place = Place(-(-self.size // ALIGNMENT) * ALIGNMENT, dtype, shape)
        self.size = place.offset + place.size
        return place

    def _add(self, name: str, parts: Parts, scheme: Scheme | None) -> None:
        rows, *width = (sum(shape[0] for shape in parts.values()), *next(iter(parts.values()))[1:])
        # Rows of 4-bit codes must be whole bytes.
        if not scheme or not width or width[0] % 2:
            self.entries[name] = Entry(parts, None, {"q": self._place(self.dtype, (rows, *width))})
            return
        blocks = (rows, -(-width[0] // (scheme.group or width[0])))
        places = {"q": self._place(scheme.codes, (rows, *width)), "scale": self._place(scheme.scale, blocks)}
        if scheme.zero:
            places["zero"] = self._place(scheme.zero, blocks)
        self.entries[name] = Entry(parts, scheme, places)
