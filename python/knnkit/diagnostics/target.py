"""y, as classes or as quantities."""

import dataclasses
import numbers

import numpy as np

from .._arrays import Array, Floats
from ..estimators import targets

TASKS = ("classification", "regression")
# Whole numbers with more distinct values are quantities, unless they count up from 0 or 1.
_MOST_CLASSES = 20


@dataclasses.dataclass(frozen=True)
class Target:
    """A column for each output: the codes of classes, or quantities of unit variance."""

    values: Array
    classes: list[Array]  # each output's labels; empty for quantities

    @classmethod
    def of(cls, y: object, rows: int, task: str | None) -> "Target":
        """Read and check y. Without a task, its values decide."""
        outputs = targets.read(y, rows).reshape(rows, -1)
        if task is None:
            declared = str(getattr(y, "dtype", "")).lower().startswith("categor")
            has_classes = declared or all(map(_holds_classes, outputs.T))
            task = "classification" if has_classes else "regression"
        if task == "regression":
            return cls(standardised(targets.numbers(outputs)), [])
        classes, codes = zip(*map(targets.encode, outputs.T), strict=True)
        return cls(np.column_stack(codes), list(classes))

    @property
    def task(self) -> str:
        """What kind of prediction it is."""
        return "classification" if self.classes else "regression"


def _holds_classes(y: Array) -> bool:
    if y.dtype == object:
        if not all(issubclass(kind, numbers.Number) for kind in set(map(type, y))):
            return True
        y = y.astype(np.float64)
    if y.dtype.kind not in "fiu":
        return True
    distinct = np.unique(y)
    if (distinct != distinct.round()).any():
        return False
    if len(distinct) <= _MOST_CLASSES:
        return len(distinct) <= max(len(y) / 2, 2)
    counts_up = distinct[0] in (0, 1) and distinct[-1] == int(distinct[0]) + len(distinct) - 1
    return y.dtype.kind != "f" and counts_up and len(distinct) <= len(y) / 5


def standardised(values: Array) -> Floats:
    """Return the columns at mean 0 and variance 1, with 0 for what is constant or missing."""
    known = ~np.isnan(values)
    values = np.where(known, values, 0.0)
    values /= np.where(values.any(axis=0), abs(values).max(axis=0), 1)  # so that squares are finite
    values = (values - values.sum(axis=0) / known.sum(axis=0).clip(1)) * known
    result: Floats = values / np.where(values.any(axis=0), values.std(axis=0), 1)
    return result
