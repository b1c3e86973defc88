"""Random graphs with their first layers frozen, trained with and without the feature cache.

Batches are full, so no bit may differ, whatever a budget has made of the schedule.
NNTRAINER_RANDOM_CACHES=500 runs more graphs.
"""

import math
import os
from dataclasses import replace
from random import Random

import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.manager import halves
from nntrainer_core.model import feature_cache
from tests.oracle import trial
from tests.oracle.generator import generate
from tests.test_random_budgets import FORCED, TRAINING, forcing

pytestmark = pytest.mark.filterwarnings("ignore:.*this loss (takes logits|is always 0)")

GRAPHS = int(os.environ.get("NNTRAINER_RANDOM_CACHES", 5))


def is_cached(seed, folder):
    recipe = generate(seed)
    front = [node.name for node in recipe.nodes[: Random(seed).randint(1, len(recipe.nodes))]]
    call = next(call for call in recipe.calls if call.method == "train_step")
    settings = recipe.settings | TRAINING[seed // 5 % len(TRAINING)] | {"batch_size": call.samples}
    recipe = replace(recipe, frozen=recipe.frozen.union(front), settings=settings)
    exercises = [(), *FORCED][seed % (len(FORCED) + 1)]
    more = forcing(exercises) | {"swap_dir": folder} if exercises else {}
    x, y = (
        [np.concatenate([each, each[::-1]]) for each in trial.in_declared_order(recipe, data)]
        for data in (call.inputs, call.labels)
    )
    outcomes = []
    for cache in (False, True):
        model = trial.build(recipe, cache_features=cache, **more)
        try:
            # Unshuffled under micro-batches, whose sizes may round differently.
            shuffle = "micro_batch" not in exercises
            history = model.fit(x, y, epochs=3, valid_set=(x, y), shuffle=shuffle)
        except nn.Error:
            assert not cache, recipe
            return False  # it diverges by itself
        losses = [(each.loss, each.validation.loss) for each in history]
        outcomes.append([losses, *model.weights.values()])
    for plain, cached in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(cached, plain, str(recipe))
    return history.cached_features is not None


def test_the_cache_changes_no_bit(tmp_path, monkeypatch):
    # So that it is used however little it saves.
    monkeypatch.setattr(feature_cache, "_LEAST_SHARE", -math.inf)
    monkeypatch.setattr(halves, "_REPEATS", 2)
    assert sum(is_cached(seed, tmp_path) for seed in range(GRAPHS)) >= GRAPHS / 2
