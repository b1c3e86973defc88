import numpy as np
import pytest

import nntrainer_core as nn
from nntrainer_core.model.splitting import Split
from tests.core.model.runs import At, Indexed, Stream, X, Y, stateful
from tests.support import same_weights


@pytest.mark.parametrize("share", [1e-9, 0.1, 0.37, 0.5, 0.9, 0.9999])
def test_the_parts_hold_each_sample_once_and_in_order(share):
    for length in (2, 3, 10, 97, 1000):
        split, everything = Split.of(length, share, 5), np.arange(length)
        held = split.holds_out(everything)
        assert 0 < held.sum() < length
        assert abs(held.sum() - share * length) <= 1
        assert np.array_equal(split.validation(np.arange(split.held)), everything[held])
        assert np.array_equal(split.training(np.arange(length - split.held)), everything[~held])


def test_huge_data_does_not_overflow():
    split = Split.of(1 << 40, 0.25, 5)
    last = [split.validation(np.array([(1 << 38) - 1])), split.training((3 << 38) - np.r_[1:4])]
    assert sorted((1 << 40) - np.concatenate(last)) == [1, 2, 3, 4]


def held_by(seed):
    class Told(Indexed):
        def open(self, ctx):
            told.append(ctx.held_out(np.arange(22), 22))

    told, model = [], stateful(seed=seed)
    history = model.fit(Told(), epochs=2, validation_split=0.25)
    return told[0], model, history


def test_a_split_is_the_same_as_two_data_sets():
    held, model, history = held_by(seed=3)
    twin = stateful(seed=3)
    expected = twin.fit(X[~held], Y[~held], epochs=2, valid_set=(X[held], Y[held]))
    assert held.sum() == 6
    assert same_weights(model, twin)
    assert history[-1].validation == expected[-1].validation
    assert not np.array_equal(held, held_by(seed=4)[0])


def test_evaluate_falls_back_on_the_split():
    model = stateful(train_set=Indexed(), validation_split=0.25)
    assert model.fit()[0].validation == model.evaluate()


@pytest.mark.parametrize(("data", "cause"), [([Stream()], "in order"), ([X[:1], Y[:1]], "one sam")])
def test_what_cannot_be_split_is_refused(data, cause):
    with pytest.raises(nn.Error, match=f"validation_split: .*{cause}"):
        stateful().fit(*data, validation_split=0.2)


def test_scaling_is_learnt_without_the_split_and_survives_a_resume(tmp_path):
    class Scaled(Indexed):
        def open(self, ctx):
            ctx.remember(standardize={0: True})

    held, whole = held_by(seed=0)[0], stateful(validation_split=0.25)
    whole.fit(Scaled(), epochs=2)
    mean = whole.description.settings.input_scaling.statistics[0][0]
    assert mean == pytest.approx(X[~held].mean(), abs=1e-6)
    for stop in (2, None):
        model = stateful(validation_split=0.25, save_path=tmp_path / "run.safetensors")
        model.fit(Scaled(), epochs=2, resume=True, callbacks=[At(stop)])
    assert same_weights(model, whole)
