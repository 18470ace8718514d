import knnkit
import numpy as np
import pytest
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
