"""Python's strings in the place of arrays."""

from collections import Counter
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.producers.classes import class_numbers
from nntrainer_plugins.producers.tokenizer import Tokenizer


def as_inputs(texts: Any, ctx: nn.DataContext) -> list[nn.Array]:
    tokenizer = Tokenizer(ctx.notes.get("text"), ctx.inputs)
    ids = tokenizer.encode(_strings(texts))
    tokenizer.warn_of_cuts("x")
    return tokenizer.inputs(ids)


def as_classes(labels: Any, ctx: nn.DataContext) -> list[int]:
    names = _strings(labels)
    places = {name: f"sample {i} (counting from 0)" for i, name in [*enumerate(names)][::-1]}
    numbers = class_numbers(ctx, Counter(names), places)
    return [numbers[name] for name in names]


def _strings(values: Any) -> list[str]:
    for i, value in enumerate(values):
        if not isinstance(value, str):
            raise nn.Error(
                f"sample {i} (counting from 0) is {value!r:.40}, but it needs to be a string like "
                "the first"
            )
    return [*map(str, values)]
