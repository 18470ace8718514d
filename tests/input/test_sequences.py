"""Strings and series as users hold them, in indexes, files and estimators."""

import pickle

import knnkit
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from checks import assert_every_search, assert_table
from knnkit import Index, pairwise_distances
from rapidfuzz.distance import Levenshtein
from sklearn.model_selection import cross_val_score

WORDS = ["kitten", "", "sitting", "caf\xe9", "\u4e2d\u6587", "mitten"]
SERIES = [[1.0, 2.0, 4.0], [0.5], [2.0, 2.0], [9.0, 1.0, 1.0, 3.0]]
CHANNELS = [[[1.0, 2.0], [0.0, 1.0]], [[3.0, 1.0]], [[1.0, 1.0], [2.0, 5.0], [0.0, 0.0]]]
CONTAINERS = {
    "tuple": tuple,
    "objects": lambda rows: np.fromiter(rows, object),
    "pandas": lambda rows: pd.Series(rows, index=range(len(rows), 0, -1)),
    "pandas frame": lambda rows: pd.DataFrame({"x": rows}),
    "pandas on Arrow": lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(rows))),
    "polars": pl.Series,
    "polars frame": lambda rows: pl.DataFrame({"x": rows}),
    "Arrow": pa.array,
    "chunked": lambda rows: pa.chunked_array([rows[:2], rows[2:]]),
    "Arrow table": lambda rows: pa.table({"x": rows}),
}


def expected(Q, X):
    function = Levenshtein.distance if isinstance(X[0], str) else oracle.time_warping
    return np.array([[function(a, b) for b in X] for a in Q], float)


def metric_for(rows):
    return "levenshtein" if isinstance(rows[0], str) else "dtw"


@pytest.mark.parametrize("rows", [WORDS, SERIES, CHANNELS], ids=["words", "series", "channels"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(rows, container):
    held, matrix = CONTAINERS[container](rows), expected(rows, rows)
    assert_every_search(Index(held, metric_for(rows)), held, matrix, 2)
    function = Levenshtein.distance if rows is WORDS else oracle.time_warping
    np.testing.assert_array_equal(pairwise_distances(held, metric=function), matrix)


@pytest.mark.parametrize(
    "hold",
    [
        np.array,
        lambda x: np.array(x, np.dtypes.StringDType()),
        lambda x: pd.Series(x, dtype="category"),
    ],
)
def test_arrays_of_text(hold):
    np.testing.assert_array_equal(
        pairwise_distances(hold(WORDS), metric="levenshtein"), expected(WORDS, WORDS)
    )


@pytest.mark.parametrize("hold", [np.asfortranarray, pd.DataFrame, pl.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize("dtype", ["u1", "i2", ">f4", "i8"])
def test_a_table_has_a_series_in_each_row(hold, dtype, rng):
    X = rng.integers(0, 9, (6, 4)).astype(dtype if hold is np.asfortranarray else dtype.lstrip(">"))
    np.testing.assert_array_equal(pairwise_distances(SERIES, hold(X), "dtw"), expected(SERIES, X))


@pytest.mark.parametrize("rows", [WORDS, SERIES, CHANNELS], ids=["words", "series", "channels"])
def test_one_row_at_a_time(rows):
    index = Index.empty(2 if rows is CHANNELS else 1, metric_for(rows))
    assert index.search_radius(rows[0], 1).counts.tolist() == [0]
    for row in rows:
        index.add(row)
    matrix = expected(rows, rows)
    for number, row in enumerate(rows):
        for form in (row, row if rows is WORDS else np.array(row)):
            assert_table(index.search(form, 2), oracle.nearest(matrix[[number]], 2))
    assert index.search([], 1).indices.shape == (0, 1)
    assert [np.array(row).tolist() for row in index.rows([0, 2])] == [rows[0], rows[2]]
    assert f"{len(rows)} sequences" in repr(index)


@pytest.mark.parametrize("kind", ["words", "series"])
def test_updates_filters_and_files(kind, rng, tmp_path):
    def draw(count, symbols):
        rows = [rng.choice(symbols, length) for length in rng.integers(0, 6, count)]
        return ["".join(map(chr, row)) for row in rows] if kind == "words" else rows

    X = draw(400, [97, 98, 99]) + draw(200, [97, 300, 70_000])
    index = Index(X[:400], metric_for(X), keys=np.arange(400), groups=np.arange(400) % 2)
    for start in range(400, 600, 50):
        keys = np.arange(start, start + 50)
        index.upsert(X[start : start + 50], keys - 25 * (start == 400), keys % 2)
    index.remove(np.arange(0, 300, 3))
    live, Q = np.isin(np.arange(600), index.ids), X[::100]
    matrix = expected(Q, X)
    index.save(tmp_path / "index")
    loaded = [Index.load(tmp_path / "index", mmap=mmap) for mmap in (False, True)]
    for same in (index, *loaded, pickle.loads(pickle.dumps(index))):
        assert_every_search(same, Q, matrix, 4, live)
        assert_every_search(same, Q, matrix, 4, live & (np.arange(600) % 2 == 1), group=1)
    index.compact()
    own = pairwise_distances(index.rows(index.ids), metric=metric_for(X))
    others = oracle.nearest(own, 2, ~np.eye(len(own), dtype=bool))
    assert_table(index.search(None, 2), (others[0], index.ids[others[1]]))


@pytest.mark.parametrize(
    ("X", "problem"),
    [
        ("word", "one string; pass a list"),
        (["a", None], "row 1 of X is None, not a string"),
        ([None, "a"], "row 0 of X is None, not a string"),
        ([[1.0], None], "row 1 of X is missing"),
        ([[1.0], [2, np.nan]], "row 1, step 1 of X is NaN"),
        ([[1.0], [2, None]], "row 1, step 1 of X is NaN"),
        ([np.ma.masked_equal([1, 2], 2)], "row 0, step 1 of X is NaN"),
        ([[np.inf]], "row 0, step 0 of X is infinity"),
        ([[2**53 + 1]], "row 0, step 0 of X"),
        ([1.0, 2.0], "to pass one series, put it in a list"),
        (np.ones(3), r"shape \(3,\); series must be"),
        ([["the", "cat"], ["a"]], "Give words or other symbols a number each"),
        ([np.ones((3, 2)), np.ones((2, 3))], "with equally many channels"),
        ([[[1, 2], [3]]], "unequal numbers of channels"),
        (scipy.sparse.eye_array(2), "sequences must be a list of strings"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "not a dense table of numbers"),
        (["a", "b" * 100_001], "row 1 of X has 100,001 steps, and the limit is 100,000"),
        ([np.broadcast_to(0.0, 10**11)], "the limit is 100,000"),
        (np.broadcast_to(0.0, (10**3, 10**9)), "the limit is 100,000"),
        ([], "X is empty"),
    ],
)
def test_bad_rows(X, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        Index(X, "levenshtein")


@pytest.mark.parametrize(
    ("X", "Q", "problem"),
    [
        (WORDS, SERIES, r"holds series of 1 channel\(s\), but the stored rows are strings"),
        (SERIES, WORDS, "holds strings, but the stored rows are series"),
        (CHANNELS, np.ones((1, 2, 3)), r"series of 3 channel\(s\), but .* series of 2"),
    ],
)
def test_rows_of_another_kind_are_refused(X, Q, problem):
    index = Index(X, metric_for(X))
    for call in (lambda: index.search(Q, 1), lambda: index.add(Q)):
        with pytest.raises(ValueError, match=problem):
            call()
    assert len(index) == len(X)


def test_a_frames_steps_in_another_order_are_refused():
    X = pd.DataFrame({"May": [1.0, 5], "June": [9.0, 2]})
    index = pickle.loads(pickle.dumps(Index(X, "dtw")))
    assert index.search(X.assign(July=[9, 2]), 1).distances.tolist() == [[0], [0]]
    with pytest.raises(ValueError, match="order"):
        index.search(X[["June", "May"]], 1)


def test_the_index_keeps_its_own_copy():
    X = np.array([[1.0, 2.0], [5.0, 6.0]])
    index = Index(X, "dtw")
    X[:] = 0
    index.rows([0])[0][:] = 0
    assert index.search([1, 2], 1).distances == 0


@pytest.mark.parametrize(
    "metric", ["levenshtein", Levenshtein.distance, "dtw", oracle.time_warping]
)
def test_estimators(metric, rng):
    codes = [rng.integers(0, 3, rng.integers(1, 5)) + 3 * (at % 2) for at in range(60)]
    is_text = metric in ("levenshtein", Levenshtein.distance)
    X, y = ["".join(map(str, row)) for row in codes] if is_text else codes, np.arange(60) % 2
    matrix = expected(X[:7], X)
    for ties in ("first", "last", "random", "all"):
        model = knnkit.KNeighborsClassifier(
            3, metric=metric, distance_ties=ties, vote_ties="random"
        )
        model = pickle.loads(pickle.dumps(model.fit(X, y)))
        alone = np.concatenate([model.predict_proba([row]) for row in X[:7]])
        np.testing.assert_array_equal(model.predict_proba(X[:7]), alone)
        assert model.predict(None).shape == (60,)
    assert_table(model.kneighbors(X[:7]), oracle.nearest(matrix, 3))
    assert model.explain(X[:2]) is not None
    assert cross_val_score(model, X, y, cv=2, error_score="raise").shape == (2,)
    regressor = knnkit.RadiusNeighborsRegressor(1, metric=metric).fit(X, y)
    np.testing.assert_allclose(regressor.predict(X[:7]), (matrix <= 1) @ y / (matrix <= 1).sum(1))
    graph = knnkit.KNeighborsTransformer(n_neighbors=2, metric=metric).fit_transform(X)
    assert graph.shape == (60, 60)
    for cv in (2, "loo"):
        search = knnkit.KNeighborsSearchCV(model, {"n_neighbors": [1, 3, 29]}, cv=cv)
        assert search.fit(X, y).best_score_ > 0.6
    assert knnkit.LocalOutlierFactor(15, metric=metric).fit_predict(X).shape == (60,)
    assert str(knnkit.diagnose(X, y, metric=metric))
    with pytest.raises(ValueError, match="scale='standard' needs columns"):
        model.set_params(scale="standard").fit(X, y)
