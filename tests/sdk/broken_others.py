"""Optimizers, schedulers, producers and planners with one fault each."""

import itertools
import threading

import numpy as np

import nntrainer_core as nn
from tests.sdk.broken_layers import poke


class Ascends(nn.Optimizer):
    caught_by = "descends", "50 steps took the loss"

    def update(self, ctx):
        ctx.weight += ctx.rate * ctx.grad


class NormInAReplay(nn.Optimizer):
    caught_by = "replays", "when replayed"
    replayable = True

    def finalize(self, ctx):
        ctx.declare(elementwise=True)

    def update(self, ctx):
        nn.kernels.axpy(-ctx.rate / float(np.linalg.norm(ctx.grad)), ctx.grad, ctx.weight)


class DividesZeroByZero(nn.Optimizer):
    caught_by = "descends", "is not finite"

    def update(self, ctx):
        ctx.weight -= ctx.rate * ctx.grad / np.abs(ctx.grad)


class UpdatesACopyOfStridedWeights(nn.Optimizer):
    caught_by = "descends", "the loss of the weight 'filters'"

    def update(self, ctx):
        flat = ctx.weight.reshape(-1)
        flat -= ctx.rate * ctx.grad.reshape(-1)


class IgnoresTheScheduler(nn.Optimizer):
    caught_by = "follows_the_rate", "at a rate of 0"

    def update(self, ctx):
        ctx.weight -= self.learning_rate * ctx.grad


class MomentumOnSelf(nn.Optimizer):
    caught_by = "resumes", "after 5 steps, a reload"

    def update(self, ctx):
        self._velocity = 0.9 * getattr(self, "_velocity", 0) + ctx.grad
        ctx.weight -= ctx.rate * self._velocity


class CounterOnSelf(nn.Optimizer):
    caught_by = "nothing_on_self", "update changed self._steps"
    _steps = 0

    def update(self, ctx):
        self._steps += 1
        ctx.weight -= ctx.rate * ctx.grad / self._steps


class MomentumInScratch(nn.Optimizer):
    caught_by = "reads_as_declared", "poisoned"

    def finalize(self, ctx):
        ctx.request_tensor("velocity")

    def update(self, ctx):
        ctx.tensors["velocity"] = 0.9 * ctx.tensors["velocity"] + ctx.grad
        ctx.weight -= ctx.rate * ctx.tensors["velocity"]


class UpdatesOneTooMany(nn.Optimizer):
    caught_by = "writes_as_declared", "past the end of weight 0"

    def update(self, ctx):
        ctx.weight -= ctx.rate * ctx.grad
        poke(ctx.weight, ctx.weight.size)


class FalselyElementwise(nn.Optimizer):
    caught_by = "chunks", "in four chunks"

    def finalize(self, ctx):
        ctx.declare(elementwise=True)

    def update(self, ctx):
        ctx.weight -= ctx.rate * ctx.grad / (1 + np.linalg.norm(ctx.grad))


class DecaysPastZero(nn.Scheduler):
    caught_by = "valid_rates", "the rate at iteration 9999 is -"

    def rate(self, iteration):
        return 1 - iteration / 5000


class MultipliesAtEachCall(nn.Scheduler):
    caught_by = "depends_on_iteration_alone", "in one that resumes there"
    _rate = 1.0

    def rate(self, iteration):
        self._rate *= 0.99
        return self._rate


class Numbers(nn.Producer):
    def length(self):
        return 10

    def read(self, indices, batch):
        batch.inputs[0][...] = indices.reshape(-1, 1, 1, 1)
        if batch.labels:
            batch.set_label(indices % 3)


class Counts(nn.Producer):
    def restart(self, epoch):
        self._next = 0

    def length(self):
        return 10

    def fill(self, batch):
        numbers = np.arange(self._next, min(self._next + len(batch), 10))
        batch.inputs[0][: len(numbers)] = numbers.reshape(-1, 1, 1, 1)
        if batch.labels:
            batch.set_label(numbers % 3)
        self._next += len(numbers)
        return len(numbers)

    def tell(self):
        return self._next

    def seek(self, position):
        self._next = position


class ManyFromFew(Numbers):
    """Sound: a long epoch of a few distinct samples."""

    def length(self):
        return 60_000

    def read(self, indices, batch):
        super().read(indices % 4, batch)


class UnclearedOneHot(Numbers):
    caught_by = "fills_buffers", "the first in label0 of sample 0"

    def read(self, indices, batch):
        batch.inputs[0][...] = indices.reshape(-1, 1, 1, 1)
        for labels in batch.labels:
            labels[np.arange(len(batch)), 0, 0, indices % 3] = 1


class DropsTheLastBatch(Counts):
    caught_by = "length", "length() is 10, but batches of 4 give 8"

    def fill(self, batch):
        return len(batch) * (super().fill(batch) == len(batch))


class SortsItsIndices(Numbers):
    caught_by = "each_sample_once", "read in shuffled order"

    def read(self, indices, batch):
        super().read(np.sort(indices), batch)


class RepeatsOneSample(Numbers):
    caught_by = "each_sample_once", "are all the same"

    def read(self, indices, batch):
        super().read(indices * 0, batch)


class NeverEnds(Counts):
    caught_by = "length", "the epoch has not ended"

    def fill(self, batch):
        self.restart(0)
        return super().fill(batch)


class RestartsOnlyAtTheEnd(Counts):
    caught_by = "restarts", "restarted in the middle of an epoch, there are 9 samples, not 10"

    def restart(self, epoch):
        self._next = getattr(self, "_next", 0) % 10


class PositionOneBehind(Counts):
    caught_by = "restores_position", "from the position after 1 samples"

    def tell(self):
        return max(self._next - 1, 0)


class InsistsOnLabels(Numbers):
    caught_by = "without_labels", "IndexError"

    def read(self, indices, batch):
        super().read(indices, batch)
        batch.set_label(indices % 3)


class InARow(nn.Planner):
    def place(self, buffers):
        return list(itertools.accumulate((b.size_bytes for b in buffers), initial=0))[:-1]


class LooksOnlyAtItsNeighbour(nn.Planner):
    caught_by = "valid_layouts", "share 128 bytes"

    def place(self, buffers):
        return [i % 2 * max(b.size_bytes for b in buffers) for i in range(len(buffers))]


class Unaligned(InARow):
    caught_by = "valid_layouts", "no multiple of 64"

    def place(self, buffers):
        return [offset + 4 for offset in super().place(buffers)]


CALLS = itertools.count()


class Drifts(InARow):
    caught_by = "repeats", "and then"

    def place(self, buffers):
        shift = 64 * next(CALLS)
        return [offset + shift for offset in super().place(buffers)]


class TrustsNamesToBeNumbers(InARow):
    caught_by = "trains", "ValueError"

    def place(self, buffers):
        return super().place(sorted(buffers, key=lambda b: int(b.name[1:])))


class CountsOnSelf(nn.Callback):
    caught_by = ("resumes", "it ends at step 9, not 6")
    _epochs = 0

    def on_epoch_end(self, run):
        self._epochs += 1
        if self._epochs == 2:
            run.stop(finished=True)


class LeavesATimer(nn.Callback):
    caught_by = ("leaves_no_thread", "is still running")

    def on_fit_end(self, run):
        threading.Timer(1, int).start()
