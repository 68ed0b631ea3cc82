"""A byte-level BPE tokenizer that opens in milliseconds.

Loading a whole vocabulary outlasts the rest of a start. But a text can only be cut into tokens that occur in
it, so a tokenizer with just those, and their merges in the same order, cuts it alike. The first process
leaves the vocabulary in the daemon, as arrays from which later ones pick.
"""

import io
import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer, normalizers, pre_tokenizers

import kiln
from kiln.generate import resident
from kiln.generate.files import ModelError, identity_of, parse_object, read_text
from kiln.generate.text import Decoder, load_tokenizer

_FORMAT = 1
# Left in place of the arrays, so that later processes need not examine the tokenizer again.
_OTHER_KIND = b"other"
# A token is picked when the key of its first characters is that of a part of the text. Extra ones do no harm.
_PREFIX = 8
_KEYS = 1 << 20
# For a longer text, picking takes about as long as loading everything.
_MOST_CHARACTERS = 20_000


def _key(text: str) -> int:
    return zlib.crc32(text.encode()) % _KEYS


def _tokens_occur_in_text(description: dict[str, Any]) -> bool:
    """Whether nothing adds to the text or rewrites it, but for the mapping of bytes and perhaps NFC."""
    model, splitter = description["model"], description.get("pre_tokenizer") or {}
    steps = splitter.get("pretokenizers", [splitter])
    extras = ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    return (
        "merges" in model
        and not any(model.get(extra) for extra in extras)
        and description.get("normalizer") in (None, {"type": "NFC"})
        and [step.get("type") for step in steps if step.get("type") not in ("Split", "Digits")]
        == ["ByteLevel"]
        and not any(step.get("add_prefix_space") for step in steps)
        and not any(token.get("single_word") for token in description.get("added_tokens", []))
        and description.get("decoder") is not None
    )


def pack(folder: Path) -> bytes:
    """What Vocabulary takes, or _OTHER_KIND."""
    tokenizer, path = load_tokenizer(folder), folder / "tokenizer.json"
    description: dict[str, Any] = parse_object(read_text(path), path)
    description.update(truncation=None, padding=None)
    ids, count = tokenizer.get_vocab(), tokenizer.get_vocab_size()
    if not _tokens_occur_in_text(description) or sorted(ids.values()) != list(range(count)):
        return _OTHER_KIND
    tokens = sorted(ids, key=ids.__getitem__)
    description["model"].pop("vocab")
    pairs = (
        pair.split(" ") if isinstance(pair, str) else pair for pair in description["model"].pop("merges")
    )
    merges = [(ids[left], ids[right], ids[left + right]) for left, right in pairs if left != "#version:"]
    packed = io.BytesIO()
    for array in (
        np.frombuffer(json.dumps([description, "".join(tokens)], ensure_ascii=False).encode(), np.uint8),
        np.cumsum([0, *map(len, tokens)], dtype=np.int32),
        np.array([_key(token[:_PREFIX]) for token in tokens], np.int32),
        np.array(merges, np.int32).reshape(-1, 3),
        np.array(list(tokenizer.get_added_tokens_decoder()), np.int32),
    ):
        np.save(packed, array)
    return packed.getvalue()


class Vocabulary:
    def __init__(self, packed: bytes) -> None:
        file = io.BytesIO(packed)
        self._description, self._text = json.loads(np.load(file).tobytes())
        self._starts, self._keys, self._merges, self._added = (np.load(file) for _ in range(4))
        bare = self._tokenizer_of(np.zeros(len(self._keys), bool))
        self._decoder = bare.decoder
        self._special = {id_ for id_, token in bare.get_added_tokens_decoder().items() if token.special}

    def _token(self, id_: int) -> str:
        return str(self._text[self._starts[id_] : self._starts[id_ + 1]])

    def _tokenizer_of(self, picked: Any) -> Tokenizer:
        picked[self._added] = True  # or they would be numbered anew
        tokens = {id_: self._token(id_) for id_ in np.flatnonzero(picked).tolist()}
        merges = self._merges[picked[self._merges[:, 2]]]
        model = self._description["model"] | {
            "vocab": {token: id_ for id_, token in tokens.items()},
            "merges": [[tokens[a], tokens[b]] for a, b, _ in merges[picked[merges].all(axis=1)].tolist()],
        }
        return Tokenizer.from_str(json.dumps(self._description | {"model": model}))

    def tokenizer_for(self, text: str) -> Tokenizer | None:
        """One that encodes this text as the whole tokenizer does, or None."""
        if len(text) > _MOST_CHARACTERS:
            return None
        if self._description.get("normalizer") and normalizers.NFC().normalize_str(text) != text:
            return None
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        mapped = "".join(piece for piece, _ in as_bytes.pre_tokenize_str(text))
        parts = {mapped[at : at + size] for size in range(1, _PREFIX + 1) for at in range(len(mapped))}
        occurs = np.zeros(_KEYS, bool)
        occurs[[_key(part) for part in parts]] = True
        return self._tokenizer_of(occurs[self._keys])

    def decode(self, ids: list[int]) -> str:
        shown = (id_ for id_ in ids if id_ < len(self._keys) and id_ not in self._special)
        return str(self._decoder.decode([self._token(id_) for id_ in shown]))


def resident_vocabulary(client: kiln.Client, folder: Path) -> tuple[kiln.Buffer, str]:
    """The packed vocabulary, and its name in the daemon."""
    path = folder / "tokenizer.json"
    identity = identity_of([path.stat()] if path.exists() else [])
    name = resident.name_for(("vocabulary", _FORMAT, identity))
    buffer = resident.attach(client, name)
    if buffer is None:
        buffer = client.weights_buffer(pack(folder))
        if identity_of([path.stat()]) != identity:
            raise ModelError(f"{path} changed while it was being read")
        resident.publish(buffer, name)
    return buffer, name


def open_tokenizer(client: kiln.Client, folder: Path, text: str) -> tuple[Tokenizer, Decoder]:
    """What encodes `text`, and what decodes any tokens."""
    with suppress(kiln.QuotaExceededError, kiln.OutOfMemoryError):
        buffer, _ = resident_vocabulary(client, folder)
        packed = buffer.view(buffer.size, "u8").numpy().tobytes()
        buffer.release()
        if packed != _OTHER_KIND:
            vocabulary = Vocabulary(packed)
            if (tokenizer := vocabulary.tokenizer_for(text)) is not None:
                return tokenizer, vocabulary
    tokenizer = load_tokenizer(folder)
    return tokenizer, tokenizer
