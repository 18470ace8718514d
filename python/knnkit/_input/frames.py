"""Data frames. Columns of plain numbers are read together, and the others one by one."""

import abc
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Array
from . import columns, times
from .columns import Column, Columns, Part
from .times import Times

if TYPE_CHECKING:
    import narwhals as nw
    from scipy.sparse import csc_array

# Shorter columns are factorised sooner by Python than by a call into their library.
_SHORT = 500


def is_frame(data: object) -> bool:
    """Tell whether `data` is a data frame of any library."""
    return hasattr(type(data), "columns") and not isinstance(data, np.ndarray)


class Frame(abc.ABC):
    """A frame of some library."""

    what: str
    shape: tuple[int, int]
    names: tuple[str, ...]
    # Per column, NumPy's letter for its kind if it holds plain numbers, and otherwise "O".
    kinds: list[str]

    @staticmethod
    def of(frame: Any, what: str) -> "Frame":
        """Look at a frame's columns."""
        # narwhals takes 40 us for a frame, and 30 more for each column of pandas, so it comes last.
        if hasattr(frame, "iloc") and hasattr(frame, "to_numpy"):
            return _Pandas(frame, what)
        is_polars = type(frame).__module__ == "polars.dataframe.frame"
        return _Columnar(frame if is_polars else _narwhals(frame, what), what)

    @abc.abstractmethod
    def _block(self, numbers: list[int]) -> Array:
        """Return columns of plain numbers in a type that they share."""

    @abc.abstractmethod
    def column(self, number: int) -> Column | Times:
        """Return any column exactly."""

    @abc.abstractmethod
    def vectors(self) -> Array | None:
        """Return the cells of its only column, if they are vectors."""

    @abc.abstractmethod
    def cells(self, number: int) -> Array:
        """Return a column as NumPy would hold it."""

    def sparse(self) -> "csc_array | None":
        """Return it as a sparse matrix, if it holds numbers, mostly in sparse columns."""
        return None

    def _name(self, number: int) -> str:
        return f"column {self.names[number]!r} of {self.what}"

    def _from_array(self, array: Array, number: int) -> Column | Times:
        return columns.of_array(array, lambda row: f"row {row}, {self._name(number)}")

    def _from_narwhals(self, native: object, number: int) -> Column | Times:
        """Read a column of polars or Arrow."""
        import narwhals as nw

        series: nw.Series[Any] = nw.from_native(native, series_only=True)
        dtype = series.dtype
        if dtype.is_nested():
            raise columns.unsupported(self._name(number), dtype)
        if dtype in (nw.Date, nw.Datetime, nw.Duration):
            return times.of_array(series.to_numpy(), bool(getattr(dtype, "time_zone", None)))
        if dtype == nw.String:
            return _factorized(series)
        if isinstance(dtype, nw.Enum):
            return _factorized(series).declared(list(dtype.categories))
        if dtype == nw.Categorical:
            is_ordered = series.implementation.is_pyarrow() and nw.is_ordered_categorical(series)
            levels = series.to_native().combine_chunks().dictionary if is_ordered else None
            return _factorized(series).declared(None if levels is None else levels.to_pylist())
        is_plain = type(dtype).__name__ in _KINDS or dtype == nw.UInt64
        if dtype.is_float() or (is_plain and not series.null_count()):
            return self._from_array(series.to_numpy(), number)
        return self._from_array(np.fromiter(series.to_list(), object, len(series)), number)

    def read(self, text: bool) -> Columns:
        """Return the values, and what they stand for."""
        kinds, parts = self.kinds, list[Part]()
        for family in ("fiu", "b") if text else ("fiub",):
            numbers = [number for number, kind in enumerate(kinds) if kind in family]
            block = self._exact_block(numbers)
            if block is None:
                parts += [(number, self.column(number)) for number in numbers]
            elif len(numbers) == len(kinds):
                return Columns(block, {}, {})
            else:
                parts.append((numbers, Column(block)))
        parts += [(number, self.column(number)) for number, k in enumerate(kinds) if k == "O"]
        return columns.side_by_side(parts, self.shape, text)

    def _exact_block(self, numbers: list[int]) -> Array | None:
        """Return columns of plain numbers, unless the type that they share spoils some."""
        if not numbers or (block := self._block(numbers)).dtype == object:
            return None
        whole = [at for at, number in enumerate(numbers) if self.kinds[number] in "iu"]
        return None if whole and columns.is_huge(block[:, whole]) else block


class _Pandas(Frame):
    def __init__(self, frame: Any, what: str) -> None:
        self.frame, self.what, self.shape = frame, what, frame.shape
        self.names, self.types = tuple(map(str, frame.columns.tolist())), frame.dtypes.tolist()
        self.kinds = [
            dtype.kind if isinstance(dtype, np.dtype) and dtype.kind in "fiub" else "O"
            for dtype in self.types
        ]

    def _block(self, numbers: list[int]) -> Array:
        whole = len(numbers) == self.shape[1]
        dtype = np.result_type(*{self.types[number] for number in numbers})
        return np.asarray((self.frame if whole else self.frame.take(numbers, 1)).to_numpy(dtype))

    def vectors(self) -> Array | None:
        if len(self.types) != 1 or self.types[0].type not in (np.object_, list):
            return None
        cells = self.cells(0)
        return cells if columns.holds_vectors(cells) else None

    def cells(self, number: int) -> Array:
        return np.asarray(self.frame.iloc[:, number])

    def sparse(self) -> "csc_array | None":
        if 2 * self.kinds.count("O") <= len(self.kinds):
            return None
        are_sparse = [t.kind in "fiub" and getattr(t, "fill_value", 1) == 0 for t in self.types]
        if sum(are_sparse) != self.kinds.count("O"):
            return None
        from scipy.sparse import csc_array

        rows, values = [], []
        for (_, series), is_sparse in zip(self.frame.items(), are_sparse, strict=True):
            array = series.array if is_sparse else series.to_numpy()
            rows.append(array.sp_index.to_int_index().indices if is_sparse else array.nonzero()[0])
            values.append(array.sp_values if is_sparse else array[rows[-1]])
        if any(map(columns.has_huge_integers, values)):
            return None
        starts = np.cumsum([0, *map(len, rows)])
        return csc_array((np.concatenate(values), np.concatenate(rows), starts), self.shape)

    def column(self, number: int) -> Column | Times:
        dtype, array = self.types[number], self.frame.iloc[:, number].array
        if dtype.kind == "c":
            raise columns.unsupported(self._name(number), dtype)
        if dtype.kind in "fiub" and hasattr(dtype, "numpy_dtype"):  # nullable, or Arrow's
            if not array.isna().any():
                return self._from_array(array.to_numpy(dtype.numpy_dtype), number)
            floats = array.to_numpy(np.result_type(dtype.numpy_dtype, np.float32), na_value=np.nan)
            if dtype.kind == "f" or (dtype.kind != "b" and not columns.is_huge(floats)):
                return Column(floats)
        elif hasattr(dtype, "pyarrow_dtype"):
            return self._from_narwhals(array.__arrow_array__(), number)
        elif dtype.name == "category":
            levels = dtype.categories.tolist() if dtype.ordered else None
            return self._factorized(array).declared(levels)
        elif dtype.type is str:
            return self._factorized(array)
        elif hasattr(dtype, "tz"):
            return times.of_array(array.to_numpy(dtype.base), zoned=True)
        elif dtype.kind in "fiubmM":
            return self._from_array(np.asarray(array), number)
        return self._from_array(array.to_numpy(object), number)

    @staticmethod
    def _factorized(array: Any) -> Column:
        if len(array) < _SHORT:
            return columns.factorized(array.tolist())
        codes, distinct = array.factorize()
        return columns.coded(codes + 1, [None, *distinct.tolist()])


def _factorized(series: "nw.Series[Any]") -> Column:
    import narwhals as nw

    if len(series) < _SHORT or series.null_count() == len(series):
        return columns.factorized(series.to_list())
    if "string_view" in str(getattr(series.to_native(), "type", "")):
        return columns.factorized(series.to_list())  # Arrow cannot look such values up
    distinct = series.drop_nulls().unique(maintain_order=True).to_list()
    places = range(1, len(distinct) + 1)
    codes = series.replace_strict(distinct, places, default=0, return_dtype=nw.Int64)
    return columns.coded(codes.to_numpy(), [None, *distinct])


def _narwhals(frame: Any, what: str) -> Any:
    import narwhals as nw

    if type(frame).__name__ == "RecordBatch":
        return nw.from_arrow(frame, backend="pyarrow")
    wrapped = nw.from_native(frame, pass_through=True)
    if not isinstance(wrapped, nw.DataFrame):
        raise TypeError(
            f"{what} is a {type(frame).__name__}, which cannot be read; collect it, or convert it "
            "to a pandas or polars DataFrame or an Arrow Table"
        )
    return wrapped


_KINDS = {"Float32": "f", "Float64": "f", "Boolean": "b"}
_KINDS |= dict.fromkeys(("Int8", "Int16", "Int32", "Int64"), "i")
_KINDS |= dict.fromkeys(("UInt8", "UInt16", "UInt32"), "u")


class _Columnar(Frame):
    """A frame of polars or of narwhals, which agree on what is used here."""

    def __init__(self, frame: Any, what: str) -> None:
        self.frame, self.what, self.shape = frame, what, frame.shape
        self.names = tuple(map(str, frame.columns))
        types = frame.dtypes if hasattr(frame, "dtypes") else frame.schema.dtypes()
        self.types = [type(dtype).__name__ for dtype in types]
        self.kinds = [_KINDS.get(name, "O") for name in self.types]

    def _block(self, numbers: list[int]) -> Array:
        whole = len(numbers) == self.shape[1]
        return np.asarray((self.frame if whole else self.frame[:, numbers]).to_numpy())

    def vectors(self) -> Array | None:
        if self.types not in (["List"], ["Array"]):
            return None
        return self.cells(0)

    def cells(self, number: int) -> Array:
        return np.asarray(self.frame.get_column(self.names[number]).to_numpy())

    def column(self, number: int) -> Column | Times:
        return self._from_narwhals(self.frame.get_column(self.names[number]), number)
