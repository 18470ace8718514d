"""Pruning under nan_euclidean."""

import knnkit
import numpy as np
import pytest
from checks import assert_every_search


def with_gaps(rng, shape, share, marker=np.nan):
    return np.where(rng.random(shape) < share, marker, rng.normal(size=shape).round(2))


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize(("dim", "share"), [(1, 0.1), (3, 0.05), (4, 0.6), (30, 0.3)])
@pytest.mark.parametrize("params", [{}, {"squared": True}, {"missing_values": 0}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_algorithm_has_the_same_bits(algorithm, dim, share, params, dtype, simd, rng):
    X = with_gaps(rng, (700, dim), share, params.get("missing_values", np.nan)).astype(dtype)
    X[5] = np.nan
    index = knnkit.Index(X, "nan_euclidean", params, algorithm=algorithm)
    matrix = knnkit.pairwise_distances(X[:40], X, "nan_euclidean", params)
    assert_every_search(index, X[:40], matrix, 6)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize(("unit", "shift"), [(1e-162, 0), (1e154, 0), (1, 1e9), (1e300, 0)])
def test_any_magnitude(algorithm, unit, shift, rng):
    X = with_gaps(rng, (500, 3), 0.2) * unit + shift
    index = knnkit.Index(X, "nan_euclidean", algorithm=algorithm)
    assert_every_search(index, X[:30], knnkit.pairwise_distances(X[:30], X, "nan_euclidean"), 5)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("power", [-1000, -560, -400, 400, 560, 1000])
def test_a_change_of_unit_changes_no_neighbour(algorithm, power, rng):
    X, unit = with_gaps(rng, (500, 3), 0.2), 2.0**power
    expected = knnkit.Index(X, "nan_euclidean").search(X[:30], 5)
    found = knnkit.Index(X * unit, "nan_euclidean", algorithm=algorithm).search(X[:30] * unit, 5)
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_array_equal(found.distances, expected.distances * unit)


def test_a_tree_meets_few_rows(rng):
    X = with_gaps(rng, (50_000, 3), 0.05)
    (step,) = knnkit.Index(X, "nan_euclidean").trace(X[:500], 5)
    assert step.algorithm == "kd_tree"
    assert step.visited < 0.05 * 500 * len(X)


def test_the_scan_scores_few_rows(rng):
    X = with_gaps(rng, (5000, 20), 0.2)
    (step,) = knnkit.Index(X, "nan_euclidean", algorithm="brute").trace(X[:100], 5)
    assert step.scored < 100 * 10
