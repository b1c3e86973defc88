"""A folder's tokenizer. Older BERTs have only a list of word pieces, to build it from."""

import io
import json
import os
from pathlib import Path

import nntrainer_core as nn
from nntrainer_plugins.architectures.folder import read_json, setting
from nntrainer_plugins.producers.tokenizer import read_limited

FILES = _TOKENIZER, _PIECES, _OPTIONS = "tokenizer.json", "vocab.txt", "tokenizer_config.json"

_MARKS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_CLASSES = ("BertTokenizer", "DistilBertTokenizer")


def tokenizer_json(folder: Path) -> bytes | None:
    if os.path.isfile(folder / _TOKENIZER):
        return read_limited(folder / _TOKENIZER)
    if not os.path.isfile(folder / _PIECES):
        return None
    options = read_json(folder, _OPTIONS) if os.path.isfile(folder / _OPTIONS) else {}
    lines = io.StringIO(read_limited(folder / _PIECES).decode(errors="replace"), newline=None)
    ids = {line.removesuffix("\n"): i for i, line in enumerate(lines)}
    if setting(options, "tokenizer_class", str, _CLASSES[0]).removesuffix("Fast") not in _CLASSES:
        return None  # such as Japanese BERT's, which splits words in a way of its own
    if missing := [mark for mark in _MARKS[1:4] if mark not in ids]:
        raise nn.Error(f"its {_PIECES} lacks {', '.join(missing)}")
    whole = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    description = {
        "added_tokens": [
            {"id": ids[mark], "content": mark, "special": True, **whole}
            for mark in _MARKS
            if mark in ids
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": options.get("tokenize_chinese_chars", True),
            "strip_accents": options.get("strip_accents"),
            "lowercase": options.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", ids["[CLS]"]],
            "sep": ["[SEP]", ids["[SEP]"]],
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
    return json.dumps(description).encode()
