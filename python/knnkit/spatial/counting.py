"""Counting the pairs of queries and rows within each of many radii."""

import numpy as np

from .._arrays import Array, Floats
from .._input import Table
from ..index import Index

# With more radii than this, listing the pairs once is quicker than counting for each radius.
_FEW_RADII = 32
# Pairs that are listed at once, at 16 bytes each.
_LISTED = 1 << 21


def binned_pairs(
    index: Index,
    queries: Table,
    edges: Floats,
    query_weights: Floats | None = None,
    row_weights: Floats | None = None,
) -> Array:
    """Count the pairs whose distance is up to each edge and beyond the one before it.

    `edges` ascend. With weights, a pair counts as the product of its two.
    """
    is_weighted = query_weights is not None or row_weights is not None
    bins = np.zeros(len(edges), np.float64 if is_weighted else np.int64)
    if not (len(edges) and len(index) and queries.shape[0]) or edges[-1] < 0:
        return bins
    if row_weights is None and len(edges) <= _FEW_RADII:
        nearer = np.zeros(queries.shape[0], np.int64)
        for at in range(edges.searchsorted(0), len(edges)):
            counts = index.count_radius(queries, edges[at])
            added, nearer = counts - nearer, counts
            bins[at] = added.sum() if query_weights is None else added @ query_weights
        return bins

    batches = index.count_radius(queries, edges[-1]).cumsum() // _LISTED
    starts = np.flatnonzero(np.diff(batches, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(batches)], strict=True):
        found = index.search_radius(queries.part(start, stop), edges[-1])
        weights = None if row_weights is None else row_weights[found.indices]
        if query_weights is not None:
            factors = query_weights[start:stop].repeat(found.counts)
            weights = factors if weights is None else factors * weights
        bins += np.bincount(edges.searchsorted(found.distances), weights, len(edges))
    return bins


def radii_of(r: object) -> Floats:
    """Return one radius or a list of them as a 1-D array."""
    radii = np.array(r, np.float64, ndmin=1)
    if radii.ndim > 1 or np.isnan(radii).any():
        raise ValueError(f"r must be a number or a one-dimensional array of numbers, not {r!r}")
    return radii


def cumulative_pairs(
    index: Index,
    queries: Table,
    radii: Floats,
    query_weights: Floats | None = None,
    row_weights: Floats | None = None,
) -> Array:
    """Count the pairs within each radius. The radii may come in any order."""
    edges = np.sort(radii)
    totals = binned_pairs(index, queries, edges, query_weights, row_weights).cumsum()
    return totals[edges.searchsorted(radii)]
