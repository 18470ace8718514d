"""What is labelled by column is matched by label, or refused."""

import pickle

import knnkit
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from knnkit import Index, pairwise_distances
from scipy.spatial.distance import cdist

SHUFFLE = [2, 0, 1]


@pytest.fixture(params=[["a", "b", "c"], [0, 1, 2], [30, 10, 20]], ids=str)
def X(request, rng):
    return pd.DataFrame(rng.gamma(2, size=(20, 3)) * [1, 5, 25], columns=request.param)


@pytest.mark.parametrize(
    ("metric", "name"),
    [
        *((metric, "w") for metric in ("euclidean", "cosine", "correlation", "canberra")),
        ("manhattan", "scale"),
        ("seuclidean", "V"),
        ("gower", "weights"),
    ],
)
def test_a_series_in_another_order(X, metric, name):
    given = {name: X.var().iloc[SHUFFLE]}
    expected = pairwise_distances(X.to_numpy(), None, metric, {name: X.var().to_numpy()})
    np.testing.assert_array_equal(pairwise_distances(X, None, metric, given), expected)
    filled = pickle.loads(pickle.dumps(Index.empty(3, metric, given)))
    filled.add(X)
    model = knnkit.NearestNeighbors(metric=metric, metric_params=given).fit(X)
    for index in (filled, pickle.loads(pickle.dumps(Index(X, metric, given))), model.index_):
        np.testing.assert_array_equal(index.search(X, 20).distances, np.sort(expected))


@pytest.mark.parametrize("name", ["V", "VI"])
def test_a_frame_in_another_order(X, name):
    matrix = X.cov()
    VI = matrix.to_numpy() if name == "VI" else np.linalg.inv(matrix)
    both = matrix.iloc[SHUFFLE, SHUFFLE]
    text = both.rename(columns=str).reset_index(drop=True)
    for given in (both, matrix.iloc[SHUFFLE], text, pl.from_pandas(text), pa.table(text)):
        found = pairwise_distances(X, None, "mahalanobis", {name: given})
        np.testing.assert_allclose(found, cdist(X, X, "mahalanobis", VI=VI), 1e-10)


def test_a_plugin_gets_an_array_in_the_columns_order(X):
    metric = knnkit.Metric.from_formula("own", lambda a, b, costs: (costs * abs(a - b)).sum())
    found = pairwise_distances(X, None, metric, {"costs": X.mean().iloc[SHUFFLE]})
    np.testing.assert_allclose(found, cdist(X, X, "cityblock", w=X.mean().to_numpy()))


def test_a_mask_of_categorical_columns(X):
    mask = pd.Series([True, False, False], X.columns)
    expected = pairwise_distances(X, None, "gower", {"categorical": mask.to_numpy()})
    for given in (mask.iloc[SHUFFLE], {str(X.columns[0])}, X.columns[:1]):
        found = pairwise_distances(X, None, "gower", {"categorical": given})
        np.testing.assert_array_equal(found, expected)


def test_labels_that_cannot_be_matched():
    X = pd.DataFrame(np.eye(3), columns=["a", "b", "c"])
    with pytest.raises(ValueError, match=r"labels of w .*unexpected \['z'\], missing \['c'\]"):
        Index(X, "euclidean", {"w": pd.Series(1, ["a", "b", "z"])})
    for rows in (X, X.to_numpy()):
        with pytest.raises(ValueError, match=r"labels of w .*pass an array"):
            Index(rows, "euclidean", {"w": pd.Series(1, SHUFFLE)})
    with pytest.raises(ValueError, match="one column's position and another's name"):
        Index(X.set_axis([1, 2, 3], axis=1), "gower", {"categorical": [1]})


def test_positions_serve_where_one_side_has_no_labels():
    X, w = pd.DataFrame(np.eye(2), columns=["a", "b"]), pd.Series([1, 4], ["b", "a"])
    for rows, weights in ((X, w.reset_index(drop=True)), (X.to_numpy(), w)):
        assert pairwise_distances([[0, 0]], rows, "manhattan", {"w": weights}).tolist() == [[1, 4]]


def test_a_row_in_another_order(X):
    index = Index(X)
    assert index.search(X.iloc[4], 1).indices.tolist() == [[4]]
    for call in (index.add, lambda Q: index.search(Q, 1)):
        with pytest.raises(ValueError, match="another order"):
            call(X.iloc[4].iloc[SHUFFLE])


def test_numbered_columns_in_another_order():
    row = pd.Series([1.0, 2, 3]).iloc[SHUFFLE]
    for call in (Index.empty(3).add, Index(np.eye(3)).add):
        with pytest.raises(ValueError, match="another order"):
            call(row)
    with pytest.raises(ValueError, match="another order"):
        Index(np.eye(3)).search(row.to_frame().T, 1)


def test_windows_of_a_series_are_rows():
    series, index = pd.Series(np.arange(9.0)), Index.empty(3)
    for start in range(5):
        index.add(series[start : start + 3])
    assert index.search(series[2:5], 1).indices.tolist() == [[2]]
