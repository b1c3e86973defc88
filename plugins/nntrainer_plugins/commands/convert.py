"""`nntrainer convert`."""

import argparse
import os
import warnings
from collections.abc import Mapping
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import (
    MODEL_HELP,
    add_matching_arguments,
    add_override_argument,
    is_untrained,
    loading_result,
    path,
    read_model,
)
from nntrainer_plugins.sources import holds_weights


class Convert(nn.Command):
    """Write a model in another format.

    The suffixes pick the formats. Optimizer state and counters go along where both hold them.
    An .onnx or .tflite file is an inference model for another runtime.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("model", metavar="IN", type=path, help=MODEL_HELP)
        parser.add_argument("output", metavar="OUT", type=path, help="the file to write")
        parser.add_argument(
            "--weights", metavar="FILE", type=path, help="weights for IN, such as NNTrainer's .bin"
        )
        add_matching_arguments(parser)
        add_override_argument(parser)
        parser.add_argument(
            "--inference", action="store_true", help="leave out the optimizer and the data sets"
        )
        parser.add_argument(
            "--option",
            metavar="KEY=VALUE",
            type=_option,
            action="append",
            default=[],
            help="a property of OUT's format, as in batch_size=8 for .tflite; may be repeated",
        )
        adapters = parser.add_mutually_exclusive_group()
        adapters.add_argument(
            "--merge",
            action="store_true",
            help="add low-rank changes to the weights that they adapt",
        )
        adapters.add_argument(
            "--save-adapter", action="store_true", help="write only what trains, as an adapter"
        )

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        nn.check_writable(args.output)
        if args.option and args.save_adapter:
            raise nn.Error("an adapter takes no --option")
        parts = ("optimizer", "scheduler", "train_set", "valid_set", "test_set")
        left_out: dict[str, Any] = dict.fromkeys(parts if args.inference else ())
        model = read_model(args, left_out, progress=not (args.skip or args.partial))
        model.plan()  # an INI file too is written only if it plans
        keeps_them = holds_weights(args.output)
        if keeps_them and is_untrained(args, model):
            # It is one forgotten flag from putting random weights in the place of trained ones.
            if os.path.exists(args.output):
                raise nn.Error(
                    f"{args.model} holds no weights, so initial ones would replace {args.output}. "
                    "Add --weights FILE, or remove that file first."
                )
            warnings.warn(
                f"{args.model} holds no weights, so {args.output} gets the initial ones. "
                "Add --weights FILE.",
                stacklevel=1,
            )
        model = model.merged() if args.merge else model
        if args.save_adapter:
            model.save_adapter(args.output)
        else:
            model.save(args.output, **dict(args.option))
        if args.weights and not keeps_them:
            warnings.warn(f"{args.output} holds no weights, so they were left out", stacklevel=1)
        size_bytes = os.path.getsize(args.output)
        self.say(f"Saved {args.output} ({nn.size_text(size_bytes)})")
        return {"saved": args.output, "size_bytes": size_bytes, **loading_result(args)}


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"found {text!r}, but it needs key=value")
    return key.strip(), value.strip()
