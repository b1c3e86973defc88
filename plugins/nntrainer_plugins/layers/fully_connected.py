import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.low_rank import LowRank
from nntrainer_plugins.layers.weighted import WeightedLayer

# A part of the gradient stays in the cache until its update, and is still worth packing dy for.
_PART_FLOATS = 2**18
_FEWEST_ROWS = 96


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
        ctx.declare(gradient_parts={"weight": max(_FEWEST_ROWS, _PART_FLOATS // self.unit)})
        self._lora = None
        if rank := self.lora_rank:
            self.request_weight(ctx, "loraA", (shape.width, rank), init="zeros")
            self.request_weight(ctx, "loraB", (rank, self.unit), init="lecun_normal")
            self._lora = LowRank(rank, (self.lora_alpha or rank) / rank)
            self._lora.request_tensors(ctx)
            ctx.declare(gradient_reads=["input", "weights"])

        rows = shape.batch * shape.channel * shape.height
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
        kernels.gemm(x, ctx.weights["weight"], y, ctx.scratch, bias=bias, threads=ctx.threads)
        if self._lora:
            self._lora.add_output(ctx, x, y)

    def calc_gradient(self, ctx: nn.RunContext) -> None:
        x, dy = _rows(ctx.input), _rows(ctx.output_grad)
        if self._lora:
            self._lora.write_gradients(ctx, x, dy)
        if ctx.grads["weight"] is not None:
            part = x.T[ctx.grad_parts["weight"]]
            kernels.gemm(part, dy, ctx.grads["weight"], ctx.scratch, threads=ctx.threads)
        if ctx.grads.get("bias") is not None:
            kernels.column_sums(dy, ctx.grads["bias"], threads=ctx.threads)

    def calc_derivative(self, ctx: nn.RunContext) -> None:
        dy, dx = _rows(ctx.output_grad), _rows(ctx.input_grad)
        kernels.gemm(dy, ctx.weights["weight"].T, dx, ctx.scratch, threads=ctx.threads)
        if self._lora:
            self._lora.add_derivative(ctx, dy, dx)


def _rows(batch: nn.Array) -> nn.Array:
    return batch.reshape(-1, batch.shape[-1])
