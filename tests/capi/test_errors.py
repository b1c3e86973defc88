"""Each error code, the checks on handles, and who owns what."""

import errno
import gc
import os
import re
import weakref

import numpy as np
import pytest

import nntrainer_core as nn
from tests.capi.binding import (
    BIN,
    HEADER,
    INI,
    INI_WITH_BIN,
    INVALID,
    TRAIN,
    UNKNOWN,
    UNSUPPORTED,
    VALID,
    Samples,
    call,
    fails,
    ffi,
    last_error,
    lib,
    model_of,
    part,
    result,
    status,
    tensor_data,
)

X = np.ones((3, 2))
LINE = ("fully_connected", "name=line", "input_shape=2", "unit=2")
FUNCTIONS = re.findall(r"^int ml_(?:train_)?(\w+)\(([^)]*)\)", HEADER, re.MULTILINE)


def compiled(*properties):
    model = model_of(LINE, optimizer=part("optimizer", "sgd"))
    call("model_compile", model, "threads=1", *properties)
    return model


def test_the_codes_have_nntrainers_numbers_and_a_text_each():
    codes = ffi.typeof("ml_error_e").relements
    assert {name.removeprefix("ML_ERROR_"): code for name, code in codes.items()} == {
        "NONE": 0,
        "TRY_AGAIN": -11,
        "OUT_OF_MEMORY": -12,
        "PERMISSION_DENIED": -13,
        "INVALID_PARAMETER": -22,
        "NOT_SUPPORTED": -1073741822,
        "TIMED_OUT": -1073741823,
        "UNKNOWN": -1073741824,
    }
    assert len({ffi.string(lib.ml_strerror(code)) for code in codes.values()}) == len(codes)
    assert lib.ml_strerror(1) == ffi.NULL


def test_every_function_refuses_null_dead_made_up_and_wrong_handles():
    call("model_destroy", dead := model_of())
    model, layer = model_of(), part("layer", "input")
    for name, parameters in FUNCTIONS:
        kinds = ffi.typeof(getattr(lib, f"ml_{'' if 'tensors' in name[:7] else 'train_'}{name}"))
        zeros = [ffi.cast(kind, 0) for kind in kinds.args]
        fails(INVALID, "NULL", name, *zeros)
        if re.match(r"\w+_h \w", parameters):
            other = layer if name.startswith("model") else model
            fails(INVALID, "destroyed or never made", name, dead, *zeros[1:])
            fails(INVALID, "destroyed or never made", name, ffi.cast("void *", 8), *zeros[1:])
            fails(INVALID, "found a (layer|model), but it needs", name, other, *zeros[1:])
    assert len(FUNCTIONS) > 50


def test_a_parent_owns_its_parts_until_they_are_replaced():
    model, other = model_of(), model_of()
    layer, adam, sgd = part("layer", *LINE), part("optimizer", "adam"), part("optimizer", "sgd")
    rates = [part("lr_scheduler", "constant") for _ in range(2)]
    samples = Samples([X], [X])
    datasets = [samples.feed(model) for _ in range(2)]
    call("model_add_layer", model, layer)
    for optimizer, rate in zip((sgd, adam), rates, strict=True):
        call("model_set_optimizer", model, optimizer)
        call("optimizer_set_lr_scheduler", adam, rate)
    assert result("model_get_layer", model, "line", ...) == layer

    owned = {"layer": layer, "optimizer": adam, "lr_scheduler": rates[1], "dataset": datasets[1]}
    for kind, handle in owned.items():
        fails(INVALID, "belongs to", f"{kind}_destroy", handle)
    for parent in model, other:
        fails(INVALID, "already belongs", "model_add_layer", parent, layer)
        fails(INVALID, "already belongs", "model_set_optimizer", parent, adam)
        fails(INVALID, "already belongs", "model_set_dataset", parent, datasets[1])
    fails(INVALID, "already belongs", "optimizer_set_lr_scheduler", sgd, rates[1])
    fails(INVALID, "already has a layer", "model_add_layer", model, twin := part("layer", *LINE))

    call("model_destroy", model)
    for kind, handle in owned.items():
        fails(INVALID, "destroyed", f"{kind}_set_property", handle)
    for kind, handle in zip(owned, (twin, sgd, rates[0], datasets[0]), strict=True):
        call(f"{kind}_destroy", handle)


def test_destroying_a_model_frees_its_arena_at_once(monkeypatch):
    from nntrainer_core.model import runtime

    arenas, real = weakref.WeakSet(), runtime.Arena
    monkeypatch.setattr(runtime, "Arena", lambda plan: (arenas.add(a := real(plan)), a)[1])
    gc.disable()
    try:
        Samples([X], [X]).feed(model := compiled("loss=mse"))
        call("model_run", model)
        assert arenas
        call("model_destroy", model)
        assert not arenas
    finally:
        gc.enable()


def test_invalid_properties_change_nothing():
    model = model_of(LINE, ("identity", "name=end"))
    layer = result("model_get_layer", model, "line", ...)
    for given, message in {
        "unti=3": "Did you mean 'unit'",
        "unit=many": "unit: found 'many'",
        "unit": "key=value",
        "unit=": "key=value",
        "type=input": "fixed",
        "activation=rellu": "Did you mean 'relu'",
        "name=a b": "cannot name a layer",
        "name=a(1)": "names an output",
        "name=END": "already has a layer 'end'",
        "weight_dtype=FP16": "does not support",
        "é" * 5000 + "=1": "^é+$",
    }.items():
        fails(INVALID, message, "layer_set_property", layer, "unit=9", given)
    fails(INVALID, "only a generator", "layer_set_property", layer, "user_data", layer)
    call("layer_set_property", layer, "name=renamed")
    assert result("model_get_layer", model, "renamed", ...) == layer
    call("model_compile", model)
    info = result("model_get_output_tensors_info", model, ...)
    assert result("tensors_info_get_tensor_size", info, -1, ..., kind="size_t") == 2 * 4


def test_other_invalid_parameters(tmp_path):
    out, model, dataset = ffi.new("void **"), compiled("loss=mse"), result("dataset_create", ...)
    (bad := tmp_path / "bad.ini").write_text("[Model]\n[a]\ntype = inptu\n")
    fails(INVALID, "bad.ini:3.*Did you mean 'input'", "model_construct_with_conf", bad, out)
    fails(INVALID, "Did you mean 'adam'", "optimizer_create_by_name", out, "adamm")
    fails(INVALID, "this one has none", "model_compile", model_of())
    fails(INVALID, "no data", "model_run", model)
    fails(INVALID, "not compiled", "model_run", model_of(LINE))
    fails(INVALID, "loss: it can be set only", "model_run", model, "loss=cross")
    fails(INVALID, "no layer 'lime'", "model_get_layer", model, "lime", out)
    fails(INVALID, "found 7", "model_get_summary", model, 7, ffi.new("char **"))
    fails(INVALID, "QNN", "model_save", model, tmp_path / "a", 5)
    fails(INVALID, "folder that exists", "model_save", model, tmp_path / "no" / "a.bin", BIN)
    fails(INVALID, "No such file", "model_load", model, tmp_path / "a.bin", BIN)
    call("model_save", model, ini := tmp_path / "a.ini", INI_WITH_BIN)
    (tmp_path / "a.bin").unlink()
    fails(INVALID, "a.bin: No such file", "model_load", model_of(), ini, INI_WITH_BIN)
    fails(INVALID, "MODE_TRAIN", "model_set_dataset", model, dataset)
    fails(INVALID, "found 3", "dataset_add_file", dataset, 3, bad)
    fails(INVALID, "no file", "dataset_add_file", dataset, TRAIN, tmp_path / "none")
    fails(INVALID, "no valid_set", "dataset_set_property_for_mode", dataset, VALID, "buffer_size=1")
    call("dataset_add_file", dataset, TRAIN, bad)
    fails(INVALID, "two arguments", "dataset_set_property", dataset, "user_data=5")
    fails(INVALID, "must follow", "dataset_set_property", dataset, "user_data")
    call("model_set_dataset", model, dataset)
    fails(INVALID, "ends inside a sample", "model_run", model)
    Samples([X], [X]).feed(model)
    fails(INVALID, "no folder", "model_run", model, f"save_path={tmp_path}/no/a.bin")
    call("model_run", model)
    call("model_compile", untrainable := model_of(LINE), "loss=mse")
    fails(INVALID, "no optimizer", "model_run", untrainable)


def test_tensor_handles_check_indexes_and_sizes():
    info, data, out = result("tensors_info_create", ...), tensor_data(X), ffi.new("void **")
    fails(INVALID, "no tensors", "tensors_data_create", info, out)
    fails(INVALID, "1 to 256", "tensors_info_set_count", info, 257)
    call("tensors_info_set_count", info, 1)
    assert result("tensors_info_get_tensor_type", info, 0, ..., kind="ml_tensor_type_e") == 11
    fails(INVALID, "no size until", "tensors_data_create", info, out)
    fails(INVALID, "index 1", "tensors_info_set_tensor_type", info, 1, 7)
    call("tensors_info_set_tensor_type", info, 0, 7)
    assert result("tensors_info_get_tensor_type", info, 0, ..., kind="ml_tensor_type_e") == 7
    call("tensors_info_set_tensor_dimension", info, 0, [2**31] * 16)
    fails(INVALID, "addressed", "tensors_data_create", info, out)
    fails(INVALID, "49 bytes", "tensors_data_set_tensor_data", data, 0, ffi.new("char[49]"), 49)


@pytest.mark.parametrize("buffer_size", [0, 1])
def test_a_generator_cannot_use_its_own_model_but_can_use_another(buffer_size):
    model, other, seen = compiled("loss=mse"), compiled(), set()

    def meddle():
        seen.add((status("model_destroy", model), last_error()[:22]))
        result("model_get_layer", other, "line", ...)

    Samples([X], [X], during=meddle).feed(model, f"buffer_size={buffer_size}")
    call("model_run", model)
    assert seen == {(INVALID, "a generator cannot use")}


def test_not_supported_after_compile():
    model, layer, adam = compiled(), part("layer", "identity"), part("optimizer", "adam")
    fails(UNSUPPORTED, "cannot be added", "model_add_layer", model, layer)
    fails(UNSUPPORTED, "cannot be replaced", "model_set_optimizer", model, adam)
    fails(UNSUPPORTED, "already compiled", "model_compile", model)
    line = result("model_get_layer", model, "line", ...)
    fails(UNSUPPORTED, "unit cannot change", "layer_set_property", line, "unit=3")
    call("layer_destroy", layer)
    call("optimizer_destroy", adam)


def test_permission_denied(tmp_path, monkeypatch):
    call("model_save", model := compiled(), path := tmp_path / "a.bin", BIN)
    path.chmod(0)
    if os.access(path, os.R_OK):  # nothing is denied to root

        def deny(*_):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

        monkeypatch.setattr("nntrainer_plugins.formats.bin.open", deny, raising=False)
    fails(-13, "a.bin: cannot be read: Permission denied", "model_load", model, path, BIN)


def test_out_of_memory_leaves_a_model_that_can_be_mended():
    model = model_of(("fully_connected", "name=wide", "input_shape=1000000", "unit=1000000"))
    fails(-12, "the model needs [0-9,]+ MiB", "model_compile", model, "threads=1")
    call(
        "layer_set_property", result("model_get_layer", model, "wide", ...), "input_shape=1|unit=1"
    )
    call("model_compile", model)


def test_unknown_for_failures_at_run_time(tmp_path):
    path, ini, model = tmp_path / "weights", tmp_path / "a.ini", compiled("loss=mse")
    path.write_bytes(b"1234")
    fails(UNKNOWN, "not compiled", "model_save", model_of(LINE), path, BIN)
    fails(UNKNOWN, "not compiled", "model_load", model_of(LINE), path, BIN)
    fails(UNKNOWN, f"^{re.escape(str(path))}: the file has 4 bytes", "model_load", model, path, BIN)
    call("model_save", model, ini, INI)
    fails(UNKNOWN, "never overwritten", "model_save", model, ini, INI_WITH_BIN)
    assert not ini.with_suffix(".bin").exists()
    (samples := Samples([X], [X])).feed(model)
    fails(UNKNOWN, "leaves none", "model_run", model, "batch_size=4", "drop_last=true")
    samples.feed(lossless := compiled())
    fails(UNKNOWN, "no loss", "model_run", lossless)


@pytest.mark.parametrize("error", [ZeroDivisionError("odd"), SystemExit(3), KeyboardInterrupt()])
def test_no_exception_escapes(error, monkeypatch, capfd):
    def explode(*_, **__):
        raise error

    monkeypatch.setattr(nn.Model, "load", explode)
    fails(UNKNOWN, type(error).__name__, "model_construct_with_conf", "a.ini", ffi.new("void **"))
    assert capfd.readouterr().err == ""
