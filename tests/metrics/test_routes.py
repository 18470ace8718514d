"""Every way to write a metric works everywhere, with parameters and fitted state."""

import ctypes
import functools
import gc
import pickle
import weakref

import cffi
import knnkit
import numba
import numpy as np
import oracle
import pytest
import scipy.sparse
from checks import assert_every_search, assert_table
from knnkit import Metric, pairwise_distances
from sklearn.base import clone

POINTER, COUNT, DOUBLES = ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_double)
BLOCK = ctypes.CFUNCTYPE(
    COUNT, POINTER, COUNT, POINTER, COUNT, COUNT, COUNT, DOUBLES, COUNT, DOUBLES, DOUBLES
)


def pair(a, b, unit, factor=1):
    return (np.abs(a - b) / unit).sum() * factor


def batch(Q, X, unit, factor=1):
    return (abs(Q[:, None] - X) / unit).sum(axis=2) * factor


@BLOCK
def block(queries, n_queries, rows, n_rows, dim, itemsize, params, n_params, cutoffs, out):
    Q, X = (
        np.frombuffer(ctypes.string_at(at, count * dim * itemsize), f"f{itemsize}").reshape(-1, dim)
        for at, count in ((queries, n_queries), (rows, n_rows))
    )
    *unit, factor = params[:n_params]
    np.ctypeslib.as_array(out, (n_queries, n_rows))[:] = batch(Q, X, unit, factor)
    return n_queries * n_rows


ADDRESS = ctypes.cast(block, POINTER).value


@functools.cache  # which keeps the name alive, as a capsule needs
def capsule(name):
    new = ctypes.PYFUNCTYPE(ctypes.py_object, POINTER, ctypes.c_char_p, POINTER)
    return new(("PyCapsule_New", ctypes.pythonapi))(ADDRESS, name, None)


def fit(X):
    return {"unit": 2 ** np.ceil(np.log2(X.max(axis=0)))}  # so that every route is exact


OPTIONS = {"fit": fit, "triangle": True}
NATIVE = {"params": {"unit": None, "factor": 1}, **OPTIONS}
C_TYPE = "int64_t(*)(void*, int64_t, void*, int64_t, int64_t, int64_t, double*, int64_t, double*, double*)"  # noqa: E501
ROUTES = {
    "formula": Metric.from_formula("mine", pair, **OPTIONS),
    "transform": Metric.from_transform(
        "mine", lambda rows, unit, factor=1: rows / unit * factor, base="manhattan", fit=fit
    ),
    "numba": Metric.from_compiled("mine", numba.njit(pair), **OPTIONS),
    "batch": Metric.from_batch("mine", batch, **OPTIONS),
    "callable": Metric.from_callable("mine", pair, **OPTIONS),
    "kernel": Metric.from_kernel(
        "mine", "minkowski", lambda unit, factor=1: {"p": 1, "scale": factor / unit}, **OPTIONS
    ),
}
POINTERS = {
    "ctypes": Metric.from_compiled("mine", block, **NATIVE),
    "cffi": Metric.from_compiled("mine", cffi.FFI().cast(C_TYPE, ADDRESS), **NATIVE),
    "capsule": Metric.from_compiled("mine", capsule(b"knnkit.block.v1"), **NATIVE),
}
every_route = pytest.mark.parametrize(
    "metric", (ROUTES | POINTERS).values(), ids=[*ROUTES, *POINTERS]
)


@pytest.fixture
def data(rng):
    """Queries, rows with many ties, and their distances at a factor of 4."""
    Q, X = rng.integers(0, 40, (9, 3)), rng.integers(0, [4, 8, 16], (150, 3))
    return Q, X, batch(Q, X, [4, 8, 16], 4)


@every_route
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
def test_searches(metric, dtype, data):
    Q, X, matrix = data
    Q, X = Q.astype(dtype), X.astype(dtype)
    np.testing.assert_array_equal(pairwise_distances(Q, X, metric, {"factor": 4}), matrix)
    for algorithm in ("auto", "brute", "ball_tree"):
        assert_every_search(knnkit.Index(X, metric, {"factor": 4}, algorithm), Q, matrix, 5)


@every_route
def test_estimators(metric, data):
    Q, X, matrix = data
    y, options = np.arange(len(X)), {"metric": metric, "metric_params": {"factor": 4}}
    nearest = oracle.nearest(matrix, 3)
    for kind in (
        knnkit.NearestNeighbors,
        knnkit.KNeighborsClassifier,
        knnkit.KNeighborsTransformer,
    ):
        model = clone(kind(n_neighbors=3, **options))
        assert model.metric is metric
        assert_table(model.fit(X, y % 3).kneighbors(Q), nearest)
    predicted = knnkit.KNeighborsRegressor(3, **options).fit(X, y).predict(Q)
    np.testing.assert_allclose(predicted, nearest[1].mean(axis=1))
    radius = matrix.min(axis=1).max()
    predicted = knnkit.RadiusNeighborsRegressor(radius, **options).fit(X, y).predict(Q)
    np.testing.assert_allclose(predicted, (matrix <= radius) @ y / (matrix <= radius).sum(axis=1))


@every_route
def test_fitted_state_is_learned_once_and_saved(metric, data, tmp_path):
    Q, X, _ = data
    index = knnkit.Index(X, metric)
    index.add(Q)
    index.save(tmp_path / "index")
    copies = [index, knnkit.Index.load(tmp_path / "index", metric=metric)]
    if metric in ROUTES.values():
        copies.append(pickle.loads(pickle.dumps(index)))
    for same in copies:
        assert_every_search(same, Q, batch(Q, np.r_[X, Q], [4, 8, 16]), 5)


@every_route
def test_a_users_value_beats_a_learned_one_and_a_typo_is_refused(metric, data):
    Q, X, _ = data
    found = pairwise_distances(Q, X, metric, {"unit": np.ones(3)})
    np.testing.assert_array_equal(found, batch(Q, X, 1))
    with pytest.raises(ValueError, match=r"'mine': unknown parameter 'factr'.*'factor'"):
        knnkit.Index(X, metric, {"factr": 2})


@pytest.mark.parametrize("metric", POINTERS.values(), ids=POINTERS)
def test_a_pointer_from_no_package_cannot_be_pickled(metric):
    with pytest.raises(pickle.PicklingError, match=r"metric 'mine'.*entry point"):
        pickle.dumps(metric)


def test_fit_sees_the_parameters_that_it_asks_for():
    def formula(a, b, shift):
        return abs(a - b).sum() + shift

    for fit in (lambda X, by: {"shift": by * 2}, lambda X, **params: {"shift": params["by"] * 2}):
        metric = Metric.from_formula("mine", formula, fit=fit)
        assert pairwise_distances([[0]], [[1]], metric, {"by": 3}) == 7
    with pytest.raises(ValueError, match="'mine' needs metric_params for: shift"):
        knnkit.Index([[0]], Metric.from_formula("mine", formula))
    with pytest.raises(TypeError, match="'mine': fit must return a dict"):
        knnkit.Index([[0]], Metric.from_formula("mine", formula, fit=lambda X: 3))


def test_a_plain_function_is_called_as_scikit_learn_calls_it(data):
    def in_place(a, b, factor):
        a -= b
        return np.array([abs(a).sum() * factor])

    Q, X, _ = data
    np.testing.assert_array_equal(
        pairwise_distances(Q, X, in_place, {"factor": 2}), batch(Q, X, 1, 2)
    )
    sparse = (scipy.sparse.csr_array(rows[:5]) for rows in (Q, X))
    found = pairwise_distances(*sparse, lambda a, b: abs(a - b).sum())
    np.testing.assert_array_equal(found, batch(Q[:5], X[:5], 1))


def test_counts_come_in_the_documented_order(rng):
    def digits(both, only_a, only_b, neither, base=100):
        return ((both * base + only_a) * base + only_b) * base + neither

    A, B = rng.random((2, 30, 77)) < 0.4
    a, b = A[:, None], B[None]
    expected = digits(*np.sum([a & b, a & ~b, ~a & b, ~a & ~b], axis=3), 1000)
    assert_every_search(
        knnkit.Index(B, Metric.from_counts("mine", digits), {"base": 1000}), A, expected, 3
    )


@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_array])
def test_loading_calls_a_transform_on_real_rows_only(layout, rng):
    X = layout(rng.random((20, 4)))

    def transform(rows):
        assert type(rows).__name__ == type(X).__name__
        assert rows.min() < rows.max()
        return rows[:, :3] * 2

    index = knnkit.Index(X, Metric.from_transform("mine", transform, "seuclidean"))
    assert_table(pickle.loads(pickle.dumps(index)).search(X, 3), index.search(X, 3))


def test_a_transform_can_build_on_a_transform(rng):
    metric = Metric.from_transform("mine", np.log, "correlation", {"w": [1, 2, 3]})
    X = rng.random((9, 3))
    expected = oracle.distances(np.log(X), np.log(X), "correlation", w=[1, 2, 3])
    np.testing.assert_allclose(pairwise_distances(X, metric=metric), expected, atol=1e-14)


def test_only_a_declared_triangle_inequality_opens_the_ball_tree(data):
    _, X, _ = data
    seen = set()

    def minkowski(Q, X, p=1):
        seen.update(map(tuple, np.r_[Q, X]))
        return (abs(Q[:, None] - X) ** p).sum(axis=2) ** (1 / p)

    metric = Metric.from_batch("mine", minkowski, triangle=lambda p: p >= 1)
    knnkit.Index(X, metric, algorithm="ball_tree").search(None, 3)
    assert seen == set(map(tuple, X))
    for refused in [(metric, {"p": 0.5}), (Metric.from_batch("mine", minkowski), None)]:
        with pytest.raises(ValueError, match="'mine' does not declare the triangle inequality"):
            knnkit.Index(X, *refused, "ball_tree")


@pytest.mark.parametrize("count", [100, 5000])
def test_a_false_triangle_inequality_is_refused_by_the_ball_tree(count, rng):
    metric = Metric.from_formula("mine", lambda a, b: ((a - b) ** 2).sum(), triangle=True)
    with pytest.raises(ValueError, match=r"'mine' declares the triangle .* remove triangle=True"):
        knnkit.Index(rng.random((count, 2)), metric, algorithm="ball_tree")


def test_nan_in_rows_needs_a_declaration_and_infinity_is_a_distance():
    def formula(a, b):
        return np.where(np.isnan(b[0]), np.inf, 1)

    with pytest.raises(ValueError, match="is NaN"):
        knnkit.Index([[np.nan], [0]], Metric.from_formula("mine", formula))
    index = knnkit.Index([[np.nan], [0]], Metric.from_formula("mine", formula, allow_nan=True))
    assert_table(index.search([0], 2), ([[1, np.inf]], [[1, 0]]))


@pytest.mark.parametrize("constructor", [Metric.from_batch, Metric.from_formula])
def test_an_index_whose_metric_is_a_method_of_its_owner_is_freed(constructor, rng):
    class Service:
        def distance(self, a, b):
            return abs(a - b).sum() if a.ndim == 1 else batch(a, b, 1)

    service = Service()
    service.index = knnkit.Index(rng.random((50, 2)), constructor("mine", service.distance))
    gc.collect()
    assert service.index.search(np.zeros(2), 1).distances > 0
    alive = weakref.ref(service)
    del service
    gc.collect()
    assert alive() is None


def fail(*data):
    raise LookupError("no luck")


@pytest.mark.parametrize(
    ("metric", "error", "problem"),
    [
        (Metric.from_formula("mine", fail), LookupError, "no luck"),
        (Metric.from_transform("mine", fail), LookupError, "no luck"),
        (Metric.from_batch("mine", fail), LookupError, "no luck"),
        (Metric.from_callable("mine", fail), LookupError, "no luck"),
        (Metric.from_batch("mine", batch, fit=fail), LookupError, "no luck"),
        (Metric.from_batch("mine", batch, check=fail), LookupError, "no luck"),
        (Metric.from_batch("mine", batch, allow_nan=fail), LookupError, "no luck"),
        (Metric.from_batch("mine", batch, check=lambda X: X.fill(0)), ValueError, "read-only"),
        (Metric.from_batch("mine", batch, check=lambda X: "no"), TypeError, "check must return"),
        (Metric.from_formula("mine", lambda a, b: (a / b).sum()), ValueError, "NaN"),
        (Metric.from_counts("mine", lambda both, a, b, _: a / both), ValueError, "NaN"),
        (Metric.from_transform("mine", lambda rows: rows * np.nan), ValueError, "NaN"),
        (Metric.from_transform("mine", lambda rows: rows[:1]), ValueError, "1 rows for 2"),
        (Metric.from_transform("mine", abs, "cosin"), ValueError, "did you mean 'cosine'"),
        (Metric.from_batch("mine", lambda Q, X: Q @ X.T * np.nan), ValueError, "NaN"),
        (Metric.from_batch("mine", lambda Q, X: Q.sum(axis=1)), ValueError, "returned shape"),
        (Metric.from_batch("mine", lambda Q, X: Q @ X.T * 1j), TypeError, "complex"),
        (Metric.from_callable("mine", lambda a, b: np.nan), ValueError, "NaN"),
        (Metric.from_callable("mine", lambda a, b: None), TypeError, "returned None"),
        (Metric.from_callable("mine", lambda a, b: a - b), TypeError, "one number"),
        (Metric.from_compiled("mine", BLOCK(lambda *args: 0)), ValueError, "reported 0 of"),
        (Metric.from_compiled("mine", BLOCK(lambda *a: a[1] * a[3])), ValueError, "NaN"),
        (Metric.from_compiled("mine", BLOCK()), ValueError, "null"),
    ],
)
def test_a_fault_reaches_the_caller_with_the_metrics_name(metric, error, problem):
    with pytest.raises(error, match=problem) as raised:
        knnkit.Index([[0, 0], [1, 2]], metric).search([[0, 0]], 1)
    assert "metric 'mine'" in str(raised.value)


@pytest.mark.parametrize(
    ("function", "options", "problem"),
    [
        (block, {"abi": 3}, "ABI 3; this knnkit has 1 and 2"),
        (block, {"abi": 2}, "takes 10 arguments, and one of block ABI 2 takes 11"),
        (block, {"sequences": True}, "cannot take sequences"),
        (block, {"lower_bound": abs}, "use a name or a Metric"),
        (capsule(b"knnkit.block.v7"), {}, "ABI 7"),
        (ctypes.CFUNCTYPE(COUNT, POINTER, POINTER)(ADDRESS), {}, "takes 2 arguments"),
        (cffi.FFI().cast("float(*)(float*, float*)", ADDRESS), {}, "takes 2 arguments"),
        (numba.cfunc("f8(f8)")(lambda x: x), {}, "takes 1 arguments"),
        pytest.param(ADDRESS, {}, "needs a function", id="address"),
        (block, {"tolerance": 2}, "tolerance"),
        (block, {"version": (1, 2)}, "version"),
    ],
)
def test_a_bad_description_is_refused_at_once(function, options, problem):
    with pytest.raises((TypeError, ValueError), match=f"metric 'mine'.*{problem}"):
        Metric.from_compiled("mine", function, **options)
