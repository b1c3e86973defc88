import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.commands.running import runner
from tests.plugins.formats.reading import ini, refusal, values

SOURCE = "type=input input_shape=2:1:3"
DENSE = "type=fully_connected unit=3"


def read(write, keys, dialect=None):
    return values(write(ini(Model="", x=SOURCE, it=keys)), dialect=dialect)["it"]


def pairs(keys):
    return dict(pair.split("=") for pair in keys.split())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("type=Output num_outputs=2 output_layers=a,b", "type=multiout"),
        ("type=addition num_inputs=2", "type=addition"),
        ("type=split split_dimension=3", "type=split axis=3"),
        ("type=dropout dropout=0.5", "type=dropout dropout_rate=0.5"),
        ("type=embedding in_length=3", "type=embedding"),
        ("type=l2norm", "type=preprocess_l2norm"),
        (
            "type=fully_connected weight_decay=L2Norm weight_decay_lambda=0.1",
            "type=fully_connected weight_regularizer=L2Norm weight_regularizer_constant=0.1",
        ),
        ("type=fully_connected weight_decay=0.1", "type=fully_connected weight_decay=0.1"),
    ],
)
def test_old_spellings_are_read_in_todays_dialect_too(write, old, new):
    assert read(write, old, "current") == pairs(new)


@pytest.mark.parametrize(
    ("dialect", "typed", "added"),
    [
        ("current", "type=concat", ""),
        ("0.3", "type=concat", "axis=1"),
        ("0.3", "type=concat axis=3", ""),
        ("0.3", "type=embedding", "indices=from_one"),
        ("0.3", "type=rnn activation=relu", "integrate_bias=true"),
        ("0.3", "type=lstm", "integrate_bias=true"),
        ("0.3", "type=gru", "integrate_bias=true reset_after=false"),
        ("0.3", "type=pooling2d", ""),
        ("0.2", "type=pooling2d", "pooling=average"),
        ("0.2", "type=split", "axis=1"),
        (
            "0.2",
            "type=lstm recurrent_activation=relu",
            "integrate_bias=true return_sequences=true gate_order=fgio "
            "hidden_state_activation=relu recurrent_activation=tanh",
        ),
    ],
)
def test_a_dialect_becomes_explicit_properties(write, dialect, typed, added):
    assert read(write, typed, dialect) == pairs(typed) | pairs(added)


def test_the_first_release_had_its_own_forms(write):
    text = ini(
        Model="dialect=0.2",
        Optimizer="decay_rate=0.9 continue_train=true",
        cell="type=rnn input_shape=1,4.2 activation=relu",
    )
    found = values(write(text))
    assert found["model"] == {"batch_size": "1", "continue_train": "true"}
    assert found["optimizer"] == {"type": "adam"}
    assert found["cell"] == pairs(
        "type=rnn input_shape=1:4:2 hidden_state_activation=relu integrate_bias=true "
        "return_sequences=true"
    )


def test_no_decay_steps_mean_no_decay(write):
    text = ini(Model="optimizer=sgd decay_rate=0.9 decay_steps=0", x=SOURCE)
    assert values(write(text))["optimizer"] == {"type": "sgd"}


@pytest.mark.parametrize(
    ("spellings", "added"),
    [
        ({}, ""),
        ({"a": "type=l2norm"}, ""),
        ({"a": "type=split split_dimension=3"}, "integrate_bias=true"),
        ({"a": "type=dropout dropout=0.1"}, "integrate_bias=true"),
        ({"a": "type=output"}, "integrate_bias=true return_sequences=true"),
        ({"Optimizer": "continue_train=false"}, "integrate_bias=true return_sequences=true"),
        (
            {"a": "type=split split_dimension=3", "b": "type=addition num_inputs=1"},
            "integrate_bias=true return_sequences=true",
        ),
        ({"Model": "dialect=Current", "a": "type=output"}, ""),
    ],
)
def test_an_old_spelling_decides_the_dialect(write, spellings, added):
    text = ini(**{"Model": "", "x": SOURCE, "it": "type=rnn"} | spellings)
    assert values(write(text))["it"] == pairs(f"type=rnn {added}")


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"Model": "dialect=0.4"}, "m.ini:2: [Model] dialect: '0.4' is not one of its choices"),
        (
            {"a": "type=output", "b": "type=dropout dropout=0.1"},
            "m.ini:9: [b] dropout: only release 0.3 took this, but only 0.2 took m.ini:6: [a] type",
        ),
        ({"a": "type=dropout dropout=0.1 dropout_rate=0.2"}, "m.ini:7: [a] dropout: it is the old"),
        ({"a": "type=dropout dropout=much"}, "m.ini:7: [a] dropout_rate: found 'much'"),
        ({"a": f"{DENSE} dropout=0.1"}, "m.ini:8: [a] dropout: there is no such property"),
    ],
)
def test_refusals_point_to_the_text_as_it_was_typed(write, sections, message):
    assert refusal(write(ini(**{"Model": "", "x": SOURCE} | sections))).startswith(message)


def test_a_plugin_may_take_an_old_name(write):
    class Output(nn.Layer):
        dropout: float = 0.0

    app = nn.AppContext()
    app.register(Output)
    path = write(ini(Model="", x=SOURCE, it="type=output dropout=0.5"))
    assert nn.Model.load(path, app_context=app).description.layers[1].dropout == 0.5


def test_an_old_split_deals_out_its_outputs(write):
    text = ini(
        Model="dialect=0.3",
        cut="type=split axis=3 input_shape=3",
        a=DENSE,
        b=f"{DENSE} input_layers=cut",
        c="type=concat input_layers=a,cut,b",
    )
    found = values(write(text))
    assert [found[name]["input_layers"] for name in "abc"] == ["cut(0)", "cut(1)", "a,cut(2),b"]


TWO_WAYS = ini(Model="", x=SOURCE, y="type=activation activation=relu input_shape=2:1:3")


def test_data_entered_only_at_the_first_layer_and_every_way_of_saying_so_works(write):
    path = write(TWO_WAYS)
    assert len(nn.Model.load(path).inputs) == 2
    assert len(nn.Model.load(path, dialect="0.3").inputs) == 1
    assert len(nn.Model.load(path, dialect=0.2).inputs) == 1
    assert len(nn.Model.load(path, overrides={"Model.Dialect": "0.3"}).inputs) == 1
    path = write(TWO_WAYS + ini(Model="dialect=0.3"))
    assert len(nn.Model.load(path).inputs) == 1
    assert len(nn.Model.load(path, overrides={"model.dialect": "current"}).inputs) == 2


def test_several_inputs_meant_their_sum_and_the_saved_model_needs_no_dialect(write, tmp_path):
    text = ini(
        Model="dialect=0.3",
        x=SOURCE,
        a=DENSE,
        out="type=activation activation=relu input_layers=x,a",
    )
    model, x = nn.Model.load(write(text)), np.arange(-3, 3, dtype=np.float32).reshape(1, 2, 1, 3)
    expected = np.maximum(x + x @ model.weights["a/weight"].reshape(3, 3), 0)
    model.save(tmp_path / "saved.ini")
    assert "dialect" not in (tmp_path / "saved.ini").read_text()
    for each in (model, nn.Model.load(tmp_path / "saved.ini")):
        np.testing.assert_allclose(each.predict(x), expected, atol=1e-6)


def test_plan_shows_the_choice_where_it_matters(write, capsys):
    run = runner(capsys)

    def notes(text, *words):
        outcome = run("plan", write(text), "--json", *words)
        assert set(outcome.json["notes"]) <= set(outcome.out.split("\n"))
        return outcome.json["notes"]

    assert notes(ini(Model="", x=SOURCE, a=DENSE)) == []
    assumed, source = notes(TWO_WAYS)
    assert assumed.startswith("[Model] dialect: current, as none is given")
    assert source == "[y] input_layers: none, so data enters here"
    given = ["[Model] dialect: 0.3, as given", "[y] input_layers: x"]
    assert notes(TWO_WAYS, "--set", "model.dialect=0.3") == given
    assert notes(TWO_WAYS, "--set", "model.dialect=0.3", "--set", "y.input_layers=x") == given[:1]
    inferred = notes(TWO_WAYS + ini(z="type=dropout dropout=0.5"))[0]
    assert inferred.startswith("[Model] dialect: 0.3, from the old spelling at ")
    assert inferred.endswith("m.ini:11: [z] dropout")


def test_a_shape_with_commas_is_pointed_out(write):
    with pytest.warns(UserWarning, match=r"read as several inputs.*dialect = 0.2"):
        read(write, "type=input input_shape=1,28,28")


def test_our_own_keys_are_saved_only_where_they_are_used(tmp_path):
    layers = [nn.layer("gru", input_shape="2:3", unit=2, bidirectional=False)]
    loss, optimizer = nn.loss("cross_softmax", label_smoothing=0), nn.optimizer("sgd", momentum=0)
    nn.Model(layers, loss=loss, optimizer=optimizer).save(tmp_path / "m.ini")
    text = (tmp_path / "m.ini").read_text()
    assert [key for key in ("bidirectional", "smoothing", "momentum") if key in text] == []
