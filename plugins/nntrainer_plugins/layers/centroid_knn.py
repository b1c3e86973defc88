from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels


def _every_class(rng: np.random.Generator, inputs: list[nn.Array], labels: list[nn.Array]) -> None:
    """Beside the score of an unseen class, no error in the others would show."""
    samples, *_, classes = labels[0].shape
    labels[0][:, 0, 0] = np.eye(classes)[np.arange(samples) % classes]


class CentroidKnn(nn.Layer):
    """The nearest-centroid classifier: y[k] = -‖x - map[k]‖₂, from B:C:H:W to B:1:1:num_class.

    It takes a label, and needs no loss and no optimizer. In training, each sample first joins the
    running mean of the class at which its label peaks. A class with no samples scores the lowest
    finite float32. Weights, from 0: `map` (num_class, C*H*W), `num_samples` (num_class).

    It learns even with `trainable = false`, which is how NNTrainer's models mark it; `keep_means`
    stops it. It has no derivative, so a loss behind it cannot train a layer in front.
    """

    replayable = True
    takes_labels = True
    learns_when_frozen = True

    num_class: int = nn.prop(at_least=1, help="How many classes there are.")
    keep_means: bool = nn.prop(default=False, help="Leave both weights as they are in training.")

    examples = (nn.Example(num_class=2, input_shape="2:2:5", prepare=_every_class),)

    def finalize(self, ctx: nn.InitContext) -> None:
        features = ctx.input_shape.sample_size
        ctx.set_output((self.num_class,))
        ctx.request_label((self.num_class,))
        ctx.request_state("map", (self.num_class, features))
        ctx.request_state("num_samples", (self.num_class,))
        self._learns = ctx.training and not self.keep_means
        ctx.declare(independent_samples=not self._learns)

    def forward(self, ctx: nn.RunContext) -> None:
        samples = len(ctx.input)
        x, scores = ctx.input.reshape(samples, -1), ctx.output.reshape(samples, -1)
        means, counts = ctx.states["map"], ctx.states["num_samples"]
        if self._learns:
            kernels.centroid_update(x, ctx.label.reshape(samples, -1), means, counts)
        kernels.centroid_scores(x, means, counts, scores, threads=ctx.threads)

    def export(self, ctx: nn.ExportContext) -> Any:
        gaps = ctx.input.reshape(-1, 1, 1, 1, ctx.weights["map"].shape[1]) - ctx.weights["map"]
        scores, seen = -np.sqrt((gaps * gaps).sum(4)), ctx.weights["num_samples"] > 0
        return scores if seen.all() else np.where(seen, scores, np.finfo(np.float32).min)
