"""How far float32 may stray from the reference, decided by the reference alone.

A well-conditioned result must be right to `RELATIVE` of its tensor's largest value. But a random
graph also holds results that no float32 program can get: a bias in front of a batch normalization
has a gradient of zero plus rounding, statistics of two close samples magnify errors, and a relu or
a maximum may be within rounding of its kink. So the reference is run again with every
intermediate array shaken by a few roundings, and what that does to a result is added to its
tolerance. Each shake is also run negated, so that one of the two crosses any kink that is near.

`Tally` counts the results whose tolerance came out too wide to show an error of 1%.
"""

from collections import Counter

import numpy as np

# A float32 rounding is 6e-8, and a result passes through a few dozen sums of up to a thousand
# terms. This is a hundredth of the error that must be caught.
RELATIVE = 1e-4
# Eight roundings for each array, which is what a sum of some sixty terms collects.
SHAKE = 8 * 2.0**-24
# Two shakes are a small sample, and can both fall short of a typical one.
MARGIN = 4
# An error of 1% shows if the tolerance is under half of it.
SHARP = 0.005
# A true zero, which float64 leaves at 1e-16 or so, has no 1% to be wrong by.
ZERO = 1e-12


class ReferenceMismatchError(AssertionError):
    pass


def shakes():
    """Roundings for `network.run`."""
    return [_shake(seed, sign) for seed in (0, 1) for sign in (1, -1)]


def _shake(seed, sign):
    rng = np.random.default_rng(seed)

    def rounding(value, *sources):
        # What cancels inside a layer leaves an error on the scale of what went in.
        scale = max(map(_typical, (value, *sources)))
        return value + sign * SHAKE * (scale + abs(value)) * rng.standard_normal(np.shape(value))

    return rounding


def _typical(array):
    return np.sqrt(np.vdot(array, array) / np.size(array))


class Tally(Counter):
    """Compares, and counts (group, verdict) pairs. The verdicts are sharp, blunt and zero."""

    def compare(self, group, name, actual, expected, shaken=(), slack=0.0):
        actual = np.reshape(actual, np.shape(expected))
        scale = np.max(np.abs(expected))
        noise = max((np.max(np.abs(each - expected)) for each in shaken), default=0.0)
        tolerance = RELATIVE * scale + MARGIN * noise + slack
        error = np.max(np.abs(actual - expected))
        if not error <= tolerance:
            raise ReferenceMismatchError(
                f"{group} of {name}: off by {error:.3g} in values up to {scale:.3g}, "
                f"where {tolerance:.3g} is allowed"
            )
        verdict = "zero" if scale < ZERO else "sharp" if tolerance < SHARP * scale else "blunt"
        self[group, verdict] += 1
