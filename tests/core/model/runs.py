"""Producers and callbacks for the tests of whole runs."""

import os
import threading

import numpy as np

import nntrainer_core as nn
from tests.support import small_classifier, small_data

X, Y = small_data(22)


class Indexed(nn.Producer):
    log: object = None
    fails_at: int = -1

    def length(self):
        return len(X)

    def read(self, indices, batch):
        if self.fails_at in indices:
            raise OSError("camera")
        if self.log is not None:
            self.log.append((threading.current_thread(), indices.tolist(), batch.inputs[0]))
        batch.set_input(X[indices])
        batch.set_label(Y[indices])


class Stream(nn.Producer):
    log: object = None

    def restart(self, epoch):
        self._left = np.roll(np.arange(len(X)), epoch).tolist()

    def fill(self, batch):
        taken, self._left[: len(batch)] = self._left[: len(batch)], []
        if self.log is not None:
            self.log += taken
        batch.set_input(X[taken])
        batch.set_label(Y[taken])
        return len(taken)


class Seekable(Stream):
    def tell(self):
        return self._left  # which fill goes on changing

    def seek(self, position):
        self._left = position


class At:
    """Calls `action(run)` after each of some steps."""

    def __init__(self, *iterations, action=nn.TrainingRun.stop):
        self.iterations, self.action = iterations, action

    def on_step_end(self, run):
        if run.model.iteration in self.iterations:
            self.action(run)


def stateful(**keywords):
    """Dropout, batch normalization, Adam and a decaying rate."""
    optimizer = nn.optimizer("adam", learning_rate=0.01, decay_rate=0.5, decay_steps=7)
    return small_classifier(optimizer=optimizer, **keywords)


def holds_in_a_child(test):
    if not (child := os.fork()):
        try:
            os._exit(0 if test() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0
