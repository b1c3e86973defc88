"""Random graphs with single weights frozen, rates by pattern and LoRA, against the reference.

NNTRAINER_RANDOM_ADAPTING=100 runs more graphs.
"""

import os
from dataclasses import replace
from itertools import count
from random import Random

import numpy as np
import pytest

from tests.oracle import network, trial
from tests.oracle.generator import generate
from tests.oracle.kinds import Site
from tests.test_random_budgets import FORCED, forcing

pytestmark = pytest.mark.filterwarnings("ignore:.*this loss (takes logits|is always 0)")

SEEDS = range(int(os.environ.get("NNTRAINER_RANDOM_ADAPTING", 3)))


class Audit(trial.Audit):
    """The reference works out every gradient, and forgets those of the frozen weights."""

    def __init__(self, recipe):
        super().__init__(recipe)
        changes, factors = self.trainer.changes, recipe.settings["rate_factors"]
        self.trainer.changes = lambda *given: {
            name: change * factors.get(name, 1) for name, change in changes(*given).items()
        }

    def _run(self, inputs, labels, **options):
        result = super()._run(inputs, labels, **options)
        for name in self.recipe.settings["freeze"]:
            result.gradients.pop(name, None)
        return result


def with_low_rank(recipe, random):
    """Every attention layer gets it, in the same way, since some may share their weights."""
    chosen = random.sample(["query", "key", "value", "output"], random.randint(1, 4))
    keys = {"lora_rank": random.randint(1, 4), "lora_alpha": 3, "lora_projections": chosen}
    nodes, weights = [], dict(recipe.weights)
    for node in recipe.nodes:
        if node.type == "multi_head_attention":
            node = replace(node, properties=node.properties | keys)
            if not node.shared_from:
                site = Site(node.name, weights, False, rng=np.random.default_rng(recipe.seed))
                network.run_layer(
                    node, site, [np.zeros((1, *recipe.shapes[x])) for x in node.inputs]
                )
        nodes.append(node)
    return replace(recipe, nodes=nodes, weights=weights)


def adapted(recipe):
    random = Random(recipe.seed)
    recipe = replace(recipe, calls=[call for call in recipe.calls if call.layer is None][:3])
    recipe = with_low_rank(recipe, random)
    of_layer = {}
    for name in trial.build(recipe).plan().rate_factors:
        of_layer.setdefault(name.partition("/")[0], []).append(name)
    # One weight of each layer stays, since a layer with none would change its mode.
    frozen = [
        n
        for names in of_layer.values()
        for n in random.sample(names, len(names) - 1)
        if random.random() < 0.7
    ]
    factors = {names[0]: random.choice([0.25, 3.0]) for names in of_layer.values()}
    return replace(recipe, settings=recipe.settings | {"freeze": frozen, "rate_factors": factors})


def check(recipe, folder):
    unshared = trial.play(recipe, poison=False, planner="unshared")
    trial.check_against_reference(recipe, unshared, Audit(recipe))
    settings = forcing(FORCED[recipe.seed % len(FORCED)]) | {"swap_dir": folder}
    records = trial.play_poisoned(recipe, **settings)
    for record, plain in zip(records, unshared, strict=True):
        record.masks, record.draws = plain.masks, plain.draws
    trial.check_against_reference(recipe, records, Audit(recipe))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_graph_that_is_partly_frozen_matches_the_reference(seed, tmp_path):
    recipes = map(adapted, map(generate, count(seed, 10**5)))
    check(next(recipe for recipe in recipes if recipe.settings["freeze"]), tmp_path)


@pytest.mark.parametrize("seed", range(max(len(SEEDS) // 20, 2)))
def test_low_rank_attention_matches_the_reference(seed, tmp_path):
    recipe, rng = generate(seed), np.random.default_rng(seed)
    keys = {"num_heads": 2, "projected_value_dim": 3, "weight_decay": 0.1}
    nodes = [
        network.Node("x", "input", {}, input_shape=(1, 5, 4)),
        network.Node("before", "fully_connected", {"unit": 6}, (("x", 0),)),
        network.Node("it", "multi_head_attention", keys, (("before", 0), ("x", 0), ("before", 0))),
    ]
    shapes, weights = {("x", 0): (1, 5, 4), ("before", 0): (1, 5, 6)}, {}
    for node in nodes[1:]:
        xs = [np.zeros((1, *shapes[source])) for source in node.inputs]
        network.run_layer(node, Site(node.name, weights, False, rng=rng), xs)
    x, y = (rng.normal(size=(3, 1, 5, width)).astype(np.float32) for width in (4, 6))
    calls = [replace(recipe.calls[0], inputs={"x": x}, labels={"it": y})] * 2
    parts = {"nodes": nodes, "declared": ["x", "before", "it"], "loss": "mse", "shapes": shapes}
    recipe = replace(recipe, **parts, frozen=frozenset(), weights=weights, calls=calls)
    recipe = adapted(recipe)
    assert any("lora" in name for name in trial.build(recipe).weights.trainable)
    check(recipe, tmp_path)
