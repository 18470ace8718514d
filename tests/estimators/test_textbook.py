"""Small examples whose answers can be worked out by hand."""

import numpy as np
import pytest
from knnkit import KNeighborsClassifier as Classifier
from knnkit import KNeighborsRegressor as Regressor
from knnkit import KNeighborsSearchCV, NearestNeighbors
from numpy.testing import assert_allclose
from sklearn.model_selection import PredefinedSplit

TRIANGLE = [[0, 0], [2, 0], [0, 2]]


def predict(model, X, y, query):
    return model.fit(X, y).predict([query])[0]


def test_three_points():
    query = [0.4, 0.3]
    model = Classifier(3).fit(TRIANGLE, [0, 1, 1])
    assert_allclose(model.kneighbors([query])[0], [[0.5, 1.628, 1.746]], atol=5e-4)
    assert model.predict([query]) == [1]
    assert model.predict_proba([query]).tolist() == [[1 / 3, 2 / 3]]
    assert predict(Classifier(1), TRIANGLE, [0, 1, 1], query) == 0
    means = [predict(Regressor(k), TRIANGLE, [10, 20, 25], query) for k in (1, 2, 3)]
    assert means == [10, 15, 55 / 3]


@pytest.mark.parametrize(
    ("k", "ties", "expected"),
    [(1, "first", 0), (1, "last", 1), (1, "all", 1), (2, "first", 0), (3, "first", 1)],
)
def test_three_way_distance_tie(k, ties, expected):
    model = Classifier(k, distance_ties=ties)
    assert predict(model, TRIANGLE, [0, 1, 1], [1, 1]) == expected
    assert model.kneighbors([[1, 1]])[1].shape == (1, k)


def test_vote_tie():
    X, y, query = [[1, 1], [3, 1], [1, 4]], [0, 1, 1], [1, 2]
    assert NearestNeighbors(n_neighbors=3).fit(X).kneighbors([query])[1].tolist() == [[0, 2, 1]]
    assert [predict(Classifier(k), X, y, query) for k in (1, 2, 3)] == [0, 0, 1]
    assert predict(Classifier(2, vote_ties="largest"), X, y, query) == 1
    assert predict(Regressor(2), X, [8, 20, 14], query) == 11


def test_choosing_k_on_a_validation_set():
    X, y = np.c_[[0, 1, 2, 3, 4, 0.2, 1.8, 3.8]], [0, 0, 1, 0, 1, 0, 0, 1]
    model, split = Classifier(scale="standard"), PredefinedSplit([-1] * 5 + [0] * 3)
    search = KNeighborsSearchCV(model, {"n_neighbors": [1, 3]}, split).fit(X, y)
    assert search.cv_results_["mean_test_score"].tolist() == [2 / 3, 1]
    assert search.best_k_ == search.elbow_k_ == 3
    model.set_params(**search.best_params_).fit(X[:5], y[:5])
    assert model.predict([[1.4], [3.4]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("unit", "scale", "expected"),
    [(1, None, 0), (1000, None, 1), (1, "standard", 1), (1000, "standard", 1)],
)
def test_units(unit, scale, expected):
    X = np.array([[2, 0.1], [0.5, 3]]) * [unit, 1]
    assert predict(Classifier(1, scale=scale), X, [0, 1], [0, 0]) == expected


def test_abstention():
    X, y, query = [[7, 7], [7, 4], [3, 4], [1, 4]], [False, False, True, True], [3, 7]
    assert_allclose(Classifier(4).fit(X, y).kneighbors([query])[0], [[3, 3.606, 4, 5]], atol=5e-4)
    assert predict(Classifier(3), X, y, query) is np.True_
    assert predict(Classifier(4, vote_ties="abstain", outlier_label="?"), X, y, query) == "?"
    with pytest.raises(ValueError, match="abstain; set outlier_label"):
        predict(Classifier(4, vote_ties="abstain"), X, y, query)


def test_inverse_distance_mean():
    X, y = [[2], [5], [10]], [10, 15, 20]
    assert predict(Regressor(3), X, y, [0]) == 15
    assert predict(Regressor(3, weights="distance"), X, y, [0]) == pytest.approx(12.5)


@pytest.mark.parametrize(("p", "expected"), [(2, 5), (1, 7), (3, 4.498), (np.inf, 4)])
def test_orders(p, expected):
    distances, _ = NearestNeighbors(n_neighbors=1, p=p).fit([[0, 0]]).kneighbors([[3, 4]])
    assert distances[0, 0] == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(("metric", "expected"), [("hamming_count", 3), ("hamming", 3 / 7)])
def test_letters(metric, expected):
    model = NearestNeighbors(n_neighbors=1, metric=metric).fit(["KAROLIN"])
    assert model.kneighbors(["KATHRIN"])[0] == expected


def test_every_row_votes(rng):
    X, y, Q = rng.random((9, 2)), np.array([5, 7, 7, 7, 7, 2, 2, 5, 5]), rng.random((20, 2))
    assert (Classifier(9).fit(X, y).predict(Q) == 7).all()
    assert_allclose(Regressor(9).fit(X, y).predict(Q), y.mean())
