"""Reading and checking y."""

import math
from typing import Any

import numpy as np

from .._input import is_sparse
from ..ties import Array, Floats, Ints


def read(y: Any, rows: int) -> Array:
    """Return y as a 1-D or 2-D array with an entry for each row."""
    array = y.toarray() if is_sparse(y) else y.to_numpy() if hasattr(y, "iloc") else np.asarray(y)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(
            f"y should be a 1d array, or have a column for each output, but has shape {array.shape}"
        )
    if len(array) != rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{rows}, {len(array)}]. "
            f"X has {rows} rows, and y has length {len(array)}"
        )
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold labels or real numbers")
    if array.dtype.kind == "U" and isinstance(y, list | tuple) and (array == "nan").any():
        _refuse_missing(np.array(y, object))  # NumPy has turned any NaN into text
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        _refuse(np.ma.getmaskarray(y), "a masked, missing value")
    return array


def _refuse(bad: Array, what: str) -> None:
    if bad.any():
        raise ValueError(f"y contains {what}, first in row {bad.nonzero()[0][0]}; drop such rows")


def _is_missing(item: Any) -> bool:
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def _refuse_missing(y: Array) -> None:
    missing = np.vectorize(_is_missing, [bool])(y) if y.dtype == object else y != y
    _refuse(missing, "NaN or another missing value")
    if y.dtype.kind == "f":
        _refuse(np.isinf(y), "infinity")


def numbers(y: Array) -> Floats:
    """Return a regressor's own copy of its targets."""
    if y.dtype.kind in "OMm":
        _refuse_missing(y)
    try:
        if y.dtype.kind in "Mm":
            raise TypeError(f"it has type {y.dtype}")
        values = y.astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"a regressor needs numbers in y ({error}); labels need a classifier"
        ) from None
    if not np.isfinite(values).all():
        _refuse_missing(values)
    return values


def encode(y: Array) -> tuple[Array, Ints]:
    """Return the distinct labels of one output, ascending, and each row's place among them."""
    if y.dtype == object:  # sorting them all would compare Python objects n log n times
        items = y.tolist()
        distinct = list(dict.fromkeys(items))
        if any(map(_is_missing, distinct)):
            _refuse_missing(y)
        try:
            distinct.sort()
        except TypeError:  # labels with no order, such as the members of an Enum
            distinct.sort(key=repr)
        places = {label: place for place, label in enumerate(distinct)}
        classes = np.fromiter(distinct, object, len(distinct))
        codes = np.fromiter(map(places.__getitem__, items), np.int64, len(items))
    else:
        classes = np.unique(y)
        codes = classes.searchsorted(y)
        if y.dtype.kind in "fMm":
            _refuse_missing(y)
    for place, label in enumerate(classes.tolist() if y.dtype.kind in "fO" else ()):
        if isinstance(label, float | np.floating) and not (math.isfinite(label) and label % 1 == 0):
            raise ValueError(
                f"Unknown label type: continuous. Row {(codes == place).argmax()} of y is {label}, "
                "and a classifier needs discrete classes; use a regressor"
            )
    return classes, codes
