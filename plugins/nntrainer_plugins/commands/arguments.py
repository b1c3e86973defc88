"""The arguments that the commands on a model share, and the model that they describe."""

import argparse
import math
import os
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.sources import lacks_weights

MODEL_HELP = "an INI file, a checkpoint, or a pretrained model: a file, folder or name on the hub"


def add_model_arguments(parser: argparse.ArgumentParser, *, weights: bool) -> None:
    parser.add_argument("model", metavar="MODEL", type=path, help=MODEL_HELP)
    add_override_argument(parser)
    parser.add_argument("--batch-size", metavar="N", type=count, help="samples in a step")
    parser.add_argument(
        "--threads", metavar="N", type=count, help="by default, the cores that the process may use"
    )
    parser.add_argument(
        "--accumulate-steps", metavar="N", type=count, help="in training, update once for N batches"
    )
    parser.add_argument(
        "--memory-budget", metavar="SIZE", help="the most that the arena may take: 64MiB, or min"
    )
    parser.add_argument("--swap-dir", metavar="DIR", type=path, help="let the budget swap to DIR")
    parser.add_argument(
        "--bfloat16", metavar="WHAT", help="store in 16 bits: activations,frozen_weights, or none"
    )
    if weights:
        parser.add_argument("--weights", metavar="FILE", type=path, help="load weights from FILE")
        add_matching_arguments(parser)


def add_matching_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--adapter", metavar="FILE", type=path, help="an adapter, for which the model is the base"
    )
    parser.add_argument(
        "--skip",
        metavar="PATTERN",
        action="append",
        default=[],
        help="do not load the weights of these layers, as in 'head*'; may be repeated",
    )
    parser.add_argument(
        "--partial", action="store_true", help="take from --weights whatever fits the model"
    )


def add_override_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        metavar="SECTION.KEY=VALUE",
        type=_assignment,
        action="append",
        default=[],
        help="change a key of the model, as in fc1.unit=64; may be repeated",
    )


def load_model(args: argparse.Namespace, **keywords: Any) -> nn.Model:
    return read_model(args, _flags(args) | keywords)


def described_model(args: argparse.Namespace) -> nn.Model:
    """MODEL, to look at before its data is chosen."""
    return _model_alone(args, _flags(args) | {"optimizer": None})


def read_model(
    args: argparse.Namespace, keywords: dict[str, Any], *, progress: bool = False
) -> nn.Model:
    """MODEL with `--set` and `--weights`."""
    weights, skip = getattr(args, "weights", None), getattr(args, "skip", [])
    partial = getattr(args, "partial", False)
    if partial and not weights:
        raise nn.Error("--partial needs --weights FILE")
    if weights and getattr(args, "adapter", None):
        raise nn.Error(
            "--adapter takes its base from MODEL, so give the base there, not as --weights"
        )
    model = _model_alone(args, keywords)
    if weights:
        progress = progress or model.description.settings.continue_train
        report = model.load_weights(weights, skip=skip, partial=partial, progress=progress)
        if skip or partial:
            nn.Command.say(*f"{weights}: {report}".split("\n"))
        args.load_report = report
    return model


def loading_result(args: argparse.Namespace) -> dict[str, Any]:
    """For a command's JSON: what was taken from `--weights`, if it could be less than all."""
    chosen = args.weights and (args.skip or args.partial)
    return {"weights": asdict(args.load_report)} if chosen else {}


def warn_if_untrained(args: argparse.Namespace, model: nn.Model) -> None:
    if is_untrained(args, model):
        saved = model.description.settings.save_path
        example = saved if saved and os.path.exists(saved) else "FILE"
        warnings.warn(
            f"{args.model} holds no weights, so these results come from the initial ones. "
            f"Give a checkpoint as the model, or add --weights {example}",
            stacklevel=1,
        )


def is_untrained(args: argparse.Namespace, model: nn.Model) -> bool:
    return not (args.weights or args.adapter) and lacks_weights(args.model, model)


def path(text: str) -> Path:
    if not text or "\0" in text:
        raise argparse.ArgumentTypeError(f"found {text!r}, but it needs a path")
    return Path(os.path.expanduser(text))


def count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19 and int(text) > 0):
        raise argparse.ArgumentTypeError(f"found {text!r}, but it needs a whole number, at least 1")
    return int(text)


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"found {text!r}, but it needs seconds, at least 0")
    return value


def _flags(args: argparse.Namespace) -> dict[str, Any]:
    """A flag that is named like a key of `[Model]` overrules both the file and `--set`."""
    flags = {key: getattr(args, key, None) for key in nn.Settings.declared_properties()}
    return {key: value for key, value in flags.items() if value is not None}


def _model_alone(args: argparse.Namespace, keywords: dict[str, Any]) -> nn.Model:
    """Without `--weights`, `--skip` is for MODEL's own."""
    skip = () if getattr(args, "weights", None) else getattr(args, "skip", ())
    keywords = keywords | {"adapter": getattr(args, "adapter", None)}
    return nn.Model.load(args.model, overrides=dict(args.set), skip=skip, **keywords)


def _assignment(text: str) -> tuple[str, str]:
    target, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"found {text!r}, but it needs section.key=value")
    return target.strip(), value.strip()
