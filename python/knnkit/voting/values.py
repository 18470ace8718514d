"""From weighted neighbours to numbers: NaN for a query whose neighbours weigh nothing.

`targets` has an entry for each training row, or a column for each output.
"""

import numpy as np
import scipy.sparse

from .._arrays import Floats
from .ballots import Ballots


def _average(ballots: Ballots, weights: Floats, sums: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return (sums.T / ballots.total(weights)).T


def mean(ballots: Ballots, weights: Floats, targets: Floats) -> Floats:
    """Return the weighted mean."""
    if targets.ndim == 1:
        return _average(ballots, weights, ballots.total(weights * targets.take(ballots.indices)))
    offsets, shape = np.append(0, ballots.counts.cumsum()), (len(ballots.counts), len(targets))
    graph = scipy.sparse.csr_array((weights, ballots.indices, offsets), shape)
    return _average(ballots, weights, graph @ targets)


def median(ballots: Ballots, weights: Floats, targets: Floats) -> Floats:
    """Return the weighted median: midway between two values if exactly half the weight is below."""
    if targets.ndim > 1:
        return np.column_stack([median(ballots, weights, output) for output in targets.T])
    values, medians = targets[ballots.indices], np.full(len(ballots.counts), np.nan)
    for queries, places in ballots.groups():
        places = np.take_along_axis(places, values[places].argsort(axis=1, kind="stable"), axis=1)
        below = weights[places].cumsum(axis=1)
        half, rows = below[:, -1:] / 2, np.arange(len(queries))
        rounding = half * places.shape[1] * np.finfo(float).eps
        low = values[places[rows, (below >= half - rounding).argmax(axis=1)]]
        high = values[places[rows, (below > half + rounding).argmax(axis=1)]]
        medians[queries] = np.where(half[:, 0] > 0, (low + high) / 2, np.nan)
    return medians


def spread(ballots: Ballots, weights: Floats, targets: Floats) -> Floats:
    """Return the weighted standard deviation about the weighted mean."""
    if targets.ndim > 1:
        return np.column_stack([spread(ballots, weights, output) for output in targets.T])
    gaps = targets[ballots.indices] - mean(ballots, weights, targets)[ballots.owners]
    return np.sqrt(_average(ballots, weights, ballots.total(weights * gaps * gaps)))


AGGREGATES = {"mean": mean, "median": median}
