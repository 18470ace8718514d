"""Arrays of numbers in a type and an order that the core reads, and checks on their values."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .. import _knnkit
from .._arrays import Array, Flags, is_bfloat16
from .._threads import threads
from .columns import has_huge_integers, inexact
from .rows import blocks

# Names a cell for a message, given its index in the array.
Place: TypeAlias = Callable[..., str]

_STORED_TYPES = frozenset(map(np.dtype, ("u1", "i1", "f2", "f4", "f8")))
# Bytes from which a copy or a check is worth sharing among threads.
_WORTH_THREADS = 4 << 20


def _is_stored_type(dtype: np.dtype[Any]) -> bool:
    return dtype in _STORED_TYPES or is_bfloat16(dtype)


def is_stored(values: Array) -> bool:
    """Tell whether the core can read an array as it is."""
    flags = values.flags
    return flags.c_contiguous and flags.aligned and _is_stored_type(values.dtype)


def _first(flags: Flags) -> tuple[np.intp, ...]:
    return np.unravel_index(flags.argmax(), flags.shape)


def stored(values: Array, place: Place, *, copy: bool) -> Array:
    """Return the values as the core reads them. Refuse any that would have to be rounded."""
    if is_stored(values) and not (copy and values.nbytes > _WORTH_THREADS):
        return values.copy() if copy else values
    dtype = values.dtype
    if not _is_stored_type(dtype):
        fits_float32 = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
        dtype = np.dtype(np.uint8 if dtype == np.bool_ else "f4" if fits_float32 else "f8")
    _knnkit.ensure_room(values.size * dtype.itemsize)
    if is_stored(values):
        _, _, (flat,) = _knnkit.copy(values, threads())
        return flat.reshape(values.shape)
    rows = np.empty(values.shape, dtype)
    for block in blocks(values):
        given, copied = values[block], rows[block]
        if given.itemsize <= 8 and not has_huge_integers(given):
            copied[...] = given
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            copied[...] = given
            changed = (copied.astype(given.dtype) != given) & (given == given)
        if changed.any():
            row, *column = _first(changed)
            raise ValueError(f"{place(block.start + row, *column)} {inexact(given[changed][0])}")
    return rows


def check_finite(values: Array, place: Place, nan_remedy: str | None) -> None:
    """Refuse infinity. Refuse NaN too, if there is a remedy to give."""
    cores = threads() if values.nbytes > _WORTH_THREADS else 1
    if values.itemsize == 1 or not values.size or math.isfinite(_knnkit.magnitude(values, cores)):
        return
    bad = ~np.isfinite(values) if nan_remedy else np.isinf(values)
    if bad.any():
        at = _first(bad)
        if np.isnan(values[at]):
            raise ValueError(f"{place(*at)} is NaN, a missing value; {nan_remedy}")
        raise ValueError(f"{place(*at)} is infinity; replace it with a finite number")


def check_binary(values: Array, place: Place, reason: str) -> None:
    """Refuse values other than 0 and 1."""
    if (other := (values != 0) & (values != 1)).any():
        raise ValueError(f"{place(*_first(other))} is {values[_first(other)]}, but {reason}")
