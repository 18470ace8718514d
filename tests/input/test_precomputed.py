"""Distances that the user has worked out."""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from checks import assert_every_search, assert_lists
from knnkit.index import Precomputed


@pytest.mark.parametrize("values", [1 << 23, 100])
def test_a_matrix(values, rng, monkeypatch):
    monkeypatch.setattr("knnkit.index.precomputed._VALUES", values)
    matrix = rng.integers(0, 9, (30, 30))
    index = Precomputed(matrix)
    assert_every_search(index, np.asfortranarray(matrix[:7] / 2), matrix[:7] / 2, 4)
    assert_every_search(index, None, matrix, 4, ~np.eye(30, dtype=bool))


def test_a_graph_in_order_of_distance(rng):
    matrix = rng.integers(0, 9, (30, 30)).astype(float)
    distances, indices = oracle.nearest(matrix, 6)
    graph = sp.csr_array((distances.ravel(), indices.ravel(), 6 * np.arange(31)), matrix.shape)
    found = Precomputed(graph).search_radius(graph, np.inf)
    assert_lists(found, oracle.select(matrix, 6))


def test_an_entry_that_is_stored_twice_is_one_neighbour():
    graph = sp.csr_array(([1.0, 5.0, 2.0], [1, 0, 1], [0, 3, 3]), (2, 2))
    found = Precomputed(graph).search_radius(graph, np.inf)
    assert (found.distances.tolist(), found.indices.tolist()) == ([3, 5], [1, 0])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((2, 3)), "must be square"),
        ([[0, 1], [-1, 0]], "Negative.*row 1"),
        (sp.csr_array([[0, 1], [-1, 0]]), "Negative.*row 1"),
        ([[0, 1], [np.nan, 0]], "row 1, column 0 of X is NaN.*give a distance"),
    ],
)
def test_bad_distances(matrix, message):
    with pytest.raises(ValueError, match=message):
        Precomputed(matrix)


def test_a_graph_with_too_few_neighbours():
    with pytest.raises(ValueError, match=r"query 1 has only 1 distances.*store more"):
        Precomputed(sp.csr_array([[1, 2], [0, 3]])).search(sp.csr_array([[1, 2], [0, 3]]), 2)
