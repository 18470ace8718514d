"""Distance ties among many equal rows: the same choice, from few of the rows."""

import knnkit
import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
from knnkit import NearestNeighbors
from knnkit.estimators import queries as blocks
from numpy.testing import assert_allclose, assert_array_equal

_rng = np.random.default_rng(0)
X = _rng.choice(3, (900, 2), p=[0.7, 0.29, 0.01])
Q = _rng.integers(-1, 7, (80, 2)) / 2


@pytest.mark.parametrize("k", [1, 7, 150])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("queries", [Q, None], ids=["new", "own"])
def test_the_last_rows(k, form, queries):
    matrix = oracle.distances(X if queries is None else queries, X, "manhattan")
    if queries is None:
        np.fill_diagonal(matrix, np.inf)
    expected = len(X) - 1 - matrix[:, ::-1].argsort(axis=1, kind="stable")[:, :k]
    model = NearestNeighbors(n_neighbors=k, p=1, distance_ties="last").fit(form(X))
    distances, found = model.kneighbors(queries)
    assert_array_equal(np.sort(found), np.sort(expected))
    assert_array_equal(distances, np.take_along_axis(matrix, expected, axis=1))


@pytest.mark.parametrize(
    "rows",
    [["ab", "ac", "ab", "ac"], pd.DataFrame({"a": ["x", "y", "x", "y"], "b": [1, 1, 1, 1]})],
    ids=["strings", "categories"],
)
def test_rows_that_are_not_numbers(rows):
    model = NearestNeighbors(n_neighbors=1, metric="hamming", distance_ties="last").fit(rows)
    assert model.kneighbors(rows)[1].tolist() == [[2], [3], [2], [3]]


@pytest.mark.parametrize("k", [1, 7, 150])
@pytest.mark.parametrize("queries", [Q, None], ids=["new", "own"])
def test_random_rows_are_nearest_rows(k, queries):
    model = NearestNeighbors(n_neighbors=k, p=1, distance_ties="random").fit(X)
    distances, found = model.kneighbors(queries)
    assert_array_equal(
        distances, NearestNeighbors(n_neighbors=k, p=1).fit(X).kneighbors(queries)[0]
    )
    origins = X if queries is None else queries
    assert_array_equal(abs(X[found] - origins[:, None]).sum(axis=2), distances)
    assert (np.diff(np.sort(found)) > 0).all()
    if queries is None:
        assert (found != np.arange(len(X))[:, None]).all()
    else:
        assert_array_equal([model.kneighbors(query[None])[1][0] for query in Q], found)


def test_every_tied_row_is_as_likely_whatever_its_group(rng):
    rows = np.c_[rng.permutation([1] * 120 + [-1] * 29 + [3]), np.zeros(150)]
    queries = np.c_[np.zeros(20_000), rng.random(20_000)]
    model = NearestNeighbors(n_neighbors=10, distance_ties="random").fit(rows)
    drawn = np.bincount(model.kneighbors(queries)[1].ravel(), minlength=150)
    assert_allclose(drawn, np.where(rows[:, 0] == 3, 0, 200_000 / 149), rtol=0.12)


@pytest.mark.parametrize("ties", ["last", "random"])
@pytest.mark.parametrize("own", [False, True])
def test_the_work_for_a_query_does_not_grow_with_the_duplicates(ties, own, monkeypatch, rng):
    seen, settle = [], knnkit.voting.settle
    monkeypatch.setattr(
        knnkit.voting, "settle", lambda b, *rest: seen.append(len(b.indices)) or settle(b, *rest)
    )
    rows = rng.integers(0, 2, (4000, 2))
    model = knnkit.KNeighborsClassifier(distance_ties=ties).fit(rows, rows[:, 0])
    assert_array_equal(model.predict(None if own else rows + rng.random((4000, 2)) / 9), rows[:, 0])
    assert 0 < sum(seen) <= 7 * len(rows)


def test_a_radius_search_has_no_k_and_bounded_results(monkeypatch):
    monkeypatch.setattr(blocks, "_SEARCHED", 10_000)
    sizes, search = [], knnkit.Index.search_radius

    def spy(index, Q, radius, **filters):
        found = search(index, Q, radius, **filters)
        sizes.append(len(found.indices))
        return found

    monkeypatch.setattr(knnkit.Index, "search_radius", spy)
    model = knnkit.RadiusNeighborsRegressor().fit(np.c_[[9] + [0] * 499], [1] + [2] * 499)
    queries = np.c_[[9.0] * 2000 + [0] * 500]  # the crowded ones come last
    assert_array_equal(model.predict(queries), [1] * 2000 + [2] * 500)
    assert max(sizes) < 40_000 < sum(sizes) / 5
    queries[1234] = np.nan
    with pytest.raises(ValueError, match="row 1234,"):
        model.predict(queries)
