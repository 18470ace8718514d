"""KNNImputer against scikit-learn's, and on mixed tables against a plain selection."""

import datetime
import pickle

import knnkit
import numpy as np
import pandas as pd
import polars as pl
import pytest
from knnkit import KNNImputer
from knnkit.estimators import imputer as module
from numpy.testing import assert_allclose
from sklearn import impute


def gapped(rng, rows, shares):
    return np.where(
        rng.random((rows, len(shares))) < shares, np.nan, rng.normal(size=(rows, len(shares)))
    )


@pytest.mark.parametrize("shares", [[0.05] * 5, [0.5] * 4, [0, 0.97, 0.3, 1]], ids=str)
@pytest.mark.parametrize("k", [1, 5, 300])
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d), lambda d: None])
@pytest.mark.parametrize("extras", [False, True])
def test_it_fills_as_scikit_learn_does(shares, k, weights, extras, rng, monkeypatch):
    monkeypatch.setattr(module, "_SEARCHED", 500)
    X, Q = gapped(rng, 150, shares), gapped(rng, 60, [0.4] * len(shares))
    options = {"add_indicator": extras, "keep_empty_features": extras}
    ours, theirs = (
        cls(n_neighbors=k, weights=weights, **options).fit(X)
        for cls in (KNNImputer, impute.KNNImputer)
    )
    for rows in (X, Q, np.nan_to_num(Q)):
        assert_allclose(ours.transform(rows), theirs.transform(rows), atol=1e-6, strict=True)
    names = theirs.get_feature_names_out().tolist()
    if extras and shares[-1] == 1:  # scikit-learn leaves out the name of an empty column it keeps
        names.insert(3, "x3")
    assert ours.get_feature_names_out().tolist() == names


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("copy", [True, False])
def test_a_number_may_mark_the_gaps(dtype, copy, rng):
    X = np.nan_to_num(gapped(rng, 50, [0.2] * 4) * 1e4, nan=-1).astype(dtype)
    expected = impute.KNNImputer(missing_values=-1).fit_transform(X)
    found = KNNImputer(missing_values=-1, copy=copy).fit_transform(X)
    assert_allclose(found, expected, atol=0.01, strict=True)
    assert (found is X) == (not copy and dtype != np.int64)
    assert (-1 in X) == (found is not X)


@pytest.mark.parametrize(
    "metric",
    [
        lambda a, b, missing_values: np.nansum(abs(a - b)) if (a - b == a - b).any() else np.nan,
        lambda a, b, **_: np.nansum((a - b) ** 2) + np.nansum(b),
    ],
)
def test_a_function_as_the_metric(metric, rng):
    X = abs(gapped(rng, 25, [0.3] * 3))
    model = pickle.loads(pickle.dumps(KNNImputer(metric="nan_euclidean").fit(X)))
    expected = impute.KNNImputer(metric=metric).fit_transform(X)
    assert_allclose(model.set_params(metric=metric).fit_transform(X), expected)


def test_scale_and_plugins(rng):
    X = gapped(rng, 60, [0.1] * 3) * [1, 100, 1e4]
    spread = np.nanstd(X, axis=0)
    expected = impute.KNNImputer(weights=lambda d: 1 / (d + 1)).fit_transform(X / spread) * spread
    model = KNNImputer(scale="standard", weights="distance", weight_params={"epsilon": 1})
    assert_allclose(model.fit_transform(X), expected)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames(library, rng):
    X = pd.DataFrame(gapped(rng, 40, [0.2, 0, 1]), np.arange(40)[::-1], list("abc"))
    expected = impute.KNNImputer(add_indicator=True).set_output(transform=library).fit_transform(X)
    given = X.astype("Float64") if library == "pandas" else pl.from_pandas(X)
    found = KNNImputer(add_indicator=True).set_output(transform=library).fit_transform(given)
    assert (type(found), list(found.columns)) == (type(expected), list(expected.columns))
    assert_allclose(found, expected)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
def test_a_mixed_table(convert, rng):
    def table(count, colours):
        frame = pd.DataFrame(
            {
                "colour": rng.choice(colours, count),
                "zip": rng.choice([10, 20, 90], count),
                "size": rng.random(count),
                "fine": pd.array(rng.random(count) < 0.5, "boolean"),
                "day": pd.to_datetime(rng.integers(0, 999, count) * 3, unit="D"),
            }
        )
        return frame.mask(rng.random(frame.shape) < 0.2)

    X, Q, params = (
        table(80, ["red", "green", "blue"]),
        table(30, ["new", "red"]),
        {"categorical": ["zip"]},
    )
    model = KNNImputer(n_neighbors=3, metric="gower", metric_params=params).fit(convert(X))
    found = pickle.loads(pickle.dumps(model)).transform(convert(Q))
    ranked = knnkit.pairwise_distances(Q, X, "gower", params).argsort(axis=1, kind="stable")
    for (row, column), value in np.ndenumerate(found):
        expected, donors = Q.iloc[row, column], X.iloc[ranked[row], column].dropna()[:3]
        if pd.isna(expected):
            expected = donors.mean() if column in (2, 4) else max(donors, key=list(donors).count)
        assert value == (pytest.approx(expected) if column == 2 else expected)
    assert isinstance(found[0, 4], datetime.datetime)


def test_a_row_with_nothing_in_common_gets_the_usual_values():
    X = pd.DataFrame({"a": ["x", "y", "y"], "b": [1, 2, 9]})
    model = KNNImputer(n_neighbors=1, metric="gower", metric_params={"missing": "skip"}).fit(X)
    assert model.transform(pd.DataFrame({"a": [None], "b": [np.nan]})).tolist() == [["y", 4]]


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"metric": "euclidean"}, [[1]], "cannot compare rows with missing values"),
        ({"missing_values": "?"}, [[1]], "must be a number or NaN"),
        ({"missing_values": 0}, [[1], [np.nan]], "NaN at row 1, column 0"),
        ({}, [[1], [np.inf]], "infinity at row 1, column 0"),
        ({}, pd.DataFrame({"a": ["x", None]}), "metric='gower'"),
        ({"n_neighbors": 0}, [[1]], "at least 1"),
    ],
)
def test_bad_input(options, X, message):
    with pytest.raises(ValueError, match=message):
        KNNImputer(**options).fit(X)
