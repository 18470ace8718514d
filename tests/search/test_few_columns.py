"""A kd-tree's short way for batches in up to four columns."""

import knnkit
import numpy as np
import pytest
from checks import assert_every_search

METRICS = [
    ("euclidean", {}),
    ("sqeuclidean", {}),
    ("manhattan", {"boxsize": 1}),
    ("chebyshev", {}),
    ("euclidean", {"boxsize": 1}),
    ("cosine", {}),
]


def points(rng, count, dim):
    """Return scattered rows, rows on a grid, and rows that differ only in the last digits."""
    X = rng.random((count, dim))
    X[::4] = np.round(X[::4] * 8) / 8
    X[1:100:2] = X[1] * (1 + rng.random((50, dim)) * 1e-7)
    return X


@pytest.mark.parametrize(("metric", "params"), METRICS)
@pytest.mark.parametrize(("dim", "k"), [(1, 5), (2, 1), (3, 10), (4, 27)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_has_the_same_bits(metric, params, dim, k, dtype, simd, rng):
    X = points(rng, 1000 + dim * 7, dim).astype(dtype)
    Q = np.r_[X[:40], rng.normal(size=(61, dim))]
    index = knnkit.Index(X, metric, params, algorithm="kd_tree")
    assert index.trace(Q, k)[0].filter == "keys"
    assert_every_search(index, Q, knnkit.pairwise_distances(Q, X, metric, params), k)


@pytest.mark.parametrize("rows", [33, 110, 2000])
@pytest.mark.parametrize("excluded", [1, 30])
def test_removed_and_excluded_rows(rows, excluded, rng):
    X, Q = points(rng, 2000, 2)[:rows], rng.random((90, 2))
    index, matrix = knnkit.Index(X, algorithm="kd_tree"), knnkit.pairwise_distances(Q, X)
    permitted = np.tile(X[:, 0] > 0.2 * (rows > 33), (len(Q), 1))
    index.remove(np.flatnonzero(~permitted[0]))
    exclude = matrix.argsort(axis=1)[:, :excluded]
    np.put_along_axis(permitted, exclude, False, axis=1)
    assert_every_search(index, Q, matrix, 3, permitted, exclude=exclude)


@pytest.mark.parametrize("far", [1e-300, 1e-160, 1e20, 1e150, 1e300])
def test_any_magnitude(far, rng):
    X = rng.normal(size=(700, 3))
    X[::3] *= far
    index = knnkit.Index(X, algorithm="kd_tree")
    assert_every_search(index, X[:99], knnkit.pairwise_distances(X[:99], X), 4)


@pytest.mark.parametrize(("rows", "k"), [(2, 1), (9, 8), (30, 3), (32, 27)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tree_of_one_leaf(rows, k, dtype, simd, rng):
    X, Q = points(rng, 100, 3)[:rows].astype(dtype), rng.random((90, 3))
    index = knnkit.Index(X, algorithm="kd_tree")
    assert index.trace(Q, k)[0].filter == "keys"
    assert_every_search(index, Q, knnkit.pairwise_distances(Q, X), k)
