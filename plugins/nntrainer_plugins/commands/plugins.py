"""`nntrainer plugins`."""

import argparse
import inspect
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

import nntrainer_core as nn

_WIDTH = 100


class Plugins(nn.Command):
    """List the installed types, or describe one with its properties."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "name", metavar="NAME", nargs="?", help="a type, as name or distribution:name"
        )

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        app = nn.AppContext.default()
        providers = [provider for group in app.groups() for provider in app.providers(group)]
        if args.name is None:
            types = [describe_type(provider) for provider in providers]
            self.say(*_listing(types))
        else:
            named = _named(args.name, providers)
            if len(named) == 1:
                named[0].load()  # if it is broken, its own error keeps the traceback within reach
            types = [describe_type(provider) for provider in named]
            for i, described in enumerate(types):
                self.say(*([""] if i else []), *_page(described))
        return {"plugins": types}


def describe_type(provider: nn.Provider) -> dict[str, Any]:
    """All that is known about one type, as plain data. A broken one has its cause in `error`.

    A property is `common` if the base class of its kind declares it, as with `trainable`.
    """
    described: dict[str, Any] = {
        "name": provider.name,
        "group": provider.group,
        "distribution": provider.distribution,
        "version": provider.version,
        "target": provider.target,
        "doc": "",
        "properties": [],
        "error": None,
    }
    try:
        cls = provider.load()
    except nn.Error as error:
        return described | {"error": str(error)}
    bases = [base for base in cls.__mro__ if "plugin_group" in vars(base)]
    # The docstring of a kind's base class is for plugin authors, and says nothing of this type.
    own = cls.__mro__[: cls.__mro__.index(bases[0])] or (cls,)
    doc = next((each.__doc__ for each in own if each.__doc__), "")
    properties = [
        {
            "name": declared.name,
            "type": declared.needs,
            "required": declared.required,
            "default": _default_text(declared),
            "help": declared.help,
            "common": declared.owner in bases and declared.owner is not cls,
        }
        for declared in cls.declared_properties().values()
    ]
    return described | {"doc": inspect.cleandoc(doc), "properties": properties}


def _default_text(declared: nn.Property) -> str | None:
    try:
        return declared.default_text
    except nn.Error:  # a Python object, which has no form as text
        return repr(declared.options.default)


def _named(name: str, providers: Sequence[nn.Provider]) -> list[nn.Provider]:
    def spelled(provider: nn.Provider) -> str:
        return f"{provider.distribution}:{provider.name}" if ":" in name else provider.name

    distribution, colon, bare = name.strip().lower().rpartition(":")
    wanted = distribution.replace("_", "-").replace(".", "-") + colon + bare
    if matches := [provider for provider in providers if spelled(provider) == wanted]:
        return matches
    hint = nn.suggestion(name, set(map(spelled, providers)))
    raise nn.Error(f"there is no type '{name}'. {hint}")


def _listing(types: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [
        [_kind(each), each["name"], _source(each), "BROKEN" if each["error"] else _gist(each)]
        for each in types
    ]
    table = tabulate(rows, ["kind", "name", "from", "what it is"], disable_numparse=True)
    causes = [f"Broken: {each['error']}" for each in types if each["error"]]
    return [*table.split("\n"), "", *causes, "'nntrainer plugins NAME' describes one type."]


def _page(described: Mapping[str, Any]) -> list[str]:
    lines = [f"{described['name']} ({_kind(described)}), from {_source(described)}"]
    if described["error"]:
        return [*lines, "", f"Broken: {described['error']}"]
    if described["doc"]:
        lines += ["", *described["doc"].split("\n")]
    for common, title in ((False, "Properties:"), (True, "Properties common to its kind:")):
        properties = [each for each in described["properties"] if each["common"] == common]
        lines += ["", title] if properties else []
        for each in sorted(properties, key=lambda each: not each["required"]):
            default = "optional" if each["default"] is None else f"default {each['default']}"
            need = "required" if each["required"] else default
            lines += _wrapped(f"{each['name']}: {each['type']}; {need}", indent=2)
            lines += _wrapped(each["help"], indent=6)
    return lines


def _wrapped(text: str, *, indent: int) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=" " * indent, subsequent_indent=" " * 6)


def _kind(described: Mapping[str, Any]) -> str:
    return str(described["group"]).partition(".")[2]


def _source(described: Mapping[str, Any]) -> str:
    if described["distribution"] is None:
        return str(described["target"])
    return f"{described['distribution']} {described['version']}"


def _gist(described: Mapping[str, Any]) -> str:
    return textwrap.shorten(described["doc"].partition("\n\n")[0], 46, placeholder="...")
