from collections.abc import Sequence
from itertools import accumulate

import nntrainer_core as nn


class Unshared(nn.Planner):
    """Every tensor has its own bytes, with no views and nothing in place.

    No declaration can change its results, which makes it the oracle for the other planners.
    """

    allows_aliasing = False

    def place(self, buffers: Sequence[nn.Buffer]) -> list[int]:
        return list(accumulate((buffer.size_bytes for buffer in buffers), initial=0))[:-1]
