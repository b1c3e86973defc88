import math

import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import dense, source

# Each name's distribution, from the fans: a variance for a normal, a bound for a uniform.
VARIANCES = {
    "lecun_normal": lambda i, o: 1 / i,
    "xavier_normal": lambda i, o: 2 / (i + o),
    "he_normal": lambda i, o: 2 / i,
}
BOUNDS = {
    "lecun_uniform": lambda i, o: math.sqrt(1 / i),
    "xavier_uniform": lambda i, o: math.sqrt(6 / (i + o)),
    "he_uniform": lambda i, o: math.sqrt(6 / i),
}


@pytest.mark.parametrize("name", [*VARIANCES, *BOUNDS])
@pytest.mark.parametrize("convolution", [False, True])
def test_initial_weights_have_the_named_distribution(name, convolution):
    if convolution:
        layer = nn.layer("conv2d", filters=120, kernel_size=(3, 2), weight_initializer=name)
        model, fans = nn.Model([source("50:4:4"), layer]), (50 * 6, 120 * 6)
    else:
        model, fans = nn.Model([source(300), dense(120, weight_initializer=name)]), (300, 120)
    values = next(iter(model.weights.values())).astype(np.float64)
    variance = VARIANCES[name](*fans) if name in VARIANCES else BOUNDS[name](*fans) ** 2 / 3
    # With 36,000 values, 3% is four standard errors of the variance.
    assert values.var() == pytest.approx(variance, rel=0.03)
    assert abs(values.mean()) < 4 * math.sqrt(variance / values.size)
    if name in BOUNDS:
        assert np.abs(values).max() == pytest.approx(BOUNDS[name](*fans), rel=1e-3)
    else:
        assert np.abs(values).max() > 3.3 * math.sqrt(variance)


@pytest.mark.parametrize(("name", "value"), [("zeros", 0), ("ones", 1), ("none", 0)])
def test_constant_initializers(name, value):
    model = nn.Model([source(3), dense(2, name="fc", weight_initializer=name)])
    assert (model.weights["fc/weight"] == value).all()


def test_initial_weights_follow_the_seed_and_the_name_alone():
    def weights(seed, batch_size=1):
        layers = [source(5), dense(5, name="a"), dense(5, name="b")]
        return nn.Model(layers, seed=seed, batch_size=batch_size).weights

    assert np.array_equal(weights(1)["a/weight"], weights(1, batch_size=9)["a/weight"])
    assert not np.array_equal(weights(1)["a/weight"], weights(2)["a/weight"])
    assert not np.array_equal(weights(1)["a/weight"], weights(1)["b/weight"])
