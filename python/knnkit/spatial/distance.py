"""SciPy's distance matrices, under any of knnkit's metrics."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import _knnkit, plugins
from .._arrays import Array, Floats
from .._input import Schema, Table, dense
from .._threads import threads
from ..index.pairwise import distance_matrix
from ..metrics import Choice, Metric, learn, matmul
from ..metrics.routes import per_column


def cdist(
    XA: Any, XB: Any, metric: Any = "euclidean", *, out: Floats | None = None, **kwargs: Any
) -> Floats:
    """Return the distance from each row of one table to each row of another.

    It has the interface of `scipy.spatial.distance.cdist`.

    Parameters
    ----------
    XA, XB : array_like
        Rows, in any form that `Index` takes.
    metric : str, Metric or callable
        A name of SciPy's or of knnkit's, a description, or a function of two rows as given.
    out : ndarray of float64, optional
        A C-contiguous array to hold the result.
    **kwargs
        The metric's parameters, such as ``p``, ``w``, ``V`` and ``VI``. The last two are by default
        estimated from both tables. Any other metric that learns does so from ``XB``.

    Returns
    -------
    ndarray of float64, shape (len(XA), len(XB))

    Examples
    --------
    >>> from knnkit.spatial import cdist
    >>> cdist([[0, 0]], [[3, 4], [1, 0]], "minkowski", p=1)
    array([[7., 1.]])
    """
    choice = _choice(metric, kwargs)
    if choice is None:
        A, B = _as_given(XA, "XA"), _as_given(XB, "XB")
        _check_widths(A.shape, B.shape)
        _check_out(out, shape := (len(A), len(B)))
        return _into(out, _called(metric, itertools.product(A, B), kwargs, shape))
    first, second = choice.accepts.table(XA, "XA"), choice.accepts.table(XB, "XB")
    shape = (first.shape[0], second.shape[0])
    if not first.from_strings:
        _check_widths(first.shape, second.shape)
    _check_out(out, shape)
    if 0 in shape:
        return _into(out, np.empty(shape))
    # As in SciPy, columns match by position whatever their names, unless the names say otherwise.
    if set(first.names or ()) != set(second.names or ()) and not choice.accepts.column_order:
        first = dataclasses.replace(first, names=None)
    choice = _pooled(_for_values(choice, first, second), first, second)
    return _into(out, distance_matrix(choice, first, second))


def pdist(X: Any, metric: Any = "euclidean", *, out: Floats | None = None, **kwargs: Any) -> Floats:
    """Return the distance between each pair of rows, in condensed form.

    It has the interface of `scipy.spatial.distance.pdist`.

    Parameters
    ----------
    X : array_like
        Rows, in any form that `Index` takes.
    metric, out, **kwargs
        As for `cdist`.

    Returns
    -------
    ndarray of float64, shape (n * (n - 1) / 2,)
        The distances from row 0 to the rows after it, then from row 1, and so on.

    Examples
    --------
    >>> from knnkit.spatial import pdist
    >>> pdist([[0, 0], [3, 4], [0, 1]], "cityblock")
    array([7., 1., 6.])
    """
    choice = _choice(metric, kwargs)
    if choice is None:
        given = _as_given(X, "X")
        _check_out(out, shape := (math.comb(len(given), 2),))
        return _into(out, _called(metric, itertools.combinations(given, 2), kwargs, shape))
    table = choice.accepts.table(X, "X")
    _check_out(out, (math.comb(table.shape[0], 2),))
    if table.shape[0] < 2:
        return _into(out, np.empty(0))
    _check_observations(choice, *table.shape)
    _, rows, fitted = learn(_for_values(choice, table), table, to_store=False)
    return _into(out, _knnkit.condensed(fitted.routine, fitted.points(rows), threads()))


def _choice(metric: Any, kwargs: dict[str, Any]) -> Choice | None:
    """Return the metric with its parameters, or None for a function to call on each pair."""
    is_scipys = getattr(metric, "__module__", None) == "scipy.spatial.distance"
    if is_scipys and kwargs.keys() <= {"p", "w", "V", "VI"}:
        metric = metric.__name__
    if isinstance(metric, str):
        try:
            metric = plugins.find_metric(metric)
        except ValueError:  # SciPy ignores case, and has a second name for its reference versions
            metric = plugins.find_metric(metric.lower().removeprefix("test_"))
    elif not isinstance(metric, Metric):
        if callable(metric):
            return None
        raise TypeError(f"metric must be a name, a Metric or a function, not {metric!r}")
    params = {name: value for name, value in kwargs.items() if value is not None}
    try:
        return Choice.of(metric, params, plugins.find_metric)
    except ValueError as error:  # here the parameters are keyword arguments
        raise TypeError(str(error)) from None


def _dice(a: Any, b: Any, w: Any = None) -> Any:
    w = 1 if w is None else per_column(w, "w", len(a))
    total = (w * (a + b)).sum()
    return np.where(total == 0, 0, (total - 2 * (w * a * b).sum()) / total)


_DICE_OF_NUMBERS = Metric.from_formula("dice", _dice)


def _for_values(choice: Choice, *tables: Table) -> Choice:
    """Follow SciPy in that ``"dice"``, alone of the boolean metrics, multiplies other numbers."""
    if choice.metric.name != "dice":
        return choice
    arrays = (table.values for table in tables if isinstance(table.values, np.ndarray))
    if any(((own != 0) & (own != 1)).any() for own in arrays):
        return Choice.of(_DICE_OF_NUMBERS, choice.params, plugins.find_metric)
    return choice


def _check_observations(choice: Choice, count: int, dim: int) -> None:
    if choice.metric.name == "mahalanobis" and not choice.params and count <= dim:
        raise ValueError(
            f"{count} rows are too few to estimate the covariance of {dim} columns; pass VI, or at "
            f"least {dim + 1} rows"
        )


def _pooled(choice: Choice, first: Table, second: Table) -> Choice:
    """Return the choice with the variances that SciPy would estimate from both tables."""
    if choice.metric.name not in ("seuclidean", "mahalanobis") or choice.params:
        return choice
    schema = Schema.of(second, choice.accepts)
    rows = np.vstack([dense(schema.rows(own)) for own in (first, second)], dtype=np.float64)
    _check_observations(choice, *rows.shape)
    rows -= rows[0].copy()  # so that a constant column has a variance of exactly 0
    if choice.metric.name == "seuclidean":
        variances = rows.var(axis=0, ddof=1)
        pooled = np.where(variances == 0, 1, variances)
    else:
        rows -= rows.mean(axis=0)
        pooled = matmul(rows.T, rows) / (len(rows) - 1)
    return Choice.of(choice.metric, {"V": pooled}, plugins.find_metric)


def _as_given(X: Any, what: str) -> Array:
    if (rows := np.asarray(X)).ndim != 2:
        raise ValueError(f"{what} must be a 2-dimensional array, but has shape {rows.shape}")
    return rows


def _check_widths(first: tuple[int, ...], second: tuple[int, ...]) -> None:
    if first[1] != second[1]:
        raise ValueError(
            f"XA and XB must have the same number of columns, not {first[1]} and {second[1]}"
        )


def _check_out(out: Floats | None, shape: tuple[int, ...]) -> None:
    if out is None:
        return
    if out.shape != shape or out.dtype != np.float64 or not out.flags.c_contiguous:
        raise ValueError(f"out must be a C-contiguous array of float64 with shape {shape}")


def _into(out: Floats | None, distances: Floats) -> Floats:
    if out is None:
        return distances
    out[...] = distances
    return out


def _called(
    function: Callable[..., float],
    pairs: Iterable[tuple[Array, Array]],
    kwargs: dict[str, Any],
    shape: tuple[int, ...],
) -> Floats:
    distances = np.empty(math.prod(shape))
    for at, (a, b) in enumerate(pairs):
        distances[at] = function(a, b, **kwargs)
    return distances.reshape(shape)
