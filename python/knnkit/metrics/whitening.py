"""What standardised Euclidean and Mahalanobis distances learn from the rows.

Nothing here calls BLAS or LAPACK, whose rounding differs between CPUs and would reorder tied rows.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import _knnkit
from .._arrays import Array, Flags, Floats
from .._input import Matrix, dense, row_blocks
from .constants import REBUILD, check_constants
from .description import Refusal
from .product import gram, matmul
from .routes import per_column

# Values in a block: few enough for its temporaries to stay in the cache.
_BLOCK_VALUES = 1 << 17
# Rows in a block whose products are summed: more hide the cost of adding up the blocks' matrices.
_GRAM_ROWS = 512
# Rows whose values show how finely each column was rounded.
_SAMPLE_ROWS = 256
# Rows whose median is subtracted before whitening. Any centre near the data keeps the precision.
_CENTRE_ROWS = 101
# In standard deviations, the largest error that is put down to rounding, however coarse the type.
_MOST_NOISE = 0.03
# A *flat* direction is one without variance. An added row may always stray this many standard
# deviations along it.
_LEAST_SLACK = 1e-4
_EPSILON = float(np.finfo(np.float64).eps)


class _Moments(NamedTuple):
    """Each column's mean and sample standard deviation. The deviation of a constant counts as 1."""

    first: Floats  # the first row
    offset: Floats  # from the first row to the mean
    spread: Floats
    constants: Floats  # NaN for a column that varies

    @classmethod
    def of(cls, X: Matrix) -> "_Moments":
        first, count = dense(X[:1])[0], X.shape[0]

        def shifted() -> Iterator[Floats]:  # a constant column is then exactly zero
            return (block - first for _, block in row_blocks(X, _BLOCK_VALUES))

        largest = np.max([abs(block).max(axis=0) for block in shifted()], axis=0)
        unit = np.where(largest == 0, 1, largest)  # in which squares cannot overflow
        mean = sum((block / unit).sum(axis=0) for block in shifted()) / count
        squares = sum(np.square(block / unit - mean).sum(axis=0) for block in shifted())
        spread = np.where(largest == 0, 1, unit * np.sqrt(squares / max(count - 1, 1)))
        return cls(first, mean * unit, spread, np.where(largest == 0, first, np.nan))

    def correlations(self, X: Matrix) -> Floats:
        """Return the correlation matrix, with zeros for constant columns."""
        total = np.zeros((X.shape[1], X.shape[1]))
        for _, block in row_blocks(X, max(_BLOCK_VALUES, _GRAM_ROWS * X.shape[1])):
            total += gram(((block - self.first - self.offset) / self.spread).T)
        return total / max(X.shape[0] - 1, 1)


def fit_seuclidean(X: Matrix, V: ArrayLike | None = None) -> dict[str, Floats]:
    """Find each column's standard deviation."""
    if V is None:
        moments = _Moments.of(X)
        return {"spread": moments.spread, "constants": moments.constants}
    spread = np.sqrt(per_column(V, "V", X.shape[1]))
    if not spread.all():
        raise ValueError(f"V is 0 for column {spread.argmin()}; a variance must be above 0")
    return {"spread": spread}


class _Factors(NamedTuple):
    """A Cholesky factorisation, as rows for uncorrelated directions: as many as columns."""

    directions: Floats  # combinations of the columns
    covariances: Floats  # of each direction with each column
    variances: Floats
    floors: Floats  # the variance that rounding alone would give

    @classmethod
    def of(
        cls, matrix: Floats, noise: Floats | float = 0, shared: Floats | float = 0
    ) -> "_Factors":
        """Factorise. `noise` is each column's variance from rounding; `shared`, a common error."""
        dim = len(matrix)
        arithmetic = dim * _EPSILON * max(abs(matrix).sum(axis=0).max(), 1)
        found = _knnkit.cholesky(matrix, np.full(dim, arithmetic) + noise, np.zeros(dim) + shared)
        return cls(found[0].reshape(dim, dim), found[1].reshape(dim, dim), found[2], found[3])

    @property
    def flat(self) -> Flags:
        """Which directions have no variance to speak of."""
        return self.variances <= self.floors

    def root(self) -> Floats:
        """Return R such that ``R.T @ R`` is the matrix."""
        return self._normalised(self.covariances)

    def inverse_root(self) -> Floats:
        """Return R such that ``R.T @ R`` is the matrix's pseudo-inverse."""
        rows = self._normalised(self.directions)
        if self.flat.all() or not self.flat.any():
            return rows
        # Project out the flat directions, so that the order of the columns does not matter.
        span = self.covariances[~self.flat] / self.variances[~self.flat, None]
        basis = matmul(_Factors.of(gram(span)).inverse_root(), span)
        return matmul(matmul(rows, basis.T), basis)

    def _normalised(self, rows: Floats) -> Floats:
        if self.flat.all():
            return np.zeros((1, len(rows)))
        return rows[~self.flat] / np.sqrt(self.variances[~self.flat, None])


def fit_mahalanobis(
    X: Matrix, source_dtype: DTypeLike, VI: ArrayLike | None = None, V: ArrayLike | None = None
) -> dict[str, Floats]:
    """Find the matrix that whitens the rows. Directions without variance are ignored."""
    centre = np.median(dense(X[:_CENTRE_ROWS]), axis=0)
    if VI is not None:
        matrix, spread, noise = _standardised(VI, X.shape[1])
        factors = _checked(matrix, _Factors.of(matrix, noise))
        return {"centre": centre, "whitening": (factors.root() * spread).T}
    if V is not None:
        matrix, spread, noise = _standardised(V, X.shape[1])
        independent, shared = _rounding(X, source_dtype, spread)
        factors = _checked(matrix, _Factors.of(matrix, noise + independent, shared))
        return {"centre": centre, "whitening": (factors.inverse_root() / spread).T}
    moments = _Moments.of(X)
    factors = _Factors.of(moments.correlations(X), *_rounding(X, source_dtype, moments.spread))
    learned = {"centre": centre, "whitening": (factors.inverse_root() / moments.spread).T}
    if not factors.flat.any():
        return learned
    slack = np.maximum(10 * np.sqrt(factors.floors[factors.flat]), _LEAST_SLACK)
    return learned | {
        "constants": moments.constants,
        "mean": moments.first + moments.offset,
        "spread": moments.spread,
        "flat": (factors.directions[factors.flat] / slack[:, None]).T,
    }


def _standardised(given: ArrayLike, dim: int) -> tuple[Floats, Floats, float]:
    """Return a user's matrix with a unit diagonal, the root of its diagonal, and its rounding.

    The unit diagonal keeps the columns' units from deciding what counts as no variance.
    """
    matrix = np.atleast_2d(np.array(given, np.float64, order="C"))
    if matrix.shape != (dim, dim) or not np.isfinite(matrix).all():
        raise ValueError(f"V or VI must be a finite {dim} x {dim} matrix, not {matrix.shape}")
    spread = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    noise = _epsilons(matrix.reshape(-1, 1), np.asarray(given).dtype)[0] * (4 + math.sqrt(dim))
    return (matrix + matrix.T) / 2 / spread / spread[:, None], spread, noise


def _checked(matrix: Floats, factors: _Factors) -> _Factors:
    """Refuse a matrix of which more is left in the flat directions than rounding explains."""
    if factors.flat.any():
        flat = factors.directions[factors.flat]
        limits = np.sqrt(4 * factors.floors[factors.flat] + 1e-8 * np.square(flat).sum(axis=1))
        if not (abs(matmul(matmul(flat, matrix), flat.T)) <= limits * limits[:, None]).all():
            raise ValueError("V or VI must be positive semi-definite, as a covariance matrix is")
    return factors


def _epsilons(values: Floats, source_dtype: DTypeLike) -> Floats:
    """Return the relative precision of each column: its type's, or float32's if it fits in that.

    The latter finds float32 columns that a frame's other columns have widened.
    """
    given: np.dtype[Any] = np.dtype(source_dtype)
    with np.errstate(over="ignore"):
        is_narrow = (values.astype(np.float32) == values).all(axis=0)
    epsilons = np.where(is_narrow, float(np.finfo(np.float32).eps), _EPSILON)
    epsilons = np.maximum(epsilons, float(np.finfo(given).eps) if given.kind == "f" else 0)
    is_exact = (values == np.rint(values)).all(axis=0) & (abs(values).max(axis=0) * epsilons <= 2)
    return np.where(is_exact | (given.kind in "biu"), 0, epsilons)


def _rounding(X: Matrix, source_dtype: DTypeLike, spread: Floats) -> tuple[Floats, Floats]:
    """Return the rows' rounding errors in standard deviations, as `_Factors.of` takes them.

    The shared error is that of a factor for the whole row, as when rows were divided by their sums.
    """
    sample: Array = dense(X[:: X.shape[0] // _SAMPLE_ROWS + 1])
    errors = np.clip(
        2 * _epsilons(sample, source_dtype) * sample / spread, -_MOST_NOISE, _MOST_NOISE
    )
    return np.square(errors).mean(axis=0), errors.mean(axis=0)


def check_flat(
    rows: Matrix,
    constants: Floats | None = None,
    mean: Floats | None = None,
    spread: Floats | None = None,
    flat: Floats | None = None,
) -> Refusal:
    """Refuse a row that varies in a direction in which the first rows did not."""
    if flat is None or mean is None or spread is None:
        return None
    if refusal := check_constants(rows, constants):
        return refusal
    for start, block in row_blocks(rows, _BLOCK_VALUES):
        scores = (block - mean) / spread
        strays = abs(matmul(scores, flat)).max(axis=1) > abs(scores).max(axis=1, initial=1)
        if strays.any():
            return start + int(strays.argmax()), (
                f"it varies in a direction in which the rows that the metric learned from did not, "
                f"so that would be ignored; {REBUILD}, or pass V or VI"
            )
    return None


def whiten(rows: Matrix, centre: Floats, whitening: Floats) -> Floats:
    """Return rows whose Euclidean distances are the Mahalanobis distances."""
    return matmul(dense(rows) - centre, whitening)
