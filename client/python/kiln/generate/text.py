"""From a prompt to tokens, and from tokens to text that is safe to print."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn, Protocol

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from kiln.generate.files import ModelError, read_object, read_text

# Control characters but for tabs and line ends.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")
# Marks for training, which do not change the text.
_TRAINING_TAGS = re.compile(r"(?<=\{%)([-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")


class Decoder(Protocol):
    def decode(self, ids: list[int]) -> str: ...


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def load_tokenizer(folder: Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    description = read_text(path)
    try:
        tokenizer = Tokenizer.from_str(description)
    except Exception as cause:  # the library raises nothing narrower
        raise ModelError(f"{path} is not a tokenizer: {cause}") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def end_tokens(folder: Path) -> set[int]:
    for name in ("generation_config.json", "config.json"):
        ends = read_object(folder / name, optional=True).get("eos_token_id")
        if ends is not None:
            listed = ends if isinstance(ends, list) else [ends]
            if not all(type(token) is int for token in listed):
                raise ModelError(f"eos_token_id in {folder / name} is {ends!r}, but must be token numbers")
            return set(listed)
    return set()


def _find_template(folder: Path, settings: dict[str, Any]) -> object:
    if (folder / "chat_template.jinja").exists():
        return read_text(folder / "chat_template.jinja")
    template = settings.get("chat_template")
    if isinstance(template, list):
        named = (each for each in template if isinstance(each, dict) and each.get("name") == "default")
        return next(named, {}).get("template")
    return template


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def apply_chat_template(folder: Path, prompt: str, system: str | None = None) -> str | None:
    """None for a model without one. Templates expect the environment that transformers gives them."""
    settings = read_object(folder / "tokenizer_config.json", optional=True)
    template = _find_template(folder, settings)
    if not template:
        return None
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
    special = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }
    turns = [("user", prompt)] if system is None else [("system", system), ("user", prompt)]
    messages = [{"role": role, "content": content} for role, content in turns]
    try:
        compiled = environment.from_string(_TRAINING_TAGS.sub(r"\1with", str(template)))
        return compiled.render(
            messages=messages, add_generation_prompt=True, tools=None, documents=None, **special
        )
    except Exception as cause:  # a template can raise whatever its expressions do
        raise ModelError(f"the chat template of {folder} failed: {cause}; --raw skips it") from None


def stream_text(tokenizer: Decoder, context: list[int], tokens: Iterable[int]) -> Iterator[str]:
    """The text of `tokens`, in printable pieces of whole characters.

    A token's text can depend on the one before, as a leading space does, so each is decoded behind the last
    piece's tokens, and the first behind `context`.
    """
    shown = context[-1:]
    while len(shown) < len(context) and tokenizer.decode(shown)[:1] in ("", "\ufffd"):
        shown = context[-2 * len(shown) :]
    pending: list[int] = []
    piece = ""
    for token in tokens:
        pending.append(token)
        piece = tokenizer.decode(shown + pending)[len(tokenizer.decode(shown)) :]
        # The rest of a character, or the newline of a CRLF, may be in the next token.
        if piece and not piece.endswith(("\ufffd", "\r")):
            yield printable(piece)
            shown, pending, piece = pending, [], ""
    if piece:
        yield printable(piece)
