import pytest

import nntrainer_core as nn
from nntrainer_core.planner import validate_layout
from tests.support import dense, source

A, B, LATER = nn.Buffer("a", 128, 0, 2), nn.Buffer("b", 64, 1, 3), nn.Buffer("later", 64, 2, 3)


def test_intervals_are_half_open():
    validate_layout([A, B, LATER], [0, 128, 0])
    assert nn.lower_bound_bytes([A, B, LATER]) == 192


@pytest.mark.parametrize("offsets", [[0, 64], [0, 0], [64, 128]])
def test_an_overlap_names_both_buffers_and_the_step(offsets):
    with pytest.raises(nn.Error, match=r"overlaps 'b' .* and 'a' .* at step 1"):
        validate_layout([A, B], offsets)


@pytest.mark.parametrize("offsets", [[0], [0, 130], [-128, 0], [0, 128.0]])
def test_a_malformed_layout_is_refused(offsets):
    with pytest.raises(nn.Error, match="the layout"):
        validate_layout([A, B], offsets)


def test_the_core_checks_what_a_planner_returns():
    class Heap(nn.Planner):
        def place(self, buffers):
            return [0] * len(buffers)

    app = nn.AppContext()
    app.register(Heap)
    with pytest.raises(nn.Error, match=r"heap planner.*overlaps"):
        nn.Model([source(2), dense(2)], planner="heap", app_context=app).plan()
