"""The checkpoint: all that a model holds, in one safetensors file."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import nntrainer_core as nn
from nntrainer_plugins.formats.checkpoint_run import progress_text, run_state
from nntrainer_plugins.formats.tensor_file import (
    Entry,
    TensorReader,
    checksum,
    dtype_code,
    dtype_name,
    write_tensors,
)

VERSION = 1

_VERSION = "nntrainer.version"
_SECTIONS = "nntrainer.sections"
_OPTIMIZER = "nntrainer.optimizer"
_PROGRESS = "nntrainer.progress"
_CHECKSUMS = "nntrainer.checksums"
_BASE = "nntrainer.base"  # only an adapter has it

# The JSON in each entry. `{str: x}` maps any names to x, and a tuple lists alternatives.
_SCHEMAS: dict[str, Any] = {
    _SECTIONS: [{"name": str, "values": {str: str}, "distribution": (str, type(None))}],
    _OPTIMIZER: {"type": (str, type(None)), "states": {str: [str]}},
    _PROGRESS: {"epoch": int, "iteration": int, "first_iterations": {str: int}},
    _CHECKSUMS: {str: int},
}


class Checkpoint(nn.Format):
    """The description, weights, optimizer state and counters, as a safetensors file.

    Weights are stored as "layer/name" in their logical layout, and optimizer state as
    "layer/name:state". `load_weights` also takes a safetensors file that holds only the weights.
    An adapter is a checkpoint without the frozen weights, and with their hash.
    """

    def read_description(self, path: Path) -> Sequence[nn.Section]:
        with open(path, "rb") as file:
            notes = _notes(TensorReader(file, path).metadata)
        if not notes:
            raise nn.Error(
                "it holds tensors, but describes no model. Make the model, and call load_weights."
            )
        return [
            nn.Section(
                each["name"],
                each["values"],
                # Every key counts as coming from the file, so that paths resolve beside it.
                nn.Place(each["name"], str(path), key_lines=dict.fromkeys(each["values"], 0)),
                each["distribution"],
            )
            for each in notes[_SECTIONS]
        ]

    def list_weights(self, path: Path) -> dict[str, tuple[str, tuple[int, ...]]]:
        with open(path, "rb") as file:
            reader = TensorReader(file, path)
        entries = _weight_entries(reader, _notes(reader.metadata))
        return {name: (dtype_name(entry.dtype), entry.shape) for name, entry in entries.items()}

    def read_base(self, path: Path) -> str | None:
        with open(path, "rb") as file:
            return _notes(TensorReader(file, path).metadata).get(_BASE)

    def read_weights(self, path: Path, into: nn.Snapshot) -> nn.Progress | None:
        with open(path, "rb") as file:
            reader = TensorReader(file, path)
            notes = _notes(reader.metadata)
            _check_weights(reader, notes, into.weights)
            restored = _matching_states(reader, notes, into) if notes else {}
            targets = {**into.weights, **_by_tensor_name(restored)}
            for name in targets if notes else ():
                _check_sum(name, reader.checksum(name), notes[_CHECKSUMS])
            for name, array in targets.items():
                reader.copy(name, array)
        if not notes:
            return None
        counters = notes[_PROGRESS]
        firsts = {name: counters["first_iterations"][name] for name in restored}
        kept = {key: counters[key] for key in ("epoch", "iteration", "run")}
        return nn.Progress(first_iterations=firsts, changed=tuple(counters["changed"]), **kept)

    def write(self, file: BinaryIO, snapshot: nn.Snapshot) -> None:
        tensors = {**snapshot.weights, **_by_tensor_name(snapshot.optimizer_state)}
        sections = [
            {"name": each.name, "values": dict(each.values), "distribution": each.distribution}
            for each in snapshot.sections
        ]
        states = {weight: list(states) for weight, states in snapshot.optimizer_state.items()}
        texts = {
            _SECTIONS: json.dumps(sections),
            _OPTIMIZER: json.dumps({"type": snapshot.optimizer, "states": states}),
            _PROGRESS: progress_text(snapshot.progress),
        }
        if snapshot.base:
            texts[_BASE] = snapshot.base
        sums = {key: zlib.crc32(text.encode()) for key, text in texts.items()}
        sums |= {name: checksum(array) for name, array in tensors.items()}
        metadata = {_VERSION: str(VERSION), **texts, _CHECKSUMS: json.dumps(sums)}
        write_tensors(file, tensors, metadata)


def _notes(metadata: Mapping[str, str]) -> dict[str, Any]:
    """Our entries of the metadata, parsed and checked. Another program's file has none."""
    if metadata.keys().isdisjoint([_VERSION, *_SCHEMAS]):
        return {}
    version = metadata.get(_VERSION, "")
    if not (version.isdecimal() and len(version) < 10 and int(version) > 0):
        raise _damaged(_VERSION)
    if int(version) > VERSION:
        raise nn.Error(
            f"the checkpoint has format version {version}, but this nntrainer-core reads up to "
            f"{VERSION}. Upgrade nntrainer-core."
        )
    notes = {}
    for key, schema in _SCHEMAS.items():
        try:
            notes[key] = json.loads(metadata[key])
        except (KeyError, ValueError, RecursionError):
            raise _damaged(key) from None
        if not _fits(notes[key], schema):
            raise _damaged(key)
    for key in (_SECTIONS, _OPTIMIZER, _PROGRESS):
        _check_sum(key, zlib.crc32(metadata[key].encode()), notes[_CHECKSUMS])
    if _BASE in metadata.keys() | notes[_CHECKSUMS].keys():
        if not re.fullmatch("[0-9a-f]{64}", base := metadata.get(_BASE, "")):
            raise _damaged(_BASE)
        _check_sum(_BASE, zlib.crc32(base.encode()), notes[_CHECKSUMS])
        notes[_BASE] = base
    progress = notes[_PROGRESS]
    if any(first > progress["iteration"] for first in progress["first_iterations"].values()):
        raise _damaged(_PROGRESS)
    progress["run"] = run_state(progress.get("run", {}))
    if progress["run"] is None or not _fits(progress.setdefault("changed", []), [str]):
        raise _damaged(_PROGRESS)
    return notes


def _fits(value: Any, schema: Any) -> bool:
    if schema is int:
        return type(value) is int and 0 <= value < 1 << 63
    if isinstance(schema, list):
        return isinstance(value, list) and all(_fits(item, schema[0]) for item in value)
    if not isinstance(schema, dict):
        return isinstance(value, schema)
    if not isinstance(value, dict):
        return False
    if str in schema:
        return all(_fits(item, schema[str]) for item in value.values())
    return all(key in value and _fits(value[key], schema[key]) for key in schema)


def _damaged(key: str) -> nn.Error:
    return nn.Error(f"the file is damaged: its entry '{key}' is missing or cannot be read")


def _check_sum(name: str, found: int, sums: Mapping[str, int]) -> None:
    if name not in sums:
        raise nn.Error(f"the file is damaged: it has no checksum for '{name}'")
    if found != sums[name]:
        raise nn.Error(
            f"the file is damaged: '{name}' has the checksum {found:08x}, "
            f"but it was saved with {sums[name]:08x}"
        )


def _weight_entries(reader: TensorReader, notes: Mapping[str, Any]) -> Mapping[str, Entry]:
    """The names must be those that were saved, or a damaged one would pass for a changed layer."""
    if not notes:
        return reader.entries
    states = notes[_OPTIMIZER]["states"]
    state_names = {_state_name(weight, name) for weight in states for name in states[weight]}
    saved = notes[_CHECKSUMS].keys() - reader.metadata.keys()
    if lost := (saved | state_names) - reader.entries.keys():
        raise nn.Error(f"the file is damaged: its tensor {min(lost)[:100]!r} is missing")
    if unknown := reader.entries.keys() - saved:
        raise nn.Error(f"the file is damaged: it has no checksum for {min(unknown)[:100]!r}")
    return {name: entry for name, entry in reader.entries.items() if name not in state_names}


def _check_weights(
    reader: TensorReader, notes: Mapping[str, Any], weights: Mapping[str, nn.Array]
) -> None:
    """The core has matched them already, but another process may since have replaced the file."""
    entries = _weight_entries(reader, notes)
    for name, array in weights.items():
        if name not in entries or not _holds(reader, name, array):
            raise nn.Error(f"the file changed while it was read: it has no '{name}' {array.shape}")


def _matching_states(
    reader: TensorReader, notes: Mapping[str, Any], into: nn.Snapshot
) -> dict[str, Mapping[str, nn.Array]]:
    """The model's states that the file can fill. Those of one weight come all, or not at all."""
    if notes[_OPTIMIZER]["type"] != into.optimizer:
        return {}
    stored, firsts = notes[_OPTIMIZER]["states"], notes[_PROGRESS]["first_iterations"]
    return {
        weight: states
        for weight, states in into.optimizer_state.items()
        if weight in stored and weight in firsts and set(stored[weight]) == set(states)
        if all(_holds(reader, _state_name(weight, name), states[name]) for name in states)
    }


def _holds(reader: TensorReader, name: str, array: nn.Array) -> bool:
    entry = reader.entries[name]
    return (entry.dtype, entry.shape) == (dtype_code(array), array.shape)


def _by_tensor_name(states: Mapping[str, Mapping[str, nn.Array]]) -> dict[str, nn.Array]:
    return {_state_name(w, name): array for w in states for name, array in states[w].items()}


def _state_name(weight: str, state: str) -> str:
    return f"{weight}:{state}"
