"""`backbone = other.ini`: that file's layers, spliced in as `section/layer`."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.formats.ini_dialects import DialectName
from nntrainer_plugins.formats.ini_keys import connections, declared_by, edited, is_layer, noted
from nntrainer_plugins.formats.ini_runners import is_for_runner, with_runners
from nntrainer_plugins.formats.ini_syntax import MAX_BYTES, MAX_LAYERS, IniFile

MAX_DEPTH = 16


class _Keys(nn.Plugin):
    """What a backbone's section may say."""

    backbone: Path
    trainable: bool | None = None
    inputlayer: str | None = None
    outputlayer: str | None = None
    input_shape: str | None = None
    input_layers: str | None = None
    scalesize: float = nn.prop(default=1.0, above=0)


class _Size(NamedTuple):
    """Of a file with its backbones written out. `names` counts what a prefix would lengthen."""

    layers: int
    characters: int
    names: int
    depth: int


@dataclass
class _Scope:
    """The names that one use of a file knows, each for the full name of a layer."""

    parent: "_Scope | None"
    exact: dict[str, str] = field(default_factory=dict)
    loose: dict[str, set[str]] = field(default_factory=dict)

    def add(self, path: Sequence[str], full_name: str) -> None:
        """Releases 0.2 and 0.3 ran the parts together, and later ones keep only the last."""
        self.exact.setdefault("/".join(path), full_name)
        for alias in ("".join(path), path[-1]):
            self.loose.setdefault(alias, set()).add(full_name)

    def own(self, name: str) -> str | None:
        if name in self.exact:
            return self.exact[name]
        first, *others = sorted(self.loose.get(name, [""]))
        if others:
            raise nn.Error(f"'{name}' could be '{first}' or '{others[0]}'. Write the full name.")
        return first or None

    def find(self, name: str) -> str | None:
        return self.own(name) or (self.parent.find(name) if self.parent else None)


@dataclass
class _Layer:
    """`section` has its full name, and `path` is that name's parts, one for each file.

    `wiring` is the section that says what the layer reads, in the names of `wiring_scope`.
    """

    section: nn.Section
    path: tuple[str, ...]
    scope: _Scope
    wiring: nn.Section
    wiring_scope: _Scope


class Backbones:
    """A file and all that it includes. They are measured before any is written out."""

    def __init__(self, top: IniFile, app: nn.AppContext, overrides: dict[str, Any]) -> None:
        self._app, top = app, with_runners(top, top.path, app, overrides)
        self._top = replace(
            top, sections={n: self._overridden(s, overrides) for n, s in top.sections.items()}
        )
        self._files = {os.path.realpath(top.path): self._top}
        self._included: dict[tuple[IniFile, str], tuple[IniFile, _Keys]] = {}
        self._sizes: dict[IniFile, _Size] = {}
        self._characters_read = len(top.text)
        self._measure([self._top])

    def all_sections(self) -> Iterator[nn.Section]:
        """The top file's sections, and the layers of the others."""
        yield from self._top.sections.values()
        for file in self._files.values():
            if file is not self._top:
                yield from filter(is_layer, file.sections.values())

    def spliced(self, dialect: DialectName) -> tuple[list[nn.Section], nn.Section]:
        """Every layer in order, and [Model], with full names wherever they name a layer."""
        model = self._top.sections["model"]
        if not self._included:
            return list(filter(is_layer, self._top.sections.values())), model
        layers, scope = self._expand(self._top, (), None, dialect)
        kept: dict[str, nn.Section] = {}
        for section in (layer.section for layer in layers):
            if section.name in kept or not is_layer(section):
                raise nn.Error(f"the name '{section.name}' is taken", place=section.place)
            kept[section.name] = section

        def resolved(section: nn.Section, key: str, scope: _Scope) -> dict[str, str | None]:
            with nn.located(section.place, key):
                # A generated loss, such as mse0, has no section: the core checks those names.
                sources = [
                    each
                    if key == "label_layers" and scope.find(each.node) is None
                    else _resolved(each, scope, kept)
                    for each in connections(section, key)
                ]
            return {key: ",".join(map(str, sources)) or None}

        sections = [
            edited(
                layer.section,
                resolved(layer.wiring, "input_layers", layer.wiring_scope)
                | resolved(layer.section, "shared_from", layer.scope),
            )
            for layer in layers
        ]
        lists = resolved(model, "input_layers", scope) | resolved(model, "label_layers", scope)
        return sections, edited(model, lists)

    def _is_backbone(self, section: nn.Section) -> bool:
        """Whether it names another INI file. Any other source is for the core's runners."""
        asks = is_layer(section) and section.values.get("backbone", "").lower().endswith(".ini")
        return asks and "backbone" not in declared_by(section, self._app)

    def _overridden(self, section: nn.Section, overrides: dict[str, Any]) -> nn.Section:
        """The core never sees a backbone's section, so its overrides are taken here."""
        if not self._is_backbone(section):
            return section
        targets = {key: f"{section.name}.{key}" for key in _Keys.declared_properties()}
        changes = {key: str(overrides.pop(t)) for key, t in targets.items() if t in overrides}
        if "backbone" in changes:
            given = os.path.expanduser(changes["backbone"])
            changes["backbone"] = str(self._app.working_directory / given)
        return edited(section, changes)

    def _measure(self, chain: list[IniFile]) -> _Size:
        file = chain[-1]
        if file in self._sizes:
            return self._sizes[file]
        sections = list(filter(is_layer, file.sections.values()))
        backbones = list(filter(self._is_backbone, sections))
        layers, characters, depth = len(sections) - len(backbones), len(file.text), 0
        names = 3 * len(sections) + file.text.count(",")
        for section in backbones:
            with nn.located(section.place, "backbone"):
                keys = _parsed(section)
                inner = self._open(keys.backbone, chain)
                self._included[file, section.name] = inner, keys
                size = self._measure([*chain, inner])
                layers, names = layers + size.layers, names + size.names
                characters += size.characters + (len(section.name) + 1) * size.names
                depth = max(depth, size.depth + 1)
                _check(_Size(layers, characters, names, len(chain) - 1 + depth))
                if not size.layers:
                    raise nn.Error(f"{inner.path} has no layer")
        return self._sizes.setdefault(file, _Size(layers, characters, names, depth))

    def _open(self, given: Path, chain: Sequence[IniFile]) -> IniFile:
        _check(_Size(0, self._characters_read, 0, len(chain)))
        # NNTrainer looks beside the top file, even for a backbone's backbone.
        beside = [file.path.resolve().parent for file in (chain[0], chain[-1])]
        paths = list(dict.fromkeys(each / given for each in (*beside, self._app.working_directory)))
        path = next(filter(os.path.isfile, paths), None)
        if path is None:
            raise nn.Error(f"there is no file {' or '.join(str(each)[:300] for each in paths)}")
        if (real := os.path.realpath(path)) not in self._files:
            try:
                self._files[real] = with_runners(IniFile.read(path), self._top.path, self._app, {})
            except OSError as error:
                raise nn.Error(f"{path} cannot be read: {error.strerror}") from None
            self._characters_read += len(self._files[real].text)
        if (file := self._files[real]) in chain:
            circle = [each.path.name for each in (*chain[chain.index(file) :], file)]
            raise nn.Error(f"a backbone cannot include itself: {' includes '.join(circle)}")
        return file

    def _expand(
        self, file: IniFile, prefix: tuple[str, ...], parent: _Scope | None, dialect: DialectName
    ) -> tuple[list[_Layer], _Scope]:
        scope, layers = _Scope(parent), []
        ends: dict[tuple[str, ...], str] = {}
        for section in filter(is_layer, file.sections.values()):
            if (file, section.name) not in self._included:
                path = (*prefix, section.name)
                named = replace(section, name="/".join(path))
                layers.append(_Layer(named, path, scope, section, scope))
                continue
            inner_file, keys = self._included[file, section.name]
            path = (*prefix, section.name) if section.name else prefix
            inner, inner_scope = self._expand(inner_file, path, scope, dialect)
            with nn.located(section.place):
                inner = _sliced(inner, inner_scope, len(path), keys, section.place)
                _wire(inner, section, scope, keys)
                _adjust(inner, keys, dialect)
            layers += inner
        for layer in layers:
            own = layer.path[len(prefix) :]
            scope.add(own, layer.section.name)
            ends |= {own[:length]: layer.section.name for length in range(1, len(own))}
        # A backbone's name means its last layer, though today a layer of that name goes first.
        for path, last in ends.items():
            if dialect != "current" or "/".join(path) not in scope.loose:
                scope.add(path, last)
        return layers, scope


def _parsed(section: nn.Section) -> _Keys:
    declared = _Keys.declared_properties()
    for key in section.values:
        if key not in declared and key not in ("type", "name"):
            hint = nn.suggestion(key, declared)
            warnings.warn(f"{section.place.text(key)}: ignored in a backbone. {hint}", stacklevel=1)
    return _Keys(**{key: value for key, value in section.values.items() if key in declared})


def _check(size: _Size) -> None:
    if size.depth > MAX_DEPTH:
        raise nn.Error(f"the backbones nest more than {MAX_DEPTH} deep, which is the limit")
    if size.layers > MAX_LAYERS:
        raise nn.Error(f"with it there are {size.layers:,} layers, but the limit is {MAX_LAYERS:,}")
    if size.characters > MAX_BYTES:
        raise nn.Error(f"with it the text is larger than {MAX_BYTES >> 20} MiB, which is the limit")


def _sliced(
    layers: list[_Layer], scope: _Scope, depth: int, keys: _Keys, place: nn.Place
) -> list[_Layer]:
    """InputLayer to OutputLayer, both included. Either may name an inner backbone as a whole."""
    names = [layer.section.name for layer in layers]

    def positions(key: str, given: str | None) -> Sequence[int]:
        if given is None:
            return range(len(layers))
        name = given.strip().lower()
        if whole := [i for i, layer in enumerate(layers) if layer.path[depth] == name]:
            return whole
        with nn.located(place, key):
            if (found := scope.own(name)) is None:
                hint = nn.suggestion(name, scope.exact)
                raise nn.Error(f"the backbone has no layer {name[:60]!r}. {hint}")
        return [names.index(found)]

    first = positions("inputlayer", keys.inputlayer)[0]
    last = positions("outputlayer", keys.outputlayer)[-1]
    if first > last:
        raise nn.Error(
            f"'{keys.outputlayer}' comes before the InputLayer, '{keys.inputlayer}'",
            key="outputlayer",
        )
    if first:  # what it read is cut off
        layers[first].wiring = edited(layers[first].wiring, {"input_layers": None})
    return layers[first : last + 1]


def _wire(layers: Sequence[_Layer], section: nn.Section, scope: _Scope, keys: _Keys) -> None:
    """Either key takes the place of all that the first layer says about its input."""
    if keys.input_shape is None and keys.input_layers is None:
        return
    first = layers[0]
    first.wiring, first.wiring_scope = section, scope
    first.section = edited(first.section, {"input_shape": keys.input_shape})
    if keys.input_shape is not None:
        # Checked here, where an error can point to the line. Release 0.2 took dots too.
        nn.Layer.declared_properties()["input_shape"].parse(keys.input_shape.replace(".", ":"))


def _adjust(layers: Sequence[_Layer], keys: _Keys, dialect: DialectName) -> None:
    """A backbone's `trainable`, even its default, replaces that of every layer in it."""
    trainable = dialect != "0.2" if keys.trainable is None else keys.trainable
    for layer in layers:
        if is_for_runner(layer.section):  # frozen, unless it asks and nothing around it forbids
            layer.section = edited(layer.section, {} if trainable else {"trainable": None})
            continue
        section = edited(layer.section, {"trainable": None if trainable else "false"})
        notes = {key: note for key, note in section.place.notes.items() if key != "trainable"}
        section = replace(section, place=replace(section.place, notes=notes))
        overruled = layer.section.values.get("trainable", "true").lower() != "true"
        if keys.trainable is None and (layer is layers[0] or (trainable and overruled)):
            note = f"{str(trainable).lower()}, the default for all the layers of its backbone"
            section = noted(section, "trainable", note)
        if keys.scalesize != 1:
            scaled = section.values.keys() & {"unit", "filters"}
            section = edited(
                section, {key: _scaled(section, key, keys.scalesize) for key in scaled}
            )
        layer.section = section


def _scaled(section: nn.Section, key: str, factor: float) -> str:
    """In float32, as NNTrainer has it: 0.7 times 10 must truncate to what it does there."""
    text = section.values[key]
    if not (text.isdecimal() and len(text) < 19 and int(text) and factor < 1e9):
        raise nn.Error(
            f"cannot scale {section.place.text(key)}, {text[:60]!r}, by {factor}", key="scalesize"
        )
    return str(max(math.trunc(float(np.float32(text) * np.float32(factor))), 1))


def _resolved(source: nn.Connection, scope: _Scope, kept: dict[str, nn.Section]) -> nn.Connection:
    name = scope.find(source.node)
    if name is None:
        # The layers of a runner's network come later, and the core checks their names.
        for end in (i for i, letter in enumerate(source.node) if letter == "/"):
            if (owner := scope.find(source.node[:end])) in kept and is_for_runner(kept[owner]):
                return nn.Connection(owner + source.node[end:], source.output)
        raise nn.Error(f"there is no layer '{source.node}'. {nn.suggestion(source.node, kept)}")
    if name not in kept:
        raise nn.Error(f"'{name}' is cut off by its backbone's InputLayer or OutputLayer")
    return nn.Connection(name, source.output)
