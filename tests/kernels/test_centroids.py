import numpy as np
import pytest

from nntrainer_core import kernels
from tests.kernels.harness import EDGES, LONG, exact


@pytest.mark.parametrize("width", [*EDGES, LONG])
def test_l2_normalize(bench, width):
    x = bench.normal(3, width)

    def run(threads):
        out, same = bench.output(3, width), bench.writable(x)
        kernels.l2_normalize(x, out, 0.25, threads=threads)
        kernels.l2_normalize(same, same, 0.25, threads=threads)
        return out, same

    expected = x / (np.linalg.norm(exact(x), axis=1, keepdims=True) + 0.25)
    bench.compare(run, expected, expected, threads=[1, 3])


def test_l2_normalize_keeps_zeros_and_spreads_nan(bench, isa):
    x = bench.writable([[0, 0], [np.nan, 1], [3, 4]])
    kernels.l2_normalize(x, x, 0)
    np.testing.assert_allclose(x, [[0, 0], [np.nan, np.nan], [0.6, 0.8]], rtol=1e-6)


@pytest.mark.parametrize("width", [*EDGES, 3001])
def test_means_and_scores(bench, width):
    x, labels = bench.normal(9, width), bench.normal(9, 4)
    first_means, first_counts = bench.normal(4, width), np.array([1, 2, 7, 1])

    def run(threads):
        means, counts = bench.writable(first_means), bench.writable(first_counts)
        kernels.centroid_update(x, labels, means, counts, threads=threads)
        kernels.centroid_scores(x, means, counts, scores := bench.output(9, 4), threads=threads)
        return means, counts, scores

    members = np.eye(4)[labels.argmax(1)]
    counts = first_counts + members.sum(0)
    means = (first_means * first_counts[:, None] + members.T @ x) / counts[:, None]
    scores = -np.linalg.norm(x[:, None] - means, axis=2)
    bench.compare(run, means, counts, scores, threads=[1, 3])


def test_ties_go_to_the_first_class_and_an_unseen_one_scores_lowest(bench, isa):
    means, counts = bench.writable(np.zeros((3, 2))), bench.writable(np.zeros(3))
    kernels.centroid_update(bench.input([[3, 4]]), bench.input([[0, 1, 1]]), means, counts)
    scores, lowest = bench.output(2, 3), np.finfo(np.float32).min
    kernels.centroid_scores(bench.input([[0, 0], [np.nan, 0]]), means, counts, scores)
    np.testing.assert_array_equal(scores, [[lowest, -5, lowest], [lowest, np.nan, lowest]])
