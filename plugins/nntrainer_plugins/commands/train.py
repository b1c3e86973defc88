"""`nntrainer train`."""

import argparse
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.commands.arguments import (
    add_model_arguments,
    count,
    holds_weights,
    load_model,
    path,
)
from nntrainer_plugins.commands.given_data import (
    add_data_argument,
    add_property_argument,
    producer_for,
)
from nntrainer_plugins.commands.profiling import add_profile_arguments, profiled, start_profile
from nntrainer_plugins.commands.progress import progress_report
from nntrainer_plugins.commands.wording import counted, plan_summary, plan_totals, score_text


class Train(nn.Command):
    """Train a model on the data sets that it names.

    Given a checkpoint as MODEL, training goes on from where that was saved. With --weights it
    starts at epoch 1 with a fresh optimizer, unless the model has continue_train = true.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_model_arguments(parser, weights=True)
        add_profile_arguments(parser)
        add_data_argument(parser)
        add_property_argument(parser)
        parser.add_argument(
            "--epochs", metavar="N", type=count, help="the total, counting those already done"
        )
        parser.add_argument("--seed", metavar="N", help="for weights, shuffling and dropout")
        parser.add_argument(
            "-o", "--output", metavar="FILE", type=path, help="save to FILE after each epoch"
        )

    @profiled
    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        if args.output:
            if not holds_weights(args.output):
                raise nn.Error(f"{args.output} would hold no weights. Save to a .safetensors file.")
            nn.check_writable(args.output)
        # A checkpoint keeps its save_path, and -o is the way to leave that file alone.
        model = load_model(args, save_path=None) if args.output else load_model(args)
        plan, target = model.plan(), args.output or model.description.settings.save_path
        self.say(*plan_summary(plan))
        if model.iteration:
            self.say(f"Going on after epoch {model.epoch}, step {model.iteration:,}")

        start_profile(args, model)
        data = producer_for(args.data, args, like=model.description.data_sets.get("train_set"))
        history = model.fit(data, callbacks=[_Saver(args.output), progress_report()])
        if skipped := model.skipped_updates:
            self.say(f"Skipped {counted(sum(skipped.values()), 'update')} of single layers so far")
        if history.test:
            self.say(f"Test: {score_text(history.test)}, {counted(history.test.samples, 'sample')}")
        if args.output and not history:
            model.save(args.output)
        saved = target if history else args.output
        if saved:
            self.say(f"Saved {saved}")
        return {
            "epoch": model.epoch,
            "iteration": model.iteration,
            "skipped_updates": skipped,
            "loss": history[-1].loss if history else None,
            "history": [asdict(result) for result in history],
            "test": asdict(history.test) if history.test else None,
            "saved": saved,
            **plan_totals(plan),
        }


@dataclass(eq=False)
class _Saver:
    """Unlike `save_path`, which the core sees to, `output` does not become part of the model."""

    output: Path | None

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        kept = self.output or run.model.description.settings.save_path
        if not kept and run.epoch < run.last_epoch:
            warnings.warn("nothing will be saved. Add -o FILE.safetensors.", stacklevel=1)

    def on_epoch_end(self, run: nn.TrainingRun) -> None:
        if self.output:
            run.model.save(self.output)
