"""`nntrainer train`."""

import argparse
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import nntrainer_core as nn
from nntrainer_plugins.callbacks.stopping import StopOnSignal
from nntrainer_plugins.commands.arguments import (
    add_model_arguments,
    count,
    described_model,
    load_model,
    loading_result,
    path,
)
from nntrainer_plugins.commands.given_data import (
    add_data_argument,
    add_property_argument,
    producer_for,
)
from nntrainer_plugins.commands.profiling import add_profile_arguments, profiled, start_profile
from nntrainer_plugins.commands.progress import progress_report
from nntrainer_plugins.commands.wording import plan_totals, score_text
from nntrainer_plugins.sources import holds_weights


class Train(nn.Command):
    """Train a model on the data sets that it names.

    Given a checkpoint as MODEL, training goes on from where that was saved. With --weights it
    starts at epoch 1 with a fresh optimizer, unless the model has continue_train = true.
    SIGINT and SIGTERM finish the step, save and exit.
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
            "--validation-split", metavar="SHARE", help="hold out so much of the training set"
        )
        parser.add_argument(
            "-o", "--output", metavar="FILE", type=path, help="save to FILE after each epoch"
        )
        parser.add_argument(
            "--save-steps", metavar="N", type=count, help="save after every N steps as well"
        )
        parser.add_argument(
            "--resume", action="store_true", help="go on from the saved file, if there is one yet"
        )
        parser.add_argument(
            "--callback",
            metavar=("NAME", "KEY=VALUE"),
            nargs="+",
            action="append",
            default=[],
            help="add a callback, as in: early_stopping patience=5; may be repeated",
        )

    @profiled
    def run(self, args: argparse.Namespace) -> Mapping[str, Any]:
        if args.output:
            if not holds_weights(args.output):
                raise nn.Error(f"{args.output} would hold no weights. Save to a .safetensors file.")
            nn.check_writable(args.output)
        callbacks = [_callback(words) for words in args.callback]
        # A checkpoint keeps its save_path, and -o is the way to leave that file alone.
        changes: dict[str, Any] = {"save_path": None} if args.output else {}
        # As the model's own, the data is planned for, and the checkpoint names it.
        described = described_model(args) if args.data else None
        like = described.description.data_sets.get("train_set") if described else None
        if data := producer_for(args.data, args, like, described):
            changes["train_set"] = data
        del described  # a checkpoint's weights would be held twice
        model = load_model(args, **changes)
        target = args.output or model.description.settings.save_path
        if args.resume and not target:
            raise nn.Error("--resume needs the file to go on from: add -o FILE, or a save_path")
        self.say(*nn.plan_summary(model.plan()))

        start_profile(args, model)
        signals, start = StopOnSignal(), _Start()
        history = model.fit(
            callbacks=[signals, start, progress_report(), *callbacks],
            save_path=args.output,
            resume=args.resume,
        )
        if history.stopped:
            self.say(f"Stopped at step {model.iteration:,}: {history.stopped}")
        if skipped := model.skipped_updates:
            self.say(
                f"Skipped {nn.counted(sum(skipped.values()), 'update')} of single layers so far"
            )
        if history.test:
            self.say(
                f"Test: {score_text(history.test)}, {nn.counted(history.test.samples, 'sample')}"
            )
        saved = target if history or model.iteration != start.iteration else None
        if args.output and not saved and not (args.resume and args.output.exists()):
            model.save(saved := args.output)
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
            "stopped": history.stopped,
            "signal": signals.received,
            "cached_features": history.cached_features and asdict(history.cached_features),
            **plan_totals(model.plan()),
            **loading_result(args),
        }

    def exit_status(self, result: Mapping[str, Any]) -> int:
        """What a shell reports for the signal, so that `train && deploy` does not go on."""
        return 128 + result["signal"] if result["signal"] else 0


class _Start:
    """Says where the run starts, which is known only once any checkpoint is loaded."""

    iteration = 0

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        self.iteration, to_do = run.model.iteration, run.epoch < run.last_epoch
        if self.iteration:
            start = "Going on" if to_do else "Nothing is left to train"
            nn.Command.say(f"{start} after epoch {run.epoch}, step {self.iteration:,}")
        if cached := run.history.cached_features:
            arena = nn.size_text(run.model.plan().arena_bytes)
            nn.Command.say(f"{cached}, beside an arena of {arena}")
        if to_do and not run.save_path:
            warnings.warn("nothing will be saved. Add -o FILE.safetensors.", stacklevel=1)


def _callback(words: Sequence[str]) -> nn.Callback:
    name, properties = words[0], {}
    for word in words[1:]:
        key, equals, value = word.partition("=")
        if not equals:
            raise nn.Error(f"--callback {name}: found {word!r}, but it needs key=value")
        properties[key.strip()] = value
    try:
        return nn.callback(name, **properties)
    except nn.Error as error:
        raise nn.Error(f"--callback {name}: {error}") from error.__cause__
