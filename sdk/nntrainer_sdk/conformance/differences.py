"""Finite differences in float32 that know their own error.

Each value is moved by +-h and +-h/2. The two central differences give a Richardson estimate, and
how far they disagree bounds its error. A kink within h of the point can leave them agreeing, but
then the second differences do not halve with the step, as they do for a smooth function, and that
is counted as error too. Where the error is too large to show a fault of 1%, other steps are tried.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import nntrainer_core as nn
from nntrainer_sdk.conformance.checks import Broken, Unverifiable, index_of

_STEPS = tuple(2.0**-power for power in (6, 3, 8, 7, 9, 12))
_MAX_VALUES = 96  # of one tensor; a larger one is sampled
_ACCEPTED = 2e-3  # relative error, on top of the estimate's own
_SHARP = 5e-3  # an allowance below this share of a value would show an error of 1%
_ROUNDING = 4 * float(np.finfo(np.float32).eps)

# The outputs, flat and in float64, for a changed tensor.
Function = Callable[[nn.Array], nn.Array]


@dataclass(frozen=True)
class Estimate:
    slope: float
    error: float


def verify(
    name: str,
    found: nn.Array,
    point: nn.Array,
    function: Function,
    incoming: nn.Array,
    *,
    glance: int | None = None,
    slack: float = 0.0,
) -> None:
    """Require `found` to be the gradient of `incoming . function(x)` at `point`.

    A `glance` tries only so many values, fails only on an error of 2%, and asks for no sharpness.
    `slack` is the rounding that `found` itself may carry.
    """
    rng = np.random.default_rng(0)
    chosen = np.arange(point.size)
    if point.size > (count := glance or _MAX_VALUES):
        chosen = np.unique([0, point.size - 1, *rng.choice(point.size, count, replace=False)])
    centre = function(point)
    estimates = [_best_estimate(function, point, int(i), centre, incoming) for i in chosen]
    slopes = np.array([estimate.slope for estimate in estimates])
    errors = np.array([estimate.error for estimate in estimates])
    values = found.ravel()[chosen].astype(np.float64)

    usable = np.isfinite(errors)
    scale = float(np.sqrt(np.mean(slopes[usable] ** 2))) if usable.any() else 0.0
    allowed = errors + _ACCEPTED * np.abs(slopes) + 1e-4 * scale + 1e-7 + slack
    if glance:
        allowed = 10 * allowed
    excess = np.where(usable, np.nan_to_num(np.abs(values - slopes), nan=np.inf), 0) - allowed
    if (wrong := excess > 0).any():
        worst = int(excess.argmax())
        off = abs(values[worst] - slopes[worst]) / max(abs(slopes[worst]), scale, 1e-30)
        raise Broken(
            f"{name} is wrong in {wrong.sum()} of the {len(chosen)} values tried. At "
            f"{list(index_of(int(chosen[worst]), point.shape))} it is {values[worst]:.6g}, and "
            f"finite differences give {slopes[worst]:.6g} +- {errors[worst]:.1g}"
            + (f", {off:.1%} away" if off < 10 else "")
            + _pattern(values[usable], slopes[usable])
        )
    # A true gradient of zero has no 1% to show: there, the allowance must only be small.
    sharp = usable & (errors <= np.maximum(_SHARP * np.maximum(np.abs(slopes), scale), 1e-4))
    if sharp.mean() < 0.5 and not glance:
        raise Unverifiable(
            f"{name} cannot be verified: finite differences are sharp for only {sharp.sum()} of "
            f"{len(chosen)} values. The function jumps, is noisy or is not finite around these "
            "inputs; give the example an input_range, fixed_inputs, or a smaller shape"
        )


def _best_estimate(
    function: Function, point: nn.Array, i: int, centre: nn.Array, incoming: nn.Array
) -> Estimate:
    tried: list[tuple[float, Estimate]] = []
    # The size of each output that any step has moved. A step too small to move a large output
    # gives a slope of 0, and only the other steps can tell that this is rounding.
    moved = np.zeros_like(centre)
    for step in _STEPS:
        h = step * max(1.0, abs(float(point.flat[i])) / 8)
        tried.append((h, _estimate(function, point, i, h, centre, incoming, moved)))
        noise = _ROUNDING * float(np.linalg.norm(incoming * moved))
        best = min(
            (Estimate(e.slope, e.error + noise / h) for h, e in tried), key=lambda e: e.error
        )
        if best.error <= _ACCEPTED * abs(best.slope) and (best.slope or len(tried) > 1):
            break
    return best


def _estimate(
    function: Function,
    point: nn.Array,
    i: int,
    h: float,
    centre: nn.Array,
    incoming: nn.Array,
    moved: nn.Array,
) -> Estimate:
    """The slope at one step size, with its error apart from rounding. It updates `moved`."""
    slopes = []
    for step in (h, -h, h / 2, -h / 2):
        changed = point.copy()
        changed.flat[i] += step
        outputs = function(changed)
        if not np.isfinite(outputs).all():
            return Estimate(0.0, np.inf)
        taken = float(changed.flat[i]) - float(point.flat[i])  # what float32 made of the step
        slopes.append(float(incoming @ (outputs - centre)) / taken)
        np.maximum(moved, np.maximum(abs(outputs), abs(centre)), out=moved, where=outputs != centre)
    right, left, near_right, near_left = slopes
    far, near = (right + left) / 2, (near_right + near_left) / 2
    bend = abs((right - left) - 2 * (near_right - near_left))
    return Estimate((4 * near - far) / 3, 2 * (abs(far - near) + bend))


def _pattern(values: nn.Array, slopes: nn.Array) -> str:
    """Say so if one factor explains the whole difference."""
    if not values.any():
        return ". All its values are 0"
    with np.errstate(all="ignore"):
        factor = float(values @ slopes / (slopes @ slopes))
        fits = np.linalg.norm(values - factor * slopes) < 2e-3 * np.linalg.norm(values)
    return f". Throughout, it is {factor:.4g} times the right value" if fits else ""
