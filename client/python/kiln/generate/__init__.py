"""Llama-family language models on kiln. The manual is docs/generate.md."""

from kiln.generate.architecture import Architecture
from kiln.generate.checkpoint import Checkpoint, open_checkpoint
from kiln.generate.files import ModelError
from kiln.generate.hub import locate
from kiln.generate.stream import Sampling, Stream
from kiln.generate.weights import Weights, load_weights

__all__ = [
    "Architecture",
    "Checkpoint",
    "ModelError",
    "Sampling",
    "Stream",
    "Weights",
    "load_weights",
    "locate",
    "open_checkpoint",
]
