"""What a metric can take, and so how it reads a table's columns."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from . import labels, ragged, text
from .categories import Vocabulary
from .columns import Declared, HugeIntegers, has_huge_integers
from .labels import Names
from .rows import dense
from .table import Table

# For each column in the metric's order, its position among the given ones.
Order: TypeAlias = tuple[int, ...]


class Accepts(NamedTuple):
    """What a metric can take."""

    label: str
    nan: bool = False
    text: bool = False
    bits: Literal["never", "booleans", "always"] = "never"  # which rows it packs into bits
    ordered: bool = True  # whether it needs the columns of a sparse row in order
    nan_remedy: str = "impute it, or use metric='nan_euclidean' or 'gower'"
    mixed: bool = False  # whether it treats numbers and categories differently
    categorical: object = None  # for such a metric, the columns that the user calls categories
    binary: bool = False  # whether it takes only 0 and 1
    column_order: Callable[[Names], Sequence[int] | None] | None = None
    sequences: Literal["never", "if needed", "always"] = "never"

    def table(self, data: object, what: str) -> Table:
        """Read rows, before there is a schema."""
        if self._reads_sequences(data, what):
            return ragged.read(data, what)
        return Table.of(data, what, text=self.text)

    def first_rows(self, data: object, what: str, dim: int) -> Table:
        """Read rows, or one row, of which only the number of columns or channels is known."""
        if not self._reads_sequences([data] if isinstance(data, str | bytes) else data, what):
            return Table.first_rows(data, what, dim, text=self.text)
        table = ragged.read(data, what, row_axes=1 if dim == 1 else 2)
        if table.shape[1] != dim:
            raise ValueError(f"{what} has {table.shape[1]} channels, but the index has dim={dim}")
        return table

    def _reads_sequences(self, data: object, what: str) -> bool:
        if self.sequences == "if needed":
            return ragged.needs_sequences(data, what)
        return self.sequences == "always"

    def order(self, names: Names | None) -> Order | None:
        """Return the order in which it wants these columns, if their names tell it."""
        order = self.column_order(names) if names and self.column_order else None
        return None if order is None else tuple(order)

    def vocabularies(self, table: Table) -> dict[int, Vocabulary]:
        """Return a new vocabulary for each column that is to be stored as codes."""
        vocabularies = {at: Vocabulary() for at in self._coded_columns(table)}
        if not self.mixed:
            return vocabularies
        declared = labels.chosen(self.categorical, "categorical", table.names, table.shape[1])
        for at, items in table.categories.items():
            if declared[at] or at not in vocabularies:
                continue
            if isinstance(items, Declared):
                if items.levels is not None:
                    vocabularies[at] = Vocabulary.of_levels(items.levels)
            elif misread := text.misread(table, at):
                name = table.names[at] if table.names else at
                raise ValueError(
                    f"{table.place(misread.row, at)} is text ({misread.cell!r}) in a column that "
                    f"is mostly {misread.holds}; {misread.remedy}. If it does hold categories, "
                    f"pass metric_params={{'categorical': [{name!r}]}}"
                )
        return vocabularies

    def _coded_columns(self, table: Table) -> list[int]:
        every = range(table.shape[1])
        if table.values.dtype == np.bool_:
            return list(every)
        if self.bits != "booleans":
            listed = table.categories.items()
            return sorted(at for at, items in listed if not isinstance(items, HugeIntegers))
        # The metric only asks whether values are equal, so codes can stand in for huge integers.
        if has_huge_integers(values := dense(table.values)):
            return [at for at in every if has_huge_integers(values[:, at])]
        return sorted(table.categories)
