"""Booleans and PackedBits."""

import pickle

import knnkit
import numpy as np
import oracle
import pytest
import scipy.sparse
from checks import assert_every_search, assert_table


def packed(bits):
    return knnkit.PackedBits(np.packbits(bits, axis=1), bits.shape[1])


@pytest.mark.parametrize("width", [1, 7, 8, 9, 31, 32, 33, 64, 65, 255, 256, 513, 2050])
@pytest.mark.parametrize("metric", ["hamming", "hamming_count", "jaccard", "dice", "euclidean"])
def test_any_width(width, metric, rng):
    X, Q = rng.random((150, width)) < 0.3, rng.random((6, width)) < 0.3
    X[3] = Q[0] = False
    matrix = knnkit.pairwise_distances(Q, X, metric)
    np.testing.assert_allclose(matrix, oracle.distances(Q, X, metric), 1e-14)
    for rows, queries in ((X, packed(Q)), (packed(X), Q), (packed(X), packed(Q))):
        assert_every_search(knnkit.Index(rows, metric), queries, matrix, 5)


@pytest.mark.parametrize("metric", ["hamming", "tanimoto"])
def test_zeros_and_ones_of_any_type_are_bits(metric, rng):
    X = rng.random((50, 19)) < 0.5
    index = knnkit.Index(packed(X), metric)
    for queries in (X.astype(int), X.astype(np.float32), X.tolist(), scipy.sparse.csr_array(X)):
        assert_table(index.search(queries), index.search(X))
    np.testing.assert_array_equal(index.rows(index.ids), X, strict=True)


def test_spare_bits_are_ignored_and_left_alone():
    codes = np.uint8([[0b10100000], [0b10111111]])
    assert not knnkit.pairwise_distances(knnkit.PackedBits(codes, 3), metric="hamming").any()
    assert codes[1] == 0b10111111


def test_codes_of_any_layout_are_copied(rng):
    codes = rng.integers(0, 256, (40, 6), np.uint8)
    expected = knnkit.Index(np.unpackbits(codes, axis=1).astype(bool), "hamming").search(None)
    for given in (codes.copy(), np.asfortranarray(codes), codes.repeat(2, 1)[:, ::2]):
        index = knnkit.Index(knnkit.PackedBits(given), "hamming")
        given[:] = 0
        assert_table(index.search(None), expected)


def test_packed_bits_index_and_pickle_by_row(rng):
    bits = rng.random((9, 13)) < 0.5
    codes = pickle.loads(pickle.dumps(packed(bits)))
    assert codes.shape == bits.shape
    np.testing.assert_array_equal(codes[[4, 2]], bits[[4, 2]])
    np.testing.assert_array_equal(codes[3], bits[3:4])
    with pytest.raises(IndexError, match="by row"):
        codes[:, 0]


@pytest.mark.parametrize(
    ("codes", "n_bits", "error", "message"),
    [
        (np.zeros((2, 2), np.uint64), None, TypeError, "uint8.*view"),
        (np.zeros((2, 2), bool), None, TypeError, "booleans as they are"),
        (np.zeros((2, 0), np.uint8), None, ValueError, r"shape \(2, 0\)"),
        (np.zeros((2, 2, 2), np.uint8), None, ValueError, "shape"),
        (np.zeros((2, 2), np.uint8), 17, ValueError, "hold 9 to 16 bits"),
        (np.zeros((2, 2), np.uint8), 0, ValueError, "n_bits"),
        (np.zeros((2, 2), np.uint8), 9.5, TypeError, "n_bits"),
    ],
)
def test_bad_codes(codes, n_bits, error, message):
    with pytest.raises(error, match=message):
        knnkit.PackedBits(codes, n_bits)


def test_mismatched_queries():
    index = knnkit.Index(np.ones((3, 20), bool), "hamming")
    with pytest.raises(ValueError, match=r"24 bits per row.*have 20; give both the same n_bits"):
        index.search(knnkit.PackedBits(np.zeros((1, 3), np.uint8)), 1)
    with pytest.raises(ValueError, match="wrap packed bytes in PackedBits"):
        index.search(np.zeros((1, 3), np.uint8), 1)
    with pytest.raises(ValueError, match=r"row 0, column 2 of Q is 2.*bits"):
        index.search(np.arange(20), 1)
