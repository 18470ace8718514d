"""From weighted neighbours to a number: NaN for a query whose neighbours weigh nothing.

`values` holds each neighbour's target.
"""

import numpy as np

from ..ties import Floats
from .ballots import Ballots


def mean(ballots: Ballots, weights: Floats, values: Floats) -> Floats:
    """Return the weighted mean."""
    with np.errstate(invalid="ignore"):
        return ballots.total(weights * values) / ballots.total(weights)


def median(ballots: Ballots, weights: Floats, values: Floats) -> Floats:
    """Return the weighted median: midway between two values if exactly half the weight is below."""
    medians = np.full(len(ballots.counts), np.nan)
    for queries, places in ballots.groups():
        places = np.take_along_axis(places, values[places].argsort(axis=1, kind="stable"), axis=1)
        below = weights[places].cumsum(axis=1)
        half, rows = below[:, -1:] / 2, np.arange(len(queries))
        rounding = half * places.shape[1] * np.finfo(float).eps
        low = values[places[rows, (below >= half - rounding).argmax(axis=1)]]
        high = values[places[rows, (below > half + rounding).argmax(axis=1)]]
        medians[queries] = np.where(half[:, 0] > 0, (low + high) / 2, np.nan)
    return medians


def spread(ballots: Ballots, weights: Floats, values: Floats) -> Floats:
    """Return the weighted standard deviation about the weighted mean."""
    gaps = values - mean(ballots, weights, values)[ballots.owners]
    return np.sqrt(mean(ballots, weights, gaps * gaps))


AGGREGATES = {"mean": mean, "median": median}
