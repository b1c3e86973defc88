"""A model's way to and from files, through the format that the suffix picks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Layer, calling, first_not_finite
from nntrainer_core.errors import Error, Place, located
from nntrainer_core.manager import deferred_interrupts
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.sections import from_sections, overridden, to_sections
from nntrainer_core.model.storage import (
    Format,
    Snapshot,
    atomic_write,
    check_writable,
    format_for,
)


def load(
    path: Path, app: AppContext, overrides: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Runtime:
    with _reading(path, app, "read_description") as reader:
        keywords = dict(keywords)
        for key in reader.declared_properties().keys() & keywords:
            setattr(reader, key, keywords.pop(key))
        reader.overrides.update({key.strip().lower(): value for key, value in overrides.items()})
        sections = reader.read_description(path)
    runtime = Runtime(from_sections(overridden(sections, reader.overrides), app, keywords), app)
    if reader.holds_weights:
        with runtime.entered():
            load_weights(runtime, path, progress=True)
    return runtime


def load_weights(runtime: Runtime, path: Path, *, progress: bool) -> None:
    into = _snapshot(runtime)
    with deferred_interrupts():
        with _reading(path, runtime.app, "read_weights") as reader:
            stored = reader.read_weights(
                path, into if progress else replace(into, optimizer_state={})
            )
        if progress and stored is not None:
            runtime.restore(stored)
        runtime.holds_half_a_step = False


def save(runtime: Runtime, path: Path) -> None:
    with located(Place(file=str(path))):
        writer = format_for(path, runtime.app)
    description, snapshot = runtime.description, Snapshot((), {}, None, {}, runtime.progress)
    if writer.holds_weights:
        _check_sound(runtime, path)
        snapshot = _snapshot(runtime)
        # A copy must not write over the run that it came from, nor bring one machine's cores along.
        settings, changes = description.settings, {"threads": None}
        if settings.save_path is None or settings.save_path.resolve() != path.resolve():
            changes |= {"save_path": None, "save_best_path": None}
        description = replace(description, settings=settings.with_properties(**changes))
    sections = to_sections(description, runtime.app, path.resolve().parent)
    snapshot = replace(snapshot, sections=sections)
    with atomic_write(path) as file, located(Place(file=str(path))):
        writer.write(file, snapshot)


def check_can_save(runtime: Runtime, path: Path) -> None:
    if not format_for(path, runtime.app).holds_weights:
        raise Error(f"{path.name} would hold no weights. Save to a .safetensors file.")
    check_writable(path)
    to_sections(runtime.description, runtime.app, path.parent)


def _check_sound(runtime: Runtime, path: Path) -> None:
    """A ruined model must not take the place of a good file."""
    if runtime.holds_half_a_step:
        raise Error(
            f"{path} was not written: a step failed between its updates, so the model holds "
            "half of it. Load weights into the model first."
        )
    arena = runtime.arena
    for weight in arena.plan.weights:
        if first_not_finite(arena.stored(weight)) is not None:
            raise Error(
                f"{path} was not written: '{weight.name}' holds NaN or infinity. Load weights "
                "into the model, and lower the learning rate."
            )


def _snapshot(runtime: Runtime) -> Snapshot:
    arena, optimizer = runtime.training_arena, runtime.description.optimizer
    users: dict[str, list[Layer]] = {}
    network = arena.plan.routes["predict"].network
    for node in (network.unfused or network).nodes.values():
        for request in node.contract.weights.values():
            users.setdefault(request.tensor.name, []).append(node.layer)
    return Snapshot(
        sections=(),
        weights={weight.name: arena.logical(weight) for weight in arena.plan.weights},
        optimizer=runtime.app.name_of(type(optimizer)).rpartition(":")[2] if optimizer else None,
        optimizer_state={
            weight.name: {key: arena.logical(state) for key, state in final.requests.states.items()}
            for weight, final in arena.plan.optimizers.items()
        },
        progress=runtime.progress,
        users=users,
    )


@contextmanager
def _reading(path: Path, app: AppContext, method: str) -> Iterator[Format]:
    with located(Place(file=str(path))):
        reader = format_for(path, app)
        with calling(reader, method):
            try:
                yield reader
            except OSError as error:
                raise Error(f"cannot be read: {error.strerror or error}") from None
