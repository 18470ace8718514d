"""A table read one column at a time, so that a column that cannot be used stops nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._cached import cached_property
from .._input import Accepts, Schema, Table, is_frame
from .._input.columns import Column, Declared, Part, side_by_side
from .._input.frames import Frame
from .._input.labels import chosen
from .._input.text import Misread, misread


def _is_taken(table: Table, accepts: Accepts) -> bool:
    try:
        Schema.of(table, accepts).rows(table)
    except (TypeError, ValueError):
        return False
    return True


class Survey:
    """A table, and why a metric cannot take some of its columns."""

    def __init__(self, X: Any, accepts: Accepts) -> None:
        self.accepts = accepts
        self.unusable: dict[int, str] = {}
        self.table = table = self._read(X).filled()
        # A table has its names as text, but pandas allows any.
        names = X.columns.tolist() if table.names and hasattr(X, "iloc") else table.names
        self.names: Sequence[object] = names or range(table.shape[1])
        if self.has_columns and not _is_taken(table, accepts):
            causes = {at: self._cause(at) for at in range(table.shape[1])} | self.unusable
            self.unusable = {at: cause for at, cause in causes.items() if cause}

    def _read(self, X: object) -> Table:
        """Read X, with zeros in place of a frame's unreadable columns."""
        try:
            return self.accepts.table(X, "X")
        except TypeError:
            if not is_frame(X):
                raise
        frame, parts = Frame.of(X, "X"), list[Part]()
        for at in range(frame.shape[1]):
            try:
                parts.append((at, frame.column(at)))
            except (TypeError, ValueError):
                self.unusable[at] = "neither numbers nor text"
                parts.append((at, Column(np.zeros(frame.shape[0], np.uint8))))
        values, categories, times = side_by_side(parts, frame.shape, self.accepts.text)
        return Table("X", values, frame.shape, frame.names, categories=categories, times=times)

    @property
    def has_columns(self) -> bool:
        """Whether columns are things of their own, and not bits, characters or sparse features."""
        return isinstance(self.table.values, np.ndarray) and not self.table.from_strings

    @cached_property
    def declared(self) -> set[int]:
        """The columns that the user calls categories, by their type or in the parameters."""
        table = self.table
        flags = chosen(self.accepts.categorical, "categorical", table.names, table.shape[1])
        typed = (at for at, items in table.categories.items() if isinstance(items, Declared))
        return {*np.flatnonzero(flags).tolist(), *typed}

    @cached_property
    def misread(self) -> dict[int, Misread]:
        """The text columns that mostly spell numbers or dates."""
        found = {at: misread(self.table, at) for at in self.table.categories.keys() - self.declared}
        return {at: finding for at in sorted(found) if (finding := found[at])}

    def _cause(self, at: int) -> str | None:
        """Say in a few words why the metric refuses a column, if it does."""
        column = self.table.select([at])
        accepts = self.accepts._replace(categorical=[at in self.declared], column_order=None)
        if _is_taken(column, accepts):
            return None
        items, values = column.categories.get(0, []), column.values
        if at in self.misread and (accepts.mixed or not accepts.text):
            return f"{self.misread[at].holds} read as text"
        if column.times and not accepts.mixed:
            return column.times[0].value
        if not accepts.text and any(isinstance(item, str | bytes) for item in items):
            return "text"
        if not accepts.nan and (None in items or np.isnan(values).any()):
            return "missing values"
        if np.isinf(values).any():
            return "infinite values"
        return "values other than 0 and 1" if accepts.binary else "numbers that float64 would round"

    def usable(self) -> tuple[Table, Sequence[object]]:
        """Return the columns that the metric can take, and their names."""
        if not self.unusable:
            return self.table, self.names
        kept = [at for at in range(len(self.names)) if at not in self.unusable]
        return self.table.select(kept), [self.names[at] for at in kept]
