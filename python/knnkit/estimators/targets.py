"""Reading, checking and comparing targets."""

import math
from typing import Any

import narwhals as nw
import numpy as np

from .._arrays import Array, Flags, Floats, Ints
from .._input import is_frame, is_sparse
from .._input.columns import factorized


def read(y: Any, rows: int | None = None) -> Array:
    """Return y as a 1-D or 2-D array, with an entry for each row if their number is given."""
    array = _as_array(y)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(
            f"y should be a 1d array, or have a column for each output, but has shape {array.shape}"
        )
    if rows not in (None, len(array)):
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


def _as_array(y: Any) -> Array:
    if is_sparse(y):
        return np.asarray(y.toarray())
    # A series converts itself many times faster than NumPy finds out how to.
    array = np.asarray(y.to_numpy() if hasattr(type(y), "to_frame") else y)
    # Converted whole, nullable columns become objects, and Arrow's missing categories real ones.
    is_arrow = hasattr(y, "to_pylist")
    if is_frame(y) and array.size and (is_arrow or array.dtype == object):
        return side_by_side([*map(_as_array, _columns(y))])
    if is_arrow and array.size and y.null_count:
        return np.fromiter(y.to_pylist(), object)
    if array.dtype.kind == "T" and hasattr(array.dtype, "na_object"):
        return array.astype(object)
    if array.dtype == object and array.size and isinstance(array.flat[0], list | np.ndarray):
        raise ValueError("y holds a list in each row; give each output a column of its own")
    return array


def _columns(frame: Any) -> list[Any]:
    if hasattr(frame, "iloc"):  # pandas lets names repeat, and narwhals does not
        return [column for _, column in frame.items()]
    return [column.to_native() for column in nw.from_native(frame, eager_only=True).iter_columns()]


def side_by_side(outputs: list[Array]) -> Array:
    """Return outputs along a last axis, as objects unless they are of one kind or all numbers."""
    kinds = {output.dtype.kind for output in outputs}
    is_mixed = len(kinds) > 1 and not kinds <= set("biuf")
    return np.stack([*map(objects, outputs)] if is_mixed else outputs, axis=-1)


def objects(labels: Array) -> Array:
    """Return labels as Python's objects, but keep times that NumPy would turn into integers."""
    plain = labels.astype(object)
    if labels.dtype.kind in "Mm" and labels.size and isinstance(plain.flat[0], int):
        plain = np.fromiter(labels.flat, object).reshape(labels.shape)
    return plain


def _refuse(bad: Array, what: str) -> None:
    if bad.any():
        raise ValueError(f"y contains {what}, first in row {bad.nonzero()[0][0]}; drop such rows")


def refuse_missing(y: Array) -> None:
    """Refuse missing and infinite targets."""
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
        refuse_missing(y)
    try:
        if y.dtype.kind in "Mm":
            raise TypeError(f"it has type {y.dtype}")
        values = y.astype(np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"a regressor needs numbers in y ({error}); labels need a classifier"
        ) from None
    if not np.isfinite(values).all():
        refuse_missing(values)
    return values


def encode(y: Array) -> tuple[Array, Ints]:
    """Return the distinct labels of one output, ascending, and each row's place among them."""
    if y.dtype == object:  # sorting them all would compare Python objects n log n times
        codes, distinct = factorized(y.tolist())
        labels = np.fromiter(distinct or (), object)
        if any(label is None for label in labels):
            refuse_missing(y)
        try:
            order = labels.argsort()
        except TypeError:  # labels with no order, such as the members of an Enum
            order = np.argsort([*map(repr, labels)])
        classes, codes = labels[order], order.argsort()[codes]
    else:
        classes = np.unique(y)
        codes = classes.searchsorted(y)
        if y.dtype.kind in "fMm":
            refuse_missing(y)
    for place, label in enumerate(classes.tolist() if y.dtype.kind in "fO" else ()):
        if isinstance(label, float | np.floating) and not (math.isfinite(label) and label % 1 == 0):
            raise ValueError(
                f"Unknown label type: continuous. Row {(codes == place).argmax()} of y is {label}, "
                "and a classifier needs discrete classes; use a regressor"
            )
    return classes, codes


def matches(predicted: Array, truth: Array, classes: Array) -> Flags:
    """Tell which predictions of one output are right. An outlier label may be of any type."""
    if predicted.dtype.kind == truth.dtype.kind not in "fO":
        return np.asarray(predicted == truth)
    labels, codes = encode(truth)
    places = {label: place for place, label in enumerate(objects(labels))}
    guesses, distinct = factorized(objects(predicted).tolist())
    known = [*objects(classes), *(distinct or ())]
    if {isinstance(x, str) for x in places}.isdisjoint(isinstance(x, str) for x in known):
        raise ValueError(
            f"Mix of label input types (string and number): y holds {next(iter(places))!r}, and "
            f"the model has classes such as {known[0]!r}"
        )
    return np.asarray(np.array([places.get(x, -1) for x in distinct or ()])[guesses] == codes)
