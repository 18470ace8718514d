"""What an index's rows look like, and how further rows and queries are brought into line."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .. import _knnkit
from .._arrays import Array, Flags
from .._cached import cached_property
from .._threads import threads
from . import categories, labels, text, times
from .bits import PackedBits
from .categories import Vocabulary
from .columns import Declared, HugeIntegers, has_huge_integers
from .labels import Names
from .rows import Rows, blocks, dense, is_sparse
from .sparse import canonical, has_repeats
from .table import Table
from .times import Time

Order: TypeAlias = tuple[int, ...]

_WORTH_THREADS = 8 << 20  # bytes to copy
_STORED = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))
# Values of queries that are converted at once: bounds the memory that a search adds.
_QUERY_VALUES = 1 << 23
# Assumed for a sparse row that is not at hand.
_USUAL_ENTRIES = 128
# Unused categories are looked for each time that this share of the rows has been removed.
_REMOVED_SHARE = 0.25
# Up to this many categories in a column take too little memory to be worth that.
_FEW_CATEGORIES = 256


class Accepts(NamedTuple):
    """What a metric can take."""

    label: str
    nan: bool = False
    text: bool = False
    bits: Literal["never", "booleans", "always"] = "never"
    ordered: bool = True  # whether it needs the columns of a sparse row in order
    nan_remedy: str = "impute it, or use metric='nan_euclidean' or 'gower'"
    mixed: bool = False  # whether it treats numbers and categories differently
    categorical: object = None  # for such a metric, the columns that the user calls categories
    binary: bool = False  # whether it takes only 0 and 1
    column_order: Callable[[Names], Sequence[int] | None] | None = None


@dataclasses.dataclass(frozen=True)
class Schema:
    """The form of the stored rows."""

    accepts: Accepts
    dim: int
    layout: str  # "dense", "bits" or "sparse"
    dtype: str  # of the rows as they were given
    names: Names | None = None
    from_strings: bool = False
    vocabularies: dict[int, Vocabulary] = dataclasses.field(default_factory=dict)
    times: dict[int, Time] = dataclasses.field(default_factory=dict)
    order: Order | None = None  # which given column each stored one is, if they were reordered
    removed: int = 0  # rows removed since unused categories were last forgotten

    @classmethod
    def of(cls, table: Table, accepts: Accepts) -> "Schema":
        """Choose the form for an index's first rows."""
        values, names, dim = table.values, table.names, table.shape[1]
        if dim == 0:
            raise ValueError(f"{table.what} has no columns (shape {table.shape}); it needs one")
        if table.labels:
            labels.check_order(table.labels, labels.numbered(dim), table.what)
        text.check_split(table)
        dtype = "bool" if isinstance(values, PackedBits) else values.dtype.name
        packs = accepts.bits == "always" or (accepts.bits == "booleans" and dtype == "bool")
        # A frame is a mixed table even if its columns are sparse.
        stays_sparse = is_sparse(values) and not (accepts.mixed and names)
        layout = "sparse" if stays_sparse else "bits" if packs else "dense"
        vocabularies = _vocabularies(table, accepts) if accepts.text and layout == "dense" else {}
        dtype = "object" if table.categories else dtype
        kinds, order = table.times if accepts.mixed else {}, _order(accepts, names)
        return cls(
            accepts, dim, layout, dtype, names, table.from_strings, vocabularies, kinds, order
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
        single &= self.dim > 1 or not self.from_strings  # else characters are whole strings
        strings = self.from_strings or not (self.vocabularies or self.times)
        table = Table.of(data, what, text=self.accepts.text, strings=strings, single=single)
        return self.conforming(table)

    def conforming(self, table: Table) -> Table:
        """Return the table, if its columns are the rows'."""
        if table.names != self.names and table.names and not _order(self.accepts, table.names):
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

    def pruned(self, parts: Iterable[Array]) -> "Schema":
        """Return a schema with only the categories in these parts, which hold every live row.

        This schema is left as it is, for searches that still use it. No code changes.
        """
        if not self.vocabularies:
            return self
        numbers = list(self.vocabularies)
        used = np.concatenate([np.empty((0, len(numbers))), *(part[:, numbers] for part in parts)])
        kept = {at: self.vocabularies[at].keeping(c) for at, c in zip(numbers, used.T, strict=True)}
        return dataclasses.replace(self, vocabularies=kept, removed=0)

    def after_removal(self, removed: int, live: int, parts: Iterable[Array]) -> "Schema":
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
        if (
            type(queries.values) is not np.ndarray
            or queries.categories
            or queries.times
            or is_named
        ):
            return None
        return _knnkit.ready_queries(queries.values, self.dim)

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
        if self.is_plain and table.is_plain:
            rows = _stored(table.values, own, table.place)
            self._check_finite(rows, table.place)
            return rows
        if table.times != self.times:
            self._check_times(table)
        rows = self._converted(table, own)
        if self.accepts.column_order is None:
            return rows
        order = _order(self.accepts, table.names) if table.names != self.names else None
        return _reordered(rows, order or self.order)

    def _converted(self, table: Table, own: bool) -> Rows:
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
        self._check_values(rows, table.place)
        if self.layout == "sparse":
            import scipy.sparse

            return scipy.sparse.csr_array(rows)
        return rows if self.layout == "dense" else self._pack(rows, table)

    def _check_times(self, table: Table) -> None:
        """Refuse a column that holds dates or durations in only one of the table and the rows."""
        for at in sorted({*table.times, *self.times}):
            given, stored = table.times.get(at), self.times.get(at)
            if given == stored or (self.accepts.mixed and at in self.vocabularies):
                continue
            column = f"{table.column(at)} of {table.what}"
            if not self.accepts.mixed:
                dtype = "timedelta64" if given is Time.DURATIONS else "datetime64"
                raise TypeError(
                    f"{column} has type {dtype}; convert it to numbers, or use metric='gower'"
                )
            places, items = dataclasses.replace(table, values=dense(table.values)).listed(at)
            known = np.array([item is not None for item in items], np.bool_)[places]
            if known.any():
                row = int(known.argmax())
                raise ValueError(
                    f"{table.place(row, at)} is {items[places[row]]!r}, but the stored rows have "
                    f"{stored or 'numbers'} there; convert the column to those"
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
            values = table.values.astype(np.result_type(dtype, table.values.dtype), order="F")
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

    def _sparse(self, table: Table, own: bool) -> Rows:
        matrix = table.values
        if self.accepts.ordered or has_repeats(matrix):
            matrix = canonical(matrix)

        def place(entry: int) -> str:
            row = matrix.indptr.searchsorted(entry, "right") - 1
            return table.place(row, matrix.indices[entry])

        data = _stored(matrix.data, own and matrix is table.values, place)
        self._check_values(data, place)
        if data is matrix.data and matrix.indices.flags.carray and matrix.indptr.flags.carray:
            return matrix
        return type(matrix)((data, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)

    def _check_values(self, values: Array, place: Callable[..., str]) -> None:
        self._check_finite(values, place)
        if self.accepts.binary:
            _check_binary(
                values,
                place,
                f"{self.accepts.label} takes only 0 and 1; use metric='jaccard' to count every "
                "other value as 1, or 'braycurtis' to compare counts",
            )

    def _check_finite(self, values: Array, place: Callable[..., str]) -> None:
        if values.itemsize == 1 or not values.size or math.isfinite(_knnkit.magnitude(values, 1)):
            return
        bad = np.isinf(values) if self.accepts.nan else ~np.isfinite(values)
        if bad.any():
            at = _first(bad)
            if np.isnan(values[at]):
                raise ValueError(f"{place(*at)} is NaN, a missing value; {self.accepts.nan_remedy}")
            raise ValueError(f"{place(*at)} is infinity; replace it with a finite number")

    def _pack(self, rows: Array, table: Table) -> PackedBits:
        if self.accepts.bits != "always":
            remedy = "the stored rows are bits; pass booleans, or build the index from integers"
            _check_binary(rows, table.place, remedy)
        return PackedBits(np.packbits(rows != 0, axis=1), self.dim)

    def original(self, rows: Rows) -> Any:
        """Return stored rows as the user would know them."""
        if self.order:
            rows = _reordered(rows, tuple(np.argsort(self.order)))
        if self.from_strings:
            return np.ascontiguousarray(rows, np.uint32).view(f"U{self.dim}")[:, 0]
        if self.vocabularies or self.times:
            table = rows.astype(object)
            for column, vocabulary in self.vocabularies.items():
                table[:, column] = vocabulary.decode(rows[:, column])
            for column, kind in self.times.items():
                table[:, column] = [times.to_object(float(x), kind) for x in rows[:, column]]
            return table
        if self.layout == "bits":
            return rows.unpack()
        if np.dtype(self.dtype).kind in "biu" and self.layout == "dense":
            with np.errstate(invalid="ignore"):
                whole = rows.astype(self.dtype)
            return whole if np.array_equal(whole, rows) else rows
        return rows


def _first(flags: Array) -> tuple[np.intp, ...]:
    return np.unravel_index(flags.argmax(), flags.shape)


def _check_binary(values: Array, place: Callable[..., str], remedy: str) -> None:
    if (other := (values != 0) & (values != 1)).any():
        raise ValueError(f"{place(*_first(other))} is {values[_first(other)]}, but {remedy}")


def _order(accepts: Accepts, names: Names | None) -> Order | None:
    """Return the order in which the metric wants these columns, if their names tell it."""
    order = accepts.column_order(names) if names and accepts.column_order else None
    return None if order is None else tuple(order)


def _reordered(rows: Rows, order: Order | None) -> Rows:
    if order is None or order == tuple(range(len(order))):
        return rows
    if isinstance(rows, PackedBits):
        return PackedBits(np.packbits(rows.unpack()[:, order], axis=1), rows.n_bits)
    return canonical(rows[:, order]) if is_sparse(rows) else rows.take(order, axis=1)


def _vocabularies(table: Table, accepts: Accepts) -> dict[int, Vocabulary]:
    """Return a new vocabulary for each column that is to be stored as codes."""
    coded = _coded_columns(table, accepts)
    vocabularies = {at: Vocabulary() for at in coded}
    if not accepts.mixed:
        return vocabularies
    declared = labels.chosen(accepts.categorical, "categorical", table.names, table.shape[1])
    for at, items in table.categories.items():
        if declared[at] or at not in vocabularies:
            continue
        if isinstance(items, Declared):
            if items.levels is not None:
                vocabularies[at] = Vocabulary.of_levels(items.levels)
        elif misread := text.misread(table, at):
            name = table.names[at] if table.names else at
            raise ValueError(
                f"{table.place(misread.row, at)} is text ({misread.cell!r}) in a column that is "
                f"mostly {misread.holds}; {misread.remedy}. If it does hold categories, pass "
                f"metric_params={{'categorical': [{name!r}]}}"
            )
    return vocabularies


def _coded_columns(table: Table, accepts: Accepts) -> list[int]:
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
    flags = values.flags
    return flags.c_contiguous and flags.aligned and values.dtype in _STORED


def _stored(values: Array, own: bool, place: Callable[..., str]) -> Array:
    """Return the values, unchanged, in a type and an order that the core reads."""
    if _is_stored(values) and not (own and values.nbytes > _WORTH_THREADS):
        return values.copy() if own else values
    dtype = values.dtype
    if dtype not in _STORED:
        narrow = np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64
        dtype = np.dtype(np.uint8 if dtype == np.bool_ else narrow)
    _knnkit.ensure_room(values.size * dtype.itemsize)
    if _is_stored(values):
        _, _, (flat,) = _knnkit.copy(values, threads())
        return flat.reshape(values.shape)
    rows = np.empty(values.shape, dtype)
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
