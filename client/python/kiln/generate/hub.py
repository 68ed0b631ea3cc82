"""Finds a model's folder: as given, in the Hugging Face cache, or by downloading it."""

import os
import re
from pathlib import Path

from kiln.generate.architecture import Architecture
from kiln.generate.files import ModelError, read_object, read_text, weight_files

_OPTIONAL_FILES = ("generation_config.json", "tokenizer_config.json", "chat_template.jinja")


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
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    def fetch(name: str, optional: bool = False) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(model, name))
        except Exception as cause:  # the client's own, and those of whichever HTTP library it uses
            is_absent = isinstance(cause, EntryNotFoundError) and not isinstance(
                cause, LocalEntryNotFoundError
            )
            if optional and is_absent:
                return None
            reason = " ".join(str(cause).split())
            raise ModelError(
                f"{model} is not a folder, and the hub did not give its {name}: {reason}"
            ) from None

    config = fetch("config.json")
    assert config
    Architecture.from_config(read_object(config))  # refuses before gigabytes have travelled
    # The weights come last, so that an interrupted download never looks complete.
    for name in _OPTIONAL_FILES:
        fetch(name, optional=True)
    fetch("tokenizer.json")
    fetch("model.safetensors.index.json", optional=True)
    for name in weight_files(config.parent):
        fetch(name)
    return config.parent
