"""LoRA (Hu et al., 2021): a learned product of two thin matrices, beside a fixed weight."""

import copy
from dataclasses import dataclass
from typing import Literal, Self

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.layers.weighted import WeightedLayer

ProjectionName = Literal["query", "key", "value", "output"]


@dataclass(frozen=True)
class LowRank:
    """Adds scale (x A) B to a product. y and the derivatives are matrices of rows.

    The names of its weights and tensors start with `prefix`.
    """

    rank: int
    scale: float
    prefix: str

    def products(self, rows: int, width: int, unit: int) -> list[tuple[int, int, int]]:
        """The m, n and k of each that it computes, for the layer's scratch."""
        return [
            sizes
            for wide in (width, unit)
            for sizes in (
                (rows, self.rank, wide),
                (rows, wide, self.rank),
                (wide, self.rank, rows),
                (self.rank, wide, rows),
            )
        ]

    def add_output(self, ctx: nn.RunContext, x: nn.Array, y: nn.Array) -> None:
        thin = self._thin(ctx, x, self._factor(ctx, "A"), "thin")
        b = self._factor(ctx, "B")
        kernels.gemm(thin, b, y, ctx.scratch, accumulate=True, threads=ctx.threads)

    def write_gradients(self, ctx: nn.RunContext, x: nn.Array, dy: nn.Array) -> None:
        """Those that are wanted."""
        if (da := ctx.grads[f"{self.prefix}loraA"]) is not None:
            thin_grad = self._thin(ctx, dy, self._factor(ctx, "B").T, "thin_grad")
            kernels.gemm(x.reshape(len(dy), -1).T, thin_grad, da, ctx.scratch, threads=ctx.threads)
        if (db := ctx.grads[f"{self.prefix}loraB"]) is not None:
            thin = ctx.tensors[f"{self.prefix}thin"].reshape(-1, self.rank)
            kernels.gemm(thin.T, dy, db, ctx.scratch, threads=ctx.threads)

    def add_derivative(self, ctx: nn.RunContext, dy: nn.Array, dx: nn.Array) -> None:
        thin_grad = self._thin(ctx, dy, self._factor(ctx, "B").T, "thin_grad")
        a = self._factor(ctx, "A")
        kernels.gemm(thin_grad, a.T, dx, ctx.scratch, accumulate=True, threads=ctx.threads)

    def merged(self, ctx: nn.ExportContext, weight: nn.Array) -> nn.Array:
        a, b = (ctx.weights[f"{self.prefix}lora{letter}"] for letter in "AB")
        whole: nn.Array = weight + self.scale * a @ b
        return whole

    def _factor(self, ctx: nn.RunContext, letter: str) -> nn.Array:
        factor: nn.Array = ctx.weights[f"{self.prefix}lora{letter}"]
        return factor

    def _thin(self, ctx: nn.RunContext, wide: nn.Array, weight: nn.Array, name: str) -> nn.Array:
        """scale * wide weight, in the tensor of that name. Here the scaling costs least."""
        thin: nn.Array = ctx.tensors[self.prefix + name].reshape(-1, self.rank)
        kernels.gemm(wide, weight, thin, ctx.scratch, threads=ctx.threads)
        kernels.scale(thin, self.scale, thin, threads=ctx.threads)
        return thin


class Adaptable(WeightedLayer):
    """A layer whose matrices can each have a `LowRank` beside them."""

    lora_rank: int | None = nn.prop(
        default=None,
        at_least=1,
        help="Fix the weights and biases, and learn a change of this rank.",
    )
    lora_alpha: int | None = nn.prop(default=None, at_least=1, help="By default the rank.")

    _zero_factor = "B"

    @property
    def lora_scale(self) -> float:
        return self.lora_alpha / self.lora_rank if self.lora_alpha and self.lora_rank else 1.0

    def adapted_weights(self) -> dict[str, str]:
        """For each matrix that is adapted, what the names of its loraA and loraB start with."""
        raise NotImplementedError

    def validate(self) -> None:
        if self.lora_alpha and not self.lora_rank:
            raise nn.Error(f"found {self.lora_alpha}, but it needs lora_rank", key="lora_alpha")

    def starting_as_in_the_paper(self) -> Self:
        changed = copy.copy(self)
        changed._zero_factor = "B"
        return changed

    def unadapted(self) -> Self:
        plain = copy.copy(self)
        for key in self.given_properties():
            if key.startswith("lora_"):
                delattr(plain, key)
        return plain

    def trains(self, ctx: nn.InitContext, name: str) -> bool:
        """For a weight or a bias of the plain layer."""
        return ctx.trains(name, default=not self.lora_rank)

    def request_low_rank(self, ctx: nn.InitContext, prefix: str, x: nn.Shape, unit: int) -> LowRank:
        """The layer's own scratch must be enough for its `products`."""
        assert self.lora_rank
        rank = self.lora_rank
        starts: tuple[nn.InitializerName, nn.InitializerName] = ("lecun_uniform", "zeros")
        if self._zero_factor == "A":
            starts = "zeros", "lecun_normal"
        for letter, shape, init in zip("AB", [(x.width, rank), (rank, unit)], starts, strict=True):
            name = f"{prefix}lora{letter}"
            self.request_weight(ctx, name, shape, init=init, trainable=ctx.trains(name))
        thin = x.replace(width=rank).sample
        ctx.request_tensor(
            f"{prefix}thin", thin, lifespan="saved" if ctx.training else "forward", per_sample=True
        )
        ctx.request_tensor(f"{prefix}thin_grad", thin, lifespan="backward", per_sample=True)
        return LowRank(rank, self.lora_scale, prefix)
