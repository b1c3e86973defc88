"""Layers whose export is not their forward. `caught_by` is the check, and words of its message."""

import numpy as np

import nntrainer_core as nn
from tests.support import Gain


class ExportDropsAProperty(nn.Layer):
    caught_by = "exports_onnx", "exported, at batch 3, output 0 differs"

    factor: float = 1.01

    def forward(self, ctx):
        ctx.output = np.tanh(ctx.input) * self.factor

    def export(self, ctx):
        return np.tanh(ctx.input)


class ExportTakesChannelsLast(nn.Layer):
    caught_by = "exports_tflite", "output 0 differs"

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape)
        ctx.declare(layout="nhwc")

    def forward(self, ctx):
        ctx.output = ctx.input - ctx.input.mean(3, keepdims=True)

    def export(self, ctx):
        return ctx.input - ctx.input.mean(3, keepdims=True)


class ExportNeedsValues(nn.Layer):
    caught_by = "exports_onnx", "np.cumsum cannot be exported"

    def forward(self, ctx):
        ctx.output = np.cumsum(ctx.input, 3)

    def export(self, ctx):
        return np.cumsum(ctx.input, 3)


class ExportForgetsAWeight(Gain):
    caught_by = "exports_tflite", "its export leaves out the weight 'gain'"

    def export(self, ctx):
        return ctx.input


class ExportHasAnotherShape(nn.Layer):
    caught_by = "exports_onnx", "returned the shape (-1, 2, 4), but the output is (-1, 2, 4, 5)"

    def forward(self, ctx):
        ctx.output[...] = ctx.input[..., :1]

    def export(self, ctx):
        return ctx.input[..., 0]
