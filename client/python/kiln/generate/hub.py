"""Finds a model's folder: as given, in the Hugging Face cache, or by downloading it."""

import glob
import os
import re
from pathlib import Path

from kiln.generate.architecture import Architecture
from kiln.generate.files import ModelError, read_object, read_text, weight_files

_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
]


def locate(model: str) -> Path:
    folder = Path(os.path.expanduser(model))
    if folder.is_dir():
        return folder
    if folder.exists():
        raise ModelError(f"{model} is a file: name the folder that holds config.json and the weights")
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        raise ModelError(f"{model!r} is neither a folder nor a hub name such as owner/model")
    return _cached(model) or _download(model)


def _cache_folder() -> Path:
    setting = os.environ.get
    home = setting("HF_HOME") or os.path.join(setting("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    hub = setting("HF_HUB_CACHE") or setting("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return Path(os.path.expandvars(os.path.expanduser(hub)))


def _cached(model: str) -> Path | None:
    """Follows the cache's documented layout, since importing the hub's client outlasts a first token."""
    repository = _cache_folder() / f"models--{model.replace('/', '--')}"
    if not (repository / "refs/main").is_file():
        return None
    folder = repository / "snapshots" / read_text(repository / "refs/main").strip()
    needed = ["config.json", "tokenizer.json", *weight_files(folder)]
    return folder if all((folder / name).is_file() for name in needed) else None


def _download(model: str) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(names: list[str]) -> Path:
        """Those of the files that the model has."""
        try:
            return Path(snapshot_download(model, allow_patterns=[glob.escape(name) for name in names]))
        except Exception as cause:  # the client's own, and those of whichever HTTP library it uses
            reason = " ".join(str(cause).split())
            raise ModelError(f"{model} is not a folder, and the hub did not give it: {reason}") from None

    # The weights come last: a refusal then costs no gigabytes, and an interrupted download looks incomplete.
    folder = fetch(_SMALL_FILES)
    Architecture.from_config(read_object(folder / "config.json"))
    return fetch(_SMALL_FILES + weight_files(folder))
