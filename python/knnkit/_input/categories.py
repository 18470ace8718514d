"""Categories as stored numbers, equal exactly where the categories are."""

import numbers
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from .columns import BOOLEANS, Array
from .table import Table

# A category's code is its place in the dict. Codes never change, so the dict may grow while other
# threads read it.
Vocabulary: TypeAlias = dict[Hashable, int]


def _plain(category: Any) -> Hashable:
    """Return a value that a file can hold."""
    category = category.item() if isinstance(category, np.generic) else category
    if isinstance(category, bytes):
        return category.decode("latin-1")
    return category if isinstance(category, str | int | float) else str(category)


def _listed(table: Table, number: int) -> tuple[Array, list[Any]]:
    """Return a column as places in a list, though it may hold plain numbers."""
    column = table.values[:, number]
    if number in table.categories or column.dtype == np.bool_:
        return column.astype(np.intp), table.categories.get(number, BOOLEANS)
    distinct, places = np.unique(column, return_inverse=True)
    return places, [None if item != item else item for item in distinct.tolist()]


def encode(table: Table, number: int, vocabulary: Vocabulary, *, grow: bool) -> Array:
    """Return a column's codes, with NaN for missing values and one spare code for all unseen."""
    places, listed = _listed(table, number)
    find = vocabulary.setdefault if grow else vocabulary.get
    codes = [np.nan if item is None else find(_plain(item), len(vocabulary)) for item in listed]
    if None in listed:
        return _narrowed(np.array(codes)[places])
    return np.array(codes, np.min_scalar_type(max(codes, default=0)))[places]


def _narrowed(codes: Array) -> Array:
    return codes.astype(np.uint8) if codes.max(initial=0) < 256 else codes


def decode(codes: Array, vocabulary: Vocabulary) -> Array:
    """Return the categories of stored rows."""
    categories = np.array([*vocabulary, None], dtype=object)
    return categories[np.nan_to_num(codes.astype(np.float64), nan=-1).astype(np.intp)]


def as_numbers(table: Table, number: int, remedy: str) -> Array:
    """Return a column whose categories must be numbers. `remedy` ends the message if not."""

    def convert(item: Any) -> float | str:
        if not isinstance(item, numbers.Real | np.bool_ | None):
            return f"is text ({item!r}), but {remedy}"
        if isinstance(item, numbers.Integral):
            whole = int(item)
            return whole if whole.bit_length() < 1024 and float(whole) == whole else inexact(whole)
        return np.nan if item is None else float(item)

    return _converted(table, number, convert)


def as_letters(table: Table, number: int) -> Array:
    """Return the code points of a column of single characters."""

    def convert(item: Any) -> float | str:
        if isinstance(item, str | bytes) and len(item) == 1:
            return ord(item)
        return f"is {item!r}, but the stored rows are strings; pass strings, or their characters"

    return _narrowed(_converted(table, number, convert))


def inexact(value: Any) -> str:
    """Say what is wrong with a cell that would have to be rounded."""
    return (
        f"is {value}, which float64 cannot hold exactly; subtract an offset, or accept the "
        "rounding with astype(float)"
    )


def _converted(table: Table, number: int, convert: Callable[[Any], float | str]) -> Array:
    """Apply to each category a function that returns a number, or else what is wrong."""
    places, listed = _listed(table, number)
    outcomes = list(map(convert, listed))
    failed = np.array([isinstance(outcome, str) for outcome in outcomes], np.bool_)[places]
    if failed.any():
        row = failed.argmax()
        raise ValueError(f"{table.place(row, number)} {outcomes[places[row]]}")
    return np.array([0 if isinstance(x, str) else x for x in outcomes], np.float64)[places]
