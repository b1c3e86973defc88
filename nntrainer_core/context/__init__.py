"""What a plugin sees: base classes, typed properties, and the contexts of its methods."""

from nntrainer_core.context.arrays import Array, ArrayDict, ArrayTuple, Unavailable
from nntrainer_core.context.batch import (
    Batch,
    first_not_finite,
    input_samples,
    label_samples,
    per_port,
)
from nntrainer_core.context.clock import Clock
from nntrainer_core.context.composite import ComposeContext, Composite, Value, output_shapes
from nntrainer_core.context.contract import (
    Contract,
    Declarations,
    Lifespan,
    Phase,
    Port,
    TensorRequest,
)
from nntrainer_core.context.distribute import folded, row_count, unfolded
from nntrainer_core.context.example import Example
from nntrainer_core.context.export_context import ExportContext
from nntrainer_core.context.init_context import InitContext
from nntrainer_core.context.layer import Layer, Loss, implements
from nntrainer_core.context.names import Connection, layer_name
from nntrainer_core.context.optimizer import (
    Optimizer,
    OptimizerInitContext,
    Scheduler,
    UpdateContext,
)
from nntrainer_core.context.plugin import (
    API_VERSION,
    Configurable,
    Plugin,
    calling,
    misspelt_methods,
    place_of,
    set_place,
)
from nntrainer_core.context.producer import DataContext, Producer
from nntrainer_core.context.properties import Property, prop
from nntrainer_core.context.randomness import random_key
from nntrainer_core.context.run_context import RunContext

__all__ = [
    "API_VERSION",
    "Array",
    "ArrayDict",
    "ArrayTuple",
    "Batch",
    "Clock",
    "ComposeContext",
    "Composite",
    "Configurable",
    "Connection",
    "Contract",
    "DataContext",
    "Declarations",
    "Example",
    "ExportContext",
    "InitContext",
    "Layer",
    "Lifespan",
    "Loss",
    "Optimizer",
    "OptimizerInitContext",
    "Phase",
    "Plugin",
    "Port",
    "Producer",
    "Property",
    "RunContext",
    "Scheduler",
    "TensorRequest",
    "Unavailable",
    "UpdateContext",
    "Value",
    "calling",
    "first_not_finite",
    "folded",
    "implements",
    "input_samples",
    "label_samples",
    "layer_name",
    "misspelt_methods",
    "output_shapes",
    "per_port",
    "place_of",
    "prop",
    "random_key",
    "row_count",
    "set_place",
    "unfolded",
]
