"""A model's way to and from files, through the format that the suffix picks."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Layer, calling, first_not_finite
from nntrainer_core.errors import Error, Place, located
from nntrainer_core.graph import Description
from nntrainer_core.manager import deferred_interrupts
from nntrainer_core.manager.indirect import is_narrow
from nntrainer_core.manager.pieces import array_pieces
from nntrainer_core.model.compiling import rewritten_graph
from nntrainer_core.model.learning import forget_skipped, given_keys, known_to_model, take_over
from nntrainer_core.model.matching import LoadReport, match, refuse_misfits
from nntrainer_core.model.pretrained import runner_name
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.sections import Section, from_sections, overridden, to_sections
from nntrainer_core.model.storage import (
    Format,
    Snapshot,
    atomic_write,
    check_writable,
    format_for,
)


def load(
    path: Path,
    app: AppContext,
    overrides: Mapping[str, Any],
    keywords: Mapping[str, Any],
    skip: Sequence[str] = (),
) -> Runtime:
    if runner := runner_for(path, app):
        from nntrainer_core.model.importing import load_pretrained

        return load_pretrained(path, runner, app, overrides, keywords, skip)
    with reading(path, app, "read_base") as reader:
        if reader.read_base(path):
            raise Error(
                "it is an adapter, which holds only what was trained. Load its base, and give this "
                "file as adapter= (--adapter)."
            )
    description, reader = description_in(path, app, overrides, keywords)
    runtime = Runtime(description, app)
    if reader.holds_weights:
        with runtime.entered():
            report = load_weights(runtime, path, progress=not skip, skip=skip, partial=None)
            forget_skipped(runtime, report.loaded, given_keys(overrides, keywords))
            runtime.provenance.note_changed(
                {w.name for w in runtime.plan.weights} - {*report.loaded}
            )
    elif skip:
        raise Error("it holds no weights, so there are none to skip", place=Place(file=str(path)))
    return runtime


def description_in(
    path: Path, app: AppContext, overrides: Mapping[str, Any], keywords: Mapping[str, Any]
) -> tuple[Description, Format]:
    with reading(path, app, "read_description") as reader:
        keywords = dict(keywords)
        for key in reader.declared_properties().keys() & keywords:
            setattr(reader, key, keywords.pop(key))
        reader.overrides.update({key.strip().lower(): value for key, value in overrides.items()})
        sections = reader.read_description(path)
    return from_sections(overridden(sections, reader.overrides), app, keywords), reader


def runner_for(path: Path, app: AppContext) -> str | None:
    """The runner that reads the file as a model. A format that describes models comes first."""
    runner = runner_name(path, app)
    with suppress(Error):
        if runner and _describes(format_for(path, app)):
            return None
    return runner


def load_weights(
    runtime: Runtime,
    path: Path,
    *,
    progress: bool,
    skip: Sequence[str] = (),
    partial: bool | None = None,
    base_is_checked: bool = False,
) -> LoadReport:
    """`partial` is None where the user has no such choice."""
    with reading(path, runtime.app, "read_base") as reader:
        base = reader.read_base(path)
    if base and not base_is_checked:
        from nntrainer_core.model.adapters import check_base, check_keys

        check_base(runtime, path, base)
        check_keys(runtime, path)
    report = _matched(runtime, path, skip, bool(base) or partial)
    if report.missing and partial is None and not base:
        progress = False  # a model with new weights begins a new run
    whole = _snapshot(runtime, loading=True)
    weights = {name: whole.weights[name] for name in report.loaded}
    # The core's own entries start with their weight's name and a colon, or belong to no weight.
    owners = {*weights, ""}
    states = {k: v for k, v in whole.optimizer_state.items() if k.partition(":")[0] in owners}
    into = replace(whole, weights=weights, optimizer_state=states if progress else {})
    with deferred_interrupts():
        with reading(path, runtime.app, "read_weights") as reader:
            stored = reader.read_weights(path, into)
            with suppress(Error):  # a file of weights alone describes no model
                take_over(runtime, reader.read_description(path), report.loaded)
        if progress and stored is not None:
            runtime.restore(stored)
        if len(weights) == len(whole.weights) or (base and not skip):
            runtime.holds_half_a_step = False
        if base:
            runtime.provenance.note_changed(weights)
        elif len(weights) == len(whole.weights):
            runtime.provenance.note_whole_file(runtime.plan)
    return report


def _matched(runtime: Runtime, path: Path, skip: Sequence[str], partial: bool | None) -> LoadReport:
    """From the plan alone, so that a file that does not fit is refused before any allocation."""
    needed = {
        weight.name: ("float32" if is_narrow(weight) else weight.dtype.name, weight.shape)
        for weight in runtime.plan.weights
    }
    with reading(path, runtime.app, "list_weights") as reader:
        stored = reader.list_weights(path)
        if stored is None and reader.holds_weights and (skip or partial):
            raise Error(
                f"a {path.suffix} file has no names, so it loads only whole, into the model that "
                "it was saved from. Give it names first: "
                f"nntrainer convert ORIGINAL.ini named.safetensors --weights {path.name}"
            )
        if stored is None:
            return LoadReport(tuple(needed))
        report = match(needed, stored, skip)
        if not partial:
            added = added_by_keys(runtime) if report.missing else set()
            missing = tuple(name for name in report.missing if name not in added)
            refuse_misfits(replace(report, missing=missing), offer_partial=partial is not None)
        elif needed and not report.loaded:
            lines = "; ".join(str(report).splitlines()[1:])
            raise Error(f"none of its weights fits the model by name and shape. {lines}")
        return report


def added_by_keys(runtime: Runtime) -> set[str]:
    """The weights that plugins' keys of [Model] add. A file from before them may lack these."""
    if not (description := runtime.description).model_keys:
        return set()
    from nntrainer_core.manager.choosing import Names

    graph = rewritten_graph(replace(description, model_keys={}), runtime.app)
    plain = {weight.name for _, _, weight in Names(graph, description.settings).uses()}
    return {weight.name for weight in runtime.plan.weights} - plain


def save(
    runtime: Runtime,
    path: Path,
    part: Callable[[Snapshot], Snapshot] | None = None,
    *,
    properties: Mapping[str, Any] | None = None,
) -> None:
    with located(Place(file=str(path))):
        writer = format_for(path, runtime.app, **properties or {})
    if writer.inference_only:
        _export(runtime, path, writer)
        return
    description, snapshot = runtime.description, Snapshot((), {}, None, {}, runtime.progress)
    if writer.holds_weights:
        _check_sound(runtime, path)
        if lost := _left_out(runtime, writer):
            warnings.warn(
                f"{path} has no room for what the model learnt from its data ({', '.join(lost)}). "
                "It gives the same answers only with an INI file that is saved from this model.",
                stacklevel=1,
            )
        snapshot = part(_snapshot(runtime)) if part else _snapshot(runtime)
        # A copy must not write over the run that it came from, nor bring a machine's limits along.
        settings, changes = description.settings, {"threads": None}
        if settings.save_path is None or settings.save_path.resolve() != path.resolve():
            changes |= dict.fromkeys(["save_path", "save_best_path", "memory_budget", "swap_dir"])
        description = replace(description, settings=settings.with_properties(**changes))
    elif runtime.provenance.pretrained:
        warnings.warn(
            f"{path} holds the pretrained layers, but not their weights, so a model that is loaded "
            "from it alone starts from random ones. Save to a .safetensors file.",
            stacklevel=1,
        )
    sections = to_sections(description, runtime.app, path.resolve().parent)
    snapshot = replace(snapshot, sections=sections)
    with atomic_write(path) as file, located(Place(file=str(path))):
        writer.write(file, snapshot)
    if writer.holds_weights and not part:
        runtime.provenance.note_whole_file(runtime.plan)


def _export(runtime: Runtime, path: Path, writer: Format) -> None:
    known_to_model(runtime)  # refuses class names and scaling that do not fit, as predict does
    _check_sound(runtime, path)
    snapshot = replace(_snapshot(runtime), plan=runtime.plan, settings=runtime.description.settings)
    with atomic_write(path) as file, located(Place(file=str(path))):
        writer.write(file, snapshot)


def described_in(path: Path, app: AppContext) -> Sequence[Section]:
    """The file's description, which is empty if its format has none."""
    with reading(path, app, "read_description") as reader:
        return reader.read_description(path) if _describes(reader) else ()


def check_can_save(runtime: Runtime, path: Path) -> None:
    writer, scaling = format_for(path, runtime.app), runtime.description.settings.input_scaling
    if writer.inference_only:
        raise Error(
            f"{path.name} would be an inference model, from which training cannot go on. Save to "
            "a .safetensors file, and convert that afterwards."
        )
    if not writer.holds_weights:
        raise Error(f"{path.name} would hold no weights. Save to a .safetensors file.")
    if scaling and any(scaling.statistics) and "input_scaling" in _left_out(runtime, writer):
        raise Error(
            f"{path.name} would not hold the scaling of the inputs, without which its weights give "
            "wrong answers. Save to a .safetensors file."
        )
    check_writable(path)
    to_sections(runtime.description, runtime.app, path.parent)


def _describes(reader: Format) -> bool:
    return type(reader).read_description is not Format.read_description


def _left_out(runtime: Runtime, writer: Format) -> list[str]:
    """The keys that only the model knows, and that a file of this format would lose."""
    settings = runtime.description.settings
    return [] if _describes(writer) else sorted(k for k in runtime.learnt if getattr(settings, k))


def _check_sound(runtime: Runtime, path: Path) -> None:
    """A ruined model must not take the place of a good file."""
    if runtime.holds_half_a_step:
        raise Error(
            f"{path} was not written: a step failed between its updates, so the model holds "
            "half of it. Load weights into the model first."
        )
    arena = runtime.arena
    for weight in arena.plan.weights:
        pieces = array_pieces(arena.source(weight, logical=False))
        if any(first_not_finite(piece) is not None for piece in pieces):
            raise Error(
                f"{path} was not written: '{weight.name}' holds NaN or infinity. Load weights "
                "into the model, and lower the learning rate."
            )


def _snapshot(runtime: Runtime, *, loading: bool = False) -> Snapshot:
    arena, optimizer = runtime.training_arena, runtime.description.optimizer
    users: dict[str, list[Layer]] = {}
    network = arena.plan.routes["predict"].network
    for node in (network.unfused or network).nodes.values():
        for request in node.contract.weights.values():
            users.setdefault(request.tensor.name, []).append(node.layer)
    own = runtime.provenance.apart_from_base(runtime.plan)
    changed = sorted(own - {*arena.plan.trainable}) if len(own) < len(arena.plan.weights) else []
    values = arena.target if loading else arena.source
    return Snapshot(
        sections=(),
        weights={weight.name: values(weight) for weight in arena.plan.weights},
        optimizer=runtime.app.name_of(type(optimizer)).rpartition(":")[2] if optimizer else None,
        optimizer_state={
            entry: {key: arena.logical(state) for key, state in states.items()}
            for entry, states in arena.plan.training_states.items()
        },
        progress=replace(runtime.progress, changed=tuple(changed)),
        users=users,
        pretrained=runtime.provenance.pretrained,
    )


@contextmanager
def reading(path: Path, app: AppContext, method: str) -> Iterator[Format]:
    with located(Place(file=str(path))):
        reader = format_for(path, app)
        with calling(reader, method):
            try:
                if path.is_fifo() or path.is_char_device():  # to open one may wait for ever
                    raise Error("it is a pipe or a device, but it needs to be a file")
                yield reader
            except OSError as error:
                raise Error(f"cannot be read: {error.strerror or error}") from None
