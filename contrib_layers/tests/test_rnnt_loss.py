import itertools
import math

import numpy as np
import pytest

import nntrainer_core as nn


def brute_force(logits, targets, blank):
    """The loss and its derivative for one unpadded sample, from a list of every alignment."""
    logits = logits.astype(np.float64)
    p = np.exp(logits - logits.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    moves, total, slope = len(logits) + len(targets), 0.0, np.zeros_like(p)
    for emitting in itertools.combinations(range(moves - 1), len(targets)):  # the last is a blank
        t = u = 0
        probability, log_slope = 1.0, np.zeros_like(p)
        for move in range(moves):
            symbol = targets[u] if move in emitting else blank
            probability *= p[t, u, symbol]
            log_slope[t, u] -= p[t, u]
            log_slope[t, u, symbol] += 1
            t, u = (t, u + 1) if move in emitting else (t + 1, u)
        total += probability
        slope += probability * log_slope
    return -math.log(total), -slope / total


@pytest.mark.parametrize("blank", [0, 2, -1])
def test_it_is_the_sum_over_all_alignments_for_every_pair_of_lengths(step, rng, blank):
    frames, lengths = np.array(list(itertools.product(range(1, 6), range(5)))).T
    logits = rng.normal(scale=2, size=(len(frames), 5, 5, 4)).astype(np.float32)
    targets = rng.choice(np.delete(np.arange(4), blank), (len(frames), 4))
    losses, slopes = [], np.zeros(logits.shape)
    for i, (t, u) in enumerate(zip(frames, lengths, strict=True)):
        loss, slopes[i, :t, : u + 1] = brute_force(logits[i, :t, : u + 1], targets[i, :u], blank)
        losses.append(loss)
        # Padding must never be read.
        logits[i, t:], logits[i, :, u + 1 :], targets[i, u:] = np.nan, np.nan, -(2**31)

    layers, labels = [nn.loss("rnnt_loss", blank=blank)], [targets, frames, lengths]
    loss, derivative = step(layers, logits, labels)
    assert loss == pytest.approx(np.mean(losses), rel=1e-6)
    np.testing.assert_allclose(derivative, slopes, atol=1e-6)
    assert not derivative[np.isnan(logits)].any()

    model = nn.Model([nn.layer("input", input_shape="5:5:4"), *layers])
    alone = [model.evaluate(logits[[i]], [y[[i]] for y in labels]).loss for i in range(len(frames))]
    np.testing.assert_allclose(alone, losses, rtol=1e-6)


def test_a_long_sample_keeps_its_precision(step):
    """With equal logits, each of the C(T + U - 1, U) alignments has probability V^-(T + U)."""
    t, u, v = 400, 60, 30
    labels = [np.ones((1, u)), [t], [u]]
    loss, derivative = step([nn.loss("rnnt_loss")], np.zeros((1, t, u + 1, v)), labels)
    assert loss == pytest.approx((t + u) * math.log(v) - math.log(math.comb(t + u - 1, u)), 1e-6)
    # Each visit adds 1 / V for a class that is never written, and an alignment has T + U visits.
    assert derivative[..., 2].sum(dtype=np.float64) == pytest.approx((t + u) / v, rel=1e-5)


def test_threads_change_no_bit(step, rng):
    logits = rng.normal(size=(7, 20, 9, 16))
    labels = [rng.integers(1, 16, (7, 8)), rng.integers(1, 21, 7), rng.integers(0, 9, 7)]
    one, three = (step([nn.loss("rnnt_loss")], logits, labels, threads) for threads in (1, 3))
    assert one[0] == three[0]
    np.testing.assert_array_equal(one[1], three[1])


def test_a_class_can_be_masked_with_minus_infinity(step, rng):
    logits = rng.normal(size=(1, 3, 3, 4)).astype(np.float32)
    logits[0, 0, 0, 1] = logits[..., 3] = -np.inf
    loss, derivative = step([nn.loss("rnnt_loss")], logits, [np.array([[1, 2]]), [3], [2]])
    expected_loss, expected = brute_force(logits[0], [1, 2], 0)
    assert loss == pytest.approx(expected_loss, rel=1e-6)
    np.testing.assert_allclose(derivative[0], expected, atol=1e-6)


@pytest.mark.parametrize("node", list(itertools.product(range(2), range(2))))
def test_a_nan_inside_the_lengths_stops_the_step(step, node):
    logits = np.zeros((1, 2, 2, 3))
    logits[0, *node, 2] = np.nan
    with pytest.raises(nn.Error, match="the loss is nan"):
        step([nn.loss("rnnt_loss")], logits, [[1], [2], [1]])


@pytest.mark.parametrize(
    ("targets", "frames", "length", "message"),
    [
        ([1, 2], 0, 2, "input length 0, but it needs one from 1 to 3"),
        ([1, 2], 4, 2, "input length 4"),
        ([1, 2], -1, 2, "input length -1"),
        ([1, 2], 3, 3, "target length 3, but it needs one from 0 to 2"),
        ([1, 2], 3, -1, "target length -1"),
        ([1, 4], 3, 2, "target 4 at position 1, but it needs a class from 0 to 3"),
        ([-1, 2], 3, 2, "target -1 at position 0"),
        ([1, 0], 3, 2, "target 0 at position 1, .* other than the blank, 0"),
    ],
)
def test_bad_labels_are_refused(step, targets, frames, length, message):
    labels = [np.array([[1, 1], targets]), [3, frames], [2, length]]
    with pytest.raises(nn.Error, match=f"sample 1 of the batch has the {message}"):
        step([nn.loss("rnnt_loss")], np.zeros((2, 3, 3, 4)), labels)


@pytest.mark.parametrize(
    ("shape", "blank", "message"),
    [
        ("3:3:4", 4, "blank: found 4, but the input has only 4 classes"),
        ("3:3:4", -5, "blank: found -5"),
        ("12", 0, "the input is 1:1:12, but it needs frames"),
    ],
)
def test_an_input_that_cannot_be_a_lattice_is_refused(shape, blank, message):
    with pytest.raises(nn.Error, match=message):
        nn.Model([nn.layer("input", input_shape=shape), nn.loss("rnnt_loss", blank=blank)]).plan()


def test_a_small_transducer_learns_to_transcribe(rng):
    """Frames are symbols or silence, the target is the symbols, and no symbol follows itself."""
    count, frames, most, classes = 160, 6, 3, 4
    lengths, heard = rng.integers(0, most + 1, count), np.zeros((count, frames), int)
    targets = rng.integers(1, 3, (count, most)).cumsum(1) % 3 + 1
    for i, length in enumerate(lengths):
        heard[i, np.sort(rng.choice(frames, length, replace=False))] = targets[i, :length]

    def features(frame, last_written):
        pairs = np.stack(np.broadcast_arrays(frame, last_written), -1)
        return np.eye(classes)[pairs].reshape(*pairs.shape[:-1], -1)

    x = features(heard[:, :, None], np.pad(targets, [(0, 0), (1, 0)])[:, None])
    layers = [
        nn.layer("fully_connected", unit=32, activation="tanh", input_shape=x.shape[1:]),
        nn.layer("fully_connected", unit=classes),
    ]
    adam = nn.optimizer("adam", learning_rate=0.03)
    model = nn.Model(layers, loss="rnnt_loss", optimizer=adam, batch_size=16, seed=0)
    model.fit(x[:128], [targets[:128], np.full(128, frames), lengths[:128]], epochs=25)

    # The network is pointwise, so one lattice holds its answer to each (frame, last written).
    every_pair = features(np.arange(frames)[:, None] % classes, np.arange(classes))
    choices = model.predict(every_pair[None])[0].argmax(-1)
    for i in range(128, count):
        written = [0]
        for frame in heard[i]:
            while len(written) < 10 and (symbol := choices[frame, written[-1]]):
                written.append(symbol)
        assert written[1:] == list(targets[i, : lengths[i]])
