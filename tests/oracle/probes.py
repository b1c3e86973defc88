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

    `unclipped` is as it was before that, for those that have a limit, and `accumulated` is a
    batch's own, where batches are summed. All are dense, and put together from any parts.
    """

    def __init__(self):
        self.unclipped, self.raw, self.applied, self.accumulated = {}, {}, {}, {}
        self._decayed, self._updated = set(), set()

    def __call__(self, view, run):
        operation, reads = view.step.operation, view.step.reads
        if operation == "clip":
            grad = reads["grad", 0]
            self.unclipped[grad.name.removesuffix(":grad")] = view.array(grad).copy()
        if operation == "accumulate":
            _, gradient, part = self._gradient(view, reads["sum", 0], self.accumulated)
            part[...] += gradient
        if operation in ("decay", "update"):
            name, gradient, part = self._gradient(view, reads["weight", 0], self.raw)
            if operation == "decay" or name not in self._decayed:
                part[...] = gradient
            if operation == "decay":
                self._decayed.add(name)
            else:
                place = name, _start(reads["weight", 0])
                assert place not in self._updated, f"{name} is updated twice"
                self._updated.add(place)
                self._gradient(view, reads["weight", 0], self.applied)[2][...] = gradient
        run()

    def _gradient(self, view, target, found):
        """The weight's name, the step's gradient, and where that belongs in `found`."""
        reads, weight = view.step.reads, target.original
        name, gradient = weight.name.removesuffix(":group:sum"), view.array(reads["grad", 0])
        if ("grad_rows", 0) in reads:
            parts, rows = gradient, view.array(reads["grad_rows", 0])
            gradient = np.zeros(weight.shape, np.float32)
            np.add.at(gradient, rows[rows >= 0], parts[rows >= 0])
        order = weight.order or range(len(weight.shape))
        if name not in found:
            found[name] = np.zeros(weight.stored_shape, np.float32).transpose(np.argsort(order))
        if target.size == weight.size:
            return name, gradient, found[name]
        stored = found[name].transpose(order).reshape(-1)
        return name, gradient.ravel(), stored[_start(target) :][: target.size]


def _start(tensor):
    """How far into its original a window, or a copy of one, begins."""
    return tensor.offset + (_start(tensor.base.origin) if tensor.base.origin else 0)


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
    small batch, the part of a tensor that only earlier windows read, and whatever a step is about
    to write. This is worked out from the steps' reads and writes, and never from the product's
    lifetimes.
    """

    def __init__(self):
        self._ahead = []  # the steps that may still run in this pass, the next one last
        self._spans = None

    def __call__(self, view, run):
        if view.index == 0:
            assert all(gated for _, gated in self._ahead), "a pass ended early"
            self._ahead, self._spans = _live_spans(view)
        while (next_step := self._ahead.pop())[0] != view.index:
            assert next_step[1], "the steps that run are not the ones expected"
        written, last_read = self._spans[:, 2:].T
        dead_from, arena = 0, view.arena
        live = self._spans[(written < view.index) & (view.index <= last_read), :2]
        for start, end in live.tolist():
            if dead_from < start:
                arena[dead_from:start] = 0xFF
            dead_from = max(dead_from, end)
        arena[dead_from:] = 0xFF
        run()


def _live_spans(view):
    """The steps that can run, last first, with whether each has a gate; and in the order of their
    addresses, each tensor's (first byte, end byte, first write, last read)."""
    plan = view.plan
    steps = plan.routes[view.mode].schedule.steps
    offset = partial(plan.offset_bytes, mode=view.mode)
    written = dict.fromkeys(plan.persistent_offsets, -1)  # by the tensor that owns the bytes
    last_read = dict.fromkeys(plan.persistent_offsets, len(steps))
    running = []
    for index, step in enumerate(steps):
        if step.views and all(offset(result) == offset(source) for result, source in step.views):
            written |= {result: written[source.base] for result, source in step.views}
            continue
        if not (step.batch and step.batch.start >= view.samples):
            running.append((index, ("gate", 0) in step.reads))
            for tensor in step.reads.values():
                assert tensor.base in written, f"{tensor.name} is read before it is written"
                last_read[tensor] = max(last_read.get(tensor, 0), index)
        for tensor in step.writes.values():
            # The caller has done the writing by the time that `feed` runs.
            written.setdefault(tensor.base, -1 if step.operation == "feed" else index)
    spans = [
        (offset(tensor), offset(tensor) + view.array(tensor).nbytes, written[tensor.base], last)
        for tensor, last in last_read.items()
    ]
    return running[::-1], np.array(sorted(spans), np.int64).reshape(-1, 4)
