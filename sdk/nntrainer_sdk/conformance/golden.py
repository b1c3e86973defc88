"""Cases with known answers, from an .npz file."""

import os
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, Checks, Values, index_of
from nntrainer_sdk.conformance.layer_rig import (
    INFERENCE,
    TRAINING,
    Data,
    LayerRig,
    gradient_name,
    is_own,
)

_GIVEN = r"(input|weight|label|output_grad)_\d+"
_EXPECTED = r"(output|input_grad|weight_grad)_\d+|loss"


class Golden(nn.Example):
    """A case of a layer or loss whose arrays come from a file, with the batch as the first axis.

    Given:    input_i, weight_i (in the order requested, states included), output_grad_i, label_i
    Expected: any of output_i, input_grad_i, weight_grad_i, and loss (one for each sample, with
              input_grad_i the derivative of each sample's own)
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        training: bool = True,
        rtol: float = 1e-4,
        atol: float = 2e-5,
        **properties: Any,
    ) -> None:
        super().__init__(**properties)
        self.path, self.training, self.rtol, self.atol = Path(path), training, rtol, atol

    def __str__(self) -> str:
        return self.path.name


class GoldenRig(LayerRig):
    @property
    def golden(self) -> Golden:
        return cast(Golden, self.case.example)

    @cached_property
    def arrays(self) -> Values:
        with np.load(self.golden.path, allow_pickle=False) as file:
            return {name: file[name] for name in file.files}

    def numbered(self, prefix: str) -> list[nn.Array]:
        found: list[nn.Array] = []
        while (key := f"{prefix}_{len(found)}") in self.arrays:
            found.append(self.arrays[key])
        return found

    @cached_property
    def input_shapes(self) -> tuple[nn.Shape, ...]:
        return tuple(nn.Shape.parse(x.shape[1:]) for x in self.numbered("input"))

    @cached_property
    def weights(self) -> Values:
        names = [weight.name for weight in self.plan.weights if is_own(weight.name)]
        if len(given := self.numbered("weight")) != len(names):
            raise Broken(f"the file has {len(given)} weights, but the layer has {len(names)}")
        return dict(zip(names, given, strict=True))


GOLDEN_CHECKS = Checks[GoldenRig]()


@GOLDEN_CHECKS.add(
    "another formula or default than the source of the values, or another axis order"
)
def golden(rig: GoldenRig) -> None:
    """It gives the values in the file."""
    for key in rig.arrays:
        if not re.fullmatch(f"{_GIVEN}|{_EXPECTED}", key):
            raise Broken(f"the file has the key '{key}', which means nothing here")
    expected = {k: v for k, v in rig.arrays.items() if re.fullmatch(_EXPECTED, k)}
    if not expected or not (inputs := rig.numbered("input")):
        raise Broken("the file needs input_0, and at least one expected array")
    samples = len(inputs[0])
    labels = rig.numbered("label") + ([] if rig.is_loss else rig.numbered("output_grad"))
    if not any("grad" in key for key in expected):
        left_out = rig.plan.ports.labels[len(labels) :]
        labels += (np.zeros((samples, *port.shape.sample)) for port in left_out)
    setting = replace(TRAINING if rig.golden.training else INFERENCE, batch_size=samples)
    values = rig.run(setting, Data(inputs, labels))

    names = {f"weight_grad_{i}": gradient_name(name) for i, name in enumerate(rig.weights)}
    names |= {f"input_grad_{i}": f"the derivative for input {i}" for i in range(len(inputs))}
    names |= {f"output_{i}": f"output {i}" for i in range(rig.output_count)} | {"loss": "the loss"}
    for key, wanted in expected.items():
        found = values.get(names.get(key, ""))
        if found is None or found.squeeze().shape != wanted.squeeze().shape:
            gives = "none" if found is None else found.shape
            raise Broken(f"{key} has the shape {wanted.shape}, but the layer gives {gives}")
        found = found.reshape(wanted.shape)
        if (wrong := ~np.isclose(found, wanted, rig.golden.rtol, rig.golden.atol)).any():
            at = index_of(int(wrong.argmax()), wanted.shape)
            raise Broken(
                f"{key} differs in {wrong.sum()} of {wrong.size} values: at {list(at)} it is "
                f"{found[at]:.7g}, not {wanted[at]:.7g}"
            )
