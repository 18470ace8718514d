"""What `explain` returns."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

from .._arrays import Array, Floats, Ints
from .targets import objects

# How much is printed. Indexing and `to_frame` give everything.
_QUERIES_SHOWN = 10
_NEIGHBORS_SHOWN = 30


def _show(value: Any) -> str:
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

    def __repr__(self) -> str:
        outcome = "no decision" if self.prediction is None else f"predicts {_show(self.prediction)}"
        lines = self._table() if len(self.indices) else ["no neighbours"]
        if self.totals:
            lines.append(f"totals: {_show(self.totals)}")
        if self.std is not None and len(self.indices):
            lines.append(f"standard deviation: {_show(self.std)}")
        if self.distance_tie:
            lines.append(f"distance tie for the last place, decided by {self.distance_tie!r}")
        if self.vote_tie:
            lines.append(f"vote tie, decided by {self.vote_tie!r}")
        return "\n  ".join([f"query {self.query}: {outcome}", *lines])

    def _table(self) -> list[str]:
        columns = {
            "neighbour": self.indices,
            "distance": self.distances,
            "target" if self.totals is None else "label": self.labels,
            "weight": self.weights,
        }
        cells = [
            [name, *map(_show, objects(own[:_NEIGHBORS_SHOWN]).tolist())]
            for name, own in columns.items()
        ]
        padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        lines = ["  ".join(row) for row in zip(*padded, strict=True)]
        return lines + _more(len(self.indices) - _NEIGHBORS_SHOWN, "neighbours")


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

    def to_frame(self, backend: str = "pandas") -> Any:
        """Return a data frame with a row for each neighbour of each query.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}

        Returns
        -------
        data frame
            With the columns ``query``, ``rank`` (from 1), ``neighbor``, ``distance``, ``label``,
            ``weight``, ``total`` (a classifier's votes for that label), ``prediction``,
            ``distance_tie`` and ``vote_tie``. A query with no neighbour has no row. Outside
            pandas, labels of mixed types become text.
        """
        names = "query rank neighbor distance label weight total prediction distance_tie vote_tie"
        columns: dict[str, list[Any]] = {name: [] for name in names.split()}
        for one in self.queries:
            arrays = (one.indices, one.distances, one.labels, one.weights)
            neighbors = (objects(own).tolist() for own in arrays)
            for rank, (row, distance, label, weight) in enumerate(zip(*neighbors, strict=True), 1):
                cells = (one.query, rank, row, distance, label, weight, _total(one.totals, label))
                outcome = (one.prediction, one.distance_tie, one.vote_tie)
                for column, cell in zip(columns.values(), cells + outcome, strict=True):
                    column.append(cell)
        if any(one.totals is None for one in self.queries):
            del columns["total"], columns["vote_tie"]
        if backend != "pandas":  # whose columns alone can mix types, as an outlier label may
            columns |= {name: _one_type(columns[name]) for name in ("label", "prediction")}
        return nw.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]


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
