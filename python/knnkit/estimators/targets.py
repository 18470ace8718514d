"""Reading and checking y."""

import math
from typing import Any

import numpy as np

from .._arrays import Array, Floats, Ints
from .._input import is_sparse
from .._input.columns import factorized


def read(y: Any, rows: int) -> Array:
    """Return y as a 1-D or 2-D array with an entry for each row."""
    # A series converts itself many times faster than NumPy finds out how to.
    y = y.toarray() if is_sparse(y) else y.to_numpy() if hasattr(type(y), "to_frame") else y
    array = np.asarray(y)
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
    if array.dtype.kind == "U" and isinstance(y, list | tuple):
        objects = np.array(y, object)  # NumPy turns numbers and NaN beside text into text
        array = array if (objects == array).all() else objects
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        _refuse(np.ma.getmaskarray(y), "a masked, missing value")
    return array


def _refuse(bad: Array, what: str) -> None:
    if bad.any():
        raise ValueError(f"y contains {what}, first in row {bad.nonzero()[0][0]}; drop such rows")


def _refuse_missing(y: Array) -> None:
    if y.dtype == object:
        codes, distinct = factorized(y.ravel().tolist())
        missing = np.array([label is None for label in distinct or ()])[codes].reshape(y.shape)
    else:
        missing = y != y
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
        codes, distinct = factorized(y.tolist())
        labels = np.fromiter(distinct or (), object)
        if any(label is None for label in labels):
            _refuse_missing(y)
        try:
            order = labels.argsort()
        except TypeError:  # labels with no order, such as the members of an Enum
            order = np.argsort([*map(repr, labels)])
        classes, codes = labels[order], order.argsort()[codes]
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
