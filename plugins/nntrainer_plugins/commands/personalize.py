"""`nntrainer personalize`."""

import argparse
import math
import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import count, path
from nntrainer_plugins.commands.given_data import add_property_argument, given_properties
from nntrainer_plugins.commands.wording import plan_totals
from nntrainer_plugins.personalizing import few_shot
from nntrainer_plugins.personalizing.features import Features, unit_length
from nntrainer_plugins.personalizing.labelled import Labelled, is_folder
from nntrainer_plugins.producers.classes import listed
from nntrainer_plugins.sources import is_bare

LEARNING_RATE = 0.03
STEPS = 200  # by default, but in no fewer epochs than these
FEWEST_EPOCHS = 5

_SETTINGS = ("batch_size", "threads", "seed", "memory_budget", "swap_dir")
_FOR_A_HEAD = ("epochs", "learning_rate")
_FOR_A_BACKBONE = ("output_layer", "input_shape", "mean", "std", "simpleshot")


class Personalize(nn.Command):
    """Teach a pretrained network your own classes.

    The backbone stays frozen, and each sample passes through it once. A linear head is trained on
    its features, or with --simpleshot each class is their mean, and classes can be added later.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add, start = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
        start.add_argument(
            "--backbone",
            metavar="NAME_OR_FILE",
            help="a name on the hub, its folder, or an .onnx, .tflite or .safetensors file",
        )
        start.add_argument(
            "--add-to", metavar="MODEL", type=path, help="add the classes to this SimpleShot model"
        )
        add("--data", metavar="PATH", type=path, required=True, help="class folders, or a CSV file")
        add_property_argument(parser)
        add("-o", "--output", metavar="FILE", type=path, required=True, help="a .safetensors file")
        add("--output-layer", metavar="NAME", help="take the features from this node")
        add("--input-shape", metavar="SHAPE", help="in the backbone's order, as in 3:160:160")
        add("--mean", metavar="R,G,B", type=_numbers, help="to subtract from pixels of 0 to 1")
        add("--std", metavar="R,G,B", type=_numbers, help="to divide them by after that")
        add(
            "--simpleshot",
            metavar="VARIANT",
            nargs="?",
            const="cl2n",
            type=str.lower,
            choices=few_shot.VARIANTS,
            help="class means in place of a head: un, l2n, or by default cl2n",
        )
        add(
            "--validation-split",
            metavar="SHARE",
            default="0.2",
            help="of each class, held out for the score; by default 0.2",
        )
        add("--epochs", metavar="N", type=count, help=f"by default, enough for {STEPS} steps")
        add("--learning-rate", metavar="RATE", help=f"of Adam; by default {LEARNING_RATE}")
        add("--batch-size", metavar="N", type=count, help="samples for each update; by default 32")
        add("--seed", metavar="N", help="for the split and the shuffling")
        add("--threads", metavar="N", type=count, help="by default, the cores that may be used")
        add("--memory-budget", metavar="SIZE", help="for the arena and the features: 64MiB, or min")
        add("--swap-dir", metavar="DIR", type=path, help="let the budget swap to DIR")

    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        _check(args)
        settings = _given(args, *_SETTINGS)
        checked = nn.Settings(**settings, validation_split=args.validation_split)

        @cache
        def features() -> Features:
            keys = _given(args, "output_layer", "input_shape", "threads")
            return Features.of(args.backbone, from_images=is_folder(args.data), **keys)

        def reader() -> nn.Model:
            return nn.Model.load(args.add_to, **settings) if args.add_to else features().alone

        samples = Labelled.of(args.data, None, reader, given_properties(args))
        if not args.add_to:
            samples.need_two_classes()
        known = (reader().class_names or ()) if args.add_to else ()
        training, held = samples.split(checked.validation_split, checked.seed, {*known})
        self.say(
            f"{nn.counted(len(samples), 'sample')} of {listed(samples.names)}: "
            f"{len(training):,} to learn from, {len(held):,} held out"
        )
        history = nn.History()
        if args.add_to:
            model = _with_more_classes(args, training, settings)
        else:
            settings |= _scaling(args, features())
            self.say(f"Features: {features().width:,} from '{features().node}'")
            if is_bare(args.backbone) and "input_scaling" not in settings:
                self.say("Pixels: from 0 to 1, since there is no --mean or --std")
            if args.simpleshot:
                model = few_shot.learn_means(features(), training, args.simpleshot, None, settings)
            else:
                model, history = _with_head(args, features(), training, settings)

        names = model.class_names or ()
        score = model.evaluate(held.producer(names)) if len(held) else None
        if score:
            self.say(
                f"Held out: accuracy {score.accuracy:.2%} on {nn.counted(len(held), 'sample')}"
            )
        model.save(args.output)
        self.say(f"Saved {args.output}, with {len(names):,} classes")
        return {
            "classes": names,
            "training_samples": len(training),
            "held_out": score and {"accuracy": score.accuracy, "samples": score.samples},
            "epochs": len(history),
            "loss": history[-1].loss if history else None,
            "saved": args.output,
            "cached_features": history.cached_features and asdict(history.cached_features),
            **plan_totals(model.plan()),
        }


def _check(args: argparse.Namespace) -> None:
    for mode, unused in ("add_to", _FOR_A_HEAD + _FOR_A_BACKBONE), ("simpleshot", _FOR_A_HEAD):
        for key in _given(args, *unused) if getattr(args, mode) else ():
            raise nn.Error(f"--{key} has no meaning with --{mode}".replace("_", "-"))
    if args.output.suffix.lower() != ".safetensors":
        raise nn.Error(
            f"cannot write {args.output}: it needs the suffix .safetensors. "
            "`nntrainer convert` makes other formats from that."
        )
    nn.check_writable(args.output)
    _optimizer(args)
    if args.backbone and os.path.realpath(args.backbone) == os.path.realpath(args.output):
        raise nn.Error(f"cannot write {args.output}: it is the backbone")


def _with_head(
    args: argparse.Namespace, features: Features, samples: Labelled, settings: dict[str, Any]
) -> tuple[nn.Model, nn.History]:
    """The problem is convex, so the head can start from zeros."""
    keys = {"unit": len(samples.names), "weight_initializer": "zeros", "activation": "softmax"}
    # The head's weights, with Adam's state and the gradient's sum, and the cache.
    classes, whole = len(samples.names), nn.Settings(**settings)
    beside_bytes = 4 * (features.width + classes + 1) * (5 * classes + len(samples))
    at_once = features.samples_at_once(whole, beside_bytes)
    model = features.model(
        [unit_length(), nn.layer("fully_connected", name="head", **keys)],
        loss="cross",
        optimizer=_optimizer(args),
        class_names=samples.names,
        **settings | {"batch_size": at_once, "accumulate_steps": whole.batch_size // at_once},
    )
    steps = math.ceil(len(samples) / whole.batch_size)
    epochs = args.epochs or max(math.ceil(STEPS / steps), FEWEST_EPOCHS)
    history = model.fit(samples.producer(samples.names), epochs=epochs, callbacks=[_Report()])
    return model, history


def _with_more_classes(
    args: argparse.Namespace, samples: Labelled, settings: dict[str, Any]
) -> nn.Model:
    """As `add_classes`, but with one model in memory at a time."""
    model = nn.Model.load(args.add_to, **settings)
    with nn.located(nn.Place(file=str(args.add_to))):
        names, means = few_shot.grown(model, samples)
    last = str(model.description.layers[-1].name)
    kept = {key: getattr(model.description.settings, key) for key in few_shot.LEARNT}
    del model
    wider = {f"{last}.num_class": len(names)}
    model = nn.Model.load(
        args.add_to, overrides=wider, skip=last, class_names=names, **kept, **settings
    )
    for name, values in means.items():
        model.weights[name] = values
    few_shot.take_in(model, samples)
    return model


class _Report:
    """Only the first epoch takes any time, unless the features do not fit."""

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        cached = run.history.cached_features
        lines = (line for line in nn.plan_summary(run.model.plan()) if "may be cached" not in line)
        nn.Command.say(*lines, str(cached or "Cached features: none"))

    def on_epoch_end(self, run: nn.TrainingRun) -> None:
        result = run.history[-1]
        if run.epoch in (1, run.last_epoch) or result.seconds > 1:
            nn.Command.say(
                f"Epoch {run.epoch}/{run.last_epoch}: loss {result.loss:.4g} "
                f"({result.seconds:.1f} s)"
            )


def _scaling(args: argparse.Namespace, features: Features) -> dict[str, Any]:
    if not (args.mean or args.std):
        return {}
    entry: dict[str, Any] = {"pixels": True}
    channels = features.inputs[0].shape.channel
    for key, values in ("mean", args.mean or [0.0]), ("std", args.std or [1.0]):
        if len(values) not in (1, channels) or (key == "std" and min(values) <= 0):
            above = " above 0" * (key == "std")
            raise nn.Error(
                f"--{key} needs one number{above}, or one for each of {channels} channels"
            )
        entry[key] = [[[value]] for value in values]
    return {"input_scaling": [entry]}


def _given(args: argparse.Namespace, *keys: str) -> dict[str, Any]:
    return {key: getattr(args, key) for key in keys if getattr(args, key) is not None}


def _numbers(text: str) -> list[float]:
    try:
        if all(map(math.isfinite, values := [float(each) for each in text.split(",")])):
            return values
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"found {text!r}, but it needs numbers, as in 0.5,0.5,0.5")


def _optimizer(args: argparse.Namespace) -> nn.Optimizer:
    return nn.optimizer("adam", learning_rate=args.learning_rate or LEARNING_RATE)
