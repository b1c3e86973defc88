"""What to say about a type that is not installed."""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import importlib_metadata

from nntrainer_core.errors import Error, suggestion

if TYPE_CHECKING:
    from nntrainer_core.app_context.registry import Provider


def unknown_type(kind: str, name: str, known: Collection[str]) -> Error:
    """For a name that no distribution is known to provide."""
    way_out = (
        "Or install the plugin that provides it; 'nntrainer plugins' lists what is installed. "
        "For a class of your own, call nn.AppContext.default().register(YourClass) first."
    )
    return Error(f"there is no {kind} '{name}'. {suggestion(name, known, otherwise=way_out)}")


def missing_type(kind: str, name: str, distribution: str, known: Sequence["Provider"]) -> Error:
    """For a name that is wanted from one distribution, whose name has been normalized."""
    # The name may come from a stranger's file, and is about to go into a command that people
    # paste. This form cannot be an option, a path, a URL or a second command.
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,98}[a-z0-9])?", distribution):
        cause = f"comes from {distribution[:60]!r}, which cannot name a distribution."
    elif (version := _installed_version(distribution)) is None:
        cause = (
            f"comes from {distribution}, which is not installed. "
            f"Install it with 'pip install {distribution}', or from its source."
        )
    else:
        own = {provider.name for provider in known if provider.distribution == distribution}
        upgrade = f"Another version may have it: 'pip install --upgrade {distribution}'."
        cause = f"is not in {distribution} {version}. {suggestion(name, own, otherwise=upgrade)}"
    namesakes = [
        f"{provider.distribution}:{name}" if provider.distribution else name
        for provider in known
        if provider.name == name
    ]
    if namesakes:
        cause += f" To use another type of that name, write {' or '.join(sorted(namesakes))}."
    return Error(f"the {kind} '{name}' {cause}")


def _installed_version(distribution: str) -> str | None:
    try:
        return importlib_metadata.version(distribution)
    except importlib_metadata.PackageNotFoundError:
        return None
