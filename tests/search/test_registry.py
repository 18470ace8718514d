"""Every built-in metric, on every type, algorithm and SIMD level, against the oracle."""

import knnkit
import numpy as np
import oracle
import pytest
from checks import assert_every_search, assert_table
from knnkit import _knnkit
from knnkit.index import UnsuitableAlgorithm
from knnkit.metrics.builtin import METRICS

PARAMS = {"minkowski": [{"p": p} for p in (0.5, 1.2, 1.5, 3, 7)]}
CASES = [(m.name, params) for m in METRICS for params in PARAMS.get(m.name, [{}])]


def draw(rng, metric, dtype, count, dim):
    if metric in ("haversine", "great_circle"):
        return rng.uniform(0, [1.5, 6], (count, 2)).astype(dtype)
    if metric in oracle.BOOLEAN or dtype == np.bool_:
        return (rng.random((count, dim)) < 0.4).astype(dtype)
    if np.issubdtype(dtype, np.integer) or metric.startswith("hamming"):
        return rng.integers(0, 5, (count, dim)).astype(dtype)
    rows = rng.gamma(2, size=(count, dim))
    if metric in ("nan_euclidean", "gower"):
        rows[rng.random(rows.shape) < 0.1] = np.nan
    return rows.astype(dtype)


@pytest.mark.parametrize("dim", [3, 37])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int64, np.bool_])
@pytest.mark.parametrize(("metric", "params"), CASES, ids=str)
def test_one_right_answer(metric, params, dtype, dim, rng, monkeypatch):
    X, Q = draw(rng, metric, dtype, 700, dim), draw(rng, metric, dtype, 23, dim)
    matrix = knnkit.pairwise_distances(Q, X, metric, params)
    # A root magnifies rounding near zero, in the oracle as well.
    slack = 1e-7 if metric == "jensenshannon" else 1e-12
    np.testing.assert_allclose(matrix, oracle.distances(Q, X, metric, **params), 1e-10, slack)

    trees = knnkit.plugins.metrics()[metric].triangle is True
    for level in _knnkit.simd_levels():
        monkeypatch.setenv("KNNKIT_SIMD", level)
        np.testing.assert_array_equal(knnkit.pairwise_distances(Q, X, metric, params), matrix)
        for algorithm in ("auto", "brute", "ball_tree", "kd_tree"):
            try:
                index = knnkit.Index(X, metric, params, algorithm)
            except UnsuitableAlgorithm:
                assert algorithm == "kd_tree" or (algorithm == "ball_tree" and not trees)
                continue
            assert_every_search(index, Q, matrix, 7)
            assert_table(index.search(Q[0], 40), oracle.nearest(matrix[:1], 40))
