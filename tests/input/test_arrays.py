"""Arrays of any layout and type give the result of a clean copy."""

import decimal
import fractions

import knnkit
import numpy as np
import oracle
import pytest
from checks import assert_every_search, assert_table


def unaligned(X):
    moved = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    moved[...] = X
    return moved


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


class ArrayLike:
    def __init__(self, X):
        self.X = X

    def __array__(self, dtype=None, copy=None):
        return self.X


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "unaligned": unaligned,
    "read-only": read_only,
    "matrix": lambda X: X.view(np.matrix),
    "masked": np.ma.array,
    "objects": lambda X: X.astype(object),
    "lists": lambda X: X.tolist(),
    "tuple of arrays": tuple,
    "cells of vectors": lambda X: np.fromiter(X, object),
    "records": lambda X: np.rec.fromarrays(X.T),
    "__array__": ArrayLike,
}


@pytest.fixture
def whole(rng):
    return rng.integers(0, 100, (90, 5)), rng.integers(0, 100, (7, 5))


@pytest.mark.parametrize("dtype", "?BbhHiIqQefdg")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_types(layout, dtype, whole):
    X, Q = ((rows % 2 if dtype == "?" else rows).astype(dtype) for rows in whole)
    arrange = LAYOUTS[layout]
    for metric in ("euclidean", "hamming_count"):
        matrix = oracle.distances(Q, X, metric)
        assert_table(
            knnkit.Index(arrange(X), metric).search(arrange(Q), 4), oracle.nearest(matrix, 4)
        )
        np.testing.assert_array_equal(
            knnkit.pairwise_distances(arrange(Q), arrange(X), metric), matrix
        )


def test_memory_maps_and_broadcasts(whole, tmp_path):
    X, Q = whole
    np.save(tmp_path / "rows.npy", X.astype(np.float32))
    index = knnkit.Index(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    repeated = np.broadcast_to(Q[0].astype(np.float32), Q.shape)
    assert_every_search(index, repeated, oracle.distances(repeated, X), 3)


def test_one_dimensional_input_is_one_query(whole):
    index = knnkit.Index(whole[0])
    assert_table(index.search(whole[1][0].tolist()), index.search(whole[1][:1]))


def test_no_queries(whole):
    index, none = knnkit.Index(whole[0]), whole[1][:0]
    assert index.search(none, 3).indices.shape == (0, 3)
    assert len(index.search_radius(none, 1)) == len(index.search_with_ties(none, 2)) == 0
    assert index.count_radius(none, 1).shape == (0,)
    assert knnkit.pairwise_distances(none, whole[0]).shape == (0, 90)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int16, np.int64, np.bool_])
def test_rows_come_back_in_their_type_and_belong_to_the_index(dtype, whole):
    X = whole[0].astype(dtype)
    index, given = knnkit.Index(X), X.copy()
    before = index.search(whole[1])
    X[:] = 0
    index.rows([0, 1])[:] = 0
    assert_table(index.search(whole[1]), before)
    np.testing.assert_array_equal(index.rows(index.ids), given, strict=True)


def test_nothing_is_narrowed():
    pairs = np.array([[352, 916], [350, 660]], np.uint16)
    assert knnkit.pairwise_distances(pairs)[0, 1] == pytest.approx(256.008, abs=1e-3)
    assert knnkit.Index(np.float32([[1]])).search([1 + 1e-12], 1).distances > 0
    assert knnkit.Index(np.uint8([[255]])).search([-0.5], 1).distances == 255.5
    assert knnkit.pairwise_distances(np.int32([[2**31 - 1]]), [[2**31 - 2]]) == 1
    assert knnkit.pairwise_distances([[2**70]], [[2**71]]) == 2.0**70


def test_other_numbers():
    row = [decimal.Decimal("1.5"), fractions.Fraction(1, 4), True]
    assert knnkit.pairwise_distances([row], [[0, 0, 0]], "manhattan") == 2.75


def test_masked_and_none_are_missing():
    X = np.ma.array([[1, 2], [3, 9]], mask=[[False, False], [False, True]])
    for rows in (X, [[1, 2], [3, None]]):
        assert knnkit.pairwise_distances(rows, metric="nan_euclidean")[0, 1] == np.sqrt(8)


def test_large_input_is_converted_in_parts(whole, monkeypatch):
    monkeypatch.setattr("knnkit._input.rows._COPIED_VALUES", 16)
    monkeypatch.setattr("knnkit._input.schema._QUERY_VALUES", 16)
    X, Q = whole
    matrix = oracle.distances(Q, X)
    np.testing.assert_array_equal(knnkit.pairwise_distances(Q, X), matrix)
    assert_every_search(knnkit.Index(X), Q, matrix, 3)
    Q[5, 1] = 2**53 + 1
    for call in (knnkit.Index, knnkit.Index(X).search):
        with pytest.raises(ValueError, match=r"row 5, column 1 of . is 9007199254740993"):
            call(Q)
