"""The structs and constants of `nntrainer_plugin.h`. A test compares the two, field by field."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_char_p, c_double, c_int, c_size_t, c_void_p
from typing import Any, TypeVar

S = TypeVar("S", bound=Structure)

VERSION = 1
ENTRY = "nntrainer_plugin_library"
MAX_AXES = 6
MESSAGE_BYTES = 512

# An enumerator's value is its index here, and a flag's is 1 << its index.
DTYPES = ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
LIFESPANS = ("saved", "scratch", "forward", "backward")
PHASES = ("forward", "gradient", "derivative", "backward")
PROMISES = (
    "in_place",
    "derivative_in_place",
    "view",
    "passes_derivative",
    "independent_samples",
    "nhwc",
    "any",
)
READS = (
    *("input", "output", "weights", "", "", "", "", ""),
    *(f"{kind}({i})" for kind in ("input", "output") for i in range(28)),
)
ASKS = (
    "output",
    "label",
    "weight",
    "state",
    "tensor",
    "scratch",
    "declare",
    "gradient_reads",
    "derivative_reads",
    "keep",
)

Ask = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p, c_size_t)
Finalize = ctypes.CFUNCTYPE(c_char_p, c_void_p)


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Shape(Structure):
    _fields_ = _fields((c_size_t, "batch channel height width"))


class Value(Structure):
    _fields_ = _fields((ctypes.c_int64, "integer"), (c_double, "number"), (c_char_p, "text"))


class Request(Structure):
    _fields_ = _fields(
        (c_char_p, "name"),
        (c_size_t * MAX_AXES, "shape"),
        (c_char_p, "init"),
        (c_double, "value"),
        (c_int, "frozen"),
        (c_int * MAX_AXES, "order"),
        (c_double, "l2 decay"),
        (c_int, "dtype lifespan per_sample bounded"),
        (c_double, "low high"),
    )


class Init(Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_char_p, "name"),
        (POINTER(Value), "properties"),
        (Shape, "input_shape"),
        (POINTER(Shape), "input_shapes"),
        (c_size_t, "input_count outputs_used threads"),
        (c_int, "training needs_derivative"),
        (POINTER(ctypes.c_char), "message"),
        (c_char_p, "key"),
        (Ask, "ask"),
        (c_void_p, "gemm_scratch_bytes"),
    )


class Run(Structure):
    _fields_ = _fields(
        (c_size_t, "size"),
        (POINTER(Value), "properties"),
        (POINTER(ctypes.c_longdouble), "kept"),
        (c_size_t, "batch first_sample threads"),
        (ctypes.c_uint64, "random_key"),
        (c_int, "training nhwc"),
        (Shape, "input_shape output_shape"),
        (c_void_p, "input output input_grad output_grad label loss"),
        (c_size_t, "input_count output_count"),
        (POINTER(Shape), "input_shapes output_shapes"),
        (POINTER(c_void_p), "inputs outputs input_grads output_grads labels"),
        (POINTER(c_void_p), "weights grads states tensors"),
        (c_void_p, "scratch"),
        (c_size_t, "scratch_bytes"),
        (POINTER(ctypes.c_char), "message"),
        (c_void_p, "host gemm parallel_for random_uniform"),
    )


class Property(Structure):
    _fields_ = _fields(
        (c_char_p, "name"),
        (c_int, "type"),
        (c_char_p, "default_text help at_least above at_most below"),
    )


class Type(Structure):
    _fields_ = _fields(
        (c_char_p, "name doc"),
        (c_int, "kind"),
        (c_void_p, "properties"),
        (c_size_t, "max_inputs"),
        (c_char_p, "logits_of"),
        (c_void_p, "finalize forward gradient derivative backward"),
    )


class Library(Structure):
    _fields_ = _fields(
        (ctypes.c_uint32, "abi_version"),
        (c_size_t, "size type_size property_size"),
        (POINTER(c_void_p), "types"),
    )


def read(struct: type[S], address: int, size: int) -> S:
    """A copy of a plugin's struct of `size` bytes. Fields that its header lacked are zero."""
    copy = struct()
    ctypes.memmove(ctypes.byref(copy), address, min(size, ctypes.sizeof(copy)))
    return copy


def shapes(listed: Sequence[Sequence[int]]) -> ctypes.Array[Shape]:
    return (Shape * len(listed))(*(Shape(*axes) for axes in listed))


def text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")
