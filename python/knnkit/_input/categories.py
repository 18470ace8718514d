"""Categories as stored numbers, equal exactly where the categories are."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from .._arrays import Array
from .table import Table
from .text import misread

Category: TypeAlias = str | int | float


def plain(category: object) -> Category:
    """Return a value that a file can hold."""
    category = category.item() if isinstance(category, np.generic) else category
    if isinstance(category, bytes):
        return category.decode("latin-1")
    return category if isinstance(category, str | int | float) else str(category)


@dataclasses.dataclass(eq=False)
class Vocabulary:
    """The categories of one column, by code.

    A code never changes and is never used twice, so a vocabulary may grow while other threads read
    it. An ordered one does not grow: its codes are the ranks of its levels.
    """

    categories: dict[int, Category] = dataclasses.field(default_factory=dict)
    issued: int = 0  # the next code, which meanwhile stands for every unseen category
    ordered: bool = False

    def __post_init__(self) -> None:
        self._codes = {category: code for code, category in self.categories.items()}
        self._texts = _count_texts(self._codes)

    @classmethod
    def of_levels(cls, levels: Iterable[object]) -> "Vocabulary":
        """Return the vocabulary of an ordered column."""
        categories = dict(enumerate(map(plain, levels)))
        return cls(categories, len(categories), ordered=True)

    def encode(self, table: Table, column: int, *, grow: bool) -> Array:
        """Return a column's codes, with NaN for missing values. With `grow`, learn new ones."""
        places, listed = table.listed(column)
        items = [item if item is None or type(item) is str else plain(item) for item in listed]
        unseen = [item for item in items if item not in self._codes and item is not None]
        if unseen:
            self._check(table, column, unseen)
        if unseen and grow and not self.ordered:
            self._learn(list(dict.fromkeys(unseen)))
        find, spare = self._codes.get, self.issued
        codes = [np.nan if item is None else find(item, spare) for item in items]
        if None in items:
            return _narrowed(np.array(codes)[places])
        return np.array(codes, np.min_scalar_type(max(codes, default=0)))[places]

    def _check(self, table: Table, column: int, unseen: list[Category]) -> None:
        """Refuse what is not a level, and categories of another type than all the known ones.

        The latter would match nothing, as when one file's zip codes parse as integers.
        """
        texts, known, new_texts = self._texts, len(self._codes), _count_texts(unseen)
        if self.ordered:
            levels = list(self.categories.values())
            problem = (
                f"which is not among the ordered categories {levels[:10]}{'...' * (known > 10)}; "
                "build the index with every level declared"
            )
        elif known and texts == known and new_texts < len(unseen):
            unseen = [item for item in unseen if not isinstance(item, str)]
            problem = "but the stored rows have text there; read the column as text, with dtype=str"
        elif known and texts == 0 and new_texts:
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
        codes = range(self.issued, self.issued + len(unseen))
        self.issued = codes.stop
        self.categories.update(zip(codes, unseen, strict=True))
        self._codes.update(zip(unseen, codes, strict=True))
        self._texts += _count_texts(unseen)

    def roll_back(self, issued: int) -> None:
        """Forget what was learned since this many codes had been issued."""
        for code in range(issued, self.issued):
            if code in self.categories:
                self._codes.pop(self.categories.pop(code), None)
        self.issued, self._texts = issued, _count_texts(self._codes)

    def keeping(self, codes: Array) -> "Vocabulary":
        """Return a copy that has only the categories with these codes."""
        if self.ordered:
            return self
        used = np.unique(codes[codes == codes]).astype(np.int64).tolist()
        return Vocabulary({code: self.categories[code] for code in used}, self.issued)

    def decode(self, codes: Array) -> Array:
        """Return the categories of stored rows."""
        distinct, places = np.unique(codes, return_inverse=True)
        return np.array([*map(self.categories.get, distinct.tolist())], object)[places]


def _count_texts(categories: Iterable[Category]) -> int:
    return sum(map(str.__instancecheck__, categories))


def _narrowed(codes: Array) -> Array:
    return codes.astype(np.uint8) if codes.max(initial=0) < 256 else codes


def as_numbers(table: Table, column: int, reason: str, remedy: str) -> Array:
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


def inexact(value: object) -> str:
    """Say what is wrong with a cell that would have to be rounded."""
    return (
        f"is {value}, which float64 cannot hold exactly; subtract an offset, or accept the "
        "rounding with astype(float)"
    )


def _converted(table: Table, column: int, convert: Callable[[object], float | str]) -> Array:
    """Apply to each category a function that returns a number, or else what is wrong."""
    places, listed = table.listed(column)
    outcomes = list(map(convert, listed))
    failed = np.array([isinstance(outcome, str) for outcome in outcomes], np.bool_)[places]
    if failed.any():
        row = int(failed.argmax())
        raise ValueError(f"{table.place(row, column)} {outcomes[places[row]]}")
    return np.array([0 if isinstance(x, str) else x for x in outcomes], np.float64)[places]
