"""`nntrainer plan`."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import add_model_arguments, load_model
from nntrainer_plugins.commands.wording import plan_summary, plan_totals, size_text

Kind = nn.TensorKind

# Nine kinds would not fit across a terminal.
_COLUMNS = {
    "weights": (Kind.WEIGHT, Kind.STATE),
    "optimizer": (Kind.OPTIMIZER,),
    "forward": (Kind.DATA, Kind.ACTIVATION, Kind.SAVED),
    "backward": (Kind.DERIVATIVE, Kind.GRADIENT),
    "scratch": (Kind.SCRATCH,),
}


class Plan(nn.Command):
    """Show the memory that a model needs, by layer and by kind of tensor.

    It reads no data, and allocates nothing for an INI file.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_model_arguments(parser, weights=False)
        parser.add_argument("--inference", action="store_true", help="plan without the optimizer")

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        model = load_model(args, optimizer=None) if args.inference else load_model(args)
        plan, app = model.plan(), nn.AppContext.default()
        layers = [
            {
                "name": layer.name,
                "type": app.name_of(type(layer.layer)),
                "output_shapes": [str(shape) for shape in layer.output_shapes],
                "parameters": layer.parameters,
                "trained_parameters": layer.trained_parameters,
                "bytes_by_kind": layer.bytes_by_kind,
            }
            for layer in plan.layers
        ]
        notes = _notes(model.description)
        self.say(*_by_layer(layers, plan), "", *_by_kind(plan), "")
        self.say(*notes, *[""] * bool(notes), *plan_summary(plan))
        return {
            **plan_totals(plan),
            "bytes_by_kind": plan.bytes_by_kind,
            "peak_bytes_by_kind": plan.peak_bytes_by_kind,
            "layers": layers,
            "notes": notes,
        }


def _notes(description: nn.Description) -> list[str]:
    """How the file was read, wherever its text could mean something else."""
    parts = {"Model": description.settings, **{str(x.name): x for x in description.layers}}
    return [
        f"[{name}] {key}: {note}"
        for name, part in parts.items()
        for key, note in (nn.place_of(part) or nn.Place()).notes.items()
    ]


def _by_layer(layers: Sequence[Mapping[str, Any]], plan: nn.Plan) -> list[str]:
    totals = plan.bytes_by_kind
    columns = {name: kinds for name, kinds in _COLUMNS.items() if any(map(totals.get, kinds))}
    rows = [
        [
            layer["name"],
            layer["type"],
            ", ".join(layer["output_shapes"]),
            f"{layer['parameters']:,}" if layer["parameters"] else "-",
            *(_size(sum(map(layer["bytes_by_kind"].get, kinds))) for kinds in columns.values()),
        ]
        for layer in layers
    ]
    return _table(["layer", "type", "output", "parameters", *columns], rows, text_columns=3)


def _by_kind(plan: nn.Plan) -> list[str]:
    totals, peaks = plan.bytes_by_kind, plan.peak_bytes_by_kind
    rows = [[k.value, _size(totals[k]), _size(peaks[k])] for k in Kind if totals[k] or peaks[k]]
    rows.append(["total", _size(sum(totals.values())), _size(sum(peaks.values()))])
    return _table(["kind", "all tensors", "at the fullest step"], rows, text_columns=1)


def _table(headers: list[str], rows: list[list[str]], *, text_columns: int) -> list[str]:
    align = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(rows, headers, colalign=align, disable_numparse=True).split("\n")


def _size(size_bytes: int) -> str:
    return size_text(size_bytes) if size_bytes else "-"
