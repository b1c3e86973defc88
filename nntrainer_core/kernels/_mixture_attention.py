"""Attention by a mixture of K logistic distributions over T steps.

    parameters  (B, 3, K): p, u and w
    state       (B, K), as are the means
    value       (B, T, W)
    length      B numbers, each a float or the bits of a uint32; None for T

With means = state + eᵖ and scales = eᵘ + 1e-8, the score of step t = 1 ... length is the mass that
the mixture with shares softmax(w) has between t - ½ and t + ½.
"""

from nntrainer_core.kernels._call import NULL, Array, Call, check_sizes
from nntrainer_core.kernels._native import lib


def mixture_attention_scratch_bytes(samples: int, steps: int, components: int) -> int:
    """Enough for either pass, on this batch or a smaller one."""
    sizes = check_sizes("mixture_attention_scratch_bytes", (samples, steps, components), 3)
    return int(lib.nnk_mixture_scratch_bytes(*sizes))


def _operands(
    call: Call, parameters: Array, state: Array, value: Array, length: Array | None
) -> dict[str, object]:
    samples, components = call.shape("state", state, 2)
    _, steps, width = call.shape("value", value, 3)
    if not components * steps * width:
        raise call.error(
            f"state is {state.shape} and value {value.shape}, but they must have values along "
            "every axis but the first"
        )
    return {
        "parameters": call.reads("parameters", parameters, (samples, 3, components)),
        "state": call.reads("state", state),
        "value": call.reads("value", value, (samples, steps, width)),
        "length": NULL if length is None else call.reads("length", length, samples),
        "samples": samples,
        "components": components,
        "steps": steps,
        "width": width,
    }


def mixture_attention_forward(
    parameters: Array,
    state: Array,
    value: Array,
    length: Array | None,
    out: Array,
    means: Array | None,
    scratch: Array,
    *,
    threads: int = 1,
) -> None:
    """out = Σ score(t) value[t], shaped (B, W)."""
    call = Call("mixture_attention_forward", threads)
    operands = _operands(call, parameters, state, value, length)
    samples, steps, width = value.shape
    call.run(
        call.function,
        **operands,
        out=call.writes("out", out, (samples, width)),
        means=NULL if means is None else call.writes("means", means, state.size),
        scratch=call.scratch(
            scratch, lib.nnk_mixture_scratch_bytes(samples, steps, state.shape[1])
        ),
    )


def mixture_attention_backward(
    parameters: Array,
    state: Array,
    value: Array,
    length: Array | None,
    dy: Array,
    dmeans: Array | None,
    dparameters: Array,
    dstate: Array | None,
    dvalue: Array | None,
    scratch: Array,
    *,
    threads: int = 1,
) -> None:
    """The derivatives that are not None, from those of out and of any means."""
    call = Call("mixture_attention_backward", threads)
    operands = _operands(call, parameters, state, value, length)
    samples, steps, width = value.shape
    call.run(
        call.function,
        **operands,
        dy=call.reads("dy", dy, (samples, width)),
        dmeans=NULL if dmeans is None else call.reads("dmeans", dmeans, state.size),
        dparameters=call.writes("dparameters", dparameters, parameters.shape),
        dstate=NULL if dstate is None else call.writes("dstate", dstate, state.size),
        dvalue=NULL if dvalue is None else call.writes("dvalue", dvalue, value.size),
        scratch=call.scratch(
            scratch, lib.nnk_mixture_scratch_bytes(samples, steps, state.shape[1])
        ),
    )
