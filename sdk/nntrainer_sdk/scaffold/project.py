"""The files of a new project, and a write that gives all of them or none."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from string import Template

import nntrainer_core as nn
from nntrainer_sdk import get_include
from nntrainer_sdk.scaffold.names import Names

HEADER = "nntrainer_plugin.h"

_AFTER_EDITS = "Edits to the Python take effect at once. Install again after changing {}."
_ABOUT_THE_HEADER = (
    f"`c/{HEADER}` is a copy, because pip builds where nntrainer-core is not installed.\n"
    "A library that is built with it runs on every later version of the core."
)


def code_path(names: Names, example: str) -> str:
    """The file that holds the example's mathematics."""
    return "c/layer.c" if example == "native" else _module_path(names)


def _module_path(names: Names) -> str:
    return f"src/{names.package}/__init__.py"


def project_files(names: Names, example: str) -> dict[str, str]:
    """Text by relative path. `example` is a folder of templates: a kind, composite or native."""
    values = {**asdict(names), "distribution": names.distribution, "group": names.group}

    def filled(folder: str, file: str) -> str:
        template = files(__package__) / "templates" / folder / f"{file}.tmpl"
        return Template(template.read_text("utf-8")).substitute(values)

    values["usage"] = filled(example, "usage.ini").rstrip()
    values["usage_language"] = "sh" if example == "callback" else "ini"
    values["code"] = code_path(names, example)
    values["after_edits"] = _AFTER_EDITS.format("`pyproject.toml`")
    native = {}
    if example == "native":
        values["after_edits"] = _AFTER_EDITS.format("the C or `pyproject.toml`")
        values["after_edits"] += f"\n{_ABOUT_THE_HEADER}"
        native = {
            "setup.py": filled(example, "setup.py"),
            "MANIFEST.in": filled(example, "MANIFEST.in"),
            values["code"]: filled(example, "layer.c"),
            f"c/{HEADER}": Path(get_include(), HEADER).read_text("utf-8"),
        }
    return {
        "README.md": filled("common", "README.md"),
        "pyproject.toml": filled("common", "pyproject.toml"),
        ".gitignore": filled("common", "gitignore"),
        **native,
        _module_path(names): filled(example, "plugin.py"),
        f"tests/test_{names.name.replace('-', '_')}.py": filled(example, "test.py"),
    }


def write_project(folder: Path, texts: Mapping[str, str]) -> None:
    if os.path.lexists(folder):
        raise nn.Error(f"./{folder} already exists. Choose another name, or move it away.")
    partial = folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.partial")
    try:
        for relative, text in texts.items():
            (partial / relative).parent.mkdir(parents=True, exist_ok=True)
            (partial / relative).write_text(text, "utf-8")
        for written in (*partial.rglob("*"), partial):
            _sync(written)
        # This refuses a file, or a folder with anything in it, that has appeared meanwhile.
        partial.rename(folder)
        _sync(folder.parent)
    except OSError as error:
        raise nn.Error(f"cannot write ./{folder}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
