"""`nntrainer new`."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_sdk.conformance.suite import KINDS
from nntrainer_sdk.scaffold.names import choose_names
from nntrainer_sdk.scaffold.project import code_path, project_files, write_project


class New(nn.Command):
    """Start a plugin project, with a working example and its tests.

    It writes the folder ./NAME, which pip can install as it is, and which provides the type NAME.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("kind", metavar="KIND", choices=KINDS, help=", ".join(KINDS))
        parser.add_argument("name", metavar="NAME", help="the name of the type, and of the folder")
        way = parser.add_mutually_exclusive_group()
        way.add_argument("--c", action="store_true", help="a layer that computes in C")
        way.add_argument("--composite", action="store_true", help="a layer made of other layers")

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        if (args.c or args.composite) and args.kind != "layer":
            flag = "--c" if args.c else "--composite"
            raise nn.Error(f"{flag} is for layers alone, but the kind is {args.kind}")
        names = choose_names(args.kind, args.name, nn.AppContext.default())
        example = "native" if args.c else "composite" if args.composite else args.kind
        texts, folder = project_files(names, example), Path(args.name)
        write_project(folder, texts)

        steps = [f"cd {folder}", "pip install --editable '.[test]'", "pytest", names.check]
        self.say(f"Wrote the {names.kind} '{names.name}' in ./{folder}:", "")
        self.say(*(f"  {path}" for path in texts), "")
        self.say("It works as it is. Next:", "", *(f"  {step}" for step in steps), "")
        self.say(f"Then put your own {names.kind} in {code_path(names, example)}.")
        return {
            "path": folder.absolute(),
            "kind": names.kind,
            "type": names.name,
            "distribution": names.distribution,
            "package": names.package,
            "files": list(texts),
        }
