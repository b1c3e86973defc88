"""What the random graphs cannot see in recurrent layers: masks, memory and refusals."""

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_sdk.conformance.layer_rig import INFERENCE
from nntrainer_sdk.conformance.suite import rigs

ZONEOUT = {"max_timestep": 2, "timestep": 1}


def rig_of(type_name, **example):
    (rig,) = rigs(type_name, [nn.Example(**example)], None, None)
    return rig


def model_of(type_name, shapes, batch_size=2, **properties):
    inputs = [nn.layer("input", name=f"x{i}", input_shape=s) for i, s in enumerate(shapes)]
    names = ",".join(each.name for each in inputs)
    layer = nn.layer(type_name, name="it", input_layers=names, **properties)
    return nn.Model(
        [*inputs, layer], loss="mse", optimizer=nn.optimizer("sgd"), batch_size=batch_size
    )


def assert_rate(events, rate):
    assert abs(events.mean() - rate) < 4 * (rate * (1 - rate) / events.size) ** 0.5


def test_dropout_is_fresh_for_each_step_and_direction_and_off_in_inference():
    both = {"bidirectional": True, "return_sequences": True}
    rig = rig_of("gru", unit=100, dropout_rate=0.25, input_shape="1:4:3", **both)
    dropped = rig.run()["output 0"] == 0
    assert_rate(dropped, 0.25)
    masks = dropped.reshape(-1, 100)
    assert len(np.unique(masks, axis=0)) == len(masks)
    assert rig.run(INFERENCE)["output 0"].all()


def test_zoneout_keeps_each_state_at_its_own_rate_and_is_the_plain_cell_in_inference():
    rates = {"hidden_state_zoneout_rate": 0.2, "cell_state_zoneout_rate": 0.6}
    shape = {"unit": 200, "input_shape": "3,200,200"}
    rig = rig_of("zoneout_lstmcell", **shape, **rates, **ZONEOUT)
    data = rig.data()
    plain = rig_of("lstmcell", **shape).run(INFERENCE, data)
    trained, inferred, kept = rig.run(data=data), rig.run(INFERENCE, data), []
    for i, rate in enumerate(rates.values()):
        name, old = f"output {i}", data.inputs[1 + i]
        kept.append(trained[name] == old)
        assert_rate(kept[i], rate)
        np.testing.assert_array_equal(trained[name], np.where(kept[i], old, plain[name]))
        np.testing.assert_array_equal(inferred[name], plain[name])
    assert_rate(kept[0] & kept[1], 0.2 * 0.6)


def test_zoneout_reads_the_rows_of_its_step_from_the_test_masks():
    model = model_of("zoneout_lstmcell", [3, 4, 4], unit=4, test=True, **ZONEOUT)
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=(2, width)) for width in (3, 4, 4)]
    masks = rng.integers(0, 2, (2, 4, 4))
    for name, mask in zip(list(model.weights)[-2:], masks, strict=True):
        model.weights[name] = mask
    new = model.predict(inputs)
    new_h = new[0] if isinstance(new, list) else new
    expected = np.where(masks[0, 2:], new_h, inputs[1])
    assert model.train_step(inputs, expected) < 1e-12
    np.testing.assert_array_equal(model.weights["it/hidden_state_zoneout_mask"], masks[0])


def test_only_training_saves_anything_and_then_only_the_gates():
    model = model_of("lstm", ["1:5:3"], unit=4)

    def saved(route):
        steps = model.plan().routes[route].schedule.steps
        tensors = {t for step in steps for t in step.writes.values()}
        return [t.shape for t in tensors if t.kind is nn.TensorKind.SAVED]

    assert saved("train") == [(2, 5, 16)]
    assert saved("predict") == []


@pytest.mark.parametrize(
    ("type_name", "shapes", "properties", "message"),
    [
        ("rnn", ["2:3:4"], {}, "input_layers.*has 2 channels"),
        ("lstm", ["1:3:4"], {"max_timestep": 4}, "max_timestep.*at most the input's 3 steps"),
        ("gru", ["1:3:4"], {"recurrent_activation": "softmax"}, "recurrent_activation.*softmax"),
        ("lstmcell", [4, 2], {}, "found 2 inputs, but it needs 3: x, h, c"),
        ("grucell", [4, 3], {}, "h has the shape 1:1:3, but it needs 1:1:2"),
        ("rnncell", ["1:3:4", 2], {}, "x has the shape 1:3:4, but it needs 1:1:4"),
        ("zoneout_lstmcell", [4, 2, 2], ZONEOUT | {"timestep": 2}, "less than max_timestep"),
    ],
)
def test_refusals(type_name, shapes, properties, message):
    with pytest.raises(nn.Error, match=message):
        model_of(type_name, shapes, unit=2, **properties).plan()
