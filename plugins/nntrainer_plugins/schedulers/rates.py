import nntrainer_core as nn


class Constant(nn.Scheduler):
    """One rate throughout."""

    learning_rate: float = nn.prop(at_least=0, help="The rate.")

    examples = (nn.Example(learning_rate=0.1),)

    def rate(self, iteration: int) -> float:
        return self.learning_rate


class Exponential(nn.Scheduler):
    """learning_rate * decay_rate^(iteration / decay_steps), with no staircase."""

    learning_rate: float = nn.prop(at_least=0, help="The rate of the first step.")
    decay_rate: float = nn.prop(above=0, help="The factor for each decay_steps.")
    decay_steps: int = nn.prop(at_least=1, help="In steps, not epochs.")

    examples = (nn.Example(learning_rate=0.1, decay_rate=0.96, decay_steps=100),)

    def rate(self, iteration: int) -> float:
        return float(self.learning_rate * self.decay_rate ** (iteration / self.decay_steps))
