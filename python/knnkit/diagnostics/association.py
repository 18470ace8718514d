"""Tests of whether each column goes with a target. Most return a p-value for every column.

Columns and targets have mean 0 and variance 1. A p-value allows for the comparisons behind it.
"""

import numpy as np
from scipy import special

from .._arrays import Floats, Ints
from ..index import Index
from .target import standardised

# Neighbours of each row: more give steadier averages, and blur finer patterns.
_NEIGHBORS = 10
# Multiplications that testing every pair of columns may take.
_PAIR_WORK = 2e9


def _p_value(z: Floats, comparisons: int) -> Floats:
    p: Floats = np.minimum(2 * special.ndtr(-abs(z)) * comparisons, 1)
    return p


def correlation(columns: Floats, targets: Floats) -> Floats:
    """Test for a straight-line trend with any of the targets."""
    largest = abs(columns.T @ targets).max(axis=1, initial=0)
    return _p_value(largest / np.sqrt(len(columns)), max(targets.shape[1], 1))


def joint_trend(columns: Floats, targets: Floats) -> float:
    """Test for straight-line trends in a group of columns, and return one p-value for them all."""
    basis = np.linalg.qr(columns[:, : len(columns) // 2]).Q
    explained = min(((basis.T @ targets) ** 2).sum(axis=0).max() / len(columns), 1)
    p = special.betaincc(basis.shape[1] / 2, (len(columns) - basis.shape[1] - 1) / 2, explained)
    return float(p * targets.shape[1])


def binned_means(ranks: Floats, targets: Floats) -> Floats:
    """Test whether a target's mean differs between ranges of a column, whatever the shape."""
    count, p = len(ranks), np.ones(ranks.shape[1])
    for at, column in enumerate(ranks.T):
        distinct, bins = np.unique(column, return_inverse=True)
        if len(distinct) > count / 10:
            # Ranks of variance 1 are spread evenly between minus and plus the root of 3.
            edges = np.linspace(-(3**0.5), 3**0.5, int(np.sqrt(count) / 2) + 1)[1:-1]
            bins = np.unique(edges.searchsorted(column), return_inverse=True)[1]
        sizes = np.bincount(bins)
        explained = max((np.bincount(bins, y) ** 2 / sizes).sum() for y in targets.T)
        p[at] = special.chdtrc(max(len(sizes) - 1, 1), explained) * targets.shape[1]
    return p


def linear(columns: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Test each column's part in a linear fit of them all. Also return what the fit leaves."""
    count, dim = columns.shape
    if count < dim + 10 or count * dim * dim > _PAIR_WORK:
        return np.ones(dim), targets
    inverse = np.linalg.pinv(columns.T @ columns, 1e-12, hermitian=True)
    slopes = inverse @ (columns.T @ targets)
    left, freedom = targets - columns @ slopes, count - dim - 1
    # The floor keeps rounding from passing for signal when the fit is perfect.
    noise = np.maximum((left**2).sum(axis=0) / freedom, 1e-10)
    t = (abs(slopes) / np.sqrt(np.outer(inverse.diagonal().clip(1e-12), noise))).max(axis=1)
    return 2 * special.stdtr(freedom, -t) * targets.shape[1], standardised(left * (noise > 1e-10))


def interactions(ranks: Floats, targets: Floats) -> Floats:
    """Test the product of a column with each other one, which finds an exclusive or."""
    (count, dim), squares = ranks.shape, ranks**2
    largest = np.zeros(dim)
    for target in targets.T[: int(_PAIR_WORK / (count * dim * dim))]:
        sums, variances = (ranks.T * target) @ ranks, (squares.T * target**2) @ squares
        largest = np.maximum(largest, (abs(sums) / np.sqrt(variances + 1e-9)).max(axis=1))
    return _p_value(largest, dim * targets.shape[1])


def neighbor_differences(ranks: Floats, targets: Floats) -> Floats:
    """Test whether neighbours that differ more in a column also differ more in their targets.

    This finds patterns that take three columns or more, or that repeat like a chessboard.
    """
    sums = np.zeros(ranks.shape)
    near = neighbors(ranks).T
    apart = np.array([((targets - targets[rows]) ** 2).sum(axis=1) for rows in near])
    for rows, excess in zip(near, apart - apart.mean(axis=0), strict=True):
        sums += abs(ranks - ranks[rows]) * excess[:, None]
    # Most pairs are counted from both ends, which doubles the variance.
    z = sums.sum(axis=0) / np.sqrt(2 * (sums**2).sum(axis=0) + 1e-9)
    return _p_value(z.clip(0), 1)


def neighbors(columns: Floats) -> Ints:
    """Return the nearest other rows of each row."""
    return Index(columns).search(None, _NEIGHBORS).indices
