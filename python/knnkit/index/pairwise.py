"""The whole matrix of distances."""

from collections.abc import Mapping
from typing import Any

from .. import _knnkit, plugins
from .._arrays import Floats
from .._input import Rows, Table
from .._threads import limited, threads
from ..metrics import Choice, learn


def pairwise_distances(
    A: Any,
    B: Any = None,
    metric: Any = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Floats:
    """Return the distance from every row of `A` to every row of `B`.

    These are, bit for bit, the distances that ``Index(B).search(A)`` reports. So a metric that
    learns from data learns from `B`.

    Parameters
    ----------
    A : array_like
        Queries, in any form that `Index` takes.
    B : array_like, optional
        The rows to measure them against; by default `A`.
    metric, metric_params, n_jobs
        As for `Index`.

    Returns
    -------
    ndarray of float64, shape (len(A), len(B))

    Examples
    --------
    >>> import knnkit
    >>> knnkit.pairwise_distances([[0, 0]], [[3, 4], [1, 0]]).tolist()
    [[5.0, 1.0]]
    """
    choice = Choice.of(metric, metric_params, plugins.find_metric)
    table = (choice.accepts.table(A, "A") if B is None else choice.accepts.table(B, "B")).filled()
    with limited(n_jobs):
        return distance_matrix(choice, table if B is None else A, table)


def distance_matrix(choice: Choice, A: object, table: Table) -> Floats:
    """Return the distances from the rows of `A` to those of a table, which `A` may be."""
    schema, rows, fitted = learn(choice, table, to_store=False)
    points, cores = fitted.points(rows), threads()
    if A is table:  # its points are made once
        return _knnkit.pairwise(fitted.routine, points, points, cores)
    queries = schema.table(A, "A")

    def convert(start: int, stop: int) -> Rows:
        return fitted.queries(schema, queries.part(start, stop))

    count, step = queries.shape[0], fitted.step(schema, queries)
    converted = convert(0, count) if count <= step else (count, step, convert)
    return _knnkit.pairwise(fitted.routine, converted, points, cores)
