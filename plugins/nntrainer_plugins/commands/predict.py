"""`nntrainer predict`."""

import argparse
import csv
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import nntrainer_core as nn
from nntrainer_plugins.answers import answer_text, answers, may_give_logits
from nntrainer_plugins.commands.arguments import (
    add_model_arguments,
    count,
    load_model,
    loading_result,
    path,
    warn_if_untrained,
)
from nntrainer_plugins.commands.given_data import (
    add_property_argument,
    input_batches,
    open_for_prediction,
    producer_for,
    producer_type,
)
from nntrainer_plugins.commands.profiling import add_profile_arguments, profiled, start_profile
from nntrainer_plugins.commands.sample_files import SampleFiles
from nntrainer_plugins.sources import is_bare

Outputs = list[nn.Array]


class Predict(nn.Command):
    """Run a model on images, tables or arrays.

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
            help="an image, a folder of images, a CSV, TSV or .npz file; or a .npy, IDX or raw "
            "float32 file, of which a model with several inputs takes one for each",
        )
        add_property_argument(parser)
        parser.add_argument("--limit", metavar="N", type=count, help="only the first N samples")
        parser.add_argument(
            "-o",
            "--output",
            metavar="FILE",
            type=path,
            action="append",
            help="write to one FILE.csv instead, or the values to a FILE.npy for each output",
        )

    @profiled
    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        model = load_model(args, optimizer=None, train_set=None, valid_set=None, test_set=None)
        if args.output:
            _check_outputs(args.output, args.inputs, model.outputs)
        with ExitStack() as stack:
            parts, samples = [], 0
            for producer in _producers(args, model):
                stack.callback(producer.close)
                try:
                    open_for_prediction(producer, model)
                except nn.Error as error:
                    error.key = None if error.key == "path" else error.key  # no key was typed
                    raise
                held = producer.length() or 0
                parts.append((producer, min(held, args.limit - samples) if args.limit else held))
                samples += parts[-1][1]
            if not samples:
                raise nn.Error(f"{args.inputs[0]} holds no samples")
            warn_if_untrained(args, model)
            if not args.output or args.output[0].suffix.lower() == ".csv":
                _warn_if_raw(args.model, model)
            start_profile(args, model)
            batches = _batches(model, parts)
            records = (
                {"file": str(file), **answer} if file else answer
                for answer, file in zip(answers(model, batches), _files(parts), strict=True)
            )
            if not args.output:
                shown = self._show(records, keep=args.json)
                return {"samples": samples, "predictions": shown, **loading_result(args)}
            if args.output[0].suffix.lower() == ".csv":
                _write_table(args.output[0], records, model.outputs[0].name)
            else:
                _write_arrays(args.output, batches, samples)
        self.say(f"Saved {nn.counted(samples, 'prediction')} to {', '.join(map(str, args.output))}")
        return {"samples": samples, "saved": args.output, **loading_result(args)}

    def _show(self, records: Iterable[dict[str, Any]], *, keep: bool) -> list[dict[str, Any]]:
        kept = []
        for number, record in enumerate(records):
            self.say(f"{record.get('file', number)}: {answer_text(record)}")
            if keep:
                kept.append(record)
        return kept


def _warn_if_raw(file: Path, model: nn.Model) -> None:
    if is_bare(file) and may_give_logits(model):
        warnings.warn(
            f"{file} does not say what its output means, so these are the raw values of "
            f"'{model.outputs[0].name}'. If they are a classifier's logits, "
            "--set model.loss=cross_softmax gives each sample's class and its probability",
            stacklevel=1,
        )


def _producers(args: argparse.Namespace, model: nn.Model) -> list[nn.Producer]:
    """A file of one array serves one input, and any other file all of them."""
    single = [each.suffix.lower() == ".npy" or not producer_type(each) for each in args.inputs]
    if all(single):
        producer_for(None, args)
        if len(model.inputs) > 1:
            return [SampleFiles(args.inputs)]
    return [
        producer_for(None if alone else each, args, model=model) or SampleFiles([each])
        for each, alone in zip(args.inputs, single, strict=True)
    ]


def _batches(model: nn.Model, parts: Sequence[tuple[nn.Producer, int]]) -> Iterator[Outputs]:
    """A batch at a time, so that memory does not grow."""
    names = [port.name for port in model.inputs]
    for producer, samples in parts:
        for inputs in input_batches(producer, model, samples):
            outputs = model.predict(dict(zip(names, inputs, strict=True)))
            yield outputs if isinstance(outputs, list) else [outputs]


def _files(parts: Sequence[tuple[nn.Producer, int]]) -> Iterator[Path | None]:
    """For each sample, the file that it has to itself."""
    for producer, samples in parts:
        yield from map(getattr(producer, "file", lambda _: None), range(samples))


def _check_outputs(paths: Sequence[Path], inputs: Sequence[Path], ports: Sequence[nn.Port]) -> None:
    table = len(paths) == 1 and paths[0].suffix.lower() == ".csv"
    if not table and not len(paths) == len({each.resolve() for each in paths}) == len(ports):
        names = ", ".join(port.name for port in ports)
        raise nn.Error(f"-o needs a file of its own for each output of the model: {names}")
    for each in paths:
        if not table and each.suffix.lower() != ".npy":
            raise nn.Error(f"cannot write {each}: predictions need the suffix .npy, or one .csv")
        if any(each.resolve() == given.resolve() for given in inputs):
            raise nn.Error(f"cannot write {each}: it is one of the inputs")
        nn.check_writable(each)


def _write_arrays(paths: Sequence[Path], batches: Iterable[Outputs], samples: int) -> None:
    with ExitStack() as stack:
        files = [stack.enter_context(nn.atomic_write(each)) for each in paths]
        for outputs in batches:
            for file, values in zip(files, outputs, strict=True):
                if not file.tell():
                    shape = (samples, *values.shape[1:])
                    header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(values.tobytes())


def _write_table(target: Path, records: Iterable[dict[str, Any]], first_output: str) -> None:
    with nn.atomic_write(target) as file:
        file.write("\ufeff".encode())  # or Excel takes the text for the system's code page
        for number, record in enumerate(records):
            cells = {"sample": record.get("file", number)}
            if "class" in record:
                cells |= {"class": record.get("name", record["class"]), "score": record["score"]}
            values = record.get("values", {})
            for name, v in (values if isinstance(values, dict) else {first_output: values}).items():
                cells |= {f"{name}[{i}]" if v.size > 1 else name: x for i, x in enumerate(v.flat)}
            rows: list[Iterable[Any]] = [cells.values()] if number else [cells, cells.values()]
            csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(
                map(_inert, row) for row in rows
            )
            file.write(text.getvalue().encode("utf-8", "backslashreplace"))


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if formula and not cell[1:].isdecimal() else cell
