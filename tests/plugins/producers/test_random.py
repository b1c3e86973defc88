import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nntrainer_core as nn


def test_inputs_are_uniform_and_labels_one_hot(delivered):
    inputs, labels = delivered(nn.producer("random", min=-2, max=6), shape="2:4", batch_size=100)
    assert inputs.shape == (512, 1, 2, 4)
    assert inputs.min() >= -2
    assert inputs.max() <= 6
    # Each count is binomial, with a deviation of 28 and of 14.
    assert np.histogram(inputs, 4, (-2, 6))[0] == pytest.approx(1024, abs=110)
    assert labels.sum((0, 1, 2)) == pytest.approx(256, abs=55)
    assert_array_equal(np.sort(labels).reshape(-1, 4), [[0, 0, 0, 1]] * 1024)


def test_a_label_of_width_one_takes_both_values(delivered):
    assert set(delivered(nn.producer("random", num_samples=40), shape=1)[1].flat) == {0, 1}


def test_a_sample_depends_only_on_the_seeds_and_its_number(delivered):
    first = delivered(nn.producer("random", num_samples=20), shape=5, batch_size=3)
    again = delivered(nn.producer("random", num_samples=30), shape=5, batch_size=7)
    model_seed = delivered(nn.producer("random", num_samples=20), shape=5, seed=1)
    own_seed = delivered(nn.producer("random", num_samples=20, seed=1), shape=5)
    for i in range(2):
        assert_array_equal(again[i][:20], first[i])
        assert len({each[i].tobytes() for each in (first, model_seed, own_seed)}) == 3


def test_an_empty_range_is_refused():
    with pytest.raises(nn.Error, match=r"min: found 2\.0, but it cannot be above max, 1\.0"):
        nn.producer("random", min=2)
