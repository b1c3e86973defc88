"""Evaluation and prediction: passes over data that change nothing."""

from dataclasses import dataclass

import numpy as np

from nntrainer_core.context import Array
from nntrainer_core.model.feeding import Feed
from nntrainer_core.model.runtime import Runtime


@dataclass(frozen=True)
class Score:
    """`loss` is the mean over all samples, with the L2 terms.

    `accuracy`, from 0 to 1, is how often the first output and the first label peak at the same
    class; a single output is right if it lies on its label's side of 0.5. It is None if the two
    differ in shape.
    """

    loss: float
    accuracy: float | None
    samples: int


def score(runtime: Runtime, feed: Feed, epoch: int = 0) -> Score:
    loss = hits = 0.0
    samples, comparable = 0, True
    for program in feed.batches(epoch):
        program.run(runtime.watcher)
        loss += program.loss * program.samples
        samples += program.samples
        comparable = bool(program.labels) and program.outputs[0].shape == program.labels[0].shape
        if comparable:
            hits += _share_right(program.outputs[0], program.labels[0]) * program.samples
    return Score(loss / samples, hits / samples if comparable else None, samples)


def predictions(runtime: Runtime, feed: Feed) -> list[Array]:
    """A copy of each output for all the samples, without its leading axes of length 1."""
    parts: list[list[Array]] = [[] for _ in runtime.plan.ports.outputs]
    for program in feed.batches():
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


def _share_right(output: Array, label: Array) -> float:
    # Classes lie along the width, or else along whatever axes a sample has.
    classes = output.shape[-1] if output.shape[-1] > 1 else output[0].size
    if classes == 1:
        return float(np.mean((output > 0.5) == (label > 0.5)))
    guesses, answers = output.reshape(-1, classes).argmax(1), label.reshape(-1, classes).argmax(1)
    return float(np.mean(guesses == answers))
