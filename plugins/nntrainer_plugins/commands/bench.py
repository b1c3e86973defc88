"""`nntrainer bench`. It reports the process's memory, so it imports nothing that it can spare."""

import argparse
import resource
import sys
import time
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels
from nntrainer_plugins.commands.arguments import add_model_arguments, count, load_model, seconds
from nntrainer_plugins.commands.profiling import add_profile_arguments, profiled, start_profile
from nntrainer_plugins.commands.wording import plan_totals

WARM_UP_STEPS = 2
MIN_STEPS, MAX_STEPS = 5, 200


class Bench(nn.Command):
    """Time a training step on random data, and measure the process's memory.

    It trains on one batch, over and over, and gives the median after two warm-up steps.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_model_arguments(parser, weights=False)
        add_profile_arguments(parser)
        length = parser.add_mutually_exclusive_group()
        length.add_argument(
            "--seconds",
            metavar="S",
            type=seconds,
            default=3.0,
            help=f"time to spend, within {MIN_STEPS} to {MAX_STEPS} steps (default: 3)",
        )
        length.add_argument("--steps", metavar="N", type=count, help="time exactly N steps")

    @profiled
    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        import_mib = _status_mib("VmRSS")
        model = load_model(args)
        plan = model.plan()
        self.say(*nn.plan_summary(plan))
        inputs = {port.name: _uniform(port, plan.batch_size, "input") for port in model.inputs}
        labels = {port.name: _labels(port, plan.batch_size) for port in model.labels}

        for _ in range(WARM_UP_STEPS):
            model.train_step(inputs, labels)
        warm_mib = _status_mib("VmRSS")
        least, most = (args.steps, args.steps) if args.steps else (MIN_STEPS, MAX_STEPS)
        times, spent = array("f"), 0.0
        while len(times) < least or (spent < args.seconds and len(times) < most):
            start = time.perf_counter()
            loss = model.train_step(inputs, labels)
            times.append(time.perf_counter() - start)
            spent += times[-1]
        end_mib, peak_mib = _status_mib("VmRSS"), _peak_mib()
        # Further steps, so that the figures above do not include the profiler.
        for _ in times if start_profile(args, model) else ():
            model.train_step(inputs, labels)

        ordered, middle = sorted(times), len(times) // 2
        step_ms = 1e3 * (ordered[middle] + ordered[~middle]) / 2
        resident = f" ({warm_mib} after the warm-up, {end_mib} at the end)" if end_mib else ""
        self.say(
            f"Step: {step_ms:.2f} ms (median of {nn.counted(len(times), 'step')}), "
            f"{1e3 * plan.batch_size / step_ms:,.0f} samples/s, {kernels.isa()} kernels",
            f"Peak resident memory: {peak_mib} MiB{resident}",
        )
        return {
            "model": args.model.stem,
            "step_ms": round(step_ms, 3),
            "steps": len(times),
            "loss": loss,
            "peak_mib": peak_mib,
            "import_mib": import_mib,
            "warm_mib": warm_mib,
            "end_mib": end_mib,
            "isa": kernels.isa(),
            **plan_totals(plan),
        }


def _uniform(port: nn.Port, samples: int, role: str, low: float = 0, high: float = 1) -> nn.Array:
    values = np.empty((samples, *port.shape.sample), np.float32)
    kernels.random_uniform(values, low, high, nn.random_key(role, port.name), 0, threads=1)
    return values


def _labels(port: nn.Port, samples: int) -> nn.Array:
    """Random labels that the loss accepts: one class to a row where it takes probabilities."""
    low, high = port.bounds or (0, 1)
    low = low if np.isfinite(low) else min(high - 1, 0)
    high = high if np.isfinite(high) else low + 1
    values = _uniform(port, samples, "label", low, high)
    if np.dtype(port.dtype).kind != "f":
        return np.rint(values)
    if port.bounds == (0, 1) and port.shape.width > 1:
        classes = values.argmax(-1, keepdims=True)
        values.fill(0)
        np.put_along_axis(values, classes, 1, -1)
    return values


def _peak_mib() -> float:
    # ru_maxrss survives exec on Linux, so there it can be the peak of whoever started us.
    if (peak := _status_mib("VmHWM")) is not None:
        return peak
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes / 2**20, 1)


def _status_mib(field: str) -> float | None:
    """None on a system without /proc."""
    try:
        with open("/proc/self/status", errors="replace") as status:
            lines = [line for line in status if line.startswith(f"{field}:")]
    except OSError:
        return None
    return round(int(lines[0].split()[1]) / 1024, 1) if lines else None
