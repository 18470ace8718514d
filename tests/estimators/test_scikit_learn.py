"""Without ties, the estimators answer as scikit-learn's do, alone and inside its other tools."""

import warnings

import knnkit
import numpy as np
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import DBSCAN
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import DistanceMetric
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

_rng = np.random.default_rng(0)
X, Q = _rng.normal(size=(120, 4)) * [1, 2, 1, 0.5], _rng.normal(size=(40, 4))
TARGETS = X[:, :2] + _rng.normal(size=(120, 2))
LABELS = np.digitize(TARGETS, [-1, 1])
MODELS = {
    "KNeighborsClassifier": ({}, LABELS),
    "KNeighborsRegressor": ({}, TARGETS),
    "RadiusNeighborsClassifier": ({"radius": 4}, LABELS),
    "RadiusNeighborsRegressor": ({"radius": 4}, TARGETS),
}


def both(name, **params):
    return getattr(knnkit, name)(**params), getattr(neighbors, name)(**params)


def assert_same_graph(ours, theirs):
    assert type(ours) is type(theirs)
    assert_array_equal(ours.indptr, theirs.indptr)
    assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-7)


def decay(distances):
    return np.array([np.exp(-own) for own in distances], dtype=distances.dtype)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("weights", ["uniform", None, "distance", decay])
@pytest.mark.parametrize("outputs", [0, slice(None)], ids=["one output", "two"])
@pytest.mark.parametrize("queries", [Q, None], ids=["queries", "leave-one-out"])
def test_predictions(name, weights, outputs, queries):
    params, y = MODELS[name]
    ours, theirs = (m.fit(X, y[:, outputs]) for m in both(name, weights=weights, **params))
    assert ours.predict(queries).dtype == theirs.predict(queries).dtype
    assert_allclose(ours.predict(queries), theirs.predict(queries))
    if "Classifier" in name:
        assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
        assert_array_equal(ours.classes_, theirs.classes_)
        assert ours.outputs_2d_ == theirs.outputs_2d_
    if outputs == 0 and queries is None:
        scores = [m.score(None, y[:, 0], sample_weight=abs(X[:, 0])) for m in (ours, theirs)]
        assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"p": 1},
        {"p": 3, "algorithm": "kd_tree"},
        {"p": np.inf, "algorithm": "ball_tree", "leaf_size": 5},
        {"p": None, "metric_params": {"p": 1}},
        {"metric_params": {"w": np.arange(1.0, 5)}},
        {"metric": "cosine"},
        {"metric": "l1", "n_jobs": 2},
        {"metric": "seuclidean", "metric_params": {"V": X.var(0)}},
        {"metric": "mahalanobis", "metric_params": {"VI": np.linalg.inv(np.cov(X.T))}},
        {"metric": lambda a, b, c: c * abs(a - b).sum(), "metric_params": {"c": 2}},
        {"metric": "pyfunc", "metric_params": {"func": lambda a, b: abs(a - b).max()}},
    ],
)
def test_metrics(params):
    ours, theirs = (m.fit(X) for m in both("NearestNeighbors", **params))
    assert_allclose(ours.kneighbors(Q), theirs.kneighbors(Q))
    assert ours.effective_metric_ == theirs.effective_metric_
    np.testing.assert_equal(ours.effective_metric_params_, theirs.effective_metric_params_)
    assert (ours.n_samples_fit_, ours.n_features_in_) == X.shape


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("euclidean", {}),
        ("cityblock", {}),
        ("canberra", {}),
        ("matching", {}),
        ("minkowski", {"p": 3}),
        ("minkowski", {"p": 3, "w": np.arange(4.0)}),
        ("seuclidean", {"V": np.arange(1.0, 5)}),
        ("mahalanobis", {"V": np.cov(X.T) + 1}),
        ("pyfunc", {"func": lambda a, b, c: c * abs(a - b).max(), "c": 3}),
    ],
)
def test_distance_metric_objects(name, params):
    metric, queries = DistanceMetric.get_metric(name, **params), Q.clip(0)
    model = knnkit.KNeighborsRegressor(metric=metric).fit(X, TARGETS)
    assert_allclose(model.kneighbors(queries)[0], np.sort(metric.pairwise(queries, X))[:, :5])


@pytest.mark.parametrize("queries", [Q, None], ids=["queries", "own rows"])
def test_searches_and_graphs(queries):
    ours, theirs = (m.fit(X) for m in both("NearestNeighbors", radius=1.2))
    assert_array_equal(ours.kneighbors(queries, 7, False), theirs.kneighbors(queries, 7, False))
    found, expected = (m.radius_neighbors(queries, sort_results=True) for m in (ours, theirs))
    for own, other in zip(found, expected, strict=True):
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
        assert_allclose(np.concatenate(own), np.concatenate(other))
    for mode in ("connectivity", "distance"):
        assert_same_graph(*(m.kneighbors_graph(queries, mode=mode) for m in (ours, theirs)))
        assert_same_graph(*(m.radius_neighbors_graph(queries, 2, mode) for m in (ours, theirs)))


@pytest.mark.parametrize("name", ["KNeighborsTransformer", "RadiusNeighborsTransformer"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_transformers(name, mode):
    models = both(name, mode=mode)
    assert_same_graph(*(model.fit_transform(X) for model in models))
    assert_same_graph(*(model.transform(Q) for model in models))
    assert_array_equal(*(model.get_feature_names_out() for model in models))
    if "sparse_interface" in sklearn.get_config():
        with sklearn.config_context(sparse_interface="sparray"):
            assert_same_graph(*(model.transform(Q) for model in models))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, scipy.sparse.lil_matrix])
def test_precomputed(name, form):
    params, y = MODELS[name]
    direct = getattr(neighbors, name)(weights="distance", **params).fit(X, y[:, 0])
    model = getattr(knnkit, name)(weights="distance", metric="precomputed", **params)
    model.fit(form(cdist(X, X)), y[:, 0])
    assert_allclose(model.predict(form(cdist(Q, X))), direct.predict(Q))
    assert_allclose(model.predict(None), direct.predict(None))


def test_a_sparse_format_that_drops_zeros_is_refused():
    model, graph = (
        knnkit.NearestNeighbors(metric="precomputed"),
        scipy.sparse.dok_array(cdist(X, X)),
    )
    for method in (model.fit(graph.tocsr()).kneighbors, model.fit):
        with pytest.raises(TypeError, match="explicit zeros"):
            method(graph)


@pytest.mark.parametrize("ties", ["first", "all"])
def test_a_graph_with_just_enough_neighbours(ties):
    graph = knnkit.KNeighborsTransformer(n_neighbors=4)
    model = knnkit.KNeighborsRegressor(5, metric="precomputed", distance_ties=ties)
    expected = neighbors.KNeighborsRegressor(5).fit(X, TARGETS).predict(Q)
    assert_allclose(make_pipeline(graph, model).fit(X, TARGETS).predict(Q), expected)
    with pytest.raises(ValueError, match="only 5 distances"):
        model.set_params(n_neighbors=6).predict(graph.transform(Q))


@pytest.mark.parametrize(
    ("scale", "scaler"),
    [("standard", StandardScaler), ("minmax", MinMaxScaler), ("robust", RobustScaler)],
)
@pytest.mark.parametrize(
    ("metric", "form"),
    [
        ("euclidean", np.asarray),
        ("manhattan", scipy.sparse.csr_array),
        ("chebyshev", np.asarray),
        ("cosine", np.asarray),
        ("canberra", np.asarray),
    ],
)
def test_scale_is_the_scaler(scale, scaler, metric, form):
    rows, queries = np.c_[X, np.full(len(X), 0.1)], np.c_[Q, np.full(len(Q), 0.3)]
    scaler = scaler().fit(rows)
    theirs = neighbors.NearestNeighbors(metric=metric).fit(scaler.transform(rows))
    ours = knnkit.NearestNeighbors(metric=metric, scale=scale).fit(form(rows))
    assert_allclose(
        ours.kneighbors(form(queries))[0], theirs.kneighbors(scaler.transform(queries))[0]
    )


@pytest.mark.parametrize("label", ["most_frequent", -1, 1, [2, -1]])
def test_outlier_labels(label):
    models = [m.fit(X, LABELS) for m in both("RadiusNeighborsClassifier", outlier_label=label)]
    assert models[0].outlier_label_ == models[1].outlier_label_
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(*(model.predict(Q) for model in models))
        assert_allclose(*(model.predict_proba(Q) for model in models))


@pytest.mark.parametrize(
    ("rows", "params"),
    [
        (X, {"metric": "braycurtis", "algorithm": "ball_tree"}),
        (X, {"metric": "canberra", "algorithm": "kd_tree"}),
        (scipy.sparse.csr_array(X), {"algorithm": "kd_tree"}),
        (cdist(X, X), {"metric": "precomputed", "algorithm": "ball_tree"}),
    ],
)
def test_an_unusable_tree_warns_and_scans(rows, params):
    with pytest.warns(UserWarning, match="using brute force"):
        model = knnkit.NearestNeighbors(**params).fit(rows)
    scan = knnkit.NearestNeighbors(**params | {"algorithm": "brute"}).fit(rows)
    assert_array_equal(model.kneighbors(), scan.kneighbors())


def test_fit_takes_a_tree():
    ours, theirs = (m.fit(neighbors.BallTree(X)) for m in both("NearestNeighbors"))
    assert_allclose(ours.kneighbors(Q), theirs.kneighbors(Q))


def test_parameters_set_after_fit_take_effect():
    models = [m.fit(X, TARGETS) for m in both("KNeighborsRegressor")]
    changes = {"n_neighbors": 9, "weights": "distance", "n_jobs": 1}
    assert_allclose(*(model.set_params(**changes).predict(Q) for model in models))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), PCA(3), model),
        lambda model: GridSearchCV(model, {"n_neighbors": [1, 5, 9], "p": [1, 2]}, cv=3),
        lambda model: CalibratedClassifierCV(model, cv=3),
        lambda model: BaggingClassifier(model, n_estimators=3),
    ],
)
def test_inside_meta_estimators(wrap):
    ours, theirs = map(wrap, both("KNeighborsClassifier"))
    if isinstance(ours, BaggingClassifier):  # its seeds depend on the estimator's parameters
        ours.fit(X, LABELS[:, 0])
        parts = [
            neighbors.KNeighborsClassifier().fit(X[rows], LABELS[rows, 0]).predict_proba(Q)
            for rows in ours.estimators_samples_
        ]
        assert_allclose(ours.predict_proba(Q), np.mean(parts, axis=0))
    else:
        assert_allclose(*(m.fit(X, LABELS[:, 0]).predict_proba(Q) for m in (ours, theirs)))


def test_bagging_a_regressor():
    options = {"n_estimators": 2, "bootstrap": False}
    models = (BaggingRegressor(m, **options) for m in both("KNeighborsRegressor"))
    assert_allclose(*(model.fit(X, TARGETS[:, 0]).predict(Q) for model in models))


def test_cross_validation_slices_precomputed_distances():
    models = both("KNeighborsClassifier", metric="precomputed")
    assert_allclose(*(cross_val_score(model, cdist(X, X), LABELS[:, 0]) for model in models))


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
@pytest.mark.parametrize(
    ("name", "params", "consumer"),
    [
        ("KNeighborsTransformer", {"n_neighbors": 8}, Isomap(n_neighbors=8, eigen_solver="dense")),
        (
            "KNeighborsTransformer",
            {"n_neighbors": 17},
            TSNE(perplexity=5, init="random", max_iter=250, random_state=0),
        ),
    ],
)
def test_in_front_of_embeddings(name, params, consumer):
    consumer = sklearn.clone(consumer).set_params(metric="precomputed")
    models = (make_pipeline(model, consumer) for model in both(name, **params))
    assert_allclose(*(abs(model.fit_transform(X[:60])) for model in models), atol=1e-4)


def test_in_front_of_dbscan():
    graph = knnkit.RadiusNeighborsTransformer(radius=1.2)
    labels = make_pipeline(graph, DBSCAN(1.2, metric="precomputed")).fit_predict(X)
    assert_array_equal(labels, DBSCAN(1.2).fit_predict(X))
