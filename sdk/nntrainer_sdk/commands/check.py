import argparse
import importlib.util
import sys
import textwrap
import traceback
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import Any

import nntrainer_core as nn
from nntrainer_sdk.conformance.suite import KINDS, Result, Subject, check


class CheckCommand(nn.Command):
    """Prove that a plugin keeps its promises, with the conformance suite.

    It runs the examples that the plugin declares, or else its defaults on a few shapes. The exit
    status is 1 if a check fails.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "type", metavar="TYPE", help="an installed type, or FILE.py:Class for one that is not"
        )
        parser.add_argument("--kind", choices=KINDS, help="for a name that two kinds share")
        parser.add_argument(
            "--skip",
            action="append",
            default=[],
            metavar="CHECK=REASON",
            help="leave out one check, and say why",
        )

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        skip = {name: why for name, _, why in (text.partition("=") for text in args.skip)}
        report = check(_subject(args.type), kind=args.kind, skip=skip)
        told: set[str] = set()
        for case, group in groupby(report.results, key=lambda result: result.case):
            self.say(f"{report.kind} {report.name}, {case}")
            self._show(list(group), told, show_traceback=args.traceback)
        counts = Counter(result.status for result in report.results)
        totals = {status: counts[status] for status in ("passed", "failed", "skipped")}
        self.say(", ".join(f"{count} {status}" for status, count in totals.items()))
        rows = [{k: v for k, v in vars(r).items() if k != "error"} for r in report.results]
        named = {"type": report.name, "kind": report.kind, "ok": report.passed}
        return {**named, **totals, "results": rows}

    def exit_status(self, result: Mapping[str, Any]) -> int:
        return 0 if result["ok"] else 1

    def _show(self, results: Sequence[Result], told: set[str], *, show_traceback: bool) -> None:
        """One exception fails every check that meets it, so each is spelled out only once."""
        if passed := [result.check for result in results if result.status == "passed"]:
            self._wrapped("passed   " + ", ".join(passed))
        repeated = []
        for result in results:
            if result.status == "failed":
                key = str(result.error) if result.error else result.check
                if key in told:
                    repeated.append(result.check)
                    continue
                told.add(key)
                self.say(f"  FAILED   {result.check}")
                for line in result.message.split("\n"):
                    self._wrapped(" " * 9 + line)
                if result.error:
                    self.say(*_traceback_lines(result.error, whole=show_traceback))
            elif result.message:
                label = "skipped" if result.status == "skipped" else "note"
                self._wrapped(f"{label:9}{result.check}: {result.message}")
        if repeated:
            self._wrapped(f"FAILED   as above: {', '.join(repeated)}")
        self.say("")

    def _wrapped(self, text: str) -> None:
        self.say(*textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent=" " * 11))


def _subject(text: str) -> Subject:
    file, _, name = text.rpartition(":")
    if text.endswith((".so", ".dylib")):
        raise nn.Error(
            f"name the type, and its library apart: NNTRAINER_PATH={text} nntrainer check TYPE"
        )
    if text.endswith(".py"):
        raise nn.Error(f"name the class too: {text}:ClassName")
    if not file.endswith(".py"):
        return text
    if not Path(file).is_file():
        raise nn.Error(f"there is no file {file}")
    try:
        names = vars(_imported(Path(file).absolute()))
    except Exception as error:
        raise nn.Error(f"{file} raised {type(error).__name__}: {error}") from error
    classes = {k: v for k, v in names.items() if isinstance(v, type) and issubclass(v, nn.Plugin)}
    if name not in classes:
        raise nn.Error(f"{file} has no plugin class '{name}'. {nn.suggestion(name, classes)}")
    return classes[name]


def _imported(path: Path) -> ModuleType:
    """The file as a module that can import its neighbours, under a name that shadows nothing."""
    spec = importlib.util.spec_from_file_location(f"checked_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    sys.path.append(str(path.parent))
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _traceback_lines(error: BaseException, *, whole: bool) -> list[str]:
    """By default, the author's own frames alone."""
    if whole:
        return "".join(traceback.format_exception(error)).rstrip().split("\n")
    ours = (Path(nn.__file__).parent, Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb((error.__cause__ or error).__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, ours)) and frame.name != "__exit__"
    ]
    return [" " * 9 + line for line in "".join(traceback.format_list(frames)).splitlines()]
