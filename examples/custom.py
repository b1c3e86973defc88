"""A layer, a loss and an optimizer of one's own learn the ceiling of a noisy wave.

`nntrainer check examples/custom.py:Snake` proves the layer, and likewise Pinball and RmsProp.
"""

import numpy as np

import nntrainer_core as nn


class Snake(nn.Layer):
    """y = x + sin(a x)^2, with a learned frequency a for each column (after Ziyin et al., 2020)."""

    initial: float = nn.prop(default=1.0, help="The frequency at the start.")

    examples = (nn.Example(initial=1.5, input_shape="2:3:4"),)  # what `nntrainer check` tries

    def finalize(self, ctx):
        ctx.set_output(ctx.input_shape)
        ctx.request_weight("a", (ctx.input_shape.width,), init=self.initial)

    def forward(self, ctx):
        ctx.output = ctx.input + np.sin(ctx.weights["a"] * ctx.input) ** 2

    def calc_gradient(self, ctx):
        slope = ctx.input * np.sin(2 * ctx.weights["a"] * ctx.input)
        ctx.grads["a"] = (slope * ctx.output_grad).sum(axis=(0, 1, 2))

    def calc_derivative(self, ctx):
        a = ctx.weights["a"]
        ctx.input_grad = (1 + a * np.sin(2 * a * ctx.input)) * ctx.output_grad

    def export(self, ctx):  # for model.save("wave.onnx") and model.save("wave.tflite")
        return ctx.input + np.sin(ctx.weights["a"] * ctx.input) ** 2


class Pinball(nn.Loss):
    """Is least where that share of the labels lies under the output (Koenker and Bassett, 1978)."""

    quantile: float = nn.prop(default=0.9, above=0, below=1, help="The share.")

    examples = (nn.Example(quantile=0.7, input_shape=3),)

    def forward(self, ctx):
        error = ctx.input - ctx.label
        ctx.loss = (error * ((error > 0) - self.quantile)).sum(axis=(1, 2, 3))

    def calc_derivative(self, ctx):
        ctx.input_grad = (ctx.input > ctx.label) - self.quantile


class RmsProp(nn.Optimizer):
    """Divides each step by the root of a moving mean of squared gradients (Hinton, 2012)."""

    keep: float = nn.prop(default=0.9, above=0, below=1, help="What a step keeps of the mean.")

    def finalize(self, ctx):
        ctx.request_state("mean")
        ctx.declare(elementwise=True)

    def update(self, ctx):
        ctx.states["mean"] += (1 - self.keep) * (ctx.grad**2 - ctx.states["mean"])
        ctx.weight -= ctx.rate * ctx.grad / (np.sqrt(ctx.states["mean"]) + 1e-8)


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, size=(3000, 1))
    wave, noise = np.sin(3 * x), 0.3 + 0.1 * x
    y = wave + noise * rng.normal(size=x.shape)
    train, test = slice(2000), slice(2000, None)

    model = nn.Model(
        [
            nn.layer("fully_connected", input_shape=1, unit=32),
            Snake(initial=4),
            nn.layer("fully_connected", unit=1),
        ],
        loss=Pinball(quantile=0.9),
        optimizer=RmsProp(),
        scheduler=nn.scheduler("exponential", learning_rate=0.02, decay_rate=0.1, decay_steps=600),
    )
    model.fit(x[train], y[train], epochs=20)

    ceilings = {
        "a constant": np.quantile(y[train], 0.9),
        "the model": model.predict(x[test]),
        "the true quantile": (wave + 1.2816 * noise)[test],
    }
    for name, ceiling in ceilings.items():
        error = ceiling - y[test]
        loss = (error * ((error > 0) - 0.9)).mean()
        print(f"{name}: loss {loss:.3f}, and above {(error > 0).mean():.1%} of the points")


if __name__ == "__main__":
    main()
