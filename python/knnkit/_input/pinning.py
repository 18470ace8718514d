"""The ``dtype`` parameter, which *pins* the type that rows are stored in."""

import dataclasses
from typing import Any, TypeGuard

import numpy as np

from .. import _knnkit
from .._arrays import Array, dtype_named
from .._threads import threads
from .rows import Matrix, blocks, is_sparse
from .sparse import Sparse
from .table import Table
from .values import is_stored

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
    return dataclasses.replace(table, values=convert(table, values, dtype), is_copy=True)


def _holds_numbers(values: object) -> TypeGuard[Matrix]:
    return isinstance(values, np.ndarray) or is_sparse(values)


def _dense(table: Table, values: Array, dtype: np.dtype[Any]) -> Array:
    rounded, unfit = _rounded(values, dtype)
    if unfit is not None:
        row, column = divmod(unfit, values.shape[1])
        raise _unfit(table, values, row, column, dtype)
    return rounded


def _sparse(table: Table, values: Sparse, dtype: np.dtype[Any]) -> Sparse:
    if dtype.itemsize == 2:
        raise TypeError(f"sparse rows cannot be stored as {dtype.name}; use dtype='float32'")
    rounded = values.copy()
    rounded.sum_duplicates()
    data, unfit = _rounded(rounded.data, dtype)
    if unfit is not None:
        row = rounded.indptr.searchsorted(unfit, "right") - 1
        raise _unfit(table, values, row, rounded.indices[unfit], dtype)
    rounded.data = data
    return rounded


def _rounded(values: Array, dtype: np.dtype[Any]) -> tuple[Array, int | None]:
    """Return values in a type, and the flat index of the first that it cannot hold."""
    if values.size and is_stored(values):
        (_, _, (flat,)), unfit = _knnkit.round_to(values, dtype.name, threads())
        return flat.reshape(values.shape), unfit
    rounded = np.empty(values.shape, dtype)
    for block in blocks(values) if values.size else ():
        with np.errstate(over="ignore"):
            floats = np.require(values[block], np.float64, ["C", "A"])
        rounded[block], unfit = _rounded(floats, dtype)
        if unfit is not None:
            return rounded, values[: block.start].size + unfit
    return rounded, None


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
