"""Searches with known answers, and the faults that users have met elsewhere."""

import knnkit
import numpy as np
import oracle
import pytest
from checks import assert_table

exact = pytest.mark.parametrize("algorithm", ["auto", "brute", "ball_tree", "kd_tree"])


def distance(a, b, metric="euclidean", **params):
    return knnkit.pairwise_distances([a], [b], metric, params).item()


@exact
def test_textbook_neighbours(algorithm):
    found = knnkit.Index([[0, 0], [2, 0], [0, 2]], algorithm=algorithm).search([0.4, 0.3], 3)
    np.testing.assert_allclose(found.distances, [[0.5, 1.628, 1.746]], atol=5e-4)
    found = knnkit.Index([[1, 1], [3, 1], [1, 4]], algorithm=algorithm).search([1, 2], 3)
    assert found.indices.tolist() == [[0, 2, 1]]
    assert (found.distances.dtype, found.indices.dtype) == (np.float64, np.int64)


def test_textbook_distances():
    assert distance([0, 0], [3, 4]) == 5
    assert distance([0, 0], [3, 4], "manhattan") == 7
    assert distance([0, 0], [3, 4], "chebyshev") == 4
    assert distance([0, 0], [3, 4], "minkowski", p=3) == pytest.approx(4.498, abs=5e-4)
    assert distance("KAROLIN", "KATHRIN", "hamming_count") == 3
    assert distance("KAROLIN", "KATHRIN", "hamming") == 3 / 7


def test_narrow_types_are_not_subtracted_as_they_are():
    assert distance(np.float32([10000]), np.float32([10001])) == 1
    assert distance(np.uint16([352, 916]), np.uint16([350, 660])) == pytest.approx(
        256.008, abs=5e-4
    )


@exact
@pytest.mark.parametrize(("dtype", "shift"), [(np.float32, 3000), (np.float64, 1e8)])
def test_shifted_noise(algorithm, dtype, shift, rng):
    X, Q = ((rng.standard_normal((count, 64)) + shift).astype(dtype) for count in (3000, 50))
    found = knnkit.Index(X, algorithm=algorithm).search(Q, 10)
    np.testing.assert_array_equal(found.indices, oracle.nearest(oracle.distances(Q, X), 10)[1])


@exact
def test_ties_go_to_the_lowest_rows(algorithm, rng):
    X, Q = rng.integers(0, 3, (4000, 6)), rng.integers(0, 3, (100, 6))
    found = knnkit.Index(X, algorithm=algorithm).search(Q, 25)
    assert_table(found, oracle.nearest(oracle.distances(Q, X), 25))


@exact
def test_a_row_leaves_itself_out_but_not_its_twin(algorithm, rng):
    X = np.tile(rng.standard_normal((400, 3)), (2, 1))
    found = knnkit.Index(X, algorithm=algorithm).search(None, 1)
    assert found.indices[:, 0].tolist() == [*range(400, 800), *range(400)]
    assert not found.distances.any()


@exact
def test_cosine_of_a_row_with_itself_and_with_zeros(algorithm, rng):
    X = rng.standard_normal((500, 30)) * 10.0 ** rng.integers(-250, 250, (500, 1))
    X[7] = 0
    matrix = knnkit.pairwise_distances(X, metric="cosine")
    assert np.flatnonzero(matrix.diagonal()).tolist() == [7]
    assert (matrix[7] == 1).all()
    assert 0 <= matrix.min() <= matrix.max() <= 2
    assert_table(
        knnkit.Index(X, "cosine", algorithm=algorithm).search(X, 300), oracle.nearest(matrix, 300)
    )


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1, 1e200, 1e307])
@pytest.mark.parametrize(
    ("p", "norm"), [(1, 10), (2, 30**0.5), (3, 100 ** (1 / 3)), (1000, 4), (np.inf, 4)]
)
def test_no_overflow_where_the_distance_is_representable(scale, p, norm):
    found = distance(np.array([1, 2, 3, 4]) * scale, np.zeros(4), "minkowski", p=p)
    assert found == pytest.approx(norm * scale, rel=1e-12, abs=0)


DEGENERATE = {
    "rounded": lambda rng: rng.random((300_000, 1)).round(4),
    "collinear": lambda rng: rng.random((200_000, 1)) * [1, 2, -1],
    "sorted": lambda rng: np.sort(rng.random((200_000, 3)), axis=0),
    "gridded": lambda rng: np.indices((60, 60, 60)).reshape(3, -1).T,
    "equal": lambda rng: np.ones((1_000_000, 3)),
    "doubling": lambda rng: 2.0 ** np.arange(-300, 300)[:, None] * [1, 1],
}


@pytest.mark.parametrize("algorithm", ["ball_tree", "kd_tree"])
@pytest.mark.parametrize("kind", DEGENERATE)
def test_degenerate_rows(algorithm, kind, rng):
    """Every row is a query, so a quadratic search would not finish."""
    X = DEGENERATE[kind](rng)
    found = knnkit.Index(X, algorithm=algorithm).search(None, 3)
    own = rng.integers(len(X), size=6)
    others = own[:, None] != np.arange(len(X))
    assert_table(
        [part[own] for part in found],
        oracle.nearest(knnkit.pairwise_distances(X[own], X), 3, others),
    )


@exact
def test_the_answer_does_not_depend_on_threads_batch_or_k(algorithm, rng):
    X, Q = rng.integers(0, 4, (30_000, 12)), rng.integers(0, 4, (900, 12))
    whole = knnkit.Index(X, algorithm=algorithm).search(Q, 11)
    alone = knnkit.Index(X, algorithm=algorithm, n_jobs=1)
    assert_table(alone.search(Q[::-1], 10), [part[::-1, :10] for part in whole])
    assert_table(alone.search(Q[5], 11), [part[5:6] for part in whole])


@pytest.mark.parametrize(
    ("metric", "params", "algorithm", "reason"),
    [
        ("inner_product", {}, "ball_tree", "triangle inequality"),
        ("braycurtis", {}, "ball_tree", "triangle inequality"),
        ("minkowski", {"p": 0.5}, "kd_tree", "triangle inequality"),
        ("canberra", {}, "kd_tree", "boxes.*'ball_tree' would work"),
    ],
)
def test_a_tree_that_the_metric_cannot_use(metric, params, algorithm, reason):
    with pytest.raises(ValueError, match=reason):
        knnkit.Index(np.eye(3), metric, params, algorithm)


@pytest.mark.parametrize(
    ("dim", "rank", "metric", "chosen"),
    [
        (3, 3, "euclidean", "kd_tree"),
        (64, 2, "euclidean", "kd_tree"),
        (64, 64, "euclidean", "brute"),
        (12, 2, "canberra", "ball_tree"),
        (64, 64, "canberra", "brute"),
        (3, 3, "inner_product", "brute"),
    ],
)
def test_auto_says_what_it_chose_and_why(dim, rank, metric, chosen, rng):
    X = rng.random((30_000, rank)) @ rng.standard_normal((rank, dim))
    index = knnkit.Index(X, metric)
    assert index.algorithm == chosen
    assert f"'{chosen}' (" in repr(index)
    assert repr(knnkit.Index(X, metric, n_jobs=1)) == repr(index)


def test_an_unknown_simd_level(monkeypatch):
    monkeypatch.setenv("KNNKIT_SIMD", "sse9")
    with pytest.raises(ValueError, match=r"KNNKIT_SIMD.*portable"):
        knnkit.Index(np.eye(3))


SPREADS = {
    "even": lambda x: x,
    "tied": lambda x: np.round(x * 20),
    "all equal": lambda x: 0 * x + 1,
    "skewed": lambda x: 10.0 ** (600 * x - 300),
    "subnormal": lambda x: x * 1e-320,
    "overflowing": lambda x: (x - 0.5) * 2 * 1.7e308,
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("count", [16, 47, 48, 1000, 70_000])
def test_long_answers_are_in_order(spread, count, rng):
    X = SPREADS[spread](rng.random((count, 1)))
    with np.errstate(over="ignore"):
        distances = abs(X - X.min()).ravel()
    found = knnkit.Index(X, "manhattan").search([X.min()], k=count)
    order = distances.argsort(kind="stable")
    assert_table(found, ([distances[order]], [order]))


@pytest.mark.parametrize("k", [1, 7, 16, 17])
@pytest.mark.parametrize("rows", [32, 45, 200])
def test_the_first_queries_with_ties_exclusions_and_keys(k, rows, simd, rng):
    X, Q = rng.integers(9, size=(rows, 2)), rng.integers(9, size=(3, 2))
    matrix, keys = oracle.distances(Q, X), np.arange(rows) * 2 // 3
    exclude, permitted = matrix.argsort(axis=1)[:, :4], np.ones(matrix.shape, bool)
    np.put_along_axis(permitted, exclude, False, axis=1)
    assert knnkit.Index(X).trace(Q, k)[0].algorithm == "direct"
    assert_table(knnkit.Index(X).search(Q, k), oracle.nearest(matrix, k))
    found = knnkit.Index(X, keys=keys).search(Q, k, exclude=exclude, distinct=True)
    assert_table(found, oracle.nearest(matrix, k, permitted, keys))
