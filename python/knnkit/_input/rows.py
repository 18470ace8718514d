"""Rows in the four forms that the core reads. All have `shape`, `copy()` and row indexing."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from .. import _knnkit
from .._arrays import Array
from .bits import PackedBits
from .sequences import Sequences
from .sparse import Sparse, canonical

Matrix: TypeAlias = Array | Sparse
# A C-ordered array of floats or of single bytes; a canonical CSR array; bits; or sequences.
Rows: TypeAlias = Matrix | PackedBits | Sequences

# How the core returns those: the name of the layout, the shape, and flat read-only arrays.
CoreRows: TypeAlias = tuple[str, tuple[int, int], Sequence[Array]]

# Values that are copied at once: bounds the temporaries, and the wait for Ctrl-C.
_COPIED_VALUES = 1 << 21


def is_sparse(data: object) -> TypeGuard[Sparse]:
    """Tell whether `data` is SciPy's, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def from_core(matrix: CoreRows) -> Rows:
    """Return rows that the core gave as their layout, their shape and flat arrays."""
    layout, shape, arrays = matrix
    if layout == "sparse":
        import scipy.sparse

        return scipy.sparse.csr_array(tuple(arrays), shape)
    if layout == "sequences":
        return Sequences(arrays[0], arrays[1], shape[1])
    if layout == "bits":
        return PackedBits(arrays[0].reshape(shape[0], (shape[1] + 7) // 8), shape[1])
    return arrays[0].reshape(shape)


def dense(rows: Rows) -> Array:
    """Return rows as an array, which is a copy only if they are sparse or bits."""
    return rows.toarray() if is_sparse(rows) else np.asarray(rows)


def blocks(array: Array) -> list[slice]:
    """Divide an array into runs of rows that are quick to copy."""
    step = _COPIED_VALUES * len(array) // (array.size + 1) + 1
    return [slice(start, start + step) for start in range(0, len(array), step)]


def row_blocks(rows: Rows, values: int) -> Iterator[tuple[int, Array]]:
    """Yield dense blocks of about this many values, each with the number of its first row."""
    step = max(values // rows.shape[1], 1)
    for start in range(0, rows.shape[0], step):
        yield start, dense(rows[start : start + step])


def _stacked(parts: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    _knnkit.ensure_room(math.prod(shape) * dtype.itemsize)
    rest = whole = np.empty(shape, dtype)
    for part in parts:
        target, rest = rest[: len(part)], rest[len(part) :]
        for block in blocks(part):
            target[block] = part[block]
    return whole


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Stack rows of one form."""
    if len(parts) == 1:
        return parts[0]
    if bits := [part for part in parts if isinstance(part, PackedBits)]:
        codes = _stacked([part.codes for part in bits], np.dtype(np.uint8))
        return PackedBits(codes, bits[0].n_bits)
    if sequences := [part for part in parts if isinstance(part, Sequences)]:
        return Sequences.joined(sequences)
    if is_sparse(parts[0]):
        import scipy.sparse

        return scipy.sparse.vstack(parts, format="csr")
    return _stacked([*map(dense, parts)], np.result_type(*{part.dtype for part in parts}))


def to_floats(rows: Rows) -> Matrix:
    """Return a float64 copy, for a plugin to do with as it likes. Sparse rows stay sparse."""
    if is_sparse(rows):
        return rows.astype(np.float64)
    return _stacked([dense(rows)], np.dtype(np.float64))


def reordered(rows: Rows, order: tuple[int, ...] | None) -> Rows:
    """Return rows with their columns in this order."""
    if order is None or order == tuple(range(len(order))):
        return rows
    if isinstance(rows, PackedBits):
        return PackedBits(np.packbits(rows.unpack()[:, order], axis=1), rows.n_bits)
    return canonical(rows[:, order]) if is_sparse(rows) else dense(rows).take(order, axis=1)


def promoted(rows: Rows, dtype: np.dtype[Any]) -> Rows:
    """Return rows in the type `dtype` or, only if their values need it, in a wider one."""
    if isinstance(rows, PackedBits) or rows.dtype == dtype:
        return rows
    values = rows if isinstance(rows, np.ndarray) else rows.data
    with np.errstate(over="ignore", invalid="ignore"):
        fits = np.can_cast(rows.dtype, dtype) or np.array_equal(values.astype(dtype), values, True)
    return rows.astype(dtype) if fits else rows
