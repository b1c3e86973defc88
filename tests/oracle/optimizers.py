"""Every optimizer and scheduler in float64, with the properties to draw for each.

An optimizer takes a weight's own state, its gradient, the rate and the count of its updates from
1, and returns what to subtract from the weight.
"""

import numpy as np

from tests.oracle.kinds import sometimes


def sgd(state, g, rate, t, *, momentum=0.0):
    state["v"] = momentum * state.get("v", 0) + g
    return rate * state["v"]


def adam(state, g, rate, t, *, beta1=0.9, beta2=0.999, epsilon=1e-7, torch_ref=False):
    m = state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * g
    v = state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * g**2
    if torch_ref:
        return rate / (1 - beta1**t) * m / (np.sqrt(v) / np.sqrt(1 - beta2**t) + epsilon)
    return rate * np.sqrt(1 - beta2**t) / (1 - beta1**t) * m / (np.sqrt(v) + epsilon)


def draw_adam(random):
    # The two forms differ only in where epsilon stands, so it is often large enough to show.
    return sometimes(random, 0.5, torch_ref=[True], epsilon=[1e-2], beta1=[0.7], beta2=[0.9])


OPTIMIZERS = {
    "sgd": (sgd, lambda random: sometimes(random, 0.5, momentum=(0.5, 0.9))),
    "adam": (adam, draw_adam),
}


def constant(i, *, learning_rate):
    return learning_rate


def exponential(i, *, learning_rate, decay_rate, decay_steps):
    return learning_rate * decay_rate ** (i / decay_steps)


def draw_rate(random):
    return {"learning_rate": random.choice([0.003, 0.01])}


def draw_exponential(random):
    return draw_rate(random) | {"decay_rate": 0.5, "decay_steps": random.choice([1, 3])}


SCHEDULERS = {"constant": (constant, draw_rate), "exponential": (exponential, draw_exponential)}


class Trainer:
    """An optimizer and its scheduler, each a (type, properties) pair, over a run."""

    def __init__(self, optimizer, scheduler):
        self._optimizer, self._scheduler = optimizer, scheduler
        self._iteration = 0
        self._states = {}

    def keep_only(self, names):
        """A weight that is frozen loses its state, and counts from 1 again when it thaws."""
        self._states = {name: state for name, state in self._states.items() if name in names}

    def changes(self, gradients):
        """One step: what it adds to each weight."""
        rate = SCHEDULERS[self._scheduler[0]][0](self._iteration, **self._scheduler[1])
        update, properties = OPTIMIZERS[self._optimizer[0]][0], self._optimizer[1]
        self._iteration += 1
        changes = {}
        for name, gradient in gradients.items():
            state = self._states.setdefault(name, {"t": 0})
            state["t"] += 1
            g = gradient.astype(np.float64)
            changes[name] = -update(state, g, rate, state["t"], **properties)
        return changes
