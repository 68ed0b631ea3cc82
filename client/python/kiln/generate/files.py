"""A model's small files, read so that a failure names the file."""

import json
import os
from pathlib import Path
from typing import Any

MOST_CHARACTERS = 1 << 27  # several times the largest tokenizer.json


class ModelError(Exception):
    """The model or the prompt cannot be used, and the message says why."""


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except OSError as cause:
        raise ModelError(f"cannot read {path}: {cause.strerror}") from None
    except UnicodeDecodeError as cause:
        raise ModelError(f"{path} is not UTF-8: {cause}") from None
    if len(text) > MOST_CHARACTERS:
        raise ModelError(f"{path} is over the limit of {MOST_CHARACTERS} characters")
    return text


def parse_object(text: str | bytes, source: object) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise ModelError(f"{source} is not valid JSON: {cause}") from None
    if not isinstance(value, dict):
        raise ModelError(f"{source} is not a JSON object")
    return value


def read_object(path: Path, optional: bool = False) -> dict[str, Any]:
    return {} if optional and not path.exists() else parse_object(read_text(path), path)


def identity_of(stats: list[os.stat_result]) -> str:
    """Differs whenever the files' bytes may, since no copying tool can set the time of change."""
    return repr(
        [(each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats]
    )


def weight_files(folder: Path) -> list[str]:
    """The names of the checkpoint's safetensors files, whether or not they are there."""
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists() or not index.exists():
        return ["model.safetensors"]
    shards = read_object(index).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise ModelError(f"{index} has no weight_map")
    for name in shards.values():
        if not isinstance(name, str) or "/" in name or not name.isprintable():
            raise ModelError(f"{index} names {name!r}, which is not a file beside it")
    return sorted(set(shards.values()))
