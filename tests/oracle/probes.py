"""Watchers for `model.watch`: they record what a run computes, and poison its dead memory."""

from contextlib import contextmanager
from functools import partial

import numpy as np


@contextmanager
def watching(model, *watchers):
    """Watch with several at once. The first is outermost."""

    def nested(view, run):
        for watcher in reversed(watchers):
            run = partial(watcher, view, run)
        run()

    with model.watch(nested):
        yield


def final_node(view):
    return view.plan.routes[view.mode].network.nodes[view.step.node]


def as_nchw(view, tensor):
    """A copy of one of a node's inputs or outputs, in the logical layout."""
    array = view.array(tensor)
    if final_node(view).layout == "nhwc":
        samples, channels, height, width = array.shape
        array = array.reshape(samples, height, width, channels).transpose(0, 3, 1, 2)
    return array.copy()


class Gradients:
    """By weight: `raw` is as it was before any decay, and `applied` as the optimizer got it.

    `unclipped` is as it was before that, for those that have a limit. All are dense.
    """

    def __init__(self):
        self.unclipped, self.raw, self.applied = {}, {}, {}

    def __call__(self, view, run):
        reads = view.step.reads
        if view.step.operation == "clip":
            grad = reads["grad", 0]
            self.unclipped[grad.name.removesuffix(":grad")] = view.array(grad).copy()
        if view.step.operation in ("decay", "update"):
            name, gradient = reads["weight", 0].name, view.array(reads["grad", 0]).copy()
            if ("grad_rows", 0) in reads:
                parts, rows = gradient, view.array(reads["grad_rows", 0])
                gradient = np.zeros(reads["weight", 0].shape, np.float32)
                np.add.at(gradient, rows[rows >= 0], parts[rows >= 0])
            self.raw.setdefault(name, gradient)
            if view.step.operation == "update":
                assert name not in self.applied, f"{name} is updated twice"
                self.applied[name] = gradient
        run()


class Losses:
    """By section: what each loss read, and its mean over the batch."""

    def __init__(self):
        self.inputs, self.values = {}, {}

    def __call__(self, view, run):
        if ("loss", 0) not in view.step.writes:
            run()
            return
        section = final_node(view).node.section
        self.inputs[section] = as_nchw(view, view.step.reads["input", 0])
        run()
        self.values[section] = view.array(view.step.writes["loss", 0]).mean(dtype=np.float64)


class Masks:
    """By node: what a training step's dropout multiplies by, found by first showing it ones."""

    def __init__(self, names):
        self.names, self.factors = names, {}

    def __call__(self, view, run):
        step = view.step
        if view.mode == "train" and step.operation == "forward" and step.node in self.names:
            x = view.array(step.reads["input", 0])
            kept = x.copy()
            x[...] = 1
            run()
            self.factors[step.node] = as_nchw(view, step.writes["output", 0])
            x[...] = kept
        run()


class Draws(dict):
    """By node: the random values by which a training step flips or shifts its samples."""

    def __call__(self, view, run):
        run()
        if tensor := view.step.writes.get(("tensor", "draws")):
            self[view.step.node] = view.array(tensor).copy()


class Poison:
    """Before each step, fill every dead byte of the arena with 0xFF, which makes floats NaN.

    A byte is live only if it holds a weight or a state, or a tensor that was written earlier and
    is read by this or a later step that runs. So padding is dead, and so are the rows beyond a
    small batch, and whatever a step is about to write. This is worked out from the steps' reads
    and writes, and never from the product's lifetimes.
    """

    def __init__(self):
        self._ahead = []  # the steps that should still run in this pass
        self._spans = None

    def __call__(self, view, run):
        if not self._ahead:
            self._ahead, self._spans = _live_spans(view)
        assert view.index == self._ahead.pop(0), "the steps that run are not the ones expected"
        dead = np.ones(len(view.arena), bool)
        for written, last_read, start, end in self._spans:
            if written < view.index <= last_read:
                dead[start:end] = False
        view.arena[dead] = 0xFF
        run()


def _live_spans(view):
    """The steps that run, and each tensor's (first write, last read, first byte, end byte)."""
    plan = view.plan
    steps = plan.routes[view.mode].schedule.steps
    offset = partial(plan.offset_bytes, mode=view.mode)
    written = dict.fromkeys(plan.persistent_offsets, -1)
    last_read = dict.fromkeys(plan.persistent_offsets, len(steps))
    running = []
    for index, step in enumerate(steps):
        if step.views and all(offset(result) == offset(source) for result, source in step.views):
            written |= {result: written[source] for result, source in step.views}
            continue
        running.append(index)
        for tensor in step.reads.values():
            assert tensor in written, f"{tensor.name} is read before it is written"
            last_read[tensor] = max(last_read.get(tensor, 0), index)
        for tensor in step.writes.values():
            # The caller has done the writing by the time that `feed` runs.
            written.setdefault(tensor, -1 if step.operation == "feed" else index)
    return running, [
        (written[tensor], last, offset(tensor), offset(tensor) + view.array(tensor).nbytes)
        for tensor, last in last_read.items()
    ]
