"""Bad input gets a ValueError or TypeError that names the cause and the first bad row."""

import knnkit
import numpy as np
import pytest

X = np.arange(30.0).reshape(10, 3)


def spoiled(value, dtype=np.float64):
    rows = X.astype(dtype)
    rows[4, 1] = rows[8, 0] = value
    return rows


BAD_ROWS = [
    (spoiled(np.nan), "row 4, column 1 of . is NaN.*nan_euclidean"),
    (spoiled(np.nan, np.float16), "row 4, column 1 of . is NaN"),
    (spoiled(np.inf, np.float32), "row 4, column 1 of . is infinity"),
    (np.asfortranarray(spoiled(-np.inf)), "row 4, column 1 of . is infinity"),
    (spoiled(None, object), "row 4, column 1 of . is NaN"),
    (spoiled(2**60 + 1, np.int64), "row 4, column 1 of . is 1152921504606846977.*astype"),
    (spoiled(2**64 - 1, np.uint64), "row 4, column 1 of .*exactly"),
    ([[1, 2, 3], [1, 10**400, 3]], "row 1, column 1 of .*exactly"),
    ([[1, 2, 3], [1, "?", 3]], r"row 1, column 1 of . is text \('\?'\).*to_numeric"),
    ([[1, 2, 3], [1, "two", 3]], r"row 1, column 1 of . is text \('two'\).*gower"),
    ([[1, 2, 3], [1, {}, 3]], r"row 1, column 1 of . is \{\}"),
    ([[1, 2, 3], [1, 2, 3], [1, 2]], "ragged: row 2 has length 2"),
    ([[1, 2, 3], None], r"row 1 of . is missing \(None\)"),
    ([[1, 2, 3], [1, [2, 2], 3]], "row 1"),
    (X + 1j, "Complex data not supported"),
    (X.astype("M8[s]"), "datetime64.*convert"),
    (X[None], r"must be 2-D.*\(1, 10, 3\)"),
    (3.0, "must be 2-D"),
    ({"a": 1}, "array of rows, not dict"),
    ("abc", "array of rows, not str"),
    (iter(X), "array of rows, not iterator"),
]


def test_an_empty_list_has_no_width():
    index = knnkit.Index(X)
    for call in (knnkit.Index, knnkit.pairwise_distances, index.search):
        with pytest.raises(ValueError, match="empty"):
            call([])
    assert len(index.add([])) == 0


@pytest.mark.parametrize(
    ("rows", "message"), BAD_ROWS, ids=lambda x: x if isinstance(x, str) else ""
)
def test_bad_rows_anywhere(rows, message):
    index = knnkit.Index(X)
    calls = [
        lambda: knnkit.Index(rows),
        lambda: knnkit.Index.empty(3).add(rows),
        lambda: knnkit.pairwise_distances(rows),
        lambda: knnkit.pairwise_distances(rows, X),
        lambda: index.add(rows),
        lambda: index.search(rows, 1),
        lambda: index.search_with_ties(rows, 1),
        lambda: index.search_radius(rows, 1),
        lambda: index.count_radius(rows, 1),
    ]
    for call in calls:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert len(index) == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:0]}, "no rows"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X[0]}, r"2-D.*reshape\(-1, 1\)"),
        ({"X": None}, "not NoneType"),
        ({"X": ["ab", "cd"]}, "holds text.*hamming"),
        ({"X": spoiled(np.inf), "metric": "nan_euclidean"}, "row 4, column 1 of X is infinity"),
        ({"X": [[0.1, 0.2], [48.9, 2.4]], "metric": "haversine"}, "row 1.*radians"),
        ({"metric": "euclidian"}, "did you mean 'euclidean'"),
        ({"metric": "angular"}, "did you mean 'cosine'"),
        ({"metric": "wasserstein"}, r"'wasserstein'\. Choose from"),
        ({"X": spoiled(np.nan), "metric": lambda a, b: 0.0}, "is NaN.*allow_nan=True"),
        ({"metric": 2}, "metric must be"),
        ({"metric": "minkowski", "metric_params": {"pp": 3}}, "did you mean 'p'"),
        ({"metric_params": [3]}, "must be a dict"),
        ({"algorithm": "kdtree"}, "did you mean 'kd_tree'"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_jobs": 1.5}, "n_jobs"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_index(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        knnkit.Index(**{"X": X} | arguments)


@pytest.mark.parametrize("k", [0, -1, 2.5, 2.0, True, np.True_, "3", None, 11, 2**70])
@pytest.mark.parametrize("search", ["search", "search_with_ties"])
def test_bad_k(k, search):
    with pytest.raises((TypeError, ValueError), match=r"^k "):
        getattr(knnkit.Index(X), search)(X, k)


def test_a_row_is_not_its_own_neighbour():
    with pytest.raises(ValueError, match="only 9 rows besides the query itself"):
        knnkit.Index(X).search(None, 10)


def test_wrong_width():
    for index in (knnkit.Index(X), knnkit.Index.empty(3)):
        for call in (index.add, lambda Q, index=index: index.search_radius(Q, 1)):
            with pytest.raises(ValueError, match=r"has 2 columns.* 3"):
                call(X[:, :2])


@pytest.mark.parametrize(
    ("radius", "message"),
    [
        (-1, "is -1.0; it must be 0 or more"),
        (np.nan, "is NaN"),
        ([1, 1, -2], "of query 2"),
        ([1, 2], "one for each of 3 queries"),
        (None, "must be a number"),
        (True, "must be a number"),
        ("1", "must be a number"),
    ],
)
@pytest.mark.parametrize("search", ["search_radius", "count_radius"])
def test_bad_radius(radius, message, search):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(knnkit.Index(X), search)(X[:3], radius)
