"""Approximate indexes deliver the recall that was asked for, on queries that they have not seen."""

import functools

import knnkit
import numpy as np
import pytest
from checks import assert_lists, assert_table
from knnkit.index.recall import _nearest
from knnkit.index.request import Request

approximate = pytest.mark.parametrize("algorithm", ["ivf", "lsh"])


@functools.cache
def data():
    """Overlapping clusters, wide and many enough that approximation is faster than the scan."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((3000, 20)) @ rng.standard_normal((20, 256))
    rows = centres[rng.integers(3000, size=63_000)]
    rows += 0.4 * rng.standard_normal((63_000, 20)) @ rng.standard_normal((20, 256))
    rows = (rows + rng.standard_normal(rows.shape)).astype(np.float32)
    return rows[3000:], rows[:3000]


@functools.cache
def built(algorithm, metric="euclidean", recall=0.95):
    return knnkit.Index(data()[0], metric, algorithm=algorithm, recall=recall)


def recall_of(index, queries, k, metric="euclidean", exact=None, **restrictions):
    truth = (exact or built("brute", metric)).search(queries, k, **restrictions)
    return (index.search(queries, k, **restrictions).distances <= truth.distances[:, -1:]).mean()


@pytest.mark.parametrize(
    ("algorithm", "metric", "recall"),
    [
        ("ivf", "euclidean", 0.9),
        ("ivf", "euclidean", 0.95),
        ("ivf", "cosine", 0.99),
        ("ivf", "inner_product", 0.9),
        ("ivf", "correlation", 0.95),
        ("lsh", "euclidean", 0.95),
        ("lsh", "cosine", 0.9),
    ],
)
def test_recall(algorithm, metric, recall):
    index = built(algorithm, metric, recall)
    for k in (100, 1, 10):
        measured = recall_of(index, data()[1], k, metric)
        assert measured >= recall - 0.005
        assert index.estimated_recall == pytest.approx(measured, abs=0.025)
    assert measured < 1, "it should have approximated"


@approximate
def test_rows_are_distinct_ordered_and_at_their_exact_distances(algorithm):
    X, Q = data()
    distances, indices = built(algorithm).search(Q[:40], 10)
    matrix = knnkit.pairwise_distances(Q[:40], X)
    np.testing.assert_array_equal(distances, np.take_along_axis(matrix, indices, axis=1))
    assert (np.diff(distances) > 0).all()


@approximate
def test_one_seed_gives_one_answer(algorithm):
    X, Q = data()
    whole = built(algorithm).search(Q, 10)
    again = knnkit.Index(X, algorithm=algorithm, n_jobs=1)
    assert_table(again.search(Q[::-1], 10), [part[::-1] for part in whole])
    for query in range(30):
        assert_table(again.search(Q[query], 10), [part[query : query + 1] for part in whole])
    other = knnkit.Index(X, algorithm=algorithm, random_state=1).search(Q, 10)
    assert (other.indices != whole.indices).any()


@approximate
@pytest.mark.parametrize("share", [0.01, 0.3])
def test_recall_under_a_mask(algorithm, share):
    X, Q = data()
    allow = X[:, 0] < np.quantile(X[:, 0], share)  # most queries lie far from the allowed rows
    assert recall_of(built(algorithm), Q, 10, allow=allow) >= 0.945
    assert allow[built(algorithm).search(Q, 10, allow=allow).indices].all()


@approximate
def test_recall_without_the_rows_already_seen(algorithm):
    Q = data()[1][:1500]
    seen = built("brute").search(Q, 12).indices
    assert recall_of(built(algorithm), Q, 10, exclude=seen) >= 0.945
    assert not (
        built(algorithm).search(Q, 10, exclude=seen).indices[:, :, None] == seen[:, None]
    ).any()


@approximate
def test_neighbour_graph(algorithm):
    found = built(algorithm).search(None, 10)
    assert (found.indices != np.arange(len(found.indices))[:, None]).all()
    truth = built("brute").search(data()[0][:3000], 11).distances
    assert (found.distances[:3000] <= truth[:, -1:]).mean() >= 0.945


@approximate
def test_copies_among_the_rows_do_not_flatter_the_estimate(algorithm):
    X, Q = data()
    X = np.tile(X[:30_000], (3, 1))
    index = knnkit.Index(X, algorithm=algorithm)
    assert recall_of(index, Q, 1, exact=knnkit.Index(X)) >= 0.945


@approximate
def test_calibrating_on_queries_of_another_kind(algorithm, rng):
    X, Q = data()
    strange = (Q + Q[::-1]) / 2 + 3 * rng.standard_normal(Q.shape)
    index = knnkit.Index(X, algorithm=algorithm)
    assert recall_of(index, strange[1500:], 10) < 0.94
    assert index.calibrate(strange[:1500]) >= 0.95
    assert recall_of(index, strange[1500:], 10) >= 0.945


@approximate
def test_radius_searches_are_exact(algorithm):
    Q, exact = data()[1][:100], built("brute")
    radii = exact.search(Q, 20).distances[:, -1]
    assert_lists(built(algorithm).search_radius(Q, radii), list(exact.search_radius(Q, radii)))


def test_partitions_too_small_for_k_still_fill_it():
    X, Q = data()
    index = knnkit.Index(X, algorithm="ivf", recall=0.01)
    assert (np.diff(index.search(Q[:300], 150).distances) > 0).all()


@approximate
@pytest.mark.parametrize("shape", [(50, 16), (20_000, 64), (20_000, 3)])
def test_it_is_exact_where_approximation_would_not_be_faster(algorithm, shape, rng):
    X = rng.standard_normal(shape)
    index = knnkit.Index(X, algorithm=algorithm)
    assert_table(index.search(X[:99] + 1, 10), knnkit.Index(X).search(X[:99] + 1, 10))
    assert (index.algorithm, index.estimated_recall) == (algorithm, 1)


@approximate
@pytest.mark.parametrize("recall", [0, -0.5, 1.01, np.nan, "high", True])
def test_a_bad_recall(algorithm, recall):
    with pytest.raises((TypeError, ValueError), match=r"recall must be .*\(0, 1\]"):
        knnkit.Index(np.eye(3), algorithm=algorithm, recall=recall)


@pytest.mark.parametrize(
    ("algorithm", "metric"), [("ivf", "manhattan"), ("lsh", "inner_product"), ("lsh", "canberra")]
)
def test_an_unsupported_metric(algorithm, metric):
    with pytest.raises(ValueError, match=f"{algorithm}.*Euclidean.*{metric}"):
        knnkit.Index(np.eye(3), metric, algorithm=algorithm)


@pytest.mark.parametrize(("k", "share"), [(300, 1), (30, 0.1), (10, 0.05)])
def test_recall_where_a_few_partitions_hold_fewer_than_k_rows(k, share):
    allow = np.random.default_rng(1).random(60_000) < share
    measured = recall_of(built("ivf", recall=0.8), data()[1][:1000], k, allow=allow)
    assert measured >= 0.795


@pytest.mark.parametrize("k", [10, 300])
@approximate
def test_more_effort_never_finds_less(algorithm, k):
    searcher, Q = built(algorithm)._snapshot.segments[0].approximation.searcher, data()[1][:50]
    found = [
        _nearest(searcher, Q, Request(k), 2, np.uint32([effort])).distances
        for effort in (1, 2, 3, 5, 9, 40, 400, 900)
    ]
    assert (np.diff(found, axis=0) <= 0).all()


def test_a_batch_that_is_sorted_answers_as_a_small_one_does():
    index, X = built("ivf"), data()[0]
    some = index.search(X[::500], 10, exclude=index.ids[::500, None])
    whole = index.search(X, 10, exclude=index.ids[:, None])
    assert_table(some, [part[::500] for part in whole])


@approximate
def test_near_copies_do_not_pass_for_neighbours(algorithm):
    X, Q = data()
    rows = X[:12_000].repeat(5, axis=0)
    rows += 1e-3 * np.random.default_rng(2).standard_normal(rows.shape, np.float32)
    index, exact = knnkit.Index(rows, algorithm=algorithm, recall=0.9), knnkit.Index(rows)
    assert recall_of(index, Q, 1, exact=exact) >= 0.895
    index.calibrate(rows[::20])
    assert recall_of(index, Q, 1, exact=exact) >= 0.895


@approximate
def test_a_query_that_excludes_very_many_rows_is_searched_exactly(algorithm):
    index, Q = built(algorithm), data()[1][:6]
    exclude = [[], range(3000), [], [], range(0, 9000, 2), []]
    exact = built("brute").search(Q, 10, exclude=exclude)
    expected = [part.copy() for part in index.search(Q, 10)]
    for part, true in zip(expected, exact, strict=True):
        part[[1, 4]] = true[[1, 4]]
    assert_table(index.search(Q, 10, exclude=exclude), expected)
    assert index.estimated_recall < 1
    found = index.search_radius(Q, expected[0][:, 4], 10, exclude=exclude)
    np.testing.assert_array_equal(found.indices, expected[1][:, :5].ravel())
