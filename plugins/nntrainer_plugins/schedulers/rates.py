import bisect
import math

import nntrainer_core as nn


class WarmingUp(nn.Scheduler):
    """A schedule whose first steps can be scaled down. The warm-up does not delay it."""

    warmup_steps: int = nn.prop(
        default=0, at_least=0, help="Step i of these has (i + 1) / warmup_steps of its rate."
    )

    def rate(self, iteration: int) -> float:
        share = (iteration + 1) / self.warmup_steps if iteration < self.warmup_steps else 1.0
        return share * self.full_rate(iteration)

    def full_rate(self, iteration: int) -> float:
        raise NotImplementedError


class Constant(WarmingUp):
    """One rate throughout."""

    learning_rate: float = nn.prop(at_least=0, help="The rate.")

    examples = (nn.Example(learning_rate=0.1),)

    def full_rate(self, iteration: int) -> float:
        return self.learning_rate


class Exponential(WarmingUp):
    """learning_rate * decay_rate^(iteration / decay_steps), with no staircase."""

    learning_rate: float = nn.prop(at_least=0, help="The rate of the first step.")
    decay_rate: float = nn.prop(above=0, help="The factor for each decay_steps.")
    decay_steps: int = nn.prop(at_least=1, help="In steps, not epochs.")

    examples = (nn.Example(learning_rate=0.1, decay_rate=0.96, decay_steps=100),)

    def full_rate(self, iteration: int) -> float:
        return float(self.learning_rate * self.decay_rate ** (iteration / self.decay_steps))


class Step(WarmingUp):
    """Rate k up to and including step `iteration[k]`, and the last rate after them all."""

    learning_rate: tuple[float, ...] = nn.prop(at_least=0, help="One more than `iteration` has.")
    iteration: tuple[int, ...] = nn.prop(at_least=0, help="Rising steps, counted from 0.")

    examples = (nn.Example(learning_rate=(0.1, 0.01, 0.001), iteration=(10, 100)),)

    def validate(self) -> None:
        if list(self.iteration) != sorted(set(self.iteration)):
            raise nn.Error(f"found {self.iteration}, but they must rise", key="iteration")
        if len(self.learning_rate) != len(self.iteration) + 1:
            raise nn.Error(
                f"found {len(self.learning_rate)} rates, but it needs {len(self.iteration) + 1}, "
                "one more than there are iterations",
                key="learning_rate",
            )

    def full_rate(self, iteration: int) -> float:
        return self.learning_rate[bisect.bisect_left(self.iteration, iteration)]


class Falling(WarmingUp):
    max_learning_rate: float = nn.prop(at_least=0, help="The rate of the first step.")
    min_learning_rate: float = nn.prop(at_least=0, help="The rate that it falls to.")
    decay_steps: int = nn.prop(at_least=1, help="The steps that the fall takes.")

    examples = (
        nn.Example(max_learning_rate=0.1, min_learning_rate=0, decay_steps=50, warmup_steps=5),
    )

    def validate(self) -> None:
        if self.min_learning_rate > self.max_learning_rate:
            raise nn.Error(
                f"found {self.min_learning_rate}, but it cannot be above max_learning_rate, "
                f"{self.max_learning_rate}",
                key="min_learning_rate",
            )

    def between(self, share: float) -> float:
        return self.min_learning_rate + (self.max_learning_rate - self.min_learning_rate) * share


class Cosine(Falling):
    """Half a cosine wave from the highest rate to the lowest, and then again from the top."""

    restart: bool = nn.prop(default=True, help="False stays at the lowest rate after one fall.")

    def full_rate(self, iteration: int) -> float:
        steps = self.decay_steps
        position = iteration % steps if self.restart else min(iteration, steps)
        return self.between((1 + math.cos(math.pi * position / steps)) / 2)


class Linear(Falling):
    """A straight line from the highest rate to the lowest, where it stays."""

    def full_rate(self, iteration: int) -> float:
        return self.between(max(1 - iteration / self.decay_steps, 0.0))
