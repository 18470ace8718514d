"""Matrix products that have the same bits on every CPU."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _knnkit
from .._arrays import Floats
from .._threads import threads


def matmul(rows: ArrayLike, matrix: ArrayLike) -> NDArray[np.float64]:
    """Return ``rows @ matrix``, with the same bits for a row in any batch and on any CPU.

    NumPy's product goes through BLAS, whose rounding depends on both. In a transform, that would
    put a row at a small distance from itself.

    Parameters
    ----------
    rows : array_like, shape (n, dim)
        The rows to multiply.
    matrix : array_like, shape (dim, m) or (dim,)
        What to multiply them by.

    Returns
    -------
    ndarray of float64, shape (n, m) or (n,)

    Examples
    --------
    >>> import knnkit
    >>> knnkit.matmul([[1, 2]], [[1, 0], [1, 3]]).tolist()
    [[3.0, 6.0]]
    """
    left, right = np.require(rows, np.float64, ("C", "A")), np.asarray(matrix, np.float64)
    if left.ndim != 2 or right.ndim not in (1, 2) or left.shape[1] != len(right):
        raise ValueError(f"cannot multiply rows of shape {left.shape} by shape {right.shape}")
    columns = np.negative(right.reshape(len(right), -1).T, order="C")
    return _negated_products(left, columns).reshape(len(left), *right.shape[1:])


def gram(rows: Floats) -> Floats:
    """Return ``rows @ rows.T``."""
    rows = np.ascontiguousarray(rows)
    return -_negated_products(rows, rows)


def _negated_products(left: Floats, right: Floats) -> Floats:
    """Return ``-left @ right.T``, which holds the distances under the inner product."""
    routine = _knnkit.Routine.native("matmul", "inner_product", left.shape[1])
    return _knnkit.pairwise(routine, left, right, threads())
