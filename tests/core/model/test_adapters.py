"""LoRA by pattern, merging, and adapter files."""

from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import nntrainer_core as nn
from tests.core.model.test_splicing import Toy
from tests.core.model.test_splicing import X as TOY_X
from tests.plugins.commands.running import runner
from tests.support import ROOT, dense, same_weights, source

STORED = ROOT / "tests/plugins/formats/stored"
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(8, 3, 4)).astype(np.float32), RNG.integers(3, size=8)
FACTORS = tuple(f"attention/{role}_fc_lora{x}" for role in ("query", "value") for x in "AB")
HEAD = ("head/weight", "head/bias")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def network(width=4, **keys):
    layers = [
        source("3:4"),
        dense(width, name="fc"),
        nn.layer("multi_head_attention", name="attention", num_heads=2, input_layers="fc,fc,fc"),
        nn.layer("batch_normalization", name="norm", flatten=True),
        dense(2, name="head", activation="softmax"),
    ]
    keys = {"optimizer": nn.optimizer("adam", learning_rate=0.05), "batch_size": 4} | keys
    return nn.Model(layers, loss="cross", **keys)


def personal(width=4, **keys):
    """The base is saved, and comes back with a new head, trained."""
    network(width).save("base.safetensors")
    keys = {"lora": "attention", "lora_rank": 2, "lora_alpha": 5, "train_only": "head"} | keys
    model = nn.Model.load("base.safetensors", overrides={"head.unit": 3}, skip="head", **keys)
    model.fit(X, Y, epochs=3)
    return model


def test_a_base_starts_unchanged_and_only_the_factors_of_its_layers_train():
    network().save("base.safetensors")
    model = nn.Model.load("base.safetensors", lora="attention", train_only="head")
    assert_array_equal(model.predict(X), network().predict(X))
    before = dict(model.weights)
    model.fit(X, Y % 2)
    moved = tuple(n for n, w in model.weights.items() if not np.array_equal(w, before[n]))
    assert moved == model.weights.trainable == (*FACTORS, *HEAD)


def test_factors_of_another_rank_are_refused():
    personal().save("m.safetensors")
    with pytest.raises(nn.Error, match="query_fc_loraA"):
        nn.Model.load("m.safetensors", lora_rank=3)


def test_a_pattern_reaches_an_adapted_layers_weights_by_singling_them_out():
    model = network(lora="fc", train_only="head", freeze="fc")
    assert model.weights.trainable == ("fc/loraA", "fc/loraB", *HEAD)
    model.set_trainable("*/loraa", False)
    model.set_trainable("fc/bias", True)
    before = dict(model.weights)
    model.fit(X, Y % 2)
    moved = tuple(n for n, w in model.weights.items() if not np.array_equal(w, before[n]))
    assert moved == model.weights.trainable == ("fc/bias", "fc/loraB", *HEAD)


@pytest.mark.parametrize("keys", [{}, {"freeze": "fc"}, {"train_only": "head, */bias"}])
@pytest.mark.parametrize("pattern", ["*", "fc", "ATT*"])
def test_set_trainable_freezes_all_of_an_adapted_layer_and_gives_it_back(keys, pattern):
    model = network(lora="fc, attention", **keys)
    before, weights = model.weights.trainable, dict(model.weights)
    model.set_trainable(pattern, False)
    left = tuple(name for name in before if not fnmatch(name.partition("/")[0], pattern.lower()))
    model.save("m.safetensors")
    assert model.weights.trainable == nn.Model.load("m.safetensors").weights.trainable == left
    for _ in range(2):  # A has no gradient while B is zero
        model.train_step(X, Y % 2)
    assert tuple(n for n, w in model.weights.items() if not np.array_equal(w, weights[n])) == left
    model.set_trainable(pattern, True)
    assert {*before} <= {*model.weights.trainable}
    assert not {"fc/weight", "attention/query_fc_weight"} & {*model.weights.trainable}


def test_set_trainable_unfreezes_factors_that_a_key_froze():
    model = network(lora="fc", train_only="head", freeze="*lora*")
    model.set_trainable("fc", True)
    assert model.weights.trainable == ("fc/loraA", "fc/loraB", *HEAD)


def test_factors_that_are_added_after_a_freeze_train():
    (model := network(lora="fc")).set_trainable("*", False)
    model.save("m.safetensors")
    assert nn.Model.load("m.safetensors", lora="fc, attention").weights.trainable == FACTORS


def test_layers_that_share_weights_are_adapted_and_merged_together():
    layers = [source(4), dense(4, name="a", activation="tanh"), dense(4, name="b", shared_from="a")]
    model = nn.Model(layers, loss="mse", optimizer=nn.optimizer("sgd", learning_rate=0.1), lora="b")
    model.fit(X[:, 0], X[:, 1], epochs=3)
    assert model.weights["a/loraB"].any()
    assert_allclose(model.merged().predict(X[:, 0]), model.predict(X[:, 0]), atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"lora": "atention"}, "lora: no .* matches 'atention'. Did you mean 'attention'"),
        ({"lora": "norm"}, "no fully_connected or multi_head_attention layer matches 'norm'"),
        ({"lora_rank": 2}, "lora_rank: it needs the key lora too"),
        ({"lora": "fc", "lora_projections": "qeury"}, "Did you mean 'query'"),
    ],
)
def test_wrong_keys_are_one_error(keys, message):
    with pytest.raises(nn.Error, match=message):
        network(**keys).plan()


@pytest.mark.parametrize(
    "keys",
    [
        {"lora": "*, !head", "lora_projections": "query,key,value,output"},
        {"rate_factors": "*lora*: 2", "freeze": "*query_fc_loraa"},
        {"width": 64, "bfloat16": "frozen_weights"},
    ],
)
def test_merging_gives_a_plain_model_with_the_same_predictions(keys):
    model = personal(**keys)
    model.merged().save("plain.safetensors")
    plain = nn.Model.load("plain.safetensors")
    assert list(plain.weights) == list(network().weights)
    assert_allclose(plain.predict(X), model.predict(X), atol=1e-5)
    name = "attention/value_fc_weight"
    assert np.abs(plain.weights[name] - model.weights[name]).max() > 0.01


def test_a_layers_own_rank_is_merged_too():
    model = nn.Model([source(4), dense(4, lora_rank=2, name="fc")], loss="mse", optimizer="adam")
    model.fit(X[:, 0], X[:, 1], epochs=3)
    plain = model.merged()
    assert list(plain.weights) == ["fc/weight", "fc/bias"]
    assert_allclose(plain.predict(X[:, 0]), model.predict(X[:, 0]), atol=1e-6)


def test_an_adapter_holds_all_that_was_trained_and_nothing_else():
    model = personal(train_only="head, */beta, fc/bias", class_names="a,b,c")
    model.save_adapter("me.safetensors")
    moving = ("norm/moving_mean", "norm/moving_variance")
    assert set(load_file("me.safetensors")) == {*FACTORS, *HEAD, *moving, "norm/beta", "fc/bias"}
    network().save("base.ini")
    for base in ("base.safetensors", "base.ini"):
        loaded = nn.Model.load(base, adapter="me.safetensors", batch_size=2)
        assert same_weights(loaded, model)
        assert (loaded.class_names, loaded.batch_size) == (("a", "b", "c"), 2)


def test_a_base_is_the_same_one_in_16_bits():
    personal(64, bfloat16="frozen_weights").save_adapter("me.safetensors")
    nn.Model.load("base.safetensors", adapter="me.safetensors", bfloat16="none")


def test_a_pretrained_file_is_a_base_for_the_model_that_had_it_as_a_backbone(tmp_path):
    (tmp_path / "net.toy").touch()
    app = nn.AppContext(tmp_path)
    app.register(Toy)
    layers = [nn.backbone("net.toy", output_layer="hidden"), dense(1)]
    model = nn.Model(layers, loss="mse", optimizer="adam", lora="backbone", app_context=app)
    model.fit(TOY_X, np.ones((5, 1)), epochs=2)
    assert model.weights["backbone/hidden/loraB"].any()
    model.save_adapter("me.safetensors")
    assert same_weights(nn.Model.load("net.toy", adapter="me.safetensors", app_context=app), model)


def test_a_runners_keys_reach_the_base_as_overrides_too(tmp_path):
    class Choosy(Toy):
        version: int = 1

        def read(self, source):
            network = super().read(source)
            scaled = {"hidden/weight": lambda: network.weights["hidden/weight"]() * self.version}
            return replace(network, weights=network.weights | scaled)

    (tmp_path / "net.choosy").touch()
    (app := nn.AppContext(tmp_path)).register(Choosy)
    load = partial(nn.Model.load, "net.choosy", app_context=app)
    model = load(overrides={"backbone.version": "2"}, train_only="top")
    model.save_adapter("me.safetensors")
    for keys in ({"version": 2}, {"overrides": {"backbone.version": "2"}}):
        assert same_weights(load(adapter="me.safetensors", **keys), model)
    with pytest.raises(nn.Error, match="for another base"):
        load(adapter="me.safetensors")


def test_load_weights_swaps_adapters_and_one_for_another_base_changes_nothing():
    first, second = personal(), personal(seed=1)
    second.save_adapter("second.safetensors")
    assert not same_weights(first, second)
    first.load_weights("second.safetensors")
    assert same_weights(first, second)

    first.fit(X, Y)
    first.weights["fc/bias"] = [0, 0, 0.01, 0]
    before = dict(first.weights)
    with pytest.raises(nn.Error, match=r"second.safetensors: the adapter is for another base"):
        first.load_weights("second.safetensors")
    assert same_weights(first, before)


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (lambda: network(seed=1), "frozen weights with the hash [0-9a-f]{12}, but those of other"),
        (lambda: network(6), r"'fc/weight' of \(4, 4\), but other.safetensors has \(4, 6\)"),
        (lambda: nn.Model([source(4), dense(4)]), "'fc/weight', which other.safetensors has not"),
    ],
)
def test_another_base_is_one_error(other, why):
    personal().save_adapter("me.safetensors")
    other().save("other.safetensors")
    with pytest.raises(nn.Error, match=f"^me.safetensors: .* for another base: it needs {why}"):
        nn.Model.load("other.safetensors", adapter="me.safetensors")


def test_files_in_the_wrong_role_say_what_to_do():
    model = personal()
    model.save_adapter("me.safetensors")
    for call, message in [
        (lambda: nn.Model.load("me.safetensors"), "it is an adapter.*adapter="),
        (lambda: nn.Model.load("me.safetensors", adapter="base.safetensors"), "not an adapter"),
        (lambda: nn.Model.load("base.safetensors", adapter="no.safetensors"), "cannot be read"),
        (lambda: nn.Model.load("no.safetensors", adapter="me.safetensors"), "^no.* be read"),
        (lambda: network().load_weights("me.safetensors"), "no such weight.*adapter="),
        (lambda: network().save_adapter("x.safetensors"), "none is frozen"),
        (lambda: network(freeze="*").save_adapter("x.safetensors"), "none trains"),
        (lambda: model.save_adapter("x.bin"), "cannot hold an adapter"),
    ]:
        with pytest.raises(nn.Error, match=message):
            call()
    assert not list(Path().glob("*x.*"))


@pytest.mark.parametrize("old", [b"nntrainer.base", b'nntrainer.base":"'])
def test_a_damaged_hash_is_not_taken_for_another_base(old):
    personal().save_adapter("me.safetensors")
    data = bytearray(Path("me.safetensors").read_bytes())
    at = data.index(old) + len(old) - old.endswith(b"e")
    data[at] = ord("1" if data[at] == ord("0") else "0")
    Path("me.safetensors").write_bytes(data)
    with pytest.raises(nn.Error, match="the file is damaged"):
        nn.Model.load("base.safetensors", adapter="me.safetensors")


def test_the_stored_adapter_of_version_1_still_finds_its_base():
    model = nn.Model.load(
        STORED / "version1-base.safetensors", adapter=STORED / "version1-adapter.safetensors"
    )
    assert_allclose(model.predict(np.eye(3, 4)[None]), [[0.528085, 0.11877, 0.353145]], atol=1e-5)


def test_the_commands_take_an_adapter(capsys):
    model, run = personal(), runner(capsys)
    model.save("whole.safetensors")
    np.save("x.npy", X), np.save("y.npy", Y)

    def ok(line):
        outcome = run(*line.split())
        assert (outcome.status, outcome.err) == (0, "")
        return outcome

    ok("convert whole.safetensors me.safetensors --save-adapter")
    ok("predict base.safetensors x.npy --adapter me.safetensors -o p.npy")
    assert_array_equal(np.load("p.npy"), model.predict(X))
    ok("convert base.safetensors plain.safetensors --adapter me.safetensors --merge")
    assert same_weights(nn.Model.load("plain.safetensors"), model.merged())
    evaluate = "eval base.safetensors --adapter me.safetensors --inputs x.npy --labels y.npy --json"
    assert ok(evaluate).json["loss"] == pytest.approx(model.evaluate(X, Y).loss)

    network(seed=1).save("other.safetensors")
    refused = run("convert", "other.safetensors", "no.safetensors", "--adapter", "me.safetensors")
    assert "for another base" in refused.error
    assert not Path("no.safetensors").exists()


def staged():
    """The first layer is trained, and then frozen."""
    model = personal(train_only="fc, head")
    model.set_trainable("fc", False)
    model.fit(X, Y)
    return model


def through_a_checkpoint():
    staged().save("whole.safetensors")
    return nn.Model.load("whole.safetensors", optimizer=None)


def resumed():
    personal(train_only="fc, head").save("run.safetensors")
    keys = {"lora": "attention", "lora_rank": 2, "train_only": "fc, head", "skip": "head"}
    model = nn.Model.load("base.safetensors", overrides={"head.unit": 3}, **keys)
    model.fit(X, Y, epochs=3, save_path="run.safetensors", resume=True)
    model.set_trainable("fc", False)
    return model


def through_an_adapter():
    personal(train_only="fc, head").save_adapter("first.safetensors")
    return nn.Model.load("base.safetensors", adapter="first.safetensors", train_only="head")


def set_by_hand():
    (model := personal()).weights["fc/bias"] = [1, 2, 3, 4]
    return model


@pytest.mark.parametrize(
    "make",
    [
        staged,
        lambda: staged().clone(),
        through_a_checkpoint,
        resumed,
        through_an_adapter,
        set_by_hand,
        lambda: personal(freeze="*loraA"),
        lambda: personal(freeze="head"),
    ],
)
def test_an_adapter_holds_the_frozen_weights_that_its_base_has_not(make):
    (model := make()).save_adapter("me.safetensors")
    assert "attention/key_fc_weight" not in load_file("me.safetensors")
    assert same_weights(nn.Model.load("base.safetensors", adapter="me.safetensors"), model)


def test_a_model_that_was_trained_whole_has_its_last_file_as_its_base():
    (model := network()).fit(X, Y % 2)
    model.set_trainable("fc", False)
    with pytest.raises(nn.Error, match="all have changed"):
        model.save_adapter("me.safetensors")
    model.save("base.safetensors")
    model.fit(X, Y % 2)
    model.save_adapter("me.safetensors")
    assert set(load_file("me.safetensors")) == set(model.weights.trainable)
    assert same_weights(nn.Model.load("base.safetensors", adapter="me.safetensors"), model)


def test_an_adapter_is_not_switched_to_under_another_scale():
    personal(lora_alpha=16).save_adapter("other.safetensors")
    before = dict((model := personal()).weights)
    with pytest.raises(nn.Error, match="has lora_alpha = 16, but the model has 5"):
        model.load_weights("other.safetensors")
    assert same_weights(model, before)


@pytest.mark.parametrize("key", ["lora", "train_only"])
def test_an_exception_to_nothing_is_refused(key):
    with pytest.raises(nn.Error, match=rf"{key}: .*Write \*, !head"):
        network(**{key: "!head"}).plan()


def test_patterns_that_leave_nothing_to_train_are_warned_of():
    with pytest.warns(UserWarning, match="every weight is frozen"):
        network(freeze="*").fit(X, Y % 2)
