"""Trained networks from other tools, and the two kinds of plugin that read them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Array, Layer, Plugin, calling, prop
from nntrainer_core.errors import Error, Place, located
from nntrainer_core.tensor import Shape

_BY_NAME = "hub"  # the runner for a folder, and for a name such as owner/model


@dataclass(frozen=True)
class Pretrained:
    """A trained network as ordinary layers.

    Every layer has a name, and follows those that its `input_layers` name. Data enters at those
    that have none. `weights` has, for each "layer/weight", a function that reads it in its logical
    shape; they are called one at a time when the arena is made, and then dropped. `outputs` are by
    default the last layer, and layers that they do not need are left out. `settings` are keys of
    `[Model]` that belong with the weights: `input_scaling`, `data_notes` and `class_names`.
    """

    layers: Sequence[Layer]
    weights: Mapping[str, Callable[[], Array]]
    outputs: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)


class _Reader(Plugin):
    input_shape: tuple[Shape, ...] = prop(
        default=(), help="Each input's shape for one sample, where the source leaves sizes free."
    )
    output_layer: str | None = prop(default=None, help="The node to cut the network after.")
    head: bool = prop(
        default=False,
        help="Keep the classifier, where the source says which part that is. A network that is "
        "loaded as a whole model has it.",
    )

    trainable: bool = prop(
        default=False, help="Whether it may be trained. A whole model may, unless this is false."
    )

    _app: AppContext | None = None

    @property
    def app(self) -> AppContext:
        """The registry of the model that is being made."""
        return self._app or AppContext.default()

    @app.setter
    def app(self, app: AppContext) -> None:
        self._app = app


class Backbone(_Reader):
    """A runner: it reads one kind of file. Its name is the suffix, without the dot."""

    plugin_kind: ClassVar[str] = "backbone"
    plugin_group: ClassVar[str] = "nntrainer.backbones"

    def read(self, source: Path) -> Pretrained:
        raise NotImplementedError


class Architecture(_Reader):
    """Builds one family of networks from a folder with a `config.json` and its weights.

    Its name is the config's `model_type`, or what timm's `architecture` has before a digit or `_`.
    """

    plugin_kind: ClassVar[str] = "architecture"
    plugin_group: ClassVar[str] = "nntrainer.architectures"
    # What to download beside the config. A model may lack any of them.
    files: ClassVar[Sequence[str]] = ("model.safetensors",)

    def read(self, folder: Path, config: Mapping[str, Any]) -> Pretrained:
        raise NotImplementedError


def runner_name(source: Path, app: AppContext) -> str | None:
    """The runner that would read `source`, if one is installed."""
    suffix = source.suffix.lower().removeprefix(".")
    if os.path.isdir(source):
        return _BY_NAME
    if suffix in _suffixes(app):
        return suffix
    is_name = re.fullmatch(r"\w[\w.\-]*/\w[\w.\-]*", str(source))
    return _BY_NAME if is_name and not os.path.lexists(source) else None


def split_runner_keys(
    runner: str, app: AppContext, overrides: Mapping[str, Any], keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The runner's own keys, and the overrides and the keywords that are left for the model.

    The command line has no keywords, and reaches those keys as `--set backbone.KEY=VALUE`.
    """
    left, keywords = {}, dict(keywords)
    for target, value in overrides.items():
        section, _, key = target.strip().lower().rpartition(".")
        if section == "backbone":
            keywords[key] = value
        else:
            left[target] = value
    own = app.find(Backbone, runner).declared_properties().keys() & keywords
    return {key: keywords.pop(key) for key in own}, left, keywords


def read_pretrained(source: Path, app: AppContext, keys: Mapping[str, Any]) -> Pretrained:
    """`keys` are the runner's properties."""
    if (name := runner_name(source, app)) is None:
        found = f"the suffix '{source.suffix}'" if source.suffix else "no suffix"
        raise Error(
            f"{source} has {found}, and the runners installed read "
            f".{', .'.join(_suffixes(app))}, a folder, or a name such as owner/model"
        )
    runner = app.create(Backbone, name, **keys)
    runner.app = app
    with app.naming_sources(), located(Place(file=str(source))), calling(runner, "read"):
        if name != _BY_NAME and not os.path.isfile(source):
            raise Error("there is no such file")
        try:
            return runner.read(source)
        except OSError as error:
            raise Error(f"cannot be read: {error.strerror or error}") from None


def _suffixes(app: AppContext) -> list[str]:
    return sorted({provider.name for provider in app.providers(Backbone.plugin_group)} - {_BY_NAME})
