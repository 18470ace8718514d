"""What standardised Euclidean and Mahalanobis distances learn from the rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._input import dense
from .product import matmul
from .routes import per_column

# Values in a block: bounds the temporaries, and the wait for Ctrl-C.
_BLOCK_VALUES = 1 << 20


def _shifted(X: Any) -> Iterator[Any]:
    """Yield blocks of the rows less the first, in which a constant column is exactly zero."""
    step, first = max(_BLOCK_VALUES // X.shape[1], 1), dense(X[:1])
    for start in range(0, X.shape[0], step):
        yield dense(X[start : start + step]) - first


def _centred(X: Any, unit: Any) -> Iterator[Any]:
    """Yield blocks of the rows less their mean, in these units."""
    mean = sum((block / unit).sum(axis=0) for block in _shifted(X)) / X.shape[0]
    return (block / unit - mean for block in _shifted(X))


def _spread(X: Any) -> Any:
    """Return each column's sample standard deviation, or 1 if it is constant."""
    largest = np.max([abs(block).max(axis=0) for block in _shifted(X)], axis=0)
    unit = np.where(largest == 0, 1, largest)  # in which squares cannot overflow
    squares = sum((block * block).sum(axis=0) for block in _centred(X, unit))
    return np.where(largest == 0, 1, unit * np.sqrt(squares / max(X.shape[0] - 1, 1)))


def fit_seuclidean(X: Any, V: Any = None) -> dict[str, Any]:
    """Find each column's standard deviation."""
    spread = _spread(X) if V is None else np.sqrt(per_column(V, "V", X.shape[1]))
    if not spread.all():
        raise ValueError(f"V is 0 for column {spread.argmin()}; a variance must be above 0")
    return {"spread": spread}


def fit_mahalanobis(X: Any, VI: Any = None, V: Any = None) -> dict[str, Any]:
    """Find the matrix that whitens the rows. Directions without variance are ignored."""
    dim = X.shape[1]
    if VI is None and V is None:
        spread = _spread(X)
        matrix = sum(block.T @ block for block in _centred(X, spread)) / max(X.shape[0] - 1, 1)
    else:
        matrix = np.atleast_2d(np.array(V if VI is None else VI, np.float64))
        if matrix.shape != (dim, dim) or not np.isfinite(matrix).all():
            raise ValueError(f"V or VI must be a finite {dim} x {dim} matrix, not {matrix.shape}")
        # A unit diagonal keeps the columns' units from deciding what counts as no variance.
        spread = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
        matrix = (matrix + matrix.T) / 2 / np.outer(spread, spread)
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -1e-8 * max(values[-1], 1):
        raise ValueError("V or VI must be positive semi-definite, as a covariance matrix is")
    real = values > dim * np.finfo(float).eps * values[-1]
    power = -1 if VI is None else 1
    roots = np.sqrt(np.where(real, values, 1)) ** power * real
    centre = np.median(dense(X[:101]), axis=0)
    return {"centre": centre, "whitening": spread[:, None] ** power * vectors * roots}


def whiten(rows: Any, centre: Any, whitening: Any) -> Any:
    """Return rows whose Euclidean distances are the Mahalanobis distances."""
    return matmul(dense(rows) - centre, whitening)
