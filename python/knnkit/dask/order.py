"""Refusing to match by position what Dask may put in different orders.

Dask plans each selection of a frame's columns on its own. It may read ``frame[columns]`` and
``frame["id"]`` in different numbers of partitions, and a shuffle, merge or sort then orders their
rows differently. A persisted frame has one plan, and its partitions serve every selection.
"""

import re
from collections.abc import Iterator

from .chunks import is_collection

# The full names of the functions with which Dask shuffles, merges and sorts frames.
_REORDERS = re.compile(r"(dask\.dataframe|distributed\.shuffle)\..*(_shuffle|merge)")


def require_fixed_order(data: object, name: str, partner: str) -> None:
    """Refuse a Dask collection that is yet to be reordered, as `partner` must match its rows."""
    if is_collection(data) and any(map(_REORDERS.match, _functions(dict(data.__dask_graph__())))):
        raise ValueError(
            f"the rows of {name} come from a shuffle, merge or sort, and Dask may order them "
            f"differently each time, so {partner} cannot be matched to them by position; call "
            "frame = frame.persist() first, and take both from that frame"
        )


def _functions(part: object) -> Iterator[str]:
    """Name the functions in a graph or a task, even in tasks that were fused into others."""
    if hasattr(type(part), "func") and hasattr(part, "args"):
        part = (part.func, *part.args)  # type: ignore[attr-defined]
    if isinstance(part, dict | tuple):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _functions(inner)
    elif callable(part):
        yield f"{getattr(part, '__module__', '')}.{getattr(part, '__name__', '')}"
