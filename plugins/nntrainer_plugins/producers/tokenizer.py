"""A model's own tokenizer, which travels in its `data_notes`."""

import base64
import importlib
import json
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.extras import missing_extra

MAX_TOKENIZER_BYTES = 48 << 20
_VERSION = 1
_MASK, _TYPES = "attention_mask", "token_type_ids"


def read_limited(path: Path) -> bytes:
    if (size := path.stat().st_size) > MAX_TOKENIZER_BYTES:
        raise nn.Error(f"{path.name} has {size:,} bytes, but the limit is {MAX_TOKENIZER_BYTES:,}")
    return path.read_bytes()


def own_padding_id(text: bytes) -> int:
    """What a `tokenizer.json` pads with. RoBERTa's 0 starts a text, and must not be masked."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        description = json.loads(text)
        if padding := description.get("padding"):
            return int(padding["pad_id"])
        for token in description.get("added_tokens", ()):
            if token["content"].lower() in ("[pad]", "<pad>"):
                return int(token["id"])
    return 0


def tokenizer_note(text: bytes, padding_id: int, *, lower_case: bool = False) -> dict[str, Any]:
    """The note on a `tokenizer.json`. Packed, it is one short string that needs no quoting."""
    packed = base64.b64encode(zlib.compress(text)).decode()
    return {
        "version": _VERSION,
        "padding_id": padding_id,
        "lower_case": lower_case,
        "tokenizer": packed,
    }


def unpacked(note: Mapping[str, Any]) -> bytes:
    return zlib.decompressobj().decompress(base64.b64decode(note["tokenizer"]), MAX_TOKENIZER_BYTES)


class Tokenizer:
    """Makes rows of token ids, and from them a model's inputs.

    Beside the ids, a model may take an `attention_mask` and `token_type_ids`, as ONNX files do.
    """

    def __init__(self, note: Mapping[str, Any] | None, inputs: Sequence[nn.Port]) -> None:
        if note is None:
            raise nn.Error(
                "the model has no tokenizer, so it cannot take text. One comes with a backbone "
                "that has a tokenizer.json, or with the key tokenizer of a text data set."
            )
        port, self._roles = inputs[0], [each.name.rpartition("/")[2] for each in inputs]
        rows = all(each.shape.sample == (1, 1, port.shape.width) for each in inputs)
        if not rows or sum(role not in (_MASK, _TYPES) for role in self._roles) != 1:
            found = ", ".join(f"'{each.name}' ({each.shape})" for each in inputs)
            raise nn.Error(f"the model takes {found}, but text needs one row of token ids")
        self.length, self._cut = port.shape.width, 0
        try:
            if note["version"] != _VERSION:
                found = f"version {note['version']!r:.20}"
                raise nn.Error(
                    f"the model's tokenizer is stored as {found}. Upgrade nntrainer-core."
                )
            self._padding_id, self._lower_case = int(note["padding_id"]), note["lower_case"]
            self._encode = _encoder(unpacked(note).decode(), self.length)
            marks = len(self._encode("")[0])
        except nn.Error:
            raise
        except Exception as error:  # tokenizers has no exception of its own
            raise nn.Error(f"the model's tokenizer is damaged: {str(error)[:200]}") from None
        if self.length <= marks:
            raise nn.Error(
                f"'{port.name}' takes {nn.counted(self.length, 'token')}, but the tokenizer adds "
                f"{marks} of its own to each text"
            )

    def encode(self, texts: Sequence[str]) -> nn.Array:
        """One at a time, since a batch would start a thread for each core."""
        ids = np.full((len(texts), self.length), self._padding_id, np.float32)
        for row, text in zip(ids, texts, strict=True):
            try:
                found, was_cut = self._encode(text.lower() if self._lower_case else text)
            except Exception as error:
                raise nn.Error(f"cannot tokenise {text[:40]!r}: {str(error)[:200]}") from None
            row[: len(found)] = found
            self._cut += was_cut
        return ids

    def inputs(self, ids: nn.Array) -> list[nn.Array]:
        beside = {_MASK: ids != self._padding_id, _TYPES: np.broadcast_to(0, ids.shape)}
        return [beside.get(role, ids) for role in self._roles]

    def warn_of_cuts(self, source: object) -> None:
        if self._cut:
            warnings.warn(
                f"{source}: {nn.counted(self._cut, 'text')} lost the end, since the model's "
                f"input_shape is {self.length} tokens",
                stacklevel=1,
            )


def _encoder(description: str, length: int) -> Callable[[str], tuple[list[int], bool]]:
    """A text's ids, at most `length` of them, and whether it had more."""
    try:
        library = importlib.import_module("tokenizers")
    except ImportError:
        raise missing_extra("text", "text") from None
    tokenizer = library.Tokenizer.from_str(description)
    if not hasattr(tokenizer, "compile"):  # before 1.0, which transformers may hold a user to
        tokenizer.no_padding()
        tokenizer.enable_truncation(length)
        return lambda text: ((found := tokenizer.encode(text)).ids, bool(found.overflowing))
    compiled, limit = tokenizer.compile(), library.Truncation(length)

    def encode(text: str) -> tuple[list[int], bool]:
        found = compiled.encode(text, padding=None, truncation=None)
        if len(found) <= length:
            return found.ids, False
        return compiled.encode(text, padding=None, truncation=limit).ids, True

    return encode
