"""Neural-network training on the device where the data lives: `import nntrainer_core as nn`.

What this module exports is the stable API, except the names listed as provisional.
"""

import os
from pathlib import Path
from typing import Any

from nntrainer_core import kernels
from nntrainer_core.app_context import AppContext, Pass, Provider, hookimpl
from nntrainer_core.cli import Command
from nntrainer_core.context import (
    API_VERSION,
    Array,
    Batch,
    ComposeContext,
    Composite,
    Connection,
    DataContext,
    Example,
    ExportContext,
    InitContext,
    Layer,
    Loss,
    Optimizer,
    OptimizerInitContext,
    Plugin,
    Port,
    Producer,
    Property,
    RunContext,
    Scheduler,
    UpdateContext,
    Value,
    input_samples,
    label_samples,
    misspelt_methods,
    output_shapes,
    per_port,
    place_of,
    prop,
    random_key,
    set_place,
)
from nntrainer_core.errors import Error, Place, located, suggestion
from nntrainer_core.graph import (
    Description,
    Graph,
    ModelKeys,
    Node,
    Patterns,
    Settings,
    size_text,
    walk_shapes,
)
from nntrainer_core.manager import FinalNode, Fusion, Network, Plan, StepView
from nntrainer_core.model import (
    Architecture,
    Backbone,
    Callback,
    Confusion,
    EpochResult,
    Format,
    History,
    LoadReport,
    Model,
    Pretrained,
    Profile,
    ProfileEvent,
    Progress,
    RunState,
    Score,
    Section,
    Snapshot,
    TrainingRun,
    array_pieces,
    atomic_write,
    check_writable,
    counted,
    leave_in_file,
    plan_summary,
    plan_tables,
)
from nntrainer_core.model import Slot as _Slot
from nntrainer_core.planner import Buffer, Planner, height_bytes, lower_bound_bytes, validate_layout
from nntrainer_core.tensor import InitializerName, Shape, Tensor, TensorKind

__all__ = [  # noqa: RUF022 (grouped by audience)
    # Using models.
    "AppContext",
    "Confusion",
    "EpochResult",
    "Error",
    "History",
    "LoadReport",
    "Model",
    "Plan",
    "Port",
    "Profile",
    "ProfileEvent",
    "Score",
    "Shape",
    "TrainingRun",
    "backbone",
    "callback",
    "layer",
    "loss",
    "optimizer",
    "producer",
    "scheduler",
    # Writing plugins.
    "API_VERSION",
    "Architecture",
    "Array",
    "Backbone",
    "Batch",
    "Buffer",
    "Callback",
    "ComposeContext",
    "Composite",
    "DataContext",
    "Example",
    "ExportContext",
    "InitContext",
    "InitializerName",
    "Layer",
    "Loss",
    "Optimizer",
    "OptimizerInitContext",
    "Planner",
    "Plugin",
    "Pretrained",
    "Producer",
    "RunContext",
    "Scheduler",
    "UpdateContext",
    "Value",
    "hookimpl",
    "native_type",
    "prop",
    "random_key",
    # Provisional: kernels, passes, schedules, formats, commands, and their helpers.
    "Command",
    "Connection",
    "Description",
    "FinalNode",
    "Format",
    "Fusion",
    "Graph",
    "ModelKeys",
    "Network",
    "Node",
    "Pass",
    "Patterns",
    "Place",
    "Progress",
    "Property",
    "Provider",
    "RunState",
    "Section",
    "Settings",
    "Snapshot",
    "StepView",
    "Tensor",
    "TensorKind",
    "array_pieces",
    "leave_in_file",
    "atomic_write",
    "check_writable",
    "counted",
    "height_bytes",
    "input_samples",
    "kernels",
    "label_samples",
    "located",
    "lower_bound_bytes",
    "misspelt_methods",
    "output_shapes",
    "per_port",
    "place_of",
    "plan_summary",
    "plan_tables",
    "set_place",
    "size_text",
    "suggestion",
    "validate_layout",
    "walk_shapes",
]


def native_type(library: str | os.PathLike[str], name: str) -> type[Layer]:
    """The class of a layer or loss in a library that is built against nntrainer_plugin.h.

    The file's suffix may be left out, since a build chooses it. For a package's entry point:

    class Scale(nn.native_type(Path(__file__).with_name("libscale"), "scale")):
        examples = (nn.Example(input_shape="2:3:4"),)
    """
    from nntrainer_core.app_context.native import library_types

    types = library_types(Path(library))
    if name.lower() not in types:
        raise Error(f"the library {library} has no type '{name}'. {suggestion(name, types)}")
    return types[name.lower()]


def layer(type_name: str, /, **properties: Any) -> Layer:
    """A layer by the name of its type: `nn.layer("conv2d", filters=6, kernel_size=5)`."""
    return AppContext.default().create(Layer, type_name, **properties)


def backbone(source: str | os.PathLike[str], /, name: str = "backbone", **keys: Any) -> Layer:
    """A pretrained network, for a list of layers: a file, a folder, or a name on the hub.

    Its layers join the model as `name/layer`, frozen unless `trainable=True`. `output_layer` cuts
    it, and `input_shape` fixes the sizes that it leaves free.
    """
    return _Slot(backbone=os.fspath(source), name=name, **keys)


def loss(type_name: str, /, **properties: Any) -> Loss:
    """A loss, for `loss=` or for the list of layers."""
    return AppContext.default().create(Loss, type_name, **properties)


def optimizer(type_name: str, /, **properties: Any) -> Optimizer:
    return AppContext.default().create(Optimizer, type_name, **properties)


def scheduler(type_name: str, /, **properties: Any) -> Scheduler:
    return AppContext.default().create(Scheduler, type_name, **properties)


def callback(type_name: str, /, **properties: Any) -> Callback:
    """A callback for `fit`: `nn.callback("early_stopping", patience=3)`."""
    return AppContext.default().create(Callback, type_name, **properties)


def producer(type_name: str, /, **properties: Any) -> Producer:
    return AppContext.default().create(Producer, type_name, **properties)
