"""`nntrainer predict`."""

import argparse
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import (
    add_model_arguments,
    count,
    load_model,
    path,
    warn_if_untrained,
)
from nntrainer_plugins.commands.profiling import add_profile_arguments, profiled, start_profile
from nntrainer_plugins.commands.sample_files import (
    SampleFile,
    common_count,
    open_one_for_each,
    open_samples,
)
from nntrainer_plugins.commands.wording import counted

_SHOWN_VALUES = 16


class Predict(nn.Command):
    """Run a model on the samples in files.

    A classifier gives the class and score of each sample, and any other model its values.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_model_arguments(parser, weights=True)
        add_profile_arguments(parser)
        parser.add_argument(
            "inputs",
            metavar="INPUT",
            type=path,
            nargs="+",
            help="a .npy, IDX or raw float32 file; a model with several inputs takes one for each",
        )
        parser.add_argument("--limit", metavar="N", type=count, help="only the first N samples")
        parser.add_argument(
            "-o",
            "--output",
            metavar="FILE.npy",
            type=path,
            action="append",
            help="write the values to FILE.npy instead; give it once for each output",
        )

    @profiled
    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        model = load_model(args, optimizer=None, train_set=None, valid_set=None, test_set=None)
        if args.output:
            _check_outputs(args.output, model.outputs)
        with ExitStack() as files:
            if len(model.inputs) == 1:
                groups = [[open_samples(each, model.inputs[0], files)] for each in args.inputs]
            else:
                groups = [open_one_for_each(args.inputs, model.inputs, files)]
            held = sum(map(common_count, groups))
            samples = min(held, args.limit or held)
            if not samples:
                raise nn.Error(f"{args.inputs[0]} holds no samples")
            warn_if_untrained(args, model)
            start_profile(args, model)
            batches = _batches(model, groups, samples)
            if args.output:
                _write(args.output, batches, samples)
                names = ", ".join(map(str, args.output))
                self.say(f"Saved {counted(samples, 'prediction')} to {names}")
                return {"samples": samples, "saved": args.output}
            return {"samples": samples, "predictions": self._show(model, batches, keep=args.json)}

    def _show(
        self, model: nn.Model, batches: Iterator[list[nn.Array]], *, keep: bool
    ) -> list[dict[str, Any]]:
        names, classifies = [port.name for port in model.outputs], _classifies(model)
        kept, number = [], 0
        for outputs in batches:
            lines = []
            for values in zip(*outputs, strict=True):
                prediction: dict[str, Any]
                if classifies:
                    prediction = _verdict(values[0])
                    text = f"class {prediction['class']}, score {prediction['score']:.4f}"
                elif len(names) == 1:
                    prediction, text = {"values": values[0]}, _values_text(values[0])
                else:
                    by_name = dict(zip(names, values, strict=True))
                    prediction = {"values": by_name}
                    text = "; ".join(f"{name} {_values_text(v)}" for name, v in by_name.items())
                lines.append(f"{number}: {text}")
                number += 1
                if keep:
                    kept.append(prediction)
            self.say(*lines)
        return kept


def _batches(
    model: nn.Model, groups: Sequence[Sequence[SampleFile]], samples: int
) -> Iterator[list[nn.Array]]:
    """The outputs of the first `samples`, a batch at a time, so that memory does not grow."""
    for group in groups:
        end = min(group[0].count, samples)
        samples -= end
        for start in range(0, end, model.batch_size):
            indices = np.arange(start, min(start + model.batch_size, end))
            pairs = zip(model.inputs, group, strict=True)
            outputs = model.predict({port.name: file.read(indices) for port, file in pairs})
            yield outputs if isinstance(outputs, list) else [outputs]


def _check_outputs(paths: Sequence[Path], ports: Sequence[nn.Port]) -> None:
    if not len(paths) == len({each.resolve() for each in paths}) == len(ports):
        names = ", ".join(port.name for port in ports)
        raise nn.Error(f"-o needs a file of its own for each output of the model: {names}")
    for each in paths:
        if each.suffix.lower() != ".npy":
            raise nn.Error(f"cannot write {each}: predictions need the suffix .npy")
        nn.check_writable(each)


def _write(paths: Sequence[Path], batches: Iterator[list[nn.Array]], samples: int) -> None:
    with ExitStack() as stack:
        files = [stack.enter_context(nn.atomic_write(each)) for each in paths]
        for outputs in batches:
            for file, values in zip(files, outputs, strict=True):
                if not file.tell():
                    shape = (samples, *values.shape[1:])
                    header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(values.tobytes())


def _classifies(model: nn.Model) -> bool:
    """Whether the only output is a softmax over one row, or a single sigmoid."""
    port, *others = model.outputs
    if others or port.shape.sample_size != port.shape.width:
        return False
    end = next((layer for layer in model.description.layers if layer.name == port.name), None)
    loss = end if isinstance(end, nn.Loss) else model.description.loss
    if isinstance(loss, str) and loss not in ("cross", "none"):
        loss = nn.loss(loss)
    function = getattr(loss, "logits_of", None) or getattr(end, "activation", None) or ""
    return function.lower() == ("softmax" if port.shape.width > 1 else "sigmoid")


def _verdict(probabilities: nn.Array) -> dict[str, Any]:
    if not np.isfinite(probabilities).all():
        return {"class": None, "score": math.nan}
    if probabilities.size == 1:
        probabilities = np.concatenate([1 - probabilities, probabilities])
    return {"class": int(probabilities.argmax()), "score": float(probabilities.max())}


def _values_text(values: nn.Array) -> str:
    text = " ".join(f"{value:.6g}" for value in values.flat[:_SHOWN_VALUES])
    return text if values.size <= _SHOWN_VALUES else f"{text} ... ({values.size:,} values)"
