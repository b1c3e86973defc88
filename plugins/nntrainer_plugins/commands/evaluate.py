"""`nntrainer eval`."""

import argparse
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import (
    add_model_arguments,
    load_model,
    path,
    warn_if_untrained,
)
from nntrainer_plugins.commands.given_data import (
    add_data_argument,
    add_property_argument,
    producer_for,
)
from nntrainer_plugins.commands.sample_files import SampleFiles
from nntrainer_plugins.commands.wording import counted, score_text


class Evaluate(nn.Command):
    """Give a model's loss and accuracy.

    By default they are for its test set, or else for its validation set.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_model_arguments(parser, weights=True)
        data = parser.add_mutually_exclusive_group()
        data.add_argument("--on", choices=["train", "valid", "test"], help="one of its data sets")
        add_data_argument(data)
        data.add_argument(
            "--inputs",
            metavar="FILE",
            type=path,
            nargs="+",
            help="other data: a .npy, IDX or raw float32 file for each input",
        )
        parser.add_argument(
            "--labels", metavar="FILE", type=path, nargs="+", help="the labels of --inputs"
        )
        add_property_argument(parser)

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        if bool(args.inputs) != bool(args.labels):
            raise nn.Error("--inputs and --labels need each other")
        model = load_model(args, optimizer=None)
        if data := producer_for(args.data, args):
            name = str(args.data)
        elif args.inputs:
            name, data = str(args.inputs[0]), SampleFiles(args.inputs, args.labels)
        else:
            name = _data_set(args, model.description)
            data = model.description.data_sets[name]
        score = model.evaluate(data)
        warn_if_untrained(args, model)
        self.say(f"{name}: {score_text(score)}, {counted(score.samples, 'sample')}")
        return {"data": name, **asdict(score)}


def _data_set(args: argparse.Namespace, description: nn.Description) -> str:
    wanted = [f"{args.on}_set"] if args.on else ["test_set", "valid_set"]
    if found := [name for name in wanted if name in description.data_sets]:
        return found[0]
    others = "".join(f"--on {name.removesuffix('_set')}, or " for name in description.data_sets)
    raise nn.Error(f"{args.model} has no [{'] or ['.join(wanted)}]. Give {others}--data.")
