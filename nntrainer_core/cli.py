"""The `nntrainer` command. Each subcommand is a plugin, and only the one that runs is imported."""

import argparse
import inspect
import math
import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn, TextIO

from nntrainer_core.app_context import AppContext
from nntrainer_core.context import Plugin
from nntrainer_core.errors import Error, suggestion

BAD_INPUT = 2
BUG = 70  # EX_SOFTWARE of sysexits.h
INTERRUPTED = 130  # these two are what a shell reports for SIGINT and SIGPIPE
CLOSED_PIPE = 141

_COMMON_FLAGS = {
    "--json": "end the output with one line of JSON",
    "--traceback": "show the Python traceback of an error",
}


class Command(Plugin):
    """A subcommand. The first line of its docstring is its help."""

    plugin_kind: ClassVar[str] = "command"
    plugin_group: ClassVar[str] = "nntrainer.commands"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add the command's own arguments. `--json` and `--traceback` are there already."""

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        """Do the work, print for people, and return the object that `--json` prints."""
        raise NotImplementedError

    def exit_status(self, result: Mapping[str, Any]) -> int:
        """Override to give 1 where the work was done and its verdict is a failure."""
        return 0

    @staticmethod
    def say(*lines: str) -> None:
        """Print lines for people. Control characters in them are shown as escapes."""
        _write(sys.stdout, *lines)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    # Read ahead of the parser, because they also govern how a failure to parse is reported.
    flags = set(words[: words.index("--")] if "--" in words else words) & set(_COMMON_FLAGS)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # a service may be started with either one closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115 (it lasts to the exit)
    try:
        result, status = _outcome(words, show_traceback="--traceback" in flags)
        if "--json" in flags:
            import json

            print(json.dumps(_plain(result), allow_nan=False))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes once more as it exits, and would complain again.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        return CLOSED_PIPE if isinstance(error, BrokenPipeError) else BAD_INPUT
    return status


def _outcome(words: list[str], *, show_traceback: bool) -> tuple[Mapping[str, Any], int]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            return _run(words)
    except _HelpShown:
        return {}, 0
    except KeyboardInterrupt:
        return {"error": "interrupted"}, INTERRUPTED
    except BrokenPipeError:
        raise
    except Exception as error:
        expected = isinstance(error, Error | OSError | MemoryError)
        message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        hint = ""
        if show_traceback:
            import traceback

            _write(sys.stderr, *"".join(traceback.format_exception(error)).rstrip().split("\n"))
        elif error.__cause__ is not None or not expected:
            hint = " (--traceback shows where)"
        _write(sys.stderr, f"nntrainer: error: {message}{hint}")
        return {"error": message}, BAD_INPUT if expected else BUG


def _run(words: list[str]) -> tuple[Mapping[str, Any], int]:
    app = AppContext.default()
    name = next((word for word in words if word not in _COMMON_FLAGS), None)
    if name in ("-h", "--help"):
        Command.say(*_overview(app))
        return {}, 0
    if name == "--version":
        import importlib_metadata

        version = importlib_metadata.version("nntrainer-core")
        Command.say(f"nntrainer-core {version}")
        return {"version": version}, 0
    if name is None or name.startswith("-"):
        found = f"found '{name}', but " if name else ""
        names = ", ".join(_command_names(app))
        raise Error(f"{found}a command must come first: {names}. See 'nntrainer --help'.")

    command = app.create(Command, name)
    parser = _Parser(
        prog=f"nntrainer {name}",
        description=inspect.getdoc(command),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or each new flag would break somebody's abbreviation
    )
    command.add_arguments(parser)
    for flag, text in _COMMON_FLAGS.items():
        parser.add_argument(flag, action="store_true", help=text)
    words.remove(name)
    args, unknown = parser.parse_known_args(words)
    if unknown and unknown[0].startswith("-"):
        flag = unknown[0].partition("=")[0]
        hint = suggestion(flag, set(re.findall(r"--\w[\w-]*", parser.format_help())))
        raise Error(f"'{name}' has no option {flag}. {hint}")
    if unknown:
        parser.error(f"'{unknown[0]}' is one argument too many")
    result = command.run(args)
    return result, command.exit_status(result)


class _HelpShown(Exception):
    """Nothing is left to do."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}. See '{self.prog} --help'.") from None

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        sys.stdout.flush()
        raise _HelpShown


def _command_names(app: AppContext) -> list[str]:
    return sorted({provider.name for provider in app.providers(Command.plugin_group)})


def _overview(app: AppContext) -> list[str]:
    commands = {}
    for name in _command_names(app):
        try:
            commands[name] = (inspect.getdoc(app.find(Command, name)) or "").partition("\n")[0]
        except Error as error:
            commands[name] = f"(broken: {error})"
    options = {**_COMMON_FLAGS, "--version": "show the version", "-h, --help": "show this help"}
    width = max(map(len, [*commands, *options]))
    lines = ["usage: nntrainer COMMAND [ARGUMENT ...]", "", "Train neural networks on the device."]
    for title, rows in (("commands", commands), ("options", options)):
        lines += ["", f"{title}:", *(f"  {name:{width}}  {text}" for name, text in rows.items())]
    return [*lines, "", "'nntrainer COMMAND --help' describes one command."]


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _write(sys.stderr, f"nntrainer: warning: {message}")


def _write(stream: TextIO, *lines: str) -> None:
    encoding = stream.encoding or "utf-8"
    for line in lines:
        if not line.isprintable():
            line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream)
    stream.flush()


def _plain(value: Any) -> Any:
    """`value` in JSON's own types. JSON has no NaN or infinity, so those become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
