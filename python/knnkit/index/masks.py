"""When a selective mask is worth an index of its own."""

from typing import Any

import numpy as np

from .._input import is_sparse
from .exact import FEW_QUERIES
from .recall import SELECTIVE
from .segment import Masked, Recipe, Segment

# Indexing a row takes about as long as this many queries spend on it in a scan.
_QUERIES_PER_BUILD, _QUERIES_PER_SPARSE_BUILD = 500, 2000
# A few queries of dense rows wait for memory, and take as long as this many more would.
_WAITING_QUERIES = 10


def narrowed(
    segment: Segment, mask: Any, queries: int, k: int | None, recipe: Recipe, version: int
) -> list[Segment] | None:
    """Return the allowed rows as one segment or none, unless a search under the mask is faster.

    A service tends to repeat a mask, so the latest selective one is remembered with its index.
    """
    if segment.efforts(k, recipe.threads, mask) is not None:
        return None  # approximate answers must not depend on the number of queries
    allowed = int(np.count_nonzero(mask))
    is_selective = allowed <= SELECTIVE * len(mask)
    # A tree answers a query in less time than it takes to compare two masks.
    if _is_tree(segment) or not is_selective:
        pays = _pays(segment, allowed, queries)
        return _indexed(segment, mask, queries, recipe, version) if pays else None
    key = mask.tobytes()
    recent = next((known for known in segment.recent if known.mask == key), Masked(key, 0, None))
    queries, found = recent.queries + queries, recent.narrowed
    if found is None and _pays(segment, allowed, queries):
        found = _indexed(segment, np.frombuffer(key, np.uint8), queries, recipe, version)
    segment.recent[:] = [Masked(key, queries, found)]
    return found


def _is_tree(segment: Segment) -> bool:
    return segment.exact.built is not None and segment.exact.built.algorithm != "brute"


def _pays(segment: Segment, allowed: int, queries: int) -> bool:
    size = len(segment.ids)
    if _is_tree(segment):  # a query passes size / allowed rows for each one that it can take
        return allowed * allowed < (size - 2 * allowed) * queries
    if is_sparse(segment.points):
        return allowed * _QUERIES_PER_SPARSE_BUILD < (size - allowed) * queries
    return allowed * _QUERIES_PER_BUILD < (size - allowed) * (queries + _WAITING_QUERIES)


def _indexed(
    segment: Segment, mask: Any, queries: int, recipe: Recipe, version: int
) -> list[Segment]:
    live, points = segment.live(version), segment.points
    places = np.flatnonzero(mask.view(np.bool_) if live is None else live & mask.view(np.bool_))
    if not len(places):
        return []
    points = points.take(places, 0) if isinstance(points, np.ndarray) else points[places]
    # Where a tree lost to the scan on all the rows, it is not tried on some.
    scans = segment.exact.built and not _is_tree(segment) and queries > FEW_QUERIES
    recipe = recipe._replace(algorithm="brute" if scans else "auto")
    return [Segment.build(recipe, points, points, segment.id_of(places))]
