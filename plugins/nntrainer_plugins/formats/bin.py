"""NNTrainer's weight file."""

import os
import struct
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

import nntrainer_core as nn
from nntrainer_plugins.formats.bin_layouts import (
    Slot,
    alternatives,
    by_layer,
    size_bytes,
    todays_slots,
    with_state,
)
from nntrainer_plugins.formats.streaming import CHUNK_BYTES, chunks, read_exactly, read_into

_TAG = b"adam"
_STATES = ("m", "v")
_TRAILER = struct.Struct("<II")
_WORD = struct.Struct("<I")
# Read as a whole number, any float32 but zero and the subnormal ones is at least this.
_FIRST_FLOAT = 1 << 23

Placed = list[tuple[Slot, int]]  # each with its offset in the file


@dataclass(frozen=True)
class _Contents:
    """Where a file's parts lie. A state's offset is that of m, which v follows."""

    weights: Placed
    states: Placed = field(default_factory=list)
    counters: tuple[int, int] | None = None
    warning: str = ""


class Bin(nn.Format):
    """NNTrainer's weight file: raw float32 weights, Adam's state, then epoch and iteration.

    It has no names or shapes, so it fits only the model that it was saved from. The layouts of
    earlier releases are told by their sizes. So is a file that NNTrainer saved for a model with a
    .tflite backbone: it lacks the backbone's weights, which stay as they are.
    """

    def read_weights(self, path: Path, into: nn.Snapshot) -> nn.Progress | None:
        slots = todays_slots(into, self.app)
        _warn_of_frozen_sharing(into)
        with open(path, "rb") as file:
            contents = _Survey(file, into).contents(slots)
            held = {slot.name for slot, _ in contents.weights}
            own = _without_backbones(slots, into)
            absent = [slot for slot in own if slot.name not in held and slot.array is not None]
            _check_reset_gates(absent)
            # Before the first copy, since a caller may have made warnings into errors.
            for message in filter(None, [contents.warning, _lost_bias(file, contents.weights)]):
                warnings.warn(f"{path}: {message}", stacklevel=1)

            for slot, offset in contents.weights:
                if slot.array is not None:
                    file.seek(offset)
                    read_into(file, slot.array)
            for slot in absent:
                for piece in nn.array_pieces(into.weights[slot.name]):
                    piece[...] = 0
            restored = [each for each in contents.states if each[0].name in into.optimizer_state]
            for slot, offset in restored:
                file.seek(offset)
                for state in _STATES:
                    read_into(file, into.optimizer_state[slot.name][state])
        if contents.counters is None:
            return None
        return nn.Progress(*contents.counters, {slot.name: 0 for slot, _ in restored})

    def write(self, file: BinaryIO, snapshot: nn.Snapshot) -> None:
        slots, progress = todays_slots(snapshot, self.app), snapshot.progress
        _warn_of_frozen_sharing(snapshot)
        if max(progress.epoch, progress.iteration) >> 32:
            raise nn.Error(f"it cannot count to iteration {progress.iteration:,}: it has 32 bits")
        for slot in slots:
            _write(file, slot, slot.array)
        if _is_adam(snapshot):
            file.write(_TAG)
            for slot in with_state(slots, snapshot.optimizer_state):
                for state in _STATES:
                    _write(file, slot, snapshot.optimizer_state.get(slot.name, {}).get(state))
        if snapshot.optimizer:
            file.write(_TRAILER.pack(progress.epoch, progress.iteration))


def _without_backbones(slots: list[Slot], snapshot: nn.Snapshot) -> list[Slot]:
    return [slot for slot in slots if slot.name.lower() not in snapshot.pretrained]


def _warn_of_frozen_sharing(snapshot: nn.Snapshot) -> None:
    for name, users in snapshot.users.items():
        if len(users) > 1 and not all(layer.trainable for layer in users):
            warnings.warn(
                f"'{name}' is shared and frozen, which moves it in a .bin, so the file fits only "
                "a model with the same layers frozen. A .safetensors file has no such limit.",
                stacklevel=1,
            )
            return


class _Survey:
    """Finds a file's layout from its size and a few words of it."""

    def __init__(self, file: BinaryIO, into: nn.Snapshot) -> None:
        self._file, self._into = file, into
        self._size_bytes = os.fstat(file.fileno()).st_size
        self._states = into.optimizer_state if _is_adam(into) else {}

    def contents(self, slots: list[Slot]) -> _Contents:
        own = _without_backbones(slots, self._into)
        beside_backbones = alternatives(own) if 0 < len(own) < len(slots) else ()
        for candidate in (*alternatives(slots), *beside_backbones):
            if contents := self._fitting(candidate):
                return contents
        if contents := self._of_release_0_1(slots, adam=False) or self._of_release_0_1(
            slots, adam=True
        ):
            return contents
        size, needed = self._size_bytes, size_bytes(slots)
        if size < needed:
            fewer = f", or {size_bytes(own):,} without its backbone's" if beside_backbones else ""
            raise nn.Error(
                f"the file has {size:,} bytes, but the model's weights need {needed:,}{fewer}. "
                "It is cut short, or not float32, or belongs to another model. To load a part of "
                "another model's, convert it with its own INI file to .safetensors first."
            )
        return _Contents(
            _placed(slots, 0),
            warning=f"the file has {size:,} bytes, and the model's weights take {needed:,}. The "
            f"other {size - needed:,} are no whole optimizer state or counters, and were ignored. "
            "Check that the file belongs to this model.",
        )

    def _fitting(self, slots: Sequence[Slot]) -> _Contents | None:
        end = size_bytes(slots)
        rest, contents = self._size_bytes - end, _Contents(_placed(slots, 0))
        tagged = rest >= len(_TAG) and self._read(end, len(_TAG)) == _TAG
        rest -= len(_TAG) * tagged
        if rest == 0:
            return contents
        state_bytes = rest - _TRAILER.size
        if not 0 <= state_bytes <= 2 * end * tagged or state_bytes % 8:
            return None
        epoch, iteration = _TRAILER.unpack(self._read(self._size_bytes - 8, _TRAILER.size))
        if epoch >= _FIRST_FLOAT:
            return None
        contents = replace(contents, counters=(epoch, iteration))
        if not tagged:
            return contents

        trained = with_state(slots, self._states)
        # Today's NNTrainer leaves out the state of shared weights.
        for stored in (trained, [slot for slot in trained if len(slot.users) < 2]):
            if stored and state_bytes == 2 * size_bytes(stored):
                return replace(contents, states=_placed(stored, end + len(_TAG), copies=2))
        # With no state, it was saved outside a run. After one, NNTrainer counts an epoch too many.
        if not state_bytes and epoch > 1 and iteration % epoch and not iteration % (epoch - 1):
            contents = replace(contents, counters=(epoch - 1, iteration))
        if trained and (iteration or state_bytes):
            warning = (
                f"it has {state_bytes:,} bytes of Adam's state, but the weights that the model "
                f"trains need {2 * size_bytes(trained):,}, so their state starts afresh"
            )
            contents = replace(contents, warning=warning)
        return contents

    def _of_release_0_1(self, slots: Sequence[Slot], *, adam: bool) -> _Contents | None:
        """After each dense layer came its optimizer's number and state, and last the iteration."""
        weights: Placed = []
        states: Placed = []
        numbers, offset = [], 0
        for layer in by_layer(slots):
            weights += _placed(layer, offset)
            offset += size_bytes(layer)
            if layer[0].type_name == "fully_connected":
                numbers.append(offset)
                offset += _WORD.size
                if adam:
                    states += _placed(layer, offset, copies=2)
                    offset += 2 * size_bytes(layer)
        if offset + _WORD.size != self._size_bytes or not numbers:
            return None
        found = {self._word(each) for each in numbers}
        if len(found) > 1 or max(found) >= _FIRST_FLOAT:
            return None
        return _Contents(weights, states if self._states else [], (0, self._word(offset)))

    def _word(self, offset: int) -> int:
        return int(_WORD.unpack(self._read(offset, _WORD.size))[0])

    def _read(self, offset: int, count: int) -> bytes:
        self._file.seek(offset)
        return read_exactly(self._file, count)


def _is_adam(snapshot: nn.Snapshot) -> bool:
    """Another distribution's type of that name may keep other states."""
    return snapshot.optimizer == "adam" and all(
        {name: state.shape for name, state in states.items()}
        == dict.fromkeys(_STATES, snapshot.weights[weight].shape)
        for weight, states in snapshot.optimizer_state.items()
        if weight in snapshot.weights
    )


def _placed(slots: Sequence[Slot], start: int, copies: int = 1) -> Placed:
    offsets = accumulate((copies * slot.size_bytes for slot in slots), initial=start)
    return list(zip(slots, offsets, strict=False))


def _check_reset_gates(absent: Iterable[Slot]) -> None:
    for slot in absent:
        if slot.type_name == "gru" and "reset_after" not in slot.users[0].given_properties():
            raise nn.Error(
                f"it has one bias for '{slot.layer_name}', as releases 0.2 and 0.3 wrote, and "
                "their gru computed otherwise. Give the model dialect = 0.3, or the layer "
                "reset_after = false."
            )


def _lost_bias(file: BinaryIO, weights: Placed) -> str:
    for slot, offset in weights:
        file.seek(offset)
        if slot.array is None and any(read_exactly(file, slot.size_bytes)):
            return (
                f"NNTrainer trained a bias for '{slot.layer_name}' despite disable_bias, and it "
                "was left out. Set keep_bias = true to get NNTrainer's answers."
            )
    return ""


def _write(file: BinaryIO, slot: Slot, array: nn.Array | None) -> None:
    """Zeros stand in for what only NNTrainer has."""
    if array is not None:
        file.writelines(chunks(array))
    else:
        starts = range(0, slot.size_bytes, CHUNK_BYTES)
        file.writelines(bytes(min(CHUNK_BYTES, slot.size_bytes - start)) for start in starts)
