"""Dot-product attention over all the heads of a batch, and position codes.

    query       (B, Tq, heads, key width)
    key         (B, Tk, heads, key width)
    value       (B, Tk, heads, value width)
    out         (B, Tq, heads, value width)
    mask        (B, heads, Tq, Tk), or (B, 1, 1, Tk) for all heads and queries
    weights     (B, heads, Tq, Tk), or (B, 1, Tq, Tk) for their mean over the heads

So a projection whose column blocks are the heads is read where it lies. The last keys are
skipped if a mask of the second form puts them over 1e8 below another.
"""

import math
from dataclasses import dataclass

from nntrainer_core.kernels._call import NULL, Array, Call, Shape, check_sizes, check_threads
from nntrainer_core.kernels._native import ffi, lib


@dataclass(frozen=True)
class Attending:
    """How scores become weights.

    scale          multiplies the scores, before the mask is added
    causal         query i sees only keys 0 to i
    rate, key, first_sample
                   as for `dropout`, on weights shaped (B, heads, Tq, Tk)
    after_dropout  the weights that are returned have been through it
    """

    scale: float = 1.0
    causal: bool = False
    rate: float = 0.0
    key: int = 0
    first_sample: int = 0
    after_dropout: bool = False


def attention_scratch_bytes(
    query_shape: Shape, value_shape: Shape, threads: int, *, backward: bool
) -> int:
    """Enough for one pass on these shapes, or on a smaller batch."""
    name = "attention_scratch_bytes"
    sizes = _sizes(check_sizes(name, query_shape, 4), check_sizes(name, value_shape, 4))
    return _scratch_bytes(sizes, check_threads(name, threads), backward)


def _sizes(query_shape: Shape, value_shape: Shape) -> Shape:
    """The fields of `struct nnk_attention_shape`."""
    (samples, queries, heads, key_width), (_, keys, _, value_width) = query_shape, value_shape
    return samples, heads, queries, keys, key_width, value_width


def _scratch_bytes(sizes: Shape, threads: int, backward: bool) -> int:
    shape = ffi.new("struct nnk_attention_shape *", sizes)
    return int(lib.nnk_attention_scratch_bytes(shape, threads, bool(backward)))


class _AttentionCall(Call):
    """Checks what the two passes share. `weights` is only looked at for its number of heads."""

    def __init__(
        self,
        function: str,
        threads: int,
        operands: tuple[Array, Array, Array, Array | None],
        weights: Array | None,
        how: Attending,
    ) -> None:
        super().__init__(function, threads)
        query, key, value, mask = operands
        self.sizes = _sizes(self.shape("query", query, 4), self.shape("value", value, 4))
        samples, heads, queries, keys, key_width, value_width = self.sizes
        if not math.prod(self.sizes[1:]):
            raise self.error(
                f"query is {query.shape} and value {value.shape}, but they must have values along "
                "every axis but the first"
            )
        if not isinstance(how, Attending):
            raise self.error(f"how is of type {type(how).__name__}, but must be an Attending")
        if how.causal and queries != keys:
            raise self.error(f"key must have {queries} tokens for a causal mask, not {keys}")
        if not 0 <= how.rate <= 1:
            raise self.error(f"rate is {how.rate}, but must be from 0 to 1")
        averaged = weights is not None and self.shape("weights", weights, 4)[1] == 1
        self.out_shape = samples, queries, heads, value_width
        key_mask = mask is not None and self.shape("mask", mask, 4)[1:3] == (1, 1)
        self.mask_shape = (samples, 1, 1, keys) if key_mask else (samples, heads, queries, keys)
        self.weights_shape = samples, 1 if averaged else heads, queries, keys
        self.fields = {
            "shape": self.sizes,
            "query": self.reads("query", query),
            "key": self.reads("key", key, (samples, keys, heads, key_width)),
            "value": self.reads("value", value, (samples, keys, heads, value_width)),
            "mask": NULL if mask is None else self.reads("mask", mask, self.mask_shape),
            "scale": how.scale,
            "causal": bool(how.causal),
            "averaged": averaged,
            "key_mask": key_mask,
            "after_dropout": bool(how.after_dropout),
            "rate": how.rate,
            "random_key": self.unsigned("the dropout's key", how.key),
            "first_sample": self.unsigned("first_sample", how.first_sample),
        }


def attention_forward(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    how: Attending,
    out: Array,
    weights: Array | None,
    scratch: Array,
    *,
    threads: int = 1,
) -> None:
    """out = dropout(softmax(scale query keyᵀ + mask)) value, for each sample and head."""
    call = _AttentionCall("attention_forward", threads, (query, key, value, mask), weights, how)
    call.run(
        call.function,
        **call.fields,
        out=call.writes("out", out, call.out_shape),
        weights=NULL if weights is None else call.writes("weights", weights, call.weights_shape),
        scratch=call.scratch(scratch, _scratch_bytes(call.sizes, threads, backward=False)),
    )


def attention_backward(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    how: Attending,
    dy: Array,
    dweights: Array | None,
    dquery: Array | None,
    dkey: Array | None,
    dvalue: Array | None,
    dmask: Array | None,
    scratch: Array,
    *,
    threads: int = 1,
) -> None:
    """Whichever derivatives are not None, from those of out and of any returned weights."""
    call = _AttentionCall("attention_backward", threads, (query, key, value, mask), dweights, how)
    call.run(
        call.function,
        **call.fields,
        dy=call.reads("dy", dy, call.out_shape),
        dweights=NULL if dweights is None else call.reads("dweights", dweights, call.weights_shape),
        dquery=NULL if dquery is None else call.writes("dquery", dquery, query.shape),
        dkey=NULL if dkey is None else call.writes("dkey", dkey, key.shape),
        dvalue=NULL if dvalue is None else call.writes("dvalue", dvalue, value.shape),
        dmask=NULL if dmask is None else call.writes("dmask", dmask, call.mask_shape),
        scratch=call.scratch(scratch, _scratch_bytes(call.sizes, threads, backward=True)),
    )


def mark_equal(x: Array, match: float, fill: float, out: Array) -> None:
    """out = fill where x is `match`, and 0 elsewhere."""
    call = Call("mark_equal", 1)
    call.run(
        call.function,
        x=call.reads("x", x),
        out=call.writes("out", out, x.size),
        count=x.size,
        match=match,
        fill=fill,
    )


def add_positions(x: Array, out: Array, *, threads: int = 1) -> None:
    """out[b, t, j] = x[b, t, j] + the sine (even j) or cosine (odd j) of t / 10000^(2⌊j/2⌋ / W).

    out may be x.
    """
    call = Call("add_positions", threads)
    samples, rows, width = shape = call.shape("x", x, 3)
    call.run(
        call.function,
        x=call.reads("x", x),
        out=call.writes("out", out, shape, ("x",)),
        samples=samples,
        rows=rows,
        width=width,
    )
