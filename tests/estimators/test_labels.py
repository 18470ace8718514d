"""Unusual labels, in everything that shows or compares them."""

import knnkit
import numpy as np
import pandas as pd
import polars as pl
import pytest
from knnkit import KNeighborsClassifier as Classifier
from sklearn.metrics import accuracy_score, f1_score

X, Y = np.arange(6.0)[:, None], np.array([0, 0, 0, 1, 1, 1])
FAR = [[0], [99]]


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "int8[pyarrow]"])
def test_nullable_outputs_give_predictions_that_can_be_scored(dtype):
    y = np.c_[Y, 1 - Y]
    predicted = Classifier(1).fit(X, pd.DataFrame(y).astype(dtype)).predict(X)
    assert f1_score(y, predicted, average="macro") == 1


@pytest.mark.parametrize("unit", ["D", "us", "ns"])
def test_dates_stay_dates(unit):
    y = np.array(["2020-01-01", "2021-01-01"], f"M8[{unit}]")[Y]
    model = Classifier(1, max_distance=1, outlier_label="none").fit(X, y)
    assert model.predict(FAR).tolist() == [y[0], "none"]
    assert model.score(FAR, y[:2]) == 0.5
    explanation = model.explain(X[:1])
    assert str(explanation).count("2020") == 3
    assert pd.Timestamp(explanation.to_frame()["label"][0]) == y[0]
    assert model.set_params(outlier_label="most_frequent").predict_proba(FAR)[1].tolist() == [1, 0]
    assert "2020" in knnkit.diagnose(X[:3], y[:3])["imbalance"].problem


def test_class_weight_takes_timestamps():
    y = pd.Series(pd.to_datetime(["2020", "2021"])[Y], dtype="M8[ns]")
    assert Classifier(6, class_weight={y[5]: 2}).fit(X, y).predict(X[:1]) == y[5]


def test_the_outlier_label_may_be_missing():
    model = Classifier(1, max_distance=1, outlier_label=pd.NA).fit(X, Y)
    assert model.predict(FAR)[1] is pd.NA
    assert model.score(FAR, [0, 0]) == 0.5
    with pytest.warns(UserWarning, match="not in training classes"):
        assert model.predict_proba(FAR).tolist() == [[1, 0], [0, 0]]


def test_a_policy_may_choose_a_tuple():
    policy = knnkit.VoteTies("last", lambda tie: tie.classes[-1])
    model = Classifier(2, vote_ties=policy).fit(X[:2], pd.Series([(0, "a"), (1, "b")]))
    assert model.predict(X[:1]).tolist() == [(1, "b")]


@pytest.mark.parametrize("fitted", [int, float, bool, object])
@pytest.mark.parametrize("scored", [int, float, bool, object])
def test_the_score_does_not_depend_on_the_type(fitted, scored):
    truth, weights = np.array([0, 1, 0, 1, 0, 1]), np.arange(6)
    score = Classifier(1).fit(X, Y.astype(fitted)).score(X, truth.astype(scored), weights)
    assert score == accuracy_score(truth, Y, sample_weight=weights)


@pytest.mark.parametrize(
    ("truth", "weights", "message"),
    [
        (Y, None, "Mix of label input types"),
        (Y.astype(object), None, "Mix of label input types"),
        (Y / 2, None, "continuous"),
        (pd.Series([*"aaabb", None]), None, "missing.*row 5"),
        (pd.Series([*"aaabb", None], dtype="string"), None, "missing.*row 5"),
        ([["a", "b"]] * 6, None, "y has 2 outputs"),
        (list("aaabbb"), [1, 2], "inconsistent numbers of samples"),
        (list("aaabbb"), [np.nan] * 6, "NaN"),
    ],
)
def test_what_cannot_be_scored(truth, weights, message):
    with pytest.raises(ValueError, match=message):
        Classifier(1).fit(X, pd.Series(list("aaabbb"))).score(X, truth, weights)


def test_one_cost_serves_every_output():
    y, cost = np.c_[Y, 1 - Y], pd.DataFrame([[0, 1], [5, 0]])
    assert Classifier(6, cost=cost).fit(X, y).predict(X[:1]).tolist() == [[1, 1]]
    with pytest.raises(ValueError, match="2 x 2 matrix"):
        Classifier(cost=1).fit(X, y)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_half_labelled_cost_is_not_read_in_another_order(library):
    y = np.array(["healthy", "ill"])[Y]
    cost = library.DataFrame({"healthy": [0, 5], "ill": [1, 0]})
    assert Classifier(6, cost=cost).fit(X, y).predict(X[:1]) == "ill"
    with pytest.raises(ValueError, match="labels in the order"):
        Classifier(cost=cost[["ill", "healthy"]]).fit(X, y)
