"""The client's side of a round."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod
from flwr.common.constant import ErrorCode

import nntrainer_core as nn
from nntrainer_flower._arrays import get_arrays, meaning, set_arrays

_COUNTERS = "nntrainer.counters"
_Work = Callable[[nn.Model, int, Context], RecordDict]


def client_app(
    load: Callable[[Context], nn.Model],
    *,
    callbacks: Iterable[object] = (),
    mods: Iterable[Mod] = (),
) -> ClientApp:
    """A Flower client that trains and evaluates a model on the model's own data sets.

    `load(context)` gives the model, and is called for each message. `callbacks` go to each round's
    `fit`, and `mods` to Flower.
    """
    if not callable(load):
        raise nn.Error("it needs a function that takes Flower's context and gives the model")
    app = ClientApp(mods=list(mods))
    app.train()(partial(_answer, load, partial(_train, list(callbacks))))
    app.evaluate()(partial(_answer, load, _evaluate))
    return app


class _Refusal(nn.Error):
    """An error that the server may read. Any other might quote the device's data or paths."""


@contextmanager
def _told_to_server() -> Iterator[None]:
    try:
        yield
    except nn.Error as error:
        raise _Refusal(str(error)) from None


def _answer(
    load: Callable[[Context], nn.Model], work: _Work, message: Message, context: Context
) -> Message:
    try:
        records = list(message.content.array_records.values())
        if len(records) != 1:
            raise _Refusal(f"the message has {len(records)} ArrayRecords, but it needs one")
        epochs = _epochs(message)
        if not isinstance(model := load(context), nn.Model):
            raise nn.Error(f"the function gave a {type(model).__name__}, but it needs an nn.Model")
        model.plan()  # a budget that cannot be met is the device's own affair
        with _told_to_server():
            set_arrays(model, records[0])
        return Message(work(model, epochs, context), reply_to=message)
    except Exception as error:  # Flower would send the server the text of any that escaped
        unforeseen = not isinstance(error, nn.Error)
        logging.getLogger("flwr").error("nntrainer: %s", error, exc_info=unforeseen)
        private = "the client's own model or data failed. Its log says why."
        reason = str(error) if isinstance(error, _Refusal) else private
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)


def _train(callbacks: list[object], model: nn.Model, epochs: int, context: Context) -> RecordDict:
    # An optimizer's moments belong to weights that averaging has since replaced. The counters go
    # on, or every round would repeat the first one's order, dropout and learning rates.
    counters = context.state.config_records.get(_COUNTERS, ConfigRecord())
    epoch, updates = (int(str(counters.get(key, 0))) for key in ("epoch", "updates"))
    model.reset_progress(epoch=epoch, iteration=updates)
    watch = _Round(model)
    model.fit(epochs=epochs, callbacks=[watch, *callbacks])
    if not watch.samples:
        raise _Refusal("the client was stopped before its first step")
    with _told_to_server():
        arrays = get_arrays(model)
    context.state[_COUNTERS] = ConfigRecord({"epoch": model.epoch, "updates": model.updates})
    metrics = MetricRecord({"num-examples": watch.samples, "loss": watch.loss})
    return RecordDict({"arrays": arrays, "metrics": metrics})


def _evaluate(model: nn.Model, epochs: int, context: Context) -> RecordDict:
    score = model.evaluate()
    metrics = MetricRecord({"num-examples": score.samples, "loss": score.loss})
    if score.accuracy is not None:
        metrics["accuracy"] = score.accuracy
    return RecordDict({"metrics": metrics})


def _epochs(message: Message) -> int:
    records = message.content.config_records.values()
    epochs = next((each["local-epochs"] for each in records if "local-epochs" in each), 1)
    if type(epochs) is not int or epochs < 1:
        raise _Refusal(f"local-epochs is {epochs!r:.40}, but it needs a whole number, at least 1")
    return epochs


class _Round:
    """Counts what a round has trained on, even if it is stopped within an epoch."""

    def __init__(self, model: nn.Model) -> None:
        self._agreed = meaning(model)
        self.samples, self.loss = 0, 0.0

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        # A client with only cats and dogs would number them 0 and 1, whatever the others do.
        for key, value in meaning(run.model).items():
            if value != self._agreed[key]:
                raise _Refusal(
                    f"the client would take its {key} from its own data, and so differ from the "
                    "others. Give every member a starting model that has them."
                )

    def on_step_end(self, run: nn.TrainingRun) -> None:
        self.samples, self.loss = max(self.samples, run.samples), run.loss
