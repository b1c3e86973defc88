"""Layers written as a third party would write them, each leaning on other promises of the core.

Each writes a result before it has finished reading, so that any overlap that it has not allowed
changes the numbers.
"""

import numpy as np

import nntrainer_core as nn


class Opaque(nn.Layer):
    """y = tanh(x * gain). It declares nothing, and reads all it may in every phase."""

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape)
        ctx.request_weight("gain", (ctx.input_shape.width,))

    def forward(self, ctx):
        ctx.output[...] = ctx.weights["gain"]
        ctx.output[...] = np.tanh(ctx.output * ctx.input)

    def calc_gradient(self, ctx):
        ctx.grads["gain"][...] = 0
        slope = 1 - np.tanh(ctx.input * ctx.weights["gain"]) * ctx.output
        ctx.grads["gain"] += np.sum(ctx.output_grad * slope * ctx.input, (0, 1, 2))

    def calc_derivative(self, ctx):
        ctx.input_grad[...] = ctx.weights["gain"]
        slope = 1 - np.tanh(ctx.input * ctx.weights["gain"]) * ctx.output
        ctx.input_grad[...] *= ctx.output_grad * slope


class Fork(nn.Layer):
    """sin(x) and cos(x), in either layout. The derivative reads both, used or not."""

    def finalize(self, ctx):
        ctx.set_outputs([ctx.input_shape] * 2)
        ctx.declare(
            layout="any", in_place=True, derivative_in_place=True, derivative_reads="output"
        )

    def forward(self, ctx):
        np.cos(ctx.input, out=ctx.outputs[1])
        np.sin(ctx.input, out=ctx.outputs[0])

    def calc_derivative(self, ctx):
        np.multiply(ctx.output_grads[0], ctx.outputs[1], out=ctx.input_grad)
        ctx.input_grad[...] -= ctx.output_grads[1] * ctx.outputs[0]


class Gate(nn.Layer):
    """tanh(a) * b. It may overwrite a, but not when a and b are one tensor."""

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shapes[0])
        ctx.declare(layout="any", in_place=True, derivative_in_place=True, derivative_reads="input")

    def forward(self, ctx):
        np.tanh(ctx.inputs[0], out=ctx.output)
        ctx.output[...] *= ctx.inputs[1]

    def calc_derivative(self, ctx):
        (a, b), (da, db) = ctx.inputs, ctx.input_grads
        if db is not None:
            db[...] = ctx.output_grad * np.tanh(a)
        if da is not None:
            da[...] = ctx.output_grad * b * (1 - np.tanh(a) ** 2)


class Tracker(nn.Layer):
    """y = gain * sin(x - centre) by channel, where the centre follows the batches' means."""

    def finalize(self, ctx):
        shape = ctx.input_shape
        sample = shape.height, shape.width, shape.channel
        ctx.set_output(shape)
        ctx.request_state("centre", (shape.channel,))
        ctx.request_weight("gain", (shape.channel,))
        ctx.request_tensor("angle", sample, per_sample=True)
        ctx.request_tensor("mean", (shape.channel,), dtype=np.float64, lifespan="forward")
        ctx.request_tensor("wave", sample, lifespan="scratch", per_sample=True)
        ctx.declare(layout="nhwc", in_place=True, gradient_reads=(), derivative_reads="weights")

    def forward(self, ctx):
        angle, mean, wave = (ctx.tensors[name] for name in ("angle", "mean", "wave"))
        np.mean(ctx.input, (0, 1, 2), dtype=np.float64, out=mean)
        np.subtract(ctx.input, ctx.states["centre"], out=angle)
        np.sin(angle, out=wave)
        np.multiply(wave, ctx.weights["gain"], out=ctx.output)
        if ctx.training:
            ctx.states["centre"][...] = (ctx.states["centre"] + mean) / 2

    def backward(self, ctx):
        angle, wave = ctx.tensors["angle"], ctx.tensors["wave"]
        if ctx.input_grad is not None:
            np.cos(angle, out=wave)
            ctx.input_grad[...] = ctx.output_grad * wave * ctx.weights["gain"]
        if ctx.grads["gain"] is not None:
            np.sin(angle, out=wave)
            ctx.grads["gain"][...] = np.sum(ctx.output_grad * wave, (0, 1, 2))


PLUGINS = {"opaque": Opaque, "fork": Fork, "gate": Gate, "tracker": Tracker}
