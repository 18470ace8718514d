"""Targets that are huge, tiny or sparse, and votes that are weighted or come from infinity."""

import pickle
from fractions import Fraction

import knnkit
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from knnkit import KNeighborsClassifier as Classifier
from knnkit import KNeighborsRegressor as Regressor
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(4.0)[:, None]
BIG = {"a": [2**60 + 1, 2**60, 1, 2], "b": [1.0, 2.0, 3.0, 4.0]}


@pytest.mark.parametrize(
    "y",
    [
        [2**63, 2**63 + 1, 5, 0],
        (2**63, 2**63 + 1, -5, 0),
        [2**53, 2**53 + 1, 5.0, 0],
        range(2**63 - 1, 2**63 + 3),
        [np.uint64(2**63), np.uint64(2**63 + 1), np.int64(-1), 0],
        [[2**63, 0], [2**63 + 1, 0], [1, -1], [2, -1]],
        pd.DataFrame(BIG),
        pl.DataFrame(BIG),
        pd.DataFrame(BIG).astype({"a": "uint64", "b": "int64"}),
    ],
)
def test_large_integers_stay_apart(y):
    model = Classifier(1).fit(X, y)
    expected = (
        zip(*(y[name].to_list() for name in "ab"), strict=True) if hasattr(y, "columns") else y
    )
    predicted = model.predict(X).tolist()
    assert predicted == [[*map(int, own)] if np.ndim(own) else int(own) for own in expected]
    assert model.score(X, y) == 1
    assert model.score(X[[1, 0, 2, 3]], y) == 0.5


@pytest.mark.parametrize(("y", "label"), [([1, 2], 2**63 + 1), ([2**60 + 1, 2], 0.5)])
def test_an_outlier_label_rounds_nothing(y, label):
    model = Classifier(1, max_distance=1, outlier_label=label).fit([[0], [5]], y)
    assert model.predict([[0], [99]]).tolist() == [y[0], label]


@pytest.mark.parametrize("unit", [1e-305, 1e-200, 1e-160, 1e160, 1e200, 4e307])
@pytest.mark.parametrize("spacing", [1e-70, 1, 1e150])
@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_averages_at_any_size(unit, spacing, shape):
    y, weights = np.array([1, 3, 4, 2]), [Fraction(1, d) for d in (1, 2, 3, 4)]
    mean = np.dot(weights, y) / sum(weights)
    std = float(np.dot(weights, (y - mean) ** 2) / sum(weights)) ** 0.5
    model = Regressor(4, weights="distance").fit((X + 1) * spacing, (y * unit).reshape(shape))
    assert_allclose(np.ravel(model.predict([[0]], True)), [float(mean) * unit, std * unit])
    assert_allclose(model.set_params(aggregate="median", weights=None).predict([[0]]), 2.5 * unit)


@pytest.mark.parametrize("aggregate", ["mean", "median"])
def test_each_query_has_its_own_size(aggregate):
    most = np.finfo(float).max
    model = Regressor(2, aggregate=aggregate).fit(
        [[0], [1], [8], [9]], [most, most, 1e-310, 3e-310]
    )
    assert_allclose(model.predict([[0], [9]], True), [[most, 2e-310], [0, 1e-310]])


@pytest.mark.parametrize("unit", [1e-300, 1e-200, 1, 1e200, 3e307])
def test_scores_and_class_options_at_any_size(unit):
    model = Regressor(1).fit([[0], [9]], np.array([1, 3]) * unit)
    assert model.score([[0], [9]], np.array([0, 4]) * unit) == pytest.approx(0.75)
    model = Classifier(4, class_weight={0: unit, 1: 5 * unit}).fit(X, [0, 0, 1, 1])
    assert_allclose(model.predict_proba(X[:1]), [[1 / 6, 5 / 6]])
    assert model.set_params(cost=np.array([[0, 5], [0.5, 0]]) * unit).predict(X[:1]) == 0
    assert model.set_params(cost=np.array([[0, 4], [1, 0]]) * unit).predict(X[:1]) == 1


def sparse_frame(matrix):
    return pd.DataFrame(matrix.toarray()).astype(pd.SparseDtype(matrix.dtype, 0))


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.coo_array, sparse_frame])
def test_a_sparse_y_answers_as_a_dense_one(form, rng):
    rows, y = rng.integers(0, 5, (60, 2)), rng.choice([-1, 0, 0, 0, 2], (60, 5))
    y[:, 0], y[:, 1] = 0, 1
    sparse = form(scipy.sparse.csr_array(y))
    options = {"class_weight": "balanced", "vote_ties": "nearest"}
    ours, expected = (Classifier(4, **options).fit(rows, own) for own in (sparse, y))
    assert_array_equal(ours.predict(None), expected.predict(None), strict=True)
    assert_array_equal(np.hstack(ours.predict_proba(None)), np.hstack(expected.predict_proba(None)))
    assert ours.score(rows, sparse) == expected.score(rows, y)
    assert str(ours.explain(rows)) == str(expected.explain(rows))
    for aggregate in ("mean", "median"):
        ours, expected = (Regressor(aggregate=aggregate).fit(rows, own) for own in (sparse, y))
        assert_allclose(ours.predict(None, True), expected.predict(None, True))
        assert str(ours.explain(rows)) == str(expected.explain(rows))


@pytest.mark.parametrize("cls", [Classifier, Regressor])
def test_a_sparse_y_stays_sparse(cls):
    rows, y = np.arange(20_000.0)[:, None], scipy.sparse.eye_array(20_000, 300, format="csr")
    model = cls(1).fit(rows, y)
    assert len(pickle.dumps(model)) < 1e6  # of 48 MB
    y.data[:] = 7
    assert_array_equal(model.predict(rows[:300]), np.eye(300))
    y.data[17] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*row 17"):
        model.fit(rows, y)


@pytest.mark.parametrize(
    "options",
    [{}, {"distance_ties": "all"}, {"distance_ties": "last"}, {"max_distance": np.inf}, None],
)
def test_a_row_with_no_column_in_common_has_no_vote(options):
    def make(task, **params):
        if options is None:
            return getattr(knnkit, f"RadiusNeighbors{task}")(np.inf, **params)
        return getattr(knnkit, f"KNeighbors{task}")(3, **options, **params)

    rows = [[np.nan, 1], [np.nan, 2], [5, np.nan], [np.nan, 3]]
    queries = [[0, np.nan], [np.nan, np.nan]]
    model = make("Classifier", metric="nan_euclidean", outlier_label="?").fit(rows, list("aaba"))
    assert model.predict(queries).tolist() == ["b", "?"]
    assert [one.indices.tolist() for one in model.explain(queries)] == [[2], []]
    with pytest.warns(UserWarning, match="predicting NaN for 1"):
        predicted = (
            make("Regressor", metric="nan_euclidean").fit(rows, [1, 2, 9, 3]).predict(queries)
        )
    assert_array_equal(predicted, [9, np.nan])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("unit", [1e-300, 1, 1e300])
def test_vote_weight_multiplies_each_vote(weights, unit, rng):
    rows, y, factors = rng.random((50, 2)), rng.integers(0, 3, 50), rng.random(50)
    model = Classifier(weights=weights).fit(rows, y, vote_weight=pd.Series(factors * unit))
    distances, indices = knnkit.Index(rows).search(None, 5)
    votes = factors[indices] / (distances if weights == "distance" else 1)
    totals = ((y[indices, None] == np.arange(3)) * votes[..., None]).sum(axis=1)
    assert_allclose(model.predict_proba(None), totals / totals.sum(axis=1, keepdims=True))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(None), totals.argmax(axis=1))
    model = Regressor(weights=weights).fit(rows, y, vote_weight=factors * unit)
    assert_allclose(model.predict(None), np.average(y[indices], axis=1, weights=votes))


def test_vote_weight_among_exact_matches():
    model = knnkit.RadiusNeighborsRegressor(weights="distance")
    rows, y = [[0], [0], [1]], [10, 20, 90]
    assert model.fit(rows, y, vote_weight=[1, 3, 5]).predict([[0]]) == 17.5
    assert model.fit(rows, y, vote_weight=[0, 0, 5]).predict([[0]]) == 90
    assert model.fit(rows, y).predict([[0]]) == 15


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([1, 2], "each of 4 rows"),
        ([1, -2, 1, 1], "-2.0 in row 1"),
        ([1, 1, None, 1], "nan in row 2"),
        ([1e308] * 4, "adds up to more"),
        ([0] * 4, "zero for every row"),
        (list("abcd"), "must hold a number"),
    ],
)
def test_bad_vote_weight(factors, message):
    with pytest.raises(ValueError, match=f"vote_weight .*{message}"):
        Classifier(1).fit(X, [0, 1, 0, 1], vote_weight=factors)
