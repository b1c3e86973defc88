import time

import numpy as np
import pytest

import nntrainer_core as nn
from tests.plugins.formats.reading import ini, refusal, values
from tests.support import same_weights

DENSE = "type=fully_connected unit=4"
SOURCE = "type=input input_shape=4"
# A model of its own, as backbones often are.
BLOCK = ini(
    Model="loss=mse batch_size=9",
    Optimizer="type=sgd",
    entry=SOURCE,
    a=f"{DENSE} input_layers=entry",
    b=f"{DENSE} trainable=false",
    join="type=addition input_layers=a,b",
)


@pytest.fixture
def model(write):
    write(BLOCK, "block.ini")
    return lambda **sections: write(ini(**{"Model": "loss=mse", "Optimizer": ""} | sections))


def wiring(path, **properties):
    layers = {
        n: v for n, v in values(path, **properties).items() if n not in ("model", "optimizer")
    }
    return {name: each.get("input_layers") for name, each in layers.items()}


def trained(model):
    return [layer.name for layer in model.plan().layers if layer.trained_parameters]


def test_one_file_used_twice_gives_two_copies_wired_apart(model, tmp_path):
    path = model(
        x=SOURCE,
        one="backbone=block.ini InputLayer=a",
        two="backbone=block.ini Input_Layers=one",
        out="type=addition input_layers=two,onea,one/b",
    )
    loaded = nn.Model.load(path)
    assert loaded.batch_size == 1
    w = {name: value.squeeze() for name, value in loaded.weights.items()}
    x = np.random.default_rng(0).normal(size=(2, 4)).astype(np.float32)
    a = x @ w["one/a/weight"]
    b = a @ w["one/b/weight"]
    second = (a + b) @ w["two/a/weight"]
    expected = second + second @ w["two/b/weight"] + a + b
    np.testing.assert_allclose(loaded.predict(x), expected, atol=1e-5)

    loaded.set_trainable("one/*", False)
    assert trained(loaded) == ["two/a", "two/b"]
    loaded.save(tmp_path / "flat.ini")
    (tmp_path / "block.ini").unlink()
    again = nn.Model.load(tmp_path / "flat.ini")
    assert same_weights(again, loaded)
    assert np.array_equal(again.predict(x), loaded.predict(x))


def test_plain_names_resolve_inwards_and_outwards(model, write):
    write(ini(c=f"{DENSE} input_layers=x shared_from=a"), "tail.ini")
    path = model(
        Model="input_layers=entry,x",
        net="backbone=block.ini",
        x=SOURCE,
        tail="backbone=tail.ini",
        out="type=addition input_layers=join,c(0)",
    )
    found = values(path)
    assert found["model"]["input_layers"] == "net/entry,x"
    assert found["out"]["input_layers"] == "net/join,tail/c"
    assert (found["tail/c"]["input_layers"], found["tail/c"]["shared_from"]) == ("x", "net/a")


def test_a_backbone_with_no_name_adds_no_prefix(model):
    assert list(wiring(model(**{"": "backbone=block.ini"}))) == ["entry", "a", "b", "join"]


def test_a_name_that_a_backbone_shares_with_its_layer_follows_the_dialect(model):
    path = model(a="backbone=block.ini", out=f"{DENSE} input_layers=a")
    assert wiring(path)["out"] == "a/a"
    assert wiring(path, dialect="0.3")["out"] == "a/join"


def test_a_slice_takes_its_own_input_shape(model):
    path = model(net="backbone=block.ini InputLayer=A OutputLayer=b Input_Shape=7")
    assert wiring(path) == {"net/a": None, "net/b": None}
    assert nn.Model.load(path).weights["net/a/weight"].size == 7 * 4


def test_backbones_nest_and_are_found_beside_the_top_file_or_their_own(model, write):
    write(ini(last=DENSE), "my parts/end.ini")
    write(ini(first="backbone=block.ini", second="backbone=end.ini"), "my parts/pair.ini")
    path = model(
        net="OutputLayer=second", out="type=addition input_layers=netfirsta,net/first,last"
    )
    write(path.read_text() + "[net]\nbackbone = my parts/pair.ini")
    assert wiring(path)["out"] == "net/first/a,net/first/join,net/second/last"


def test_trainable_replaces_that_of_every_layer(model):
    path = model(net="backbone=block.ini", head=DENSE)
    assert trained(nn.Model.load(path)) == ["net/a", "net/b", "head"]
    assert trained(nn.Model.load(path, dialect="0.2")) == ["head"]
    assert trained(nn.Model.load(path, overrides={"net.trainable": False})) == ["head"]
    assert trained(nn.Model.load(path, overrides={"net/a.trainable": False})) == ["net/b", "head"]
    thawed = model(net="backbone=block.ini trainable=true")
    assert trained(nn.Model.load(thawed, dialect="0.2")) == ["net/a", "net/b"]


def test_an_old_spelling_in_a_backbone_decides_the_dialect(model, write):
    write(BLOCK + "num_inputs = 2", "block.ini")
    assert trained(nn.Model.load(model(net="backbone=block.ini", head=DENSE))) == ["head"]


@pytest.mark.parametrize(("factor", "unit"), [(0.7, "2"), (0.01, "1"), (2, "8")])
def test_scale_size_truncates_to_at_least_one(model, factor, unit):
    assert values(model(net=f"backbone=block.ini ScaleSize={factor}"))["net/a"]["unit"] == unit


def test_a_key_that_a_backbone_does_not_take_is_pointed_out(model):
    with pytest.warns(UserWarning, match=r"\[net\] output_layer: ignored.*'outputlayer'"):
        values(model(net="type=input backbone=block.ini Output_Layer=b"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("backbone=none.ini", "m.ini:5: [net] backbone: there is no file none.ini or"),
        ("backbone=m.ini", "m.ini:5: [net] backbone: a backbone cannot include itself"),
        ("backbone=there.ini", "back.ini:2: [c] backbone: a backbone cannot include itself: there"),
        ("backbone=empty.ini", "m.ini:5: [net] backbone: empty.ini has no layer"),
        ("backbone=bad.ini", "bad.ini:3: [fc] unit: found 'x'"),
        ("backbone=block.ini InputLayer=z", "m.ini:6: [net] inputlayer: the backbone has no layer"),
        ("backbone=block.ini InputLayer=b OutputLayer=a", "m.ini:7: [net] outputlayer: 'a' comes"),
        (
            "backbone=block.ini InputLayer=b",
            "block.ini:19: [join] input_layers: 'net/a' is cut off",
        ),
        ("backbone=block.ini Input_Layers=z", "m.ini:6: [net] input_layers: there is no layer 'z'"),
        ("backbone=block.ini Input_Shape=z", "m.ini:6: [net] input_shape: found 'z'"),
        ("backbone=block.ini ScaleSize=0", "m.ini:6: [net] scalesize: found '0'"),
        ("backbone=block.ini trainable=maybe", "m.ini:6: [net] trainable: found 'maybe'"),
        ("backbone=block.ini [net/a] type=flatten", "m.ini:6: [net/a]: the name 'net/a' is taken"),
        (
            "backbone=block.ini [two] backbone=block.ini Input_Layers=b",
            "m.ini:8: [two] input_layers: 'b' could be 'net/b' or 'two/b'",
        ),
    ],
)
def test_a_refusal_names_the_file_and_line_at_fault(model, write, keys, message):
    write(ini(b="backbone=back.ini"), "there.ini")
    write(ini(c="backbone=there.ini"), "back.ini")
    write(ini(Model=""), "empty.ini")
    write(ini(fc="type=fully_connected unit=x"), "bad.ini")
    assert refusal(model(net=keys)).startswith(message)


@pytest.mark.parametrize(
    ("levels", "copies", "name", "message"),
    [
        (40, 1, "n", "nest more than 16 deep"),
        (12, 9, "n", "but the limit is 50,000"),
        (4, 9, "n" * 10_000, "larger than 16 MiB"),
    ],
    ids=["deep", "many", "long names"],
)
def test_backbones_past_the_limits_are_refused_at_once(model, write, levels, copies, name, message):
    write(ini(a="type=flatten"), "0.ini")
    for level in range(levels):
        write(
            ini(**{f"{name}{i}": f"backbone={level}.ini" for i in range(copies)}),
            f"{level + 1}.ini",
        )
    begin = time.process_time()
    assert message in refusal(model(net=f"backbone={levels}.ini"))
    assert time.process_time() - begin < 1


def test_label_layers_may_name_a_generated_loss(model):
    path = model(Model="loss=mse label_layers=mse0", block="backbone=block.ini")
    assert [port.name for port in nn.Model.load(path).labels] == ["block/join"]
