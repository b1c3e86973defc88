"""From a vector for each token to one for the text, as sentence-transformers' files describe it."""

import os
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.architectures.folder import read_json, setting
from nntrainer_plugins.architectures.modules import Modules

FILES = _MODULES, _POOLING, _ENCODER = (
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
)


def longest(folder: Path) -> int:
    """The most tokens that the model was meant for, or 0 if it does not say."""
    return max(int(setting(_encoder(folder), "max_seq_length", int, 0)), 0)


def lowers_case(folder: Path) -> bool:
    return bool(_encoder(folder).get("do_lower_case"))


def first_token(net: Modules, name: str, x: str) -> str:
    return net.add("slice", name, x, axis=2, start_index=1, end_index=2)


def pool(net: Modules, folder: Path, x: str, mask: str) -> str:
    mode, normalized = _recipe(folder)
    if mode == "cls":
        x = first_token(net, "pooling", x)
    else:
        shares = net.add("activation", "pooling.shares", mask, activation="softmax")
        x = net.add("matmul", "pooling", shares, x)
    if not normalized:
        return x
    squares = net.add("multiply", "normalize.squares", x, x)
    total = net.add("reduce_sum", "normalize.sum", squares, axis=3)
    total = net.add("rescale", "normalize.floor", total, offset=1e-24)  # so that zeros stay zeros
    return net.add("divide", "normalize", x, net.add("sqrt", "normalize.length", total))


def _encoder(folder: Path) -> Any:
    return read_json(folder, _ENCODER) if os.path.isfile(folder / _ENCODER) else {}


def _recipe(folder: Path) -> tuple[str, bool]:
    """How to pool, and whether to bring the result to length 1."""
    if not os.path.isfile(folder / _MODULES):
        return "mean", False
    modules = [each for each in read_json(folder, _MODULES, list) if isinstance(each, dict)]
    kinds = [setting(each, "type", str).rpartition(".")[2] for each in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise nn.Error(
            f"its {_MODULES} lists {', '.join(kinds):.200}, but it needs Transformer, Pooling and "
            "optionally Normalize"
        )
    config = read_json(folder, _POOLING)
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if on is True]
    modes = config.get("pooling_mode") or [f for f in flags if f.endswith(("token", "tokens"))]
    found = ", ".join(map(str, modes)) if isinstance(modes, list) else str(modes)
    if found not in ("mean", "mean_tokens", "cls", "cls_token"):
        raise nn.Error(f"its pooling is {found or 'none':.80}, but it needs mean or cls")
    return found.partition("_")[0], "Normalize" in kinds
