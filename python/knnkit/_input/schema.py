"""What an index's rows look like, and how further rows and queries are brought into line."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import _knnkit
from .._threads import threads
from . import categories
from .bits import PackedBits
from .categories import Vocabulary
from .columns import Array, HugeIntegers, has_huge_integers
from .rows import Rows, blocks, is_sparse
from .sparse import canonical, has_repeats
from .table import Table

_WORTH_THREADS = 8 << 20  # bytes to copy
_STORED = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))
# Values of queries that are converted at once: bounds the memory that a search adds.
_QUERY_VALUES = 1 << 23
# Assumed for a sparse row that is not at hand.
_USUAL_ENTRIES = 128


class Accepts(NamedTuple):
    """What a metric can take."""

    label: str
    nan: bool = False
    text: bool = False
    bits: Literal["never", "booleans", "always"] = "never"
    ordered: bool = True  # whether it needs the columns of a sparse row in order
    nan_remedy: str = "impute it, or use metric='nan_euclidean' or 'gower'"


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
        dtype = "bool" if isinstance(values, PackedBits) else values.dtype.name
        packs = accepts.bits == "always" or (accepts.bits == "booleans" and dtype == "bool")
        layout = "sparse" if is_sparse(values) else "bits" if packs else "dense"
        coded = _coded_columns(table, accepts) if accepts.text and layout == "dense" else []
        dtype = "object" if table.categories else dtype
        vocabularies: dict[int, Vocabulary] = {column: {} for column in coded}
        return cls(accepts, dim, layout, dtype, table.names, table.from_strings, vocabularies)

    def table(self, data: Any, what: str, *, single: bool = True) -> Table:
        """Read more rows or queries. With `single`, 1-D input is one row."""
        single &= self.dim > 1 or not self.from_strings  # else characters are whole strings
        text, strings = self.accepts.text, self.from_strings or not self.vocabularies
        return self.conforming(Table.of(data, what, text=text, strings=strings, single=single))

    def conforming(self, table: Table) -> Table:
        """Return the table, if its columns are the rows'."""
        if table.names != self.names and table.names and self.names:
            _check_names(table, self.names)
        if table.shape[1] != self.dim:
            raise ValueError(self._wrong_width(table))
        if table.from_strings and not self.from_strings:
            raise TypeError(
                f"{table.what} holds strings, but the stored rows are numbers or categories"
            )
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

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """Forget the categories that are learned in the block, if it fails."""
        sizes = [len(vocabulary) for vocabulary in self.vocabularies.values()]
        try:
            yield
        except BaseException:
            for vocabulary, size in zip(self.vocabularies.values(), sizes, strict=True):
                while len(vocabulary) > size:
                    vocabulary.popitem()
            raise

    def reads_in_place(self, queries: Table | None) -> bool:
        """Tell whether dense queries, or stored rows, can be searched without a temporary."""
        if queries is None:
            return True
        is_array = type(queries.values) is np.ndarray and not queries.categories
        return is_array and _is_stored(queries.values) and not self.accepts.nan

    def step(self, queries: Table | None) -> int:
        """Return how many queries, or stored rows, to convert at once."""
        width = self.dim
        if self.layout == "sparse" and queries is None:
            width = _USUAL_ENTRIES
        elif self.layout == "sparse" and queries and is_sparse(queries.values):
            width = queries.values.nnz // (queries.shape[0] + 1)
        return max(_QUERY_VALUES // max(width, 8), 1)

    def rows(self, table: Table, *, own: bool = False) -> Rows:
        """Convert and check a table. With `own`, copy the rows and learn their categories."""
        values = table.values
        if isinstance(values, PackedBits):
            if self.layout == "bits":
                return values.copy() if own else values
            values = values.unpack()
        elif not isinstance(values, np.ndarray):
            if self.layout == "sparse":
                return self._sparse(table, own)
            _knnkit.ensure_room(math.prod(table.shape) * values.dtype.itemsize)
            values = values.toarray()
        if self.vocabularies or table.categories or self.from_strings != table.from_strings:
            values = self._recoded(dataclasses.replace(table, values=values), grow=own)
        if self.layout == "bits" and values.dtype == np.bool_:
            return PackedBits(np.packbits(values, axis=1), self.dim)
        rows = _stored(values, own, table.place)
        if rows.dtype != np.uint8:
            self._check_finite(rows, table.place)
        if self.layout == "sparse":
            import scipy.sparse

            return scipy.sparse.csr_array(rows)
        return rows if self.layout == "dense" else self._pack(rows, table)

    def _recoded(self, table: Table, *, grow: bool) -> Array:
        """Return dense values with their categories as the stored rows have them."""
        remedy = (
            "the stored rows have numbers there"
            if self.accepts.text
            else f"{self.accepts.label} needs numbers; encode or drop the column, or use "
            "metric='gower' for a mixed table or 'hamming' for categories"
        )
        columns = {}
        for at in range(self.dim) if self.from_strings else sorted(table.categories):
            if self.from_strings:
                columns[at] = categories.as_letters(table, at)
            elif at not in self.vocabularies:
                columns[at] = categories.as_numbers(table, at, remedy)
        for at, vocabulary in self.vocabularies.items():
            columns[at] = categories.encode(table, at, vocabulary, grow=grow)
        dtype = np.result_type(*{column.dtype for column in columns.values()})
        if len(columns) == self.dim:
            values = np.empty(table.shape, dtype, order="F")
        else:
            values = table.values.astype(np.result_type(dtype, table.values.dtype), order="F")
        for at, column in columns.items():
            values[:, at] = column
        return values

    def _sparse(self, table: Table, own: bool) -> Rows:
        matrix = table.values
        if self.accepts.ordered or has_repeats(matrix):
            matrix = canonical(matrix)

        def place(entry: int) -> str:
            row = matrix.indptr.searchsorted(entry, "right") - 1
            return table.place(row, matrix.indices[entry])

        data = _stored(matrix.data, own and matrix is table.values, place)
        self._check_finite(data, place)
        if data is matrix.data and matrix.indices.flags.carray and matrix.indptr.flags.carray:
            return matrix
        return type(matrix)((data, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)

    def _check_finite(self, values: Array, place: Callable[..., str]) -> None:
        if not values.size or math.isfinite(_knnkit.magnitude(values, 1)):
            return
        bad = np.isinf(values) if self.accepts.nan else ~np.isfinite(values)
        if bad.any():
            at = _first(bad)
            if np.isnan(values[at]):
                raise ValueError(f"{place(*at)} is NaN, a missing value; {self.accepts.nan_remedy}")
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


def _coded_columns(table: Table, accepts: Accepts) -> list[int]:
    """Return the columns that are stored as codes, for a metric that takes categories."""
    values, every = table.values, range(table.shape[1])
    if isinstance(values, PackedBits) or values.dtype == np.bool_:
        return list(every)
    if accepts.bits != "booleans":
        listed = table.categories.items()
        return sorted(at for at, items in listed if not isinstance(items, HugeIntegers))
    # The metric only asks whether values are equal, so codes can stand in for huge integers.
    if has_huge_integers(values):
        return [at for at in every if has_huge_integers(values[:, at])]
    return sorted(table.categories)


def _is_stored(values: Array) -> bool:
    return values.dtype in _STORED and values.flags.c_contiguous and values.flags.aligned


def _stored(values: Array, own: bool, place: Callable[..., str]) -> Array:
    """Return the values, unchanged, in a type and an order that the core reads."""
    if not own and _is_stored(values):
        return values
    dtype = values.dtype
    if dtype not in _STORED:
        narrow = np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64
        dtype = np.dtype(np.uint8 if dtype == np.bool_ else narrow)
    _knnkit.ensure_room(values.size * dtype.itemsize)
    rows = np.empty(values.shape, dtype)
    if values.nbytes > _WORTH_THREADS and values.dtype == dtype and values.flags.c_contiguous:
        _knnkit.copy(values.view(np.uint8), rows.view(np.uint8), threads())
        return rows
    for block in blocks(values):
        given, copied = values[block], rows[block]
        if given.itemsize <= 8 and not has_huge_integers(given):
            copied[...] = given
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            copied[...] = given
            changed = (copied.astype(given.dtype) != given) & (given == given)
        if changed.any():
            row, *column = _first(changed)
            cell = place(block.start + row, *column)
            raise ValueError(f"{cell} {categories.inexact(given[changed][0])}")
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
