"""Assertions that several test folders share."""

import numpy as np
import oracle


def assert_table(found, expected):
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[0], expected[0])


def assert_lists(found, expected):
    np.testing.assert_array_equal(found.counts, [len(rows) for _, rows in expected])
    assert_table(
        (found.distances, found.indices), [np.concatenate(x) for x in zip(*expected, strict=True)]
    )


def assert_every_search(index, queries, matrix, k, permitted=None, keys=None, **restrictions):
    """Hold all four kinds of search against a selection from `matrix`, bit for bit.

    With `keys`, one for each column of the matrix, it asks for distinct ones.
    """
    restrictions |= {} if keys is None else {"distinct": True}
    nearest = oracle.nearest(matrix, k, permitted, keys)
    assert_table(index.search(queries, k, **restrictions), nearest)
    tied = oracle.select(matrix, k, ties=True, permitted=permitted, keys=keys)
    assert_lists(index.search_with_ties(queries, k, **restrictions), tied)
    radii = nearest[0][:, -1]
    assert_lists(index.search_radius(queries, radii, **restrictions), tied)
    restrictions_of_counts = {name: x for name, x in restrictions.items() if name != "recall"}
    counts = index.count_radius(queries, radii, **restrictions_of_counts)
    np.testing.assert_array_equal(counts, [len(rows) for _, rows in tied])
    radius = np.sort(radii)[len(radii) // 2]
    capped = oracle.select(matrix, k, radius, permitted=permitted, keys=keys)
    assert_lists(index.search_radius(queries, radius, k, **restrictions), capped)
