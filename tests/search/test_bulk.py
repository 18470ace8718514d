"""Counts, pairs and kernel sums, which list no neighbours."""

import knnkit
import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.special import logsumexp

TREES = ["kd_tree", "ball_tree"]
METRICS = [
    ("euclidean", {}),
    ("sqeuclidean", {"w": [1, 3]}),
    ("manhattan", {}),
    ("chebyshev", {"boxsize": 1}),
    ("euclidean", {"boxsize": [0, 1]}),
    ("minkowski", {"p": 3}),
    ("cosine", {}),
    ("haversine", {}),
]
LOG_KERNELS = {
    "gaussian": lambda u: -u * u / 2,
    "exponential": lambda u: -u,
    "tophat": lambda u: np.log(u < 1, dtype=float),
    "epanechnikov": lambda u: np.log((1 - u * u).clip(0)),
    "linear": lambda u: np.log((1 - u).clip(0)),
    "cosine": lambda u: np.log(np.cos(np.pi / 2 * u) * (u < 1)),
}


@pytest.mark.parametrize("algorithm", TREES)
@pytest.mark.parametrize(("metric", "params"), METRICS)
@pytest.mark.parametrize("steps", [8, 1e9])
def test_counts_under_every_restriction(algorithm, metric, params, steps, rng):
    X = np.round(rng.random((3000, 2)) * steps) / steps
    X[:600] = rng.random((600, 2))
    Q, groups = X[::40], rng.integers(2, size=len(X))
    matrix = knnkit.pairwise_distances(Q, X, metric, params)
    radii = matrix[np.arange(len(Q)), rng.integers(len(X), size=len(Q))]
    radii[:2] = 0, np.inf
    within = matrix <= radii[:, None]
    index = knnkit.Index(X[:2900], metric, params, algorithm=algorithm, groups=groups[:2900])
    index.add(X[2900:], groups=groups[2900:])

    def check(permitted, searched=index, **filters):
        counts = searched.count_radius(Q, radii, **filters)
        np.testing.assert_array_equal(counts, (within & permitted).sum(axis=1))

    check(True)
    live, allow = rng.random(len(X)) < 0.9, rng.random(len(X)) < 0.8
    excluded = rng.random(matrix.shape) < 0.3
    index.remove(np.flatnonzero(~live))
    check(live)
    check(live & ~excluded, exclude=csr_matrix(excluded))
    check(live & allow & ~excluded, allow=allow, exclude=csr_matrix(excluded))
    check(live & (groups == 1) & ~excluded, group=1, exclude=csr_matrix(excluded))
    check(live & allow & ~excluded, index.view(allow & live), exclude=csr_matrix(excluded))


@pytest.mark.parametrize("algorithm", TREES)
def test_counting_visits_only_the_boundary(algorithm, simd, rng):
    X = rng.random((40_000, 2))
    index = knnkit.Index(X, algorithm=algorithm)
    index.remove([3])
    for filters in ({}, {"exclude": [[1, 2]]}, {"allow": np.arange(len(X)) % 9 > 0}):
        (step,) = index.trace([0.5, 0.5], radius=0.5, count=True, **filters)
        assert step.visited < 0.6 * index.count_radius([0.5, 0.5], 0.5, **filters)[0]


def assert_pairs(index, matrix, radius):
    pairs, ids = index.pair_ids(radius), index.ids
    expected = ids[np.argwhere(np.triu(matrix[np.ix_(ids, ids)] <= radius, 1))]
    np.testing.assert_array_equal(pairs[np.lexsort(pairs.T[::-1])], expected)


@pytest.mark.parametrize(("metric", "params"), METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pair_ids(metric, params, dtype, simd, rng):
    grid = rng.permutation(np.indices((15, 15)).reshape(2, -1).T)[:200] / 15 + 0.01
    X = np.r_[grid, rng.random((299, 2))].astype(dtype)
    index = knnkit.Index(X, metric, params, algorithm="kd_tree")
    matrix = knnkit.pairwise_distances(X, X, metric, params)
    assert index._backend.snapshot.pairs(0.1, 1) is not None
    for radius in (0, np.sort(matrix[0, :200])[6], matrix[0, 1], np.inf):
        assert_pairs(index, matrix, radius)


@pytest.mark.parametrize("rows", [1, 32, 33, 49, 65, 130, 300])
@pytest.mark.parametrize("dim", [1, 6, 10])
def test_pair_ids_at_any_size_and_after_updates(rows, dim, rng):
    X = rng.random((rows + 40, dim))
    X[-20:] = X[0]
    matrix, radius = knnkit.pairwise_distances(X, X), 0.3 * dim**0.5
    index = knnkit.Index(X[:rows], algorithm="kd_tree")
    assert_pairs(index, matrix, radius)
    assert_pairs(index.view(np.arange(0, rows, 2)), matrix, radius)
    index.add(X[rows:])
    assert_pairs(index, matrix, radius)
    index.remove([rows])
    assert_pairs(index, matrix, radius)
    index.compact()
    assert_pairs(index, matrix, radius)


def log_sums(matrix, bandwidth, kernel, weights=None):
    with np.errstate(divide="ignore"):
        terms = LOG_KERNELS[kernel](matrix / bandwidth)
        return logsumexp(terms + (0 if weights is None else np.log(weights)), axis=1)


@pytest.mark.parametrize("kernel", LOG_KERNELS)
@pytest.mark.parametrize("weighted", [False, True])
def test_kernel_sums_have_the_same_bits_everywhere(kernel, weighted, monkeypatch, rng):
    X = rng.normal(size=(3000, 2))
    X[:1000] = X[:1000].round(1)
    Q = np.r_[X[:50], rng.normal(size=(100, 2)) * np.geomspace(1, 1e6, 100)[:, None]]
    weights = rng.random(len(X)) * (rng.random(len(X)) < 0.9) if weighted else None
    expected = log_sums(knnkit.pairwise_distances(Q, X), 0.1, kernel, weights)
    first = knnkit.Index(X).log_kernel_sum(Q, 0.1, kernel, weights)
    np.testing.assert_allclose(first, expected, rtol=1e-13, atol=1e-12)
    for level in knnkit._knnkit.simd_levels():
        monkeypatch.setenv("KNNKIT_SIMD", level)
        for algorithm, n_jobs in zip(["brute", *TREES], [1, 2, 3], strict=True):
            index = knnkit.Index(X[:2500], algorithm=algorithm, n_jobs=n_jobs)
            index.add(X[2500:])
            np.testing.assert_array_equal(index.log_kernel_sum(Q, 0.1, kernel, weights), first)
            assert index.log_kernel_sum(Q[7], 0.1, kernel, weights) == first[7]


@pytest.mark.parametrize("kernel", LOG_KERNELS)
def test_weights_of_any_size(kernel):
    X, Q = np.arange(600.0)[:, None], np.array([[0.5], [300], [599], [-80]])
    weights = 10 ** (X[:, 0] - 300)  # so that a far row outweighs the nearest
    expected = log_sums(abs(Q - X.T), 9, kernel, weights)
    np.testing.assert_allclose(
        knnkit.Index(X).log_kernel_sum(Q, 9, kernel, weights), expected, rtol=1e-13
    )


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "canberra", "jaccard", "mahalanobis"])
@pytest.mark.parametrize("layout", [np.asarray, csr_matrix])
def test_kernel_sums_under_other_metrics_leave_out_removed_rows(metric, layout, rng):
    X = rng.random((700, 12)) * (rng.random((700, 12)) < 0.2)
    X = X if metric == "mahalanobis" else layout(X)
    index = knnkit.Index(X, metric, algorithm="brute")
    matrix = knnkit.pairwise_distances(X, X, metric)[:40]
    expected = log_sums(matrix, 0.4, "gaussian")
    np.testing.assert_allclose(index.log_kernel_sum(X[:40], 0.4), expected, atol=1e-12)
    index.remove(range(20))
    expected = log_sums(matrix[:, 20:], 1.1, "linear")
    np.testing.assert_allclose(index.log_kernel_sum(X[:40], 1.1, "linear"), expected, atol=1e-12)


def test_a_kernel_sum_scores_few_rows(rng):
    pairs = []

    def manhattan(A, B):
        pairs.append(len(A) * len(B))
        return abs(A[:, None] - B).sum(axis=2)

    metric = knnkit.Metric.from_batch("counted", manhattan, triangle=True)
    index = knnkit.Index(rng.random((20_000, 1)), metric, algorithm="ball_tree")
    pairs.clear()
    assert np.isfinite(index.log_kernel_sum([0.5], 0.001))
    assert sum(pairs) < 2000


def test_empty_sums_and_bad_arguments():
    index = knnkit.Index([[0.0], [1.0]])
    assert index.log_kernel_sum([0], 1, weights=[0, 0]) == -np.inf
    assert index.log_kernel_sum([1e300], 1e-300) == -np.inf
    assert knnkit.Index.empty(1).log_kernel_sum([0], 1) == -np.inf
    assert knnkit.Index.empty(1).pair_ids(1).shape == (0, 2)
    for arguments, message in [
        ((0,), "bandwidth"),
        ((1, "normal"), "kernel"),
        ((1, "linear", [1]), "shape"),
        ((1, "linear", [1, -1]), "id 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            index.log_kernel_sum([0], *arguments)
    with pytest.raises(ValueError, match="0 or more"):
        knnkit.Index([[1.0]], "inner_product").log_kernel_sum([1], 1)
