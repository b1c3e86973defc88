"""A backbone's place in a list of layers, and the layers that take that place."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Array, Connection, Layer, layer_name, place_of, prop, set_place
from nntrainer_core.errors import Error, Place, located, suggestion
from nntrainer_core.graph import Settings
from nntrainer_core.model.fronts import Offer, front_of, preprocessing
from nntrainer_core.model.pretrained import Pretrained, read_pretrained
from nntrainer_core.tensor import Shape


class Slot(Layer):
    """Stands for a pretrained network until the model is described. Other keys are its runner's."""

    backbone: str
    trainable: bool = prop(default=False)

    def __init__(self, /, **values: Any) -> None:
        own = self.declared_properties()
        self.runner_keys = {k: v for k, v in values.items() if k.lower() not in own}
        super().__init__(**{k: v for k, v in values.items() if k.lower() in own})

    def validate(self) -> None:
        for key in (key for key in ("shared_from", "distribute") if getattr(self, key)):
            raise Error("a backbone cannot have this key", key=key)

    def source(self, app: AppContext) -> Path:
        """A file or folder beside the model's file or in the working directory, or else a name."""
        given, file = Path(os.path.expanduser(self.backbone)), (place_of(self) or Place()).file
        folders = [*([Path(file).resolve().parent] if file else []), app.working_directory]
        return next((f / given for f in folders if os.path.exists(f / given)), given)


@dataclass
class Spliced:
    layers: list[Layer]
    settings: Settings
    weights: dict[str, Callable[[], Array]] = field(default_factory=dict)


def splice(layers: Sequence[Layer], settings: Settings, app: AppContext) -> Spliced:
    """Put each backbone's layers in its place, as `backbone/layer`."""
    if not any(isinstance(layer, Slot) for layer in layers):
        return Spliced(list(layers), settings)
    result, offers = Spliced([], settings), list[Offer]()
    ends: dict[Connection, Connection] = {}
    entries: dict[str, list[Connection]] = {}

    def moved(sources: Sequence[Connection]) -> list[Connection]:
        return [ends.get(source, source) for source in sources]

    def rewired() -> list[Layer]:
        return [
            layer.with_properties(input_layers=moved(layer.input_layers))
            if not ends.keys().isdisjoint(layer.input_layers)
            else layer
            for layer in result.layers
        ]

    for layer in _wired(layers, settings):
        if not isinstance(layer, Slot):
            result.layers.append(layer)
            continue
        with located(place_of(layer)):
            fronts = []
            with suppress(Error):  # a layer may come later, and the whole plan names any fault
                fronts = [front_of(each, rewired(), app) for each in moved(layer.input_layers)]
            shapes = [front.shape for front in fronts if front] if all(fronts) else []
            network = _read(layer, layer.input_shape or shapes, app)
            inner, outputs = _placed(network, layer)
        name = str(layer.name)
        result.layers += inner
        result.weights |= {f"{name}/{key}": read for key, read in network.weights.items()}
        ends |= {Connection(name, i): output for i, output in enumerate(outputs)}
        entries[name] = [Connection(str(each.name)) for each in inner if not each.input_layers]
        offers.append(Offer(layer, network.settings, layer.input_layers or entries[name]))

    result.layers, changes = rewired(), dict[str, Any]()
    if settings.input_layers:
        inputs = settings.input_layers
        changes["input_layers"] = [e for each in inputs for e in entries.get(each.node) or [each]]
    if settings.label_layers:
        changes["label_layers"] = moved(settings.label_layers)
    settings = settings.with_properties(**changes)
    offers = [replace(offer, sources=moved(offer.sources)) for offer in offers]
    changes = preprocessing(offers, result.layers, settings, app)
    result.settings = settings.with_properties(**changes)
    return result


def _wired(layers: Sequence[Layer], settings: Settings) -> Iterator[Layer]:
    """With `input_layers` wherever a layer reads the one before it."""
    listed = {source.node for source in settings.input_layers}
    for before, layer in zip([None, *layers], layers, strict=False):
        if before and not (layer.input_layers or layer.input_shape or layer.name in listed):
            layer = layer.with_properties(input_layers=[before.name])
        yield layer


def _read(slot: Slot, shapes: Sequence[Shape], app: AppContext) -> Pretrained:
    sizes = {"input_shape": shapes} if shapes else {}
    keys = sizes | slot.runner_keys | {"trainable": slot.trainable}
    try:
        return needed_part(read_pretrained(slot.source(app), app, keys))
    except Error as error:
        if error.key in keys and error.place:  # the line to mend is the model's
            error.place = place_of(slot)
        raise


def needed_part(network: Pretrained) -> Pretrained:
    """Without the layers and weights that its outputs do not need, and with those named."""
    by_name = {layer_name(layer.name): layer for layer in network.layers}
    outputs = [Connection.parse(each) for each in network.outputs or [*by_name][-1:]]
    needed, pending = set[str](), [output.node for output in outputs]
    while pending:
        if (name := pending.pop()) not in by_name:
            hint = suggestion(name, by_name)
            raise Error(f"the network has no layer '{name}'. {hint}", key="output_layer")
        if name not in needed:
            needed.add(name)
            layer = by_name[name]
            pending += [each.node for each in (*layer.input_layers, layer.shared_from) if each]
    weights = {name.lower(): read for name, read in network.weights.items()}
    return replace(
        network,
        layers=[layer for name, layer in by_name.items() if name in needed],
        weights={name: read for name, read in weights.items() if _is_of(name, needed, by_name)},
        outputs=[str(output) for output in outputs],
    )


def _is_of(weight: str, layers: set[str], known: Mapping[str, Layer]) -> bool:
    """A composite's weights lie deeper, under its parts."""
    owner = weight.rpartition("/")[0]
    while owner and owner not in known:
        owner = owner.rpartition("/")[0]
    return owner in layers


def _placed(network: Pretrained, slot: Slot) -> tuple[list[Layer], list[Connection]]:
    """The network's layers and outputs, under the slot's name and with its keys."""

    def full(source: Connection) -> Connection:
        return Connection(f"{slot.name}/{source.node}", source.output)

    outputs = [full(Connection.parse(output)) for output in network.outputs]
    inputs = [layer.name for layer in network.layers if not layer.input_layers]
    if slot.input_layers and len(slot.input_layers) != len(inputs):
        raise Error(
            f"found {len(slot.input_layers)} input(s), but {slot.backbone} takes {len(inputs)}: "
            f"{', '.join(map(str, inputs))}",
            key="input_layers",
        )
    wiring: Mapping[str | None, Connection] = dict(zip(inputs, slot.input_layers, strict=False))
    given = slot.given_properties()
    # A model's outputs are in the order of its layers, so those that nothing reads go last.
    read = {source.node for layer in network.layers for source in layer.input_layers}
    ends = {Connection.parse(each).node: i for i, each in enumerate(network.outputs)}
    ranks: dict[str | None, int] = {name: i for name, i in ends.items() if name not in read}
    placed = []
    for layer in sorted(network.layers, key=lambda layer: ranks.get(layer.name, -1)):
        name = layer_name(f"{slot.name}/{layer.name}")
        keys: dict[str, Any] = {"name": name}
        if layer.input_layers or wiring:
            keys["input_layers"] = [*map(full, layer.input_layers)] or [wiring[layer.name]]
        if layer.shared_from:
            keys["shared_from"] = full(layer.shared_from)
        if not slot.trainable:
            keys["trainable"] = False
        if slot.clip_grad_by_norm:
            keys["clip_grad_by_norm"] = slot.clip_grad_by_norm
        for key in given.keys() & {"activation", "flatten"} if name == outputs[0].node else ():
            if key == "activation" and layer.activation:
                raise Error("the backbone ends in one already: add a layer for another", key=key)
            keys[key] = given[key]
        placed.append(own := layer.with_properties(**keys))
        notes = (place_of(layer) or Place()).notes
        set_place(own, replace(place_of(slot) or Place(), section=name, key_lines={}, notes=notes))
    return placed, outputs
