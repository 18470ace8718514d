"""Rows in the three forms that the core reads. All have `shape`, `copy()` and row indexing."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import _knnkit
from .._arrays import Array
from .bits import PackedBits

# A C-ordered array of uint8, float32 or float64; PackedBits; or a canonical CSR array.
Rows: TypeAlias = Any

# How the core returns those: "dense", "bits" or "sparse", the shape, and flat read-only arrays.
CoreRows: TypeAlias = tuple[str, tuple[int, int], Sequence[Array]]

# Values that are copied at once: bounds the temporaries, and the wait for Ctrl-C.
_COPIED_VALUES = 1 << 21


def is_sparse(data: object) -> bool:
    """Tell whether `data` is SciPy's, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def from_core(matrix: CoreRows) -> Rows:
    """Return rows that the core gave as their layout, their shape and flat arrays."""
    layout, shape, arrays = matrix
    if layout == "sparse":
        import scipy.sparse

        return scipy.sparse.csr_array(tuple(arrays), shape)
    if layout == "bits":
        return PackedBits(arrays[0].reshape(shape[0], (shape[1] + 7) // 8), shape[1])
    return arrays[0].reshape(shape)


def dense(rows: Any) -> Any:
    """Return sparse rows as an array, and any others as they are."""
    return rows.toarray() if is_sparse(rows) else rows


def blocks(array: Any) -> list[slice]:
    """Divide an array into runs of rows that are quick to copy."""
    step = _COPIED_VALUES * len(array) // (array.size + 1) + 1
    return [slice(start, start + step) for start in range(0, len(array), step)]


def row_blocks(rows: Rows, values: int) -> Iterator[tuple[int, Array]]:
    """Yield dense blocks of about this many values, each with the number of its first row."""
    step = max(values // rows.shape[1], 1)
    for start in range(0, rows.shape[0], step):
        yield start, dense(rows[start : start + step])


def _stacked(parts: Sequence[Any], dtype: np.dtype[Any]) -> Any:
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    _knnkit.ensure_room(math.prod(shape) * dtype.itemsize)
    rest = whole = np.empty(shape, dtype)
    for part in parts:
        own, rest = rest[: len(part)], rest[len(part) :]
        for block in blocks(part):
            own[block] = part[block]
    return whole


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Stack rows of one form."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], PackedBits):
        return PackedBits(concatenate([part.codes for part in parts]), parts[0].n_bits)
    if is_sparse(parts[0]):
        import scipy.sparse

        return scipy.sparse.vstack(parts, format="csr")
    return _stacked(parts, np.result_type(*{part.dtype for part in parts}))


def to_floats(rows: Rows) -> Any:
    """Return a float64 copy, for a plugin to do with as it likes. Sparse rows stay sparse."""
    if is_sparse(rows):
        return rows.astype(np.float64)
    return _stacked([np.asarray(rows)], np.dtype(np.float64))


def promoted(rows: Rows, dtype: np.dtype[Any]) -> Rows:
    """Return rows in the type `dtype` or, only if their values need it, in a wider one."""
    if rows.dtype == dtype:
        return rows
    values = rows.data if is_sparse(rows) else rows
    with np.errstate(over="ignore", invalid="ignore"):
        fits = np.can_cast(rows.dtype, dtype) or np.array_equal(values.astype(dtype), values, True)
    return rows.astype(dtype) if fits else rows
