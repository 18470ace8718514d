"""What an index's rows look like, and how further rows and queries are brought into line."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import _knnkit
from .._threads import threads
from . import categories
from .bits import PackedBits
from .categories import Vocabulary
from .rows import Rows, is_sparse
from .table import Array, Table

_EXACT_INTEGERS = 2**53
_STORED = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))


class Accepts(NamedTuple):
    """What a metric can take."""

    label: str
    nan: bool = False
    text: bool = False
    bits: Literal["never", "booleans", "always"] = "never"


@dataclasses.dataclass(frozen=True)
class Schema:
    """The form of the stored rows."""

    accepts: Accepts
    dim: int
    layout: str  # "dense", "bits" or "sparse"
    dtype: str  # of the rows as they were given
    names: tuple[str, ...] | None = None
    from_strings: bool = False
    vocabularies: dict[int, Vocabulary] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, accepts: Accepts) -> "Schema":
        """Choose the form for an index's first rows."""
        values, dim = table.values, table.shape[1]
        if dim == 0:
            raise ValueError(f"{table.what} has no columns (shape {table.shape}); it needs one")
        vocabularies: dict[int, Vocabulary] = {}
        if accepts.text and (isinstance(values, list) or _has_huge_integers(values)):
            is_coded = [c.dtype == object or _has_huge_integers(c) for c in table.columns()]
            vocabularies = {column: {} for column in range(dim) if is_coded[column]}
        if isinstance(values, list):
            dtype = np.result_type(*{column.dtype for column in values})
        else:
            dtype = np.dtype(np.bool_) if isinstance(values, PackedBits) else values.dtype
        packs = accepts.bits == "always" or (accepts.bits == "booleans" and dtype == np.bool_)
        layout = "sparse" if is_sparse(values) else "bits" if packs else "dense"
        return cls(accepts, dim, layout, dtype.name, table.names, table.from_strings, vocabularies)

    def table(self, data: Any, what: str, *, single: bool = True) -> Table:
        """Read more rows or queries. With `single`, 1-D input is one row."""
        text, strings = self.accepts.text, self.from_strings or not self.vocabularies
        return self.conforming(Table.of(data, what, text=text, strings=strings, single=single))

    def conforming(self, table: Table) -> Table:
        """Return the table, if its columns are the rows'."""
        if table.names != self.names and table.names and self.names:
            _check_names(table, self.names)
        if table.shape[1] != self.dim:
            raise ValueError(self._wrong_width(table))
        if table.from_strings and not self.from_strings:
            raise TypeError(f"{table.what} holds strings, but the stored rows are numbers")
        return table

    def _wrong_width(self, table: Table) -> str:
        what, width = table.what, table.shape[1]
        if self.from_strings:
            return (
                f"row 0 of {what} has length {width}, but the stored strings have length "
                f"{self.dim}; pad or trim it"
            )
        if self.layout == "bits" or isinstance(table.values, PackedBits):
            packed = not isinstance(table.values, PackedBits) and width == (self.dim + 7) // 8
            remedy = "wrap packed bytes in PackedBits" if packed else "give both the same n_bits"
            return f"{what} has {width} bits per row, but the stored rows have {self.dim}; {remedy}"
        return f"{what} has {width} columns, but the stored rows have {self.dim}"

    def rows(self, table: Table, *, own: bool = False) -> Rows:
        """Convert and check a table. With `own`, copy the rows and learn their categories."""
        values = table.values
        if self.vocabularies or isinstance(values, list):
            values = self._numbers(table, grow=own)
        elif isinstance(values, PackedBits):
            if self.layout == "bits":
                return values.copy() if own else values
            values = values.unpack()
        elif not isinstance(values, np.ndarray):
            if self.layout == "sparse":
                return self._sparse(table, own)
            values = values.toarray()
        if self.layout == "bits" and values.dtype == np.bool_:
            return PackedBits(np.packbits(values, axis=1), self.dim)
        rows = _stored(values, own, table.place)
        if rows.dtype != np.uint8 and not math.isfinite(_knnkit.magnitude(rows, threads())):
            self._check_finite(rows, table.place)
        if self.layout == "sparse":
            import scipy.sparse

            return scipy.sparse.csr_array(rows)
        return rows if self.layout == "dense" else self._pack(rows, table)

    def _numbers(self, table: Table, *, grow: bool) -> Array:
        """Return columns of mixed types as one array."""
        columns = list(table.columns())
        for number, column in enumerate(columns):
            if number in self.vocabularies:
                columns[number] = categories.encode(column, self.vocabularies[number], grow=grow)
            elif column.dtype == object:
                columns[number] = self._uncoded(column, table, number)
            elif column.dtype.itemsize >= 8:
                columns[number] = _stored(column, False, partial(table.place, column=number))
        return np.array(columns, np.result_type(*{column.dtype for column in columns})).T

    def _uncoded(self, column: Array, table: Table, number: int) -> Array:
        """Return as numbers a column of objects that has no vocabulary."""
        items = column.tolist()
        if self.from_strings and all(isinstance(item, str) and len(item) == 1 for item in items):
            return np.array([ord(item) for item in items], np.float32)
        for row, item in enumerate(items):
            if item is not None and not isinstance(item, int | float):
                remedy = (
                    "the stored rows have numbers there"
                    if self.accepts.text
                    else f"{self.accepts.label} needs numbers; encode or drop the column, or "
                    "use metric='gower' for a mixed table or 'hamming' for categories"
                )
                raise ValueError(f"{table.place(row, number)} is text ({item!r}), but {remedy}")
        return np.array(items, np.float64)

    def _sparse(self, table: Table, own: bool) -> Rows:
        matrix = table.values

        def place(entry: int) -> str:
            return table.place(
                matrix.indptr.searchsorted(entry, "right") - 1, matrix.indices[entry]
            )

        data = _stored(matrix.data, own, place)
        self._check_finite(data, place)
        positions = (np.require(a, None, "CA") for a in (matrix.indices, matrix.indptr))
        return type(matrix)((data, *(a.copy() if own else a for a in positions)), matrix.shape)

    def _check_finite(self, values: Array, place: Callable[..., str]) -> None:
        bad = np.isinf(values) if self.accepts.nan else ~np.isfinite(values)
        if bad.any():
            at = _first(bad)
            if np.isnan(values[at]):
                raise ValueError(
                    f"{place(*at)} is NaN, a missing value; impute it, or use "
                    "metric='nan_euclidean' or 'gower'"
                )
            raise ValueError(f"{place(*at)} is infinity; replace it with a finite number")

    def _pack(self, rows: Array, table: Table) -> PackedBits:
        bits = rows != 0
        if self.accepts.bits != "always" and (other := bits != rows).any():
            raise ValueError(
                f"{table.place(*_first(other))} is {rows[_first(other)]}, but the stored rows are "
                "bits; pass booleans, or build the index from integers"
            )
        return PackedBits(np.packbits(bits, axis=1), self.dim)

    def original(self, rows: Rows) -> Any:
        """Return stored rows as the user would know them."""
        if self.from_strings:
            return np.ascontiguousarray(rows, np.uint32).view(f"U{self.dim}")[:, 0]
        if self.vocabularies:
            table = rows.astype(object)
            for column, vocabulary in self.vocabularies.items():
                table[:, column] = categories.decode(rows[:, column], vocabulary)
            return table
        if self.layout == "bits":
            return rows.unpack()
        if np.dtype(self.dtype).kind in "biu" and self.layout == "dense":
            with np.errstate(invalid="ignore"):
                whole = rows.astype(self.dtype)
            return whole if np.array_equal(whole, rows) else rows
        return rows


def _first(flags: Array) -> tuple[Any, ...]:
    return np.unravel_index(flags.argmax(), flags.shape)


def _has_huge_integers(values: Any) -> bool:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "iu" or values.itemsize < 8:
        return False
    return values.size > 0 and max(-int(values.min()), int(values.max())) > _EXACT_INTEGERS


def _stored(values: Array, own: bool, place: Callable[..., str]) -> Array:
    """Return the values, unchanged, in a type and an order that the core reads."""
    dtype = values.dtype
    if dtype not in _STORED:
        narrow = np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64
        dtype = np.dtype(np.uint8 if dtype == np.bool_ else narrow)
    elif not own and values.flags.c_contiguous and values.flags.aligned:
        return values
    _knnkit.ensure_room(values.size * dtype.itemsize)
    with np.errstate(over="ignore", invalid="ignore"):
        rows = np.array(values, dtype, order="C")
        if values.itemsize > 8 or _has_huge_integers(values):
            changed = (rows.astype(values.dtype) != values) & (values == values)
            if changed.any():
                at = _first(changed)
                raise ValueError(
                    f"{place(*at)} is {values[at]}, which float64 cannot hold exactly; subtract an "
                    "offset, or accept the rounding with astype(float)"
                )
    return rows


def _check_names(table: Table, expected: tuple[str, ...]) -> None:
    names = table.names or ()
    if sorted(names) == sorted(expected):
        moved = [name for name, other in zip(names, expected, strict=True) if name != other]
        problem = f"are in another order, starting with {moved[:5]}"
    elif any(side == tuple(map(str, range(len(side)))) for side in (names, expected)):
        return  # a frame whose columns were never named
    else:
        unexpected, missing = set(names) - set(expected), set(expected) - set(names)
        problem = f"differ: unexpected {sorted(unexpected)[:5]}, missing {sorted(missing)[:5]}"
    raise ValueError(f"the columns of {table.what} {problem}; select the stored rows' columns")
