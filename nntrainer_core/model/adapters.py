"""Adapters: what a model has trained, kept apart from the frozen base that it needs."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nntrainer_core.app_context import AppContext
from nntrainer_core.errors import Error, Place, located
from nntrainer_core.graph import Description
from nntrainer_core.manager.indirect import narrowed
from nntrainer_core.manager.pieces import array_pieces, copy_in_pieces
from nntrainer_core.model import files
from nntrainer_core.model.learning import LEARNT_KEYS, given_keys
from nntrainer_core.model.pretrained import read_pretrained, split_runner_keys
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.storage import Format, Progress, Snapshot, format_for
from nntrainer_core.model.weights import Weights


def base_hash(runtime: Runtime, held: Collection[str]) -> str:
    """SHA-256 of the weights that are not `held`: names, shapes, and values rounded to bfloat16.

    With that rounding a base is the same one whether or not the model stores it in 16 bits.
    """
    digest, arena = hashlib.sha256(), runtime.arena
    for weight in sorted(arena.plan.weights, key=lambda each: each.name):
        if weight.name not in held:
            digest.update(f"{weight.name} {','.join(map(str, weight.shape))}\n".encode())
            for piece in array_pieces(arena.source(weight)):
                digest.update(narrowed(np.ascontiguousarray(piece)).astype("<u2").data)
    return digest.hexdigest()


def save(runtime: Runtime, path: Path) -> None:
    with located(Place(file=str(path))):
        if type(format_for(path, runtime.app)).read_base is Format.read_base:
            raise Error(
                f"a {path.suffix} file cannot hold an adapter. Save to a .safetensors file."
            )
        held = runtime.provenance.apart_from_base(runtime.plan) | files.added_by_keys(runtime)
        if len(held) in (0, len(runtime.plan.weights)):
            why = "none is frozen" if held else "none trains"
            if len(runtime.plan.trainable) < len(held):
                why = "all have changed since they were last in a file"
            raise Error(
                "an adapter holds the weights that train, beside a base of frozen ones, but here "
                f"{why}. Save the whole model."
            )

    def alone(whole: Snapshot) -> Snapshot:
        weights = {name: values for name, values in whole.weights.items() if name in held}
        return Snapshot((), weights, None, {}, Progress(), whole.users, base_hash(runtime, held))

    files.save(runtime, path, alone)


def check_base(runtime: Runtime, path: Path, wanted: str, base: str = "this model's") -> None:
    """Refuse an adapter unless the model has room for all of it, and the rest is its base."""
    with files.reading(path, runtime.app, "list_weights") as reader:
        held = reader.list_weights(path) or {}
        shapes = {weight.name: weight.shape for weight in runtime.plan.weights}
        for name, (_, shape) in held.items():
            if shapes.get(name) != shape:
                raise Error(
                    f"the adapter holds '{name}' {shape}, and the model has no such weight. To "
                    "make its own model, give it as adapter= (--adapter) in loading its base."
                )
        if (found := base_hash(runtime, held)) != wanted:
            raise Error(
                f"the adapter is for another base: it needs frozen weights with the hash "
                f"{wanted[:12]}, but {base} have {found[:12]}"
            )


def check_keys(runtime: Runtime, path: Path) -> None:
    """A plugin's keys may say what its weights mean, as a scale does. Patterns say only where."""
    sections = files.described_in(path, runtime.app)
    stored = next((each.values for each in sections if each.name == "model"), {})
    with located(Place(file=str(path))):
        for own in runtime.description.model_keys.values():
            declared = own.declared_properties()
            given = {key: value for key, value in stored.items() if key in declared}
            theirs = type(own)(**given) if given else own
            for key in declared:
                found, needed = getattr(own, key), getattr(theirs, key)
                if found != needed and not isinstance(found, tuple):
                    raise Error(
                        f"the adapter has {key} = {needed}, but the model has {found}. To make "
                        "its own model, give it as adapter= (--adapter) in loading its base."
                    )


def load(
    base: Path,
    path: Path,
    app: AppContext,
    overrides: Mapping[str, Any],
    keywords: Mapping[str, Any],
) -> Runtime:
    """The model that the adapter describes, with its other weights from `base`."""
    with files.reading(path, app, "read_base") as reader:
        if (wanted := reader.read_base(path)) is None:
            raise Error("it is not an adapter, since it names no base. Load it as the model.")
        held = reader.list_weights(path) or {}
    if runner := files.runner_for(base, app):
        runner_keys, overrides, keywords = split_runner_keys(runner, app, overrides, keywords)
    runtime = Runtime(files.description_in(path, app, overrides, keywords)[0], app)
    with runtime.entered():
        needed = {w.name: w.shape for w in runtime.plan.weights if w.name not in held}
        finder = _Finder(needed, base, path)
        if runner:
            keys = {"head": True, "input_shape": _entry_shapes(runtime.description)} | runner_keys
            weights = read_pretrained(base, app, {k: v for k, v in keys.items() if v != []}).weights
            finder.copy_from(weights, runtime)
        elif format_for(base, app).holds_weights:
            finder.read_into(runtime)
        else:  # its backbones bring weights, and the seed gives the others
            described = files.load(base, app, {}, {"optimizer": None, "batch_size": 1})
            drawn = Weights(described)
            readers = {name: partial(drawn.__getitem__, name) for name in drawn}
            brought = {name: described.first_weights.get(name.lower()) for name in drawn}
            finder.copy_from({name: brought[name] or readers[name] for name in drawn}, runtime)
        check_base(runtime, path, wanted, f"those of {base}")
        files.load_weights(runtime, path, progress=False, base_is_checked=True)
        runtime.learnt = LEARNT_KEYS.keys() - given_keys(overrides, keywords)
    return runtime


def merged(runtime: Runtime) -> Runtime:
    """A new model with no adapters, whose plugins have added them to its weights."""
    weights, old = Weights(runtime), runtime.description
    # Rounding the merged weights to 16 bits would lose much of a small change.
    narrow = [each for each in old.settings.bfloat16 if each != "frozen_weights"]
    chosen = {"freeze": (), "train_only": (), "rate_factors": None, "bfloat16": narrow}
    description = replace(
        old,
        settings=old.settings.with_properties(save_path=None, save_best_path=None, **chosen),
        first_weights={name.lower(): partial(weights.__getitem__, name) for name in weights},
    )
    network = runtime.plan.routes["predict"].network
    for merge in runtime.app.hooks.hook.adapter_merge():
        description = merge(description, (network.unfused or network).graph)
    plain = Runtime(description, runtime.app)
    plain.learnt, plain.holds_half_a_step = set(runtime.learnt), runtime.holds_half_a_step
    _ = plain.arena  # the weights are copied now, before the first model trains on
    return plain


def _entry_shapes(description: Description) -> list[Any]:
    """The input shapes that the pretrained network was read with. A backbone keeps its own."""
    entries = [layer for layer in description.layers if layer.input_shape]
    inner = [layer for layer in entries if "/" in str(layer.name)]
    return [shape for layer in inner or entries for shape in layer.input_shape]


class _Finder:
    """Finds the model's frozen weights in a base, where they may lack their backbone's name."""

    def __init__(self, needed: Mapping[str, tuple[int, ...]], base: Path, adapter: Path) -> None:
        self._needed, self._base, self._place = needed, base, Place(file=str(adapter))

    def copy_from(self, readers: Mapping[str, Any], runtime: Runtime) -> None:
        for name, theirs in self._names(readers).items():
            values = readers[theirs]()
            self._check_shape(name, values.shape)
            target = runtime.arena.target(runtime.plan.weights_by_name[name.lower()])
            copy_in_pieces(values.astype(np.float32, copy=False), target)

    def read_into(self, runtime: Runtime) -> None:
        with files.reading(self._base, runtime.app, "read_weights") as reader:
            if (listing := reader.list_weights(self._base)) is None:
                raise Error(
                    "it has no names, which a base needs. Give it names first: "
                    f"nntrainer convert ORIGINAL.ini named.safetensors --weights {self._base.name}"
                )
            names, by_name = self._names(listing), runtime.plan.weights_by_name
            for name, theirs in names.items():
                self._check_shape(name, listing[theirs][1])
            pending = list(names.items())
            while pending:  # again for a base that the model holds twice
                turn = {theirs: name for name, theirs in pending}
                into = {k: runtime.arena.target(by_name[name.lower()]) for k, name in turn.items()}
                reader.read_weights(self._base, Snapshot((), into, None, {}, Progress()))
                pending = [(name, theirs) for name, theirs in pending if turn[theirs] != name]

    def _names(self, offered: Iterable[str]) -> dict[str, str]:
        spelt, names = {name.lower(): name for name in offered}, {}
        for name in self._needed:
            end = name.lower()
            while end and end not in spelt:
                end = end.partition("/")[2]
            if not end:
                raise self._other_base(f"it needs '{name}', which {self._base} has not")
            names[name] = spelt[end]
        return names

    def _check_shape(self, name: str, found: tuple[int, ...]) -> None:
        if found != self._needed[name]:
            raise self._other_base(
                f"it needs '{name}' of {self._needed[name]}, but {self._base} has {found}"
            )

    def _other_base(self, why: str) -> Error:
        return Error(f"the adapter is for another base: {why}", place=self._place)
