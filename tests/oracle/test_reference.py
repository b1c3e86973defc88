"""The reference must be right before it can judge."""

from dataclasses import replace
from functools import partial
from random import Random

import numpy as np
import pytest

import nntrainer_core as nn
from tests.oracle import network
from tests.oracle.functions import FUNCTIONS
from tests.oracle.generator import generate
from tests.oracle.kinds import KINDS, Indices, Site, draw_indices
from tests.oracle.optimizers import OPTIMIZERS, SCHEDULERS

# Central differences in float64 lose 1e-16 / STEP to rounding and STEP**2 to curvature, which a
# batch normalization can magnify some thousands of times.
STEP = 1e-6
TOLERANCE = 1e-6


def slope(function, x, direction):
    return (function(x + STEP * direction) - function(x - STEP * direction)) / (2 * STEP)


def away_from_kinks(rng, shape):
    """Evenly spaced values in a random order: none is within a step of another, or of zero."""
    size = np.prod(shape)
    return (rng.permutation(size).reshape(shape) - size // 2 + 0.5) * 4 / size


def valid_inputs(node, shapes, rng):
    inputs = [away_from_kinks(rng, (3, *shape)) for shape in shapes]
    for i, domain in KINDS[node.type].domains.items():
        if isinstance(domain, Indices):
            inputs[i] = draw_indices(rng, domain.count(shapes[0], node.properties), inputs[i].shape)
        else:
            for name in domain:
                inputs[i], _ = FUNCTIONS[name](inputs[i])
    return inputs


def check_node(node, shapes, weights, rng, *, frozen):
    """Along a random direction in each input and each weight, one at a time."""
    arrays = dict(enumerate(valid_inputs(node, shapes, rng)))
    own = {n: w.astype(np.float64) for n, w in weights.items() if n.startswith(f"{node.name}/")}
    mask = rng.random(arrays[0].shape) < 0.5

    def run(values):
        site = Site(node.name, values, training=True, frozen=frozen, mask=mask)
        xs = [values[i] for i in arrays]
        ys, back = KINDS[node.type].run(site, *xs, **node.properties)
        return site, network.listed(ys), back

    site, ys, back = run(arrays | own)
    dys = [rng.normal(size=y.shape) for y in ys]
    derivatives = dict(enumerate(network.listed(back(*dys))))
    derivatives |= {f"{node.name}/{key}": grad for key, grad in site.grads.items()}
    for key, value in (arrays | own).items():
        if key in derivatives:

            def projected(changed, key=key):
                return sum(map(np.vdot, run(arrays | own | {key: changed})[1], dys))

            direction = rng.normal(size=value.shape)
            assert np.vdot(derivatives[key], direction) == pytest.approx(
                slope(projected, value, direction), rel=TOLERANCE, abs=TOLERANCE
            ), (node, key)


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.frequency])
def test_each_derivative_matches_finite_differences(name):
    kind, rng, random = KINDS[name], np.random.default_rng(0), Random(0)
    shape = kind.shape
    for case in range(24):
        properties = kind.draw(random, shape)
        x = rng.normal(size=(3, *shape))
        if kind.follows:
            x = 1 / (1 + np.exp(-x))
        if kind.labels:
            label, direction = kind.labels(rng, x.shape), rng.normal(size=x.shape)
            loss = partial(kind.run, t=label, **properties)
            assert np.vdot(loss(x)[1], direction) == pytest.approx(
                slope(lambda at, loss=loss: loss(at)[0], x, direction), rel=TOLERANCE, abs=1e-8
            )
        else:
            shapes = kind.input_shapes(random, shape, properties)
            node, site = (
                network.Node(name, name, properties),
                Site(name, {}, training=False, rng=rng),
            )
            kind.run(site, *valid_inputs(node, shapes, rng), **properties)
            check_node(node, shapes, site.values, rng, frozen=case % 3 == 0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_slope_matches_finite_differences(name):
    x = np.linspace(0.05, 1.45, 15) if name in ("sqrt", "tan") else np.linspace(-7.95, 7.95, 160)
    expected = slope(lambda at: FUNCTIONS[name](at)[0], x, 1)
    np.testing.assert_allclose(1.0 * FUNCTIONS[name](x)[1], expected, TOLERANCE, TOLERANCE)


@pytest.mark.parametrize("seed", range(20))
def test_a_whole_graph_matches_finite_differences(seed, monkeypatch):
    constant = KINDS["constant_derivative"]
    its_sum = replace(constant, run=lambda x, t: (x.sum(), *constant.run(x, t)[1:]))
    monkeypatch.setitem(KINDS, "constant_derivative", its_sum)
    recipe, rng = generate(seed), np.random.default_rng(seed)
    nodes, call = network.written_out(recipe.nodes, recipe.loss), recipe.calls[0]
    weights = {name: value.astype(np.float64) for name, value in recipe.weights.items()}
    masks = {node.name: np.float64(1) for node in nodes}

    def run(changes):
        options = {"training": True, "frozen": recipe.frozen, "masks": masks}
        return network.run(nodes, weights | changes, call.inputs, call.labels, **options)

    for name, gradient in run({}).gradients.items():

        def loss_without_penalty(changed, name=name):
            result = run({name: changed})
            return result.loss - result.penalty

        direction = rng.normal(size=gradient.shape)
        assert np.vdot(gradient, direction) == pytest.approx(
            slope(loss_without_penalty, weights[name], direction), rel=TOLERANCE, abs=TOLERANCE
        ), f"{name} in {recipe}"


def test_the_l2_term_of_the_loss_matches_what_is_added_to_the_gradient():
    value, direction = np.random.default_rng(0).normal(size=(2, 5))

    def site_with(weight):
        site = Site("layer", {"layer/weight": weight}, training=True)
        site.weight("weight", 5, l2=0.3)
        return site

    assert np.vdot(site_with(value).decays["weight"] * value, direction) == pytest.approx(
        slope(lambda weight: site_with(weight).penalty, value, direction), rel=TOLERANCE
    )


@pytest.mark.parametrize(
    ("kind", "table"),
    [(nn.Layer, KINDS), (nn.Loss, KINDS), (nn.Optimizer, OPTIMIZERS), (nn.Scheduler, SCHEDULERS)],
)
def test_every_built_in_has_a_reference(kind, table):
    providers = nn.AppContext().providers(kind.plugin_group)
    built_in = {each.name for each in providers if each.distribution == "nntrainer-core"}
    assert built_in
    assert built_in - set(table) <= {"litert"}  # its mathematics is a file's, and LiteRT its oracle
