"""What lies between a model's inputs and a backbone, and so where its preprocessing belongs."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Connection, Layer, place_of
from nntrainer_core.errors import Error, located
from nntrainer_core.graph import Description, Settings
from nntrainer_core.model.compiling import compile_plan
from nntrainer_core.tensor import Shape


@dataclass(frozen=True)
class Front:
    """`origin` is the model's input that arrives unchanged in inference, if one does."""

    shape: Shape
    origin: Connection | None


@dataclass(frozen=True)
class Offer:
    """A backbone's `settings`, and what each of its inputs reads."""

    backbone: Layer
    settings: Mapping[str, Any]
    sources: Sequence[Connection]


def front_of(source: Connection, layers: Sequence[Layer], app: AppContext) -> Front | None:
    """From a plan of the layers up to `source`. None if there is no such output."""
    by_name = {layer.name: layer for layer in layers}
    needed, pending = set[str](), [source.node]
    while pending:
        if (name := pending.pop()) in by_name and name not in needed:
            needed.add(name)
            pending += [each.node for each in by_name[name].input_layers]
    if source.node not in needed:
        return None
    # Whose weights a layer uses changes neither its shape nor whether it is a view.
    own = tuple(each.with_properties(shared_from=None) for each in layers if each.name in needed)
    with warnings.catch_warnings(action="ignore"):  # the whole plan gives them
        settings = Settings(batch_size=1, threads=1, fuse=False)
        plan = compile_plan(Description(own, None, None, None, settings, {}), app)
    if source.output >= len(plan.ports.outputs):
        return None
    shape, nodes = plan.ports.outputs[source.output].shape, plan.routes["predict"].network.nodes
    if not all(node.contract.declarations.view for node in nodes.values()):
        return Front(shape, None)
    while reads := by_name[source.node].input_layers:
        source = reads[min(source.output, len(reads) - 1)]
    return Front(shape, source)


def preprocessing(
    offers: Sequence[Offer], layers: Sequence[Layer], settings: Settings, app: AppContext
) -> dict[str, Any]:
    """The keys of [Model] that the backbones bring. What the user gave stays."""
    changes: dict[str, Any] = {}
    notes: dict[str, Any] = {}
    for offer in offers:
        for key, note in (offer.settings.get("data_notes") or {}).items():
            if key not in (settings.data_notes or {}) and notes.setdefault(key, note) != note:
                warnings.warn(
                    f"[{offer.backbone.name}] reads {key} otherwise than an earlier backbone, "
                    "but the model has one way for both, which is the earlier one's",
                    stacklevel=1,
                )
    if notes:
        changes["data_notes"] = notes | (settings.data_notes or {})
    if settings.input_scaling is None and any(o.settings.get("input_scaling") for o in offers):
        scaling: dict[Connection, Any] = dict.fromkeys(_inputs(layers, settings))
        for offer in offers:
            with located(place_of(offer.backbone)):
                _scale(scaling, offer, layers, app)
        if any(each is not None for each in scaling.values()):
            changes["input_scaling"] = [each or {} for each in scaling.values()]
    return changes


def _inputs(layers: Sequence[Layer], settings: Settings) -> list[Connection]:
    counts = {str(each.name): len(each.input_shape) for each in layers if not each.input_layers}
    order = dict.fromkeys([*(each.node for each in settings.input_layers), *counts])
    return [Connection(name, i) for name in order for i in range(counts.get(name, 0))]


def _scale(
    scaling: dict[Connection, Any], offer: Offer, layers: Sequence[Layer], app: AppContext
) -> None:
    """Scaling is applied where data enters, so it is right only if the data arrives unchanged."""
    entries = offer.settings.get("input_scaling") or [{}] * len(offer.sources)
    for source, entry in zip(offer.sources, entries, strict=False):
        origin: Connection | None = source
        if offer.backbone.input_layers:
            if (front := front_of(source, layers, app)) is None:
                continue
            origin = front.origin
        needs, held = _statistics(entry), scaling.get(origin) if origin else None
        if origin is None and needs:
            cause = f"'{source.node}' changes the data on its way here"
        elif held is not None and _statistics(held) != needs:
            cause = "another backbone needs the same input scaled otherwise"
        else:
            if origin in scaling:
                scaling[origin] = held or entry
            continue
        raise Error(
            f"it needs its input scaled by {str(needs or 'nothing')[:200]}, which the model does "
            f"where data enters, but {cause}. Give the model's input_scaling yourself: an entry "
            "for each input, such as [{}] if your own layers do the scaling."
        )


def _statistics(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key != "pixels"}
