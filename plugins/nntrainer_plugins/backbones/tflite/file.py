"""The main graph of a .tflite file as plain data, with its constants left in the file.

Fields are read by their numbers in TFLite's schema, version 3. LiteRT's generated classes would
do the same, but to import them loads its native library.
"""

import math
import mmap
import os
import struct
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.backbones.stamps import Stamp
from nntrainer_plugins.extras import missing_extra

try:
    from flatbuffers import number_types
    from flatbuffers.table import Table
except ImportError:
    raise missing_extra("tflite", "a TFLite file") from None

MAX_ITEMS = 200_000  # tensors, or operations
CUSTOM = 32  # the code of every operation that the schema does not name

# By the schema's TensorType. The others are left to LiteRT.
_DTYPES = {0: "<f4", 1: "<f2", 2: "<i4", 3: "u1", 4: "<i8", 7: "<i2", 9: "i1"}
_SCALARS = {
    "b": number_types.Int8Flags,
    "i": number_types.Int32Flags,
    "I": number_types.Uint32Flags,
    "Q": number_types.Uint64Flags,
    "f": number_types.Float32Flags,
}
_LONGEST_NAME = 4096


def damaged(cause: str) -> nn.Error:
    return nn.Error(f"the file is damaged: {cause}")


@dataclass(frozen=True)
class Tensor:
    """`signature` is the shape with -1 for a free size. `span` is where a constant's bytes lie.

    `dtype` is None for a type, or a way of storing it, that only LiteRT reads.
    """

    name: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    dtype: np.dtype[Any] | None
    span: range
    scale: nn.Array
    zero_point: nn.Array
    quantized_axis: int

    @property
    def quantized(self) -> bool:
        return self.dtype is not None and self.dtype.kind != "f" and len(self.scale) > 0

    @property
    def real(self) -> bool:
        """Whether it stands for real numbers, as opposed to indexes or truths."""
        return self.quantized or (self.dtype is not None and self.dtype.kind == "f")

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the most that a quantised activation can be."""
        if self.dtype is None or not self.quantized:
            return -math.inf, math.inf
        whole, scale, zero = np.iinfo(self.dtype), float(self.scale[0]), int(self.zero_point[0])
        return (whole.min - zero) * scale, (whole.max - zero) * scale


@dataclass(frozen=True)
class Operation:
    """An input of -1 is left out. `options` are the first fields of its table, as raw words."""

    code: int
    custom_name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Sequence[bytes]

    def option(self, field: int, kind: str = "i", default: Any = 0) -> Any:
        """`kind` is as for `struct`."""
        raw = self.options[field] if field < len(self.options) else b""
        return struct.unpack_from(f"<{kind}", raw.ljust(4, b"\0"))[0] if raw else default


class File:
    """It stays open, so that its constants can still be read after it is moved or replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        self._stamp = Stamp.of(path, descriptor)
        self.size_bytes = self._stamp.size_bytes
        if os.pread(descriptor, 4, 4) != b"TFL3":
            raise nn.Error("it is not a TFLite model: it lacks the mark 'TFL3' at its fifth byte")
        with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as data, _within_the_file():
            self._parse(_Reader(data))

    def read(self, span: range) -> bytes:
        self._stamp.check(self._descriptor)
        with open(self._descriptor, "rb", closefd=False) as file:
            file.seek(span.start)
            return file.read(len(span))

    def values(self, tensor: Tensor) -> nn.Array:
        """A constant. A quantised one is scale * (stored - zero point)."""
        stored = np.frombuffer(self.read(tensor.span), tensor.dtype).reshape(tensor.shape)
        if not tensor.quantized:
            return stored
        # Old converters gave a bias its filter's axis.
        after = stored.ndim - 1 - tensor.quantized_axis if stored.ndim > 1 else 0
        along = (-1, *[1] * after) if len(tensor.scale) > 1 else ()
        real = stored.astype(np.float32)
        real -= tensor.zero_point.reshape(along)
        with np.errstate(over="ignore"):
            real *= tensor.scale.reshape(along)
        return real

    def cut_after(self, output: int | None) -> bytes:
        """The whole file. With `output`, one that ends at that tensor, and runs nothing later."""
        whole = self.read(range(self.size_bytes))
        if output is None:
            return whole
        data = bytearray(whole)
        made = (i + 1 for i, each in enumerate(self.operations) if output in each.outputs)
        # A vector's length stands before its items.
        struct.pack_into("<Ii", data, self._outputs_at - 4, 1, output)
        if self.operations:
            struct.pack_into("<I", data, self._operations_at - 4, next(made, 0))
        return bytes(data)

    def _parse(self, read: "_Reader") -> None:
        model = read.at(0)
        if (version := read.number(model, 0, "I")) != 3:
            raise nn.Error(f"it has version {version} of TFLite's schema, but it needs version 3")
        if not (graphs := read.tables(model, 2)):
            raise damaged("it holds no graph")
        graph = graphs[0]
        spans = [_span(read, buffer) for buffer in read.tables(model, 4)] or [range(0)]
        # The first field is a byte, which the codes outgrew.
        codes = [
            (max(read.number(code, 0, "b"), read.number(code, 3, "i")), read.text(code, 1))
            for code in read.tables(model, 1)
        ]
        self.tensors = [_tensor(read, each, spans) for each in read.tables(graph, 0)]
        self.inputs, self.outputs = read.integers(graph, 1), read.integers(graph, 2)
        self.operations = [_operation(read, each, codes) for each in read.tables(graph, 3)]
        self._outputs_at = read.vector(graph, 2, 4).start
        self._operations_at = read.vector(graph, 3, 4).start
        if not (self.inputs and self.outputs):
            raise damaged("its graph has no input, or no output")
        named = [*self.inputs, *self.outputs]
        for operation in self.operations:
            named += [*operation.outputs, *(i for i in operation.inputs if i != -1)]
        if not all(0 <= index < len(self.tensors) for index in named):
            raise damaged("its graph refers to a tensor that it does not have")


@contextmanager
def _within_the_file() -> Iterator[None]:
    try:
        yield
    except (struct.error, TypeError, IndexError):  # flatbuffers' word for a negative offset
        raise damaged("it is cut short, or a part of it points outside it") from None


class _Reader:
    """A table's fields by number. No result keeps a view of the data."""

    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        # Many tables may point to one long vector, which would make a small file take hours.
        self._bytes_left = 4 * len(data) + (1 << 16)

    def at(self, pointer: int) -> Table:
        return Table(self.data, pointer + struct.unpack_from("<I", self.data, pointer)[0])

    def number(self, table: Table, field: int, kind: str) -> Any:
        return table.GetSlot(4 + 2 * field, 0, _SCALARS[kind])

    def table(self, table: Table, field: int) -> Table | None:
        return self.at(table.Pos + offset) if (offset := table.Offset(4 + 2 * field)) else None

    def vector(self, table: Table | None, field: int, item_bytes: int) -> range:
        if table is None or not (offset := table.Offset(4 + 2 * field)):
            return range(0)
        return self.checked(table.Vector(offset), table.VectorLen(offset) * item_bytes)

    def checked(self, start: int, size_bytes: int) -> range:
        if start + size_bytes > len(self.data):
            raise IndexError
        return range(start, start + size_bytes)

    def tables(self, table: Table, field: int) -> list[Table]:
        if len(pointers := self.vector(table, field, 4)[::4]) > MAX_ITEMS:
            raise nn.Error(f"it lists {len(pointers):,} parts, but the limit is {MAX_ITEMS:,}")
        return [self.at(pointer) for pointer in pointers]

    def array(self, table: Table | None, field: int, dtype: str) -> nn.Array:
        span = self.vector(table, field, np.dtype(dtype).itemsize)
        self._bytes_left -= len(span)
        if self._bytes_left < 0:
            raise damaged("its parts overlap")
        return np.frombuffer(self.data[span.start : span.stop], dtype)

    def integers(self, table: Table, field: int) -> tuple[int, ...]:
        return tuple(self.array(table, field, "<i4").tolist())

    def text(self, table: Table, field: int) -> str:
        span = self.vector(table, field, 1)[:_LONGEST_NAME]
        return self.data[span.start : span.stop].decode(errors="replace")

    def words(self, table: Table | None) -> list[bytes]:
        if table is None:
            return []
        offsets = (table.Offset(4 + 2 * field) for field in range(8))
        return [self.data[table.Pos + at : table.Pos + at + 4] if at else b"" for at in offsets]


def _span(read: _Reader, buffer: Table) -> range:
    """A large model's constants follow the flatbuffer. An offset of 1 is a placeholder."""
    if (offset := read.number(buffer, 1, "Q")) > 1:
        return read.checked(offset, read.number(buffer, 2, "Q"))
    return read.vector(buffer, 0, 1)


def _operation(read: _Reader, table: Table, codes: Sequence[tuple[int, str]]) -> Operation:
    code, custom_name = codes[read.number(table, 0, "I")]
    inputs, outputs = read.integers(table, 1), read.integers(table, 2)
    return Operation(code, custom_name, inputs, outputs, read.words(read.table(table, 4)))


def _tensor(read: _Reader, table: Table, spans: Sequence[range]) -> Tensor:
    name, shape, span = (
        read.text(table, 3),
        read.integers(table, 0),
        spans[read.number(table, 2, "I")],
    )
    if read.number(table, 10, "I"):
        raise nn.Error(f"the values of {name[:80]!r} are in another file, but must be in this one")
    quantization = read.table(table, 4)
    scale, zero_point = read.array(quantization, 2, "<f4"), read.array(quantization, 3, "<i8")
    axis = read.number(quantization, 6, "i") if quantization else 0
    sparse, blockwise = read.table(table, 6), quantization and read.number(quantization, 4, "b")
    known = None if sparse or blockwise else _DTYPES.get(read.number(table, 1, "b"))
    dtype = np.dtype(known) if known else None
    if len(zero_point) < 2:
        zero_point = np.broadcast_to(zero_point.sum(), scale.shape)
    signature = read.integers(table, 7) or shape
    tensor = Tensor(name, shape, signature, dtype, span, scale, zero_point, axis)
    if fault := _fault(tensor):
        raise damaged(f"the tensor {name[:80]!r} has {fault}")
    return tensor


def _fault(tensor: Tensor) -> str | None:
    shape, scale = tensor.shape, tensor.scale
    if len(shape) > 16 or min(shape, default=0) < 0 or len(tensor.signature) != len(shape):
        return "an impossible shape"
    needed = None if tensor.dtype is None else math.prod(shape) * tensor.dtype.itemsize
    if tensor.span and needed not in (None, len(tensor.span)):
        return f"{len(tensor.span):,} bytes, where its shape needs {needed:,}"
    if not tensor.quantized:
        return None
    axis = tensor.quantized_axis if len(shape) > 1 else 0
    fits = len(scale) == 1 or (0 <= axis < len(shape) and shape[axis] == len(scale))
    if not fits or len(scale) != len(tensor.zero_point):
        return "scales that do not fit its shape"
    usable = np.isfinite(scale) & (scale >= 0 if tensor.span else scale > 0)
    return None if usable.all() else "a scale that is not a positive number"
