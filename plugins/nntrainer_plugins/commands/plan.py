"""`nntrainer plan`."""

import argparse
from collections.abc import Mapping
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import add_model_arguments, load_model, path
from nntrainer_plugins.commands.budgets import budget_curve, draw_budgets
from nntrainer_plugins.commands.wording import plan_summary, plan_totals
from nntrainer_plugins.pictures import check_picture


class Plan(nn.Command):
    """Show the memory that a model needs, by layer and by kind of tensor.

    It reads no data, and allocates nothing for an INI file. A .csv file in place of the model is a
    bare placement problem, with the columns id, lower, upper and size.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_model_arguments(parser, weights=False)
        parser.add_argument("--inference", action="store_true", help="plan without the optimizer")
        parser.add_argument("--planner", metavar="NAME", help="the plugin that lays out the arena")
        parser.add_argument(
            "--plot", metavar="FILE", type=path, help="draw the arena over time: .svg, .png or .pdf"
        )
        parser.add_argument(
            "--plot-budgets",
            metavar="FILE",
            type=path,
            help="draw the expected step time against the memory budget",
        )

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        for picture in filter(None, [args.plot, args.plot_budgets]):
            check_picture(picture)
        if args.plot and args.plot_budgets and args.plot.resolve() == args.plot_budgets.resolve():
            raise nn.Error(f"--plot and --plot-budgets both name {args.plot}, but need a file each")
        if args.model.suffix.lower() in (".csv", ".tsv"):
            from nntrainer_plugins.commands.problem import plan_problem

            return plan_problem(args)
        keywords: dict[str, Any] = {"optimizer": None} if args.inference else {}
        model = load_model(args, **keywords)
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
        self.say(*notes, *[""] * bool(notes), *plan_summary(plan))
        result = {
            **plan_totals(plan),
            "bytes_by_kind": plan.bytes_by_kind,
            "peak_bytes_by_kind": plan.peak_bytes_by_kind,
            "layers": layers,
            "notes": notes,
        }
        if args.plot:
            from nntrainer_plugins.commands.arena_picture import draw_plan

            draw_plan(args.plot, plan, args.model.stem)
        if args.plot_budgets:
            curve = budget_curve(lambda **more: load_model(args, **keywords, **more).plan())
            self.say("", *map(str, curve))
            draw_budgets(args.plot_budgets, args.model.stem, curve)
            result["budgets"] = [point._asdict() for point in curve]
        return result


def _notes(description: nn.Description) -> list[str]:
    """How the file was read, wherever its text could mean something else."""
    parts = {"Model": description.settings, **{str(x.name): x for x in description.layers}}
    return [
        f"[{name}] {key}: {note}"
        for name, part in parts.items()
        for key, note in (nn.place_of(part) or nn.Place()).notes.items()
    ]
