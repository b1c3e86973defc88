import random

import pytest

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.commands.problem_file import read_problem
from nntrainer_plugins.planners.packed import Packed
from tests.support import SHARED, needs_shared

SIDE = 64 * 1000


def problem(seed):
    rng = random.Random(seed)
    starts = [rng.randrange(30) for _ in range(rng.randrange(40))]
    return [
        nn.Buffer(str(i), 64 * rng.choice([0, 1, 2, 3, 50]), start, start + rng.randint(0, 12))
        for i, start in enumerate(starts)
    ]


def jigsaw(seed, pieces=60):
    """A rectangle cut into pieces, so that the best layout has no hole and is SIDE high."""
    rng, cut = random.Random(seed), [(1000, 0, 1000)]
    while len(cut) < pieces:
        cut.sort(key=lambda piece: piece[0] * (piece[2] - piece[1]))
        size, start, end = cut.pop()
        if size > end - start:
            part = rng.randint(size // 4, size * 3 // 4)
            cut += [(part, start, end), (size - part, start, end)]
        else:
            at = start + rng.randint((end - start) // 4, (end - start) * 3 // 4)
            cut += [(size, start, at), (size, at, end)]
    return [nn.Buffer(str(i), 64 * size, *span) for i, (size, *span) in enumerate(cut)]


def height(buffers, offsets):
    nn.validate_layout(buffers, offsets)
    return nn.height_bytes(buffers, offsets)


@pytest.fixture
def spent(monkeypatch):
    """The work of each call that searches."""
    calls = []

    def counting(kernel):
        def counted(*arguments):
            found = kernel(*arguments)
            calls.extend([found.work_spent] * (2**61 not in arguments[-2:]))
            return found

        return counted

    for name in ("pack_first_fit", "pack_skyline"):
        monkeypatch.setattr(kernels, name, counting(getattr(kernels, name)))
    return calls


@pytest.mark.parametrize("seed", range(40))
def test_the_search_is_never_worse_than_greedy(seed):
    buffers = problem(seed)
    greedy = height(buffers, Packed(effort=0).place(buffers))
    assert height(buffers, Packed().place(buffers)) <= greedy


@pytest.mark.parametrize("seed", range(5))
def test_the_search_finds_what_greedy_misses_and_repeats(seed):
    buffers = jigsaw(seed)
    assert height(buffers, Packed(effort=0).place(buffers)) > 1.05 * SIDE
    offsets = Packed().place(buffers)
    assert height(buffers, offsets) <= 1.01 * SIDE
    assert Packed().place(buffers) == offsets


def test_a_limit_is_met_and_no_more_is_searched_for(spent):
    buffers = jigsaw(0)
    assert height(buffers, Packed().place_within(buffers, 2 * SIDE)) > 1.05 * SIDE
    assert height(buffers, Packed().place_within(buffers, SIDE - 64)) > 1.05 * SIDE
    assert not spent
    assert height(buffers, Packed().place_within(buffers, SIDE + 100)) <= SIDE + 100
    assert spent


def test_the_effort_limits_the_work(spent):
    buffers = jigsaw(0, pieces=1500)
    assert height(buffers, Packed().place(buffers)) > 1.01 * SIDE
    assert 0.9e7 < sum(spent) < 1.01e7


@needs_shared
def test_the_public_problems_score_well_on_a_small_effort():
    problems = [read_problem(path) for path in sorted((SHARED / "planner").glob("*.csv"))]
    scores = [height(each, Packed(effort=3).place(each)) / 2**20 for each in problems]
    assert len(scores) == 11
    assert sum(scores) / 11 < 1.10
