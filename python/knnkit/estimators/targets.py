"""Reading, checking and comparing targets."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import scipy.sparse

from .._arrays import Array, Flags, Floats, Ints
from .._input import is_frame, is_sparse
from .._input.columns import factorized, has_huge_integers, is_huge


def read(y: object, rows: int | None = None, *, keep_sparse: bool = False) -> Any:
    """Return y as a 1-D or 2-D array, with an entry for each row if their number is given.

    With `keep_sparse`, several sparse outputs come back as a CSC array without explicit zeros.
    """
    array = _as_sparse(y) if keep_sparse else None
    array = _as_array(y) if array is None else array
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(
            f"y should be a 1d array, or have a column for each output, but has shape {array.shape}"
        )
    if rows not in (None, length := array.shape[0]):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{rows}, {length}]. "
            f"X has {rows} rows, and y has length {length}"
        )
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold labels or real numbers")
    if isinstance(y, Sequence):
        array = _as_listed(y, array)
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        _refuse(np.ma.getmaskarray(y), "a masked, missing value")
    return array


def _as_sparse(y: Any) -> Any:
    """Return a copy of y if it is sparse and has several outputs, and otherwise None."""
    if hasattr(type(y), "sparse") and y.ndim == 2:  # pandas
        are_sparse = [getattr(dtype, "fill_value", None) == 0 for dtype in y.dtypes]
        y = y.sparse.to_coo() if are_sparse and all(are_sparse) else y
    if not is_sparse(y) or y.ndim != 2 or y.shape[1] < 2:
        return None
    matrix = scipy.sparse.csc_array(y, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _as_listed(y: Sequence[Any], array: Array) -> Array:
    """Return the array that NumPy made of a list, unless its type changed some of the items."""
    # Beside text, numbers and NaN become text. Large integers may become floats, and so equal.
    if array.dtype.kind == "U" or (array.dtype.kind == "f" and is_huge(array)):
        items = np.array(y, object)
        if array.dtype.kind == "f" and all(isinstance(x, int) and x >= 0 for x in items.flat):
            return items.astype(np.uint64)
        items = _plain(items) if array.dtype.kind == "f" else items
        return array if (items == array).all() else items
    return array


# Python compares an integer with a float exactly, and NumPy's scalars do not.
_plain = np.frompyfunc(lambda item: item.item() if isinstance(item, np.generic) else item, 1, 1)


def _as_array(y: Any) -> Array:
    if is_sparse(y):
        return np.asarray(y.toarray())
    # A series converts itself many times faster than NumPy finds out how to.
    array = np.asarray(y.to_numpy() if hasattr(type(y), "to_frame") else y)
    # Converted whole, nullable columns become objects, Arrow's missing categories real ones, and
    # large integers beside floats are rounded.
    is_arrow = hasattr(type(y), "to_pylist")
    if is_frame(y) and array.size:
        if is_arrow or array.dtype == object or (array.dtype.kind == "f" and is_huge(array)):
            return side_by_side([*map(_as_array, _columns(y))])
        return array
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


def has_common_type(arrays: list[Array], numeric: str) -> bool:
    """Tell whether arrays are of one kind, or of `numeric` kinds that a float would not round."""
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) == 1 or not kinds <= set(numeric):
        return len(kinds) == 1
    is_float = np.result_type(*{array.dtype for array in arrays}).kind == "f"
    return not (is_float and any(map(has_huge_integers, arrays)))


def side_by_side(outputs: list[Array]) -> Array:
    """Return outputs along a last axis, as objects unless a common type leaves them the same."""
    return np.stack(outputs if has_common_type(outputs, "biuf") else [*map(objects, outputs)], -1)


def objects(labels: Array) -> Array:
    """Return labels as Python's objects, but keep times that NumPy would turn into integers."""
    plain = labels.astype(object)
    if labels.dtype.kind in "Mm" and labels.size and isinstance(plain.flat[0], int):
        plain = np.fromiter(labels.flat, object).reshape(labels.shape)
    return plain


def _refuse(bad: Array, what: str) -> None:
    if bad.any():
        raise ValueError(f"y contains {what}, first in row {bad.nonzero()[0][0]}; drop such rows")


def refuse_missing(y: Any) -> None:
    """Refuse missing and infinite targets."""
    if is_sparse(y):
        entries, column = y.tocoo(), np.zeros(y.shape[0])
        is_bad = ~np.isfinite(entries.data)
        column[entries.row[is_bad]] = entries.data[is_bad]
        y = column
    if y.dtype == object:
        codes, distinct = factorized(y.ravel().tolist())
        missing = np.array([label is None for label in distinct or ()])[codes].reshape(y.shape)
    else:
        missing = y != y
    _refuse(missing, "NaN or another missing value")
    if y.dtype.kind == "f":
        _refuse(np.isinf(y), "infinity")


def numbers(y: Any) -> Any:
    """Return a regressor's own copy of its targets as float64, in CSR format if they are sparse."""
    if is_sparse(y):
        refuse_missing(y)
        return y.tocsr().astype(np.float64)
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
            raise _continuous((codes == place).argmax(), label)
    return classes, codes


def _continuous(row: object, label: object) -> ValueError:
    return ValueError(
        f"Unknown label type: continuous. Row {row} of y is {label}, and a classifier needs "
        "discrete classes; use a regressor"
    )


class SparseCodes(NamedTuple):
    """One output of a sparse y, as each row's place in the classes."""

    rows: Ints  # those whose label is not zero, ascending
    codes: Ints
    zero: int  # the code of every other row

    def take(self, indices: Ints, /) -> Ints:
        """Return the codes of some rows."""
        codes = np.full(indices.shape, self.zero)
        if len(self.rows):
            places = self.rows.searchsorted(indices).clip(max=len(self.rows) - 1)
            is_stored = self.rows[places] == indices
            codes[is_stored] = self.codes[places[is_stored]]
        return codes


def sparse_classes(y: Any) -> tuple[tuple[Array, ...], list[Ints]]:
    """Return the labels of each output of a CSC array, and how many rows have each."""
    refuse_missing(y)
    if y.dtype.kind == "f" and len(fractions := np.flatnonzero(y.data % 1)):
        raise _continuous(y.indices[fractions[0]], y.data[fractions[0]])
    classes, counts = [], []
    for stored in np.split(y.data, y.indptr[1:-1]):
        zeros = y.shape[0] - len(stored)
        present = np.append(stored, np.zeros(min(zeros, 1), y.dtype))
        labels, sizes = np.unique(present, return_counts=True)
        classes.append(labels)
        counts.append(np.where(labels == 0, zeros, sizes))
    return tuple(classes), counts


def sparse_codes(y: Any, classes: list[Array]) -> list[SparseCodes]:
    """Return the codes of each output of a CSC array."""
    rows, labels = (np.split(values, y.indptr[1:-1]) for values in (y.indices, y.data))
    return [
        SparseCodes(stored, known.searchsorted(values), int(known.searchsorted(0)))
        for stored, values, known in zip(rows, labels, classes, strict=True)
    ]


def row_weights(weights: object, name: str, rows: int) -> Floats | None:
    """Return a copy of weights that must be finite and 0 or more, one for each row."""
    if weights is None:
        return None
    try:
        values = np.ma.filled(np.ma.array(weights, np.float64, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold a number for each row ({error})") from None
    values = values if values.ndim else np.full(rows, values)
    if values.shape != (rows,):
        raise ValueError(f"{name} has shape {values.shape}; it needs one for each of {rows} rows")
    if len(bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        raise ValueError(
            f"{name} is {values[bad[0]]} in row {bad[0]}; weights must be finite, and 0 or more"
        )
    if not values.any():
        raise ValueError(f"{name} is zero for every row; at least one weight must be above zero")
    if not math.isfinite(float(values.max()) * float((values / values.max()).sum())):
        raise ValueError(f"{name} adds up to more than a float can hold; divide it by its largest")
    return np.asarray(values)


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
