"""Every optimizer and scheduler in float64, with the properties to draw for each.

An optimizer takes a weight's own state, its gradient, the rate and the count of its updates from
1, and returns what to subtract from the weight. The state holds the weight, as "w".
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


def adamw(state, g, rate, t, *, weight_decay=0.0, epsilon=1e-8, **others):
    return rate * weight_decay * state["w"] + adam(state, g, rate, t, epsilon=epsilon, **others)


def draw_adamw(random):
    return draw_adam(random) | sometimes(random, 0.8, weight_decay=(0.1, 0.5))


OPTIMIZERS = {
    "sgd": (sgd, lambda random: sometimes(random, 0.5, momentum=(0.5, 0.9))),
    "adam": (adam, draw_adam),
    "adamw": (adamw, draw_adamw),
}


def constant(i, *, learning_rate):
    return learning_rate


def exponential(i, *, learning_rate, decay_rate, decay_steps):
    return learning_rate * decay_rate ** (i / decay_steps)


def step(i, *, learning_rate, iteration):
    return learning_rate[sum(i > last for last in iteration)]


def cosine(i, *, max_learning_rate, min_learning_rate, decay_steps, restart=True):
    if i >= decay_steps and not restart:
        return min_learning_rate
    wave = (1 + np.cos(np.pi * (i % decay_steps) / decay_steps)) / 2
    return min_learning_rate + (max_learning_rate - min_learning_rate) * wave


def linear(i, *, max_learning_rate, min_learning_rate, decay_steps):
    fall = (max_learning_rate - min_learning_rate) * i / decay_steps
    return max(max_learning_rate - fall, min_learning_rate)


def rate_at(i, name, *, warmup_steps=1, **properties):
    return min((i + 1) / warmup_steps, 1) * SCHEDULERS[name][0](i, **properties)


def draw_rate(random):
    return {"learning_rate": random.choice([0.003, 0.01])}


def draw_exponential(random):
    return draw_rate(random) | {"decay_rate": 0.5, "decay_steps": random.choice([1, 3])}


def draw_step(random):
    return {"learning_rate": (0.01, 0.003, 0.006), "iteration": random.choice([(0, 1), (1, 5)])}


def draw_linear(random):
    rates = {"max_learning_rate": 0.01, "min_learning_rate": 0.003}
    return rates | {"decay_steps": random.choice([1, 2, 7])}


def draw_cosine(random):
    return draw_linear(random) | sometimes(random, 0.4, restart=[False])


def warming(draw):
    return lambda random: draw(random) | sometimes(random, 0.25, warmup_steps=(2, 3))


SCHEDULERS = {
    "constant": (constant, warming(draw_rate)),
    "exponential": (exponential, warming(draw_exponential)),
    "step": (step, warming(draw_step)),
    "cosine": (cosine, warming(draw_cosine)),
    "linear": (linear, warming(draw_linear)),
}


def clipped(gradients, limits):
    """The gradients that have a limit above 1e-6, scaled by the norm of them all."""
    chosen = {name: g.astype(np.float64) for name, g in gradients.items() if limits[name] > 1e-6}
    norm = np.sqrt(sum(np.sum(g**2) for g in chosen.values())) + 1e-6
    return {name: g * min(limits[name] / norm, 1) for name, g in chosen.items()}


class Trainer:
    """An optimizer and its scheduler, each a (type, properties) pair, over a run."""

    def __init__(self, optimizer, scheduler):
        self._optimizer, self._scheduler = optimizer, scheduler
        self._iteration = 0
        self._states = {}

    def keep_only(self, names):
        """A weight that is frozen loses its state, and counts from 1 again when it thaws."""
        self._states = {name: state for name, state in self._states.items() if name in names}

    def changes(self, gradients, weights):
        """One step: what it adds to each weight."""
        rate = rate_at(self._iteration, self._scheduler[0], **self._scheduler[1])
        update, properties = OPTIMIZERS[self._optimizer[0]][0], self._optimizer[1]
        self._iteration += 1
        changes = {}
        for name, gradient in gradients.items():
            state = self._states.setdefault(name, {"t": 0})
            state["t"] += 1
            state["w"] = weights[name].astype(np.float64).reshape(gradient.shape)
            g = gradient.astype(np.float64)
            changes[name] = -update(state, g, rate, state["t"], **properties)
        return changes
