"""scikit-learn's functions for the neighbour graph of some rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .base import NeighborsBase
from .queries import Queries
from .unsupervised import NearestNeighbors


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: Mapping[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Return the graph that links each row to its k nearest rows.

    Parameters
    ----------
    X : array_like or fitted estimator
        The rows. An estimator of knnkit's must have the metric that is given here.
    n_neighbors : int
        The links from each row.
    mode : {"connectivity", "distance"}
        Whether an entry is 1 or the distance.
    metric, p, metric_params
        As for `NearestNeighbors`.
    include_self : bool or "auto"
        Whether a row may be its own neighbour. ``"auto"`` means so for ``"connectivity"``.
    n_jobs : int, optional
        Threads; by default every core.

    Returns
    -------
    sparse matrix of shape (rows, rows)
        In CSR format, with each row's entries in order of distance.

    Examples
    --------
    >>> import knnkit
    >>> knnkit.kneighbors_graph([[0], [1], [5]], 1).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    model = _fitted(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    return model.kneighbors_graph(_queries(model, include_self, mode), n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: Mapping[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Return the graph that links each row to the rows within a radius.

    Parameters
    ----------
    X : array_like or fitted estimator
        As for `kneighbors_graph`.
    radius : float
        The greatest distance of a link.
    mode, metric, p, metric_params, include_self, n_jobs
        As for `kneighbors_graph`.

    Returns
    -------
    sparse matrix of shape (rows, rows)
        In CSR format, with each row's entries in order of distance.

    Examples
    --------
    >>> import knnkit
    >>> knnkit.radius_neighbors_graph([[0], [1], [5]], 1).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    model = _fitted(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    return model.radius_neighbors_graph(_queries(model, include_self, mode), radius, mode)


def _fitted(X: object, n_jobs: int | None, **metric: Any) -> Any:
    if not isinstance(X, NeighborsBase):
        return NearestNeighbors(n_jobs=n_jobs, **metric).fit(X)
    for name, given in metric.items():
        if given is not getattr(X, name) and given != getattr(X, name):
            raise ValueError(
                f"Got {given!r} for {name}, while the estimator has {getattr(X, name)!r}"
            )
    return X


def _queries(model: NeighborsBase, include_self: bool | str, mode: str) -> Queries:
    if not isinstance(include_self, bool | np.bool_) and include_self != "auto":
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}")
    queries = model._queries(None)
    is_included = mode == "connectivity" if include_self == "auto" else include_self
    return queries.with_themselves() if is_included else queries
