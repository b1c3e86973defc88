import ctypes
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import LONG, run_python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="looks at threads through /proc")

# The value of C's FE_UPWARD on each processor whose mode the kernels set.
UPWARD = {"x86_64": 0x800} | dict.fromkeys(("aarch64", "arm64", "armv7l", "armv8l"), 0x400000)
on_known_processors = pytest.mark.skipif(platform.machine() not in UPWARD, reason="unknown mode")

SETUP = """
import os, signal, time
x = np.ones(10**6, np.float32)
def tasks():
    return set(os.listdir("/proc/self/task"))
"""


def reductions(values, threads, shift=0):
    """Results that depend on the order of a sum, from arrays `shift` floats past an allocation."""

    def empty(*shape):
        return np.full(np.prod(shape) + shift, np.nan, np.float32)[shift:].reshape(shape)

    x, scratch = empty(4, 20, 20, 60), empty(2**16 * threads).view(np.uint8)
    x[...] = values
    rows, window = x.reshape(-1, 60), kernels.Window((1, 1))
    results = empty(60, 60), empty(1, 1, 60, 60), empty(60), empty(60), empty(60), empty(1)
    kernels.gemm(rows.T, rows, results[0], scratch, threads=threads)
    kernels.conv2d_gradient(x, x, *results[1:3], window, scratch, threads=threads)
    kernels.batch_norm_statistics(rows[..., None], *results[3:5], scratch, threads=threads)
    kernels.sum_squares(x, results[5], threads=threads)
    return b"".join(result.tobytes() for result in results)


@pytest.mark.parametrize("threads", [1, 3, kernels.MAX_THREADS])
def test_the_same_bits_at_any_address(bench, isa, threads):
    values = bench.normal(4, 20, 20, 60)
    assert len({reductions(values, threads, shift) for shift in (0, 1, 7)}) == 1


def test_concurrent_callers_get_the_bits_that_they_would_get_alone(bench):
    jobs = [(bench.normal(4, 20, 20, 60), threads) for threads in (2, 3, 5, 2)]
    alone = [reductions(*job) for job in jobs]
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(lambda job: reductions(*job), jobs * 25)) == alone * 25


@pytest.mark.parametrize("threads", [2, 7])
def test_a_product_returns_only_when_the_work_that_was_passed_on_is_done(bench, threads):
    """A rehearsal does without the pool. This needs two cores to be likely to find a fault."""
    a, b = bench.normal(900, 700), bench.normal(700, 900)
    scratch = bench.scratch(kernels.gemm_scratch_bytes(900, 900, 700, threads))

    def product():
        out = np.ones((900, 900), np.float32)
        kernels.gemm(a, b, out, scratch, accumulate=True, threads=threads)
        return out.tobytes()

    assert len({product() for _ in range(20)}) == 1


def test_no_task_is_lost_or_run_twice():
    ones, total = np.ones(LONG, np.float32), np.zeros(LONG, np.float32)
    for call in range(3000):
        kernels.axpy(1, ones, total, threads=2 + call % 4)
    assert (total == 3000).all()


@on_linux
def test_small_work_starts_no_thread_and_large_work_no_more_than_asked():
    code = """
before = tasks()
for size, threads in (1000, 4), (10**6, 1), (10**6, 3), (10**6, 2):
    kernels.fill(x[:size], 0, threads=threads)
    print(len(tasks() - before))
"""
    assert run_python(SETUP + code).split() == ["0", "0", "2", "2"]


@on_linux
def test_workers_block_signals_sleep_when_idle_and_wake_again():
    code = """
before = tasks()
kernels.fill(x, 0, threads=2)
(worker,) = tasks() - before
def status(key):
    lines = open(f"/proc/self/task/{worker}/status").read().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(key))
def naps():
    while status("State") != "S":
        time.sleep(0.02)
    time.sleep(0.02)
    return int(status("voluntary_ctxt_switches"))
first = naps()
assert int(status("SigBlk"), 16) >> (signal.SIGINT - 1) & 1
assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
kernels.fill(x, 0, threads=2)
print(naps() > first)
"""
    assert run_python(SETUP + code) == "True"


@on_linux
def test_a_child_forked_in_the_middle_of_a_kernel_gets_its_own_workers():
    code = """
import threading
def keep_busy():
    while busy:
        kernels.random_normal(other, 1, 1, threads=3)
busy, other = True, x.copy()
kernels.fill(other, 0, threads=3)
(thread := threading.Thread(target=keep_busy)).start()
time.sleep(0.05)
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        kernels.scale(x, 2, x, threads=3)
        os._exit(0 if (x == 2).all() and len(tasks()) == 3 else 1)
    print(os.waitpid(child, 0)[1])
busy = False
thread.join()
"""
    assert run_python(SETUP + code).split() == ["0"] * 10


@on_known_processors
def test_denormals_are_flushed_on_every_thread_but_not_for_the_caller(isa):
    tiny = np.full(20 * LONG, 1e-30, np.float32)
    kernels.scale(tiny, 1e-10, out := np.ones_like(tiny), threads=3)
    assert not out.view(np.uint32).any()
    # In doubles, because NumPy's float32 vectors on 32-bit Arm ignore the mode.
    assert sys.float_info.min / 4 > 0


@on_known_processors
def test_denormal_inputs_count_as_zero(isa):
    kernels.scale(np.full(9, 1e-40, np.float32), 1e30, out := np.ones(9, np.float32))
    assert not out.any()


@on_known_processors
def test_the_callers_exception_flags_are_kept(isa):
    libm, watched = ctypes.CDLL(None), 0x0D  # It has FE_OVERFLOW on each, and not FE_INEXACT.
    huge, out = np.full(9, 1e30, np.float32), np.empty(9, np.float32)
    for prepare in libm.feclearexcept, libm.feraiseexcept:
        prepare(watched)
        before = libm.fetestexcept(watched)
        kernels.scale(huge, 1e30, out)
        assert libm.fetestexcept(watched) == before
    assert np.isinf(out).all()


@on_known_processors
def test_the_callers_rounding_mode_is_kept_and_changes_no_result():
    code = f"""
import ctypes
libm, upward = ctypes.CDLL(None), {UPWARD[platform.machine()]}
x = np.linspace(1, 2, 10**5, dtype=np.float32)
nearest, out = x * np.float32(0.3), np.empty_like(x)
factor = float(np.float32(0.3))
libm.fesetround(upward)
kernels.scale(x, factor, out, threads=3)
print((out == nearest).all(), factor + 1e-30 > factor)
"""
    assert run_python(code) == "True True"
