"""The user's own ids: an array with an entry for each id, and room to grow."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _knnkit

Keys = NDArray[Any]


def checked(keys: Any, count: int) -> Keys:
    """Return integers as int64, and anything else as objects that a file can hold."""
    if not hasattr(keys, "__array__"):
        ordered = isinstance(keys, Iterable) and not isinstance(keys, str | bytes | set | frozenset)
        keys = np.fromiter(keys if ordered else [keys], object)
    array = np.atleast_1d(np.asarray(keys))
    if array.shape != (count,):
        raise ValueError(f"keys has shape {array.shape}; it needs one key for each of {count} rows")
    if np.can_cast(array.dtype, np.int64) and array.dtype != np.bool_:
        return array.astype(np.int64)
    if array.dtype.kind in "mM":
        raise TypeError(f"keys have type {array.dtype}; keys must be strings or numbers")
    items = array.tolist()
    if (kinds := set(map(type, items))) == {str}:
        return np.array(items, object)
    items = [key.item() if isinstance(key, np.generic) else key for key in items]
    for row, key in enumerate(items if kinds != {int} else ()):
        if not isinstance(key, str | int | float) or key != key:
            raise TypeError(f"the key of row {row} is {key!r}; keys must be strings or numbers")
    whole = set(map(type, items)) == {int} and max(map(abs, items)) < 2**63
    return np.array(items, np.int64 if whole else object)


def appended(buffer: Keys | None, used: int, keys: Keys) -> Keys:
    """Return a buffer that holds `keys` after the first `used`, which stay as they are."""
    if buffer is None or used == 0:
        return keys
    dtype, end = np.result_type(buffer, keys), used + len(keys)
    if end > len(buffer) or dtype != buffer.dtype:
        buffer = np.concatenate([buffer[:used], np.zeros(len(keys) + used // 2, dtype)])
    buffer[used:end] = keys
    return buffer


def saved(keys: Keys) -> NDArray[Any]:
    """Return integers as they are, and other keys as the bytes of a JSON list."""
    if keys.dtype != object:
        return keys
    return np.frombuffer(json.dumps(keys.tolist()).encode(), np.uint8)


def restored(array: NDArray[Any], ids: NDArray[np.int64], issued: int) -> Keys:
    """Undo `saved` for the keys of `ids`. Other ids get 0 or None."""
    live = np.array(json.loads(array.tobytes()), object) if array.dtype == np.uint8 else array
    if live.shape != ids.shape:
        raise ValueError("the saved index is damaged: its keys do not match its rows")
    _knnkit.ensure_room(8 * issued)
    keys = np.full(issued, None) if live.dtype == object else np.zeros(issued, np.int64)
    keys[ids] = live
    return keys
