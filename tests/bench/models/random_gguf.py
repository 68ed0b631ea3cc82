"""GGUF files of real shapes and random values, for llama-bench: they have no vocabulary."""

import math
import random
from pathlib import Path

import numpy as np
from gguf_files import TYPES, Array, Shape, Tensor, encode, write_gguf

from models.random_model import CONFIGS

PERIOD = 65521  # in blocks; a prime, so that rows differ
DEVIATION = 0.02

# Where each f16 factor lies in a block, and the value that gives random codes about that deviation.
FACTORS = {
    "Q8_0": {0: DEVIATION / 74},
    "Q4_0": {0: DEVIATION / 4.6},
    "Q5_0": {0: DEVIATION / 9.2},
    "Q4_K": {0: DEVIATION / 260, 2: DEVIATION / 35},
    "Q5_K": {0: DEVIATION / 530, 2: DEVIATION / 34},
    "Q6_K": {208: DEVIATION / 1370},
}
KINDS = ("BF16", "F16", *FACTORS)


def _noise(kind: str, blocks: int) -> Array:
    """At least that many blocks after any start within the period, as rows of bytes."""
    generator, size = np.random.default_rng(0), TYPES[kind][2]
    if kind in FACTORS:
        period = generator.integers(0, 256, (PERIOD, size), np.uint8)
        for offset, factor in FACTORS[kind].items():
            period[:, offset : offset + 2] = np.array([factor], np.float16).view(np.uint8)
    else:
        period = encode(DEVIATION * generator.standard_normal((PERIOD, 1)), kind).data.view(np.uint8)
    return np.tile(period.ravel(), blocks // PERIOD + 2).reshape(-1, size)


def random_gguf(path: Path, name: str, kind: str) -> Path:
    """`name` is a key of CONFIGS whose model ties its embeddings."""
    config = CONFIGS[name]
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    shape = Shape(
        hidden,
        config["intermediate_size"],
        config["num_hidden_layers"],
        heads,
        config["num_key_value_heads"],
        hidden // heads,
        config["vocab_size"],
    )
    shapes, elements, starts = shape.tensors(shape.layer("llama")), TYPES[kind][1], random.Random(0)
    noise = _noise(kind, max(map(math.prod, shapes.values())) // elements)

    def make(sizes: tuple[int, ...]) -> Tensor:
        start = starts.randrange(PERIOD)
        if len(sizes) == 1:
            return encode(1 + 0.1 * np.random.default_rng(start).standard_normal(sizes), "F32")
        return Tensor(kind, sizes, noise[start : start + math.prod(sizes) // elements])

    tensors = {name: make(sizes) for name, sizes in shapes.items()}
    tensors["rope_freqs.weight"] = encode(np.geomspace(1, 32, shape.head_size // 2), "F32")
    keys = shape.keys("llama", {"rope.freq_base": config["rope_theta"]})
    return write_gguf(path, keys | {"tokenizer.ggml.model": "none"}, tensors)
