"""Run a native `finalize`, and pass what it asks for on to the `InitContext`."""

import ctypes
from collections.abc import Sequence
from typing import Any

from nntrainer_core.app_context.native import abi
from nntrainer_core.context import InitContext
from nntrainer_core.errors import Error
from nntrainer_core.kernels._plugin_host import gemm_scratch_bytes_address


def run_finalize(function: int, ctx: InitContext, values: Any) -> bytes:
    """Returns the bytes that the plugin asked to keep."""
    asks = _Asks(ctx)
    shapes = abi.shapes(ctx.input_shapes)
    init = abi.Init(
        size=ctypes.sizeof(abi.Init),
        name=ctx.name.encode(),
        properties=values,
        input_shape=shapes[0],
        input_shapes=shapes,
        input_count=len(shapes),
        outputs_used=ctx.outputs_used,
        threads=ctx.threads,
        training=ctx.training,
        needs_derivative=ctx.needs_derivative,
        message=ctypes.create_string_buffer(abi.MESSAGE_BYTES),
        ask=abi.Ask(asks.take),
        gemm_scratch_bytes=gemm_scratch_bytes_address(),
    )
    if (refusal := abi.Finalize(function)(ctypes.addressof(init))) is not None:
        raise Error(abi.text(refusal), key=abi.text(init.key) or None)
    if asks.failure:
        raise asks.failure
    return asks.kept


class _Asks:
    """The other end of `nn_init.ask`. No exception can cross C, so the first is held back."""

    def __init__(self, ctx: InitContext) -> None:
        self.ctx = ctx
        self.kept = b""
        self.failure: BaseException | None = None

    def take(self, _init: int, what: int, address: int, size: int) -> None:
        try:
            self._answer(_choice("request", what, abi.ASKS), address, size)
        except BaseException as error:
            self.failure = self.failure or error

    def _answer(self, what: str, address: int, size: int) -> None:
        ctx = self.ctx
        if what == "keep":
            self.kept = ctypes.string_at(address, size)
        elif what == "output":
            shape = (ctypes.c_size_t * 4).from_address(address)
            ctx.set_outputs([*ctx.contract.output_shapes, tuple(shape)])
        elif what == "scratch":
            size_bytes, phases = (ctypes.c_uint64 * 2).from_address(address)
            for phase in _flags("phase", phases, abi.PHASES):
                ctx.request_scratch(size_bytes, phase)
        elif what in ("declare", "gradient_reads", "derivative_reads"):
            ctx.declare(**_declarations(what, ctypes.c_uint64.from_address(address).value))
        else:
            self._request(what, abi.read(abi.Request, address, size))

    def _request(self, what: str, request: abi.Request) -> None:
        ctx, name, shape = self.ctx, abi.text(request.name), list(request.shape)
        while len(shape) > 1 and shape[-1] == 0:
            shape.pop()
        init = abi.text(request.init) or request.value
        dtype = _choice("dtype", request.dtype, abi.DTYPES)
        if what in ("weight", "state") and request.dtype:
            raise Error(f"the {what} '{name}' has a dtype, but it can only hold float32")
        if what == "label":
            bounds = (_plain(request.low), _plain(request.high)) if request.bounded else None
            ctx.request_label(shape, dtype=dtype, bounds=bounds)
        elif what == "weight":
            ctx.request_weight(
                name,
                shape,
                init=init,
                trainable=not request.frozen,
                order=request.order[: len(shape)] if any(request.order) else None,
                l2=request.l2,
                decay=request.decay,
            )
        elif what == "state":
            ctx.request_state(name, shape, init=init)
        else:
            lifespan = _choice("lifespan", request.lifespan, abi.LIFESPANS)
            per_sample = bool(request.per_sample)
            ctx.request_tensor(name, shape, dtype=dtype, lifespan=lifespan, per_sample=per_sample)


def _declarations(what: str, bits: int) -> dict[str, Any]:
    if what != "declare":
        return {what: _flags("read", bits, abi.READS)}
    promises = _flags("promise", bits, abi.PROMISES)
    layouts = [name for name in promises if name in ("nhwc", "any")]
    if len(layouts) > 1:
        raise Error("finalize declared both NN_NHWC and NN_ANY_LAYOUT")
    declared: dict[str, Any] = {name: True for name in promises if name not in layouts}
    return declared | {"layout": layouts[0] if layouts else None}


def _choice(what: str, index: int, names: Sequence[str]) -> Any:
    if not (0 <= index < len(names) and names[index]):
        raise Error(f"finalize gave a {what} that nntrainer_plugin.h does not define")
    return names[index]


def _flags(what: str, bits: int, names: Sequence[str]) -> list[Any]:
    return [_choice(what, i, names) for i in range(bits.bit_length()) if bits >> i & 1]


def _plain(bound: float) -> float:
    """Messages should speak of labels from 0 to 9, not from 0.0 to 9.0."""
    return int(bound) if bound.is_integer() else bound
