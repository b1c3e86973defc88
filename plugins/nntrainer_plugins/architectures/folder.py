"""The files of a model's folder: its JSON, and its weights, which are read one at a time."""

import json
import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.stamps import Stamp
from nntrainer_plugins.formats.streaming import read_into
from nntrainer_plugins.formats.tensor_file import TensorReader, dtype_name
from nntrainer_plugins.producers.records import open_regular

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
MAX_JSON_BYTES = 48 << 20

_STORED = {"F32": "<f4", "F16": "<f2", "F64": "<f8", "BF16": "<u2"}


def read_json(folder: Path, name: str, kind: type = dict) -> Any:
    if not os.path.isfile(path := folder / name):
        raise nn.Error(f"it has no {name}")
    if (size := path.stat().st_size) > MAX_JSON_BYTES:
        raise nn.Error(f"its {name} has {size:,} bytes, but the limit is {MAX_JSON_BYTES:,}")
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise nn.Error(f"its {name} is damaged: {error}") from None
    if not isinstance(value, kind):
        raise nn.Error(f"its {name} is damaged: it needs a JSON {kind.__name__}")
    return value


def setting(config: Any, key: str, kind: Any, default: Any = None) -> Any:
    """A value of a JSON object, which is needed unless it has a default."""
    value = config.get(key)
    if not isinstance(value := default if value is None else value, kind):
        raise nn.Error(f"its configuration has {value!r:.60} for {key}, which cannot be used")
    return value


class WeightFile:
    """It is open only while a tensor is read, and never mapped, so none of it stays resident."""

    def __init__(self, folder: Path, optional_prefix: str = "") -> None:
        self._path = (folder / WEIGHTS).absolute()
        if not os.path.isfile(self._path):
            raise nn.Error(
                f"it has no {WEIGHTS}. Weights in several files are not read, nor are PyTorch's "
                "pickles, which can run code."
            )
        with nn.located(nn.Place(file=str(folder / WEIGHTS))), open_regular(self._path) as file:
            entries = TensorReader(file, self._path).entries
            self._stamp = Stamp.of(self._path, file.fileno())
        self._start = self._stamp.size_bytes - max((e.end for e in entries.values()), default=0)
        self._entries = {name.removeprefix(optional_prefix): e for name, e in entries.items()}
        self.names = self._entries.keys()

    def shape(self, name: str, axes: int) -> tuple[int, ...]:
        if (entry := self._entries.get(name)) is None:
            raise nn.Error(f"its {WEIGHTS} has no tensor '{name}'")
        if entry.dtype not in _STORED or len(entry.shape) != axes or 0 in entry.shape:
            raise nn.Error(
                f"its tensor '{name}' is {dtype_name(entry.dtype)} {entry.shape}, but it needs "
                f"floating-point values in {nn.counted(axes, 'dimension')}"
            )
        return entry.shape

    def read(self, name: str) -> nn.Array:
        entry = self._entries[name]
        try:
            with open(self._path, "rb") as file:
                self._stamp.check(file.fileno())
                # These pages go back to the system after use, where malloc would keep them.
                pages = mmap.mmap(-1, entry.end - entry.start, mmap.MAP_PRIVATE)
                values = np.frombuffer(pages, _STORED[entry.dtype])
                file.seek(self._start + entry.start)
                read_into(file, values)
        except OSError as error:
            raise self._stamp.unreadable(error) from None
        if entry.dtype == "BF16":
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.reshape(entry.shape)
