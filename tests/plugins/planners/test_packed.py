import itertools
import random

import pytest

import nntrainer_core as nn
from nntrainer_plugins.planners import packed


def problem(seed):
    rng = random.Random(seed)
    starts = [rng.randrange(30) for _ in range(rng.randrange(40))]
    return [
        nn.Buffer(str(i), 64 * rng.choice([0, 1, 2, 3, 50]), start, start + rng.randint(1, 12))
        for i, start in enumerate(starts)
    ]


@pytest.mark.parametrize("seed", range(40))
def test_no_attempt_overlaps_and_the_smallest_is_kept(seed):
    buffers = problem(seed)
    attempts = list(packed._attempts(buffers))
    for offsets in attempts:
        for (a, at), (b, bt) in itertools.combinations(zip(buffers, offsets, strict=True), 2):
            if a.start < b.end and b.start < a.end and a.size_bytes and b.size_bytes:
                assert at + a.size_bytes <= bt or bt + b.size_bytes <= at
    smallest = min(nn.height_bytes(buffers, offsets) for offsets in attempts)
    assert nn.height_bytes(buffers, packed.Packed().place(buffers)) == smallest
