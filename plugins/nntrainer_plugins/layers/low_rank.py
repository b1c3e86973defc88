"""LoRA (Hu et al., 2021): a learned product of two thin matrices, beside a fixed weight."""

from dataclasses import dataclass

import nntrainer_core as nn
from nntrainer_core import kernels


@dataclass(frozen=True)
class LowRank:
    """Adds scale (x A) B to a product. x, y and their derivatives are matrices of rows."""

    rank: int
    scale: float

    def request_tensors(self, ctx: nn.InitContext) -> None:
        """The layer's own scratch must be enough for the same products at this rank."""
        shape = (*ctx.input_shape.sample[:2], self.rank)
        ctx.request_tensor(
            "thin", shape, lifespan="saved" if ctx.training else "forward", per_sample=True
        )
        ctx.request_tensor("thin_grad", shape, lifespan="backward", per_sample=True)

    def add_output(self, ctx: nn.RunContext, x: nn.Array, y: nn.Array) -> None:
        thin = self._thin(ctx, x, ctx.weights["loraA"], "thin")
        kernels.gemm(
            thin, ctx.weights["loraB"], y, ctx.scratch, accumulate=True, threads=ctx.threads
        )

    def write_gradients(self, ctx: nn.RunContext, x: nn.Array, dy: nn.Array) -> None:
        thin = ctx.tensors["thin"].reshape(-1, self.rank)
        thin_grad = self._thin(ctx, dy, ctx.weights["loraB"].T, "thin_grad")
        kernels.gemm(x.T, thin_grad, ctx.grads["loraA"], ctx.scratch, threads=ctx.threads)
        kernels.gemm(thin.T, dy, ctx.grads["loraB"], ctx.scratch, threads=ctx.threads)

    def add_derivative(self, ctx: nn.RunContext, dy: nn.Array, dx: nn.Array) -> None:
        thin_grad = self._thin(ctx, dy, ctx.weights["loraB"].T, "thin_grad")
        a = ctx.weights["loraA"]
        kernels.gemm(thin_grad, a.T, dx, ctx.scratch, accumulate=True, threads=ctx.threads)

    def _thin(self, ctx: nn.RunContext, wide: nn.Array, weight: nn.Array, name: str) -> nn.Array:
        """scale * wide weight, in the tensor of that name. Here the scaling costs least."""
        thin: nn.Array = ctx.tensors[name].reshape(-1, self.rank)
        kernels.gemm(wide, weight, thin, ctx.scratch, threads=ctx.threads)
        kernels.scale(thin, self.scale, thin, threads=ctx.threads)
        return thin
