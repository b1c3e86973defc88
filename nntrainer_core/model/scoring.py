"""Evaluation and prediction: passes over data that change nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nntrainer_core.context import Array
from nntrainer_core.errors import Error
from nntrainer_core.model.confusion import Confusion, PairCounter
from nntrainer_core.model.feeding import Feed
from nntrainer_core.model.runtime import Runtime

# Scoring's temporaries lie outside the arena, so it takes a large output in parts.
_VALUES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Score:
    """`loss` is the mean over all samples, with the L2 terms.

    `accuracy`, from 0 to 1, is for the first output. Where each label is a distribution over
    classes, it is how often the two peak at the same one. Where the labels are otherwise all 0 or
    1, it is the share of outputs on their label's side of 0.5. For any other labels it is None.

    `confusion` and `top_k` come from `evaluate`, for such distributions or for a single output
    with labels of 0 and 1. Otherwise they give None, as in a history, which must stay small.
    """

    loss: float
    accuracy: float | None
    samples: int

    # Not fields, so that a score compares, prints and goes to JSON as its three numbers.
    @property
    def confusion(self) -> Confusion | None:
        found: Confusion | None = vars(self).get("_confusion")
        return found

    def top_k(self, k: int) -> float | None:
        """How often the label is among the k highest outputs. A tie goes to the lower class."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise Error(f"found {k!r}, but it needs a whole number, at least 1", key="k")
        shares = vars(self).get("_top_shares")
        return None if shares is None else float(shares[min(k, len(shares)) - 1])


def score(runtime: Runtime, feed: Feed, epoch: int = 0) -> Score:
    """The loss and the accuracy."""
    loss, samples, tally = _run(runtime, feed, epoch, pairs=False)
    return Score(loss, tally.accuracy if tally else None, samples)


def evaluation(runtime: Runtime, feed: Feed, class_names: Sequence[str] | None = None) -> Score:
    """A score with top-k and the confusion matrix, which `class_names` labels."""
    loss, samples, tally = _run(runtime, feed, 0, pairs=True)
    result = Score(loss, tally.accuracy if tally else None, samples)
    if tally and tally.pairs:
        shares = np.cumsum(tally.ranks) / tally.total
        vars(result).update(_confusion=tally.pairs.confusion(class_names), _top_shares=shares)
    return result


def predictions(runtime: Runtime, feed: Feed) -> list[Array]:
    """A copy of each output for all the samples, without its leading axes of length 1."""
    parts: list[list[Array]] = [[] for _ in runtime.plan.ports.outputs]
    for program in runtime.waiting_for(feed.batches(), "predict"):
        program.run(runtime.watcher)
        for collected, output in zip(parts, program.outputs, strict=True):
            collected.append(output.copy())
    return [
        without_leading_ones(
            np.concatenate(each or [np.empty((0, *port.shape.sample), np.float32)])
        )
        for port, each in zip(runtime.plan.ports.outputs, parts, strict=True)
    ]


def without_leading_ones(batch: Array) -> Array:
    """Each sample loses the axes of length 1 in front of its last."""
    while batch.ndim > 2 and batch.shape[1] == 1:
        batch = batch[:, 0]
    return batch


class _Tally:
    """Whole counts, so that the way in which samples are batched cannot show in them.

    An output that is NaN is wrong at every rank, and in no pair.
    """

    def __init__(self, classes: int, *, pairs: bool) -> None:
        self.total = 0
        self.ranks = np.zeros(classes, np.int64)  # how often the label came first, second, ...
        self.pairs = PairCounter(classes) if pairs else None

    @property
    def accuracy(self) -> float:
        return int(self.ranks[0]) / self.total

    def add_by_peak(self, output: Array, label: Array) -> bool:
        """Count rows, or return False if their labels are not distributions."""
        if not (label.min() >= 0 and np.abs(label.sum(axis=1) - 1).max() < 1e-3):
            return False
        wanted = label.argmax(axis=1)[:, None]
        own = np.take_along_axis(output, wanted, axis=1)
        ahead = np.where(np.arange(output.shape[1]) < wanted, output >= own, output > own)
        sound = ~np.isnan(output.max(axis=1))
        self._add(wanted[:, 0], output.argmax(axis=1), ahead.sum(axis=1), sound)
        return True

    def add_by_side(self, output: Array, label: Array) -> bool:
        """Count values, or return False if their labels are not all 0 or 1."""
        if not ((label == 0) | (label == 1)).all():
            return False
        wanted, predicted = label.ravel() == 1, output.ravel() > 0.5
        self._add(wanted, predicted, wanted != predicted, ~np.isnan(output.ravel()))
        return True

    def _add(self, wanted: Array, predicted: Array, ranks: Array, sound: Array) -> None:
        self.total += len(wanted)
        counts = np.bincount(ranks[sound])
        self.ranks[: len(counts)] += counts
        if self.pairs:
            self.pairs.add(wanted[sound], predicted[sound])


def _run(
    runtime: Runtime, feed: Feed, epoch: int, *, pairs: bool
) -> tuple[float, int, _Tally | None]:
    """The mean loss, the samples, and the first way of counting that no label has ruled out."""
    ports = runtime.plan.ports
    shape = ports.outputs[0].shape
    # Classes lie along the width, or else along whatever axes a sample has.
    width = shape.width if shape.width > 1 else shape.sample_size
    comparable = bool(ports.labels) and ports.labels[0].shape == shape
    by_peak = _Tally(width, pairs=pairs) if comparable and width > 1 else None
    by_side = _Tally(2, pairs=pairs and width == 1) if comparable else None
    loss, samples, rows = 0.0, 0, max(_VALUES_AT_ONCE // width, 1)
    for program in runtime.waiting_for(feed.batches(epoch), "evaluate"):
        program.run(runtime.watcher)
        loss += program.loss * program.samples
        samples += program.samples
        if not (by_peak or by_side):
            continue
        output, label = program.outputs[0].reshape(-1, width), program.labels[0].reshape(-1, width)
        for start in range(0, len(output), rows):
            part = output[start : start + rows], label[start : start + rows]
            with np.errstate(over="ignore", invalid="ignore"):
                by_peak = by_peak if by_peak and by_peak.add_by_peak(*part) else None
                by_side = by_side if by_side and by_side.add_by_side(*part) else None
    return loss / samples, samples, by_peak or by_side
