"""Evaluation and prediction: passes over data that change nothing."""

from dataclasses import dataclass

import numpy as np

from nntrainer_core.context import Array
from nntrainer_core.model.feeding import Feed
from nntrainer_core.model.runtime import Runtime


@dataclass(frozen=True)
class Score:
    """`loss` is the mean over all samples, with the L2 terms.

    `accuracy`, from 0 to 1, is for the first output. Where each label is a distribution over
    classes, it is how often the two peak at the same one. Where the labels are otherwise all 0 or
    1, it is the share of outputs on their label's side of 0.5. For any other labels it is None.
    """

    loss: float
    accuracy: float | None
    samples: int


def score(runtime: Runtime, feed: Feed, epoch: int = 0) -> Score:
    loss, samples = 0.0, 0
    hits = np.zeros(2)  # for each way of counting; NaN once a label has ruled it out
    for program in runtime.waiting_for(feed.batches(epoch), "evaluate"):
        program.run(runtime.watcher)
        loss += program.loss * program.samples
        samples += program.samples
        output, labels = program.outputs[0], program.labels
        comparable = bool(labels) and output.shape == labels[0].shape
        hits += np.multiply(_shares_right(output, labels[0]), len(output)) if comparable else np.nan
    accuracies = (float(each) / samples for each in hits if not np.isnan(each))
    return Score(loss / samples, next(accuracies, None), samples)


def predictions(runtime: Runtime, feed: Feed) -> list[Array]:
    """A copy of each output for all the samples, without its leading axes of length 1."""
    parts: list[list[Array]] = [[] for _ in runtime.plan.ports.outputs]
    for program in runtime.waiting_for(feed.batches(), "predict"):
        program.run(runtime.watcher)
        for collected, output in zip(parts, program.outputs, strict=True):
            collected.append(output.copy())
    results = []
    for port, collected in zip(runtime.plan.ports.outputs, parts, strict=True):
        axes = list(port.shape.sample)
        while len(axes) > 1 and axes[0] == 1:
            del axes[0]
        whole = np.concatenate(collected) if collected else np.empty(0, np.float32)
        results.append(whole.reshape(-1, *axes))
    return results


def _shares_right(output: Array, label: Array) -> tuple[float, float]:
    """By the peak, and by the side of 0.5. Each is NaN if the labels are not of its kind."""
    # Classes lie along the width, or else along whatever axes a sample has.
    classes = output.shape[-1] if output.shape[-1] > 1 else output[0].size
    output, label = output.reshape(-1, classes), label.reshape(-1, classes)
    by_peak = by_side = np.nan
    if classes > 1 and label.min() >= 0 and np.abs(label.sum(axis=1) - 1).max() < 1e-3:
        by_peak = float(np.mean(output.argmax(axis=1) == label.argmax(axis=1)))
    if ((label == 0) | (label == 1)).all():
        by_side = float(np.mean((output > 0.5) == label))
    return by_peak, by_side
