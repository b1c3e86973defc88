"""Rounding to bfloat16 by arithmetic in float64, which shares no trick with the kernels."""

import numpy as np


def rounded(values):
    """Eight significant bits, and float32's range of exponents. `rint` sends ties to even."""
    with np.errstate(all="ignore"):
        exact = np.asarray(values, np.float64)
        unit = 2.0 ** (np.maximum(np.frexp(exact)[1], -125) - 8)
        return (np.rint(exact / unit) * unit).astype(np.float32)
