"""The ``dtype`` parameter, which *pins* the type that rows are stored in."""

import dataclasses
from typing import Any, TypeGuard

import numpy as np

from .._arrays import Array, dtype_named
from .rows import Matrix, blocks, is_sparse
from .sparse import Sparse
from .table import Table

_TYPES = ("float64", "float32", "float16", "bfloat16", "int8", "uint8")


def stored_type(dtype: Any) -> str:
    """Return the name of a type that rows can be stored in."""
    try:
        name: str = np.dtype(dtype).name
    except TypeError:
        name = str(dtype).removeprefix("torch.")
    if name not in _TYPES:
        raise ValueError(f"dtype is {dtype!r}; rows can be stored as {', '.join(_TYPES)}")
    return name


def pinned(table: Table, name: str | None) -> Table:
    """Return a table of numbers in a type, if one is named. Floats are rounded to it."""
    if name is None:
        return table
    values, dtype = table.values, dtype_named(name)
    if table.categories or table.times or table.from_strings or not _holds_numbers(values):
        raise TypeError(f"dtype={name!r} is for tables of numbers, and {table.what} is not one")
    if values.dtype == dtype:
        return table
    convert = _dense if isinstance(values, np.ndarray) else _sparse
    return dataclasses.replace(table, values=convert(table, values, dtype))


def _holds_numbers(values: object) -> TypeGuard[Matrix]:
    return isinstance(values, np.ndarray) or is_sparse(values)


def _dense(table: Table, values: Array, dtype: np.dtype[Any]) -> Array:
    rounded = np.empty(values.shape, dtype)
    for block in blocks(values):
        rounded[block], lost = _rounded(values[block], dtype)
        if lost.any():
            row, column = np.argwhere(lost)[0]
            raise _unfit(table, values, block.start + row, column, dtype)
    return rounded


def _sparse(table: Table, values: Sparse, dtype: np.dtype[Any]) -> Sparse:
    if dtype.itemsize == 2:
        raise TypeError(f"sparse rows cannot be stored as {dtype.name}; use dtype='float32'")
    rounded = values.copy()
    rounded.sum_duplicates()
    rounded.data, lost = _rounded(rounded.data, dtype)
    if lost.any():
        row = rounded.indptr.searchsorted(lost.argmax(), "right") - 1
        raise _unfit(table, values, row, rounded.indices[lost.argmax()], dtype)
    return rounded


def _rounded(values: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Return values in a type, and which of them it cannot hold."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = values.astype(dtype)
    if dtype.kind in "iu":
        return rounded, rounded != values
    return rounded, np.isinf(rounded) & np.isfinite(values)


def _unfit(table: Table, values: Matrix, row: int, column: int, dtype: np.dtype[Any]) -> ValueError:
    if dtype.kind in "iu":
        holds = f"whole numbers from {np.iinfo(dtype).min} to {np.iinfo(dtype).max}"
    else:
        from ml_dtypes import finfo

        holds = f"magnitudes up to {float(finfo(dtype).max):.5g}"  # type: ignore[no-untyped-call]
    return ValueError(
        f"{table.place(row, column)} is {values[row, column]}, but dtype={dtype.name!r} "
        f"holds only {holds}; scale the rows, or choose a wider type"
    )
