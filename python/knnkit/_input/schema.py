"""What an index's rows look like, and how further rows and queries are brought into line."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator

import numpy as np

from .. import _knnkit
from .._arrays import Array, Flags
from .._cached import cached_property
from . import categories, labels, ragged, text, times
from .accepts import Accepts, Order
from .bits import PackedBits
from .categories import Vocabulary
from .columns import Declared
from .labels import Names
from .rows import Matrix, Rows, dense, is_sparse, reordered, to_floats
from .sequences import Sequences
from .sparse import Sparse, canonical, has_repeats
from .table import Table
from .times import Time
from .values import Place, check_binary, check_finite, stored

# Values of queries that are converted at once: bounds the memory that a search adds.
_QUERY_VALUES = 1 << 23
# Entries that a stored sparse row or sequence is assumed to have, without a look at it.
_USUAL_ENTRIES = 128
# Unused categories are looked for each time that this share of the rows has been removed.
_REMOVED_SHARE = 0.25
# Up to this many categories in a column take too little memory to be worth that.
_FEW_CATEGORIES = 256


@dataclasses.dataclass(frozen=True)
class Schema:
    """The form of the stored rows."""

    accepts: Accepts
    dim: int
    layout: str  # "dense", "bits", "sparse" or "sequences", whose channels `dim` counts
    dtype: str  # of the rows as they were given
    names: Names | None = None
    from_strings: bool = False
    vocabularies: dict[int, Vocabulary] = dataclasses.field(default_factory=dict)
    times: dict[int, Time] = dataclasses.field(default_factory=dict)
    order: Order | None = None  # which given column each stored one is, if they were reordered
    removed: int = 0  # rows removed since unused categories were last forgotten
    channel_axis: bool = False  # whether a series is (steps, channels), rather than (steps,)

    @classmethod
    def of(cls, table: Table, accepts: Accepts) -> "Schema":
        """Choose the form for an index's first rows."""
        values, names, dim = table.values, table.names, table.shape[1]
        if dim == 0:
            raise ValueError(f"{table.what} has no columns (shape {table.shape}); it needs one")
        if isinstance(values, Sequences):
            form = "sequences", values.dtype.name, table.labels, table.from_strings
            return cls(accepts, dim, *form, channel_axis=table.channel_axis)
        if table.labels:
            labels.check_order(table.labels, labels.numbered(dim), table.what)
        text.check_split(table)
        dtype = values.dtype.name
        packs = accepts.bits == "always" or (accepts.bits == "booleans" and dtype == "bool")
        # A frame is a mixed table even if its columns are sparse.
        stays_sparse = is_sparse(values) and not (accepts.mixed and names)
        layout = "sparse" if stays_sparse else "bits" if packs else "dense"
        vocabularies = accepts.vocabularies(table) if accepts.text and layout == "dense" else {}
        dtype = "object" if table.categories else dtype
        return cls(
            accepts,
            dim,
            layout,
            dtype,
            names,
            table.from_strings,
            vocabularies,
            table.times if accepts.mixed else {},
            accepts.order(names),
        )

    @cached_property
    def is_plain(self) -> bool:
        """Whether an array of finite numbers is a set of rows as it stands."""
        is_recoded = self.vocabularies or self.times or self.from_strings or self.order
        return self.layout == "dense" and not (is_recoded or self.accepts.binary)

    @property
    def categorical(self) -> Flags:
        """Which columns hold categories that have no order."""
        flags = labels.chosen(self.accepts.categorical, "categorical", self.names, self.dim)
        flags[[at for at, known in self.vocabularies.items() if not known.ordered]] = True
        return flags | self.from_strings

    def table(self, data: object, what: str, *, single: bool = True) -> Table:
        """Read more rows or queries. With `single`, 1-D input is one row."""
        if self.layout == "sequences":
            row_axes = 1 + self.channel_axis if single else None
            return self.conforming(ragged.read(data, what, row_axes=row_axes))
        single &= self.dim > 1 or not self.from_strings  # else characters are whole strings
        strings = self.from_strings or not (self.vocabularies or self.times)
        table = Table.of(data, what, text=self.accepts.text, strings=strings, single=single)
        return self.conforming(table)

    def conforming(self, table: Table) -> Table:
        """Return the table, if its columns are the rows'."""
        if self.layout == "sequences" or isinstance(table.values, Sequences):
            return self._conforming_sequences(ragged.read(table, table.what))
        if table.names != self.names and table.names and not self.accepts.order(table.names):
            labels.check_names(table.names, self.names or labels.numbered(self.dim), table.what)
        elif table.labels and table.labels != self.names:
            labels.check_order(table.labels, self.names or (), table.what)
            labels.check_order(table.labels, labels.numbered(self.dim), table.what)
        if table.shape[1] != self.dim:
            raise ValueError(self._wrong_width(table))
        if table.from_strings and not self.from_strings:
            raise TypeError(
                f"{table.what} holds strings, but the stored rows are numbers or categories"
            )
        return table

    def _conforming_sequences(self, table: Table) -> Table:
        def kind(of: Table | Schema, channels: int) -> str:
            return "strings" if of.from_strings else f"series of {channels} channel(s)"

        if self.layout != "sequences":
            raise ValueError(
                f"{table.what} holds sequences, but the stored rows are a table of {self.dim} "
                f"columns; describe {self.accepts.label} with sequences=True"
            )
        assert isinstance(table.values, Sequences)
        if not table.values.data.size:  # such rows show neither their kind nor their channels
            values = dataclasses.replace(table.values, channels=self.dim)
            return dataclasses.replace(table, values=values, shape=values.shape)
        if table.labels and self.names:
            labels.check_order(table.labels, self.names, table.what)
        given, stored = kind(table, table.shape[1]), kind(self, self.dim)
        if given != stored:
            raise ValueError(f"{table.what} holds {given}, but the stored rows are {stored}")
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
        before = [(vocabulary, vocabulary.issued) for vocabulary in self.vocabularies.values()]
        try:
            yield
        except BaseException:
            for vocabulary, issued in before:
                vocabulary.roll_back(issued)
            raise

    def pruned(self, parts: Iterable[Rows]) -> "Schema":
        """Return a schema with only the categories in these parts, which hold every live row.

        This schema is left as it is, for searches that still use it. No code changes.
        """
        if not self.vocabularies:
            return self
        columns = list(self.vocabularies)
        used = np.vstack(
            [np.empty((0, len(columns))), *(dense(part)[:, columns] for part in parts)]
        )
        kept = {
            column: self.vocabularies[column].keeping(codes)
            for column, codes in zip(columns, used.T, strict=True)
        }
        return dataclasses.replace(self, vocabularies=kept, removed=0)

    def after_removal(self, removed: int, live: int, parts: Iterable[Rows]) -> "Schema":
        """Return the schema to go on with, once `removed` rows have gone and `live` remain.

        Now and then it is `pruned`, at a constant cost for each removed row. Only then does it
        iterate over `parts`.
        """
        if all(len(known.categories) <= _FEW_CATEGORIES for known in self.vocabularies.values()):
            return self
        if self.removed + removed < _REMOVED_SHARE * live:
            return dataclasses.replace(self, removed=self.removed + removed)
        return self.pruned(parts)

    def ready_queries(self, queries: Table) -> int | None:
        """Return the number of queries, if they are rows of a plain schema as they stand."""
        is_named = queries.names and self.accepts.column_order
        is_coded = queries.categories or queries.times
        if type(queries.values) is not np.ndarray or is_coded or is_named:
            return None
        return _knnkit.ready_queries(queries.values, self.dim)

    def step(self, queries: Table | None) -> int:
        """Return how many queries, or stored rows, to convert at once."""
        width = self.dim
        if queries and isinstance(queries.values, Sequences):
            width = queries.values.data.size // (queries.shape[0] + 1)
        elif self.layout in ("sparse", "sequences") and queries is None:
            width = _USUAL_ENTRIES
        elif self.layout == "sparse" and queries and is_sparse(queries.values):
            width = queries.values.nnz // (queries.shape[0] + 1)
        return max(_QUERY_VALUES // max(width, 8), 1)

    def rows(self, table: Table, *, to_store: bool = False) -> Rows:
        """Convert and check a table. If `to_store`, copy the rows and learn their categories."""
        if isinstance(table.values, Sequences):
            return self._sequences(table.values, table, to_store)
        if self.is_plain and table.is_plain:
            copy = to_store and not table.is_copy
            return self._checked(np.asarray(table.values), table.place, copy=copy)
        if table.times != self.times:
            self._check_times(table)
        rows = self._converted(table, to_store)
        if self.accepts.column_order is None:
            return rows
        # Names that are the stored ones keep the stored order, whatever they seem to say.
        order = self.accepts.order(table.names) if table.names != self.names else None
        return reordered(rows, order or self.order)

    def _converted(self, table: Table, to_store: bool) -> Rows:
        values = table.values
        if isinstance(values, PackedBits):
            if self.layout == "bits":
                return values.copy() if to_store else values
            values = values.unpack()
        elif not isinstance(values, np.ndarray):
            assert not isinstance(values, Sequences)
            if self.layout == "sparse":
                return self._sparse(values, table, to_store)
            _knnkit.ensure_room(math.prod(table.shape) * values.dtype.itemsize)
            values = values.toarray()
        if self.vocabularies or table.categories or self.from_strings != table.from_strings:
            values = self._recoded(dataclasses.replace(table, values=values), grow=to_store)
        if self.layout == "bits" and values.dtype == np.bool_:
            return PackedBits(np.packbits(values, axis=1), self.dim)
        rows = self._checked(values, table.place, copy=to_store)
        if self.layout == "sparse":
            import scipy.sparse

            return scipy.sparse.csr_array(rows)
        return rows if self.layout == "dense" else self._pack(rows, table)

    def _check_times(self, table: Table) -> None:
        """Refuse a column that holds dates or durations in only one of the table and the rows."""
        for at in sorted({*table.times, *self.times}):
            given, expected = table.times.get(at), self.times.get(at)
            if given == expected or (self.accepts.mixed and at in self.vocabularies):
                continue
            column = f"{table.column(at)} of {table.what}"
            if not self.accepts.mixed:
                dtype = "timedelta64" if given is Time.DURATIONS else "datetime64"
                raise TypeError(
                    f"{column} has type {dtype}; convert it to numbers, or use metric='gower'"
                )
            places, items = table.listed(at)
            known = np.array([item is not None for item in items], np.bool_)[places]
            if known.any():
                row = int(known.argmax())
                raise ValueError(
                    f"{table.place(row, at)} is {items[places[row]]!r}, but the stored rows have "
                    f"{expected or 'numbers'} there; convert the column to those"
                )

    def _recoded(self, table: Table, *, grow: bool) -> Array:
        """Return dense values with their categories as the stored rows have them."""
        columns = {}
        for at in range(self.dim) if self.from_strings else sorted(table.categories):
            if self.from_strings:
                columns[at] = categories.as_letters(table, at)
            elif at not in self.vocabularies:
                columns[at] = self._as_numbers(table, at)
        for at, vocabulary in self.vocabularies.items():
            columns[at] = vocabulary.encode(table, at, grow=grow)
        dtype = np.result_type(*{column.dtype for column in columns.values()})
        if len(columns) == self.dim:
            values = np.empty(table.shape, dtype, order="F")
        else:
            values = dense(table.values).astype(
                np.result_type(dtype, table.values.dtype), order="F"
            )
        for at, column in columns.items():
            values[:, at] = column
        return values

    def _as_numbers(self, table: Table, column: int) -> Array:
        if self.accepts.text:
            return categories.as_numbers(table, column, "the stored rows have numbers there")
        remedy = (
            "encode or drop the column, or use metric='gower' for a mixed table or 'hamming' for "
            "categories"
        )
        return categories.as_numbers(table, column, f"{self.accepts.label} needs numbers", remedy)

    def _sequences(self, given: Sequences, table: Table, to_store: bool) -> Sequences:
        def place(entry: int) -> str:
            row = given.offsets.searchsorted(entry, "right") - 1
            step = (entry - given.offsets[row]) // self.dim
            return f"row {table.first + row}, step {step} of {table.what}"

        data = self._checked(given.data, place, copy=to_store)
        return Sequences(data, np.array(given.offsets), self.dim)

    def _sparse(self, matrix: Sparse, table: Table, to_store: bool) -> Sparse:
        if self.accepts.ordered or has_repeats(matrix):
            matrix = canonical(matrix)

        def place(entry: int) -> str:
            row = matrix.indptr.searchsorted(entry, "right") - 1
            return table.place(row, matrix.indices[entry])

        data = self._checked(matrix.data, place, copy=to_store and matrix is table.values)
        if data is matrix.data and matrix.indices.flags.carray and matrix.indptr.flags.carray:
            return matrix
        return type(matrix)((data, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)

    def _checked(self, values: Array, place: Place, *, copy: bool) -> Array:
        """Return numbers as the core reads them, if the metric can take them."""
        accepts, values = self.accepts, stored(values, place, copy=copy)
        check_finite(values, place, None if accepts.nan else accepts.nan_remedy)
        if accepts.binary:
            reason = (
                f"{accepts.label} takes only 0 and 1; use metric='jaccard' to count every other "
                "value as 1, or 'braycurtis' to compare counts"
            )
            check_binary(values, place, reason)
        return values

    def _pack(self, rows: Array, table: Table) -> PackedBits:
        if self.accepts.bits != "always":
            remedy = "the stored rows are bits; pass booleans, or build the index from integers"
            check_binary(rows, table.place, remedy)
        return PackedBits(np.packbits(rows != 0, axis=1), self.dim)

    def redeclared(self, table: Table) -> Table:
        """Restore to a table of `original` rows the column names and categorical types they had."""
        if not (self.order or (self.accepts.mixed and self.vocabularies)):
            return table
        values, listed = dense(table.values).astype(np.float64), table.categories.copy()
        for at, known in self.vocabularies.items():
            values[:, at], items = table.listed(at)
            listed[at] = Declared(items, [*known.categories] if known.ordered else None)
        names = self.names if self.order else None
        return dataclasses.replace(table, values=values, names=names, categories=listed)

    def for_plugin(self, rows: Rows) -> Matrix | list[str] | list[Array]:
        """Return a float64 copy that a plugin may change. Sequences are a list of their rows."""
        if not isinstance(rows, Sequences):
            return to_floats(rows)
        if self.from_strings:
            return rows.strings()
        return rows.astype(np.float64).arrays(self.channel_axis)

    def original(self, rows: Rows) -> Matrix:
        """Return stored rows as the user would know them."""
        if isinstance(rows, Sequences):
            as_given = dataclasses.replace(rows, data=self._as_given(rows.data))
            listed = rows.strings() if self.from_strings else as_given.arrays(self.channel_axis)
            return np.fromiter(listed, object, len(rows))
        if self.order:
            rows = reordered(rows, tuple(np.argsort(self.order)))
        if isinstance(rows, PackedBits):
            return rows.unpack()
        if self.from_strings:
            return np.ascontiguousarray(rows, np.uint32).view(f"U{self.dim}")[:, 0]
        if self.vocabularies or self.times:
            rows = dense(rows)
            table = rows.astype(object)
            for column, vocabulary in self.vocabularies.items():
                table[:, column] = vocabulary.decode(rows[:, column])
            for column, kind in self.times.items():
                table[:, column] = [times.to_object(float(x), kind) for x in rows[:, column]]
            return table
        return self._as_given(rows) if isinstance(rows, np.ndarray) else rows

    def _as_given(self, values: Array) -> Array:
        """Return values as the integers or booleans that they were given as, if they all fit."""
        if np.dtype(self.dtype).kind not in "biu":
            return values
        with np.errstate(invalid="ignore"):
            whole = values.astype(self.dtype)
        return whole if np.array_equal(whole, values) else values
