"""What `explain` returns."""

import dataclasses
import datetime
import html
from collections.abc import Callable, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from .._arrays import Array, Floats, Ints
from .._cached import cached_property
from .targets import objects

# How much is printed. Indexing and `to_frame` give everything.
_QUERIES_SHOWN = 10
_NEIGHBORS_SHOWN = 30
_COLUMNS_SHOWN = 2


def index_labels(X: Any) -> Any:
    """Return the index of a pandas frame or series, unless it only counts the rows from 0."""
    if not hasattr(type(X), "iloc"):
        return None
    labels = X.index
    is_plain = getattr(labels, "start", None) == 0 and labels.step == 1  # a RangeIndex
    return None if is_plain else labels


def _show(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{_show(label)}: {_show(total)}" for label, total in value.items())
    if isinstance(value, list):
        return f"[{' | '.join(map(_show, value))}]"
    value = objects(np.asarray(value)).item() if isinstance(value, np.generic) else value
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class QueryExplanation:
    """How one prediction came about. With several outputs, the outcomes are lists.

    Attributes
    ----------
    query : int
        The query's row in X.
    indices, distances, labels, weights : ndarray
        The training rows that took part, nearest first. A regressor's labels are its targets.
    prediction
        With no decision, the outlier label or None from a classifier, and NaN from a regressor.
    totals : dict or None
        A classifier's votes for each label that got any, after ``class_weight``.
    std : float or None
        A regressor's spread.
    distance_tie, vote_tie : str or None
        The name of the tie policy, if it had a tie to decide.
    key, keys
        The labels that the query and its neighbours have in the index of their pandas frames. Each
        is None without such an index, or if it only counts the rows from 0.
    columns : tuple of str or None
        The names of the columns, if the training rows had any.
    """

    query: int
    indices: Ints
    distances: Floats
    labels: Array
    weights: Floats
    prediction: Any
    totals: Any = None
    std: Any = None
    distance_tie: str | None = None
    vote_tie: str | None = None
    key: Any = None
    keys: Array | None = None
    columns: tuple[str, ...] | None = None
    _shares: Callable[[int, Ints], Floats] | None = None

    @cached_property
    def shares(self) -> Floats | None:
        """Each column's share of each neighbour's distance, in shape (neighbours, columns).

        A row sums to 1, or is 0 for an exact match. Under a Minkowski metric these are shares of
        the distance to the power p. It is None unless the metric is a sum over the columns.
        """
        return None if self._shares is None else self._shares(self.query, self.indices)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"shares": self.shares, "_shares": None}  # it holds the whole index

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in cells]
        return "\n  ".join([self._title(), *table, *self._notes()])

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr>{''.join(_element('td' if at else 'th', cell) for cell in row)}</tr>"
            for at, row in enumerate(self._cells())
        )
        notes = "".join(_element("p", note) for note in self._notes())
        table = f"<table>{rows}</table>" if rows else ""
        return _html(f"{_element('strong', self._title())}{table}{notes}")

    def _title(self) -> str:
        outcome = "no decision" if self.prediction is None else f"predicts {_show(self.prediction)}"
        return f"query {self.query if self.key is None else _show_key(self.key)}: {outcome}"

    def _cells(self) -> list[tuple[str, ...]]:
        """Return the table of neighbours, with its heading, or no rows if there are none."""
        if not len(self.indices):
            return []

        def shown(values: Array, show: Callable[[Any], str] = _show) -> list[str]:
            return [*map(show, objects(values[:_NEIGHBORS_SHOWN]).tolist())]

        heading, names = ("neighbour", self.indices) if self.keys is None else ("index", self.keys)
        columns = {
            heading: shown(names, _show_key),
            "distance": shown(self.distances),
            "target" if self.totals is None else "label": shown(self.labels),
            "weight": shown(self.weights),
        }
        if self.columns and len(self.columns) > 1 and self.shares is not None:
            shares = self.shares[:_NEIGHBORS_SHOWN]
            columns["largest shares"] = [_largest(self.columns, row) for row in shares]
        return [tuple(columns), *zip(*columns.values(), strict=True)]

    def _notes(self) -> list[str]:
        count = len(self.indices)
        notes = _more(count - _NEIGHBORS_SHOWN, "neighbours") if count else ["no neighbours"]
        if self.totals:
            notes.append(f"totals: {_show(self.totals)}")
        if self.std is not None and count:
            notes.append(f"standard deviation: {_show(self.std)}")
        if self.distance_tie:
            notes.append(f"distance tie for the last place, decided by {self.distance_tie!r}")
        if self.vote_tie:
            notes.append(f"vote tie, decided by {self.vote_tie!r}")
        return notes


def _show_key(key: object) -> str:
    """Show an index label in full, since a rounded one would not find its row."""
    if isinstance(key, datetime.date | np.datetime64):
        return str(key)
    return repr(key.item() if isinstance(key, np.generic) else key)


def _largest(columns: tuple[str, ...], shares: Floats) -> str:
    order = (-shares).argsort(kind="stable")[:_COLUMNS_SHOWN]
    return ", ".join(f"{columns[at]!r} {shares[at]:.0%}" for at in order if shares[at])


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def _html(body: str) -> str:
    """Wrap markup so that a notebook does not typeset text between dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _more(count: int, what: str) -> list[str]:
    return [f"... and {count:,} more {what}"] if count > 0 else []


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation(Sequence[QueryExplanation]):
    """A `QueryExplanation` for each query. Print it, index it, or turn it into a frame.

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.KNeighborsClassifier(2).fit([[0], [3], [9]], ["cat", "dog", "dog"])
    >>> model.explain([[2]])
    query 0: predicts 'cat'
      neighbour  distance  label  weight
              1         1  'dog'       1
              0         2  'cat'       1
      totals: 'cat': 1, 'dog': 1
      vote tie, decided by 'smallest'
    """

    queries: tuple[QueryExplanation, ...]

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, at: Any) -> Any:
        return Explanation(self.queries[at]) if isinstance(at, slice) else self.queries[at]

    def __repr__(self) -> str:
        shown = map(repr, self.queries[:_QUERIES_SHOWN])
        return "\n".join([*shown, *_more(len(self) - _QUERIES_SHOWN, "queries")])

    def _repr_html_(self) -> str:
        shown = [one._repr_html_() for one in self.queries[:_QUERIES_SHOWN]]
        more = [_element("p", note) for note in _more(len(self) - _QUERIES_SHOWN, "queries")]
        return _html("".join(shown + more))

    def to_frame(self, backend: str = "pandas", shares: bool = False) -> Any:
        """Return a data frame with a row for each neighbour of each query.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}
            The library of the frame.
        shares : bool
            Whether to add each column's share of the distance, as ``share_`` and its name.

        Returns
        -------
        data frame
            With the columns ``query``, ``rank`` (from 1), ``neighbor``, ``distance``, ``label``,
            ``weight``, ``total`` (a classifier's votes for that label), ``prediction``,
            ``distance_tie`` and ``vote_tie``, and ``query_key`` and ``neighbor_key`` for frames
            that have index labels. A query with no neighbour has no row. Outside pandas, labels
            of mixed types become text.
        """
        names = "query rank neighbor distance label weight total prediction distance_tie vote_tie"
        columns: dict[str, list[Any]] = {name: [] for name in names.split()}
        for one in self.queries:
            arrays = (one.indices, one.distances, one.labels, one.weights)
            neighbors = (objects(array).tolist() for array in arrays)
            for rank, (row, distance, label, weight) in enumerate(zip(*neighbors, strict=True), 1):
                cells = (one.query, rank, row, distance, label, weight, _total(one.totals, label))
                outcome = (one.prediction, one.distance_tie, one.vote_tie)
                for column, cell in zip(columns.values(), cells + outcome, strict=True):
                    column.append(cell)
        if any(one.totals is None for one in self.queries):
            del columns["total"], columns["vote_tie"]
        if any(one.key is not None for one in self.queries):
            columns["query_key"] = [one.key for one in self.queries for _ in one.indices]
        if keys := [objects(one.keys) for one in self.queries if one.keys is not None]:
            columns["neighbor_key"] = np.concatenate(keys).tolist()
        if backend != "pandas":  # whose columns alone can mix types, as an outlier label may
            mixed = columns.keys() & {"label", "prediction", "query_key", "neighbor_key"}
            columns |= {name: _one_type(columns[name]) for name in mixed}
        if shares and self.queries:
            columns |= self._share_columns()
        return nw.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]

    def _share_columns(self) -> dict[str, list[float]]:
        tables = [one.shares for one in self.queries if one.shares is not None]
        if not tables:
            raise ValueError("there are no shares, as the metric is not a sum over the columns")
        table = np.concatenate(tables)
        names = self.queries[0].columns or range(table.shape[1])
        return {
            f"share_{name}": column for name, column in zip(names, table.T.tolist(), strict=True)
        }


def _one_type(cells: list[Any]) -> list[Any]:
    """Return cells, or lists of them, as floats or else as text if their types differ."""
    table = np.array(cells, object)
    known = np.not_equal(table, np.array(None))
    kinds = {np.asarray(cell).dtype.kind for cell in table[known]}
    if len(kinds) > 1:
        table[known] = [*map(float if kinds <= set("iuf") else str, table[known])]
    return list(table.tolist())


def _total(totals: Any, label: Any) -> Any:
    if isinstance(totals, list):
        return list(map(_total, totals, label))
    return None if totals is None else totals.get(label, 0.0)
