"""`nntrainer eval`."""

import argparse
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import (
    add_model_arguments,
    count,
    load_model,
    loading_result,
    path,
    warn_if_untrained,
)
from nntrainer_plugins.commands.given_data import (
    add_data_argument,
    add_property_argument,
    producer_for,
)
from nntrainer_plugins.commands.profiling import add_profile_arguments, profiled, start_profile
from nntrainer_plugins.commands.sample_files import SampleFiles
from nntrainer_plugins.commands.wording import score_text

_MAX_JSON_MATRIX_CLASSES = 256


class Evaluate(nn.Command):
    """Give a model's loss, accuracy, top-k accuracy and confusion matrix.

    By default they are for its test set, or else for its validation set.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_model_arguments(parser, weights=True)
        add_profile_arguments(parser)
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
        parser.add_argument(
            "--top-k",
            metavar="K",
            type=count,
            action="append",
            help="how often the label is among the K highest outputs; may be repeated "
            "(default: 5, if there are more classes)",
        )

    @profiled
    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        if bool(args.inputs) != bool(args.labels):
            raise nn.Error("--inputs and --labels need each other")
        # `evaluate` would take a test set before a validation split.
        left_out = ["optimizer", "test_set"] if args.on == "valid" else ["optimizer"]
        model = load_model(args, **dict.fromkeys(left_out))
        if data := producer_for(args.data, args, model=model):
            name = str(args.data)
        elif args.inputs:
            name, data = str(args.inputs[0]), SampleFiles(args.inputs, args.labels)
        elif args.on in (None, "valid") and _has_only_a_split(model.description):
            name, data = "validation_split", None
        else:
            name = _data_set(args, model.description)
            data = model.description.data_sets[name]
        start_profile(args, model)
        score = model.evaluate(data)
        warn_if_untrained(args, model)
        self.say(f"{name}: {score_text(score)}, {nn.counted(score.samples, 'sample')}")
        confusion = score.confusion
        usual = [5] if confusion and confusion.classes > 5 else []
        top_k = {k: score.top_k(k) for k in sorted(args.top_k or usual)}
        if confusion:
            self.say(*(f"Top-{k} accuracy {share:.2%}" for k, share in top_k.items()))
            self.say("", *str(confusion).split("\n"))
        elif top_k:
            warnings.warn("--top-k is ignored, as the labels are not one class each", stacklevel=1)
        return {
            "data": name,
            **asdict(score),
            "top_k": top_k,
            "confusion": confusion and _as_json(confusion),
            **loading_result(args),
        }


def _as_json(confusion: nn.Confusion) -> dict[str, Any]:
    small = confusion.classes <= _MAX_JSON_MATRIX_CLASSES
    return {**vars(confusion), "matrix": confusion.matrix() if small else None}


def _has_only_a_split(description: nn.Description) -> bool:
    return bool(description.settings.validation_split) and set(description.data_sets) == {
        "train_set"
    }


def _data_set(args: argparse.Namespace, description: nn.Description) -> str:
    wanted = [f"{args.on}_set"] if args.on else ["test_set", "valid_set"]
    if found := [name for name in wanted if name in description.data_sets]:
        return found[0]
    others = "".join(f"--on {name.removesuffix('_set')}, or " for name in description.data_sets)
    raise nn.Error(f"{args.model} has no [{'] or ['.join(wanted)}]. Give {others}--data.")
