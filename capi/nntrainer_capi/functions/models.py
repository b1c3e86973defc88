"""ml_train_model_*."""

from pathlib import Path

import nntrainer_core as nn
from nntrainer_capi import files, tensors
from nntrainer_capi.calling import Out, Properties, enum_name, exported
from nntrainer_capi.failures import Failed
from nntrainer_capi.handles import Pointer, held
from nntrainer_capi.model import Model
from nntrainer_capi.parts import DataSet, Layer, Optimizer
from nntrainer_capi.summary import summary
from nntrainer_capi.tensors import Data, Info


@exported
def ml_train_model_construct(model: Out) -> None:
    model.set(Model())


@exported
def ml_train_model_construct_with_conf(model_conf: Path, model: Out) -> None:
    made = Model()
    made.take(nn.Model.load(model_conf))
    model.set(made)


@exported
def ml_train_model_destroy(model: Model) -> None:
    model.destroy()


@exported
def ml_train_model_add_layer(model: Model, layer: Pointer) -> None:
    with held(layer, Layer, loose=True) as part:
        model.add_layer(part)


@exported
def ml_train_model_get_layer(model: Model, layer_name: str, layer: Out) -> None:
    layer.set(model.layer(layer_name))


@exported
def ml_train_model_set_optimizer(model: Model, optimizer: Pointer) -> None:
    with held(optimizer, Optimizer, loose=True) as part:
        model.set_optimizer(part)


@exported
def ml_train_model_set_dataset(model: Model, dataset: Pointer) -> None:
    with held(dataset, DataSet, loose=True) as part:
        model.set_data_set(part)


@exported
def ml_train_model_compile(model: Model, properties: Properties) -> None:
    model.compile(properties)


@exported
def ml_train_model_run(model: Model, properties: Properties) -> None:
    model.run(properties)


@exported
def ml_train_model_predict(model: Model, input: Data, output: Out, info: Pointer) -> None:
    data, described = tensors.predict(model.compiled(), input)
    output.set(data)
    if info:
        Out(info).set(described)


@exported
def ml_train_model_get_summary(model: Model, verbosity: int, text: Out) -> None:
    level = enum_name("ml_train_summary_type_e", verbosity, "ML_TRAIN_SUMMARY_")
    text.set_text(summary(model, level))


@exported
def ml_train_model_get_input_tensors_info(model: Model, info: Out) -> None:
    plan = model.compiled().plan()
    info.set(Info.of_ports(tensors.inputs_of(plan), plan.batch_size))


@exported
def ml_train_model_get_output_tensors_info(model: Model, info: Out) -> None:
    plan = model.compiled().plan()
    info.set(Info.of_ports(tensors.labels_of(plan) or plan.ports.outputs, plan.batch_size))


@exported
def ml_train_model_get_weight(model: Model, layer_name: str, weight: Out, info: Out) -> None:
    data, described = tensors.weights_of(model.compiled(), model.layer(layer_name).name)
    weight.set(data)
    info.set(described)


@exported
def ml_train_model_save(model: Model, file_path: Path, format: int) -> None:
    name = _format_name(format)
    files.save(model.updated(), file_path, name)


@exported
def ml_train_model_load(model: Model, file_path: Path, format: int) -> None:
    name = _format_name(format)
    suffix = files.SUFFIXES[name]
    if name == "bin" or (name == "safetensors" and model.is_compiled):
        files.load_weights(model.compiled(Failed), file_path, suffix)
        return
    model.check_can_read()
    files.require_file(file_path)
    loaded = files.load_model(file_path, suffix)
    weights = loaded.description.settings.save_path if name == "ini_with_bin" else None
    if weights:
        files.require_file(weights)
    model.take(loaded)
    model.weights_to_load = weights


def _format_name(value: int) -> str:
    name = enum_name("ml_train_model_format_e", value, "ML_TRAIN_MODEL_FORMAT_")
    if name not in files.SUFFIXES:
        raise nn.Error(f"the format {name.upper()} is not supported")
    return name
