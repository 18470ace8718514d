"""Pictures of a model: its error against k, its decision regions, and one query's neighbours."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.collections import LineCollection
    from matplotlib.colors import to_rgba_array
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("knnkit.plot needs matplotlib: pip install 'knnkit[plot]'") from error

import narwhals as nw

from ._input import Accepts, Schema, Table, is_frame, is_sparse
from ._messages import whole_number
from .estimators import KNeighborsSearchCV, targets
from .estimators.base import NeighborsBase
from .estimators.supervised import Supervised
from .index import Index
from .ties import Array, Floats

__all__ = ["decision_regions", "k_curve", "neighborhood"]

# Labels and column names are the user's text, never TeX.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
# Shapes tell classes apart where colour cannot.
_MARKERS = "os^DvPX"
_LEGEND_CLASSES = 20
# More Voronoi cells than this would be a grey blur.
_MOST_CELLS = 2000
# Rows beyond a neighbourhood that are drawn, on a map and in a ranking.
_AROUND, _RUNNERS_UP = 40, 5
# The space around the rows, as a share of their range.
_MARGIN = 0.06
_OUTLINE_RESOLUTION = 200
_NO_DECISION = object()

T = TypeVar("T")


def k_curve(search: KNeighborsSearchCV, *, ax: Axes | None = None) -> Axes:
    """Plot the training and validation error against k, with the best k and the elbow marked.

    Parameters
    ----------
    search : KNeighborsSearchCV
        Fitted. The band is one standard deviation of the error over its folds.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(search, KNeighborsSearchCV):
        raise TypeError(f"k_curve needs a fitted KNeighborsSearchCV, not {type(search).__name__}")
    k, validation, spread, training, label = search.error_curve()
    ax, dots = _axes(ax), "." if len(k) <= 40 else ""
    ax.plot(k, validation, color="C0", marker=dots, label="validation")
    ax.fill_between(k, validation - spread, validation + spread, color="C0", alpha=0.15, lw=0)
    if training is not None:
        ax.plot(k, training, color="C1", marker=dots, label="training")
    ax.axvline(search.best_k_, color="C2", ls="--", label=f"best k = {search.best_k_}")
    elbow, error = search.elbow_k_, validation[k == search.elbow_k_]
    ax.plot([elbow], error, "oC3", ms=12, mew=2, mfc="none", label=f"elbow k = {elbow}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    _name_axes(ax, ["k (number of neighbours)", f"error ({label})"])
    ax.legend()
    return ax


def decision_regions(
    model: Any, X: Any, y: Any = None, *, ax: Axes | None = None, resolution: int = 500
) -> Axes:
    """Colour the plane by what a model predicts there. At k = 1, outline the Voronoi cells.

    Parameters
    ----------
    model : classifier or regressor
        Fitted, with one output. It may be in a Pipeline or a search. Where it makes no decision,
        the plane stays blank.
    X : array_like of shape (rows, 2)
        The rows to draw. They may have more columns if a Pipeline reduces them to two.
    y : array_like of shape (rows,), optional
        Their targets, which colour them.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.
    resolution : int
        The number of predictions along each axis.

    Returns
    -------
    matplotlib.axes.Axes
    """
    resolution = whole_number(resolution, "resolution", least=2)
    steps, last = _parts(model)
    if not hasattr(last, "predict"):
        raise TypeError(f"decision_regions needs a classifier or a regressor, not {last!r}")
    if steps and np.shape(X)[1:] != (2,):
        steps, X = [], _through(steps, X)
    table = Table.of(X, "X", text=False).filled()
    if table.shape[1] != 2:
        raise ValueError(
            f"decision_regions draws 2 columns, but X has {table.shape[1]}; fit the model on two "
            "of them, or in a Pipeline after PCA(n_components=2)"
        )
    points = _dense(Schema.of(table, Accepts("decision_regions", nan=True)).rows(table))
    truth = None if y is None else _one_output(targets.read(y, len(points)))
    if isinstance(last, Supervised) and getattr(last, "outlier_label", False) is None:
        last = copy.copy(last).set_params(outlier_label=_NO_DECISION)

    def predict(grid: Floats) -> tuple[Any, Array]:
        queries = _through(steps, _like(X, grid))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One or more samples have no neighbors")
            return queries, _one_output(last.predict(queries))

    (queries, predicted), extent = _over_plane(predict, points, resolution)
    ax, palette = _axes(ax), _Palette(last, [predicted] if truth is None else [predicted, truth])
    image = palette.colors(predicted).reshape(resolution, resolution, 4)
    image[..., 3] *= 0.3 if palette.classes else 0.75
    if _has_cells(last):
        cells = last.kneighbors(queries, return_distance=False).reshape(image.shape[:2])
        edges = [np.diff(cells, axis=axis, append=cells.take([-1], axis)) for axis in (0, 1)]
        image[np.any(edges, axis=0)] = (0.3, 0.3, 0.3, 0.7)
    ax.imshow(image, extent=extent, origin="lower", aspect="auto")
    size = float(np.clip(6000 / len(points), 3, 30))
    palette.scatter(ax, points, truth, s=size, edgecolors="0.15", linewidths=size / 60)
    _name_axes(ax, table.names)
    blank = Patch(facecolor="white", edgecolor="0.5", label="no decision")
    palette.key(ax, [] if image[..., 3].all() else [blank], getattr(y, "name", None))
    return ax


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
    """
    steps, last = _parts(model)
    if not isinstance(last, NeighborsBase):
        raise TypeError(f"neighborhood needs one of knnkit's estimators, not {type(last).__name__}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        queries = last._queries(_through(steps, _one_row(x)))
    if len(queries) != 1 or queries.table is None:
        raise ValueError(f"neighborhood draws one query, but x has {len(queries)} rows; select one")
    chosen, title = _verdict(last, queries)
    index, query = last.index_, queries.table
    sample = index.rows([0]) if isinstance(index, Index) else None
    is_map = sample is not None and sample.shape[1:] == (2,) and sample.dtype.kind in "fiu"
    is_map = is_map and not np.isnan(_dense(query.values)).any()
    reach = len(chosen) + (_AROUND if is_map else _RUNNERS_UP)
    distances, rows = index.search_radius(query, np.inf, reach)[0]
    if len(missed := np.setdiff1d(chosen, rows)):  # a tie policy took them from a long tie
        distances, rows = np.r_[distances, distances[[-1] * len(missed)]], np.r_[rows, missed]
    inside = np.isin(rows, chosen)
    labels = _one_output(last._labels(rows)) if isinstance(last, Supervised) else None
    limit = distances[inside].max(initial=0) if hasattr(last, "kneighbors") else last.radius
    ax, palette = _axes(ax), _Palette(last, [] if labels is None else [labels])
    if is_map:
        points = _dense(index.rows(rows))
        handles = _draw_map(ax, index, query, points, inside, limit)
        names = getattr(last, "feature_names_in_", query.names)
        _name_axes(ax, names, "" if last.center_ is None else " (scaled)")
        if last.scale_ is None or last.center_ is not None:
            ax.set_aspect("equal", "datalim")
    else:
        points = np.column_stack([distances, np.arange(len(rows))])
        handles = _draw_ranking(ax, distances, rows, limit)
    for own, style in (~inside, {"s": 25, "alpha": 0.45}), (inside, {"s": 70, "edgecolors": "k"}):
        palette.scatter(ax, points[own], None if labels is None else labels[own], **style)
    ax.set_title(title, **_PLAIN)
    palette.key(ax, handles)
    return ax


def _verdict(model: Any, queries: Any) -> tuple[Array, str]:
    """Return the rows that take part, and the outcome in words."""
    if not isinstance(model, Supervised):
        search = model.kneighbors if hasattr(model, "kneighbors") else model.radius_neighbors
        rows, outcome = search(queries, return_distance=False)[0], ""
    else:
        explanation = model.explain(queries)[0]
        rows, prediction = explanation.indices, np.array(explanation.prediction, object).ravel()[0]
        shown = f"{prediction:.4g}" if isinstance(prediction, float) else prediction
        decided = prediction is not None and prediction == prediction
        outcome = f": predicts {shown}" if decided else ": no decision"
    return rows, f"{len(rows):,} neighbour{'s' * (len(rows) != 1)}{outcome}"


def _draw_map(
    ax: Axes, index: Index, query: Table, points: Floats, inside: Array, limit: float
) -> list[Any]:
    centre = _dense(query.values)
    spokes = [(centre[0], point) for point in points[inside]]
    ax.add_collection(LineCollection(spokes, colors="0.6", linewidths=0.8))

    def measure(grid: Floats) -> Floats:
        twin = copy.deepcopy(index)  # it has what the metric learned, and may take more rows
        first = twin.add(grid)[0]
        found = twin.search(query, len(grid), allow=twin.ids >= first)
        distances: Floats = found.distances[0, found.indices[0].argsort()]
        return distances

    distances, extent = _over_plane(measure, np.vstack([points, centre]), _OUTLINE_RESOLUTION)
    if distances.min() < limit < distances.max():
        surface = distances.reshape(_OUTLINE_RESOLUTION, -1)
        ax.contour(surface, [limit], origin="lower", extent=extent, colors="0.3", linestyles=":")
    return [*ax.plot(*centre.T, "k*", ms=13, zorder=4, label="query")]


def _draw_ranking(ax: Axes, distances: Floats, rows: Array, limit: float) -> list[Any]:
    places = np.arange(len(rows))
    ax.hlines(places, 0, distances, colors="0.8", linewidths=0.8)
    step = len(rows) // 25 + 1
    ax.set_yticks(places[::step], [*map(str, rows[::step])])
    ax.yaxis.set_inverted(True)
    _name_axes(ax, ["distance from the query", "training row"])
    return [ax.axvline(limit, color="0.3", ls=":", label="limit")]


class _Palette:
    """The colours of a model's classes, or of the range of some quantities."""

    def __init__(self, model: Any, values: Sequence[Array]) -> None:
        classes = getattr(model, "classes_", np.empty(0)).tolist()
        self.scale = None
        if classes:
            self.places = {label: at for at, label in enumerate(classes)}
            many = plt.get_cmap("turbo")(np.linspace(0, 1, len(classes)))
            self.table = (
                many if len(classes) > 10 else to_rgba_array([*map("C{}".format, range(10))])
            )
        elif values:
            self.scale = ScalarMappable(cmap="viridis")
            self.scale.set_array(np.ma.masked_invalid(np.concatenate(values).astype(np.float64)))
            self.scale.autoscale()
        self.classes = classes

    def _codes(self, labels: Array) -> Array:
        """Return each label's place among the classes, or -1."""
        return np.array([self.places.get(label, -1) for label in labels.tolist()], np.intp)

    def colors(self, values: Array) -> Floats:
        """Return RGBA colours, which are clear for what is neither a class nor a number."""
        if self.scale:
            return np.asarray(self.scale.to_rgba(values.astype(np.float64)))
        codes = self._codes(values)
        return np.where(codes[:, None] < 0, 0.0, self.table[codes])

    def scatter(self, ax: Axes, points: Floats, values: Array | None, **style: Any) -> None:
        """Draw points in their values' colours."""
        if values is None or self.scale:
            colors = "0.6" if values is None else self.colors(values)
            ax.scatter(*points.T, facecolors=colors, zorder=3, **style)
            return
        codes = self._codes(values)
        for code in np.unique(codes):
            color, marker = self._look(code)
            ax.scatter(*points[codes == code].T, facecolors=color, marker=marker, zorder=3, **style)

    def _look(self, code: int) -> tuple[Any, str]:
        return ("0.6", "*") if code < 0 else (self.table[code], _MARKERS[code % len(_MARKERS)])

    def key(self, ax: Axes, handles: list[Any], name: Any = None) -> None:
        """Add a colour bar or the classes, and a legend with further `handles`."""
        if self.scale:
            ax.figure.colorbar(self.scale, ax=ax).set_label(str(name or "target"), **_PLAIN)
        classes = self.classes if len(self.classes) <= _LEGEND_CLASSES else []
        looks = map(self._look, range(len(classes)))
        marks = [Line2D([], [], ls="", color=color, marker=marker) for color, marker in looks]
        if not (texts := [*map(str, classes), *(handle.get_label() for handle in handles)]):
            return
        # matplotlib may drop a label that starts with an underscore, so the text goes in later.
        legend = ax.legend([*marks, *handles], ["?"] * len(texts), ncols=len(texts) // 12 + 1)
        if ax.figure.figure.get_layout_engine() and not self.scale:  # it makes room at the side
            legend.set(loc="upper left", bbox_to_anchor=(1, 1))
        for entry, text in zip(legend.get_texts(), texts, strict=True):
            entry.set(text=text, **_PLAIN)


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _name_axes(ax: Axes, names: Sequence[str] | None, suffix: str = "") -> None:
    across, up = ("column 0", "column 1") if names is None else names
    ax.set_xlabel(across + suffix, **_PLAIN)
    ax.set_ylabel(up + suffix, **_PLAIN)


def _parts(model: Any) -> tuple[list[Any], Any]:
    """Return the steps that transform a model's input, and the estimator that ends it."""
    if hasattr(model, "refit"):
        if not hasattr(model, "best_estimator_"):
            raise ValueError("the search has no model to draw; fit it, and leave refit on")
        return _parts(model.best_estimator_)
    if not hasattr(model, "steps"):
        return [], model
    *front, end = (step for _, step in model.steps)
    steps, last = _parts(end)
    return [step for step in front if step not in (None, "passthrough")] + steps, last


def _through(steps: list[Any], X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return X


def _has_cells(model: Any) -> bool:
    return getattr(model, "n_neighbors", None) == 1 and model.n_samples_fit_ <= _MOST_CELLS


def _over_plane(function: Callable[[Floats], T], points: Floats, resolution: int) -> tuple[T, Any]:
    """Apply a function to the centres of a grid's cells around points. Also return its extent."""
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    span = np.where(high > low, high - low, np.maximum(abs(high), 1))

    def over(low: Floats, high: Floats) -> tuple[T, Any]:
        across, up = np.linspace(low, high, 2 * resolution + 1)[1::2].T
        grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
        return function(grid), (low[0], high[0], low[1], high[1])

    try:
        return over(low - span * _MARGIN, high + span * _MARGIN)
    except ValueError:  # the margin may leave a metric's domain, as below 0 under chi2
        return over(low, low + span)


def _like(X: Any, grid: Floats) -> Any:
    """Return points in the form of X: a frame with its columns, sparse, or an array."""
    if not is_frame(X):
        return type(X)(grid) if is_sparse(X) else grid
    frame = nw.from_native(X, eager_only=True)
    columns = dict(zip(frame.columns, grid.T, strict=True))
    return nw.from_dict(columns, backend=frame.implementation).to_native()


def _one_row(x: Any) -> Any:
    if hasattr(x, "iloc") and x.ndim == 1:
        return x.to_frame().T.infer_objects()
    if isinstance(x, str | bytes) or (isinstance(x, list | tuple) and np.ndim(x) == 1):
        is_wrapped = not isinstance(x, str | bytes) and len(x) == 1 and isinstance(x[0], str)
        return x if is_wrapped else [x]
    return x.reshape(1, -1) if getattr(x, "ndim", 2) == 1 else x


def _one_output(values: Array) -> Array:
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"a plot shows one output, not {values.shape[1]}; fit on one column of y")
    return values.ravel()


def _dense(rows: Any) -> Floats:
    return np.asarray(rows.toarray() if is_sparse(rows) else rows, np.float64)
