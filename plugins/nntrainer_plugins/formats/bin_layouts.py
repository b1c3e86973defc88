"""What the bytes of a .bin can be. The file has no header, so only the model can tell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

import nntrainer_core as nn


@dataclass(frozen=True)
class Slot:
    """A weight as files have it. `array` is None for one that only NNTrainer's layer has."""

    name: str
    size_bytes: int
    array: nn.Array | None
    users: Sequence[nn.Layer]
    type_name: str

    @property
    def layer_name(self) -> str:
        return self.name.rpartition("/")[0]


def todays_slots(snapshot: nn.Snapshot, app: nn.AppContext) -> list[Slot]:
    slots, types = [], dict[type[nn.Layer], str]()
    for name, array in snapshot.weights.items():
        if array.dtype != np.float32:
            raise nn.Error(f"'{name}' is {array.dtype}, but a .bin holds only float32")
        users, type_name = snapshot.users.get(name, ()), ""
        if users:
            if (cls := type(users[0])) not in types:
                types[cls] = app.name_of(cls).rpartition(":")[2]
            type_name = types[cls]
        slots.append(slot := Slot(name, array.nbytes, array, users, type_name))
        # NNTrainer's conv1d always has a bias, where ours can do without.
        if type_name == "conv1d" and (bias := f"{slot.layer_name}/bias") not in snapshot.weights:
            slots.append(replace(slot, name=bias, size_bytes=4 * len(array), array=None))
    return slots


def alternatives(slots: list[Slot]) -> Iterator[list[Slot]]:
    """Today's weights, then those without conv1d's surplus bias, then 0.2's and 0.3's."""
    yield slots
    own = [slot for slot in slots if slot.array is not None]
    if len(own) < len(slots):
        yield own
    older = [slot for slot in slots if not _is_second_bias(slot)]
    if len(older) < len(slots):
        yield older


def with_state(slots: Sequence[Slot], states: Mapping[str, object]) -> list[Slot]:
    """The slots for which NNTrainer keeps Adam's m and v, if it trains what the model does."""
    trained = {slot.layer_name for slot in slots if slot.name in states}
    return [
        slot
        for slot in slots
        if slot.name in states
        or (slot.layer_name in trained and (slot.array is None or _has_adapter(slot)))
    ]


def by_layer(slots: Sequence[Slot]) -> Iterator[list[Slot]]:
    return (list(group) for _, group in groupby(slots, lambda slot: slot.layer_name))


def size_bytes(slots: Sequence[Slot]) -> int:
    return sum(slot.size_bytes for slot in slots)


def _is_second_bias(slot: Slot) -> bool:
    return slot.type_name in ("rnn", "lstm", "gru") and slot.name.endswith("bias_hh")


def _has_adapter(slot: Slot) -> bool:
    return any(getattr(layer, "lora_rank", None) for layer in slot.users)
