"""What a model is put together from: layers, an optimizer and its scheduler, data sets."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self

import nntrainer_core as nn
from nntrainer_capi.calling import USER_DATA
from nntrainer_capi.drafts import Draft, P, values_for
from nntrainer_capi.generator import Generator
from nntrainer_capi.handles import Handled, Pointer


@contextmanager
def changing(part: Handled) -> Iterator[None]:
    """Undo what the block assigns to the part, if it fails or the part's model refuses it."""
    before = dict(vars(part))
    try:
        yield
        part.root.changed()
    except BaseException:
        vars(part).update(before)
        raise


def hand_over(owner: Handled, old: Handled | None, new: Handled) -> None:
    new.owner = owner
    if old:
        old.owner = None


class Part(Handled, Generic[P]):
    def __init__(self, draft: Draft[P]) -> None:
        super().__init__()
        self.draft = draft

    def set_properties(self, texts: Mapping[str, Any]) -> None:
        with changing(self):
            self.draft = self.draft.with_texts(texts)


class Layer(Part[nn.Layer]):
    kind = "layer"

    @property
    def name(self) -> str:
        return str(self.draft.get("name") or "").lower()

    def checked(self, texts: Mapping[str, Any]) -> str:
        """The name that it would have with the texts, whose free text is checked here as well."""
        changed = Layer(self.draft.with_texts(texts))
        with nn.located(nn.Place(), "name"):
            if changed.name and nn.Connection.parse(changed.name).node != changed.name:
                raise nn.Error(f"'{changed.name}' names an output, and not a layer")
        if (
            "activation" in texts
            and self.draft.cls.declared_properties()["activation"].owner is nn.Layer
        ):
            nn.layer("nntrainer-core:activation", activation=changed.draft.get("activation"))
        return changed.name


class Scheduler(Part[nn.Scheduler]):
    kind = "scheduler"


class Optimizer(Part[nn.Optimizer]):
    kind = "optimizer"

    def __init__(self, draft: Draft[nn.Optimizer]) -> None:
        super().__init__(draft)
        self.scheduler: Scheduler | None = None

    def owned(self) -> list[Handled]:
        return [self.scheduler] if self.scheduler else []

    def set_scheduler(self, scheduler: Scheduler) -> None:
        old = self.scheduler
        with changing(self):
            self.scheduler = scheduler
        hand_over(self, old, scheduler)


@dataclass(frozen=True)
class Slot:
    """The data for one mode. Only a generator has a callback."""

    draft: Draft[nn.Producer]
    callback: Pointer = None
    user_data: Pointer = None

    @classmethod
    def of_generator(cls, mode: str, callback: Pointer, user_data: Pointer) -> Self:
        if not callback:
            raise nn.Error(f"the generator for the {mode} cannot be NULL")
        return cls(Draft(Generator, "generator", mode), callback, user_data)

    @classmethod
    def of_file(cls, mode: str, path: Path) -> Self:
        if not os.path.isfile(path):
            raise nn.Error(f"there is no file {path}")
        draft = Draft.named(nn.Producer, "nntrainer-core:file", mode)
        return cls(draft.with_texts({"path": str(path.absolute())}))

    def with_texts(self, given: Mapping[str, Any]) -> Self:
        texts = dict(given)
        user_data = texts.pop(USER_DATA, self.user_data) if self.callback else None
        if self.callback:  # its other property is not the caller's
            values_for(nn.Producer.declared_properties(), self.draft.section, texts)
        return replace(self, draft=self.draft.with_texts(texts), user_data=user_data)

    def built(self, model: Handled) -> nn.Producer:
        source = {"source": (self.callback, self.user_data, model)} if self.callback else {}
        return replace(self.draft, values={**self.draft.values, **source}).built(self.draft.section)


class DataSet(Handled):
    """Its slots are named as the sections of an INI file are."""

    kind = "data set"

    def __init__(self, slots: Mapping[str, Slot]) -> None:
        super().__init__()
        self.slots = slots

    def put(self, slot: Slot) -> None:
        self.slots = {**self.slots, slot.draft.section: slot}

    def set_properties(self, modes: list[str], texts: Mapping[str, Any]) -> None:
        if empty := [mode for mode in modes if mode not in self.slots]:
            raise nn.Error(f"the data set has no {empty[0]} yet")
        self.slots = {**self.slots, **{mode: self.slots[mode].with_texts(texts) for mode in modes}}
