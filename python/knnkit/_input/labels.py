"""Matching what is given for each column to the columns: by label, wherever there are labels."""

import dataclasses
import functools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._arrays import Array, Flags
from .._messages import unknown
from .frames import is_frame

# Labels are compared as text, which is how a file holds them.
Names: TypeAlias = tuple[str, ...]

# Parameters that have an entry for each column on every axis, by SciPy's or knnkit's convention.
_PER_COLUMN = frozenset(("w", "V", "VI", "weights", "scale", "boxsize", "categorical"))


@functools.lru_cache(16)
def numbered(count: int) -> Names:
    """Return the labels of columns that were never named."""
    return tuple(map(str, range(count)))


def check_order(labels: Names, expected: Names, what: str) -> None:
    """Refuse the expected labels in another order."""
    if labels != expected and labels[0] in expected and sorted(labels) == sorted(expected):
        moved = [label for label, other in zip(labels, expected, strict=True) if label != other]
        raise ValueError(
            f"the columns of {what} are in another order, starting with {moved[:5]}; select the "
            "stored rows' columns, or pass an array to match by position"
        )


def check_names(names: Names, expected: Names, what: str) -> None:
    """Refuse a frame whose columns are not the expected ones."""
    check_order(names, expected, what)
    if names != expected and not any(side == numbered(len(side)) for side in (names, expected)):
        raise ValueError(
            f"the columns of {what} differ: {_difference(names, expected)}; select the stored "
            "rows' columns"
        )


def _difference(names: Names, expected: Names) -> str:
    unexpected, missing = set(names) - set(expected), set(expected) - set(names)
    return f"unexpected {sorted(unexpected)[:5]}, missing {sorted(missing)[:5]}"


@dataclasses.dataclass(frozen=True, eq=False)
class Labelled:
    """A metric's parameter that came as a Series or a frame of numbers."""

    values: Array
    axes: tuple[Names | None, ...]  # None for an axis without labels

    @classmethod
    def of(cls, value: Any) -> "Labelled | None":
        """Copy a Series or a frame of numbers. Return None for anything else."""
        if hasattr(value, "iloc"):
            axes = [axis.tolist() for axis in value.axes]
        elif is_frame(value):
            axes = [None, getattr(value, "column_names", value.columns)]
        else:
            return None
        values = np.array(value)
        if values.dtype == object:  # as from a row of a mixed frame
            is_numeric = all(isinstance(cell, numbers.Real | np.bool_) for cell in values.flat)
            values = np.array(values.tolist()) if is_numeric else values
        if values.dtype.kind not in "biuf":
            return None
        return cls(values, tuple(None if axis is None else tuple(map(str, axis)) for axis in axes))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype, copy=copy)

    def aligned(self, parameter: str, names: Names | None, dim: int) -> Array:
        """Return the values, with each axis that is labelled by the columns in their order."""
        values, axes, is_strict = self.values, list(self.axes), parameter in _PER_COLUMN
        if is_strict and values.shape == (dim, dim) and axes[0] in (None, numbered(dim)):
            axes[0] = axes[1]  # as in polars' `corr()`, whose rows follow its columns
        for axis, labels in enumerate(axes):
            if labels is None or len(labels) != dim or labels == (names or numbered(dim)):
                continue
            if names and sorted(labels) == sorted(set(names)):
                places = {label: at for at, label in enumerate(labels)}
                values = values.take([places[name] for name in names], axis)
            elif is_strict:
                _check_positional(parameter, labels, names)
        return values


def _check_positional(parameter: str, labels: Names, names: Names | None) -> None:
    """Refuse labels that are not the columns' names, unless only their positions can be meant."""
    unnamed = numbered(len(labels))
    if labels == unnamed or (names in (None, unnamed) and sorted(labels) != sorted(unnamed)):
        return
    problem = _difference(labels, names) if names else f"they start with {list(labels[:5])}"
    raise ValueError(
        f"the labels of {parameter} are not the columns of the rows: {problem}; label it as the "
        "columns are, or pass an array to match by position"
    )


def chosen(columns: object, parameter: str, names: Names | None, dim: int) -> Flags:
    """Return a flag for each column, given some by name or position, or a flag for each."""
    if isinstance(columns, Labelled):
        is_mask = columns.values.dtype == np.bool_
        columns = columns.aligned(parameter, names, dim) if is_mask else columns.values
    given = _as_list(columns)
    if given and all(isinstance(item, bool | np.bool_) for item in given):
        if len(given) != dim:
            raise ValueError(
                f"{parameter} needs one value for each of {dim} columns, not {len(given)}"
            )
        return np.array(given)
    flags, places = np.zeros(dim, np.bool_), {name: at for at, name in enumerate(names or ())}
    for column in given:
        named, is_position = places.get(str(column)), column in range(dim)
        if is_position and named not in (None, column):
            raise ValueError(
                f"{column} in {parameter} is one column's position and another's name; pass "
                f"'{column}' for the name, or a boolean for each column"
            )
        if named is None and not is_position:
            raise ValueError(unknown("column", column, names or numbered(dim)))
        flags[int(column) if named is None else named] = True
    return flags


def _as_list(items: Any) -> Sequence[Any]:
    if isinstance(items, np.ndarray):
        return items.ravel().tolist()
    if isinstance(items, Iterable) and not isinstance(items, str):
        return list(items)
    return [] if items is None else [items]
