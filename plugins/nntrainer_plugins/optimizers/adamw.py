import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.optimizers.adam import Adam


class AdamW(Adam):
    """Adam with decoupled decay (Loshchilov and Hutter, 2019): first w *= 1 - rate * weight_decay.

    Every trained weight decays, biases too. The layers' weight_decay and bias_decay are skipped.
    """

    replayable = True
    replaces_decay = True

    epsilon: float = 1e-8
    weight_decay: float = nn.prop(default=0.0, at_least=0, help="The decay at a rate of 1.")

    examples = (nn.Example(), nn.Example(weight_decay=0.1, torch_ref=True))

    def update(self, ctx: nn.UpdateContext) -> None:
        if self.weight_decay:
            factor = 1 - ctx.rate * self.weight_decay
            kernels.scale(ctx.weight, factor, ctx.weight, threads=ctx.threads)
        super().update(ctx)
