"""Layers and losses with one fault each. `caught_by` is the check and words of its message."""

import ctypes

import numpy as np

import nntrainer_core as nn
from tests.support import Gain


def poke(array, offset):
    """Write to memory as C would, with no regard for bounds or flags."""
    ctypes.c_float.from_address(array.ctypes.data + 4 * offset).value = 0.0


class Square(nn.Layer):
    def forward(self, ctx):
        ctx.output = ctx.input**2

    def calc_derivative(self, ctx):
        ctx.input_grad = 2 * ctx.input * ctx.output_grad


def declaring(base, **declarations):
    class Declaring(base):
        def finalize(self, ctx):
            super().finalize(ctx)
            ctx.declare(**declarations)

    return Declaring


class Lossy:
    def __init__(self, value):
        self.value = float(value)

    @classmethod
    def parse(cls, value):
        return value if isinstance(value, cls) else cls(value)

    def __str__(self):
        return f"{self.value:.2f}"


class LossyProperty(Gain):
    caught_by = "properties", "came back as"
    amount: Lossy = Lossy(0.123456)


class SwallowsKeywords(Gain):
    caught_by = "unknown_property", "was accepted"

    def __init__(self, **values):
        super().__init__(**{k: v for k, v in values.items() if k in self.declared_properties()})


class MisspeltDerivative(nn.Layer):
    caught_by = "methods", "it has calc_derivatives, but no calc_derivative"
    forward = Square.forward
    calc_derivatives = Square.calc_derivative


class SqueezesTheBatchAway(Gain):
    caught_by = "gradient", "in a batch of one sample, the gradient of 'gain' is wrong"

    def calc_gradient(self, ctx):
        terms = (ctx.input * ctx.output_grad).sum(axis=(1, 2))
        ctx.grads["gain"] = terms.squeeze().sum(axis=0)


class ForgetsTheUpperBound(nn.Layer):
    caught_by = "derivative", "at inputs 6 times as large"

    def forward(self, ctx):
        ctx.output = np.clip(ctx.input, 0, 6)

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad * (ctx.input > 0)


class ZeroByZero(nn.Layer):
    caught_by = "special_inputs", "at inputs of 0, the derivative for input 0 is not finite"

    def forward(self, ctx):
        ctx.output = np.abs(ctx.input)

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad * ctx.input / ctx.output


class EveryTieTakesAll(nn.Layer):
    caught_by = "special_inputs", "it is 5 times the right value"

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape.replace(width=1))

    def forward(self, ctx):
        ctx.output = ctx.input.max(axis=3, keepdims=True)

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad * (ctx.input == ctx.output)


class IgnoresLaterOutputs(nn.Layer):
    caught_by = "derivative", "is wrong"

    def finalize(self, ctx):
        ctx.set_outputs([ctx.input_shape] * max(ctx.outputs_used, 1))

    def forward(self, ctx):
        ctx.outputs = [ctx.input] * len(ctx.outputs)

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad


class WrongOnlyWhenSplit(nn.Layer):
    caught_by = "threads", "output 0 was filled with NaN"

    def forward(self, ctx):
        tasks = ctx.threads if ctx.input.size > 50_000 else 1
        for part in np.array_split(ctx.input, tasks):
            ctx.output[: len(part)] = part


class WeightPerSample(Gain):
    caught_by = "shapes", "it/extra is (1,) at batch 1"

    def finalize(self, ctx):
        super().finalize(ctx)
        ctx.request_state("extra", (ctx.input_shape.batch,))


class WrongOutputShape(Square):
    caught_by = "shapes", "WrongOutputShape.forward raised ValueError"

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape.replace(width=2))


class ForgetsIncomingGradient(Gain):
    caught_by = "derivative", "the derivative for input 0 is wrong"

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.weights["gain"]


class DerivativeOnePercentOff(Square):
    caught_by = "derivative", "it is 1.01 times the right value"

    def calc_derivative(self, ctx):
        ctx.input_grad = 2.02 * ctx.input * ctx.output_grad


class OnePercentOffBesideAKink(nn.Layer):
    caught_by = "derivative", "is wrong"

    def forward(self, ctx):
        ctx.output = np.clip(ctx.input, -0.5, 1)

    def calc_derivative(self, ctx):
        inside = (ctx.input > -0.5) & (ctx.input < 1)
        ctx.input_grad = ctx.output_grad * inside * np.where(ctx.input < 0, 0.99, 1)


class DrownedInRounding(Square):
    caught_by = "derivative", "cannot be verified"

    def forward(self, ctx):
        ctx.output = ctx.input**2 + 1e5


class GradientFromFirstSample(Gain):
    caught_by = "gradient", "the gradient of 'gain' is wrong"

    def calc_gradient(self, ctx):
        ctx.grads["gain"] = (ctx.input[0] * ctx.output_grad[0]).sum(axis=(0, 1))


class GradientOnePercentOff(Gain):
    caught_by = "gradient", "it is 0.99 times the right value"

    def calc_gradient(self, ctx):
        super().calc_gradient(ctx)
        ctx.grads["gain"] *= 0.99


class DerivativeRightOnlyAtInitialWeights(Gain):
    caught_by = "derivative", "is wrong"

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad


class DerivativeOnlyWhenTrained(Gain):
    caught_by = "frozen", "All its values are 0"

    def backward(self, ctx):
        trained = ctx.grads["gain"] is not None
        if trained:
            self.calc_gradient(ctx)
        ctx.input_grad = ctx.output_grad * ctx.weights["gain"] * trained


class WritesAnUnneededDerivative(Gain):
    caught_by = "unneeded_derivative", "backward raised TypeError"

    def backward(self, ctx):
        self.calc_gradient(ctx)
        ctx.input_grad[...] = ctx.output_grad * ctx.weights["gain"]


class UsesPlannedBatch(nn.Layer):
    caught_by = "partial_batch", "with 1 samples in a batch planned for 3"

    def finalize(self, ctx):
        super().finalize(ctx)
        self._count = ctx.input_shape.batch

    def forward(self, ctx):
        ctx.output = ctx.input - ctx.input.sum(axis=0) / self._count


class DropsTheLastThreadsShare(nn.Layer):
    caught_by = "threads", "on 3 threads, output 0 differs"

    def forward(self, ctx):
        ctx.output = ctx.input
        ctx.output[..., : ctx.input_shape.width // ctx.threads * ctx.threads] *= 2


class AddsIntoUnclearedBuffer(Gain):
    caught_by = "overwrites_results", "input_grad 0 was filled with NaN before calc_derivative"

    def calc_derivative(self, ctx):
        ctx.input_grad += ctx.output_grad * ctx.weights["gain"]


class MaximumWithUnclearedOutput(nn.Layer):
    caught_by = "overwrites_results", "with 1e30 in the results beforehand"

    def forward(self, ctx):
        np.fmax(ctx.output, ctx.input, out=ctx.output)


class ReadsInputDeclaredUnneeded(declaring(Square, derivative_reads=[])):
    caught_by = "reads_as_declared", "used the input 0, which ctx.declare left out"


class ExpectsZerosInScratch(nn.Layer):
    caught_by = "reads_as_declared", "with all other bytes poisoned, output 0 differs"

    def finalize(self, ctx):
        super().finalize(ctx)
        ctx.request_tensor("total", (1,), lifespan="scratch")

    def forward(self, ctx):
        ctx.output = ctx.input + ctx.tensors["total"]


class ReadsPastTheEnd(nn.Layer):
    caught_by = "reads_as_declared", "poisoned"

    def forward(self, ctx):
        flat = ctx.input.ravel()
        longer = np.lib.stride_tricks.as_strided(flat, (flat.size + 1,))
        ctx.output = (longer[1:] + flat).reshape(ctx.input.shape)


class WritesPastTheEnd(Square):
    caught_by = "writes_as_declared", "0 bytes past the end of output 0"

    def forward(self, ctx):
        super().forward(ctx)
        poke(ctx.output, ctx.output.size)


class OverwritesItsInput(Square):
    caught_by = "writes_as_declared", "in output_grad 0, which it may only read"

    def calc_derivative(self, ctx):
        super().calc_derivative(ctx)
        poke(ctx.output_grad, 1)


class KeepsInputOnSelf(declaring(Square, derivative_reads=[])):
    caught_by = "nothing_on_self", "forward changed self._input"

    def forward(self, ctx):
        self._input = ctx.input
        super().forward(ctx)

    def calc_derivative(self, ctx):
        ctx.input_grad = 2 * self._input * ctx.output_grad


KEPT = {}


class KeepsInputInAGlobal(Square):
    caught_by = "repeats", "with another model stepping between the phases"

    def forward(self, ctx):
        KEPT["input"] = ctx.input.copy()
        super().forward(ctx)

    def calc_derivative(self, ctx):
        ctx.input_grad = 2 * KEPT["input"] * ctx.output_grad


GENERATOR = np.random.default_rng(0)


class OwnRandomness(nn.Layer):
    caught_by = "repeats", "in a second model"

    def forward(self, ctx):
        ctx.output = ctx.input * GENERATOR.random()


class FalseInPlace(declaring(nn.Layer, in_place=True)):
    caught_by = "in_place", "in place, output 0 differs"

    def forward(self, ctx):
        np.tanh(ctx.input, out=ctx.output)
        ctx.output += ctx.input


class FalseDerivativeInPlace(declaring(Square, derivative_in_place=True)):
    caught_by = "in_place", "the derivative for input 0 differs"

    def calc_derivative(self, ctx):
        ctx.input_grad = 2 * ctx.input
        ctx.input_grad *= ctx.output_grad


class FalseView(declaring(Square, view=True)):
    caught_by = "views", "output 0 differs"


class FalsePassedDerivative(declaring(Square, passes_derivative=True)):
    caught_by = "views", "the derivative for input 0 differs"


class FalseAnyLayout(declaring(nn.Layer, layout="any")):
    caught_by = "any_layout", "fed in NHWC"

    def forward(self, ctx):
        ctx.output = ctx.input.cumsum(axis=3)


class FalseIndependence(declaring(nn.Layer, independent_samples=True)):
    caught_by = "independent_samples", "with the other samples changed"

    def forward(self, ctx):
        ctx.output = ctx.input - ctx.input.mean(axis=0)


class UnsavedConstant(Gain):
    caught_by = "saves_and_loads", "in the loaded model"

    def finalize(self, ctx):
        super().finalize(ctx)
        self._shift = GENERATOR.random()

    def forward(self, ctx):
        ctx.output = ctx.input * ctx.weights["gain"] + self._shift


class Climbs(Square):
    caught_by = "learns", "with no updates"

    def calc_derivative(self, ctx):
        ctx.input_grad = -2 * ctx.input * ctx.output_grad


class Squares(nn.Loss):
    def forward(self, ctx):
        ctx.loss = ((ctx.input - ctx.label) ** 2).sum(axis=(1, 2, 3))

    def calc_derivative(self, ctx):
        ctx.input_grad = 2 * (ctx.input - ctx.label)


class LossWithoutTheTwo(Squares):
    caught_by = "derivative", "it is 0.5 times the right value"

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.input - ctx.label


class LossThatAveragesItself(Squares):
    caught_by = "averaging", "with each sample in the batch twice, the loss differs"

    def forward(self, ctx):
        super().forward(ctx)
        ctx.loss /= len(ctx.input)

    def calc_derivative(self, ctx):
        super().calc_derivative(ctx)
        ctx.input_grad /= len(ctx.input)


class NaiveSoftplusLoss(nn.Loss):
    caught_by = "extreme_inputs", "at inputs of +-100, the loss is not finite"

    def forward(self, ctx):
        ctx.loss = np.log1p(np.exp(ctx.input)).sum(axis=(1, 2, 3))

    def calc_derivative(self, ctx):
        ctx.input_grad = 1 / (1 + np.exp(-ctx.input))


class NumPyInAReplay(nn.Layer):
    caught_by = "replays", "when replayed"
    replayable = True

    def forward(self, ctx):
        nn.kernels.scale(ctx.input, 2.0, ctx.output)
        ctx.output += 1

    def calc_derivative(self, ctx):
        nn.kernels.scale(ctx.output_grad, 2.0, ctx.input_grad)
