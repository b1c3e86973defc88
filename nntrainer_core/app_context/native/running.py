"""A `RunContext` as the `nn_run` that C sees."""

import ctypes
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nntrainer_core.app_context.native import abi
from nntrainer_core.context import Layer, RunContext

# A context's arrays never move, so its struct is filled once. The struct holds bare addresses and
# so keeps no arena alive. A context takes no weak references; its own `weights` stand in for it.
_bound: dict[int, tuple[weakref.ref[Any], Layer, abi.Run, int]] = {}


def bound_run(
    layer: Layer, ctx: RunContext, constants: Callable[[Layer], tuple[Any, bytes]]
) -> int:
    """The address of the struct for a context. `constants` gives the properties and kept bytes."""
    key = id(ctx)
    entry = _bound.get(key)
    if entry is None or entry[0]() is not ctx.weights or entry[1] is not layer:
        run, forget = _filled(ctx, *constants(layer)), _bound.pop
        anchor = weakref.ref(ctx.weights, lambda _: forget(key, None))
        entry = _bound[key] = anchor, layer, run, ctypes.addressof(run)
    return entry[3]


def _filled(ctx: RunContext, values: Any, kept: bytes) -> abi.Run:
    inputs, outputs = abi.shapes(ctx.input_shapes), abi.shapes(ctx.output_shapes)
    firsts = ("input", "output", "input_grad", "output_grad", "label")
    named = ("weights", "grads", "states", "tensors")
    return abi.Run(
        size=ctypes.sizeof(abi.Run),
        properties=values,
        kept=_aligned(kept),
        batch=ctx.input_shape.batch,
        first_sample=ctx.first_sample,
        threads=ctx.threads,
        training=ctx.training,
        nhwc=ctx.layout == "nhwc",
        input_shape=inputs[0],
        output_shape=outputs[0] if ctx.output_shapes else abi.Shape(),
        input_count=len(inputs),
        output_count=len(outputs),
        input_shapes=inputs,
        output_shapes=outputs,
        loss=_address(ctx.loss),
        scratch=_address(ctx.scratch),
        scratch_bytes=ctx.scratch.size,
        message=ctypes.create_string_buffer(abi.MESSAGE_BYTES),
        **{name: _address(getattr(ctx, name)) for name in firsts},
        **{f"{name}s": _addresses(getattr(ctx, f"{name}s")) for name in firsts},
        **{name: _addresses(getattr(ctx, name).values()) for name in named},
    )


def _address(array: object) -> int | None:
    """NULL for whatever stands in the place of an array that the phase does not have."""
    if not (type(array) is np.ndarray and array.size):
        return None
    assert array.flags.c_contiguous
    return int(array.ctypes.data)


def _addresses(arrays: Iterable[object]) -> Any:
    """With a NULL at the end, which is what an optional last weight reads as when it is absent."""
    addresses = [*map(_address, arrays), None]
    return (ctypes.c_void_p * len(addresses))(*addresses)


def _aligned(data: bytes) -> Any:
    """A copy that is aligned for any of C's own types, or NULL for no bytes."""
    if not data:
        return None
    copy = (ctypes.c_longdouble * (len(data) // ctypes.sizeof(ctypes.c_longdouble) + 1))()
    ctypes.memmove(copy, data, len(data))
    return copy
