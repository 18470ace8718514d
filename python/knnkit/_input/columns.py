"""Columns of any type as numbers. A column of categories holds places in a list of them."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from types import UnionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._arrays import Array
from . import times
from .times import Time, Times

# By column number. None stands for a missing value.
Categories: TypeAlias = dict[int, list[object]]

_EXACT_INTEGERS = 2**53
BOOLEANS: list[object] = [False, True]


class HugeIntegers(list[object]):
    """Numbers that are listed like categories only because a float would round them."""


class Declared(list[object]):
    """The categories of a column whose type is categorical. An ordered one also has `levels`."""

    def __init__(self, items: Iterable[object], levels: list[object] | None) -> None:
        super().__init__(items)
        self.levels = levels


class Column(NamedTuple):
    """One column, or several columns of plain numbers."""

    values: Array
    categories: list[object] | None = None

    def declared(self, levels: list[object] | None) -> "Column":
        """Return the column of categories as one whose type says that it is."""
        return Column(self.values, Declared(self.categories or (), levels))


# One column with its number, or several with theirs.
Part: TypeAlias = tuple[int | list[int], Column | Times]


class Columns(NamedTuple):
    """All columns in one array, and what the numbers in some of them stand for."""

    values: Array
    categories: Categories
    times: dict[int, Time]


def is_huge(whole: Array) -> bool:
    """Tell whether float64 may have to round, or has rounded, any of these whole numbers."""
    if whole.itemsize < 8 or not whole.size:
        return False
    ends = np.fmin.reduce(whole, axis=None), np.fmax.reduce(whole, axis=None)
    return any(abs(float(end)) >= _EXACT_INTEGERS for end in ends)


def inexact(value: object) -> str:
    """Say what is wrong with a cell that would have to be rounded."""
    return (
        f"is {value}, which float64 cannot hold exactly; subtract an offset, or accept the "
        "rounding with astype(float)"
    )


def coded(codes: Array, categories: list[Any]) -> Column:
    """Return a column of categories, in as few bytes as it needs."""
    return Column(codes.astype(np.min_scalar_type(len(categories) - 1)), categories)


def factorized(items: list[Any]) -> Column:
    """Return hashable objects as categories."""
    codes = {item: code for code, item in enumerate(dict.fromkeys(items))}
    values = np.fromiter(map(codes.__getitem__, items), np.min_scalar_type(len(codes)), len(items))
    return Column(values, [None if is_missing(item) else item for item in codes])


def integers(items: list[Any]) -> Column:
    """Return integers of any size exactly."""
    values, distinct = factorized(items)
    return Column(values, HugeIntegers(distinct or ()))


def of_array(array: Array, place: Callable[[int], str]) -> Column | Times:
    """Read a 1-D array of any type. `place` names a row."""
    if array.dtype.kind in "fiub":
        return integers(array.tolist()) if has_huge_integers(array) else Column(array)
    if array.dtype.kind in "mM":
        return times.of_array(array)
    if array.dtype in ("U1", "S1") and array.size:  # as in DNA: spare an object for each letter
        points = np.ascontiguousarray(array).view(f"u{array.itemsize}")
        present = np.bincount(points) > 0
        letters = np.flatnonzero(present).astype(points.dtype).view(array.dtype)
        return coded((present.cumsum() - 1)[points], letters.tolist())
    return of_objects(array.tolist(), place)


def has_huge_integers(array: Array) -> bool:
    """Tell whether this is an array of integers, some of which float64 may not hold."""
    return array.dtype.kind in "iu" and is_huge(array)


def of_objects(items: list[Any], place: Callable[[int], str]) -> Column | Times:
    """Read objects as numbers, if that is what they are. `place` names a row."""
    kinds = set(map(type, items))
    if periods := {kind for kind in kinds if kind.__name__ == "Period"}:  # pandas' months and such
        return of_objects([x.to_timestamp() if type(x) in periods else x for x in items], place)
    given = [kind for kind in kinds if not _marks_missing(kind)]

    def all_are(family: type | UnionType) -> bool:
        return bool(given) and all(issubclass(kind, family) for kind in given)

    has_text = any(issubclass(kind, str | bytes) for kind in given)
    if all_are(bool | np.bool_):
        return Column(np.array(items)) if len(given) == len(kinds) else factorized(items)
    if not has_text and any(issubclass(kind, times.TYPES) for kind in given):
        return _of_time_objects(items, place)
    try:
        if has_text:
            return factorized(items)
        if all_are(numbers.Integral):
            if max(abs(int(x)) for x in items if not is_missing(x)) >= _EXACT_INTEGERS:
                return integers(items)
            if len(given) == len(kinds):
                return Column(np.array(items, np.int64))
        if len(given) < len(kinds):
            items = [np.nan if _marks_missing(type(item)) else item for item in items]
        return Column(np.fromiter(map(float, items), np.float64, len(items)))
    except (TypeError, OverflowError):
        for row, item in enumerate(items):
            try:
                hash(item) if has_text else float(item)
            except (TypeError, OverflowError) as error:
                raise TypeError(
                    f"{place(row)} is {item!r}, not a number or text: {error}"
                ) from None
        raise


def _of_time_objects(items: list[Any], place: Callable[[int], str]) -> Column | Times:
    values, kinds = np.full(len(items), np.nan), list[Time]()
    for row, item in enumerate(items):
        if is_missing(item):
            continue
        if not isinstance(item, times.TYPES):
            raise TypeError(f"{place(row)} is {item!r}, among dates or durations; convert it")
        values[row], kind = times.of_object(item)
        kinds = kinds or [kind]
        if kind is not kinds[0]:
            raise TypeError(f"{place(row)} is {item!r}, among {kinds[0]}; convert it")
    return Times(values, kinds[0]) if kinds else Column(values)


def _marks_missing(kind: type) -> bool:
    return kind.__name__ in ("NoneType", "NAType", "NaTType")


def is_missing(item: object) -> bool:
    """Tell whether one value is None, NaN, or a library's mark for a missing value."""
    return _marks_missing(type(item)) or bool(item != item)


def holds_vectors(cells: Array) -> bool:
    """Tell whether this is a column of objects whose first known cell is a vector."""
    if cells.dtype != object or cells.ndim != 1:
        return False
    known = (cell for cell in cells if hasattr(cell, "__len__") or not is_missing(cell))
    first = next(known, "")
    return not isinstance(first, str) and np.ndim(first) == 1


def side_by_side(parts: Sequence[Part], shape: tuple[int, int], text: bool) -> Columns:
    """Put columns, each with its number or numbers, into one array."""
    dtype = np.result_type(np.bool_, *{column.values.dtype for _, column in parts})
    whole = Columns(np.empty(shape, dtype, order="F"), {}, {})
    for at, column in parts:
        whole.values[:, at] = column.values
        numbers = at if isinstance(at, list) else [at]
        if isinstance(column, Times):
            whole.times.update(dict.fromkeys(numbers, column.kind))
        elif column.categories is not None:
            whole.categories.update(dict.fromkeys(numbers, column.categories))
        elif text and column.values.dtype == np.bool_ and dtype != np.bool_:
            whole.categories.update(dict.fromkeys(numbers, BOOLEANS))
    return whole


def unsupported(what: str, dtype: object) -> Exception:
    """Return the error for values that are neither numbers nor categories."""
    if "complex" in str(dtype):
        return ValueError(f"Complex data not supported: split {what} into real and imaginary parts")
    return TypeError(f"{what} has type {dtype}; convert it to numbers")
