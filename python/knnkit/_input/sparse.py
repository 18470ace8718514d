"""SciPy's sparse formats as CSR arrays that mean what `toarray` says, bit for bit."""

from typing import Any

import numpy as np

from .columns import Array


def as_csr(matrix: Any) -> Any:
    """Return a checked CSR array, which may share the matrix's memory and need not be canonical."""
    import scipy.sparse

    rows = scipy.sparse.csr_array(matrix)  # a new object, whose flags cannot be out of date
    rows.check_format()
    if matrix.format == "coo" and rows.nnz < matrix.nnz:
        rows.data = _sums_of_repeats(matrix)
    return rows


def canonical(rows: Any) -> Any:
    """Return a CSR array with each row's columns in order, and none twice."""
    if rows.has_canonical_format:
        return rows
    tidy = rows.copy()
    tidy.sum_duplicates()
    if tidy.nnz < rows.nnz:
        tidy.data = _sums_of_repeats(rows.tocoo())
    return tidy


def has_repeats(rows: Any) -> bool:
    """Tell whether a CSR array holds any cell twice, sooner than `canonical` could."""
    if rows.has_canonical_format:
        return False
    count, dim = rows.shape
    starts = (np.arange(count) * dim).astype(np.min_scalar_type(-count * dim))
    cells = np.sort(starts.repeat(np.diff(rows.indptr)) + rows.indices)
    return bool((cells[1:] == cells[:-1]).any())


def _sums_of_repeats(entries: Any) -> Array:
    """Add repeated entries in stored order, as `toarray` does and `sum_duplicates` may not."""
    order = np.lexsort((entries.col, entries.row))
    moves = np.diff(entries.row[order]).astype(bool) | np.diff(entries.col[order]).astype(bool)
    cells = np.concatenate([[0], moves.cumsum()])
    sums = np.zeros(cells[-1] + 1, entries.dtype)
    np.add.at(sums, cells, entries.data[order])
    return sums
