import copy
from typing import Any, Self

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.low_rank import LowRank
from nntrainer_plugins.layers.weighted import WeightedLayer


class FullyConnected(WeightedLayer):
    """y = x W + b, along the width: B:C:H:W to B:C:H:unit. It does not flatten its input.

    Weights: `weight` (W, unit), `bias` (unit).

    With `lora_rank` r, y gains s (x A) B, where s = lora_alpha / r. Only `loraA` (W, r) and `loraB`
    (r, unit) are trained, with the weight's decay and regularizer. A starts at zero and B from
    lecun_normal, as in NNTrainer; the paper zeroes B.
    """

    replayable = True

    unit: int = nn.prop(at_least=1, help="The width of the output.")
    lora_rank: int | None = nn.prop(
        default=None, at_least=1, help="Fix W and b, and learn a change of this rank."
    )
    lora_alpha: int | None = nn.prop(default=None, at_least=1, help="By default the rank.")

    examples = (
        nn.Example(unit=5, input_shape="7"),
        nn.Example(unit=17, disable_bias=True, input_shape="2:3:4"),
        nn.Example(unit=3, lora_rank=5, lora_alpha=2, input_shape="2:3:4"),
    )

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

    def validate(self) -> None:
        if self.lora_alpha and not self.lora_rank:
            raise nn.Error(f"found {self.lora_alpha}, but it needs lora_rank", key="lora_alpha")

    def finalize(self, ctx: nn.InitContext) -> None:
        shape = ctx.input_shape
        ctx.set_output(shape.replace(width=self.unit))
        self.request_weight(ctx, "weight", (shape.width, self.unit), trainable=not self.lora_rank)
        self.request_bias(ctx, self.unit, trainable=not self.lora_rank)
        ctx.declare(
            gradient_reads=["input"], derivative_reads=["weights"], independent_samples=True
        )
        if self._input_function:
            ctx.declare(derivative_reads=["input", "weights"])
        rows = shape.batch * shape.channel * shape.height
        ctx.declare(gradient_parts={"weight": _part_rows(rows, self.unit)})
        self._lora = None
        if rank := self.lora_rank:
            self.request_weight(ctx, "loraA", (shape.width, rank), init="zeros")
            self.request_weight(ctx, "loraB", (rank, self.unit), init="lecun_normal")
            self._lora = LowRank(rank, (self.lora_alpha or rank) / rank)
            self._lora.request_tensors(ctx)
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
        x, dy = _rows(ctx.input), _rows(ctx.output_grad)
        if self._lora:
            self._lora.write_gradients(ctx, x, dy)
        dweight, dbias = ctx.grads["weight"], ctx.grads.get("bias")
        if dweight is not None:
            part = x.T[ctx.grad_parts["weight"]]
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
        if self._lora:
            weight = weight + self._lora.scale * ctx.weights["loraA"] @ ctx.weights["loraB"]
        y = ctx.input @ weight
        if "bias" in ctx.weights:
            y = y + ctx.weights["bias"]
        return ctx.activation(self._output_function or "none", y)


def _part_rows(samples: int, unit: int) -> int:
    """Each part packs dy again, which takes many rows to repay. A few samples are not packed."""
    fewest, part_floats = (12, 2**17) if samples <= 8 else (96, 2**19)
    return max(fewest, part_floats // unit // fewest * fewest)


def _rows(batch: nn.Array) -> nn.Array:
    return batch.reshape(-1, batch.shape[-1])
