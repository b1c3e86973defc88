import nntrainer_core as nn
from nntrainer_core import kernels


class Adam(nn.Optimizer):
    """Adam (Kingma and Ba, 2015), by default in the form that Keras has.

    m = beta1 m + (1 - beta1) g,  v = beta2 v + (1 - beta2) g^2, and at step t
    w -= rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + epsilon).
    """

    replayable = True

    beta1: float = nn.prop(default=0.9, at_least=0, below=1, help="The decay of m.")
    beta2: float = nn.prop(default=0.999, at_least=0, below=1, help="The decay of v.")
    epsilon: float = nn.prop(default=1e-7, above=0, help="Keeps the divisor above zero.")
    torch_ref: bool = nn.prop(
        default=False, help="Add epsilon after v's bias correction, as the paper and PyTorch do."
    )

    examples = (
        nn.Example(),
        nn.Example(torch_ref=True, beta1=0.5),
    )

    def finalize(self, ctx: nn.OptimizerInitContext) -> None:
        ctx.request_state("m")
        ctx.request_state("v")
        ctx.declare(elementwise=True)

    def update(self, ctx: nn.UpdateContext) -> None:
        correction = (1 - self.beta2**ctx.step) ** 0.5  # a replay follows operators, not math.sqrt
        kernels.adam_update(
            ctx.weight,
            ctx.grad,
            ctx.states["m"],
            ctx.states["v"],
            ctx.rate * correction / (1 - self.beta1**ctx.step),
            self.beta1,
            self.beta2,
            self.epsilon * correction if self.torch_ref else self.epsilon,
            threads=ctx.threads,
        )
