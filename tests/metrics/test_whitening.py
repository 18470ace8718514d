"""Mahalanobis distance where the covariance is singular, and metrics that learned too little."""

import os
import pickle
import subprocess
import sys

import knnkit
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from knnkit import Index, pairwise_distances
from scipy.spatial.distance import cdist


def mahalanobis(Q, X, **params):
    return pairwise_distances(Q, X, "mahalanobis", params)


def shares(rng, count, dim, dtype):
    rows = rng.gamma(2, size=(count, dim)).astype(dtype)
    return rows / rows.sum(axis=1, keepdims=True)


def test_the_same_bits_on_every_blas_and_simd_level():
    script = (
        "import hashlib, knnkit, numpy as np\n"
        "X = np.random.default_rng(0).integers(0, 4, (900, 40))\n"
        "V = X.T @ X\n"
        "cases = (X, {}), (X[:30], {}), (X, {'V': V}), (X, {'VI': V})\n"
        "found = [knnkit.pairwise_distances(X[:9], B, 'mahalanobis', p) for B, p in cases]\n"
        "print(hashlib.sha1(np.hstack(found)).hexdigest())"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings)
        for settings in ({}, {"OPENBLAS_CORETYPE": "Nehalem", "KNNKIT_SIMD": "portable"})
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(
    ("count", "rank", "dim"), [(50, 3, 7), (5, 9, 9), (300, 39, 40), (2, 1, 3)]
)
def test_a_singular_covariance_has_its_pseudo_inverse(count, rank, dim, rng):
    X, Q = rng.normal(size=(count, rank)) @ rng.normal(size=(rank, dim)), rng.normal(size=(6, dim))
    spread = X.std(axis=0, ddof=1)
    VI = np.linalg.pinv(np.corrcoef(X.T), 1e-10) / np.outer(spread, spread)
    expected = cdist(Q, X, "mahalanobis", VI=VI)
    for params in ({}, {"V": np.cov(X.T)}, {"VI": VI}):
        np.testing.assert_allclose(mahalanobis(Q, X, **params), expected, 1e-7)


@pytest.mark.parametrize("dim", [3, 10, 100])
@pytest.mark.parametrize(("dtype", "error"), [("f8", 1e-9), ("f4", 1e-4), ("f2", 0.1)])
def test_rounding_is_not_a_dimension(dim, dtype, error, rng):
    X = shares(rng, 1000, dim, dtype)
    free = X[:, 1:].astype(float)
    expected = cdist(free[:9], free, "mahalanobis", VI=np.linalg.inv(np.cov(free.T)))
    cases = [{}, {"V": np.cov(X.T)}]
    if dtype == "f4":
        VI = np.linalg.pinv(np.cov(X.T), 1e-9)
        cases += [{"V": np.cov(X.T, dtype=dtype)}, {"VI": VI.astype(dtype)}]
    for params in cases:
        np.testing.assert_allclose(mahalanobis(X[:9], X, **params), expected, error)


def test_float32_columns_beside_wider_ones(rng):
    X = pd.DataFrame(shares(rng, 500, 4, np.float32)).assign(size=rng.random(500))
    free = X.to_numpy()[:, 1:]
    np.testing.assert_allclose(mahalanobis(X[:9], X), mahalanobis(free[:9], free), 1e-4)


@pytest.mark.parametrize(
    ("dtype", "offset", "step"), [("f8", 0, 1e-5), ("f4", 0, 1e-5), ("f4", 8e6, 1), ("i8", 1e9, 1)]
)
def test_a_narrow_direction_is_a_dimension(dtype, offset, step, rng):
    start, length = rng.integers(0, 10**5, 400), rng.integers(0, 3, 400)
    X = (np.c_[start, start + length] * step + offset).astype(dtype)
    apart = np.c_[X[:, 0], np.diff(X.astype(float))]
    np.testing.assert_allclose(mahalanobis(X[:9], X), mahalanobis(apart[:9], apart), 1e-4)


@pytest.mark.parametrize("matrix", [[[0, 1], [1, 0]], [[-1, 0], [0, 1]], [[1, 1.001], [1.001, 1]]])
@pytest.mark.parametrize("name", ["V", "VI"])
def test_a_matrix_must_be_semi_definite(name, matrix):
    with pytest.raises(ValueError, match="positive semi-definite"):
        mahalanobis([[0, 0]], [[1, 2]], **{name: matrix})


OVER_MAHALANOBIS = knnkit.Metric.from_transform("doubled", lambda rows: 2 * rows, "mahalanobis")


@pytest.mark.parametrize("metric", ["mahalanobis", "seuclidean", "gower", OVER_MAHALANOBIS])
def test_rows_that_come_one_at_a_time_are_refused(metric):
    index = Index.empty(2, metric)
    index.add([1, 2])
    for same in (index, pickle.loads(pickle.dumps(index))):
        same.add([1, 2])
        with pytest.raises(ValueError, match=r"row 1 of X.*column 1, which never varied.*at once"):
            same.add([[1, 2], [1, 2.5]])
        assert len(same) == 2
        assert same.search([7, 7], 1).indices.tolist() == [[0]]


@pytest.mark.parametrize("hold", [np.array, scipy.sparse.csr_array])
def test_added_rows_must_keep_to_the_learned_directions(hold, rng):
    index = Index(hold(shares(rng, 50, 4, np.float64)), "mahalanobis")
    index.add(hold(shares(rng, 500, 4, np.float32)))
    with pytest.raises(ValueError, match=r"row 1 of X.*varies in a direction.*V or VI"):
        index.add(hold([[0.25] * 4, [0.25, 0.25, 0.25, 0.26]]))


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("mahalanobis", {"V": np.eye(2)}),
        ("seuclidean", {"V": [1, 1]}),
        ("gower", {"categorical": [0], "weights": [1, 0]}),
    ],
)
def test_a_metric_that_needs_no_spread_takes_one_row_at_a_time(metric, params):
    index = Index([[0, 0]], metric, params)
    index.add([0.6, 0.8])
    assert index.search([0, 0], 2).distances.tolist() == [[0, 1]]


def test_a_column_of_missing_values_has_no_range():
    index = Index([[0, np.nan, 5], [1, np.nan, 5]], "gower")
    index.add([2, np.nan, np.nan])
    with pytest.raises(ValueError, match="column 1, which never varied"):
        index.add([2, 3, 5])
