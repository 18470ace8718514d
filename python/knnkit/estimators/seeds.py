"""A random number for each query, which depends on its values and not on how they are held."""

import zlib

import numpy as np

from .._arrays import Floats, Ints, Seeds, scramble
from .._input import Sequences, Table, is_sparse
from .._input.sparse import canonical

# Values that are hashed at once, which bounds the temporaries.
_VALUES = 1 << 18


def seeds_of(table: Table, seed: int) -> Seeds:
    """Hash each row with the seed."""
    count, dim = table.shape
    dim += table.values.data.size // count if isinstance(table.values, Sequences) else 0
    step = count if is_sparse(table.values) else max(_VALUES // dim, 1)
    parts = [_hashes(table.part(at, min(at + step, count))) for at in range(0, count, step)]
    return scramble(np.concatenate(parts) ^ scramble(np.array([seed])))


def _hashes(table: Table) -> Seeds:
    """Sum a hash of each non-zero value and its column, so that sparse rows agree with dense."""
    values = table.values
    if isinstance(values, Sequences):
        rows = np.arange(len(values)).repeat(values.lengths)
        cells = values.data.astype(np.float64) + 0  # which makes -0 into 0
        return _summed(len(values), rows, np.arange(len(rows)) - values.offsets[rows], cells)
    values = canonical(values) if is_sparse(values) else np.array(values, np.float64)
    for column, categories in table.categories.items():
        values[:, column] = [_number(categories[int(code)]) for code in values[:, column]]
    rows, columns = values.nonzero()
    cells = values[rows, columns].astype(np.float64) if len(rows) else np.empty(0)
    return _summed(table.shape[0], rows, columns, cells)


def _summed(count: int, rows: Ints, columns: Ints, cells: Floats) -> Seeds:
    hashes = np.zeros(count, np.uint64)
    cells[np.isnan(cells)] = np.nan  # there are many NaNs
    np.add.at(hashes, rows, scramble(cells.view(np.uint64) ^ scramble(columns)))
    return hashes


def _number(category: object) -> float:
    if isinstance(category, int | float | np.number | None):
        return np.nan if category is None else float(category)
    return zlib.crc32(str(category).encode(errors="replace"))
