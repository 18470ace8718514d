"""Columns of any type as numbers. A column of categories holds places in a list of them."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# By column number. None stands for a missing value.
Categories = dict[int, list[Any]]

_EXACT_INTEGERS = 2**53
BOOLEANS = [False, True]


class HugeIntegers(list[Any]):
    """Numbers that are listed like categories only because a float would round them."""


class Column(NamedTuple):
    """One column, or several columns of plain numbers."""

    values: Array
    categories: list[Any] | None = None


def is_huge(whole: Array) -> bool:
    """Tell whether float64 may have to round, or has rounded, any of these whole numbers."""
    if whole.itemsize < 8 or not whole.size:
        return False
    ends = np.fmin.reduce(whole, axis=None), np.fmax.reduce(whole, axis=None)
    return any(abs(float(end)) >= _EXACT_INTEGERS for end in ends)


def coded(codes: Array, categories: list[Any]) -> Column:
    """Return a column of categories, in as few bytes as it needs."""
    return Column(codes.astype(np.min_scalar_type(len(categories) - 1)), categories)


def factorized(items: list[Any]) -> Column:
    """Return hashable objects as categories."""
    codes = {item: code for code, item in enumerate(dict.fromkeys(items))}
    values = np.fromiter(map(codes.__getitem__, items), np.min_scalar_type(len(codes)), len(items))
    return Column(values, [None if _is_missing(item) else item for item in codes])


def integers(items: list[Any]) -> Column:
    """Return integers of any size exactly."""
    values, distinct = factorized(items)
    return Column(values, HugeIntegers(distinct or ()))


def of_array(array: Array, place: Callable[[int], str]) -> Column:
    """Read a 1-D array of any type. `place` names a row."""
    if array.dtype.kind in "fiub":
        return integers(array.tolist()) if has_huge_integers(array) else Column(array)
    if array.dtype in ("U1", "S1") and array.size:  # as in DNA: spare an object for each letter
        points = np.ascontiguousarray(array).view(f"u{array.itemsize}")
        present = np.bincount(points) > 0
        letters = np.flatnonzero(present).astype(points.dtype).view(array.dtype)
        return coded((present.cumsum() - 1)[points], letters.tolist())
    return of_objects(array.tolist(), place)


def has_huge_integers(array: Array) -> bool:
    """Tell whether this is an array of integers, some of which float64 may not hold."""
    return array.dtype.kind in "iu" and is_huge(array)


def of_objects(items: list[Any], place: Callable[[int], str]) -> Column:
    """Read objects as numbers, if that is what they are. `place` names a row."""
    kinds = set(map(type, items))
    given = [kind for kind in kinds if not _marks_missing(kind)]

    def all_are(family: Any) -> bool:
        return bool(given) and all(issubclass(kind, family) for kind in given)

    has_text = any(issubclass(kind, str | bytes) for kind in given)
    if all_are(bool | np.bool_):
        return Column(np.array(items)) if len(given) == len(kinds) else factorized(items)
    try:
        if has_text:
            return factorized(items)
        if all_are(numbers.Integral):
            if max(abs(int(x)) for x in items if not _is_missing(x)) >= _EXACT_INTEGERS:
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


def _marks_missing(kind: type) -> bool:
    return kind.__name__ in ("NoneType", "NAType", "NaTType")


def _is_missing(item: object) -> bool:
    return _marks_missing(type(item)) or bool(item != item)


def side_by_side(
    parts: Sequence[tuple[Any, Column]], shape: tuple[int, int], text: bool
) -> tuple[Array, Categories]:
    """Put columns, each with its number or numbers, into one array."""
    dtype = np.result_type(np.bool_, *{column.values.dtype for _, column in parts})
    values, categories = np.empty(shape, dtype, order="F"), {}
    for at, column in parts:
        values[:, at] = column.values
        if column.categories is not None:
            categories[at] = column.categories
        elif text and column.values.dtype == np.bool_ != dtype:
            categories |= dict.fromkeys(np.ravel(at).tolist(), BOOLEANS)
    return values, categories


def unsupported(what: str, dtype: object) -> Exception:
    """Return the error for values that are neither numbers nor categories."""
    if "complex" in str(dtype):
        return ValueError(f"Complex data not supported: split {what} into real and imaginary parts")
    return TypeError(f"{what} has type {dtype}; convert it to numbers")
