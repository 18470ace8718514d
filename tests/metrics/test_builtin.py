"""Built-in names and parameters mean what they mean in SciPy and scikit-learn."""

import pickle

import knnkit
import numpy as np
import oracle
import pytest
import scipy.sparse
from knnkit import pairwise_distances, testing
from scipy.spatial import distance
from sklearn import metrics, neighbors

WITHDRAWN = {"kulczynski1"}  # a similarity, which SciPy dropped in 1.17
SCIPY = sorted({*distance._METRIC_ALIAS} - WITHDRAWN)
WEIGHTED = sorted({*distance._METRICS} - {"seuclidean", "mahalanobis", "jensenshannon"} - WITHDRAWN)
SKLEARN = [
    (algorithm, name)
    for algorithm, names in neighbors.VALID_METRICS.items()
    for name in names
    if name not in ("precomputed", "pyfunc")
]


def draw(rng, name, count=40):
    name = knnkit.plugins.metrics()[name].name
    if name in oracle.BOOLEAN:
        return rng.random((count, 21)) < 0.4
    if name == "hamming":
        return rng.integers(0, 3, (count, 6))
    if name in ("haversine", "great_circle"):
        return rng.uniform(-1.5, 1.5, (count, 2))
    signed = name not in ("jensenshannon", "braycurtis")
    return (rng.gamma(2, size=(count, 6)) - signed) * (rng.random((count, 6)) < 0.9)


def learned(name, X):
    """The parameters that SciPy would estimate from the queries as well as the rows."""
    return {
        "seuclidean": {"V": X.var(axis=0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.pinv(np.cov(X.T))},
    }.get(knnkit.plugins.metrics()[name].name, {})


@pytest.mark.parametrize("name", SCIPY)
def test_every_name_in_scipy(name, rng):
    Q, X = draw(rng, name), draw(rng, name)
    params = learned(name, X)
    expected = distance.cdist(Q, X, name, **params)
    np.testing.assert_allclose(pairwise_distances(Q, X, name, params), expected, 1e-10)
    np.testing.assert_allclose(pairwise_distances(Q, X, name), expected, 1e-10)


@pytest.mark.parametrize("name", WEIGHTED)
def test_scipys_weights(name, rng):
    Q, X = draw(rng, name), draw(rng, name)
    w = rng.random(X.shape[1]) * (np.arange(X.shape[1]) > 0)
    params = {"w": w} | ({"p": 3} if name == "minkowski" else {})
    found = pairwise_distances(Q, X, name, params)
    oracle = distance.yule if name == "yule" else name  # SciPy 1.15's cdist rounds its weights
    np.testing.assert_allclose(found, distance.cdist(Q, X, oracle, **params), 1e-10, 1e-14)
    sparse = (scipy.sparse.csr_array(rows) for rows in (Q, X))
    np.testing.assert_array_equal(pairwise_distances(*sparse, name, params), found)
    np.testing.assert_array_equal(
        pairwise_distances(Q, X, name, {"w": None}), pairwise_distances(Q, X, name)
    )
    testing.check_metric(name, X, params)
    for bad, problem in [(-w, "must be 0 or more"), (w[1:], "one value for each")]:
        with pytest.raises(ValueError, match=problem):
            pairwise_distances(Q, X, name, {"w": bad})


@pytest.mark.filterwarnings("ignore:.*using brute force")
@pytest.mark.parametrize(("algorithm", "name"), SKLEARN)
def test_every_name_in_scikit_learn(algorithm, name, rng):
    Q, X = draw(rng, name), draw(rng, name)
    options = {"metric": name, "algorithm": algorithm, "metric_params": learned(name, X) or None}
    ours, theirs = (
        library.NearestNeighbors(n_neighbors=len(X), **options).fit(X).kneighbors(Q)[0]
        for library in (knnkit, neighbors)
    )
    np.testing.assert_allclose(ours, theirs, 1e-9)


@pytest.mark.parametrize("p", [0.3, 1, 2, 2.5, 8, np.inf])
def test_weighted_minkowski(p, rng):
    Q, X, params = (
        rng.normal(size=(9, 5)),
        rng.normal(size=(9, 5)),
        {"p": p, "w": [0, 1, 2, 3, 0.5]},
    )
    expected = distance.cdist(Q, X, "minkowski", **params)
    np.testing.assert_allclose(pairwise_distances(Q, X, "minkowski", params), expected, 1e-11)


@pytest.mark.parametrize("params", [{}, {"squared": True}, {"missing_values": -1}])
def test_nan_euclidean(params, rng):
    X = rng.integers(0, 9, (30, 4)).astype(float)
    X[rng.random(X.shape) < 0.4] = params.get("missing_values", np.nan)
    expected = metrics.pairwise.nan_euclidean_distances(X, X.copy(), **params)
    assert np.isnan(expected).any()
    found = pairwise_distances(X, X, "nan_euclidean", params)
    np.testing.assert_allclose(found, np.where(np.isnan(expected), np.inf, expected))


def test_other_parameters(rng):
    a, b, V = rng.random(3), rng.random(3), np.cov(rng.random((3, 20)))
    found = pairwise_distances([a], [b], "jensenshannon", {"base": 2})
    assert found == pytest.approx(distance.jensenshannon(a, b, base=2))
    found = pairwise_distances([a], [b], "mahalanobis", {"V": V})
    assert found == pytest.approx(distance.mahalanobis(a, b, np.linalg.inv(V)))
    found = pairwise_distances([a], [b], "chi2")
    assert found == pytest.approx(-metrics.pairwise.additive_chi2_kernel([a], [b]))


@pytest.mark.parametrize(
    ("name", "a", "b", "expected"),
    [
        ("cosine", [0, 0], [1, 2], 1),
        ("cosine", [0, 0], [0, 0], 1),
        ("correlation", [0.1] * 3, [1, 2, 4], 1),
        ("correlation", [0.1] * 3, [0.1] * 3, 1),
        *((name, [0, 0], [0, 0], 0) for name in ("jaccard", "dice", "sokalsneath", "yule")),
        *((name, [0, 0], [0, 0], 0) for name in ("braycurtis", "canberra", "chi2", "hellinger")),
        ("braycurtis", [1, -2], [-1, 2], np.inf),
        ("hellinger", [0, 0], [1, 0], 0.5**0.5),
        ("hellinger", [0, 5], [1, 0], 1),
        ("jensenshannon", [0, 0], [1, 2], np.inf),
        ("jensenshannon", [-1, 3], [1, 2], np.inf),
        ("nan_euclidean", [1, np.nan], [np.nan, 2], np.inf),
        ("chi2", [3e200], [1e200], 1e200),
        ("chi2", [3e-200], [1e-200], 1e-200),
    ],
)
def test_defined_values(name, a, b, expected):
    np.testing.assert_allclose(pairwise_distances([a], [b], name), expected, 1e-15)


@pytest.mark.parametrize("exponent", [-1000, -500, 500, 1000, 1023])
@pytest.mark.parametrize(
    ("name", "power"),
    [
        ("chi2", 1),
        *((name, 0) for name in ("hellinger", "jensenshannon", "canberra", "braycurtis")),
        *((name, 0) for name in ("correlation", "gower")),
    ],
)
def test_scale_does_not_matter_up_to_the_largest_float(name, power, exponent, rng):
    X, unit = rng.uniform(1.1, 1.9, (9, 6)), 2.0**exponent
    if name in ("canberra", "braycurtis", "correlation", "gower"):
        X *= rng.choice([-1, 1], X.shape)
    found = pairwise_distances(X * unit, metric=name) / unit**power
    np.testing.assert_allclose(found, oracle.distances(X, X, name), 1e-11, 1e-15)


@pytest.mark.parametrize("hold", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("params", [{}, {"w": [1, 1, 1]}])
def test_tanimoto_refuses_counts(hold, params):
    index = knnkit.Index(hold([[1.0, 1, 0]]), "tanimoto", params)
    assert index.search(hold([[1.0, 0, 0]]), 1).distances == 0.5
    for call in (index.add, lambda X: knnkit.Index(X, "tanimoto", params)):
        with pytest.raises(ValueError, match=r"row 0, column 1 of X is 9.0.*only 0 and 1"):
            call(hold([[1.0, 9, 0]]))
    with pytest.raises(ValueError, match="only 0 and 1"):
        knnkit.pairwise_distances(hold([[1, 9, 0]]), hold([[1, 1, 0]]), "tanimoto", params)


@pytest.mark.parametrize(
    "name",
    sorted({m.name for m in knnkit.metrics.builtin.METRICS} - {"inner_product", "russellrao"}),
)
def test_equal_rows_are_at_exactly_zero(name, rng):
    X = abs(draw(rng, name).astype(float))
    assert not pairwise_distances(X.copy(), X, name).diagonal().any()


@pytest.mark.parametrize("name", ["mahalanobis", "seuclidean"])
def test_parameters_are_estimated_once_from_the_training_rows(name, rng, tmp_path):
    X, more, Q = rng.normal(size=(50, 3)) * [1, 1e6, 1e-6], *rng.normal(size=(2, 9, 3))
    index = knnkit.Index(X, name)
    index.add(more)
    index.save(tmp_path / "index")
    scales = X.std(axis=0)
    unit = [rows / scales for rows in (Q, np.r_[X, more], X)]
    expected = np.sort(distance.cdist(*unit[:2], name, **learned(name, unit[2])))
    for same in (index, pickle.loads(pickle.dumps(index)), knnkit.Index.load(tmp_path / "index")):
        np.testing.assert_allclose(same.search(Q, 59).distances, expected, 1e-9)


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
@pytest.mark.parametrize("name", ["mahalanobis", "seuclidean"])
def test_estimates_from_many_blocks_in_any_unit(name, unit, rng):
    X = rng.normal(size=(30_000, 80)) + np.linspace(0, 3, 30_000)[:, None]
    expected = distance.cdist(X[:1], X[:50], name, **learned(name, X))
    found = pairwise_distances(X[:1] * unit, X * unit, name)[:, :50]
    np.testing.assert_allclose(found, expected, 1e-10)


@pytest.mark.parametrize("name", ["mahalanobis", "seuclidean"])
def test_a_constant_column_changes_nothing(name, rng):
    X = rng.normal(size=(30, 3))
    found = pairwise_distances(np.c_[X, np.full(30, 0.1)], metric=name)
    np.testing.assert_allclose(found, pairwise_distances(X, metric=name), 1e-10)


@pytest.mark.parametrize(
    ("name", "params", "X", "problem"),
    [
        ("minkowski", {"p": 0}, [[1]], "p must be a number above 0"),
        ("minkowski", {"q": 3}, [[1]], "unknown parameter 'q'"),
        ("cosine", {"weights": [1]}, [[1]], "unknown parameter 'weights'.* w$"),
        ("hamming", {"w": [0]}, [[1]], "w is 0 for every column"),
        ("seuclidean", {"V": [1, 0]}, [[1, 2]], "V is 0 for column 1"),
        ("mahalanobis", {"VI": [[1]]}, [[1, 2]], "2 x 2 matrix"),
        ("mahalanobis", {"VI": [[1, 3], [3, 1]]}, [[1, 2]], "positive semi-definite"),
        ("chi2", {}, [[1], [-2]], "row 1 .* holds -2"),
        ("hellinger", {}, scipy.sparse.csr_array([[1.0], [-2]]), "row 1 .* holds -2"),
        ("haversine", {}, [[0, 0], [48.9, 2.3]], "row 1 .* radians"),
    ],
)
def test_bad_parameters_and_rows(name, params, X, problem):
    with pytest.raises(ValueError, match=problem):
        knnkit.Index(X, name, params)
