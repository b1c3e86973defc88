import nntrainer_core as nn
from nntrainer_core import kernels


class Sgd(nn.Optimizer):
    """w -= rate * g. With momentum, v = momentum * v + g takes the place of g."""

    replayable = True

    learning_rate: float = 1e-4
    momentum: float = nn.prop(default=0.0, at_least=0, below=1, help="0 keeps no state.")

    examples = (
        nn.Example(),
        nn.Example(momentum=0.9, learning_rate=0.01),
    )

    def finalize(self, ctx: nn.OptimizerInitContext) -> None:
        if self.momentum:
            ctx.request_state("velocity")
        ctx.declare(elementwise=True, ignores_zeros=not self.momentum)

    def update(self, ctx: nn.UpdateContext) -> None:
        velocity = ctx.states.get("velocity")
        kernels.sgd_update(
            ctx.weight, ctx.grad, ctx.rate, velocity, self.momentum, threads=ctx.threads
        )
