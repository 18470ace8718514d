"""One query and its neighbours."""

import warnings
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from .. import _knnkit
from .._arrays import Array, Floats
from .._input import Table, is_sparse
from .._threads import threads
from ..estimators.base import NeighborsBase
from ..estimators.queries import Queries
from ..estimators.supervised import Supervised
from ..index import Index, fitted
from .canvas import PLAIN, Palette, axes, name_axes, over_plane
from .models import coordinates, one_output, parts

# Rows beyond a neighbourhood that are drawn, on a map and in a ranking.
_AROUND, _RUNNERS_UP = 40, 5
_OUTLINE_RESOLUTION = 200


def neighborhood(model: Any, x: Any, *, ax: Axes | None = None) -> Axes:
    """Show the training rows that decide one query, and those that just miss.

    Rows of two numbers are drawn as a map, with the metric's own outline of the neighbourhood.
    Any others are ranked by their distance.

    Parameters
    ----------
    model : knnkit classifier or regressor, or NearestNeighbors
        Fitted, with one output at most. In a Pipeline, rows are drawn as the last step sees them.
    x : array_like
        One query: 1-D, a string, or one row of an array or a frame.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import knnkit
    >>> from matplotlib.figure import Figure
    >>> model = knnkit.KNeighborsClassifier(2).fit([[0, 0], [1, 2], [4, 1]], ["a", "a", "b"])
    >>> ax = knnkit.plot.neighborhood(model, [1, 1], ax=Figure().subplots())
    """
    transform, last = parts(model)
    if not isinstance(last, NeighborsBase):
        raise TypeError(f"neighborhood needs one of knnkit's estimators, not {type(last).__name__}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        queries = last._queries(transform(_one_row(x)))
    if len(queries) != 1 or queries.table is None:
        raise ValueError(f"neighborhood draws one query, but x has {len(queries)} rows; select one")
    chosen, title = _outcome(last, queries)
    index, query = last.index_, queries.table
    sample = index.rows([0]) if isinstance(index, Index) else None
    is_map = sample is not None and sample.shape[1:] == (2,) and sample.dtype.kind in "fiu"
    is_map = is_map and not np.isnan(coordinates(query.values)).any()
    reach = len(chosen) + (_AROUND if is_map else _RUNNERS_UP)
    distances, rows = index.search_radius(query, np.inf, reach)[0]
    if len(missed := np.setdiff1d(chosen, rows)):  # a tie policy took them from a long tie
        distances, rows = np.r_[distances, distances[[-1] * len(missed)]], np.r_[rows, missed]
    inside = np.isin(rows, chosen)
    labels = one_output(last._labels(rows)) if isinstance(last, Supervised) else None
    limit = distances[inside].max(initial=0) if hasattr(last, "kneighbors") else last.radius
    ax, palette = axes(ax), Palette(last, [] if labels is None else [labels])
    if is_map:
        points = coordinates(index.rows(rows))
        handles = _draw_map(ax, index, query, points, inside, limit)
        names = getattr(last, "feature_names_in_", query.names)
        name_axes(ax, names, "" if last.center_ is None else " (scaled)")
        if last.scale_ is None or last.center_ is not None:
            ax.set_aspect("equal", "datalim")
    else:
        points = np.column_stack([distances, np.arange(len(rows))])
        handles = _draw_ranking(ax, distances, rows, limit)
    faint, bold = {"s": 25, "alpha": 0.45}, {"s": 70, "edgecolors": "k"}
    for shown, style in (~inside, faint), (inside, bold):
        palette.scatter(ax, points[shown], None if labels is None else labels[shown], **style)
    ax.set_title(title, **PLAIN)
    palette.key(ax, handles)
    return ax


def _outcome(model: Any, queries: Queries) -> tuple[Array, str]:
    """Return the rows that take part, and the outcome in words."""
    if not isinstance(model, Supervised):
        search = model.kneighbors if hasattr(model, "kneighbors") else model.radius_neighbors
        rows, outcome = search(queries, return_distance=False)[0], ""
    else:
        explanation = model.explain(queries)[0]
        rows, prediction = explanation.indices, explanation.prediction
        prediction = prediction[0] if isinstance(prediction, list) else prediction
        shown = f"{prediction:.4g}" if isinstance(prediction, float) else prediction
        decided = not (
            np.isnan(prediction) if isinstance(prediction, float) else prediction is None
        )
        outcome = f": predicts {shown}" if decided else ": no decision"
    return rows, f"{len(rows):,} neighbour{'s' * (len(rows) != 1)}{outcome}"


def _draw_map(
    ax: Axes, index: Index, query: Table, points: Floats, inside: Array, limit: float
) -> list[Artist]:
    centre = coordinates(query.values)
    spokes = [(centre[0], point) for point in points[inside]]
    ax.add_collection(LineCollection(spokes, colors="0.6", linewidths=0.8))

    schema, metric = fitted(index)

    def measure(grid: Floats) -> Floats:
        source, targets = (metric.queries(schema, schema.table(x, "X")) for x in (query, grid))
        distances: Floats = _knnkit.pairwise(metric.routine, source, targets, threads())[0]
        return distances

    distances, extent = over_plane(measure, np.vstack([points, centre]), _OUTLINE_RESOLUTION)
    if distances.min() < limit < distances.max():
        surface = distances.reshape(_OUTLINE_RESOLUTION, -1)
        ax.contour(surface, [limit], origin="lower", extent=extent, colors="0.3", linestyles=":")
    return [*ax.plot(*centre.T, "k*", ms=13, zorder=4, label="query")]


def _draw_ranking(ax: Axes, distances: Floats, rows: Array, limit: float) -> list[Artist]:
    places = np.arange(len(rows))
    ax.hlines(places, 0, distances, colors="0.8", linewidths=0.8)
    step = len(rows) // 25 + 1
    ax.set_yticks(places[::step], [*map(str, rows[::step])])
    ax.yaxis.set_inverted(True)
    name_axes(ax, ["distance from the query", "training row"])
    return [ax.axvline(limit, color="0.3", ls=":", label="limit")]


def _one_row(x: Any) -> Any:
    if np.isscalar(x):
        return [x] if isinstance(x, str | bytes) else [[x]]
    if np.shape(x) == (1,) and not is_sparse(x) and isinstance(next(iter(x)), str | bytes):
        return x  # a list, an array or a column that holds one string
    if hasattr(x, "iloc") and x.ndim == 1:
        return x.to_frame().T.infer_objects()
    if len(np.shape(x)) != 1:
        return x
    if isinstance(x, list | tuple):
        return [x]
    return (x if is_sparse(x) else np.asarray(x)).reshape(1, -1)
