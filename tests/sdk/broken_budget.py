"""Plugins whose faults show under a memory budget. `caught_by` is as in `broken_layers`."""

import numpy as np

import nntrainer_core as nn
from tests.sdk.broken_layers import declaring
from tests.sdk.broken_others import InARow
from tests.support import Gain


class ShiftsAtItsSecondForward(Gain):
    caught_by = "recomputed", "when recomputed, output 0 differs"

    def forward(self, ctx):
        super().forward(ctx)
        ctx.output += hasattr(self, "_has_run")
        self._has_run = True


class KeepsItsInput(declaring(Gain, gradient_reads=[])):
    """It leaves the input out of its reads, because it holds on to the array."""

    caught_by = "swapped", "name it in gradient_reads"

    def forward(self, ctx):
        super().forward(ctx)
        self._input = ctx.input

    def calc_gradient(self, ctx):
        ctx.grads["gain"] = np.einsum("bchw,bchw->w", self._input, ctx.output_grad)


class KeepsItsWeight(Gain):
    """Its declarations are true, and only in a swap file does a weight ever move."""

    caught_by = "swapped", "when swapped, the derivative for input 0 differs"

    def forward(self, ctx):
        super().forward(ctx)
        self._gain = ctx.weights["gain"]

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad * self._gain


class Noise(nn.Layer):
    def finalize(self, ctx):
        super().finalize(ctx)
        ctx.declare(independent_samples=True)

    def forward(self, ctx):
        ctx.output = ctx.input + self.noise(ctx)

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad

    def noise(self, ctx):
        rows = range(ctx.first_sample, ctx.first_sample + len(ctx.input))
        draws = [np.random.default_rng([ctx.random_key(), row]).random() for row in rows]
        return np.reshape(draws, (-1, 1, 1, 1))


class IgnoresFirstSample(Noise):
    caught_by = "micro_batched", "without ctx.first_sample"

    def noise(self, ctx):
        return np.random.default_rng(ctx.random_key()).random(ctx.input.shape)


class LossByItsRow(nn.Loss):
    caught_by = "micro_batched", "Usual cause: independent_samples"

    def finalize(self, ctx):
        super().finalize(ctx)
        ctx.declare(independent_samples=True)

    def forward(self, ctx):
        ctx.loss = ctx.input.sum(axis=(1, 2, 3)) + np.arange(len(ctx.input))

    def calc_derivative(self, ctx):
        ctx.input_grad[...] = 1


class GainInParts(declaring(Gain, gradient_reads=["input"], gradient_parts={"gain": 2})):
    def calc_gradient(self, ctx):
        ctx.grads["gain"] = self.whole(ctx)[ctx.grad_parts["gain"]]

    def whole(self, ctx):
        return np.einsum("bchw,bchw->w", ctx.input, ctx.output_grad)


class AlwaysGivesItsFirstRows(GainInParts):
    caught_by = "gradient_parts", "Usual cause: gradient_parts"

    def calc_gradient(self, ctx):
        ctx.grads["gain"] = self.whole(ctx)[: len(ctx.grads["gain"])]


class PartsBesideRows(nn.Layer):
    """One gradient comes in parts, and another is row-sparse."""

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape)
        ctx.request_weight("gain", (ctx.input_shape.width,), init=1.0)
        ctx.request_weight("table", (2, ctx.input_shape.width))
        ctx.declare(gradient_reads=["input"], gradient_parts={"gain": 2}, row_sparse={"table": 1})

    def forward(self, ctx):
        ctx.output = ctx.input * ctx.weights["gain"] + ctx.weights["table"][1]

    def calc_gradient(self, ctx):
        whole = np.einsum("bchw,bchw->w", ctx.input, ctx.output_grad)
        ctx.grads["gain"] = whole[ctx.grad_parts["gain"]]
        if ctx.grads["table"] is not None:
            ctx.grads["table"] = ctx.output_grad.sum(axis=(1, 2))[:, None]
            ctx.grad_rows["table"][...] = 1

    calc_derivative = Gain.calc_derivative


class Halves(nn.Layer):
    """It doubles its input by way of scratch: all at once, or if lean a sample at a time."""

    def finalize(self, ctx):
        super().finalize(ctx)
        self._rows = 1 if ctx.lean else ctx.input_shape.batch
        ctx.request_scratch(4 * self._rows * ctx.input_shape.sample_size, "forward")

    def forward(self, ctx):
        for start in self.starts(ctx):
            x = ctx.input[start : start + self._rows]
            room = ctx.scratch[: x.nbytes].view(np.float32).reshape(x.shape)
            ctx.output[start : start + self._rows] = np.add(x, x, out=room)

    def calc_derivative(self, ctx):
        ctx.input_grad = 2 * ctx.output_grad

    def starts(self, ctx):
        return range(0, len(ctx.input), self._rows)


class LeanDoesOneSample(Halves):
    caught_by = "lean", "ctx.lean"

    def starts(self, ctx):
        return [0]


class ElementwiseByPosition(nn.Optimizer):
    caught_by = "swapped", "elementwise=True"

    def finalize(self, ctx):
        ctx.declare(elementwise=True)

    def update(self, ctx):
        ctx.weight -= ctx.rate * ctx.grad / np.arange(1, ctx.grad.size + 1)


class WrapsAroundAtTheLimit(InARow):
    caught_by = "within_a_limit", "place_within"

    def place_within(self, buffers, limit_bytes):
        return [offset % limit_bytes // 64 * 64 for offset in self.place(buffers)]
