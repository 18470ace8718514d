"""Columns that wrap around."""

import knnkit
import numpy as np
import pytest
from checks import assert_every_search

ALGORITHMS = ["brute", "kd_tree", "ball_tree"]
METRICS = [("euclidean", 2), ("manhattan", 1), ("chebyshev", np.inf), ("minkowski", 3)]


def wrapped_gaps(Q, X, box):
    """Try every shift by whole periods that could be the shortest."""
    gaps = Q[:, None].astype(float) - X
    return np.min([abs(gaps + shift * np.asarray(box)) for shift in range(-7, 8)], axis=0)


def params_of(metric, p, box):
    return {"boxsize": box} | ({"p": p} if metric == "minkowski" else {})


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.parametrize("box", [1.0, [1, 0, 0.75], np.arange(11) / 2 + 1])
def test_distances_go_the_shorter_way_round(metric, p, box, rng):
    Q, X = (rng.uniform(-2, 2, (n, max(np.size(box), 3))) for n in (9, 21))
    found = knnkit.pairwise_distances(Q, X, metric, params_of(metric, p, box))
    expected = np.linalg.norm(wrapped_gaps(Q, X, box), p, axis=2)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_factors_apply_to_the_wrapped_difference_and_sparse_rows_agree(rng):
    from scipy.sparse import csr_matrix

    X = rng.random((60, 10)) * (rng.random((60, 10)) < 0.4)
    params = {"boxsize": 1, "w": rng.random(10), "scale": rng.random(10)}
    matrix = knnkit.pairwise_distances(X, X, "sqeuclidean", params)
    expected = (wrapped_gaps(X, X, 1) * params["scale"]) ** 2 @ params["w"]
    np.testing.assert_allclose(matrix, expected, rtol=1e-12)
    index = knnkit.Index(csr_matrix(X), "sqeuclidean", params, algorithm="brute")
    assert_every_search(index, csr_matrix(X), matrix, 4)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("metric", "p"), [*METRICS, ("sqeuclidean", 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_algorithm_has_the_same_bits(algorithm, metric, p, dtype, simd, rng):
    box = np.array([1, 0, 0.7])
    params = params_of(metric, p, box) | {"scale": [1, 2, 3]}
    X = (rng.random((900, 3)) * [1, 1, 0.7]).astype(dtype)
    X[:300] = np.round(X[:300] * 10) / 10  # ties, and rows on the boundary
    X[-100:] += rng.integers(-3, 4, (100, 3)) * box
    Q = np.r_[X[::30], rng.uniform(-2, 2, (40, 3))]
    index = knnkit.Index(X, metric, params, algorithm=algorithm)
    assert_every_search(index, Q, knnkit.pairwise_distances(Q, X, metric, params), 7)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("unit", "box"), [(1e-200, 1e-200), (1e200, 1e200), (1, 1e14), (1, 1e300), (1e307, 1.7e308)]
)
def test_any_magnitude(algorithm, unit, box, rng):
    X = (rng.uniform(-0.5, 0.5, (400, 2)) * unit) % box
    matrix = knnkit.pairwise_distances(X[:30], X, "euclidean", {"boxsize": box})
    assert matrix.max() <= 1.5 * unit
    index = knnkit.Index(X, "euclidean", {"boxsize": box}, algorithm=algorithm)
    assert_every_search(index, X[:30], matrix, 5)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("dim", [2, 12])
def test_a_query_in_a_corner_prunes(algorithm, dim, rng):
    X = np.c_[rng.random((20_000, 2)), np.zeros((20_000, dim - 2))]
    index = knnkit.Index(X, "euclidean", {"boxsize": 1}, algorithm=algorithm)
    assert len(np.unique(X[index.search(np.zeros(dim), 40).indices[0]].round(), axis=0)) == 4
    (step,) = index.trace(np.zeros(dim), 40)
    assert step.scored < 60
    assert algorithm == "brute" or step.visited < 4000


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_saved_index_keeps_its_box(algorithm, tmp_path, rng):
    X = rng.random((500, 2)) * 90
    index = knnkit.Index(X, "manhattan", {"boxsize": [90, 0]}, algorithm=algorithm)
    index.save(tmp_path / "index")
    np.testing.assert_array_equal(
        knnkit.Index.load(tmp_path / "index").search([0, 0], 30), index.search([0, 0], 30)
    )


def test_the_first_queries_of_a_lazy_index_wrap(rng):
    X, params = rng.random((20_000, 12)), {"boxsize": 1}
    matrix = knnkit.pairwise_distances(X[:4], X, "euclidean", params)
    assert_every_search(knnkit.Index(X, "euclidean", params), X[:4], matrix, 5)


@pytest.mark.parametrize("box", [-1, np.inf, np.nan, [1, 1, 1]])
def test_a_bad_box_is_refused(box):
    with pytest.raises(ValueError, match="boxsize"):
        knnkit.Index([[0.0, 0.0]], "euclidean", {"boxsize": box})
