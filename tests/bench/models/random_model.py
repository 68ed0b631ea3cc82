"""Randomly initialised models of real shapes, which any number of processes can make resident or attach.

weights = load_random(client, "1b")
for token in Stream(client, weights, capacity=512).generate(random_prompt("1b", 100), 400): ...
"""

import math
import os
import random
from functools import cached_property
from typing import Any

import kiln
import numpy as np
from kiln.dtypes import Array
from kiln.generate import Architecture, Checkpoint, Weights, load_weights
from kiln.generate.checkpoint import Stored
from kiln.generate.layout import Layout
from kiln.upload import memory_file

_LLAMA_3 = {
    "model_type": "llama",
    "vocab_size": 128256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
}
_ROPE = {
    "rope_type": "llama3",
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def _llama(hidden: int, intermediate: int, layers: int, tied: bool, factor: float) -> dict[str, Any]:
    sizes = {"hidden_size": hidden, "intermediate_size": intermediate, "num_hidden_layers": layers}
    return _LLAMA_3 | sizes | {"tie_word_embeddings": tied, "rope_scaling": _ROPE | {"factor": factor}}


CONFIGS = {
    "1b": _llama(2048, 8192, 16, True, 32.0),
    "8b": _llama(4096, 14336, 32, False, 8.0),
    "135m": _llama(576, 1536, 30, True, 8.0)
    | {"vocab_size": 49152, "num_attention_heads": 9, "num_key_value_heads": 3},
    "tiny": _llama(128, 256, 2, False, 8.0)
    | {"vocab_size": 512, "num_attention_heads": 2, "num_key_value_heads": 1},
}
TITLES = {"1b": "Llama-3.2-1B", "8b": "Llama-3.1-8B", "135m": "SmolLM2-135M", "tiny": "tiny"}

_BF16 = kiln.numpy_dtype("bf16")
PERIOD = 4194301  # a prime, so that no two rows of a matrix are equal


class Noise:
    """A memfd that repeats a block of random values. It is filled only if somebody reads it."""

    name = "random values"

    def __init__(self, seed: int, count: int, mean: float, deviation: float) -> None:
        self._seed, self._count, self._mean, self._deviation = seed, count, mean, deviation

    @cached_property
    def _file(self) -> Any:
        block = np.random.default_rng(self._seed).standard_normal(PERIOD, np.float32)
        data = (block * self._deviation + self._mean).astype(_BF16).tobytes()
        file = memory_file()
        file.writelines([data] * (self._count // PERIOD + 2))
        file.flush()
        return file

    def fileno(self) -> int:
        return int(self._file.fileno())


def random_checkpoint(shape: str, seed: int = 0) -> Checkpoint:
    """Each tensor is a window on the same noise, from a place of its own. Equal seeds give equal models."""
    model = Architecture.from_config(CONFIGS[shape])
    shapes = {
        name: sizes for entry in Layout(model, "bf16").entries.values() for name, sizes in entry.parts.items()
    }
    matrices = Noise(seed, max(map(math.prod, shapes.values())), 0, 0.02)
    norms, starts = Noise(seed + 1, model.hidden, 1, 0.1), random.Random(seed)
    tensors = {
        name: Stored(matrices if len(sizes) == 2 else norms, 2 * starts.randrange(PERIOD), "bf16", sizes)
        for name, sizes in shapes.items()
    }
    return Checkpoint(model, tensors, identity=f"random {shape} {seed}")


def load_random(client: kiln.Client, shape: str, quantize: str | None = None, seed: int = 0) -> Weights:
    return load_weights(client, random_checkpoint(shape, seed), quantize)


def values_of(stored: Stored) -> Array:
    values = np.empty(stored.size, np.uint8)
    os.preadv(stored.file.fileno(), [values.data], stored.offset)
    return values.view(_BF16).reshape(stored.shape)


def random_prompt(shape: str, length: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(range(CONFIGS[shape]["vocab_size"]), k=length)
