"""Refusing added rows that vary in a column for which a metric could learn no unit."""

import numpy as np

from .._arrays import Floats
from .._input import Rows, Sequences, row_blocks
from .description import Refusal

# The remedy, for messages.
REBUILD = "build the index from more rows at once"
# Values that are compared at once.
_BLOCK_VALUES = 1 << 20


def check_constants(rows: Rows, constants: Floats | None = None) -> Refusal:
    """Refuse a row that differs from the learned value of a column that never varied.

    `constants` has that value for each column: NaN if the column did vary, and infinity if it had
    only missing values.
    """
    if constants is None or not (columns := np.flatnonzero(~np.isnan(constants))).size:
        return None
    assert not isinstance(rows, Sequences)
    for start, block in row_blocks(rows[:, columns], _BLOCK_VALUES):
        differs = (block != constants[columns]) & ~np.isnan(block)
        if differs.any():
            row, at = np.argwhere(differs)[0].tolist()
            return start + row, (
                f"it varies in column {columns[at]}, which never varied in the rows that the "
                f"metric learned from, and so has no unit; {REBUILD}"
            )
    return None
