"""Other ways of writing what we take. Each has one meaning, so it is read in every dialect."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import nntrainer_core as nn
from nntrainer_plugins.formats.ini_dialects import Dialect, DialectName
from nntrainer_plugins.formats.ini_keys import declared_by, edited, is_layer, renamed, type_of

Releases = tuple[DialectName, ...]

# The old name, today's, and the releases that alone took it. l2norm was an example's, in any.
_TYPES: dict[str, tuple[str, Releases]] = {
    "output": ("multiout", ("0.2",)),
    "l2norm": ("preprocess_l2norm", ()),
}
# The same for keys. None stands for one that the graph implies.
_KEYS: dict[str, tuple[str | None, Releases]] = {
    "split_dimension": ("axis", ("0.2", "0.3")),
    "dropout": ("dropout_rate", ("0.3",)),
    "weight_decay_lambda": ("weight_regularizer_constant", ("0.2",)),
    "in_length": (None, ("0.2",)),
    "num_inputs": (None, ("0.2",)),
    "num_outputs": (None, ("0.2",)),
    "output_layers": (None, ("0.2",)),
}
_REFUSED_TYPES = {
    "time_dist": "wraps no layer. Give the layer's own type, with distribute = true.",
}
# NNTrainer drops brackets, and whatever follows a number. These endings cannot change one.
_DECORATION = re.compile(r"[\[\]]|(?<=\d)(?:\.0*+f?|f)(?=\s*+(?:,|\]|\Z))")


def inferred_dialect(sections: Iterable[nn.Section], app: nn.AppContext) -> Dialect:
    """The newest release that took every old spelling of the text."""
    possible: Releases = ()
    decided_by = ""
    for section in sections:
        for key, releases in _old_spellings(section, app):
            common = tuple(each for each in releases if each in (possible or releases))
            if not common:
                raise nn.Error(
                    f"only release {releases[0]} took this, but only {possible[0]} took "
                    f"{decided_by}. Say which is meant, with dialect in [Model].",
                    key=key,
                    place=section.place,
                )
            if common != possible:
                possible, decided_by = common, section.place.text(key)
    if not possible:
        return Dialect("current", "as none is given. 0.2 and 0.3 read what follows otherwise")
    return Dialect(possible[-1], f"from the old spelling at {decided_by}")


def respell(section: nn.Section, app: nn.AppContext) -> nn.Section:
    if is_layer(section):
        section = _with_todays_keys(_with_todays_type(section, app), app)
    if type_of(section) == "flatten":
        section = _with_flattened_axes(section)
    if section.name == "optimizer" and re.fullmatch(
        r"[0.]+", section.values.get("decay_steps", "")
    ):
        section = edited(section, {"decay_steps": None, "decay_rate": None})  # 0.2's "no decay"
    return _undecorated(section, app)


def _old_spellings(section: nn.Section, app: nn.AppContext) -> Iterator[tuple[str, Releases]]:
    if section.name == "optimizer" and "continue_train" in section.values:
        yield "continue_train", ("0.2",)
    if is_layer(section):
        if _has_old_type(section, app) and (releases := _TYPES[type_of(section)][1]):
            yield "type", releases
        yield from ((key, _KEYS[key][1]) for key in _old_keys(section, app))


def _has_old_type(section: nn.Section, app: nn.AppContext) -> bool:
    """A plugin may have taken the name since, and so it may for a key."""
    return type_of(section) in _TYPES and not declared_by(section, app)


def _old_keys(section: nn.Section, app: nn.AppContext) -> list[str]:
    found = [key for key in section.values if key in _KEYS]
    return [key for key in found if key not in declared_by(section, app)]


def _with_todays_type(section: nn.Section, app: nn.AppContext) -> nn.Section:
    name = type_of(section)
    if name in _REFUSED_TYPES and not declared_by(section, app):
        raise nn.Error(f"'{name}' {_REFUSED_TYPES[name]}", key="type", place=section.place)
    return edited(section, {"type": _TYPES[name][0]}) if _has_old_type(section, app) else section


def _with_todays_keys(section: nn.Section, app: nn.AppContext) -> nn.Section:
    for key in _old_keys(section, app):
        new, declared = _KEYS[key][0], declared_by(section, app)
        if not new or not declared or new in declared:  # else the core names the key as typed
            section = renamed(section, key, new) if new else edited(section, {key: None})
    if section.values.get("weight_decay", "").lower() == "l2norm":
        section = renamed(section, "weight_decay", "weight_regularizer")
    return section


def _with_flattened_axes(section: nn.Section) -> nn.Section:
    """In a file that NNTrainer saved, only `target_shape` shows which axes were joined."""
    if (target := section.values.get("target_shape")) is None:
        return section
    section = edited(section, {"target_shape": None})
    if section.values.keys() & {"start_dimension", "end_dimension"} or target == "-1":
        return section
    with nn.located(section.place, "target_shape"):
        shape = nn.Shape.parse(target.strip("[]"))
    start = "2" if shape.channel > 1 else None
    return edited(
        section, {"start_dimension": start, "end_dimension": "2" if shape.height > 1 else None}
    )


def _undecorated(section: nn.Section, app: nn.AppContext) -> nn.Section:
    """`10.0` for a whole number, `0.5f` and `[10]`, where the property refuses them as typed."""
    changes = {}
    decorated = [key for key, value in section.values.items() if _DECORATION.search(value)]
    declared = declared_by(section, app) if decorated else {}
    for key in filter(declared.__contains__, decorated):
        for text in (section.values[key], _DECORATION.sub("", section.values[key])):
            with suppress(nn.Error):
                declared[key].parse(text)
                changes[key] = text
                break
    return edited(section, changes)
