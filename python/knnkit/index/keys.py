"""The user's own ids: an array with an entry for each id, and room to grow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[Any]


def checked(keys: Any, count: int) -> Keys:
    """Return integers as int64, and anything else as objects that a file can hold."""
    array = (
        np.asarray(keys) if hasattr(keys, "__array__") else np.array(keys, dtype=object, ndmin=1)
    )
    if array.shape != (count,):
        raise ValueError(f"keys has shape {array.shape}; it needs one key for each of {count} rows")
    if np.can_cast(array.dtype, np.int64) and array.dtype != np.bool_:
        return array.astype(np.int64)
    if array.dtype.kind in "mM":
        raise TypeError(f"keys have type {array.dtype}; keys must be strings or numbers")
    items = [key.item() if isinstance(key, np.generic) else key for key in array.tolist()]
    kinds = set(map(type, items))
    if not all(issubclass(kind, str | int | float) for kind in kinds):
        row = next(row for row, key in enumerate(items) if not isinstance(key, str | int | float))
        raise TypeError(f"the key of row {row} is {items[row]!r}; keys must be strings or numbers")
    if kinds <= {int} and max(map(abs, items), default=0) < 2**63:
        return np.array(items, np.int64)
    return np.array(items, object)


def appended(buffer: Keys | None, used: int, keys: Keys) -> Keys:
    """Return a buffer that holds `keys` after the first `used`, which stay as they are."""
    if buffer is None or used == 0:
        return keys
    dtype, end = np.result_type(buffer, keys), used + len(keys)
    if end > len(buffer) or dtype != buffer.dtype:
        buffer = np.concatenate([buffer[:used], np.zeros(len(keys) + used // 2, dtype)])
    buffer[used:end] = keys
    return buffer
