"""What a model predicts over a plane."""

import copy
import warnings
from typing import Any

import narwhals as nw
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from .._arrays import Array, Floats
from .._input import Accepts, Schema, Table, is_frame, is_sparse
from .._messages import whole_number
from ..estimators import targets
from ..estimators.supervised import Supervised
from .canvas import Palette, axes, name_axes, over_plane
from .models import coordinates, one_output, parts

# More Voronoi cells than this would be a grey blur.
_MOST_CELLS = 2000
_NO_DECISION = object()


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

    Examples
    --------
    >>> import knnkit
    >>> from matplotlib.figure import Figure
    >>> X, y = [[0, 0], [1, 2], [4, 1]], ["a", "a", "b"]
    >>> model = knnkit.KNeighborsClassifier(1).fit(X, y)
    >>> ax = knnkit.plot.decision_regions(model, X, y, ax=Figure().subplots())
    """
    resolution = whole_number(resolution, "resolution", least=2)
    transform, last = parts(model)
    if not hasattr(last, "predict"):
        raise TypeError(f"decision_regions needs a classifier or a regressor, not {last!r}")
    is_reduced = np.shape(X)[1:] != (2,)
    X = transform(X) if is_reduced else X
    table = Table.of(X, "X", text=False).filled()
    if table.shape[1] != 2:
        raise ValueError(
            f"decision_regions draws 2 columns, but X has {table.shape[1]}; fit the model on two "
            "of them, or in a Pipeline after PCA(n_components=2)"
        )
    points = coordinates(Schema.of(table, Accepts("decision_regions", nan=True)).rows(table))
    truth = None if y is None else one_output(targets.read(y, len(points)))
    if isinstance(last, Supervised) and getattr(last, "outlier_label", False) is None:
        last = copy.copy(last).set_params(outlier_label=_NO_DECISION)

    def predict(grid: Floats) -> tuple[Any, Array]:
        queries = _like(X, grid) if is_reduced else transform(_like(X, grid))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One or more samples have no neighbors")
            return queries, one_output(last.predict(queries))

    (queries, predicted), extent = over_plane(predict, points, resolution)
    ax, palette = axes(ax), Palette(last, [predicted] if truth is None else [predicted, truth])
    image = palette.colors(predicted).reshape(resolution, resolution, 4)
    image[..., 3] *= 0.3 if palette.classes else 0.75
    if _has_cells(last):
        cells = last.kneighbors(queries, return_distance=False).reshape(image.shape[:2])
        edges = [np.diff(cells, axis=axis, append=cells.take([-1], axis)) for axis in (0, 1)]
        image[np.any(edges, axis=0)] = (0.3, 0.3, 0.3, 0.7)
    ax.imshow(image, extent=extent, origin="lower", aspect="auto")
    size = float(np.clip(6000 / len(points), 3, 30))
    palette.scatter(ax, points, truth, s=size, edgecolors="0.15", linewidths=size / 60)
    name_axes(ax, table.names)
    blank = Patch(facecolor="white", edgecolor="0.5", label="no decision")
    palette.key(ax, [] if image[..., 3].all() else [blank], getattr(y, "name", None))
    return ax


def _has_cells(model: Any) -> bool:
    return getattr(model, "n_neighbors", None) == 1 and model.n_samples_fit_ <= _MOST_CELLS


def _like(X: Any, grid: Floats) -> Any:
    """Return points in the form of X: a frame with its columns, sparse, or an array."""
    if not is_frame(X):
        return type(X)(grid) if is_sparse(X) else grid
    frame = nw.from_native(X, eager_only=True)
    columns = dict(zip(frame.columns, grid.T, strict=True))
    return nw.from_dict(columns, backend=frame.implementation).to_native()
