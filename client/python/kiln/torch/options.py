"""What `torch.compile(..., options={...})` may say."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

_PRECISIONS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_CHOICES: dict[str, Mapping[str, object]] = {
    "attention": _PRECISIONS,
    "weights": _PRECISIONS,
    "watch": {"memory": "memory", "version": "version"},
}


@dataclass(frozen=True)
class Options:
    attention: torch.dtype = torch.float32  # what the attention of an f32 model multiplies in
    weights: torch.dtype = torch.float32  # what the matrices of an f32 model are stored in
    watch: str = "memory"  # how a change to a weight is noticed


def parse_options(given: Mapping[str, object]) -> Options:
    chosen = {}
    for name, value in given.items():
        if name not in _CHOICES:
            raise ValueError(f"kiln has no option {name!r}; it has {', '.join(_CHOICES)}")
        choices = _CHOICES[name]
        if not isinstance(value, str) or value not in choices:
            listed = ", ".join(map(repr, choices))
            raise ValueError(f"kiln's option {name} is {value!r} but must be one of {listed}")
        chosen[name] = choices[value]
    return Options(**chosen)  # type: ignore[arg-type]
