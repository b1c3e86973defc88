"""Find a shared library, open it, and read its list of types."""

import ctypes
import mmap
import struct
import threading
from collections.abc import Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from nntrainer_core.app_context.native import abi
from nntrainer_core.app_context.native.classes import make_class
from nntrainer_core.context import Layer
from nntrainer_core.errors import Error

_SUFFIXES = (".so", ".dylib")
_NNTRAINER_ENTRIES = (b"ml_train_layer_pluggable", b"ml_train_optimizer_pluggable")

# A library is never closed, so each has one set of classes for the life of the process.
_opened: dict[Path, Mapping[str, type[Layer]]] = {}
_lock = threading.Lock()


def library_types(path: Path) -> Mapping[str, type[Layer]]:
    """The classes of a library's types, by name. The file's suffix may be left out."""
    try:
        candidates = (Path(f"{path}{suffix}") for suffix in ("", *EXTENSION_SUFFIXES, *_SUFFIXES))
        file = next((each.resolve() for each in candidates if each.is_file()), None)
        if file is None:
            raise Error("it is a directory" if path.is_dir() else "there is no such file")
        with _lock:
            if file not in _opened:
                _opened[file] = _read_types(file)
            return _opened[file]
    except (Error, OSError) as error:
        raise Error(f"cannot load the library {path}: {error}") from None


def libraries_in(directory: Path) -> list[Path]:
    try:
        return sorted(path for path in directory.iterdir() if path.suffix in _SUFFIXES)
    except OSError as error:
        raise Error(f"cannot list the libraries in {directory}: {error.strerror}") from None


def _read_types(file: Path) -> dict[str, type[Layer]]:
    _inspect(file)
    entry = getattr(ctypes.CDLL(str(file)), abi.ENTRY, None)
    if entry is None:
        raise _no_entry()
    entry.restype = ctypes.c_void_p
    if not (address := entry()):
        raise Error(f"its {abi.ENTRY} returned NULL")
    version = ctypes.c_uint32.from_address(address).value
    if version > abi.VERSION:
        raise Error(
            f"it was built against version {version} of nntrainer_plugin.h, and this "
            f"nntrainer-core knows up to {abi.VERSION}. Upgrade nntrainer-core."
        )
    library = abi.read(abi.Library, address, abi.Library.from_address(address).size)
    if not (version and library.types and library.type_size and library.property_size):
        raise Error("its nn_library is malformed. Let the NN_PLUGINS macro write it.")
    classes: dict[str, type[Layer]] = {}
    while pointer := library.types[len(classes)]:
        described = abi.read(abi.Type, pointer, library.type_size)
        name = abi.text(described.name).lower()
        if name in classes:
            raise Error(f"it lists the type '{name}' twice")
        try:
            classes[name] = make_class(described, library.property_size, file)
        except Error as error:
            which = f"'{name}'" if name else f"number {len(classes) + 1}"
            raise Error(f"its type {which} is malformed: {error}") from None
    if not classes:
        raise Error("it lists no types")
    return classes


def _inspect(file: Path) -> None:
    """Opening a library runs its code, and kills the process if the file is cut short."""
    if file.stat().st_size < 64:
        raise Error("it is too short to be a shared library")
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:4] == b"\x7fELF":
            # The table of sections is the last thing in the file.
            layout = ("<" if data[5] == 1 else ">") + ("32xI10xHH" if data[4] == 1 else "40xQ10xHH")
            start, entry_bytes, entries = struct.unpack_from(layout, data)
            if (needed := start + entry_bytes * entries) > len(data):
                raise Error(f"the file is cut short: it has {len(data)} of its {needed} bytes")
        if data.find(abi.ENTRY.encode()) < 0:
            if any(data.find(name) >= 0 for name in _NNTRAINER_ENTRIES):
                raise Error(
                    "it is a C++ plugin for NNTrainer itself, which only libnntrainer can run. "
                    "Port it to nntrainer_plugin.h."
                )
            raise _no_entry()


def _no_entry() -> Error:
    return Error(
        f"it exports no {abi.ENTRY}. A plugin is a shared library that includes "
        "nntrainer_plugin.h and lists its types with NN_PLUGINS."
    )
