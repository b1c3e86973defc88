import numpy as np
import pytest

import nntrainer_core as nn
from tests.support import same_weights

X, Y = np.random.default_rng(0).normal(size=(10, 4)), np.arange(10) % 3


class Samples:
    def __init__(self, length=10):
        self.length, self.buffer = length, np.empty(4)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.buffer[:] = X[index]
        return self.buffer, Y[index]


def test_it_is_shuffled_as_arrays_are(classifier):
    a, b = classifier(), classifier()
    a.fit(Samples(), epochs=2)
    b.fit(X, Y, epochs=2)
    assert same_weights(a, b)
    np.testing.assert_array_equal(a.predict(Samples()), b.predict(X))


def test_its_exception_comes_with_the_samples_position(classifier):
    with pytest.raises(nn.Error, match=r"at sample 10 .* raised IndexError"):
        classifier().fit(Samples(11))
