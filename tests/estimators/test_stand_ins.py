"""The trees, graphs, outlier factor and density, against scikit-learn's."""

import pickle

import cloudpickle
import joblib
import knnkit
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn import neighbors
from sklearn.metrics import DistanceMetric

_rng = np.random.default_rng(0)
X, Q, W = _rng.normal(size=(120, 3)), _rng.normal(size=(25, 3)), _rng.random(120)
KERNELS = ["gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"]
MANHATTAN = knnkit.Metric.from_formula("mine", lambda a, b: abs(a - b).sum())


def both(name, *arguments, **options):
    return [getattr(library, name)(*arguments, **options) for library in (knnkit, neighbors)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("KDTree", {}),
        ("KDTree", {"p": 3, "leaf_size": 2}),
        ("KDTree", {"metric": "chebyshev"}),
        ("BallTree", {"metric": "mahalanobis", "V": np.cov(X.T)}),
        ("BallTree", {"metric": DistanceMetric.get_metric("seuclidean", V=W[:3])}),
        ("BallTree", {"metric": lambda a, b, p: np.linalg.norm(a - b, p), "p": 1}),
    ],
)
def test_trees(name, options):
    ours, theirs = both(name, X, **options)
    ours = pickle.loads(cloudpickle.dumps(ours))
    assert_allclose(ours.query(Q, 4), theirs.query(Q, 4))
    assert_array_equal(ours.query(Q, 1, False), theirs.query(Q, 1, False), strict=True)
    for r in (0, 1.0, W[:25] * 2):
        found, expected = (tree.query_radius(Q, r, True, False, True) for tree in (ours, theirs))
        for a, b in zip([*found, ours.query_radius(Q, r)], [*expected, expected[0]], strict=True):
            assert (a.shape, a.dtype, [*map(len, a)]) == (b.shape, b.dtype, [*map(len, b)])
            assert_allclose(np.concatenate(a), np.concatenate(b), strict=True)
        counts = (tree.query_radius(Q, r, count_only=True) for tree in (ours, theirs))
        assert_array_equal(*counts, strict=True)
    for r in (1, [0, 0.5, 2], np.linspace(0, 3, 40)):
        assert_array_equal(*(t.two_point_correlation(Q, r) for t in (ours, theirs)), strict=True)
    assert_allclose(*(tree.kernel_density(Q, 0.8, rtol=0) for tree in (ours, theirs)), 1e-6)
    assert_array_equal(ours.get_arrays()[1], theirs.get_arrays()[1])
    assert_array_equal(ours.data, theirs.data)
    assert (ours.sum_weight, ours.valid_metrics) == (theirs.sum_weight, theirs.valid_metrics)


def test_a_tree_takes_frames_and_plugins_and_feeds_an_estimator():
    frame = pd.DataFrame(X, columns=list("abc"))
    tree = knnkit.KDTree(frame, metric=MANHATTAN)
    assert_allclose(tree.query(frame, 3), neighbors.KDTree(X, p=1).query(X, 3))
    assert_allclose(knnkit.NearestNeighbors(p=1).fit(tree).kneighbors(Q, 3), tree.query(Q, 3))
    with pytest.raises(ValueError, match="another order"):
        tree.query(frame[["b", "a", "c"]])
    radii = [2, 0.5, 1]
    assert_array_equal(
        tree.two_point_correlation(Q, radii), [(cdist(Q, X, "cityblock") <= r).sum() for r in radii]
    )


@pytest.mark.parametrize(
    ("name", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 1.0)]
)
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize(
    "metric", [{}, {"p": 1}, {"metric": "seuclidean", "metric_params": {"V": W[:3]}}]
)
def test_graphs(name, size, mode, include_self, metric):
    options = {"mode": mode, "include_self": include_self, **metric}
    ours, theirs = both(name, X, size, **options)
    assert (type(ours), ours.nnz) == (type(theirs), theirs.nnz)
    assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-7)
    fitted = knnkit.NearestNeighbors(**metric).fit(X)
    assert (getattr(knnkit, name)(fitted, size, **options) != ours).nnz == 0


@pytest.mark.parametrize("options", [{}, {"n_neighbors": 3, "p": 1}, {"metric": "cosine"}])
@pytest.mark.parametrize("contamination", ["auto", 0.2])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, pd.DataFrame])
def test_outlier_factor(options, contamination, form):
    options = {"contamination": contamination, **options}
    assert_array_equal(*(m.fit_predict(form(X)) for m in both("LocalOutlierFactor", **options)))
    ours, theirs = (m.fit(form(X)) for m in both("LocalOutlierFactor", novelty=True, **options))
    for name in ("negative_outlier_factor_", "offset_", "n_neighbors_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    for name in ("score_samples", "decision_function", "predict", "kneighbors"):
        assert_allclose(*(getattr(model, name)(form(Q)) for model in (ours, theirs)))
    assert_array_equal(ours.predict(), theirs.predict())


def test_outlier_factor_of_distances_plugins_and_scaled_rows():
    def scores(rows, **options):
        return knnkit.LocalOutlierFactor(**options).fit(rows).negative_outlier_factor_

    assert_allclose(scores(cdist(X, X), metric="precomputed"), scores(X))
    assert_allclose(scores(X * 1e-14), scores(X), rtol=1e-5)
    assert_allclose(scores(X, metric=MANHATTAN), scores(X, p=1))
    assert_allclose(scores(X * [1, 50, 9], scale="standard"), scores(X / X.std(axis=0)))


def test_outlier_factor_with_few_repeated_or_incomparable_rows():
    with pytest.warns(UserWarning, match="only 5 rows"):
        assert knnkit.LocalOutlierFactor().fit(X[:5]).n_neighbors_ == 4
    with pytest.warns(UserWarning, match="Duplicate values"):
        knnkit.LocalOutlierFactor(2).fit([[0], [0], [0], [1]])
    rows = np.c_[[0, 1, 3, np.nan], [np.nan] * 3 + [1]]
    model = knnkit.LocalOutlierFactor(3, metric="nan_euclidean", contamination=0.25)
    assert model.fit_predict(rows).tolist() == [1, 1, 1, -1]
    expected = neighbors.LocalOutlierFactor(2).fit(rows[:3, :1]).negative_outlier_factor_
    assert_allclose(model.negative_outlier_factor_, [*expected, -np.inf])


@pytest.mark.parametrize("novelty", [False, True])
def test_novelty_decides_the_methods(novelty):
    for name in ("fit_predict", "predict", "score_samples", "decision_function"):
        ours, theirs = both("LocalOutlierFactor", novelty=novelty)
        assert hasattr(ours, name) == hasattr(theirs, name)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("bandwidth", [0.7, "scott", "silverman"])
@pytest.mark.parametrize("weights", [None, W * (W > 0.2)], ids=["plain", "weighted"])
@pytest.mark.parametrize("metric", [{}, {"metric": "minkowski", "metric_params": {"p": 3}}])
def test_density(kernel, bandwidth, weights, metric):
    models = both("KernelDensity", kernel=kernel, bandwidth=bandwidth, **metric)
    ours, theirs = (model.fit(X, sample_weight=weights) for model in models)
    assert ours.bandwidth_ == pytest.approx(theirs.bandwidth_)
    assert_allclose(*(np.exp(model.score_samples(Q)) for model in models), atol=1e-12)
    assert ours.score(X[W > 0.2]) == pytest.approx(theirs.score(X[W > 0.2]))
    assert_allclose(*(m.tree_.kernel_density(Q, 1, kernel, 0, 0) for m in models), atol=1e-10)
    if kernel in KERNELS[:2]:
        assert_allclose(*(model.sample(9, random_state=1) for model in models))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dim", "sphere"), [(1, 2), (2, 2 * np.pi), (4, 2 * np.pi**2)])
def test_a_density_integrates_to_one(kernel, dim, sphere):
    model = knnkit.KernelDensity(kernel=kernel, bandwidth=0.5).fit(np.zeros((1, dim)))
    edges = np.linspace(0, 20, 40_001)
    radii = (edges[1:] + edges[:-1]) / 2
    density = np.exp(model.score_samples(radii[:, None] * np.eye(dim)[0]))
    assert (density * sphere * radii ** (dim - 1)).sum() * edges[1] == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
@pytest.mark.parametrize(
    "weights", [np.ones(120), 10 ** (-200 * W) * (W < 0.9)], ids=["1", "uneven"]
)
def test_the_density_of_far_queries(kernel, weights):
    rows, queries, h = X[:, :1], np.c_[[0, 7, -1e3, 1e9]], 0.01
    model = knnkit.KernelDensity(kernel=kernel, bandwidth=h).fit(rows, sample_weight=weights)
    u = abs(queries - rows.T) / h
    logs = (
        -u * u / 2 - np.log(h * np.sqrt(2 * np.pi)) if kernel == "gaussian" else -u - np.log(2 * h)
    )
    with np.errstate(divide="ignore"):
        expected = logsumexp(logs + np.log(weights / weights.sum()), axis=1)
    assert_allclose(model.score_samples(queries), expected, rtol=1e-12)


def test_a_density_under_a_plugin_from_read_only_arrays(tmp_path):
    joblib.dump(knnkit.KernelDensity(metric=MANHATTAN).fit(X, None, W), tmp_path / "model")
    expected = neighbors.KernelDensity(metric="manhattan").fit(X, None, W).score_samples(Q)
    assert_allclose(joblib.load(tmp_path / "model", "r").score_samples(Q), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: knnkit.KDTree(X, leaf_size=0), "leaf_size"),
        (lambda: knnkit.KDTree(X, metric="precomputed"), "needs rows"),
        (lambda: knnkit.KDTree(X).query(Q, 121), "only 120 rows"),
        (lambda: knnkit.KDTree(X).query(Q[0]), "2-D"),
        (lambda: knnkit.KDTree(X).query_radius(Q, 1, True, True), "cannot both"),
        (lambda: knnkit.KDTree(X).query_radius(Q, 1, sort_results=True), "must be True"),
        (lambda: knnkit.KDTree(X).kernel_density(Q, 0), "bandwidth"),
        (lambda: knnkit.kneighbors_graph(X, 2, include_self="no"), "include_self"),
        (lambda: knnkit.kneighbors_graph(knnkit.NearestNeighbors(p=1).fit(X), 2), "Got 2 for p"),
        (lambda: knnkit.LocalOutlierFactor(contamination=0.6).fit(X), "contamination"),
        (lambda: knnkit.LocalOutlierFactor(metric="inner_product").fit(X), "0 or more"),
        (lambda: knnkit.KernelDensity(metric="inner_product").fit(X), "0 or more"),
        (lambda: knnkit.KernelDensity(kernel="gauss").fit(X), "did you mean 'gaussian'"),
        (lambda: knnkit.KernelDensity(bandwidth="scot").fit(X), "did you mean 'scott'"),
        (lambda: knnkit.KernelDensity().fit(X, sample_weight=-W), "sample_weight"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
