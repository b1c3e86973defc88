"""Layers that prepare data. They have no derivative, so they cannot follow a trainable layer."""

from typing import Any, Literal

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels

# Far above any useful shift, and low enough that a float32 draw still has fractions of a cell.
_MAX_SHIFT = 100


class Augmentation(nn.Layer):
    """Changes each sample by two random values of its own in training, and is a view otherwise."""

    def _draw_range(self) -> tuple[float, float]:
        raise NotImplementedError

    def _augment(self, ctx: nn.RunContext, draws: nn.Array) -> None:
        raise NotImplementedError

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        low, high = self._draw_range()
        self._active = ctx.training and low < high
        if self._active:
            ctx.request_tensor("draws", (2,), lifespan="forward", per_sample=True)
        layout: Literal["nchw", "any"] = "nchw" if self._active else "any"
        ctx.declare(layout=layout, view=not self._active, independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        if not self._active:
            kernels.copy(ctx.input, ctx.output, threads=ctx.threads)
            return
        draws = ctx.tensors["draws"]
        kernels.random_uniform(draws, *self._draw_range(), ctx.random_key(), 2 * ctx.first_sample)
        self._augment(ctx, draws)

    def export(self, ctx: nn.ExportContext) -> Any:
        return ctx.input


class Flip(Augmentation):
    """In training, flip each sample with probability 0.5 in each allowed direction.

    The shape stays. It has no weights and no derivative, so it cannot follow a trainable layer.
    """

    replayable = True

    flip_direction: Literal["horizontal_and_vertical", "horizontal", "vertical"] = nn.prop(
        default="horizontal_and_vertical",
        help="Horizontal reverses the width, and vertical the height.",
    )

    examples = (nn.Example(input_shape="2:4:5"),)

    def _draw_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def _augment(self, ctx: nn.RunContext, draws: nn.Array) -> None:
        allowed = self.flip_direction != "horizontal", self.flip_direction != "vertical"
        kernels.flip_images(ctx.input, draws, ctx.output, *allowed, threads=ctx.threads)


class Translate(Augmentation):
    """In training, shift each sample by a random amount: y[r, q] = x[r + u H, q + v W].

    u and v are uniform within ±random_translate. Values between cells are bilinear, and those
    outside are mirrored with the edge repeated. The shape stays. It has no weights and no
    derivative, so it cannot follow a trainable layer.
    """

    replayable = True

    random_translate: float = nn.prop(
        at_least=-_MAX_SHIFT,
        at_most=_MAX_SHIFT,
        help="The largest shift, as a share of the height and of the width. Its sign is dropped.",
    )

    examples = (nn.Example(random_translate=0.3, input_shape="2:4:5"),)

    def _draw_range(self) -> tuple[float, float]:
        return -abs(self.random_translate), abs(self.random_translate)

    def _augment(self, ctx: nn.RunContext, draws: nn.Array) -> None:
        kernels.translate_images(ctx.input, draws, ctx.output, threads=ctx.threads)


class L2Norm(nn.Layer):
    """y = x / (‖x‖₂ + epsilon), with one norm over all the values of each sample.

    The shape stays. It has no weights and no derivative, so it cannot follow a trainable layer.
    """

    replayable = True

    epsilon: float = nn.prop(default=1e-3, at_least=0, help="Added to the norm.")

    examples = (nn.Example(epsilon=0.1, input_shape="2:4:5"),)

    def finalize(self, ctx: nn.InitContext) -> None:
        ctx.set_output(ctx.input_shape)
        ctx.declare(layout="any", in_place=True, independent_samples=True)

    def forward(self, ctx: nn.RunContext) -> None:
        kernels.l2_normalize(ctx.input, ctx.output, self.epsilon, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        x = ctx.input
        norm = np.sqrt((x * x).sum((1, 2, 3), keepdims=True))
        return x / (norm + self.epsilon if self.epsilon else np.where(norm > 0, norm, 1))
