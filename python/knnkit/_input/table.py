"""Whatever the user passed, as a 2-D table. Numbers are not yet converted, checked or copied."""

import dataclasses
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .bits import PackedBits
from .rows import is_sparse

Array = NDArray[Any]


@dataclasses.dataclass(slots=True)
class Table:
    """Data, and how messages refer to it."""

    what: str
    # An array of numbers, PackedBits, a CSR array or, where types differ, a list of columns.
    # Columns of categories hold objects, with None for a missing value.
    values: Any
    shape: tuple[int, int]
    names: tuple[str, ...] | None = None
    from_strings: bool = False  # each row was a string, and each column is a character
    first: int = 0  # the number of its first row, if it is part of a larger table

    @classmethod
    def of(
        cls, data: Any, what: str, *, text: bool, strings: bool = True, single: bool = False
    ) -> "Table":
        """Read `data`.

        `text` keeps categories apart from numbers; `strings` reads a list of strings as rows of
        characters; `single` reads any other 1-D input as one row.
        """
        if type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in "fiub":
            return cls(what, data, (data.shape[0], data.shape[1]))
        if isinstance(data, PackedBits):
            return cls(what, data, data.shape)
        if is_sparse(data):
            return _from_sparse(data, what, single)
        if is_frame(data):
            return _from_frame(data, what, text)
        array = _as_array(data, what)
        if text and strings and array.ndim <= 1 and array.dtype.kind in "OSUT" and array.size:
            items = array.ravel().tolist()
            # One row may also be given as a list of its characters.
            if isinstance(items[0], str | bytes) and not (single and _are_characters(items)):
                return _from_strings(items, what)
        return _from_array(array, what, single)

    def filled(self) -> "Table":
        """Return the table, if it has rows."""
        if self.shape[0] == 0:
            raise ValueError(f"{self.what} is empty: it has no rows (shape {self.shape})")
        return self

    def column(self, number: int) -> str:
        """Name a column."""
        return f"column {number if self.names is None else repr(self.names[number])}"

    def place(self, row: Any, column: Any) -> str:
        """Name a cell."""
        return f"row {self.first + row}, {self.column(column)} of {self.what}"

    def part(self, start: int, stop: int) -> "Table":
        """Return some consecutive rows."""
        if (start, stop) == (0, self.shape[0]):
            return self
        listed = isinstance(self.values, list)
        values = [c[start:stop] for c in self.values] if listed else self.values[start:stop]
        shape = (stop - start, self.shape[1])
        return dataclasses.replace(self, values=values, shape=shape, first=self.first + start)

    def columns(self) -> list[Array]:
        """Return dense values column by column."""
        if isinstance(self.values, list):
            return self.values
        if is_sparse(self.values):
            raise TypeError(f"{self.what} is sparse, but the rows have columns of categories")
        return list(np.asarray(self.values).T)


def is_frame(data: Any) -> bool:
    """Tell whether `data` is a data frame of any library."""
    return hasattr(type(data), "columns") and not isinstance(data, np.ndarray)


def _as_array(data: Any, what: str) -> Array:
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        return np.where(data.mask, np.nan if data.dtype.kind in "fiub" else None, data.data)  # type: ignore[arg-type]
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise _ragged(data, what) or error from None
    if array.dtype.kind in "SU" and not isinstance(data, np.ndarray):
        return np.asarray(data, dtype=object)  # NumPy would turn numbers beside text into text
    if array.dtype == object and array.ndim == 1 and array.size and np.ndim(array[0]) == 1:
        return _as_array(array.tolist(), what)  # a column whose cells are vectors
    return array


def _ragged(rows: Any, what: str) -> ValueError | None:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for row, length in enumerate(lengths):
        if length != lengths[0]:
            return ValueError(
                f"{what} is ragged: row {row} has length {length}, and row 0 has length "
                f"{lengths[0]}; pad or trim the rows to one length"
            )
    return None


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


def _from_array(array: Array, what: str, single: bool) -> Table:
    if array.ndim == 0 and not isinstance(array.item(), numbers.Number):
        raise TypeError(f"{what} must be an array of rows, not {type(array.item()).__name__}")
    if array.ndim == 1 and array.size and not single and isinstance(array[0], str | bytes):
        raise TypeError(
            f"{what} holds text (row 0 is {array[0]!r}); compare equal-length strings with "
            "metric='hamming', or turn the text into vectors first"
        )
    shape = _check_axes(array.shape, what, single)
    table = Table(what, array.reshape(shape), shape)
    if array.dtype.kind in "OSUT":
        table.values = [_typed(column) for column in table.values.T]
    elif array.dtype.kind not in "fiub":
        raise _unsupported(what, array.dtype)
    return table


def _unsupported(what: str, dtype: object) -> Exception:
    if "complex" in str(dtype):
        return ValueError(f"Complex data not supported: split {what} into real and imaginary parts")
    return TypeError(f"{what} has type {dtype}; convert it to numbers")


def _typed(column: Array) -> Array:
    """Return a column of objects as numbers if that is what they are."""
    items = column.tolist()
    kinds = set(map(type, items))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        if not all(issubclass(kind, str | bytes) for kind in kinds):
            items = [None if _is_missing(item) else item for item in items]
        return np.fromiter(items, object, len(items))
    if all(issubclass(kind, bool | np.bool_) for kind in kinds):
        return np.array(items, np.bool_)
    if all(issubclass(kind, numbers.Integral) for kind in kinds):
        whole = np.array(items)
        if whole.dtype.kind in "iu":
            return whole
    return np.array([np.nan if _is_missing(item) else float(item) for item in items])


def _is_missing(item: object) -> bool:
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def _are_characters(items: list[Any]) -> bool:
    return len(items) > 1 and all(isinstance(item, str) and len(item) == 1 for item in items)


def _from_strings(items: list[Any], what: str) -> Table:
    if not all(issubclass(kind, str) for kind in set(map(type, items))):
        items = [item.decode("latin-1") if isinstance(item, bytes) else item for item in items]
        for row, item in enumerate(items):
            if not isinstance(item, str):
                raise ValueError(f"row {row} of {what} is {item!r}, not a string; drop that row")
    if len(set(map(len, items))) > 1:
        raise _ragged(items, what) or ValueError()
    shape, joined = (len(items), len(items[0])), "".join(items)
    if joined.isascii():
        codes: Array = np.frombuffer(joined.encode(), np.uint8)
    else:  # every code point is exact in float32
        codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.float32)
    return Table(what, codes.reshape(shape), shape, from_strings=True)


def _from_sparse(matrix: Any, what: str, single: bool) -> Table:
    import scipy.sparse

    shape = _check_axes(matrix.shape, what, single)
    if matrix.dtype.kind not in "fiub":
        raise _unsupported(what, matrix.dtype)
    rows = scipy.sparse.csr_array(matrix if matrix.ndim == 2 else matrix.reshape(shape))
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return Table(what, rows, shape)


def _from_frame(frame: Any, what: str, text: bool) -> Table:
    if hasattr(frame, "iloc") and not text:  # pandas: many times faster than column by column
        array = frame.to_numpy()
        if array.dtype.kind in "fiub":
            return Table(what, array, array.shape, tuple(map(str, frame.columns.tolist())))
    import narwhals as nw

    frame = nw.from_native(frame, eager_only=True)
    table = Table(what, None, frame.shape, tuple(map(str, frame.columns)))
    types = frame.schema.dtypes()
    if set(types) in ({nw.Float32()}, {nw.Float64()}) and not hasattr(frame.to_native(), "iloc"):
        table.values = frame.to_numpy()
        return table
    table.values = []
    for number, (series, dtype) in enumerate(zip(frame.iter_columns(), types, strict=True)):
        if dtype.is_numeric() or dtype == nw.Boolean:
            column = series.to_numpy()
            table.values.append(_typed(column) if column.dtype == object else column)
        elif dtype in (nw.String, nw.Categorical, nw.Enum, nw.Binary):
            column = np.fromiter(series.to_list(), object, len(series))
            column[series.is_null().to_numpy()] = None
            table.values.append(column)
        elif dtype in (nw.Object, nw.Unknown):
            table.values.append(_typed(np.asarray(series.to_numpy())))
        else:
            raise _unsupported(f"{table.column(number)} of {what}", dtype)
    return table
