"""Plugins with one fault each in what they declare about indices, rows and zeros."""

import numpy as np

import nntrainer_core as nn


class Lookup(nn.Layer):
    """A sound table of two rows, picked by the sign of each input. Below -1 is padding."""

    def finalize(self, ctx):
        ctx.set_output((ctx.input_shape.sample_size, 3))
        ctx.request_weight("table", (2, 3))
        ctx.declare(fixed_inputs=[0], row_sparse={"table": ctx.input_shape.sample_size})

    def rows(self, ctx):
        x = ctx.input.reshape(len(ctx.input), -1)
        return np.where(x < -1, -1, x > 0)

    def forward(self, ctx):
        rows = self.rows(ctx)
        ctx.output[:, 0] = ctx.weights["table"][rows] * (rows >= 0)[..., None]

    def calc_gradient(self, ctx):
        ctx.grads["table"] = ctx.output_grad[:, 0]
        ctx.grad_rows["table"] = self.rows(ctx)


class LeavesPaddingWithoutARow(Lookup):
    caught_by = "row_sparse", "left grad_rows['table'] unwritten"

    def calc_gradient(self, ctx):
        rows, ctx.grads["table"] = self.rows(ctx), ctx.output_grad[:, 0]
        ctx.grad_rows["table"][rows >= 0] = rows[rows >= 0]


class CountsRowsFromOne(Lookup):
    caught_by = "row_sparse", "row 2 of 'it/table', which has 2 rows"

    def calc_gradient(self, ctx):
        super().calc_gradient(ctx)
        ctx.grad_rows["table"] += 1


class TrainsARowForPadding(Lookup):
    caught_by = "gradient", "the gradient of 'table'"

    def calc_gradient(self, ctx):
        super().calc_gradient(ctx)
        ctx.grad_rows["table"] = np.maximum(self.rows(ctx), 0)


class HidesASlope(nn.Layer):
    caught_by = "fixed_inputs", "input 0 is declared fixed, but the output follows"

    def finalize(self, ctx):
        super().finalize(ctx)
        ctx.declare(fixed_inputs=[0])

    def forward(self, ctx):
        ctx.output = 2 * ctx.input


class ForgetsToDeclareItsMask(nn.Layer):
    caught_by = "fixed_inputs", "input_grad 1 was filled with NaN"
    examples = (nn.Example(input_shape=["4", "4"], fixed_inputs=[1]),)

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shapes[0])

    def forward(self, ctx):
        ctx.output = ctx.inputs[0] + ctx.inputs[1]

    def calc_derivative(self, ctx):
        ctx.input_grad = ctx.output_grad


class IgnoresZeros(nn.Optimizer):
    def finalize(self, ctx):
        ctx.request_state("average")
        ctx.declare(elementwise=True, ignores_zeros=True)


class DecaysAtZero(IgnoresZeros):
    caught_by = "ignores_zeros", "where the gradient of step 0 is 0"

    def update(self, ctx):
        ctx.weight -= ctx.rate * (ctx.grad + 0.1 * ctx.weight)


class FadesAtZero(IgnoresZeros):
    """The weight stands still, so only the state shows it."""

    caught_by = "ignores_zeros", ":average' differs"

    def update(self, ctx):
        ctx.states["average"] = 0.9 * ctx.states["average"] + 0.1 * ctx.grad**2
        ctx.weight -= ctx.rate * ctx.grad / (np.sqrt(ctx.states["average"]) + 1e-8)
