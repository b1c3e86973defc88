"""What the references and the conformance suite cannot show of attention and the normalizations."""

import numpy as np
import pytest

import nntrainer_core as nn
from tests.oracle import probes


def model_of(type_name, shapes, *, losses=0, **properties):
    inputs = [nn.layer("input", name=f"in{i}", input_shape=s) for i, s in enumerate(shapes.split())]
    names = ",".join(each.name for each in inputs)
    layers = [*inputs, nn.layer(type_name, name="it", input_layers=names, **properties)]
    layers += [nn.layer("mse", name=f"out{i}", input_layers=f"it({i})") for i in range(losses)]
    return nn.Model(layers, optimizer=nn.optimizer("sgd", learning_rate=0), batch_size=2)


HEADS, MOL = "multi_head_attention", {"unit": 2, "mol_k": 3}


@pytest.mark.parametrize(
    ("type_name", "shapes", "properties", "message"),
    [
        ("attention", "3:4", {}, "needs query, value and optionally key"),
        ("attention", "3:4 2:5", {}, "value of 1:2:5, but it needs 1:2:4"),
        ("attention", "3:4 2:5 3:4", {}, "key of 1:3:4, but it needs 1:2:4"),
        ("attention", "3:4 2:4", {"causal_mask": True}, "3 queries and 2 keys"),
        (HEADS, "3:4 3:4", {}, "needs query, key, value and optionally mask"),
        (HEADS, "3:4 2:3:4 2:3:4", {}, "key of 2:3:4, but it needs 1:3:4"),
        (HEADS, "3:4 2:4 3:4", {}, "value of 1:3:4, but it needs 1:2:4"),
        (HEADS, "3:4 2:4 2:4 3:2", {"num_heads": 2}, "mask of 1:3:2, but it needs 2:3:2"),
        (HEADS, "3:4 2:4 2:4", {"num_heads": 3}, "3 heads, but it needs a divisor"),
        (HEADS, "3:4 2:4 2:4", {"causal_mask": True}, "3 queries and 2 keys"),
        ("mol_attention", "2:4 5:4 3", MOL, "query of 1:2:4, but it needs 1:1:4"),
        ("mol_attention", "4 2:5:4 3", MOL, "value of 2:5:4, but it needs 1:5:4"),
        ("mol_attention", "4 5:4 2", MOL, "state of 1:1:2, but it needs 1:1:3"),
        ("mol_attention", "4 5:4 3 2", MOL, "length of 1:1:2, but it needs 1:1:1"),
        ("positional_encoding", "5:4", {"max_timestep": 4}, "at least the input's height, 5"),
        ("layer_normalization", "4", {"axis": "0,3"}, "one or more of 1, 2 and 3"),
        ("group_normalization", "6:2:2", {"groups": 4}, "a divisor of the input's 6 channels"),
    ],
)
def test_refusals(type_name, shapes, properties, message):
    with pytest.raises(nn.Error, match=message):
        model_of(type_name, shapes, **properties).plan()


@pytest.mark.parametrize("when", ["before", "after"])
def test_attention_weights_are_dropped_in_training_alone(when):
    properties = {"return_attention_weight": when, "average_attention_weight": False}
    model = model_of(HEADS, "20:4 " * 3, losses=2, num_heads=2, dropout_rate=0.25, **properties)
    x = list(np.random.default_rng(0).normal(size=(3, 2, 20, 4)))
    y, weights = model.predict(x)
    np.testing.assert_allclose(weights.sum(3), 1, rtol=1e-5)

    masks = []
    for _ in range(2):
        with probes.watching(model, seen := probes.Losses()):
            assert model.train_step(x, [y, weights]) > 1e-4
        masks.append(kept := seen.inputs["out1"] != 0)
        expected = weights * kept / 0.75 if when == "after" else weights
        np.testing.assert_allclose(seen.inputs["out1"], expected, rtol=1e-5)
    if when == "after":
        assert np.mean(masks) == pytest.approx(0.75, abs=0.03)  # four deviations
        assert len({head.tobytes() for head in np.reshape(masks, (8, -1))}) == 8


def test_the_memory_of_attention_grows_with_the_length_and_not_its_square():
    short, long = (
        model_of(HEADS, f"{rows}:16 " * 3, losses=1, num_heads=4).plan().arena_bytes
        for rows in (1024, 2048)
    )
    assert long < 2.1 * short


def test_a_length_reaches_mol_attention_as_the_bits_of_an_integer():
    model, rng = model_of("mol_attention", "4 5:4 3 1", **MOL), np.random.default_rng(0)
    x = [rng.normal(size=(2, *shape)) for shape in [(4,), (5, 4), (3,)]]
    bits = model.predict([*x, np.array([[2], [3]], np.uint32).view(np.float32)])
    assert bits.all()
    np.testing.assert_array_equal(bits, model.predict([*x, np.array([[2.0], [3.0]])]))
