"""Matrix products, sums and transposition."""

from nntrainer_core.kernels._activations import _kind
from nntrainer_core.kernels._call import NULL, Array, Call, check_sizes, check_threads
from nntrainer_core.kernels._native import lib


def gemm_scratch_bytes(m: int, n: int, k: int, threads: int) -> int:
    """Enough for an (m, k) by (k, n) product or any smaller one, however it is transposed."""
    name = "gemm_scratch_bytes"
    sizes = check_sizes(name, (m, n, k), 3)
    return int(lib.nnk_gemm_scratch_bytes(*sizes, check_threads(name, threads)))


def gemm(
    a: Array,
    b: Array,
    out: Array,
    scratch: Array,
    *,
    bias: Array | None = None,
    accumulate: bool = False,
    activation: str | None = None,
    slope_at: Array | None = None,
    b_sums: Array | None = None,
    threads: int = 1,
) -> None:
    """out = a b + bias, or out += that. a and b may be transposed or row-strided views.

    With an `activation` f, out then becomes f(out), or given `slope_at`, out times f's slope there,
    as in `activation_derivative`. `b_sums` gets the `column_sums` of b, which must be contiguous.
    These cost no further pass over memory.
    """
    call = Call("gemm", threads)
    m, k = call.shape("a", a, 2)
    rows, n = call.shape("b", b, 2)
    if rows != k:
        raise call.error(f"b has shape {b.shape}, but must have {k} rows since a is {a.shape}")
    if slope_at is not None and activation is None:
        raise call.error("slope_at needs an activation")
    at = None if slope_at is None else call.reads("slope_at", slope_at, (m, n))
    product = {
        "a": call.matrix("a", a),
        "b": call.matrix("b", b) if b_sums is None else (call.reads("b", b), n, 1),
        "bias": NULL if bias is None else call.reads("bias", bias, n),
        "out": (result := call.writes("out", out, (m, n))),
        "b_sums": NULL if b_sums is None else call.writes("b_sums", b_sums, n),
        "scratch": call.scratch(scratch, lib.nnk_gemm_scratch_bytes(m, n, k, threads)),
        "m": m,
        "n": n,
        "k": k,
        "accumulate": bool(accumulate),
    }
    if activation is None:
        call.run("gemm", **product)
        return
    function = {"kind": _kind(call, activation), "count": m * n, "dy": result, "out": result}
    call.run(
        "gemm_then",
        product=product | {"threads": threads},
        follower=lib.NNK_ACTIVATE if at is None else lib.NNK_CHAIN,
        activation=function | {"x": result if at is None else at, "exponent": 1.0},
    )


def column_sums(x: Array, out: Array, *, threads: int = 1) -> None:
    """(rows, n) -> (n,)"""
    call = Call("column_sums", threads)
    rows, width = call.shape("x", x, 2)
    call.run(
        "column_sums",
        x=call.reads("x", x),
        out=call.writes("out", out, width),
        rows=rows,
        width=width,
    )


def transpose(x: Array, out: Array, *, threads: int = 1) -> None:
    """(B, R, C) -> (B, C, R)"""
    call = Call("transpose", threads)
    batch, rows, columns = call.shape("x", x, 3)
    call.run(
        "transpose",
        x=call.reads("x", x),
        out=call.writes("out", out, (batch, columns, rows)),
        batch=batch,
        rows=rows,
        columns=columns,
    )
