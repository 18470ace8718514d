"""cdist and pdist against SciPy's."""

import knnkit
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from knnkit.spatial import cdist, pdist
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance as scipys

_rng = np.random.default_rng(0)
A, B, W = _rng.random((23, 12)), _rng.random((17, 12)), _rng.random(12)
WEIGHTED = ["braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine"]
WEIGHTED += ["euclidean", "sqeuclidean"]
BOOLEAN = ["dice", "hamming", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"]


def assert_like_scipy(a, b, metric, **params):
    for ours, theirs, data in ((cdist, scipys.cdist, (a, b)), (pdist, scipys.pdist, (a,))):
        expected = theirs(*data, metric, **params)
        assert_allclose(ours(*data, metric, **params), expected, 1e-9, 1e-14, strict=True)
        out = np.empty(expected.shape)
        assert ours(*data, metric, out=out, **params) is out
        assert_allclose(out, expected, 1e-9, 1e-14)


@pytest.mark.parametrize("params", [{}, {"w": W}, {"w": None}], ids=["plain", "w", "None"])
@pytest.mark.parametrize("metric", WEIGHTED + BOOLEAN)
@pytest.mark.parametrize("dtype", [bool, int, float])
def test_metrics(metric, params, dtype):
    a, b = (rows > 0.5 if dtype is bool else (rows * 3).astype(dtype) for rows in (A, B))
    if dtype is bool and metric in WEIGHTED:
        a, b = a.astype(np.float32), b.astype(np.float32)
    if metric in ("dice", "yule") and params.get("w") is not None:
        # Here SciPy's cdist can differ from its function of two rows.
        u, rows = (a[0], b) if metric == "dice" else (a[0] != 0, b != 0)
        expected = [getattr(scipys, metric)(u, row, W) for row in rows]
        assert_allclose(cdist(a, b, metric, w=W)[0], expected, atol=1e-14)
    else:
        assert_like_scipy(a, b, metric, **params)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("minkowski", {}),
        ("minkowski", {"p": 0.5}),
        ("minkowski", {"p": 3, "w": W}),
        ("jensenshannon", {}),
        ("seuclidean", {}),
        ("seuclidean", {"V": W}),
        ("mahalanobis", {}),
        ("mahalanobis", {"VI": np.cov(A.T)}),
        ("Euclid", {}),
        ("test_cosine", {}),
        (scipys.seuclidean, {}),
        (scipys.correlation, {"centered": False}),
        (lambda a, b, shift: a[0] - b[1] + shift, {"shift": 2}),
    ],
)
def test_parameters_and_functions(metric, params):
    assert_like_scipy(A, B, metric, **params)


def test_a_function_gets_the_rows_as_they_are():
    words = np.array([["a"], ["bcd"], ["ef"]], object)
    assert_like_scipy(words, words[:2], lambda a, b: len(a[0]) - len(b[0]))


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_few_rows(rows):
    assert_like_scipy(A[:rows], B, "euclidean")
    assert_like_scipy(A, B[:rows], "cosine")


@pytest.mark.parametrize(
    ("X", "metric"),
    [
        (A, knnkit.Metric.from_formula("uphill", lambda a, b: np.maximum(b - a, 0).sum())),
        (pd.DataFrame({"size": W, "kind": list("abc" * 4)}), "gower"),
        (["abc", "abd", "xbd", "xyz"], "hamming"),
        (scipy.sparse.csr_array(A * (A > 0.6)), "cosine"),
        (knnkit.PackedBits(np.packbits(A > 0.5, axis=1), 12), "jaccard"),
    ],
)
def test_knnkits_metrics_and_data(X, metric):
    square = knnkit.pairwise_distances(X, X, metric)
    assert_array_equal(cdist(X, X, metric), square)
    assert_array_equal(pdist(X, metric), square[np.triu_indices(len(square), 1)])


def test_frames_match_by_position_unless_their_names_say_otherwise():
    ours, theirs = (
        pd.DataFrame(A[:, :2], columns=["x", "y"]),
        pd.DataFrame(B[:, :2], columns=["u", "v"]),
    )
    assert_like_scipy(ours, theirs, "euclidean")
    assert_like_scipy(ours, B[:, :2], "seuclidean")
    with pytest.raises(ValueError, match="another order"):
        cdist(ours, ours[["y", "x"]])


@pytest.mark.parametrize("count", [2, 3, 31, 32, 33, 34, 64, 65, 66, 257, 258, 1200])
def test_the_triangle_across_tiles(count, rng):
    rows = rng.random((count, 2))
    assert_allclose(pdist(rows), scipys.pdist(rows))
    uphill = knnkit.Metric.from_batch("uphill", lambda Q, X: np.exp(X[:, 0] - Q[:, :1]))
    assert_allclose(pdist(rows, uphill), cdist(rows, rows, uphill)[np.triu_indices(count, 1)])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cdist(A, B[:, :2]), ValueError, "same number of columns"),
        (lambda: cdist(A[0], B), ValueError, "2-D"),
        (lambda: pdist(A[0], max), ValueError, "2-dimensional"),
        (lambda: pdist(A, "nearness"), ValueError, "unknown metric"),
        (lambda: pdist(A, 2), TypeError, "must be a name"),
        (lambda: pdist(A, "cosine", p=2), TypeError, "unknown parameter 'p'"),
        (lambda: pdist(A[:5], "mahalanobis"), ValueError, "at least 13 rows"),
        (lambda: cdist(A[:5], B[:5], "mahalanobis"), ValueError, "at least 13 rows"),
        (lambda: pdist([[0], [np.nan]]), ValueError, "row 1, column 0 of X is NaN"),
        (lambda: cdist([[np.inf]], [[0]]), ValueError, "of XA is infinity"),
        (lambda: pdist(A, out=np.empty(3)), ValueError, "out must be"),
        (lambda: cdist(A, B, out=np.empty((17, 23)).T), ValueError, "out must be"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
