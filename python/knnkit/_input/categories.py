"""Categories as stored numbers, equal exactly where the categories are."""

import bisect
import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from .._arrays import Array
from .columns import inexact
from .table import Table
from .text import misread

Category: TypeAlias = str | int | float
_PLAIN_TYPES = {str, int, float, bool, type(None)}


def plain(category: object) -> Category:
    """Return a value that a file can hold."""
    category = category.item() if isinstance(category, np.generic) else category
    if isinstance(category, bytes):
        return category.decode("latin-1")
    return category if isinstance(category, str | int | float) else str(category)


@dataclasses.dataclass(eq=False)
class Vocabulary:
    """The categories of one column, and their codes in ascending order.

    A code never changes and is never used twice, so a vocabulary may grow while other threads read
    it. An ordered one does not grow: its codes are the ranks of its levels.
    """

    categories: list[Category] = dataclasses.field(default_factory=list)
    codes: list[int] = dataclasses.field(default_factory=list)
    issued: int = 0  # the next code, which meanwhile stands for every unseen category
    ordered: bool = False

    def __post_init__(self) -> None:
        self._lookup: dict[object, int] = dict(zip(self.categories, self.codes, strict=True))
        self._texts = _count_texts(self.categories)

    @classmethod
    def of_levels(cls, levels: list[object]) -> "Vocabulary":
        """Return the vocabulary of an ordered column."""
        return cls([*map(plain, levels)], [*range(len(levels))], len(levels), ordered=True)

    def encode(self, table: Table, column: int, *, grow: bool) -> Array:
        """Return a column's codes, with NaN for missing values. With `grow`, learn new ones."""
        items: list[Any]
        places, items = table.listed(column)
        if not set(map(type, items)) <= _PLAIN_TYPES:
            items = [None if item is None else plain(item) for item in items]
        unseen: dict[Any, None] = dict.fromkeys(
            itertools.filterfalse(self._lookup.__contains__, items)
        )
        # The values of `unseen` are all None, so this is true if None was among its keys.
        has_missing = unseen.pop(None, False) is None
        if unseen:
            self._check(table, column, list(unseen))
            if grow and not self.ordered:
                self._learn(list(unseen))
        found = map(self._lookup.get, items, itertools.repeat(self.issued))
        codes: Array = np.fromiter(found, np.int64, len(items))
        if has_missing:
            return _narrowed(np.where([item is None for item in items], np.nan, codes)[places])
        return codes.astype(np.min_scalar_type(codes.max(initial=0)))[places]

    def _check(self, table: Table, column: int, unseen: list[Category]) -> None:
        """Refuse what is not a level, and categories of another type than all the known ones.

        The latter would match nothing, as when one file's zip codes parse as integers.
        """
        texts, known = self._texts, len(self.categories)
        if self.ordered:
            levels = self.categories
            problem = (
                f"which is not among the ordered categories {levels[:10]}{'...' * (known > 10)}; "
                "build the index with every level declared"
            )
        elif known and texts == known and _count_texts(unseen) < len(unseen):
            unseen = [item for item in unseen if not isinstance(item, str)]
            problem = "but the stored rows have text there; read the column as text, with dtype=str"
        elif known and texts == 0 and _count_texts(unseen):
            unseen = [item for item in unseen if isinstance(item, str)]
            problem = "which is text, but the stored rows have numbers there; convert the column"
        else:
            return
        refused, (places, listed) = set(unseen), table.listed(column)
        bad = np.array([item is not None and plain(item) in refused for item in listed])[places]
        if bad.any():
            row = int(bad.argmax())
            raise ValueError(f"{table.place(row, column)} is {listed[places[row]]!r}, {problem}")

    def _learn(self, unseen: list[Category]) -> None:
        codes = list(range(self.issued, self.issued + len(unseen)))
        self.issued += len(unseen)
        self.categories += unseen
        self.codes += codes
        self._lookup.update(zip(unseen, codes, strict=True))
        self._texts += _count_texts(unseen)

    def roll_back(self, issued: int) -> None:
        """Forget what was learned since this many codes had been issued."""
        kept = bisect.bisect_left(self.codes, issued)
        for category in self.categories[kept:]:
            self._lookup.pop(category, None)
        del self.categories[kept:], self.codes[kept:]
        self.issued, self._texts = issued, _count_texts(self.categories)

    def keeping(self, codes: Array) -> "Vocabulary":
        """Return a copy that has only the categories with these codes."""
        if self.ordered:
            return self
        places = np.flatnonzero(np.isin(self.codes, codes)).tolist()
        categories = [self.categories[at] for at in places]
        return Vocabulary(categories, [self.codes[at] for at in places], self.issued)

    def decode(self, codes: Array) -> Array:
        """Return the categories of stored rows, with None for missing values."""
        distinct, places = np.unique(codes, return_inverse=True)
        found = [
            self.categories[bisect.bisect_left(self.codes, code)] if code == code else None
            for code in distinct.tolist()
        ]
        return np.array(found, object)[places]


def _count_texts(categories: Iterable[Category]) -> int:
    return sum(map(isinstance, categories, itertools.repeat(str)))


def _narrowed(codes: Array) -> Array:
    return codes.astype(np.uint8) if codes.max(initial=0) < 256 else codes


def as_numbers(table: Table, column: int, reason: str, remedy: str = "convert the column") -> Array:
    """Return a column whose categories must be numbers. If not, give the reason and the remedy."""
    has_text = any(isinstance(item, str | bytes) for item in table.categories[column])
    if has_text and (found := misread(table, column)) and found.holds == "numbers":
        cell = table.place(found.row, column)
        raise ValueError(f"{cell} is text ({found.cell!r}), but {reason}; {found.remedy}")

    def convert(item: object) -> float | str:
        if not isinstance(item, numbers.Real | np.bool_ | None):
            return f"is text ({item!r}), but {reason}; {remedy}"
        if isinstance(item, numbers.Integral):
            whole = int(item)
            return whole if whole.bit_length() < 1024 and float(whole) == whole else inexact(whole)
        return np.nan if item is None else float(item)

    return _converted(table, column, convert)


def as_letters(table: Table, column: int) -> Array:
    """Return the code points of a column of single characters."""

    def convert(item: object) -> float | str:
        if isinstance(item, str | bytes) and len(item) == 1:
            return ord(item)
        return f"is {item!r}, but the stored rows are strings; pass strings, or their characters"

    return _narrowed(_converted(table, column, convert))


def _converted(table: Table, column: int, convert: Callable[[object], float | str]) -> Array:
    """Apply to each category a function that returns a number, or else what is wrong."""
    places, listed = table.listed(column)
    outcomes = list(map(convert, listed))
    failed = np.array([isinstance(outcome, str) for outcome in outcomes], np.bool_)[places]
    if failed.any():
        row = int(failed.argmax())
        raise ValueError(f"{table.place(row, column)} {outcomes[places[row]]}")
    return np.array([0 if isinstance(x, str) else x for x in outcomes], np.float64)[places]
