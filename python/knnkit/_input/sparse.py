"""SciPy's sparse formats as CSR arrays that mean what `toarray` says, bit for bit."""

from typing import Any, TypeAlias

import numpy as np

# A SciPy sparse array. SciPy ships no types, and takes longer to import than knnkit.
Sparse: TypeAlias = Any


def as_csr(matrix: Sparse) -> Sparse:
    """Return a checked CSR array, which may share the matrix's memory and need not be canonical."""
    import scipy.sparse

    rows = scipy.sparse.csr_array(matrix)  # a new object, whose flags cannot be out of date
    rows.check_format()
    if matrix.format == "coo" and rows.nnz < matrix.nnz:
        _add_again(rows, matrix)
    return rows


def canonical(rows: Sparse) -> Sparse:
    """Return a CSR array with each row's columns in order, and none twice."""
    if rows.has_canonical_format:
        return rows
    summed = rows.copy()
    summed.sum_duplicates()
    if summed.nnz < rows.nnz:
        _add_again(summed, rows.tocoo())
    return summed


def has_repeats(rows: Sparse) -> bool:
    """Tell whether a CSR array holds any cell twice, sooner than `canonical` could."""
    if rows.has_canonical_format:
        return False
    count, dim = rows.shape
    starts = (np.arange(count) * dim).astype(np.min_scalar_type(-count * dim))
    cells = np.sort(starts.repeat(np.diff(rows.indptr)) + rows.indices)
    return bool((cells[1:] == cells[:-1]).any())


def _add_again(summed: Sparse, entries: Sparse) -> None:
    """Add repeated entries in stored order, as `toarray` does and `sum_duplicates` may not."""
    if summed.dtype.kind != "f":
        return
    sizes = np.diff(summed.indptr)
    # A sum of two does not depend on their order.
    doubtful = np.bincount(entries.row, minlength=len(sizes)) > sizes + 1
    picks = np.flatnonzero(doubtful[entries.row])
    picks = picks[np.lexsort((entries.col[picks], entries.row[picks]))]
    rows, columns = (np.diff(axis[picks], prepend=-1) for axis in (entries.row, entries.col))
    sums = np.zeros(sizes[doubtful].sum(), summed.dtype)
    np.add.at(sums, ((rows != 0) | (columns != 0)).cumsum() - 1, entries.data[picks])
    summed.data[doubtful.repeat(sizes)] = sums
