"""ml_train_layer_*, ml_train_optimizer_*, ml_train_lr_scheduler_* and ml_train_dataset_*."""

from pathlib import Path

import nntrainer_core as nn
from nntrainer_capi._native import ffi, lib
from nntrainer_capi.calling import Out, Properties, enum_name, exported, text
from nntrainer_capi.drafts import BackboneDraft, Draft
from nntrainer_capi.handles import Pointer, held
from nntrainer_capi.model import Model
from nntrainer_capi.parts import DataSet, Layer, Optimizer, Scheduler, Slot

# Any other enumerator is its type's name.
_LAYER_TYPES = {
    "fc": "fully_connected",
    "bn": "batch_normalization",
    "zoneoutlstmcell": "zoneout_lstmcell",
    "conv2d_transpose": "conv2dtranspose",
    "sine": "sin",
    "cosine": "cos",
    "tangent": "tan",
    "neg": "negative",
    "loss_mse": "mse",
    "loss_cross_entropy_sigmoid": "cross_sigmoid",
    "loss_cross_entropy_softmax": "cross_softmax",
}
_EXPERIMENTAL_TYPES = dict(
    enumerate(
        ["time_dist", "backbone_tflite", "constant_derivative"], lib.ML_TRAIN_LAYER_EXPERIMENTAL
    )
)
_BACKBONE_TYPES = ("backbone", "backbone_tflite", "backbone_nnstreamer")
_MODES = ("train_set", "valid_set", "test_set")


@exported
def ml_train_layer_create(layer: Out, type: int) -> None:
    name = _EXPERIMENTAL_TYPES.get(type)
    name = name or enum_name("ml_train_layer_type_e", type, "ML_TRAIN_LAYER_TYPE_")
    layer.set(_layer(_LAYER_TYPES.get(name, name)))


@exported
def ml_train_layer_create_by_name(layer: Out, type: str) -> None:
    layer.set(_layer(type))


@exported
def ml_train_layer_set_property(layer: Layer, properties: Properties) -> None:
    if isinstance(layer.owner, Model):
        layer.owner.set_layer_properties(layer, properties)
    else:
        layer.checked(properties)
        layer.set_properties(properties)


@exported
def ml_train_layer_destroy(layer: Layer) -> None:
    layer.destroy()


@exported
def ml_train_optimizer_create(optimizer: Out, type: int) -> None:
    name = enum_name("ml_train_optimizer_type_e", type, "ML_TRAIN_OPTIMIZER_TYPE_")
    optimizer.set(_optimizer(name))


@exported
def ml_train_optimizer_create_by_name(optimizer: Out, type: str) -> None:
    optimizer.set(_optimizer(type))


@exported
def ml_train_optimizer_set_property(optimizer: Optimizer, properties: Properties) -> None:
    optimizer.set_properties(properties)


@exported
def ml_train_optimizer_set_lr_scheduler(optimizer: Optimizer, lr_scheduler: Pointer) -> None:
    with held(lr_scheduler, Scheduler, loose=True) as part:
        optimizer.set_scheduler(part)


@exported
def ml_train_optimizer_destroy(optimizer: Optimizer) -> None:
    optimizer.destroy()


@exported
def ml_train_lr_scheduler_create(lr_scheduler: Out, type: int) -> None:
    name = enum_name("ml_train_lr_scheduler_type_e", type, "ML_TRAIN_LR_SCHEDULER_TYPE_")
    lr_scheduler.set(_scheduler(name))


@exported
def ml_train_lr_scheduler_create_by_name(lr_scheduler: Out, type: str) -> None:
    lr_scheduler.set(_scheduler(type))


@exported
def ml_train_lr_scheduler_set_property(lr_scheduler: Scheduler, properties: Properties) -> None:
    lr_scheduler.set_properties(properties)


@exported
def ml_train_lr_scheduler_destroy(lr_scheduler: Scheduler) -> None:
    lr_scheduler.destroy()


@exported
def ml_train_dataset_create(dataset: Out) -> None:
    dataset.set(DataSet({}))


@exported
def ml_train_dataset_create_with_generator(
    dataset: Out, train: Pointer, valid: Pointer, test: Pointer
) -> None:
    given = zip(_MODES, (train, valid, test), strict=True)
    slots = {m: Slot.of_generator(m, each, ffi.NULL) for m, each in given if each or m == _MODES[0]}
    dataset.set(DataSet(slots))


@exported
def ml_train_dataset_create_with_file(
    dataset: Out, train: Path, valid: Pointer, test: Pointer
) -> None:
    paths = [train, *(Path(text(each)) if each else None for each in (valid, test))]
    given = zip(_MODES, paths, strict=True)
    dataset.set(DataSet({mode: Slot.of_file(mode, path) for mode, path in given if path}))


@exported
def ml_train_dataset_add_generator(
    dataset: DataSet, mode: int, cb: Pointer, user_data: Pointer
) -> None:
    dataset.put(Slot.of_generator(_mode(mode), cb, user_data))


@exported
def ml_train_dataset_add_file(dataset: DataSet, mode: int, file: Path) -> None:
    dataset.put(Slot.of_file(_mode(mode), file))


@exported
def ml_train_dataset_add_by_name(dataset: DataSet, mode: int, type: str) -> None:
    dataset.put(Slot(Draft.named(nn.Producer, type, _mode(mode))))


@exported
def ml_train_dataset_set_property_for_mode(
    dataset: DataSet, mode: int, properties: Properties
) -> None:
    dataset.set_properties([_mode(mode)], properties)


@exported
def ml_train_dataset_set_property(dataset: DataSet, properties: Properties) -> None:
    dataset.set_properties(list(dataset.slots), properties)


@exported
def ml_train_dataset_destroy(dataset: DataSet) -> None:
    dataset.destroy()


def _layer(type_name: str) -> Layer:
    if (name := type_name.strip().lower()) in _BACKBONE_TYPES:
        return Layer(BackboneDraft(nn.Layer, name, "layer"))
    return Layer(Draft.named(nn.Layer, type_name, "layer"))


def _optimizer(type_name: str) -> Optimizer:
    return Optimizer(Draft.named(nn.Optimizer, type_name, "optimizer"))


def _scheduler(type_name: str) -> Scheduler:
    return Scheduler(Draft.named(nn.Scheduler, type_name, "learningratescheduler"))


def _mode(value: int) -> str:
    return f"{enum_name('ml_train_dataset_mode_e', value, 'ML_TRAIN_DATASET_MODE_')}_set"
