"""A lower bound changes no answer, and spares most calls of a costly metric."""

import dataclasses
import pickle

import knnkit
import numpy as np
import oracle
import pytest
import scipy.sparse
from checks import assert_every_search, assert_table
from knnkit import Index, Metric, pairwise_distances, testing


def lumpy(a, b):
    """At least any bound below, and no metric: the extra is arbitrary."""
    return abs(a - b).sum() + (a != b).sum() + 2 + np.sin(7 * a.sum() + b.sum())


BOUNDS = {
    "euclidean": ["kd_tree", "ball_tree"],
    "manhattan": ["kd_tree", "ball_tree"],
    "chebyshev": ["kd_tree"],
    "cosine": ["kd_tree", "ball_tree"],
    "hamming_count": ["ball_tree"],
    "jaccard": ["ball_tree"],
    "canberra": ["ball_tree"],
    Metric.from_formula("no triangle", lambda a, b: abs(a - b).min()): [],
    Metric.from_transform("first two", lambda rows: rows[:, :2], "manhattan"): ["kd_tree"],
}


@pytest.mark.parametrize("bound", BOUNDS, ids=str)
@pytest.mark.parametrize("dim", [3, 12])
def test_no_neighbour_is_lost(bound, dim, rng):
    X = rng.integers(0, 4, (1500, dim)) * rng.choice([0, 1, 1, 1, 10], (1500, 1))
    Q, metric = (
        X[:9] + (rng.random((9, dim)) < 0.2),
        Metric.from_formula("mine", lumpy, lower_bound=bound),
    )
    matrix, allow = pairwise_distances(Q, X, metric), rng.random(len(X)) < 0.5
    np.testing.assert_allclose(matrix, [[lumpy(a, b) for b in X] for a in Q])
    for algorithm in ("auto", "brute", *BOUNDS[bound]):
        index = Index(X, metric, algorithm=algorithm)
        assert_every_search(index, Q, matrix, 5)
        assert_every_search(index, Q, matrix, 70, allow, allow=allow)
    assert_every_search(Index(scipy.sparse.csr_array(X), metric, algorithm="brute"), Q, matrix, 5)


@pytest.mark.parametrize("bound", ["hamming_count", "jaccard", "euclidean"])
def test_bits(bound, rng):
    X = rng.random((900, 40)) < 0.3
    metric = Metric.from_counts("mine", lambda both, a, b, _: a + 3 * b, lower_bound=bound)
    assert_every_search(
        Index(X, metric, algorithm="brute"), X[:9], pairwise_distances(X[:9], X, metric), 4
    )


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
def test_a_costly_metric_is_called_on_few_pairs(algorithm, rng):
    calls = []

    def costly(a, b):
        calls.append(1)
        return np.linalg.norm(a - b) * (1.1 + 0.1 * np.sin(a[0] * b[1]))

    X, Q = rng.random((20_000, 6)), rng.random((10, 6))
    index = Index(X, Metric.from_callable("mine", costly, lower_bound="euclidean"), None, algorithm)
    found = index.search(Q, 5)
    assert len(calls) < 0.02 * len(X) * len(Q)
    matrix = oracle.distances(Q, X) * (1.1 + 0.1 * np.sin(Q[:, :1] * X[:, 1]))
    np.testing.assert_array_equal(found.indices, oracle.nearest(matrix, 5)[1])


SCALED = Metric.from_formula(
    "mine",
    lambda a, b, spread, factor=1: factor * (abs(a - b) / spread).sum(),
    fit=lambda X: {"spread": np.ptp(X, axis=0)},
    lower_bound=Metric.from_kernel(
        "tight",
        "minkowski",
        lambda spread, factor=1: {"p": 1, "scale": factor / spread},
        triangle=True,
    ),
)


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
def test_a_bound_that_is_the_metric_gets_its_parameters(algorithm, rng, tmp_path):
    X = rng.integers(0, 30, (3000, 3)) * [0.1, 7, 1e3]
    index = Index(X[:2000], SCALED, {"factor": 0.01}, algorithm)
    for part in np.split(X[2000:], 10):
        index.add(part)
    index.remove(np.arange(0, 3000, 7))
    index.save(tmp_path / "index")
    matrix, live = pairwise_distances(X[:30], X, SCALED, {"factor": 0.01}), np.arange(3000) % 7 > 0
    loaded = Index.load(tmp_path / "index", metric=SCALED)
    for same in (index, loaded, pickle.loads(pickle.dumps(index))):
        assert_every_search(same, X[:30], matrix, 6, live)
    with pytest.raises(ValueError, match="made with another lower bound for metric 'mine'"):
        Index.load(tmp_path / "index", metric=dataclasses.replace(SCALED, lower_bound="chebyshev"))


def test_a_pickle_carries_a_bound_that_only_its_script_had_registered(rng):
    class Plugin:
        @knnkit.hookimpl
        def knnkit_metrics(self):
            return [Metric.from_transform("halved", lambda X: X / 2, "euclidean")]

    X, plugin = rng.random((200, 3)), Plugin()
    metric = Metric.from_formula("bounded", lambda a, b: abs(a - b).sum(), lower_bound="halved")
    knnkit.plugins.register(plugin)
    try:
        pickled = pickle.dumps(Index(X, metric))
    finally:
        knnkit.plugins.unregister(plugin)
    expected = oracle.nearest(abs(X[:20, None] - X).sum(axis=2), 5)
    assert_table(pickle.loads(pickled).search(X[:20], 5), expected)


def test_an_index_that_was_saved_without_the_bound_goes_on_without(rng, tmp_path):
    X, before = (
        rng.random((500, 2)),
        Metric.from_formula("mine", lambda a, b: 3 * abs(a - b).sum(), triangle=True),
    )
    Index(X, before, algorithm="ball_tree").save(tmp_path / "index")
    loaded = Index.load(
        tmp_path / "index", metric=dataclasses.replace(before, lower_bound="chebyshev")
    )
    assert_every_search(loaded, X[:20], pairwise_distances(X[:20], X, before), 3)


@pytest.mark.parametrize(
    "bound", ["manhattan", Metric.from_transform("same", abs, "chebyshev")], ids=str
)
@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
def test_a_point_with_nan_bounds_nothing(bound, algorithm, rng):
    X = np.where(rng.random((2000, 3)) < 0.03, np.nan, rng.integers(50, 70, (2000, 3)))
    X[:3, 0] = np.nan
    metric = Metric.from_formula(
        "mine", lambda a, b: np.nansum(abs(a - b)), allow_nan=True, lower_bound=bound
    )
    matrix = np.nansum(abs(X[:20, None] - X), axis=2)
    index = Index(X, metric, algorithm=algorithm)
    assert_every_search(index, X[:20], matrix, 8)
    assert_table(pickle.loads(pickle.dumps(index)).search(X[:20], 8), oracle.nearest(matrix, 8))
    testing.check_metric(metric)


def test_the_checks_catch_a_false_bound():
    def metric(bound):
        return Metric.from_formula("mine", lambda a, b: np.linalg.norm(a - b), lower_bound=bound)

    testing.check_metric(metric("chebyshev"))
    testing.check_metric(SCALED)
    with pytest.raises(
        AssertionError, match="must be at least its lower bound: between rows 0 and 1"
    ):
        testing.check_metric(metric("manhattan"))


@pytest.mark.parametrize(
    ("X", "bound", "algorithm", "problem"),
    [
        ([[1]], "euclidian", "auto", "metric 'mine'.*did you mean 'euclidean'"),
        (["a"], "euclidean", "auto", "must both take sequences"),
        ([[1]], "dtw", "auto", "must both take sequences"),
        ([[-1]], "chi2", "auto", "does not suit metric 'chi2'"),
        ([[1]], "braycurtis", "ball_tree", "the lower bound of metric 'mine' does not declare"),
    ],
)
def test_a_bound_that_does_not_suit_is_refused(X, bound, algorithm, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        Index(X, Metric.from_callable("mine", lumpy, lower_bound=bound), algorithm=algorithm)


def test_estimators(rng):
    X, y = rng.random((400, 3)), rng.random(400)
    model = knnkit.KNeighborsRegressor(3, metric=SCALED).fit(X, y)
    nearest = oracle.nearest(pairwise_distances(X[:9], X, SCALED), 3)[1]
    np.testing.assert_allclose(model.predict(X[:9]), y[nearest].mean(axis=1))
