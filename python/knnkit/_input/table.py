"""Whatever the user passed, as a 2-D table. Numbers are not yet converted, checked or copied."""

import dataclasses
import numbers
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, dtype_named, is_bfloat16
from . import columns, times
from .bits import PackedBits
from .columns import BOOLEANS, Categories
from .frames import Frame, is_frame
from .labels import Names
from .rows import Rows, dense, is_sparse
from .sequences import code_points
from .sparse import Sparse, as_csr
from .times import Time


@dataclasses.dataclass(slots=True)
class Table:
    """Data, and how messages refer to it."""

    what: str
    values: Rows  # but of any type of number, and in any order
    shape: tuple[int, int]
    names: Names | None = None
    from_strings: bool = False  # each row was a string, and each value is a code point
    first: int = 0  # the number of its first row, if it is part of a larger table
    categories: Categories = dataclasses.field(default_factory=dict)
    times: dict[int, Time] = dataclasses.field(default_factory=dict)  # held as microseconds
    # A Series' labels that are not text. They may be column names, or only a run of row numbers.
    # For series that were the rows of a frame, its columns' names.
    labels: Names | None = None
    channel_axis: bool = False  # each row was a series of shape (steps, channels)
    is_copy: bool = False  # no user holds its values, so they can be stored as they are

    @classmethod
    def of(
        cls, data: Any, what: str, *, text: bool, strings: bool = True, single: bool = False
    ) -> "Table":
        """Read `data`, unless it is a table already.

        `text` keeps categories apart from numbers; `strings` reads a list of strings as rows of
        characters; `single` reads any other 1-D input as one row.
        """
        if type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in "fiub":
            return cls(what, data, (data.shape[0], data.shape[1]))
        if isinstance(data, Table):
            return data
        if isinstance(data, PackedBits):
            return cls(what, data, data.shape)
        if is_sparse(data):
            return _from_sparse(data, what, single)
        if is_frame(data):
            return _from_frame(Frame.of(data, what), text)
        array = _as_array(data, what)
        if text and strings and array.ndim <= 1 and array.dtype.kind in "OSUT" and array.size:
            items = array.ravel().tolist()
            if isinstance(items[0], str | bytes) and not (single and _is_one_row(items)):
                return _from_strings(items, what)
        table = _from_array(array, what, text, single)
        if array.ndim == 1 and hasattr(data, "iloc"):  # one row of a pandas frame
            labels = tuple(map(str, data.index.tolist()))
            if data.index.inferred_type == "string":
                table.names = labels
            else:
                table.labels = labels
        return table

    @classmethod
    def first_rows(cls, data: object, what: str, dim: int, *, text: bool) -> "Table":
        """Read rows of which only the width is known. 1-D input is one row, or else strings."""
        table = cls.of(data, what, text=text, single=True)
        if text and dim == 1 and table.shape[0] == 1 and len(table.categories) > 1:
            table = cls.of(data, what, text=text)  # strings of one character each
        if table.shape[1] != dim:
            raise ValueError(f"{what} has {table.shape[1]} columns, but the index has {dim}")
        return table

    @property
    def is_plain(self) -> bool:
        """Whether it is an array of numbers and nothing more."""
        return type(self.values) is np.ndarray and not (
            self.names or self.categories or self.from_strings or self.times or self.labels
        )

    def listed(self, column: int) -> tuple[Array, list[object]]:
        """Return a column as places in a list of its values, in which None is a missing value."""
        values = dense(self.values)[:, column]
        if column in self.categories or values.dtype == np.bool_:
            return values.astype(np.intp), self.categories.get(column, BOOLEANS)
        distinct, places = np.unique(values, return_inverse=True)
        if column in self.times:
            return places, [times.to_object(x, self.times[column]) for x in distinct.tolist()]
        return places, [None if item != item else item for item in distinct.tolist()]

    def filled(self) -> "Table":
        """Return the table, if it has rows."""
        if self.shape[0] == 0:
            raise ValueError(f"{self.what} is empty: it has no rows (shape {self.shape})")
        return self

    def column(self, number: int) -> str:
        """Name a column."""
        return f"column {number if self.names is None else repr(self.names[number])}"

    def place(self, row: int, column: int) -> str:
        """Name a cell."""
        return f"row {self.first + row}, {self.column(column)} of {self.what}"

    def select(self, columns: list[int]) -> "Table":
        """Return some columns of a dense table."""
        places = list(enumerate(columns))
        return Table(
            self.what,
            dense(self.values)[:, columns],
            (self.shape[0], len(columns)),
            self.names and tuple(self.names[old] for old in columns),
            categories={new: self.categories[old] for new, old in places if old in self.categories},
            times={new: self.times[old] for new, old in places if old in self.times},
        )

    def part(self, start: int, stop: int) -> "Table":
        """Return some consecutive rows."""
        if start == 0 and stop >= self.shape[0]:
            return self
        values = self.values[start:stop]
        return dataclasses.replace(
            self, values=values, shape=values.shape, first=self.first + start
        )


def _from_frame(frame: Frame, text: bool) -> Table:
    if (vectors := frame.vectors()) is not None:
        return Table.of(vectors, frame.what, text=text)
    if (matrix := frame.sparse()) is not None:
        return Table(frame.what, as_csr(matrix), frame.shape, frame.names)
    values, categories, times = frame.read(text)
    return Table(frame.what, values, frame.shape, frame.names, categories=categories, times=times)


def _as_array(data: Any, what: str) -> Array:
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | bytes):
        return np.fromiter(data, object, len(data))  # NumPy would pad each, at 4 bytes a letter
    data = without_tensors(data)
    if hasattr(data, "mask") and isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        missing: Any = np.nan if data.dtype.kind in "fiub" else None
        return np.where(data.mask, missing, data.data)
    try:
        array = np.asarray(data)
    except ValueError:
        _check_lengths(data, what)
        return np.array(data, object)  # a cell holds a sequence, and will be named
    if array.dtype.kind in "SU" and not isinstance(data, np.ndarray):
        return np.asarray(data, dtype=object)  # NumPy would turn numbers beside text into text
    return _as_array(array.tolist(), what) if columns.holds_vectors(array) else array


def without_tensors(data: Any) -> Any:
    """Return a torch tensor as an array, a list of them as a list of arrays, and all else as is."""
    if isinstance(data, list | tuple) and data and _is_tensor(data[0]):
        return [without_tensors(row) for row in data]
    return _from_tensor(data.detach().cpu()) if _is_tensor(data) else data


def _is_tensor(data: object) -> bool:
    return hasattr(data, "requires_grad") and hasattr(data, "detach")


def _from_tensor(tensor: Any) -> Array:
    """Return a torch tensor's values. torch itself gives NumPy no bfloat16."""
    if str(tensor.dtype) == "torch.bfloat16":
        return np.asarray(tensor.view(sys.modules["torch"].int16)).view(dtype_named("bfloat16"))
    return np.asarray(tensor)


def _check_lengths(rows: Iterable[Any], what: str) -> None:
    lengths = []
    for row, cells in enumerate(rows):
        if not hasattr(cells, "__len__") and columns.is_missing(cells):
            raise ValueError(
                f"row {row} of {what} is missing ({cells!r}); drop that row, or fill it in"
            ) from None
        lengths.append(len(cells) if hasattr(cells, "__len__") else 1)
    for row, length in enumerate(lengths):
        if length != lengths[0]:
            raise ValueError(
                f"{what} is ragged: row {row} has length {length}, and row 0 has length "
                f"{lengths[0]}; pad or trim the rows to one length, or use a metric for sequences, "
                "such as 'levenshtein', 'dtw' or your own with sequences=True"
            ) from None


def _check_axes(shape: tuple[int, ...], what: str, single: bool) -> tuple[int, int]:
    if len(shape) == 2:
        return shape[0], shape[1]
    if shape == (0,):
        raise ValueError(f"{what} is empty; it needs rows of at least one column")
    if len(shape) == 1 and single:
        return 1, shape[0]
    advice = (
        "Reshape your data with reshape(-1, 1) for one column or reshape(1, -1) for one row"
        if len(shape) == 1
        else "Reshape your data to (rows, columns)"
    )
    raise ValueError(f"{what} must be 2-D, but has shape {shape}. {advice}")


def _from_array(array: Array, what: str, text: bool, single: bool) -> Table:
    if names := array.dtype.names:
        records = array.reshape(-1)
        table = Table(what, records, (len(records), len(names)), names)
        return _from_columns(table, [records[name] for name in names], text)
    if array.ndim == 0 and not isinstance(array.item(), numbers.Number):
        raise TypeError(f"{what} must be an array of rows, not {type(array.item()).__name__}")
    if array.ndim == 1 and array.size and not single and isinstance(array[0], str | bytes):
        raise TypeError(
            f"{what} holds text (row 0 is {array.item(0)!r}); compare strings with "
            "metric='levenshtein' or 'hamming', or turn the text into vectors first"
        )
    shape = _check_axes(array.shape, what, single)
    # bfloat16 is stored as it is. ml_dtypes' other numbers are exact in float32.
    is_kept = is_bfloat16(array.dtype) and not text
    if array.dtype.type.__module__ == "ml_dtypes" and not is_kept:
        array = array.astype(np.float32, casting="safe")
    table = Table(what, array.reshape(shape), shape)
    if array.dtype.kind in "fiub" or is_kept:
        return table
    return _from_columns(table, array.reshape(shape).T, text)


def _from_columns(table: Table, arrays: Iterable[Array], text: bool) -> Table:
    parts = []
    for number, array in enumerate(arrays):
        if array.dtype.kind not in "fiubmMOSUT" or array.ndim > 1:
            raise columns.unsupported(f"{table.column(number)} of {table.what}", array.dtype)
        parts.append((number, columns.of_array(array, partial(table.place, column=number))))
    table.values, table.categories, table.times = columns.side_by_side(parts, table.shape, text)
    return table


def _is_one_row(items: list[Any]) -> bool:
    """Tell whether items that start with a string are cells: characters, or text and numbers."""
    if any(issubclass(kind, numbers.Number) for kind in set(map(type, items))):
        return any(isinstance(item, numbers.Number) and item == item for item in items)
    return len(items) > 1 and all(isinstance(item, str) and len(item) == 1 for item in items)


def as_strings(items: list[Any], what: str) -> list[str]:
    """Return rows that must all be text. A byte stands for the code point of its number."""
    if not all(issubclass(kind, str) for kind in set(map(type, items))):
        items = [item.decode("latin-1") if isinstance(item, bytes) else item for item in items]
        for row, item in enumerate(items):
            if not isinstance(item, str):
                raise ValueError(f"row {row} of {what} is {item!r}, not a string; drop that row")
    return items


def _from_strings(items: list[Any], what: str) -> Table:
    items = as_strings(items, what)
    if len(set(map(len, items))) > 1:
        _check_lengths(items, what)
    shape = len(items), len(items[0])
    return Table(what, code_points("".join(items)).reshape(shape), shape, from_strings=True)


def _from_sparse(matrix: Sparse, what: str, single: bool) -> Table:
    shape = _check_axes(matrix.shape, what, single)
    if matrix.dtype.kind not in "fiub":
        raise columns.unsupported(what, matrix.dtype)
    return Table(what, as_csr(matrix if matrix.ndim == 2 else matrix.reshape(shape)), shape)
