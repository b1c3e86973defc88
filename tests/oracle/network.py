"""A whole graph in float64: its shorthand written out, a pass forward and a pass back."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tests.oracle import (  # noqa: F401 (they fill the table)
    arithmetic,
    attention,
    images,
    layers,
    losses,
    normalizations,
    recurrent,
    tables,
)
from tests.oracle.kinds import KINDS, Site, exact


@dataclass(frozen=True)
class Node:
    """A layer as a user describes it. `inputs` are (name, output) pairs."""

    name: str
    type: str
    properties: dict
    inputs: tuple = ()
    input_shape: tuple | None = None
    activation: str | None = None
    flatten: bool = False
    shared_from: str | None = None
    distribute: bool = False
    clip_grad_by_norm: float = 0.0

    @property
    def is_loss(self):
        return KINDS[self.type].labels is not None

    @property
    def section(self):
        """The described layer that a written-out node came from."""
        return self.name.partition("+")[0]


def written_out(nodes, loss=None):
    """The nodes, with `activation=`, `flatten=` and the model's `loss` as nodes of their own."""
    result, moved = [], {}
    for node in nodes:
        result.append(replace(node, inputs=tuple(moved.get(each, each) for each in node.inputs)))
        followers = {}
        if node.activation not in (None, "none"):
            followers["activation"] = {"activation": node.activation}
        if node.flatten:
            followers["flatten"] = {}
        for type_name, properties in followers.items():
            name = f"{node.name}+{type_name}"
            result.append(
                Node(
                    name, type_name, properties, ((result[-1].name, 0),), distribute=node.distribute
                )
            )
            moved[node.name, 0] = name, 0
    for end in ends(result) if loss else ():
        if not end.is_loss:
            last = end.properties["activation"] if end.type == "activation" else None
            type_name = f"cross_{last}" if loss == "cross" else loss
            # A cross entropy takes the place of the activation that it includes.
            if type_name == f"cross_{last}":
                result.remove(end)
            inputs = end.inputs if type_name == f"cross_{last}" else ((end.name, 0),)
            result.append(
                Node(f"{end.section}+loss", type_name, {}, inputs, distribute=end.distribute)
            )
    return result


def ends(nodes):
    read = {name for node in nodes for name, _ in node.inputs}
    return [node for node in nodes if node.name not in read]


def listed(arrays):
    return arrays if isinstance(arrays, list) else [arrays]


def owners(nodes):
    """For each node, the one whose name its weights have."""
    found = {}
    for node in nodes:
        found[node.name] = found[node.shared_from] if node.shared_from else node.name
    return found


def _rows(array):
    return array.reshape(-1, 1, 1, array.shape[3])


def run_layer(node, site, xs):
    """The outputs as a list, and `back`. Distributed, a layer takes rows for samples."""
    if not node.distribute:
        ys, back = KINDS[node.type].run(site, *xs, **node.properties)
        return listed(ys), back

    def samples(arrays):
        return [array.reshape(*xs[0].shape[:3], -1) for array in listed(arrays)]

    if np.ndim(site.mask):
        site.mask = _rows(site.mask)
    ys, back = KINDS[node.type].run(site, *map(_rows, xs), **node.properties)
    return samples(ys), lambda *dys: samples(back(*map(_rows, dys)))


def run_loss(node, x, label):
    """Distributed, it is the sum of the losses of each row of the batch alone."""
    run = partial(KINDS[node.type].run, **node.properties)
    if not node.distribute or node.type == "constant_derivative":
        return run(x, label)
    rows = [run(x[:, :, [i]], label[:, :, [i]]) for i in range(x.shape[2])]
    values, derivatives, predictions = zip(*rows, strict=True)
    return sum(values), np.concatenate(derivatives, 2), np.concatenate(predictions, 2)


@dataclass
class Result:
    """`outputs` and `label_shapes` are by section; the rest by the name of a weight."""

    loss: float = 0.0
    outputs: dict = field(default_factory=dict)
    label_shapes: dict = field(default_factory=dict)
    gradients: dict = field(default_factory=dict)  # of the losses alone, without any decay
    decays: dict = field(default_factory=dict)
    l2s: dict = field(default_factory=dict)
    states: dict = field(default_factory=dict)
    penalty: float = 0.0


def run(nodes, weights, inputs, labels=None, *, training, frozen=(), masks=None, rounding=exact):
    """One batch through written-out nodes. `inputs`, `labels` and `masks` are by section.

    Every array that a node computes goes through `rounding(value, *what it was computed from)`.
    """
    result, values, derivatives, tape = Result(), {}, {}, []
    last = {node.name for node in ends(nodes)}
    owner = owners(nodes)
    frozen = {owner[name] for name in frozen if name in owner}
    for node in nodes:
        xs = [values[each] for each in node.inputs] or [inputs[node.name].astype(np.float64)]
        if node.is_loss:
            label = labels[node.section].astype(np.float64) if labels else np.zeros_like(xs[0])
            loss, dx, prediction = run_loss(node, xs[0], label)
            result.loss += rounding(loss, xs[0])
            result.outputs[node.section] = [prediction]
            result.label_shapes[node.section] = prediction.shape[1:]
            dx = rounding(dx, label / label.size)
            derivatives[node.inputs[0]] = derivatives.get(node.inputs[0], 0) + dx
            continue
        mask = (masks or {}).get(node.name)
        name = owner[node.name]
        site = Site(name, weights | result.states, training, name in frozen, mask, rounding)
        read = [i for other in nodes for source, i in other.inputs if source == node.name]
        site.outputs_used = max(read, default=-1) + 1
        ys, back = run_layer(node, site, xs)
        ys = [rounding(y, *xs) for y in ys]
        values |= {(node.name, i): y for i, y in enumerate(ys)}
        tape.append((node, site, ys, back))
        result.penalty += 0 if node.shared_from else site.penalty
        result.states |= {f"{name}/{key}": value for key, value in site.new_states.items()}
        if node.name in last:
            result.outputs[node.section] = ys
    result.loss += result.penalty

    for node, site, ys, back in reversed(tape) if training else ():
        dys = [derivatives.get((node.name, i)) for i in range(len(ys))]
        if back is None or all(dy is None for dy in dys):
            continue
        dys = [np.zeros_like(y) if dy is None else dy for y, dy in zip(ys, dys, strict=True)]
        for source, dx in zip(node.inputs, listed(back(*dys)), strict=bool(node.inputs)):
            derivatives[source] = derivatives.get(source, 0) + rounding(dx, *dys)
        for key, decay in site.decays.items():
            if key in site.grads and not site.frozen:
                name = f"{site.name}/{key}"
                gradient = rounding(site.grads[key], *dys).reshape(np.shape(weights[name]))
                result.gradients[name] = result.gradients.get(name, 0) + gradient
                result.decays[name], result.l2s[name] = decay, site.l2s[key]
    return result
