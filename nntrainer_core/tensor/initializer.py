"""The distributions that weights start from."""

import math
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Literal, get_args

from nntrainer_core.errors import Error, suggestion

InitializerName = Literal[
    "zeros",
    "ones",
    "none",
    "lecun_normal",
    "lecun_uniform",
    "xavier_normal",
    "xavier_uniform",
    "he_normal",
    "he_uniform",
]


@dataclass(frozen=True)
class Initializer:
    """`scale` is the constant, the standard deviation, or the bound of a symmetric interval."""

    distribution: Literal["constant", "normal", "uniform"]
    scale: float


def initializer(init: str | float, shape: tuple[int, ...]) -> Initializer:
    """What a name or a constant means for a weight of this logical shape.

    `lecun_uniform` has NNTrainer's bound, sqrt(1 / in), where Keras has sqrt(3 / in). `none`
    gives zeros, because a run must not depend on what the memory held before.
    """
    if isinstance(init, Real):
        return Initializer("constant", float(init))
    known = _by_name(*_fans(shape))
    if not isinstance(init, str) or init.lower() not in known:
        hint = suggestion(str(init), get_args(InitializerName))
        raise Error(f"{init!r} is neither a number nor an initializer. {hint}")
    return known[init.lower()]


@lru_cache(maxsize=16)
def _by_name(fan_in: int, fan_out: int) -> dict[str, Initializer]:
    return {
        "zeros": Initializer("constant", 0.0),
        "none": Initializer("constant", 0.0),
        "ones": Initializer("constant", 1.0),
        "lecun_normal": Initializer("normal", math.sqrt(1 / fan_in)),
        "xavier_normal": Initializer("normal", math.sqrt(2 / (fan_in + fan_out))),
        "he_normal": Initializer("normal", math.sqrt(2 / fan_in)),
        "lecun_uniform": Initializer("uniform", math.sqrt(1 / fan_in)),
        "xavier_uniform": Initializer("uniform", math.sqrt(6 / (fan_in + fan_out))),
        "he_uniform": Initializer("uniform", math.sqrt(6 / fan_in)),
    }


def _fans(shape: tuple[int, ...]) -> tuple[int, int]:
    """NNTrainer's rule: a vector, a matrix (in, out), or filters (out, in, height, width)."""
    axes = [1, 1, 1, *shape]
    count, (channel, height, width) = math.prod(axes[:-3]), axes[-3:]
    if count * channel * height == 1:
        return width, width
    if count * channel == 1:
        return height, width
    return channel * height * width, count * height * width
