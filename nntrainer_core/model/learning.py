"""What a model learns about its data: taken from the training set once, and used ever after."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nntrainer_core.context import Array, Batch, DataContext, Port, Producer, calling, place_of
from nntrainer_core.errors import Error, Place, PluginError, located
from nntrainer_core.graph import Settings
from nntrainer_core.graph.learnt import Scaling
from nntrainer_core.manager import Mode
from nntrainer_core.model.reading import has_random_access, spare_batch
from nntrainer_core.model.runtime import Runtime
from nntrainer_core.model.sections import Section

# Each key of [Model] that is learnt, and the place of the weight that it stands or falls with.
# They are in the order in which `learn` sets them, so that a resumed run saves the same bytes.
LEARNT_KEYS = {"class_names": -1, "data_notes": 0, "input_scaling": 0}
_CHUNK_VALUES = 1 << 16

HeldOut = Callable[[Array, int], Array]


def known_to_model(runtime: Runtime) -> dict[str, Any]:
    """The fields of a `DataContext` that hold what was learnt."""
    settings = runtime.description.settings
    check_fit(runtime, settings)
    return {"class_names": settings.class_names, "notes": dict(settings.data_notes or {})}


def learn(
    runtime: Runtime, producer: Producer, ctx: DataContext, held_out: HeldOut | None = None
) -> None:
    """Keep what an open training set offered, wherever the model does not know better.

    `held_out(indices, length)` is true for the samples to leave out of the statistics.
    """
    offered, settings = ctx.offered, runtime.description.settings
    changes: dict[str, Any] = {}
    if offered.class_names and settings.class_names is None:
        changes["class_names"] = offered.class_names
    if offered.notes.keys() - (settings.data_notes or {}).keys():
        changes["data_notes"] = {**offered.notes, **(settings.data_notes or {})}
    if settings.input_scaling is None and (offered.standardize or offered.pixels):
        entries: list[dict[str, Any]] = [{} for _ in ctx.inputs]
        if not runtime.clock.iteration:
            with calling(producer, "read" if has_random_access(producer) else "fill"):
                for i, statistics in _measure(producer, ctx, held_out).items():
                    entries[i] |= statistics
            for i in offered.pixels:
                entries[i]["pixels"] = True
        elif offered.standardize:
            warnings.warn(
                f"{(place_of(producer) or Place()).text('standardize')}: ignored, because the "
                "model has been trained on inputs that were not scaled",
                stacklevel=1,
            )
        changes["input_scaling"] = entries
    if changes:
        with located(place_of(producer)):
            changed = settings.with_properties(**changes)
        check_fit(runtime, changed)
        _keep(runtime, changed)
        runtime.learnt.update(key for key in changes if getattr(settings, key) is None)


def take_over(runtime: Runtime, sections: Sequence[Section], loaded: Collection[str]) -> None:
    """Weights mean nothing without what was learnt beside them, so that comes along from a file.

    What the model had learnt goes with its old weights. What the user gave stays.
    """
    stored = next((section.values for section in sections if section.name == "model"), None)
    if stored is None:
        return
    old = settings = runtime.description.settings
    keys = [k for k in _keys_of(runtime, loaded) if k in runtime.learnt or getattr(old, k) is None]
    for key in keys:
        settings = settings.with_properties(**{key: stored.get(key)})
        if _misfit(runtime, settings):
            settings = settings.with_properties(**{key: None})
    if any(getattr(settings, key) != getattr(old, key) for key in keys):
        _keep(runtime, settings)
    runtime.learnt.update(keys)


def given_keys(overrides: Iterable[str], keywords: Iterable[str]) -> set[str]:
    """The keys of [Model] that the user set in loading, and that so do not count as learnt."""
    return {key.strip().lower().removeprefix("model.") for key in (*keywords, *overrides)}


def forget_skipped(runtime: Runtime, loaded: Collection[str], given: Collection[str]) -> None:
    """For a model made from a checkpoint: a new head learns its own classes, and a new first layer
    its own inputs."""
    runtime.learnt = LEARNT_KEYS.keys() - given
    if stale := runtime.learnt - {*_keys_of(runtime, loaded)}:
        _keep(runtime, runtime.description.settings.with_properties(**dict.fromkeys(stale)))


def scale_inputs(
    runtime: Runtime, scaling: Scaling, arrays: Sequence[Array], samples: int, *, is_new: bool
) -> None:
    """Scale a batch's first `samples` in place. It is the one place where scaling is applied.

    `is_new` is for the first batch from a source, which stands for the others in its range.
    """
    if is_new:
        _check_pixels(runtime, scaling, [array[:samples] for array in arrays])
    for inputs, statistics in zip(arrays, scaling.statistics, strict=True):
        if statistics:
            with np.errstate(over="ignore"):
                inputs[:samples] -= statistics[0]
                inputs[:samples] /= statistics[1]


def scale_lone_batch(runtime: Runtime, arrays: Sequence[Array], samples: int, mode: Mode) -> None:
    """For a batch that no feed has brought. All those of one mode count as one source."""
    if (settings := runtime.description.settings) is not runtime.fitting_settings:
        check_fit(runtime, settings)
    if scaling := settings.input_scaling:
        is_new = runtime.lone_scalings.get(mode) is not scaling
        scale_inputs(runtime, scaling, arrays, samples, is_new=is_new)
        runtime.lone_scalings[mode] = scaling


def _check_pixels(runtime: Runtime, scaling: Scaling, arrays: Sequence[Array]) -> None:
    """Pixels that are scaled twice, or not divided by 255, give answers that only look right."""
    each = zip(runtime.plan.ports.inputs, arrays, scaling.statistics, strict=True)
    for port, inputs, statistics in each:
        if port.pixels and statistics:
            low, high = inputs.min(), inputs.max()
            if low < -0.5 or high > 2:
                warnings.warn(
                    f"'{port.name}' got values from {low:.3g} to {high:.3g}, but it takes pixels "
                    "from 0 to 1, or bytes, and subtracts their mean itself",
                    stacklevel=1,
                )


def _keys_of(runtime: Runtime, loaded: Collection[str]) -> list[str]:
    weights = runtime.plan.weights
    return [key for key, at in LEARNT_KEYS.items() if not weights or weights[at].name in loaded]


def _keep(runtime: Runtime, settings: Settings) -> None:
    description, scaling = replace(runtime.description, settings=settings), settings.input_scaling
    ports = enumerate(runtime.plan.ports.inputs)
    # Nothing else of it reaches the plan, and a new plan moves every weight.
    if any(port.pixels != bool(scaling and scaling.has_pixels(i)) for i, port in ports):
        runtime.change(description, move=True)
    else:
        runtime.description = description


def check_fit(runtime: Runtime, settings: Settings) -> None:
    """Refuse class names or a scaling that are not for the model's ports."""
    if error := _misfit(runtime, settings):
        error.place = place_of(settings)
        raise error
    runtime.fitting_settings = settings


def _misfit(runtime: Runtime, settings: Settings) -> Error | None:
    ports, names, scaling = runtime.plan.ports, settings.class_names, settings.input_scaling
    if names and ports.outputs:
        output = ports.outputs[0]
        if len(names) != (classes := max(output.shape.width, 2)):
            return Error(
                f"found {len(names)} names, but '{output.name}' tells {classes} classes apart",
                key="class_names",
            )
    if scaling and len(scaling) != len(ports.inputs):
        return Error(
            f"it is for {len(scaling)} input(s), but the model has {len(ports.inputs)}",
            key="input_scaling",
        )
    for port, statistics in zip(ports.inputs, scaling.statistics if scaling else (), strict=False):
        if statistics and not _broadcasts(statistics[0], port):
            return Error(
                f"its shape {statistics[0].shape} does not fit '{port.name}' ({port.shape})",
                key="input_scaling",
            )
    return None


def _broadcasts(values: Array, port: Port) -> bool:
    pairs = zip(values.shape[::-1], port.shape.sample[::-1], strict=False)
    return values.ndim <= 3 and all(found in (1, needed) for found, needed in pairs)


class _Moments:
    """Means and deviations of a sample's values, pooled along the axes where `chosen` has length 1.

    Chunks are joined as in Chan, Golub and LeVeque (1979), which keeps the deviation of values that
    are large and close together.
    """

    def __init__(self, chosen: Array) -> None:
        self._chosen = chosen
        self._shape = (1,) * (4 - chosen.ndim) + chosen.shape
        self._axes = tuple(axis for axis, length in enumerate(self._shape) if length == 1)
        self._count = 0
        self._mean, self._squares = np.zeros(self._shape), np.zeros(self._shape)

    def add(self, samples: Array) -> None:
        mean = samples.mean(self._axes, np.float64, keepdims=True)
        count, shift = samples.size // mean.size, mean - self._mean
        share = count / (self._count + count)
        self._squares += np.square(samples - mean).sum(self._axes, keepdims=True)
        self._squares += np.square(shift) * self._count * share
        self._mean += shift * share
        self._count += count

    def result(self) -> dict[str, Any]:
        mean = self._mean.reshape(self._chosen.shape)
        std = np.sqrt(self._squares / max(self._count, 1)).reshape(mean.shape)
        # Dividing a constant column by its rounding error would blow up any other value in it.
        varies = std > np.maximum(np.abs(mean) * 1e-9, 1e-30)
        return {
            "mean": _short(np.where(self._chosen, mean, 0)),
            "std": _short(np.where(self._chosen & varies, std, 1)),
        }


def _short(values: Array) -> Any:
    """As lists, with no more digits than float32 has."""
    return values.astype(np.float32).astype(str).astype(float).tolist()


def _measure(
    producer: Producer, ctx: DataContext, held_out: HeldOut | None
) -> Mapping[int, dict[str, Any]]:
    moments = {}
    for i, chosen in ctx.offered.standardize.items():
        if i not in range(len(ctx.inputs)) or not _broadcasts(chosen, ctx.inputs[i]):
            raise PluginError(f"asked to standardize input {i} by the shape {chosen.shape}")
        moments[i] = _Moments(chosen)
    for batch, count in _batches(producer, ctx, held_out) if moments else ():
        if found := batch.not_finite(count):
            raise Error(f"{found}, so the inputs cannot be standardized")
        for i, each in moments.items():
            each.add(batch.inputs[i][:count])
    return {i: each.result() for i, each in moments.items()}


def _batches(
    producer: Producer, ctx: DataContext, held_out: HeldOut | None
) -> Iterator[tuple[Batch, int]]:
    """An epoch in buffers of its own, whose size is not the model's, so that it changes no bit."""
    size = sum(port.shape.sample_size for port in (*ctx.inputs, *ctx.labels))
    room = max(_CHUNK_VALUES // size, 1)
    batch = partial(spare_batch, ctx.inputs, ctx.labels)
    producer.restart(0)
    if has_random_access(producer):
        length = producer.length() or 0
        for start in range(0, length, room):
            indices = np.arange(start, min(start + room, length), dtype=np.int64)
            indices = indices[~held_out(indices, length)] if held_out else indices
            if len(indices):
                producer.read(indices, filled := batch(indices))
                yield filled, len(indices)
        return
    done, count = 0, room
    while count == room:
        if count := producer.fill(filled := batch(np.arange(done, done + room))):
            yield filled, count
        done += count
