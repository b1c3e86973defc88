"""The cases that a plugin offers to the conformance suite."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any


class Example:
    """Properties for one case, and what the suite must know to make data for it.

    input_shape   one sample's shape, or a list of them. For a producer, the model's inputs.
    outputs       how many outputs to use, for a layer that gives as many as are read
    label_shape   for a producer, the model's labels
    input_range   (low, high) of the random inputs, where not every number is valid
    fixed_inputs  indexes of the inputs that have no derivative, such as token numbers
    prepare       `prepare(rng, inputs, labels)` edits a random batch in place to make it valid
    setup         `setup(directory)` writes the files that the case needs, and returns further
                  properties
    """

    def __init__(
        self,
        *,
        input_shape: Any = None,
        outputs: int | None = None,
        label_shape: Any = None,
        input_range: tuple[float, float] | None = None,
        fixed_inputs: Collection[int] = (),
        prepare: Callable[[Any, list[Any], list[Any]], None] | None = None,
        setup: Callable[[Path], Mapping[str, Any] | None] | None = None,
        **properties: Any,
    ) -> None:
        self.input_shape = input_shape
        self.outputs = outputs
        self.label_shape = label_shape
        self.input_range = input_range
        self.fixed_inputs = fixed_inputs
        self.prepare = prepare
        self.setup = setup
        self.properties = properties

    def __str__(self) -> str:
        shown = {**self.properties, "input_shape": self.input_shape}
        texts = (f"{key}={str(value)[:40]}" for key, value in shown.items() if value is not None)
        return " ".join(texts) or "defaults"
