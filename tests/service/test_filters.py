"""Masks and lists of rows to leave out. test_model.py mixes them with updates."""

import knnkit
import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
from checks import assert_every_search, assert_table
from service.kinds import APPROXIMATE, CASES, KINDS, clustered, recall


@pytest.mark.parametrize("share", [0.01, 0.3, 0.97])
@pytest.mark.parametrize(("name", "algorithm"), CASES)
def test_filters_keep_exact_search_exact(name, algorithm, share, rng):
    kind = KINDS[name]
    X, Q = kind.draw(rng, 2500), kind.draw(rng, 12)
    index = knnkit.Index(X, kind.metric, algorithm=algorithm)
    matrix, allow = knnkit.pairwise_distances(Q, X, kind.metric), rng.random(2500) < share
    assert_every_search(index, Q, matrix, 4, allow, allow=allow)
    # Leave out the very rows that would have been found.
    exclude = [ids[:at].tolist() for at, ids in enumerate(index.search(Q, 6, allow=allow).indices)]
    permitted = np.array([~np.isin(np.arange(2500), ids) for ids in exclude])
    assert_every_search(index, Q, matrix, 4, permitted, exclude=exclude)
    assert_every_search(index, Q, matrix, 4, permitted & allow, allow=allow, exclude=exclude)


@pytest.mark.parametrize("algorithm", APPROXIMATE)
def test_filters_keep_the_recall(algorithm, rng):
    X, Q = clustered(rng, 12_000), clustered(rng, 300)
    index, exact = knnkit.Index(X, algorithm=algorithm, recall=0.8), knnkit.Index(X)
    assert index.estimated_recall < 1
    for allow in (rng.random(12_000) < 0.01, rng.random(12_000) < 0.4, X[:, 0] > 0):
        found = index.search(Q, allow=allow)
        assert allow[found.indices].all()
        assert recall(found, exact.search(Q, allow=allow)) >= 0.795
    exclude = exact.search(Q, 30).indices
    found = index.search(Q, exclude=exclude)
    assert not (found.indices[:, :, None] == exclude[:, None]).any()
    assert recall(found, exact.search(Q, exclude=exclude)) >= 0.795


@pytest.mark.parametrize(("name", "algorithm"), CASES)
def test_a_repeated_mask_follows_its_edits_and_the_rows(name, algorithm, rng):
    kind = KINDS[name]
    X, Q = kind.draw(rng, 2500), kind.draw(rng, 30)
    index = knnkit.Index(X, kind.metric, algorithm=algorithm)
    matrix, allow = knnkit.pairwise_distances(Q, X, kind.metric), np.arange(2500) % 90 == 0
    live = np.ones(2500, bool)
    for step in range(6):
        assert_every_search(index, Q, matrix, 4, allow & live, allow=allow)
        nearest = index.search(Q, 1, allow=allow).indices[0, 0]
        if step % 2:
            allow[[nearest, nearest + 1]] = False, True
        else:
            index.remove(nearest)
            live[nearest] = False


LINE = np.arange(6)[:, None]


@pytest.mark.parametrize(
    "exclude",
    [
        [[1, 0, 1], []],
        ({0, 1}, set()),
        [np.uint8([0, 1]), range(0)],
        pd.Series([[0, 1], []], index=[4, 2]),
        np.array([[0, 1], [5, 5]]),
        knnkit.Index(LINE).search_radius([[0], [-9]], 1),
        knnkit.Index(LINE).search_radius([[0], [-9]], 1).to_sparse(),
        knnkit.Index(LINE).search([[0], [9]], 2),
        {0: [0, 1]},
        {1: [], 0: {1, 0}},
        scipy.sparse.coo_matrix([[5, 1], [0, 0]]),
        scipy.sparse.csr_array(([True, True, False], [0, 1, 0], [0, 2, 3]), (2, 6)),
    ],
    ids=lambda exclude: type(exclude).__name__,
)
def test_forms_of_exclude(exclude):
    assert knnkit.Index(LINE).search([[0], [0]], 1, exclude=exclude).indices.tolist() == [[2], [0]]


def test_flat_lists_of_ids():
    index = knnkit.Index(LINE)
    for exclude in ([0, 1], np.arange(2), {0, 1}, [[0, 1]]):
        assert index.search([0], 1, exclude=exclude).indices == 2
    assert index.search([0], 1, exclude=[]).indices == 0
    for exclude in ([0, 1], np.arange(2)):
        assert index.search([[0], [0]], 1, exclude=exclude).indices.tolist() == [[1], [0]]


def test_forms_of_allow():
    index, odd = knnkit.Index(LINE), np.arange(6) % 2 == 1
    for allow in (odd.tolist(), pd.Series(odd), odd.repeat(2)[::2]):
        assert_table(index.search([0], 2, allow=allow), ([[1, 3]], [[1, 3]]))


def test_too_few_rows_raise_or_give_a_shorter_list():
    index, filters = knnkit.Index(LINE), {"allow": np.arange(6) < 3, "exclude": [[], [0]]}
    for search in (index.search, index.search_with_ties):
        with pytest.raises(ValueError, match="query 1 has only 2 rows"):
            search(LINE[:2], 3, **filters)
    assert index.search_radius(LINE[:2], np.inf, 3, **filters).counts.tolist() == [3, 2]
    assert index.count_radius(LINE, np.inf, allow=np.zeros(6, bool)).sum() == 0


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"allow": [0, 1, 2]}, "boolean mask"),
        ({"allow": np.ones(5, bool)}, "each of the 6 ids"),
        ({"allow": np.ones((2, 6), bool)}, r"shape \(2, 6\)"),
        ({"exclude": [[0]]}, "one for each of 2 queries"),
        ({"exclude": [[0], [6]]}, "unknown id 6"),
        ({"exclude": [[0], [-1]]}, "unknown id -1"),
        ({"exclude": [[0.5], []]}, "integer ids"),
        ({"exclude": np.ones((2, 6), bool)}, "integer ids"),
        ({"exclude": np.eye(2, 6, 3, int)}, "csr_array"),
        ({"exclude": [["a"], []]}, "keys are not ids"),
        ({"exclude": {0, 1}}, "is a set"),
        ({"exclude": {2: [0]}}, "the key 2"),
        ({"exclude": {"user": [0]}}, "the key 'user'"),
        ({"exclude": scipy.sparse.eye_array(3)}, "one for each of 2 queries"),
        ({"exclude": scipy.sparse.eye_array(2, 9, k=7)}, "unknown id 7"),
        ({"group": "a"}, "no groups"),
        ({"distinct": True}, "keys="),
        ({"exclude": 3}, "list of ids for each query"),
    ],
    ids=str,
)
def test_bad_filters(filters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        knnkit.Index(LINE).search(LINE[:2], 1, **filters)


@pytest.mark.parametrize("segments", [1, 3])
def test_a_search_in_parts(segments, rng, monkeypatch):
    monkeypatch.setattr("knnkit._input.schema._QUERY_VALUES", 56)
    X = KINDS["float32"].draw(rng, 100).astype(np.int32)  # which needs converting
    index = knnkit.Index.empty(4)
    for part in np.split(X, [70, 92][: segments - 1]):
        index.add(part)
    exclude, permitted = rng.integers(0, 100, (100, 9)), ~np.eye(100, dtype=bool)
    np.put_along_axis(permitted, exclude, False, 1)
    assert_every_search(index, None, knnkit.pairwise_distances(X), 4, permitted, exclude=exclude)
    with pytest.raises(ValueError, match="query 50 has only 1 rows"):
        index.search(X, 2, exclude=[range(99 * (query == 50)) for query in range(100)])


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_a_selective_mask_gets_an_index_of_its_own_for_a_batch(algorithm, rng):
    X, allow = rng.random((40_000, 4)), np.arange(40_000) % 50 == 0
    index = knnkit.Index(X, algorithm=algorithm)
    (step,) = index.trace(X[:3000], allow=allow)
    assert (step.algorithm, step.rows, step.masked) == (algorithm, 800, False)
    (step,) = index.trace(X[0], allow=~allow)
    assert (step.algorithm, step.rows, step.masked) == (algorithm, 40_000, True)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_a_mass_of_rows_at_distance_zero_is_not_scored_whole(algorithm, rng):
    X = rng.random((20_000, 1)) * np.ones(3)
    index, Q, allow = knnkit.Index(X, "cosine", None, algorithm), X[:40], X[:, 0] > 0.3
    matrix = knnkit.pairwise_distances(Q, X, "cosine")
    assert_table(index.search(Q, 5), oracle.nearest(matrix, 5))
    assert_table(index.search(Q[0], 5, allow=allow), oracle.nearest(matrix[:1], 5, allow))
    assert index.trace(Q, 5)[0].scored < 40 * 1000


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_tree_skips_a_region_that_is_hidden(algorithm, copies, rng):
    X, Q = np.tile(rng.random((30_000, 2)), (copies, 1)), rng.random((40, 2)) * 0.1
    allow, index = X[:, 0] > 0.6, knnkit.Index(X, algorithm=algorithm)
    (step,) = index.trace(Q, allow=allow)
    assert step.masked
    assert step.visited < 0.1 * len(Q) * 30_000
    permitted = np.tile(allow, (len(Q), 1))
    assert_every_search(index, Q, knnkit.pairwise_distances(Q, X), 10, permitted, allow=allow)


@pytest.mark.parametrize(("algorithm", "dim"), [("brute", 40), ("kd_tree", 3), ("ball_tree", 3)])
@pytest.mark.parametrize("k", [1, 10, 100])
def test_one_key_that_holds_most_near_rows_is_not_scored_whole(algorithm, dim, k, rng):
    X, Q = rng.normal(size=(6000, dim)), 0.3 * rng.normal(size=(20, dim))
    keys = np.where(rng.random(len(X)) < 0.8, -1, np.arange(len(X)) // 8)
    X[keys < 0] *= 0.3
    index = knnkit.Index(X, algorithm=algorithm, keys=keys)
    assert index.trace(Q, k, distinct=True)[0].scored < len(Q) * (100 + 3 * k)
    assert_every_search(index, Q, knnkit.pairwise_distances(Q, X), k, keys=keys)
