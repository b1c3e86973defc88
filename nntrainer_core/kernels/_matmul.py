"""Stacks of matrix products."""

import numpy as np

from nntrainer_core.kernels._call import Array, Call, Pointer
from nntrainer_core.kernels._matrices import gemm_scratch_bytes


def matmul_scratch_bytes(m: int, n: int, k: int, threads: int) -> int:
    """Enough for any number of (m, k) by (k, n) products."""
    return max(gemm_scratch_bytes(m, n, k, threads), threads * gemm_scratch_bytes(m, n, k, 1))


def matmul(a: Array, b: Array, out: Array, scratch: Array, *, threads: int = 1) -> None:
    """(count, m, k) by (count, k, n) -> (count, m, n). a and b may have their last axes swapped."""
    call = Call("matmul", threads)
    count, m, k = call.shape("a", a, 3)
    n = call.shape("b", b, 3)[2]
    if b.shape != (count, k, n):
        raise call.error(f"b has shape {b.shape}, but must have {(count, k, n)} as a is {a.shape}")
    first = {
        "a": _stack(call, "a", a),
        "b": _stack(call, "b", b),
        "out": call.writes("out", out, (count, m, n)),
        "scratch": call.scratch(scratch, matmul_scratch_bytes(m, n, k, threads)),
    }
    call.run(
        "matmul",
        first=first | {"m": m, "n": n, "k": k},
        count=count,
        task_scratch_bytes=gemm_scratch_bytes(m, n, k, 1),
    )


def _stack(call: Call, name: str, array: Array) -> tuple[Pointer, int, int]:
    """The first matrix's start, row step and column step."""
    if array.flags.c_contiguous:
        return call.reads(name, array), array.shape[2], 1
    return call.reads(name, np.swapaxes(array, 1, 2)), 1, array.shape[1]
