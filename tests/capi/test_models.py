"""The C API gives what Python gives."""

import re
import threading

import numpy as np
import pytest

import nntrainer_core as nn
from tests.capi.binding import (
    BIN,
    INI,
    INI_WITH_BIN,
    INVALID,
    SAFETENSORS,
    TRAIN,
    VALID,
    Samples,
    call,
    described,
    fails,
    ffi,
    lib,
    model_of,
    part,
    predictions,
    result,
    status,
    tensor_data,
    text,
    weights,
)
from tests.support import dense, source

RANDOM = np.random.default_rng(0)
X, Y = np.float32(RANDOM.normal(size=(10, 3))), np.float32(RANDOM.integers(2, size=(10, 1)))
Y = np.hstack([Y, 1 - Y])
SETTINGS = {"loss": "cross", "batch_size": 4, "threads": 1}


@pytest.fixture
def private_types(monkeypatch):
    monkeypatch.setattr(nn.AppContext, "_default", app := nn.AppContext.default().clone())
    return app


def in_c(*properties, optimizer=None):
    model = model_of(
        ("input", "input_shape=3"),
        ("fully_connected", "name=Hidden | unit = 5.0|", "packed=true"),
        ("fully_connected", "unit=2", "activation=softmax"),
        optimizer=optimizer or part("optimizer", "adam", "learning_rate=0.1"),
    )
    call("model_compile", model, *(f"{k}={v}" for k, v in SETTINGS.items()), *properties)
    return model


def in_python(**keywords):
    layers = [source(3), dense(5, name="hidden"), dense(2, activation="softmax")]
    adam = nn.optimizer("adam", learning_rate=0.1)
    return nn.Model(layers, **{"optimizer": adam} | SETTINGS | keywords)


def trained(epochs=1, start=None, **keywords):
    model = in_python(**keywords)
    for name in start.weights if start else ():
        model.weights[name] = start.weights[name]
    model.fit(X, Y, epochs=epochs, shuffle=False)
    return model


def same(model, twin):
    found = weights(model, "hidden") | weights(model, "fully_connected0")
    assert [name.replace(":", "/") for name in found] == list(twin.weights)
    pairs = zip(found.values(), twin.weights.values(), strict=True)
    return all(a.ndim == 4 and np.array_equal(a.ravel(), b.ravel()) for a, b in pairs)


@pytest.mark.parametrize(("batch_size", "buffer_size"), [(4, 0), (5, 0), (4, 2), (5, 1), (16, 0)])
def test_a_generator_is_called_once_for_each_sample(batch_size, buffer_size):
    threads = set()
    samples = Samples([X], [Y], during=lambda: threads.add(threading.get_ident()))
    samples.feed(model := in_c(), f"buffer_size={buffer_size}", "user_data", ffi.cast("void *", 9))
    call("model_run", model, "epochs=2", f"batch_size={batch_size}")
    assert samples.calls == [9] * 20
    assert (threads == {threading.get_ident()}) == (buffer_size == 0)
    assert same(model, trained(2, batch_size=batch_size))


def test_a_run_starts_afresh_unless_it_is_told_to_continue():
    samples, models = Samples([X], [Y]), (in_c(), in_c())
    for model, properties in zip(models, ([], ["continue_train=true", "epochs=2"]), strict=True):
        samples.feed(model)
        call("model_run", model)
        call("model_run", model, *properties)
    assert same(models[0], trained(start=trained()))
    assert same(models[1], trained(2))


def test_a_run_goes_on_after_a_failed_generator_and_skips_nothing():
    (samples := Samples([X], [Y], fail_at=5)).feed(model := in_c())
    fails(INVALID, "generator returned 7 at sample 5", "model_run", model)
    call("model_run", model, "continue_train=true")
    twin = in_python()
    for rows in slice(0, 4), slice(6, 10):
        twin.train_step(X[rows], Y[rows])
    assert len(samples.calls) == 10
    assert same(model, twin)


@pytest.mark.filterwarnings("ignore:.*the scheduler sets the rate")
def test_rates_freezing_and_memory_change_between_runs():
    model = in_c(optimizer=(sgd := part("optimizer", "sgd", "learning_rate=0.5")))
    (samples := Samples([X], [Y])).feed(model)
    call("model_run", model)
    rates = part("lr_scheduler", "step", "learning_rate=0.1,0.2", "iteration=1")
    call("optimizer_set_lr_scheduler", sgd, rates)
    call("lr_scheduler_set_property_with_single_param", rates, "learning_rate=0.3,0.01")
    fails(INVALID, "found 1 rates", "lr_scheduler_set_property", rates, "learning_rate=1")
    call("optimizer_set_property", sgd, "momentum=0.5")
    call("layer_set_property", result("model_get_layer", model, "HIDDEN", ...), "trainable=false")
    call("model_run", model, "memory_budget=1MiB", "memory_optimization=true")

    first = trained(optimizer=nn.optimizer("sgd", learning_rate=0.5))
    scheduler = nn.scheduler("step", learning_rate=[0.3, 0.01], iteration=[1])
    twin = in_python(optimizer=nn.optimizer("sgd", momentum=0.5), scheduler=scheduler)
    for name, values in first.weights.items():
        twin.weights[name] = values
    twin.set_trainable("hidden", False)
    twin.fit(X, Y, shuffle=False)
    assert same(model, twin)
    assert len(samples.calls) == 20
    assert "Budget: 1" in text("model_get_summary", model, 0, ...)


def test_files_and_plugins_feed_it_and_a_missing_slot_stays(tmp_path, capfd):
    np.hstack([X, Y]).tofile(path := tmp_path / "My [data] | 1.dat")
    np.save(tmp_path / "path.npy", X)
    np.save(tmp_path / "labels.npy", Y)
    model, first = in_c(), result("dataset_create_with_file", ..., path, path, ffi.NULL)
    call("model_set_dataset", model, first)
    second = result("dataset_create", ...)
    call("dataset_add_by_name", second, TRAIN, "npy")
    call("model_set_dataset", model, second)
    call("dataset_destroy", first)
    for key in "path", "labels":
        call("dataset_set_property_for_mode", second, TRAIN, f"{key}={tmp_path / key}.npy")
    call("model_run", model, "verbose=false")
    assert capfd.readouterr().out == ""

    twin = in_python()
    (epoch,) = twin.fit(X, Y, valid_set=(X, Y))
    assert same(model, twin)
    numbers = [float(text("model_get_summary", model, level, ...)) for level in (101, 102, 103)]
    assert numbers == [epoch.loss, epoch.validation.loss, 100 * epoch.validation.accuracy]
    call("dataset_add_generator", second, VALID, (samples := Samples([X], [Y])).callback, ffi.NULL)
    call("model_run", model)
    assert len(samples.calls) == 10
    assert re.fullmatch(r"Epoch 1/1: loss \S+; validation .*%\n", capfd.readouterr().out)


def test_several_inputs_and_labels_come_in_the_order_of_a_sample_file(tmp_path):
    layers = [
        ("input", "name=a", "input_shape=1"),
        ("input", "name=b", "input_shape=2"),
        ("fully_connected", "name=c", "unit=3", "input_layers=a"),
        ("fully_connected", "name=d", "unit=2", "input_layers=b"),
    ]
    models = [model_of(*layers, optimizer=part("optimizer", "sgd")) for _ in range(2)]
    np.hstack([X[:, :2], X[:, 2:], Y, X]).tofile(path := tmp_path / "samples.dat")
    dataset = result("dataset_create_with_file", ..., path, ffi.NULL, ffi.NULL)
    call("model_set_dataset", models[0], dataset)
    (samples := Samples([X[:, :2], X[:, 2:]], [Y, X])).feed(models[1])
    outputs = []
    for model in models:
        call("model_compile", model, "loss=mse", "batch_size=10", "threads=1")
        call("model_run", model)
        outputs.append(predictions(model, X[:, :2].copy(), X[:, 2:].copy()))
    assert len(samples.calls) == 10
    inputs = described(result("model_get_input_tensors_info", model, ...))
    assert list(inputs.items()) == [("b", (10, 1, 1, 2)), ("a", (10, 1, 1, 1))]
    assert list(described(result("model_get_output_tensors_info", model, ...))) == ["d", "c"]
    assert list(outputs[0]) == ["d", "c"]
    for name in "cd":  # the file is shuffled, which changes the order of a sum
        np.testing.assert_allclose(outputs[0][name], outputs[1][name], rtol=1e-5, atol=1e-7)


class Whole(nn.Loss):
    def finalize(self, ctx):
        ctx.request_label(nn.Shape.parse(1), dtype=np.int32)

    def forward(self, ctx):
        ctx.loss[:] = ctx.labels[0].ravel()

    def calc_derivative(self, ctx):
        ctx.input_grad.fill(0)


def test_labels_that_are_whole_numbers_arrive_as_floats(private_types):
    private_types.register(Whole)
    model = model_of(
        ("fully_connected", "input_shape=3|unit=1"), optimizer=part("optimizer", "sgd")
    )
    call("model_compile", model, "loss=whole", "batch_size=4", "threads=1")
    Samples([X], [np.arange(10)[:, None]]).feed(model)
    call("model_run", model)
    assert float(text("model_get_summary", model, 101, ...)) == pytest.approx(4.5)


def test_prediction_takes_any_number_of_samples_of_any_type():
    model, twin = in_c(), in_python()
    for x in X, X[:1], np.arange(6, dtype=np.int16).reshape(2, 3):
        (found,) = predictions(model, x).values()
        assert np.array_equal(found, twin.predict(x)[:, None, None])
    out = ffi.new("void **")
    fails(INVALID, r"needs \(samples, 3\)", "model_predict", model, tensor_data(Y), out, ffi.NULL)
    fails(INVALID, "2 tensors, but", "model_predict", model, tensor_data(X, X), out, ffi.NULL)


@pytest.mark.parametrize(("format", "name"), [(BIN, "a.bin"), (BIN, "a"), (SAFETENSORS, "a.bin")])
def test_weights_and_optimizer_state_come_back_from_a_file_of_any_name(tmp_path, format, name):
    samples, first, second = Samples([X], [Y]), in_c(), in_c("seed=1")
    samples.feed(first)
    samples.feed(second)
    call("model_run", first)
    call("model_save", first, tmp_path / name, format)
    assert [each.name for each in tmp_path.iterdir()] == [name]
    call("model_load", second, tmp_path / name, format)
    best = f"save_path={tmp_path}/run.safetensors"
    call("model_run_with_single_param", second, f"continue_train=true|epochs=2|{best}|threads=2")
    assert same(second, nn.Model.load(tmp_path / "run.safetensors"))
    assert same(second, trained(2))


@pytest.mark.parametrize("format", [INI, INI_WITH_BIN, SAFETENSORS])
def test_a_saved_model_loads_before_compile(tmp_path, format):
    Samples([X], [Y]).feed(model := in_c())
    call("model_run", model)
    call("model_save", model, path := tmp_path / "model.ini", format)
    call("model_load", loaded := model_of(), path, format)
    fails(INVALID, "one description", "model_load", loaded, path, format)
    call("model_compile_with_single_param", loaded, ffi.NULL)
    assert same(loaded, in_python() if format == INI else trained())


def test_a_files_model_can_be_changed_and_extended_before_compile(tmp_path):
    nn.Model([source(3), dense(9, name="hidden")], seed=3).save(path := tmp_path / "front.ini")
    model = result("model_construct_with_conf", path, ...)
    call("layer_set_property", result("model_get_layer", model, "hidden", ...), "unit=5")
    call("model_add_layer", model, head := part("layer", "fully_connected", "activation=softmax"))
    fails(INVALID, r"\[fully_connected0\] unit: no value", "model_compile", model)
    call("layer_set_property_with_single_param", head, "unit=2")
    fails(INVALID, "nonsense", "model_compile", model, "loss=nonsense", "batch_size=7")
    call("model_compile", model, "seed=4")
    assert same(model, in_python(seed=4))
    info = result("model_get_output_tensors_info", model, ...)
    assert described(info) == {"fully_connected0": (32, 1, 1, 2)}
    assert "hidden/weight: 3:5" in text("model_get_summary", model, 2, ...)


def test_keys_that_plugins_add_to_the_model_come_from_the_file_and_from_compile(tmp_path):
    in_python(lora="hidden", lora_rank=3).save(path := tmp_path / "lora.ini")
    model = result("model_construct_with_conf", path, ...)
    call("model_compile", model, "lora_rank=2")
    Samples([X], [Y]).feed(model)
    fails(INVALID, "only by ml_train_model_compile", "model_run", model, "lora_rank=1")
    call("layer_set_property", result("model_get_layer", model, "input0", ...), "trainable=false")
    call("model_run", model)
    assert same(model, trained(lora="hidden", lora_rank=2))


def test_weights_of_composites_and_of_layers_that_share():
    model = model_of(
        ("residual_block", "name=block", "input_shape=2:4:4", "filters=2", "flatten=true"),
        ("fully_connected", "name=block/own", "unit=32"),
        ("fully_connected", "name=again", "unit=32", "shared_from=block/own"),
    )
    call("model_compile", model, "threads=1")
    own = weights(model, "block/own")["block/own:weight"]
    assert np.array_equal(weights(model, "again")["again:weight"], own)
    assert weights(model, "block")
    assert not any("own" in name for name in weights(model, "block"))


class Front(nn.Backbone):
    width: int

    def read(self, path):
        layers = [source(3, name="x"), dense(self.width, name="fc", input_layers="x")]
        weights = {"fc/weight": lambda: X[:3, : self.width]}
        return nn.Pretrained(layers, weights, outputs=[self.output_layer or "fc"])


@pytest.mark.parametrize("by_calls", [True, False])
def test_a_backbone_brings_its_weights_and_can_be_unfrozen(
    tmp_path, monkeypatch, private_types, by_calls
):
    private_types.register(Front, "front")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.front").touch()
    (tmp_path / "a.ini").write_text("[Model]\n[net]\nbackbone = net.front\nwidth = 2\n")
    if by_calls:
        model = model_of(("backbone", "name=net", "model_path=net.front", "width=2"))
    else:
        model = result("model_construct_with_conf", "a.ini", ...)
    name = "net" if by_calls else "net/fc"
    call("model_add_layer", model, part("layer", "fully_connected", "unit=2"))
    call("model_set_optimizer", model, part("optimizer", "sgd"))
    call("model_compile", model, "loss=mse", "threads=1")
    Samples([X], [Y]).feed(model)
    for unchanged in True, False:
        call("model_run", model)
        found = next(iter(weights(model, name).values()))
        assert np.array_equal(found[0, 0], X[:3, :2]) == unchanged
        call("layer_set_property", result("model_get_layer", model, name, ...), "trainable=true")


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
@pytest.mark.parametrize("type", [lib.ML_TRAIN_LAYER_TYPE_BACKBONE_NNSTREAMER, 10001])
def test_nntrainers_backbones_run_by_the_suffix_and_stay_frozen(tmp_path, type, suffix):
    front = nn.Model([dense(4, name="fc", input_shape=3)], threads=1)
    front.save(path := tmp_path / f"net{suffix}")
    model = model_of(optimizer=part("optimizer", "sgd"))
    layer = result("layer_create", ..., type)
    call("layer_set_property", layer, f"model_path={path}", "trainable=true")
    call("model_add_layer", model, layer)
    call("model_add_layer", model, part("layer", "fully_connected", "name=head", "unit=2"))
    call("model_compile", model, "loss=mse", "threads=1")
    (samples := Samples([X], [Y])).feed(model)
    call("model_run", model, "epochs=3")
    assert len(samples.calls) == 3 * len(X)  # a generator's features are never cached
    weight, bias = (each[0, 0] for each in weights(model, "head").values())
    (found,) = predictions(model, X).values()
    np.testing.assert_allclose(found[:, 0, 0], front.predict(X) @ weight + bias, atol=1e-5)


def test_a_backbone_is_cut_by_the_key_of_an_ini_file(tmp_path, private_types):
    private_types.register(Front, "front")
    (path := tmp_path / "net.front").touch()
    model = model_of(("backbone", f"model_path={path}", "width=2", "OutputLayer=x"))
    call("model_compile", model, "threads=1")
    (found,) = predictions(model, X).values()
    assert np.array_equal(found[:, 0, 0], X)


def test_a_generator_has_only_a_producers_properties():
    dataset = Samples([X], [Y]).feed(model_of())
    fails(INVALID, r"Choose from: buffer_size\.", "dataset_set_property", dataset, "source=1")


def test_each_enumerator_creates_its_type():
    refused = set()
    for kind in "layer", "optimizer", "lr_scheduler":
        for number, name in ffi.typeof(f"ml_train_{kind}_type_e").elements.items():
            if status(f"{kind}_create", ffi.new("void **"), number):
                refused.add(name.partition("_TYPE_")[2])
    assert refused == {"TENSOR", "UNKNOWN"}
    model = model_of()
    for number in lib.ML_TRAIN_LAYER_TYPE_COSINE, 501, lib.ML_TRAIN_LAYER_EXPERIMENTAL + 2:
        call("model_add_layer", model, result("layer_create", ..., number))
    names = re.findall(r"(\w+)0: ", text("model_get_summary", model, 1, ...))
    assert names == ["cos", "cross_sigmoid", "constant_derivative"]
