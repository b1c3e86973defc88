"""The `nntrainer` command. Each subcommand is a plugin, and only the one that runs is imported."""

import argparse
from collections.abc import Mapping
from typing import Any, ClassVar

from nntrainer_core.context import Plugin


class Command(Plugin):
    """A subcommand. The first line of its docstring is its help."""

    plugin_kind: ClassVar[str] = "command"
    plugin_group: ClassVar[str] = "nntrainer.commands"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add the command's own arguments. `--json` is there already."""

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Do the work, print for people, and return the object that `--json` prints."""
        raise NotImplementedError
