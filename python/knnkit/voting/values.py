"""From weighted neighbours to numbers: NaN for a query whose neighbours weigh nothing.

`targets` has an entry for each training row, or a column for each output, and may then be sparse.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from .._arrays import Floats
from .._input import Matrix, dense, is_sparse
from .ballots import Ballots

Statistic = Callable[[Ballots, Floats, Matrix], Floats]

# A mean of less than this may have lost digits to underflow.
_SMALLEST = 1e-150
# Targets within this many powers of two of 1 can be weighted and summed as they are.
_SAFE_EXPONENT = 400
# Targets that are gathered at once, where there are several outputs.
_GATHERED = 1 << 20


def _per_output(
    statistic: Callable[[Ballots, Floats, Floats], Floats],
    ballots: Ballots,
    weights: Floats,
    targets: Matrix,
) -> Floats:
    """Apply a function of each neighbour's value to each output."""
    if targets.ndim == 1:
        return statistic(ballots, weights, targets.take(ballots.indices))
    step, results = _GATHERED // (len(weights) + 1) + 1, []
    for start in range(0, targets.shape[1], step):
        outputs = dense(targets[:, start : start + step][ballots.indices]).T
        results += [statistic(ballots, weights, values) for values in outputs]
    return np.column_stack(results)


def _average(ballots: Ballots, weights: Floats, values: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):
        return ballots.total(weights * values) / ballots.total(weights)


def _near_one(ballots: Ballots, weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Divide each query's values by a power of two, which is exact, so that none is beyond 2."""
    values = np.where(weights > 0, values, 0)
    units = np.ldexp(0.5, np.frexp(ballots.largest(abs(values)))[1])
    with np.errstate(under="ignore"):
        return values / units[ballots.owners], units


def _careful_mean(ballots: Ballots, weights: Floats, values: Floats) -> Floats:
    values, units = _near_one(ballots, weights, values)
    below_two = np.nextafter(2, 0)  # rounding must not carry the largest float to infinity
    means: Floats = _average(ballots, weights, values).clip(-below_two, below_two)
    return means * units


def mean(ballots: Ballots, weights: Floats, targets: Matrix) -> Floats:
    """Return the weighted mean."""
    if targets.ndim == 1:
        means = _average(ballots, weights, targets.take(ballots.indices))
    else:
        offsets = np.append(0, ballots.counts.cumsum())
        shape = (len(ballots.counts), targets.shape[0])
        sums = dense(scipy.sparse.csr_array((weights, ballots.indices, offsets), shape) @ targets)
        with np.errstate(invalid="ignore", over="ignore", under="ignore"):
            means = sums / ballots.total(weights)[:, None]
    sizes = abs(means).ravel()
    if sizes[sizes.argmin()] >= _SMALLEST and sizes[sizes.argmax()] < np.inf:
        return means
    # Some mean is tiny or not finite. Unless the targets are extreme, it is a true zero, or the NaN
    # of a query without neighbours.
    used = targets[ballots.indices] if targets.shape[0] > len(weights) else targets
    exponents = np.frexp(used.data if is_sparse(used) else used)[1]
    if abs(exponents).max(initial=0) < _SAFE_EXPONENT:
        return means
    return _per_output(_careful_mean, ballots, weights, targets)


def _median(ballots: Ballots, weights: Floats, values: Floats) -> Floats:
    medians = np.full(len(ballots.counts), np.nan)
    for queries, places in ballots.groups():
        places = np.take_along_axis(places, values[places].argsort(axis=1, kind="stable"), axis=1)
        below = weights[places].cumsum(axis=1)
        half, rows = below[:, -1:] / 2, np.arange(len(queries))
        rounding = half * places.shape[1] * np.finfo(float).eps
        low = values[places[rows, (below >= half - rounding).argmax(axis=1)]]
        high = values[places[rows, (below > half + rounding).argmax(axis=1)]]
        with np.errstate(over="ignore", under="ignore"):
            middle = np.where(np.isinf(low + high), low / 2 + high / 2, (low + high) / 2)
        medians[queries] = np.where(half[:, 0] > 0, middle, np.nan)
    return medians


def median(ballots: Ballots, weights: Floats, targets: Matrix) -> Floats:
    """Return the weighted median: midway between two values if exactly half the weight is below."""
    return _per_output(_median, ballots, weights, targets)


def _spread(ballots: Ballots, weights: Floats, values: Floats) -> Floats:
    values, units = _near_one(ballots, weights, values)
    gaps = values - _average(ballots, weights, values)[ballots.owners]
    with np.errstate(invalid="ignore", under="ignore"):
        return np.sqrt(ballots.total(weights * gaps * gaps) / ballots.total(weights)) * units


def spread(ballots: Ballots, weights: Floats, targets: Matrix) -> Floats:
    """Return the weighted standard deviation about the weighted mean."""
    return _per_output(_spread, ballots, weights, targets)


AGGREGATES: dict[str, Statistic] = {"mean": mean, "median": median}
