import copy
from typing import Any, Self

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.low_rank import Adaptable, LowRank


class FullyConnected(Adaptable):
    """y = x W + b, along the width: B:C:H:W to B:C:H:unit. It does not flatten its input.

    Weights: `weight` (W, unit), `bias` (unit).

    With `lora_rank` r, y gains s (x A) B, where s = lora_alpha / r. Only `loraA` (W, r) and `loraB`
    (r, unit) are trained, with the weight's decay and regularizer. A starts at zero and B from
    lecun_normal, as in NNTrainer; under the model's key `lora` B starts at zero, as in the paper.
    """

    replayable = True

    unit: int = nn.prop(at_least=1, help="The width of the output.")

    examples = (
        nn.Example(unit=5, input_shape="7"),
        nn.Example(unit=17, disable_bias=True, input_shape="2:3:4"),
        nn.Example(unit=3, lora_rank=5, lora_alpha=2, input_shape="2:3:4"),
    )

    _zero_factor = "A"
    _output_function: str | None = None
    _input_function: str | None = None

    def applying(self, function: str) -> Self:
        """A copy whose output has been through an activation. Its derivatives ignore that."""
        fused = copy.copy(self)
        fused._output_function = function
        return fused

    def differentiating(self, function: str) -> Self:
        """A copy that takes its derivative back through the activation that made its input."""
        fused = copy.copy(self)
        fused._input_function = function
        return fused

    def adapted_weights(self) -> dict[str, str]:
        return {"weight": ""} if self.lora_rank else {}

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        ctx.set_output(shape.replace(width=self.unit))
        trains = self.trains(ctx, "weight")
        self.request_weight(ctx, "weight", (shape.width, self.unit), trainable=trains)
        self.request_bias(ctx, self.unit, trainable=self.trains(ctx, "bias"))
        ctx.declare(
            gradient_reads=["input"] if trains else [],
            derivative_reads=["weights"],
            independent_samples=True,
        )
        if self._input_function:
            ctx.declare(derivative_reads=["input", "weights"])
        rows = shape.batch * shape.channel * shape.height
        ctx.declare(gradient_parts={"weight": _part_rows(rows, self.unit)})
        self._lora: LowRank | None = None
        if rank := self.lora_rank:
            self._lora = self.request_low_rank(ctx, "", shape, self.unit)
            ctx.declare(gradient_reads=["input", "weights"])

        ctx.declare(
            flops=2 * rows * (shape.width * self.unit + (rank or 0) * (shape.width + self.unit))
        )
        width, unit = max(shape.width, rank or 0), max(self.unit, rank or 0)
        ctx.request_scratch(kernels.gemm_scratch_bytes(rows, unit, width, ctx.threads), "forward")
        ctx.request_scratch(kernels.gemm_scratch_bytes(width, unit, rows, ctx.threads), "gradient")
        ctx.request_scratch(
            kernels.gemm_scratch_bytes(rows, width, unit, ctx.threads), "derivative"
        )
        if rank:
            ctx.request_scratch(
                kernels.gemm_scratch_bytes(rows, rank, unit, ctx.threads), "gradient"
            )

    def forward(self, ctx: nn.RunContext) -> None:
        x, y, bias = _rows(ctx.input), _rows(ctx.output), ctx.weights.get("bias")
        weight, function = ctx.weights["weight"], self._output_function
        kernels.gemm(x, weight, y, ctx.scratch, bias=bias, activation=function, threads=ctx.threads)
        if self._lora:
            self._lora.add_output(ctx, x, y)

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        dy = _rows(ctx.output_grad)
        if self._lora:
            self._lora.write_gradients(ctx, ctx.input, dy)
        dweight, dbias = ctx.grads["weight"], ctx.grads.get("bias")
        if dweight is not None:
            part = _rows(ctx.input).T[ctx.grad_parts["weight"]]
            kernels.gemm(part, dy, dweight, ctx.scratch, b_sums=dbias, threads=ctx.threads)
        elif dbias is not None:
            kernels.column_sums(dy, dbias, threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, dx = _rows(ctx.output_grad), _rows(ctx.input_grad)
        kernels.gemm(
            dy,
            ctx.weights["weight"].T,
            dx,
            ctx.scratch,
            activation=self._input_function,
            slope_at=_rows(ctx.input) if self._input_function else None,
            threads=ctx.threads,
        )
        if self._lora:
            self._lora.add_derivative(ctx, dy, dx)

    def export(self, ctx: nn.ExportContext) -> Any:
        weight = ctx.weights["weight"]
        y = ctx.input @ (self._lora.merged(ctx, weight) if self._lora else weight)
        if "bias" in ctx.weights:
            y = y + ctx.weights["bias"]
        return ctx.activation(self._output_function or "none", y)


def _part_rows(samples: int, unit: int) -> int:
    """Each part packs dy again, which takes many rows to repay. A few samples are not packed."""
    fewest, part_floats = (12, 2**17) if samples <= 8 else (96, 2**19)
    return max(fewest, part_floats // unit // fewest * fewest)


def _rows(batch: nn.Array) -> nn.Array:
    return batch.reshape(-1, batch.shape[-1])
