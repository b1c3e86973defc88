"""The table of types that the reference computes and the generator draws from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import numpy as np


class MisfitError(Exception):
    """The drawn properties do not suit the input's shape, so the generator draws again."""


# Domains: the activations that bring any value into one.
SMALL = ("tanh",)  # within 1 of 0
POSITIVE = ("tanh", "sigmoid")  # from 0.26 to 0.74


@dataclass(frozen=True)
class Indices:
    """The domain of an input that holds numbers below `count(first input's shape, properties)`."""

    count: Callable[[tuple, dict], int]


def draw_indices(rng, count, shape):
    """Halfway between whole numbers, so that no rounding moves one to its neighbour."""
    return rng.integers(count, size=shape) + 0.5


@dataclass(frozen=True)
class Kind:
    """One type of layer or loss.

    run        (site, *inputs, **properties) -> (outputs, back), where back(*output derivatives)
               fills `site.grads` and returns the input derivatives. A lone array may stand for a
               list of one. A loss is (x, label) -> (loss, derivative, prediction).
    draw       (random, one sample's shape) -> properties
    inputs     the numbers of inputs to choose from
    others     (random, first input's shape, properties) -> the shape of one further input.
               Without it they all have one shape.
    domains    for the inputs that cannot take every value, by number: SMALL, POSITIVE or Indices
    frequency  how often it is drawn, against the others
    labels     for a loss: (NumPy generator, shape) -> a valid label
    shape      a sample's shape that suits all its draws, for checking the reference itself
    follows    for a loss of probabilities: the activations that may come before it
    """

    run: Callable
    draw: Callable[[Random, tuple], dict] = lambda random, shape: {}
    inputs: tuple[int, ...] = (1,)
    frequency: float = 1
    labels: Callable | None = None
    shape: tuple[int, int, int] = (3, 7, 8)
    others: Callable[[Random, tuple, dict], tuple] | None = None
    domains: dict = field(default_factory=dict)

    def input_shapes(self, random, first, properties):
        further = range(random.choice(self.inputs) - 1)
        draw = self.others or (lambda *_: first)
        return [first, *(draw(random, first, properties) for _ in further)]

    follows: tuple[str, ...] = ()


KINDS: dict[str, Kind] = {}


def kind(**fields):
    """Enter a function in the table, under its own name less any trailing underscore."""

    def enter(run):
        KINDS[run.__name__.rstrip("_")] = Kind(run, **fields)
        return run

    return enter


def sometimes(random, chance, **choices):
    """Each property with the given chance, so that its default is tested as well."""
    return {key: random.choice(of) for key, of in choices.items() if random.random() < chance}


def exact(value, *sources):
    return value


@dataclass
class Site:
    """One node in one pass. A weight missing from `values` is drawn, if there is an `rng`.

    A layer passes any statistic that it subtracts from many values through `rounding`. Its error
    is the same in all of them, so it adds up where independent roundings would cancel.
    """

    name: str
    values: dict
    training: bool  # the model's mode
    frozen: bool = False
    mask: np.ndarray | None = None
    rounding: Callable = exact
    rng: np.random.Generator | None = None
    grads: dict = field(default_factory=dict)
    new_states: dict = field(default_factory=dict)
    decays: dict = field(default_factory=dict)  # the factor of the weight in its gradient
    l2s: dict = field(default_factory=dict)  # the part of it that the loss has a term for
    penalty: float = 0.0
    outputs_used: int = 3  # while a graph is drawn, how many there are to choose from

    @property
    def learning(self):
        return self.training and not self.frozen

    def weight(self, key, shape, *, centre=0.0, spread=0.5, l2=0.0, decay=0.0):
        name = f"{self.name}/{key}"
        if name not in self.values:
            drawn = self.rng.uniform(centre - spread, centre + spread, shape)
            self.values[name] = drawn.astype(np.float32)
        value = np.asarray(self.values[name], np.float64).reshape(shape)
        self.penalty += 0.5 * l2 * np.sum(value**2)
        self.decays[key], self.l2s[key] = l2 + decay, l2
        return value
