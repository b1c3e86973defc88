import pytest

import nntrainer_core as nn


@pytest.mark.parametrize(
    ("value", "axes"),
    [
        ("10", (1, 1, 1, 10)),
        (" 5 : 10", (1, 1, 5, 10)),
        ("8:3:32:31", (8, 3, 32, 31)),
        (7, (1, 1, 1, 7)),
        ([3, 4, 5], (1, 3, 4, 5)),
    ],
)
def test_axes_align_right(value, axes):
    assert nn.Shape.parse(value) == axes


@pytest.mark.parametrize("value", ["", "3x4", "1:2:3:4:5", "0:3", "-1", (2.5,), None, "9" * 30])
def test_what_is_no_shape_is_refused(value):
    with pytest.raises(nn.Error, match="shape"):
        nn.Shape.parse(value)


def test_a_shape_too_large_to_address_is_refused():
    with pytest.raises(nn.Error, match="too large"):
        nn.Shape.parse("100000:100000:100000")
