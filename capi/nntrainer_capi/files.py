"""Files in a format that the caller states, where the core goes by the suffix."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import nntrainer_core as nn
from nntrainer_capi.failures import Failed

SUFFIXES = {
    "bin": ".bin",
    "ini": ".ini",
    "ini_with_bin": ".ini",
    "flatbuffer": ".tflite",
    "onnx": ".onnx",
    "safetensors": ".safetensors",
}


def load_model(path: Path, suffix: str) -> nn.Model:
    with _named(path, suffix) as named:
        return nn.Model.load(named)


def load_weights(model: nn.Model, path: Path, suffix: str | None = None) -> None:
    """By default the file is a checkpoint if its name says so, and else a .bin."""
    require_file(path)
    suffix = suffix or (".safetensors" if path.suffix == ".safetensors" else ".bin")
    with _failing(), _named(path, suffix) as named:
        model.load_weights(named)


def save(model: nn.Model, path: Path, format_name: str) -> None:
    suffix = SUFFIXES[format_name]
    nn.AppContext.default().find(nn.Format, suffix.removeprefix("."))
    if not path.name or not os.path.isdir(path.parent) or os.path.isdir(path):
        raise nn.Error(f"cannot write {path}: it needs to be a file in a folder that exists")
    if suffix == ".ini" and os.path.lexists(path):
        raise Failed(f"{path} exists, and an INI file is never overwritten")
    if format_name != "ini_with_bin":
        return _write(model, path, suffix)
    if (weights := path.with_suffix(".bin")) == path:
        raise nn.Error(f"{path} is where the weights would go. End the name in .ini.")
    _write(model, weights, ".bin")
    before = model.description
    settings = before.settings.with_properties(save_path=weights.absolute())
    model.description = replace(before, settings=settings)
    try:
        return _write(model, path, suffix)
    finally:
        model.description = before


def require_file(path: Path) -> None:
    try:
        os.stat(path)
    except OSError as error:
        raise nn.Error(f"cannot read {path}: {error.strerror}") from None


def _write(model: nn.Model, path: Path, suffix: str) -> None:
    with _failing(), _named(path, suffix) as named:
        model.save(named)


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except nn.Error as error:
        raise Failed(str(error)) from error


@contextmanager
def _named(path: Path, suffix: str) -> Iterator[Path]:
    """The path, or a link to it that has the suffix. The core follows links as it writes."""
    if path.suffix.lower() == suffix:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, f"model{suffix}")).symlink_to(path.absolute())
        try:
            yield link
        except nn.Error as error:
            raise nn.Error(str(error).replace(str(link), str(path))) from error
