"""The embedding in float64. It is drawn only where data enters, since it needs indices."""

import numpy as np

from tests.oracle.kinds import kind, sometimes
from tests.oracle.layers import draw_weighted, weight_and_bias


def draw_embedding(random, shape):
    sizes = {"in_dim": random.choice([1, 3, 9, 30]), "out_dim": random.choice([2, 5, 17])}
    return sizes | sometimes(random, 0.6, indices=["from_one", "uint32"]) | draw_weighted(random)


def index_samples(rng, shape, *, in_dim, indices="current", **others):
    if indices == "uint32":
        return rng.integers(in_dim, size=shape, dtype=np.uint32).view(np.float32)
    return rng.integers(in_dim + (indices == "from_one"), size=shape) + rng.choice([0, 0.7], shape)


@kind(draw=draw_embedding, frequency=0)
def embedding(site, x, *, in_dim, out_dim, indices="current", **weighted):
    weighted["disable_bias"] = True
    table, _ = weight_and_bias(site, "Embedding", (in_dim, out_dim), out_dim, **weighted)
    cells = x.astype(np.float32).view(np.uint32) if indices == "uint32" else np.trunc(x)
    one_hot = 1.0 * (cells[:, :, 0, :, None] == np.arange(in_dim) + (indices == "from_one"))

    def back(dy):
        site.grads = {"Embedding": np.einsum("bcli,bclo->io", one_hot, dy)}
        return np.zeros_like(x)

    return one_hot @ table, back


@kind(frequency=0)
def padding_mask(site, x, *, padding_id=0):
    return np.where(x == padding_id, -1e9, 0.0), np.zeros_like
