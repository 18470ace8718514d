"""No filter and no tree ever discards a true neighbour, however hard the data is on its bounds.

`pairwise_distances` uses neither, and test_registry.py holds it against the oracle.
"""

import decimal

import knnkit
import numpy as np
import oracle
import pytest
import scipy.sparse
from checks import assert_every_search, assert_table
from hypothesis import given, settings
from hypothesis import strategies as st
from knnkit import _knnkit

METRICS = [
    ("euclidean", {}),
    ("sqeuclidean", {}),
    ("cosine", {}),
    ("inner_product", {}),
    ("manhattan", {}),
    ("chebyshev", {}),
    ("minkowski", {"p": 1.5}),
    ("minkowski", {"p": 3}),
    ("minkowski", {"p": 1000}),
    ("hamming", {}),
]


def outlying(rng, X):
    X[rng.integers(len(X), size=5), rng.integers(X.shape[1])] = 10.0 ** rng.integers(2, 30)
    return X


def blanks(rng, X):
    X[rng.random(len(X)) < rng.choice([0.01, 0.3])] = 0
    return X


# Each makes standard normal rows hard in its own way. Rows and queries are drawn together.
HARDSHIPS = {
    "plain": lambda rng, X: X,
    "shifted": lambda rng, X: X + 10.0 ** rng.integers(2, 10),
    "far clusters": lambda rng, X: X + 10.0 ** rng.integers(2, 9) * X[rng.integers(3, size=len(X))],
    "duplicated": lambda rng, X: X[rng.integers(rng.choice([1, 5, 200]), size=len(X))],
    "nearly duplicated": lambda rng, X: X[rng.integers(9, size=len(X))] + 1e-7 * X,
    "outlying": outlying,
    "uneven columns": lambda rng, X: X * 10.0 ** rng.integers(-6, 7, X.shape[1]),
    "uneven rows": lambda rng, X: X * 10.0 ** rng.integers(-9, 10, (len(X), 1)),
    "gridded": lambda rng, X: X.round().clip(-1, 1),
    "extreme bytes": lambda rng, X: np.sign(X),
    "collinear": lambda rng, X: np.sort(X[:, :1], axis=0) * X[0],
    "heavy tails": lambda rng, X: X / rng.standard_normal(X.shape),
    "mostly zero": lambda rng, X: X * (rng.random(X.shape) < 0.1),
    "blank rows": blanks,
}
SCALES = {
    np.float32: [1, 1, 1e-42, 1e-22, 1e7],
    np.float64: [1, 1, 1e-310, 1e-200, 1e-160, 1e18, 1e150, 1e200],
}


@st.composite
def problems(draw, dims=(1, 2, 3, 8, 9, 17, 70)):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, dim = draw(st.sampled_from([13, 65, 600, 2500])), draw(st.sampled_from(dims))
    rows = HARDSHIPS[draw(st.sampled_from(sorted(HARDSHIPS)))](
        rng, rng.standard_normal((count + 214, dim))
    )
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    rows = rng.permutation(rows * draw(st.sampled_from(SCALES[dtype])))
    X, Q = rows[:count].astype(dtype), rows[-14:].astype(draw(st.sampled_from([dtype, np.float64])))
    Q[0], Q[1], Q[2] = X[0], 0, X.mean(0, np.float64)
    with np.errstate(over="ignore"):
        Q[3:5] *= draw(st.sampled_from([1, 1e3, 1e15]))  # far outside the data
    return X, np.nan_to_num(Q, posinf=1, neginf=-1), draw(st.sampled_from([1, 3, 12])), rng


def distances_or_none(Q, X, metric, params):
    """Products of huge values overflow with both signs, which is an error, not a distance."""
    try:
        return knnkit.pairwise_distances(Q, X, metric, params)
    except ValueError:
        if metric != "inner_product":
            raise
        return None


@pytest.mark.parametrize(("metric", "params"), METRICS, ids=str)
@given(problem=problems(), level=st.sampled_from(_knnkit.simd_levels()))
@settings(max_examples=150)
def test_dense(metric, params, problem, level):
    X, Q, k, rng = problem
    if (matrix := distances_or_none(Q, X, metric, params)) is None:
        return
    allow = rng.random(len(X)) < 0.6
    allow[:12] = True
    trees = {"inner_product": [], "hamming": ["ball_tree"]}.get(metric, ["ball_tree", "kd_tree"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KNNKIT_SIMD", level)
        for algorithm in ("brute", *trees):
            index = knnkit.Index(X, metric, params, algorithm)
            assert_every_search(index, Q, matrix, k)
            assert_table(index.search(Q, k, allow=allow), oracle.nearest(matrix, k, allow))


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cosine", "inner_product", "manhattan"]
)
@given(problem=problems(dims=(2, 40, 900)), density=st.sampled_from([0.002, 0.05, 0.6]))
@settings(max_examples=60)
def test_sparse(metric, problem, density):
    X, Q, k, rng = problem
    X, Q = (rows * (rng.random(rows.shape) < density) for rows in (X[:700], Q))
    if (matrix := distances_or_none(Q, X, metric, {})) is not None:
        index = knnkit.Index(scipy.sparse.csr_array(X), metric, algorithm="brute")
        assert_every_search(index, scipy.sparse.csr_array(Q), matrix, k)


@pytest.mark.parametrize(("metric", "params"), METRICS, ids=str)
@given(problem=problems(dims=(2, 40, 300)), density=st.sampled_from([0.01, 0.6]))
@settings(max_examples=25)
def test_sparse_distances_have_the_dense_bits(metric, params, problem, density):
    X, Q, _, rng = problem
    X, Q = (rows * (rng.random(rows.shape) < density) for rows in (X[:150], Q))
    if metric in ("euclidean", "chebyshev", "minkowski") and rng.random() < 0.5:
        params = params | {"w": rng.integers(1, 4, X.shape[1])}
    for A, B in ((Q, X), (X, Q), (X[:1], X)):
        if (matrix := distances_or_none(A, B, metric, params)) is not None:
            sparse = map(scipy.sparse.csr_array, (A, B))
            assert np.array_equal(knnkit.pairwise_distances(*sparse, metric, params), matrix)


@given(problem=problems(), p=st.sampled_from([1, 2, 3, np.inf]))
@settings(max_examples=100)
def test_weighted(problem, p):
    X, Q, k, rng = problem
    dim = X.shape[1]
    params = {"p": p, "w": rng.integers(0, 4, dim), "scale": 10.0 ** rng.integers(-4, 5, dim)}
    matrix = knnkit.pairwise_distances(Q, X, "minkowski", params)
    for algorithm in ("brute", "ball_tree", "kd_tree"):
        assert_every_search(knnkit.Index(X, "minkowski", params, algorithm), Q, matrix, k)


ORDERS = [
    ("manhattan", {}),
    ("euclidean", {}),
    ("sqeuclidean", {}),
    ("chebyshev", {}),
    *(("minkowski", {"p": p}) for p in (0.5, 1.2, 3, 7.5)),
]


def exponents(rng, shape):
    """Anywhere in the range of float64, and often at one of its ends."""
    ends = rng.choice([-1074, -1060, -1022, -560, -520, 0, 505, 1000, 1023, 1024], shape)
    return np.where(rng.random(shape) < 0.6, ends, rng.integers(-1074, 1025, shape))


def extreme_rows(rng, count, dim):
    shape = [(), (), (dim,), (count, 1), (count, dim)][rng.integers(5)]
    fractions = rng.uniform(-1, 1, (count, dim))
    if rng.random() < 0.5:
        fractions = np.trunc(fractions * 64) / 64
    whole = np.maximum(exponents(rng, shape), -1068 if rng.random() < 0.5 else -1074)
    return np.ldexp(fractions, whole)


def extreme_factors(rng, dim):
    """Weights, scales, both or neither, of which some are 0."""
    factors = {}
    for name in ("w", "scale"):
        if rng.random() < 0.55:
            powers = exponents(rng, [(), (dim,)][rng.integers(2)]) // rng.choice([1, 1, 10])
            factors[name] = np.ldexp(rng.uniform(0.6, 0.9, dim), powers) * (rng.random(dim) < 0.8)
    return factors


@pytest.mark.parametrize(
    ("metric", "params"), [*ORDERS, ("cosine", {}), ("inner_product", {})], ids=str
)
@pytest.mark.parametrize("seed", range(4))
def test_the_whole_range_of_float64(metric, params, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    for _ in range(20):
        monkeypatch.setenv("KNNKIT_SIMD", rng.choice(_knnkit.simd_levels()))
        count, dim = rng.choice([40, 700]), rng.choice([1, 2, 6, 20])
        rows = extreme_rows(rng, count + 8, dim)
        X, Q = rows[:count], rows[-9:]
        given = params | (extreme_factors(rng, dim) if (metric, params) in ORDERS else {})
        if (matrix := distances_or_none(Q, X, metric, given)) is None:
            continue
        has_trees = metric != "inner_product" and params.get("p", 1) >= 1
        for algorithm in ("brute", "kd_tree", "ball_tree") if has_trees else ("brute",):
            assert_every_search(knnkit.Index(X, metric, given, algorithm), Q, matrix, 3)
        sparse = knnkit.Index(scipy.sparse.csr_array(X), metric, given, "brute")
        assert_every_search(sparse, Q, matrix, 3)


def true_distance(a, b, metric, p=2, w=1.0, scale=1.0):
    """By decimal arithmetic, whose exponents have room for any power of a float."""
    columns = [map(decimal.Decimal, column) for column in np.broadcast(a, b, w, scale)]
    gaps = [(abs(x - y) * factor, weight) for x, y, weight, factor in columns]
    if metric == "chebyshev":
        return float(max(gap * (weight > 0) for gap, weight in gaps))
    p = decimal.Decimal(1 if metric == "manhattan" else p)
    total = sum(weight * gap**p for gap, weight in gaps)
    return float(total if metric == "sqeuclidean" else total ** (1 / p))


@pytest.mark.parametrize(("metric", "params"), ORDERS, ids=str)
def test_distances_are_true_over_the_whole_range(metric, params, rng):
    for _ in range(150):
        dim = rng.choice([1, 3, 9])
        (a, b), given = extreme_rows(rng, 2, dim), params | extreme_factors(rng, dim)
        found = knnkit.pairwise_distances([a], [b], metric, given).item()
        assert found == pytest.approx(true_distance(a, b, metric, **given), 1e-12, 1e-322)


@pytest.mark.parametrize(("metric", "params"), ORDERS, ids=str)
@pytest.mark.parametrize("factor", ["w", "scale"])
def test_a_column_of_weight_0_never_counts(metric, params, factor):
    Q, X = [[1, 1.7e308]], [[4, -1.7e308], [4, 1e160], [1, 0]]
    gap = 9 if metric == "sqeuclidean" else 3
    found = knnkit.pairwise_distances(Q, X, metric, params | {factor: [1, 0]})
    np.testing.assert_allclose(found, [[gap, gap, 0]], 1e-14)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        *((name, {}) for name in ("chi2", "hellinger", "jensenshannon", "correlation")),
        ("cosine", {"w": [1e20, 2e20, 1e20]}),
        ("cosine", {"w": [1e-20, 2e-20, 1e-20]}),
    ],
)
@pytest.mark.parametrize("unit", [2.0**1023, 2.0**-1020])
@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_array])
def test_histograms_at_the_ends_of_the_range(metric, params, unit, layout):
    X = np.array([[1.75, 1, 0], [1, 1.75, 1.5], [0, 0.5, 1.5]])
    found = knnkit.pairwise_distances(layout(X * unit), None, metric, params)
    with np.errstate(over="ignore"):
        expected = oracle.distances(X, X, metric, **params) * (unit if metric == "chi2" else 1)
    np.testing.assert_allclose(found, expected, 1e-12, 0 if metric == "chi2" else 1e-15)


@pytest.mark.parametrize("algorithm", ["brute", "ball_tree", "kd_tree"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", [1e-9, 1e-4, 1])
def test_haversine_at_poles_and_antipodes(algorithm, dtype, spread, rng):
    places = np.array([[np.pi / 2, 0], [-np.pi / 2, 1], [0.3, np.pi], [-0.3, 0], [0.3, -np.pi]])
    X = places.repeat(200, axis=0) + spread * rng.standard_normal((1000, 2))
    X = X.clip([-np.pi / 2, -7], [np.pi / 2, 7]).astype(dtype)
    index = knnkit.Index(X, "haversine", algorithm=algorithm)
    for k in (5, 900):
        assert_every_search(index, places, knnkit.pairwise_distances(places, X, "haversine"), k)
    assert index.count_radius(places, np.pi).tolist() == [1000] * 5


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "inner_product"])
def test_very_wide_rows_of_extreme_bytes(metric, simd, rng):
    # So few rows leave none to be scored in vain, which would make the scan choose 16-bit codes.
    X = np.resize(np.float32([1, -1]), (11, 1)) * np.ones(300_000, np.float32)
    X[:, :500] = rng.standard_normal((11, 500)).clip(-1, 1)
    index = knnkit.Index(X, metric, algorithm="brute")
    assert index.trace(X[:7], 3)[0].filter == ("grid" if metric == "manhattan" else "bytes")
    matrix = knnkit.pairwise_distances(X[:7], X, metric)
    assert_table(index.search(X[:7], 3), oracle.nearest(matrix, 3))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("rank", "noise"), [(5, 0), (20, 0.05)])
def test_the_prefix_that_many_queries_bring(metric, rank, noise, simd, rng):
    X = rng.standard_normal((20_000, rank)) @ rng.standard_normal((rank, 260)) + 50
    X = (X + noise * rng.standard_normal(X.shape)).astype(np.float32)
    strangers = X[:10] + rng.standard_normal((10, 260)) * 10.0 ** np.arange(-5, 5)[:, None]
    Q, X = np.vstack([X[:20], X[-10:], strangers, np.zeros((1, 260))]), X[20:]
    index = knnkit.Index(X, metric, algorithm="brute")
    index.search(X[:4000], 1)
    matrix = knnkit.pairwise_distances(Q, X, metric)
    assert_every_search(index, Q, matrix, 10)
    assert_table(index.search(Q.repeat(8, axis=0), 3), oracle.nearest(matrix.repeat(8, axis=0), 3))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@given(problem=problems(dims=(257,)))
@settings(max_examples=25)
def test_wide_rows_with_a_large_value_each(metric, problem):
    """Such rows are rotated before they are rounded."""
    X, Q, k, rng = problem
    X[np.arange(len(X)), rng.integers(X.shape[1], size=len(X))] *= 30
    X = np.nan_to_num(X, posinf=1, neginf=-1)
    if (matrix := distances_or_none(Q, X, metric, {})) is not None:
        assert_every_search(knnkit.Index(X, metric, algorithm="brute"), Q, matrix, k)


def test_wide_far_clusters_soon_move_to_a_finer_filter(rng):
    """Codes cannot tell a fifth of the rows apart, which a long shortlist must not hide."""
    X = rng.standard_normal((16_040, 600))
    X += 1e4 * X[rng.integers(5, size=len(X))]
    Q, X = X[:40], X[40:]
    index = knnkit.Index(X, algorithm="brute", n_jobs=1)
    assert_table(index.search(Q, 10), oracle.nearest(knnkit.pairwise_distances(Q, X), 10))
    (step,) = index.trace(Q, 10)
    assert step.filter == "shorts"
    assert step.scored < 800 * len(Q)


def test_heavy_tails_leave_few_rows_to_score(rng, tmp_path):
    X = rng.standard_t(3, (20, 600))[rng.integers(20, size=3040)] + rng.standard_t(3, (3040, 600))
    Q, X = X[:40], X[40:]
    index = knnkit.Index(X, algorithm="brute")
    index.save(tmp_path / "index")
    for each in (index, knnkit.Index.load(tmp_path / "index")):
        assert_table(each.search(Q, 10), oracle.nearest(knnkit.pairwise_distances(Q, X), 10))
        (step,) = each.trace(Q, 10)
        assert step.filter == "bytes"
        assert step.scored < 25 * len(Q)


@pytest.mark.parametrize("algorithm", ["brute", "ball_tree", "kd_tree"])
@pytest.mark.parametrize("k", [130, 1000, 2500, 6000])
def test_large_k(algorithm, k, rng):
    X = rng.standard_normal((6000, 12)).round(1)
    matrix = knnkit.pairwise_distances(X[:9], X)
    assert_every_search(knnkit.Index(X, algorithm=algorithm), X[:9], matrix, k)


@pytest.mark.parametrize("metric", ["hamming", "hamming_count", "jaccard", "yule"])
@pytest.mark.parametrize("bits", [1, 31, 64, 65, 1000])
def test_bits(metric, bits, simd, rng):
    X, Q = rng.random((5000, bits)) < 0.3, rng.random((11, bits)) < 0.3
    matrix = oracle.distances(Q, X, metric)
    for algorithm in ["brute"] + ["ball_tree"] * (metric != "yule"):
        assert_every_search(knnkit.Index(X, metric, algorithm=algorithm), Q, matrix, 9)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "canberra", "hamming", "jaccard"])
def test_few_queries_share_out_the_rows(metric, rng):
    X = rng.integers(0, 3, (150_000, 40)).astype(np.float32)
    matrix = knnkit.pairwise_distances(X[:3], X, metric)
    for rows in (X, scipy.sparse.csr_array(X)):
        assert_every_search(knnkit.Index(rows, metric, algorithm="brute"), X[:3], matrix, 20)


def test_rows_whose_products_with_each_other_overflow(rng):
    X, Q = rng.standard_normal((300, 20)) * 1e200, rng.standard_normal((14, 20))
    matrix = knnkit.pairwise_distances(Q, X, "inner_product")
    assert_every_search(knnkit.Index(X, "inner_product", algorithm="brute"), Q, matrix, 3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "jaccard"])
def test_long_sparse_queries_against_short_rows(metric, rng):
    X, Q = rng.random((20, 9000)) < 0.001, rng.random((31, 9000)) < 0.8
    found = knnkit.pairwise_distances(*map(scipy.sparse.csr_array, (Q, X)), metric)
    assert np.array_equal(found, knnkit.pairwise_distances(Q, X, metric))
