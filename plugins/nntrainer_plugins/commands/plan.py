"""`nntrainer plan`."""

import argparse
from collections.abc import Mapping
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import add_model_arguments, load_model
from nntrainer_plugins.commands.wording import plan_totals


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
        self.say(*nn.plan_tables(plan, app))
        self.say(*notes, *[""] * bool(notes), *nn.plan_summary(plan))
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
