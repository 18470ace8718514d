"""Whatever the user passed, as a table of sequences."""

import numbers
from typing import Any

import numpy as np

from .._arrays import Array, Ints
from . import columns
from .bits import PackedBits
from .frames import Frame, is_frame
from .rows import is_sparse
from .sequences import MAX_STEPS, Sequences
from .table import Table, as_strings, without_tensors

_FORMS = "a list of strings, a list of arrays, a column of either, or a 2-D or 3-D array"


def needs_sequences(data: Any, what: str) -> bool:
    """Tell whether `data` holds what only sequences can: strings, or series of any other shape."""
    if isinstance(data, Table):
        return isinstance(data.values, Sequences)
    if is_sparse(data) or isinstance(data, PackedBits | str | bytes) or _is_wide(data, what):
        return False
    if not hasattr(data, "__len__"):
        return False
    rows = _rows(data, what)
    if isinstance(rows, np.ndarray):
        return rows.ndim == 3
    sized = [row for row in rows if hasattr(row, "__len__")]
    if not sized or isinstance(sized[0], str | bytes):
        return bool(sized)
    has_channels = len(sized[0]) and np.ndim(next(iter(sized[0]))) == 1
    return bool(has_channels) or len(set(map(len, sized))) > 1


def read(data: Any, what: str, *, row_axes: int | None = None) -> Table:
    """Read sequences. Given how many axes one series has, it also takes one, or one string."""
    if isinstance(data, Table) or _is_wide(data, what):
        return _from_table(Table.of(data, what, text=False))
    if is_sparse(data) or isinstance(data, PackedBits):
        raise TypeError(f"{what} is a {type(data).__name__}; sequences must be {_FORMS}")
    if isinstance(data, str | bytes) and row_axes is None:
        raise TypeError(f"{what} is one string; pass a list of them")
    rows = [data] if isinstance(data, str | bytes) else _rows(data, what)
    if len(rows) and row_axes == _axes(rows):
        rows = [rows]
    if isinstance(rows, np.ndarray):
        return _from_array(rows, what)
    if any(isinstance(row, str | bytes) for row in rows[:100]):
        return _from_strings(as_strings(rows, what), what)
    return _from_series([_series(row, f"row {at} of {what}") for at, row in enumerate(rows)], what)


def _is_wide(data: Any, what: str) -> bool:
    """Tell whether it is a frame with a column for each step."""
    return is_frame(data) and Frame.of(data, what).shape[1] != 1


def _rows(data: Any, what: str) -> Array | list[Any]:
    """Return an array of numbers, or else a list of whatever the rows are."""
    if isinstance(data, list | tuple):
        return list(without_tensors(data))
    if is_frame(data):
        cells = Frame.of(data, what).cells(0)
        return (
            cells[:, None] if cells.dtype.kind in "fiub" and cells.ndim == 1 else _rows(cells, what)
        )
    array = _unmasked(data)
    if array.ndim == 0:
        raise TypeError(f"{what} must be {_FORMS}, not {type(data).__name__}")
    return array if array.dtype.kind in "fiub" else array.tolist()


def _unmasked(values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "fiub":
        return np.where(values.mask, np.nan, values.data)
    array = np.asarray(without_tensors(values))
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def _axes(rows: Array | list[Any]) -> int:
    """Return how deeply the first number is nested, or 0 for text."""
    if isinstance(rows, np.ndarray):
        return rows.ndim
    first = rows[0]
    if isinstance(first, numbers.Number | np.bool_):
        return 1 if not any(hasattr(row, "__len__") for row in rows) else 0
    if isinstance(first, str | bytes) or not hasattr(first, "__len__") or not len(first):
        return 0
    return 2 + np.ndim(next(iter(first)))


def _from_table(table: Table) -> Table:
    if isinstance(table.values, Sequences):
        return table
    if not isinstance(table.values, np.ndarray) or table.categories or table.times:
        raise TypeError(f"{table.what} is not a dense table of numbers; sequences must be {_FORMS}")
    series = _from_array(table.values, table.what)
    series.from_strings, series.first = table.from_strings, table.first
    series.labels = table.names or table.labels
    return series


def _from_array(array: Array, what: str) -> Table:
    if array.ndim not in (2, 3):
        raise ValueError(
            f"{what} has shape {array.shape}; series must be (rows, steps) or "
            "(rows, steps, channels)"
        )
    channels = array.shape[2] if array.ndim == 3 else 1
    steps = _checked(np.full(len(array), array.shape[1]), what)
    values = Sequences.of_lengths(array.reshape(-1), steps * channels, channels)
    return Table(what, values, values.shape, channel_axis=array.ndim == 3)


def _from_strings(strings: list[str], what: str) -> Table:
    values = Sequences.of_strings(strings)
    if values.data.size > MAX_STEPS:
        _checked(values.lengths, what)
    return Table(what, values, values.shape, from_strings=True)


def _series(row: Any, place: str) -> Array:
    if not hasattr(row, "__len__"):
        if columns.is_missing(row):
            raise ValueError(f"{place} is missing ({row!r}); drop that row, or fill it in")
        raise ValueError(
            f"{place} is {row!r}, not a sequence; to pass one series, put it in a list"
        )
    try:
        array = _unmasked(row)
        if array.dtype == object:  # nested lists from a frame, or None for a missing value
            array = np.array([np.nan if step is None else step for step in array.tolist()])
    except ValueError:
        raise ValueError(f"the steps in {place} have unequal numbers of channels") from None
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2):
        raise TypeError(
            f"{place} is {array.dtype} of shape {array.shape}; a series is numbers, of shape "
            "(steps,) or (steps, channels). Give words or other symbols a number each"
        )
    return array


def _from_series(series: list[Array], what: str) -> Table:
    steps = _checked(np.fromiter(map(len, series), np.int64, len(series)), what)
    filled = [(row, array) for row, array in enumerate(series) if len(array)]
    first, like = filled[0] if filled else (0, np.empty(0))
    for row, array in filled:
        if array.shape[1:] != like.shape[1:]:
            raise ValueError(
                f"row {row} of {what} has shape {array.shape}, and row {first} has {like.shape}; "
                "series must be (steps, channels), with equally many channels"
            )
    channels = like.shape[1] if like.ndim == 2 else 1
    data = np.concatenate([like[:0], *(array for _, array in filled)]).reshape(-1)
    values = Sequences.of_lengths(data, steps * channels, channels)
    return Table(what, values, values.shape, channel_axis=like.ndim == 2)


def _checked(steps: Ints, what: str) -> Ints:
    if (too_long := steps > MAX_STEPS).any():
        raise ValueError(
            f"row {too_long.argmax()} of {what} has {steps[too_long][0]:,} steps, and the limit is "
            f"{MAX_STEPS:,}; split it, or keep fewer of its steps"
        )
    return steps
