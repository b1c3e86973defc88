import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source


def add(*names, **properties):
    return nn.layer("addition", input_layers=names, **properties)


def weighted_layers(layers):
    return [name.split("/")[0] for name in nn.Model(layers).weights if name.endswith("/weight")]


def test_weights_follow_nntrainers_order_with_the_last_branch_first():
    layers = [
        source(2, name="x"),
        dense(2, name="c1", activation="relu"),
        dense(2, name="c2"),
        dense(2, name="skip", input_layers="x"),
        add("c2", "skip"),
        dense(2, name="out"),
    ]
    assert weighted_layers(layers) == ["skip", "c1", "c2", "out"]


def test_names_ignore_case_and_may_refer_forwards():
    layers = [add("LATE", "late", name="Sum"), source(2, name="Late")]
    assert nn.Model(layers).predict([[1, 2]]).tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            [source(2, name="x"), add("x", "b", name="a"), dense(2, name="b", activation="relu")],
            "[a] input_layers: the layers form a cycle: a reads b reads a",
        ),
        ([source(2, name="x"), add("x", "a", name="a")], "a cycle: a reads a"),
        (
            [source(2, name="image"), dense(2, name="fc", input_layers="imgae")],
            "[fc] input_layers: there is no layer 'imgae'. Did you mean 'image'?",
        ),
        ([source(2, name="a"), dense(2, name="A")], "two layers are called 'a'"),
        ([dense(2, name="fc")], "[fc] input_shape: no value was given"),
        ([source(2), dense(2, name="model")], "'model' names a section of model files"),
        (
            [source(2, name="x"), dense(2, name="fc", input_layers="x(1)")],
            "[fc] input_layers: found output 1 of 'x', but that layer has 1",
        ),
        (
            [source(2, name="x"), dense(3, name="fc"), add("x", "fc", name="sum")],
            "[sum] input_layers: found the shapes 1:1:2, 1:1:3",
        ),
        (
            [source(2, name="x"), dense(3, name="fc", input_layers="x,x")],
            "[fc] input_layers: found 2 inputs, but this layer takes one",
        ),
        (
            [source(2, name="x"), dense(3, name="fc", input_layers="x", input_shape=5)],
            "[fc] input_shape: found 1:1:5, but the layers that it reads give 1:1:2",
        ),
        ([], "a model needs from 1"),
        ([source(2), "dense"], "found 'dense', but it needs an nn.Layer"),
    ],
)
def test_a_broken_graph_is_one_clear_error(layers, message):
    with pytest.raises(nn.Error) as caught:
        nn.Model(layers).plan()
    assert message in str(caught.value)


def two_towers(**keywords):
    ones = {"weight_initializer": "ones"}
    layers = [source(1, name="a"), dense(1, name="fa", **ones)]
    layers += [source(2, name="b"), dense(2, name="fb", **ones)]
    return nn.Model(layers, loss="mse", **keywords)


def test_several_inputs_and_outputs_follow_the_declaration():
    model = two_towers()
    first, second = model.predict([np.array([[3]]), np.array([[1, 4]])])
    assert (first.tolist(), second.tolist()) == ([[3]], [[5, 5]])
    assert model.predict({"B": [[1, 4]], "a": [[3]]})[1].tolist() == [[5, 5]]
    loss = model.evaluate([[[3]], [[1, 4]]], [[[1]], [[5, 1]]]).loss
    assert loss == (3 - 1) ** 2 + (0 + 4**2) / 2


def test_the_model_can_order_its_inputs_and_labels():
    model = two_towers(input_layers="b,a", label_layers="fb,fa")
    assert [port.name for port in (*model.inputs, *model.labels)] == ["b", "a", "fb", "fa"]
    assert model.predict([[[1, 4]], [[3]]])[1].tolist() == [[3]]
    with pytest.raises(nn.Error, match="input_layers: the list leaves out 'a'"):
        two_towers(input_layers="b").plan()


def test_a_deep_graph_needs_no_recursion():
    model = nn.Model([source(1), *(nn.layer("activation", activation="relu") for _ in range(1500))])
    assert model.predict([[2.0]]).tolist() == [[2.0]]


def test_readers_of_a_shared_output_are_ordered_as_behind_nntrainers_multiout():
    head = [source(8), nn.layer("split", name="s", axis=3, split_number=2)]
    reads = {"a": "s(0)", "b": "s(1)", "c": "s(1)"}

    def readers(reads):
        return [*(dense(4, name=n, input_layers=r) for n, r in reads.items()), add(*reads)]

    fan = nn.layer("multiout", name="fan", input_layers="s(1)")
    written_out = [*head, fan, *readers(reads | {"b": "fan(0)", "c": "fan(1)"})]
    assert weighted_layers([*head, *readers(reads)]) == weighted_layers(written_out) == list("acb")
    # The multiout stands right after the split, so behind a reader that is declared before it.
    a, *others = readers(reads)
    assert weighted_layers([a, *head, *others]) == list("cba")
