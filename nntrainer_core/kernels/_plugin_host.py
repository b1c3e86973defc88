"""The way into a native plugin's phases, which lends them the GEMM and the thread pool."""

from nntrainer_core.errors import Error
from nntrainer_core.kernels._machine import isa
from nntrainer_core.kernels._native import ffi, lib
from nntrainer_core.kernels.recording import spoil


def gemm_scratch_bytes_address() -> int:
    return int(ffi.cast("uintptr_t", ffi.addressof(lib, "nnk_gemm_scratch_bytes")))


def run_phase(function: int, run: int, random_key: int) -> None:
    """Call the C function at one address on the `nn_run` at another, with the GIL released."""
    spoil()
    if message := lib.nnk_plugin_run(function, run, random_key, isa().encode()):
        raise Error(ffi.string(message).decode(errors="replace"))
