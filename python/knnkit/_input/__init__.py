"""From data as users hold it to rows that the core can read."""

from .accepts import Accepts
from .bits import PackedBits
from .frames import is_frame
from .labels import Labelled
from .pinning import pinned, stored_type
from .rows import (
    CoreRows,
    Matrix,
    Rows,
    concatenate,
    dense,
    from_core,
    is_sparse,
    promoted,
    row_blocks,
    to_floats,
)
from .schema import Schema
from .sequences import Sequences
from .table import Table

__all__ = [
    "Accepts",
    "CoreRows",
    "Labelled",
    "Matrix",
    "PackedBits",
    "Rows",
    "Schema",
    "Sequences",
    "Table",
    "concatenate",
    "dense",
    "from_core",
    "is_frame",
    "is_sparse",
    "pinned",
    "promoted",
    "row_blocks",
    "stored_type",
    "to_floats",
]
