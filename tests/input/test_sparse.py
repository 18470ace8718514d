"""Sparse input gives the dense answer, bit for bit."""

import tracemalloc

import knnkit
import numpy as np
import pytest
import scipy.sparse as sp
from checks import assert_every_search, assert_table

METRICS = ["cosine", "inner_product", "euclidean", "manhattan"]


def draw(rng, count, dim=40, density=0.08):
    """Rows with negative values, empty rows and repeats."""
    rows = rng.normal(size=(count, dim)) * (rng.random((count, dim)) < density)
    rows[1], rows[-1] = 0, rows[0]
    return rows


def untidy(dense, rng, index_type=np.int32, format="csr"):
    """The rows with their entries split many times over and shuffled, and with explicit zeros."""
    rows, columns = np.nonzero((dense != 0) | (rng.random(dense.shape) < 0.02))
    data = (dense[rows, columns] * rng.random((9, len(rows)))).astype(dense.dtype).ravel()
    rows, columns = np.tile(rows, 9), np.tile(columns, 9)
    order = np.lexsort((rng.random(len(rows)), rows))
    if format == "coo":
        return sp.coo_array((data[order], (rows[order], columns[order])), dense.shape)
    matrix = sp.csr_array(dense.shape, dtype=dense.dtype)
    matrix.data, matrix.indices = data[order], columns[order].astype(index_type)
    matrix.indptr = rows[order].searchsorted(np.arange(len(dense) + 1)).astype(index_type)
    return matrix


def assert_dense_answer(X, Q, metric):
    dense_X, dense_Q = (rows.toarray() if sp.issparse(rows) else rows for rows in (X, Q))
    matrix = knnkit.pairwise_distances(dense_Q, dense_X, metric)
    np.testing.assert_array_equal(knnkit.pairwise_distances(Q, X, metric), matrix)
    index = knnkit.Index(X, metric)
    assert_every_search(index, Q, matrix, 25)  # more rows than share a column with most queries
    assert_table(index.search(None, 3), knnkit.Index(dense_X, metric).search(None, 3))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_formats(format, kind, metric, rng):
    make = getattr(sp, f"{format}_{kind}")
    assert_dense_answer(make(draw(rng, 120)), make(draw(rng, 9)), metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"index_type": np.int64}, {"format": "coo"}], ids=str)
def test_unsorted_and_repeated_entries(options, dtype, metric, rng):
    X, Q = (untidy(draw(rng, count).astype(dtype), rng, **options) for count in (120, 9))
    before = X.data.copy()
    assert_dense_answer(X, Q, metric)
    np.testing.assert_array_equal(X.data, before)


@pytest.mark.parametrize("metric", [*METRICS, "chebyshev", "hamming", "jaccard", "canberra"])
@pytest.mark.parametrize("dtype", "?BbHiqfg")
def test_types_and_other_metrics(dtype, metric, rng):
    X, Q = (sp.csr_array(np.abs(5 * draw(rng, count)).astype(dtype)) for count in (120, 9))
    assert_dense_answer(X, Q, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_dense_and_sparse_mix(metric, rng):
    X, Q = draw(rng, 120), draw(rng, 9)
    assert_dense_answer(sp.csr_array(X), Q, metric)
    assert_dense_answer(X, sp.csr_array(Q), metric)
    assert_dense_answer(sp.csr_array(X.shape), sp.csr_array(Q), metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("stride", [2**22, 2**34])
def test_rows_are_never_densified(metric, stride, rng):
    def spread(dense):  # the same columns modulo 16, so the sums keep their order
        narrow = sp.csr_array(dense)
        columns = narrow.indices.astype(np.int64) * (stride + 1)
        return sp.csr_array((narrow.data, columns, narrow.indptr), (len(dense), 41 * stride))

    X, Q = draw(rng, 300), draw(rng, 9)
    matrix = knnkit.pairwise_distances(Q, X, metric)
    np.testing.assert_array_equal(knnkit.pairwise_distances(spread(Q), spread(X), metric), matrix)
    assert_every_search(knnkit.Index(spread(X), metric), spread(Q), matrix, 5)


def test_a_stale_flag_is_not_trusted():
    X = sp.csr_array([[1.0, 2.0], [0.0, 0.0]])
    assert X.has_canonical_format
    X.indices[:] = [1, 0]
    assert knnkit.Index(X).rows([0]).toarray().tolist() == [[2, 1]]


def test_the_index_has_its_own_copy(rng):
    X = sp.csr_array(draw(rng, 50))
    index, Q = knnkit.Index(X), X.copy()
    before = index.search(Q)
    X.data[:], X.indices[:] = 0, 0
    assert_table(index.search(Q), before)
    assert_table(index.search(sp.coo_array(Q.toarray()[2])), index.search(Q[[2]]))


@pytest.mark.parametrize("metric", ["correlation", "hellinger"])
def test_queries_that_a_transform_fills_in_are_taken_in_steps(metric, rng):
    X = sp.random_array((800, 50_000), density=2e-4, format="csr", rng=rng)
    index = knnkit.Index(X[:3], metric)
    tracemalloc.start()
    found = index.search(X, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.indices[:3, 0].tolist() == [0, 1, 2]
    assert peak < 256e6 < X.shape[0] * X.shape[1] * 8


def test_bad_sparse_input(rng):
    X = draw(rng, 20)
    X[7, 5] = np.nan
    with pytest.raises(ValueError, match="row 7, column 5 of X is NaN"):
        knnkit.Index(sp.csc_array(X))
    with pytest.raises(ValueError, match="Complex"):
        knnkit.Index(sp.csr_array([[1j]]))
    with pytest.raises(ValueError, match="no rows"):
        knnkit.Index(sp.csr_array((0, 3)))
    with pytest.raises(ValueError, match="3 columns, but the stored rows have 40"):
        knnkit.Index(sp.csr_array(X[:5])).search(sp.csr_array((1, 3)), 1)
    with pytest.raises(ValueError, match="sparse"):
        knnkit.Index(sp.csr_array(X[:5]), algorithm="kd_tree")
    outside = sp.csr_array(([1.0], [40], [0, 1]), (1, 40))
    for rows in (X[:5], sp.csr_array(X[:5])):
        with pytest.raises(ValueError, match="indices"):
            knnkit.Index(rows).search(outside, 1)
