from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pytest

import nntrainer_core as nn


class Everything(nn.Layer):
    count: int = nn.prop(at_least=1, help="How many.")
    rate: float = nn.prop(default=0.5, above=0, below=1)
    flag: bool = False
    mode: Literal["fast", "exact"] = "fast"
    pair: tuple[int, int] = (1, 1)
    rates: tuple[float, ...] = ()
    limit: int | None = None
    path: Path | None = None
    table: ClassVar[dict] = {}


def test_text_and_python_values_mean_the_same():
    from_text = Everything(
        COUNT=" 3", rate="1e-7", flag="True", mode="EXACT", pair="[2, 3]", rates="0.1,2", path="a b"
    )
    from_values = Everything(
        count=np.int64(3),
        rate=1e-7,
        flag=True,
        mode="exact",
        pair=[2, 3],
        rates=np.array([0.1, 2]),
        path=Path("a b"),
    )
    assert from_text.given_properties() == from_values.given_properties()
    assert (from_text.count, from_text.pair, from_text.rates) == (3, (2, 3), (0.1, 2.0))


def test_properties_survive_text_and_back_exactly():
    layer = Everything(
        count=2, rate=1 / 3, pair=4, input_shape=(3, 4, 5), input_layers=["A(1)", "b"], limit=None
    )
    text = layer.properties_as_text()
    assert text == {
        "count": "2",
        "rate": "0.3333333333333333",
        "pair": "4,4",
        "input_shape": "3:4:5",
        "input_layers": "a(1),b",
    }
    again = Everything(**text)
    assert all(getattr(again, key) == getattr(layer, key) for key in layer.declared_properties())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "count: no value was given, and it needs a whole number, at least 1"),
        ({"count": 0}, "count: found 0, but it needs a whole number, at least 1"),
        ({"count": "1e3"}, "count: found '1e3', but it needs a whole number"),
        ({"count": True}, "count: found True"),
        (
            {"count": 1, "rate": 1},
            "rate: found 1, but it needs a finite number, above 0 and below 1",
        ),
        ({"count": 1, "rate": "nan"}, "rate: found 'nan'"),
        ({"count": 1, "flag": "maybe"}, "flag: found 'maybe', but it needs true or false"),
        ({"count": 1, "mode": "exat"}, "Did you mean 'exact'?"),
        ({"count": 1, "pair": "1,2,3"}, "pair: found '1,2,3', but it needs 2 values"),
        ({"count": 1, "cuont": 1}, "cuont: there is no such property. Did you mean 'count'?"),
        ({"count": 1, "table": 1}, "table: there is no such property"),
        ({"count": 1, "input_layers": "a b"}, "input_layers: 'a b' cannot name a layer"),
    ],
)
def test_a_bad_value_is_named_with_what_was_needed(values, message):
    with pytest.raises(nn.Error) as caught:
        Everything(**values)
    assert message in str(caught.value)


def test_assignment_is_checked_and_copies_are_independent():
    layer = Everything(count=1)
    other = layer.with_properties(count="7")
    with pytest.raises(nn.Error, match="count"):
        layer.count = -1
    assert (layer.count, other.count) == (1, 7)


def test_a_subclass_can_change_a_default_and_keeps_the_bounds_and_help():
    class Child(Everything):
        count: int = 5

    declared = Child.declared_properties()["count"]
    assert (Child().count, declared.default_text, declared.help) == (5, "5", "How many.")
    with pytest.raises(nn.Error, match="at least 1"):
        Child(count=0)


def test_an_annotation_that_cannot_be_a_property_is_explained():
    class Odd(nn.Layer):
        cache: dict[str, int]

    with pytest.raises(nn.Error, match=r"Odd\.cache: a property cannot be"):
        Odd()
