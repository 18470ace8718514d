"""Axes, colours, legends and the grid over a plane."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from .._arrays import Array, Floats
from ..estimators.targets import objects

# Labels and column names are the user's text, never TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
# Shapes tell classes apart where colour cannot.
_MARKERS = "os^DvPX"
_LEGEND_CLASSES = 20
# The space around the rows, as a share of their range.
_MARGIN = 0.06

T = TypeVar("T")
# Left, right, bottom and top.
Extent = tuple[float, float, float, float]


class Palette:
    """The colours of a model's classes, or of the range of some quantities."""

    def __init__(self, model: object, values: Sequence[Array]) -> None:
        classes = objects(getattr(model, "classes_", np.empty(0))).tolist()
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
        return np.array([self.places.get(label, -1) for label in objects(labels)], np.intp)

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

    def key(self, ax: Axes, handles: Sequence[Artist], name: object = None) -> None:
        """Add a colour bar or the classes, and a legend with further `handles`."""
        if self.scale:
            ax.figure.colorbar(self.scale, ax=ax).set_label(str(name or "target"), **PLAIN)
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
            entry.set(text=text, **PLAIN)


def axes(ax: Axes | None) -> Axes:
    """Return the given axes, or those of a new figure."""
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def name_axes(ax: Axes, names: Sequence[str] | None, suffix: str = "") -> None:
    """Label both axes, in plain text."""
    across, up = ("column 0", "column 1") if names is None else names
    ax.set_xlabel(across + suffix, **PLAIN)
    ax.set_ylabel(up + suffix, **PLAIN)


def over_plane(
    function: Callable[[Floats], T], points: Floats, resolution: int
) -> tuple[T, Extent]:
    """Apply a function to the centres of a grid's cells around points. Also return its extent."""
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    span = np.where(high > low, high - low, np.maximum(abs(high), 1))

    def over(low: Floats, high: Floats) -> tuple[T, Extent]:
        across, up = np.linspace(low, high, 2 * resolution + 1)[1::2].T
        grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
        return function(grid), (low[0], high[0], low[1], high[1])

    try:
        return over(low - span * _MARGIN, high + span * _MARGIN)
    except ValueError:  # the margin may leave a metric's domain, as below 0 under chi2
        return over(low, low + span)
