"""The user's own description of a model. Passes never change it, and it is what gets saved."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from nntrainer_core import kernels
from nntrainer_core.context import (
    Array,
    Configurable,
    Connection,
    Layer,
    Loss,
    Optimizer,
    Plugin,
    Producer,
    Scheduler,
    prop,
)
from nntrainer_core.graph.budget import Budget
from nntrainer_core.graph.graph import Graph
from nntrainer_core.graph.learnt import Names, Notes, Scaling
from nntrainer_core.graph.patterns import Factors, Patterns

DATA_SETS = ("train_set", "valid_set", "test_set")
RESERVED_NAMES = ("model", "optimizer", "learningratescheduler", "dataset", *DATA_SETS)


class Settings(Configurable):
    """The keys of `[Model]`, which are also keywords of `nn.Model` and `nn.Model.load`."""

    batch_size: int = prop(default=32, at_least=1, help="Samples in a step.")
    epochs: int | None = prop(
        default=None, at_least=1, help="The total to train to. Unset, each fit does one more."
    )
    seed: int = prop(default=0, at_least=0, help="For initial weights, shuffling and dropout.")
    threads: int | None = prop(
        default=None,
        at_least=1,
        at_most=kernels.MAX_THREADS,
        help="By default, the cores that the process may use.",
    )
    planner: str = prop(default="packed", help="The plugin that lays out the arena.")
    fuse: bool = prop(
        default=True,
        help="Let neighbouring layers share a pass over memory. Only rounding differs.",
    )
    memory_budget: Budget | None = prop(
        default=None, help="The most that the arena may take, such as 64MiB, or min."
    )
    swap_dir: Path | None = prop(default=None, help="A folder in which a budget may swap.")
    micro_batch: bool = prop(
        default=True, help="Whether a budget may cut up the batch, which changes the rounding."
    )
    cache_features: bool = prop(
        default=True, help="Keep what frozen first layers make of each sample, for later epochs."
    )
    bfloat16: tuple[Literal["activations", "frozen_weights", "none"], ...] = prop(
        default=(), help="What to store in 16 bits. It changes the results, so no budget sets it."
    )
    input_layers: tuple[Connection, ...] = prop(default=(), help="The order of the inputs.")
    label_layers: tuple[Connection, ...] = prop(
        default=(), help="The order of the labels, and of the outputs."
    )
    clip_grad_by_norm: float | None = prop(
        default=None, at_least=0, help="Takes the place of every layer's own."
    )
    accumulate_steps: int = prop(
        default=1, at_least=1, help="Update once for this many batches, as if they were one."
    )
    dynamic_threshold: float | None = prop(
        default=None,
        at_least=1e-7,
        help="Skip, at random, updates that would change a layer by less than this share.",
    )
    dynamic_mode: Literal["derivative", "gradient"] = prop(
        default="derivative", help="Estimate that share before the gradient, or take it from it."
    )
    dynamic_reduction: Literal["norm", "max"] = prop(
        default="norm", help="Measure tensors by their root mean square, or their largest value."
    )
    dynamic_warmup: int = prop(default=1, at_least=0, help="The first updates are never skipped.")
    class_names: Names | None = prop(
        default=None, help="Of the first output, in order. By default the training set's."
    )
    input_scaling: Scaling | None = prop(
        default=None, help="Each input's mean and std, as JSON. Learnt from the training set."
    )
    data_notes: Notes | None = prop(
        default=None, help="What the training set's producer needs to read more data, as JSON."
    )
    drop_last: bool = prop(
        default=False, help="Leave out an epoch's last, smaller batch, as NNTrainer does."
    )
    train_only: Patterns = prop(
        default=Patterns(), help="The layers and weights that train. All others are frozen."
    )
    freeze: Patterns = prop(
        default=Patterns(),
        help="Layers and weights to freeze, or after a ! to unfreeze. The last match counts.",
    )
    rate_factors: Factors | None = prop(
        default=None, help="Of the learning rate, as in backbone: 0.1. The last match counts."
    )
    validation_split: float = prop(
        default=0.0,
        at_least=0,
        below=1,
        help="The share of the training set that is held out, by the seed, for validation.",
    )
    save_path: Path | None = prop(
        default=None, help="Written after each epoch, and when a run is stopped."
    )
    save_steps: int | None = prop(
        default=None, at_least=1, help="Write save_path after every so many steps as well."
    )
    save_best_path: Path | None = prop(
        default=None, help="Written after each epoch whose validation is the best so far."
    )
    continue_train: bool = prop(
        default=False,
        help="`nntrainer train --weights FILE` takes its optimizer state and counters too.",
    )


class ModelKeys(Plugin):
    """Further keys of `[Model]`, and what they do to the graph.

    The properties of the type `name` are called `name` or `name_...`. Only a model that gives one
    of them imports the class, and then has an instance in `description.model_keys[name]`.
    """

    plugin_kind: ClassVar[str] = "model_keys"
    plugin_group: ClassVar[str] = "nntrainer.model_keys"

    # The place of `rewrite` among the passes: after composites are expanded, before the losses.
    order: ClassVar[int] = 450

    def rewrite(self, graph: Graph, description: "Description") -> Graph:
        return graph


@dataclass(frozen=True)
class Description:
    """Every layer has its name. `loss` is for the outputs that have no loss layer of their own."""

    layers: tuple[Layer, ...]
    loss: Loss | str | None
    optimizer: Optimizer | None
    scheduler: Scheduler | None
    settings: Settings
    data_sets: Mapping[str, Producer]
    queued_batches: int = 0  # the most that a producer passed to `fit` has asked to read ahead
    # What a pretrained network brings, by name. A model keeps it only until it has an arena.
    first_weights: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    model_keys: Mapping[str, ModelKeys] = field(default_factory=dict)
