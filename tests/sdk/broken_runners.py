"""Runners with one fault each."""

import json
from dataclasses import replace

import numpy as np

import nntrainer_core as nn


def write(folder):
    (folder / "net.rows").write_text("[[1, 2], [3, -4], [5, 6]]")
    return {"source": folder / "net.rows"}


EXAMPLES = (nn.Example(setup=write),)


class Rows(nn.Backbone):
    """A sound one."""

    examples = EXAMPLES

    def parsed(self, source):
        try:
            return np.array(json.loads(source.read_text()))
        except ValueError:
            raise nn.Error("it is damaged") from None

    def read(self, source):
        matrix = self.parsed(source)
        layers = [
            nn.layer("input", name="x", input_shape=3),
            nn.layer("fully_connected", name="y", input_layers="x", unit=2),
        ]
        weights = {"y/weight": lambda: matrix, "y/bias": lambda: matrix[0]}
        return nn.Pretrained(layers, weights, [self.output_layer] if self.output_layer else [])


class LeavesTheWiringToChance(Rows):
    caught_by, examples = ("wiring", "'z' has neither input_layers"), EXAMPLES

    def read(self, source):
        network = super().read(source)
        return replace(network, layers=[*network.layers, nn.layer("negative", name="z")])


class ForgetsTheBias(Rows):
    caught_by, examples = ("weights", "nothing supplies 'y/bias'"), EXAMPLES

    def read(self, source):
        network = super().read(source)
        return replace(network, weights={"y/weight": network.weights["y/weight"]})


class ReadsOn(Rows):
    caught_by, examples = ("lazy_weights", "y/bias differs"), EXAMPLES

    def read(self, source):
        network = super().read(source)
        rows = iter(self.parsed(source))
        return replace(network, weights={**network.weights, "y/bias": lambda: next(rows)})


class ScalesByTheBatch(Rows):
    caught_by, examples = ("any_batch", "one sample at a time"), EXAMPLES

    def read(self, source):
        network = super().read(source)
        first, *rest = network.layers
        return replace(network, layers=[first.with_properties(normalization=True), *rest])


class NeverCuts(Rows):
    caught_by, examples = ("output_layer", "was accepted"), EXAMPLES

    def read(self, source):
        return replace(super().read(source), outputs=[])


class ScaledByFile(nn.Layer):
    file: str

    def forward(self, ctx):
        with open(self.file) as file:
            ctx.output = ctx.input * len(file.read())


class NeedsItsSource(Rows):
    caught_by, examples = ("checkpoint", "FileNotFoundError"), EXAMPLES

    def read(self, source):
        self.app.register(ScaledByFile, replace=True)
        network, last = super().read(source), ScaledByFile(file=str(source), input_layers="y")
        return replace(network, layers=[*network.layers, last.with_properties(name="z")])


class TrustsTheFile(Rows):
    caught_by, examples = ("cut_short", "JSONDecodeError"), EXAMPLES

    def parsed(self, source):
        return np.array(json.loads(source.read_text()))
