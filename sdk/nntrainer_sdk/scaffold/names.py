"""From the name that a user typed to those of a type, a class, a package and a distribution."""

import builtins
import importlib.util
import re
from dataclasses import dataclass

import nntrainer_core as nn
from nntrainer_sdk.conformance.suite import KINDS

MAX_LENGTH = 32  # a line of a template that holds the name stays within 100 columns

_TAKEN_CLASS_NAMES = {*dir(builtins), "Path", "Sequence"}  # the last are the templates' imports
_LOSS_WORDS = ("cross", "none")  # `loss =` reads these itself


@dataclass(frozen=True)
class Names:
    kind: str
    name: str
    cls: str
    package: str
    check: str  # the command that runs the conformance suite on the type

    @property
    def distribution(self) -> str:
        return self.package.replace("_", "-")

    @property
    def group(self) -> str:
        return KINDS[self.kind][0].plugin_group


def choose_names(kind: str, text: str, app: nn.AppContext) -> Names:
    """The package is `nntrainer_KIND_NAME`, so that a type called `random` hides no module."""
    if len(text) > MAX_LENGTH or not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", text):
        raise nn.Error(
            f"{text[:60]!r} cannot name a {kind}: it needs up to {MAX_LENGTH} ASCII letters and "
            "digits, a letter first, with one _ or - between words, as in soft_plus"
        )
    name, words = text.lower(), re.split("[-_]", text)
    if kind == "loss" and name in _LOSS_WORDS:
        raise nn.Error(f"'loss = {name}' has a meaning of its own. Choose another name.")

    namesakes = {
        each: provider
        for each, (base, _, _) in KINDS.items()
        for provider in app.providers(base.plugin_group)
        if provider.name == name
    }
    # Layers and losses stand in the same sections of a file, so they share their names.
    for rival in ("layer", "loss") if kind in ("layer", "loss") else (kind,):
        if provider := namesakes.get(rival):
            source = provider.distribution or provider.target
            raise nn.Error(f"{source} already has the {rival} '{name}'. Choose another name.")

    package = "_".join(["nntrainer", kind, *words]).lower()
    if importlib.util.find_spec(package):
        raise nn.Error(f"the package {package} is already installed. Choose another name.")
    cls = "".join(word[0].upper() + word[1:] for word in words)
    if cls in _TAKEN_CLASS_NAMES or cls in ("I", "O"):  # linters take those two for digits
        cls += kind.title()
    check = f"nntrainer check {name}" + (f" --kind {kind}" if namesakes else "")
    return Names(kind, name, cls, package, check)
