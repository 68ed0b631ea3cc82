"""What a config.json says about the computation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kiln.dtypes import Array
from kiln.generate.files import ModelError

MODEL_TYPES = ("llama", "qwen2", "qwen3")
_MOST_LAYERS = 512
_MOST_HEAD_SIZE = 576


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    windows: tuple[int, ...]  # for each layer: how many keys a query sees, or 0 for all
    eps: float
    frequencies: tuple[float, ...]  # of rope
    tied: bool  # the head is the embedding
    qk_norm: bool
    biased: tuple[str, ...]  # which of qkv, o, gate_up and down

    @property
    def layers(self) -> int:
        return len(self.windows)

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> "Architecture":
        _check_supported(config)
        kind = config["model_type"]
        hidden, heads = _count(config, "hidden_size"), _count(config, "num_attention_heads")
        kv_heads = _count(config, "num_key_value_heads", heads)
        head_size = _count(config, "head_dim", 128 if kind == "qwen3" else hidden // heads, _MOST_HEAD_SIZE)
        if heads % kv_heads or head_size % 8:
            raise ModelError(
                f"config.json has {heads} heads of size {head_size} on {kv_heads} key heads: the size must "
                "be a multiple of 8, and the heads a multiple of the key heads"
            )
        biased = ["qkv"] if kind == "qwen2" else ["qkv", "o"] if config.get("attention_bias") else []
        biased += ["gate_up", "down"] if kind == "llama" and config.get("mlp_bias") else []
        return Architecture(
            vocabulary=_count(config, "vocab_size"),
            hidden=hidden,
            intermediate=_count(config, "intermediate_size"),
            heads=heads,
            kv_heads=kv_heads,
            head_size=head_size,
            context=_count(config, "max_position_embeddings", 2048 if kind == "llama" else 32768),
            windows=_windows(config),
            eps=_positive(config, "rms_norm_eps", 1e-6),
            frequencies=tuple(_frequencies(config, head_size).tolist()),
            tied=bool(config.get("tie_word_embeddings")),
            qk_norm=kind == "qwen3",
            biased=tuple(biased),
        )


def _check_supported(config: Mapping[str, Any]) -> None:
    kind = config.get("model_type")
    if kind not in MODEL_TYPES:
        raise ModelError(f"the architecture {kind!r} is not supported; these are: {', '.join(MODEL_TYPES)}")
    if config.get("quantization_config"):
        raise ModelError("the checkpoint is already quantized: use the original, with --quantize int4 or fp8")
    if config.get("hidden_act", "silu") not in ("silu", "swish"):
        raise ModelError(f"the activation {config['hidden_act']!r} is not supported; silu is")


def _positive(config: Mapping[str, Any], key: str, default: float | None = None) -> Any:
    value = default if config.get(key) is None else config[key]
    if value is None:
        raise ModelError(f"config.json lacks {key}")
    if type(value) not in (int, float) or not 0 < value < 1e30:
        raise ModelError(f"{key} in config.json is {value!r}, but must be a positive number")
    return value


def _count(config: Mapping[str, Any], key: str, default: int | None = None, most: int = 1 << 30) -> int:
    value = _positive(config, key, default)
    if value != int(value) or value > most:
        raise ModelError(f"{key} in config.json is {value!r}, but must be a whole number up to {most}")
    return int(value)


def _windows(config: Mapping[str, Any]) -> tuple[int, ...]:
    layers = _count(config, "num_hidden_layers", most=_MOST_LAYERS)
    if not (config.get("use_sliding_window") and config.get("sliding_window")):
        return (0,) * layers
    window, kinds = _count(config, "sliding_window"), config.get("layer_types")
    if kinds is None:
        first = 0 if config.get("max_window_layers") == 0 else _count(config, "max_window_layers", 28)
        return tuple(window * (layer >= first) for layer in range(layers))
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise ModelError(f"layer_types in config.json must list {layers} layers")
    return tuple(window * (kind == "sliding_attention") for kind in kinds)


def _frequencies(config: Mapping[str, Any], head_size: int) -> Array:
    # transformers 5 writes rope_parameters, with the base inside; earlier versions wrote rope_scaling.
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(scaling, dict):
        raise ModelError(f"the rope settings in config.json are {scaling!r}, but must be an object")
    rope = {**config, **scaling}
    if _positive(rope, "partial_rotary_factor", 1) != 1:
        raise ModelError("a partial_rotary_factor is not supported")
    plain: Array = float(_positive(rope, "rope_theta", 10000)) ** (-np.arange(0, head_size, 2) / head_size)
    kind = scaling.get("rope_type") or scaling.get("type") or "default"
    if kind == "default":
        return plain
    if kind not in ("linear", "llama3"):
        raise ModelError(f"the rope scaling {kind!r} is not supported; linear and llama3 are")
    slowed: Array = plain / _positive(rope, "factor")
    if kind == "linear":
        return slowed
    # Pairs that turn often within the original context keep their speed, slow ones are slowed, and a ramp
    # joins the two.
    turns = _positive(rope, "original_max_position_embeddings") * plain / (2 * math.pi)
    kept = np.interp(turns, [_positive(rope, "low_freq_factor"), _positive(rope, "high_freq_factor")], [0, 1])
    return np.asarray(kept * plain + (1 - kept) * slowed)
