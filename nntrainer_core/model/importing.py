"""A pretrained network as a whole model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Connection, place_of
from nntrainer_core.errors import Place
from nntrainer_core.graph import Settings
from nntrainer_core.model.describing import describe
from nntrainer_core.model.learning import forget_skipped, given_keys
from nntrainer_core.model.matching import Listing, match
from nntrainer_core.model.pretrained import Backbone, read_pretrained, split_runner_keys
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.sections import from_sections, overridden, to_sections
from nntrainer_core.model.splicing import needed_part


def load_pretrained(
    path: Path,
    runner: str,
    app: AppContext,
    overrides: Mapping[str, Any],
    keywords: Mapping[str, Any],
    skip: Sequence[str],
) -> Runtime:
    own, overrides, keywords = split_runner_keys(runner, app, overrides, keywords)
    keys = {"head": True, "trainable": True} | own
    network = needed_part(read_pretrained(path, app, keys))
    settings = Settings(**network.settings)
    if len(network.outputs) > 1:
        settings.label_layers = tuple(map(Connection.parse, network.outputs))
    layers = network.layers
    if not Backbone(trainable=keys["trainable"]).trainable:
        layers = [layer.with_properties(trainable=False) for layer in layers]
    plain = describe(app, layers, None, None, None, settings, {})
    notes = {layer.name: (place_of(layer) or Place()).notes for layer in plain.layers}
    sections = [
        replace(section, place=Place(section.name, str(path), notes=notes.get(section.name, {})))
        for section in to_sections(plain, app, app.working_directory)
    ]
    description = from_sections(overridden(sections, overrides), app, keywords)
    listing: Listing = dict.fromkeys(network.weights, ("float32", ()))
    loaded = match(listing, listing, skip).loaded
    weights = {name: network.weights[name] for name in loaded}
    runtime = Runtime(replace(description, first_weights=weights), app)
    given = given_keys(overrides, keywords)
    runtime.learnt = {"class_names"} - given  # they go with the head, if other weights replace it
    if skip:
        own_case = [
            weight.name for weight in runtime.plan.weights if weight.name.lower() in weights
        ]
        forget_skipped(runtime, own_case, {*given, "data_notes"})  # no data could teach a tokenizer
    return runtime
