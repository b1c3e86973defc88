import numpy as np

import nntrainer_core as nn


class Lion(nn.Optimizer):
    """Steps by the sign of the momentum, with half of Adam's state (Chen et al., 2023).

    w -= rate * (sign(beta1 m + (1 - beta1) g) + weight_decay w)
    m = beta2 m + (1 - beta2) g

    Every value moves by the whole rate, so take 3 to 10 times less than for Adam.
    """

    learning_rate: float = 1e-4
    beta1: float = nn.prop(default=0.9, at_least=0, below=1, help="The momentum's share of a step.")
    beta2: float = nn.prop(
        default=0.99, at_least=0, below=1, help="The share of the momentum that a step keeps."
    )
    weight_decay: float = nn.prop(
        default=0.0, at_least=0, help="Decoupled, as in AdamW. It applies to biases too."
    )

    examples = (
        nn.Example(),
        nn.Example(learning_rate=0.01, beta1=0.8, beta2=0.9, weight_decay=0.1),
    )

    def finalize(self, ctx: nn.OptimizerInitContext) -> None:
        ctx.request_state("momentum")
        ctx.request_tensor("step")
        ctx.declare(elementwise=True)

    def update(self, ctx: nn.UpdateContext) -> None:
        momentum, step = ctx.states["momentum"], ctx.tensors["step"]
        # b m + (1 - b) g = g + b (m - g), which needs no temporary.
        momentum -= ctx.grad
        np.multiply(momentum, self.beta1, out=step)
        step += ctx.grad
        momentum *= self.beta2
        momentum += ctx.grad
        np.sign(step, out=step)
        step *= ctx.rate
        if self.weight_decay:
            ctx.weight *= 1 - ctx.rate * self.weight_decay
        ctx.weight -= step
