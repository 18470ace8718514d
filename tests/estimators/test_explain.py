import pickle
from xml.etree import ElementTree

import knnkit
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

X, Y = [[0], [2], [2], [9]], ["cat", "dog", "cat", "dog"]


def test_it_says_which_tie_rule_acted():
    model = knnkit.KNeighborsClassifier(2, vote_ties="largest", class_weight={"cat": 2, "dog": 2})
    tied, clear = model.fit(X, Y).explain([[0], [2]])
    assert (tied.distance_tie, tied.vote_tie, tied.prediction) == ("first", "largest", "dog")
    assert (tied.indices.tolist(), tied.labels.tolist()) == ([0, 1], ["cat", "dog"])
    assert tied.totals == {"cat": 2, "dog": 2}
    assert clear.distance_tie is None  # two rows tie, and there is a place for each
    assert "decided by 'first'" in str(tied)
    assert model.set_params(n_neighbors=3).explain([[0]])[0].vote_tie is None


@pytest.mark.parametrize("ties", ["first", "all", "random"])
@pytest.mark.parametrize("cls", [knnkit.KNeighborsClassifier, knnkit.KNeighborsRegressor])
@pytest.mark.parametrize("shape", [(50,), (50, 2)])
def test_it_agrees_with_predict(cls, ties, shape, rng):
    rows, y = rng.integers(0, 4, (50, 2)), rng.integers(0, 3, shape)
    model = cls(4, weights="gaussian", distance_ties=ties).fit(rows, y)
    explanation = model.explain(None)
    assert_array_equal([one.prediction for one in explanation], model.predict(None))
    for one in explanation:
        assert_array_equal(one.labels, y[one.indices])
        assert_allclose(one.distances, np.linalg.norm(rows[one.indices] - rows[one.query], axis=1))
    assert str(explanation).endswith("... and 40 more queries")
    assert len(explanation[:3].to_frame()) == sum(len(one.indices) for one in explanation[:3])


def test_no_decision_is_explained():
    model = knnkit.RadiusNeighborsClassifier(1, vote_ties="abstain").fit(X, Y)
    empty, abstained = model.explain([[5], [2]])
    assert str(empty) == "query 0: no decision\n  no neighbours"
    assert (abstained.prediction, abstained.vote_tie) == (None, "abstain")


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_frames(backend):
    model = knnkit.KNeighborsClassifier(2, weights="distance").fit(X, Y)
    frame = model.explain([[7]]).to_frame(backend)
    assert {name: list(frame[name]) for name in frame.columns} == {
        "query": [0, 0],
        "rank": [1, 2],
        "neighbor": [3, 1],
        "distance": [2, 5],
        "label": ["dog", "dog"],
        "weight": [0.5, 0.2],
        "total": [0.7, 0.7],
        "prediction": ["dog", "dog"],
        "distance_tie": ["first", "first"],
        "vote_tie": [None, None],
    }


def test_a_label_cannot_break_the_layout():
    model = knnkit.KNeighborsClassifier(1).fit([[0]], ["two\nlines"])
    assert len(str(model.explain([[0]])).splitlines()) == 4


@pytest.mark.parametrize(
    ("outlier", "expected"), [("?", ["?", "?", "1", "1"]), (0.5, [0.5, 0.5, 1, 1])]
)
def test_a_polars_frame_takes_an_outlier_label_of_another_type(outlier, expected):
    model = knnkit.KNeighborsClassifier(2, vote_ties="abstain", outlier_label=outlier)
    frame = model.fit([[0], [1], [5]], [0, 1, 1]).explain([[0.4], [9]]).to_frame("polars")
    assert frame["prediction"].to_list() == expected
    assert frame["label"].to_list() == [0, 1, 1, 1]


def test_it_shows_the_neighbours_that_an_approximate_prediction_used(rng):
    rows = rng.normal(size=(40, 48))[rng.integers(0, 40, 9000)] + rng.normal(size=(9000, 48))
    rows[4500:] = rows[:4500]  # so that the last place is tied
    model = knnkit.KNeighborsRegressor(3, algorithm="ivf", recall=0.8).fit(rows, np.arange(9000))
    queries = rng.normal(size=(200, 48))
    assert_array_equal([one.prediction for one in model.explain(queries)], model.predict(queries))


PEOPLE = pd.DataFrame({"age": [30, 34, 70], "kg": [60, 63, 90]}, index=["ann", "bob", "cy"])


def test_a_frames_own_labels_and_columns():
    model = knnkit.KNeighborsClassifier(2).fit(PEOPLE, ["a", "b", "b"])
    model = pickle.loads(pickle.dumps(model))
    explanation = model.explain(pd.DataFrame({"age": [34], "kg": [63]}, index=[10**9 + 1]))
    assert str(explanation).splitlines()[:4] == [
        "query 1000000001: predicts 'a'",
        "  index  distance  label  weight       largest shares",
        "  'bob'         0    'b'       1",
        "  'ann'         5    'a'       1  'age' 64%, 'kg' 36%",
    ]
    assert explanation[0].indices.tolist() == [1, 0]
    for backend in ("pandas", "polars"):
        frame = pickle.loads(pickle.dumps(explanation)).to_frame(backend, shares=True)
        assert list(frame["query_key"]) == [10**9 + 1] * 2
        assert list(frame["neighbor_key"]) == ["bob", "ann"]
        assert_allclose(frame["share_kg"], [0, 0.36])
    assert [one.key for one in model.explain(None)] == ["ann", "bob", "cy"]
    assert model.explain(PEOPLE.reset_index(drop=True))[0].key is None


@pytest.mark.parametrize(
    "labels",
    [
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.date_range("2020", periods=3, unit="ns"),
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.RangeIndex(5, 8),
        pd.CategoricalIndex(["x", "y", "z"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_keys_find_the_rows_again(labels):
    frame = PEOPLE.set_axis(labels)
    explanation = knnkit.KNeighborsRegressor(2).fit(frame, [1, 2, 3]).explain(frame[2:])
    assert frame.loc[list(explanation[0].keys), "age"].tolist() == [70, 34]
    assert explanation[0].key == labels[2]
    assert explanation.to_frame()["neighbor_key"].tolist() == [labels[2], labels[1]]


W = np.array([1, 0, 3.0])


@pytest.mark.parametrize(
    ("options", "term"),
    [
        ({}, lambda a, b, X: (a - b) ** 2),
        ({"p": 3, "metric_params": {"w": W}}, lambda a, b, X: W * abs(a - b) ** 3),
        ({"p": 1, "scale": "minmax"}, lambda a, b, X: abs(a - b) / np.ptp(X, axis=0)),
        (
            {"p": 1, "metric_params": {"boxsize": [4, 0, 30]}},
            lambda a, b, X: np.minimum(abs(a - b), [4, np.inf, 30] - abs(a - b)),
        ),
        ({"metric": "seuclidean"}, lambda a, b, X: (a - b) ** 2 / X.var(axis=0)),
        ({"metric": "sqeuclidean"}, lambda a, b, X: (a - b) ** 2),
        ({"metric": "hamming_count"}, lambda a, b, X: a != b),
        ({"metric": "hamming", "metric_params": {"w": W}}, lambda a, b, X: W * (a != b)),
        ({"metric": "canberra"}, lambda a, b, X: abs(a - b) / np.maximum(a + b, 1)),
        ({"metric": "braycurtis"}, lambda a, b, X: abs(a - b)),
        ({"metric": "chi2"}, lambda a, b, X: (a - b) ** 2 / np.maximum(a + b, 1)),
        (
            {"metric": "nan_euclidean", "metric_params": {"missing_values": 0}},
            lambda a, b, X: (a - b) ** 2 * (a * b != 0),
        ),
    ],
)
def test_shares(options, term, rng):
    rows = rng.integers(0, [4, 9, 30], (25, 3))
    for one in knnkit.KNeighborsRegressor(9, **options).fit(rows, range(25)).explain(None):
        terms = term(rows[one.query], rows[one.indices], rows)
        totals = terms.sum(axis=1, keepdims=True)
        assert_allclose(one.shares, terms / np.where(totals, totals, 1))


def test_shares_of_a_mixed_table_and_of_other_forms():
    frame = pd.DataFrame({"kind": ["a", "b", "b"], "size": [0, 1, 4.0], "age": [0, 2, np.nan]})
    model = knnkit.KNeighborsRegressor(3, metric="gower").fit(frame, [1, 2, 3])
    one = model.explain(pd.DataFrame({"kind": ["new"], "size": [2], "age": [1]}))[0]
    terms = np.array([[1, 0.5, 0.5], [1, 0.25, 0.5], [1, 0.5, 1]])[one.indices]
    assert_allclose(one.shares * one.distances[:, None] * 3, terms)
    bits = np.array([[1, 0, 0], [0, 0, 1]], bool)
    for rows in (["abc", "xby"], bits, scipy.sparse.csr_array(bits)):
        model = knnkit.KNeighborsRegressor(2, metric="hamming").fit(rows, [1, 2])
        assert model.explain(rows)[0].shares.tolist() == [[0, 0, 0], [0.5, 0, 0.5]]


@pytest.mark.parametrize("metric", ["cosine", "chebyshev", "mahalanobis", "precomputed"])
def test_other_metrics_have_no_shares(metric):
    explanation = knnkit.KNeighborsRegressor(1, metric=metric).fit(1 - np.eye(3), W).explain(None)
    assert explanation[0].shares is None
    with pytest.raises(ValueError, match="not a sum over the columns"):
        explanation.to_frame(shares=True)


def test_shares_outlive_changes_to_the_queries():
    queries = np.array([[1.0, 0]])
    explanation = knnkit.KNeighborsRegressor(1).fit([[0, 0]], [1]).explain(queries)
    queries[:] = [0, 1]
    assert explanation[0].shares.tolist() == [[1, 0]]


def test_in_html_users_text_stays_text():
    text = "<b>$x$ & </td>"
    frame = pd.DataFrame([[0, 1], [2, 5]], [text + "row", "other"], [text + "column", "b"])
    policy = knnkit.VoteTies(text + "policy", lambda tie: tie.classes[0])
    model = knnkit.KNeighborsClassifier(2, vote_ties=policy).fit(frame, [text + "label", "z"])
    page = ElementTree.fromstring(model.explain(pd.concat([frame] * 6))._repr_html_())
    assert {e.tag for e in page.iter()} == {"div", "strong", "table", "tr", "th", "td", "p"}
    shown = "".join(page.itertext())
    assert all(text + what in shown for what in ("row", "column", "policy", "label"))
    assert shown.endswith("... and 2 more queries")
