"""Approximate search that sets its own effort, by measuring its recall against exact search."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _knnkit
from .._arrays import Floats, Ints
from .._input import Rows
from .._knnkit import Searcher
from .request import Request
from .results import Neighbors

# The k that a new index is calibrated for.
USUAL_K = 10
# The most queries in a calibration, and the most neighbours over all of them.
MOST_QUERIES = 3000
_MOST_NEIGHBORS = 150_000
# Standard errors by which the sample's recall must clear the target.
_MARGIN = 3.0
# A neighbour within this share of the distance to the last one that is looked at is a near copy.
_NEAR_COPY = 0.02
# A sample query with more copies than this is left out.
_MOST_COPIES = 8
# A mask that leaves this share of the rows, or less, is searched exactly.
SELECTIVE = 1 / 25
# Where the search for an effort starts, and the queries that show what one costs.
_FIRST_EFFORT, _COSTED_QUERIES = 8, 48
# Calibrations that are remembered.
_REMEMBERED = 64


class Task(NamedTuple):
    """What the effort depends on, besides the index."""

    k: int
    skipped: int = 0  # how many of the nearest rows a query may exclude
    mask: int | None = None  # a checksum


class Effort(NamedTuple):
    """How hard to try, or None to search exactly, and the recall measured at that."""

    effort: int | None
    recall: float


EXACT = Effort(None, 1.0)


@dataclasses.dataclass(eq=False)
class Approximation:
    """An approximate index beside an exact one of the same points."""

    searcher: Searcher
    exact: Searcher
    points: Rows
    target: float
    queries: Rows | None  # the user's, to calibrate on in place of stored rows
    known: dict[Task, Effort] = dataclasses.field(default_factory=dict)
    latest: Effort = EXACT

    def efforts(
        self, k: int, mask: NDArray[np.uint8] | None, sizes: Ints | None, threads: int
    ) -> NDArray[np.uint32] | None:
        """Return efforts for queries that exclude `sizes` rows each, or None for exact search.

        An effort of 0 asks for exact search for that query alone.
        """
        if mask is not None and np.count_nonzero(mask) <= SELECTIVE * len(mask):
            self.latest = EXACT
            return None
        self.latest = plain = self._effort(k, 0, mask, threads)
        if sizes is None or plain.effort is None:
            return None if plain.effort is None else np.array([plain.effort], np.uint32)
        # Rounded up to a power of four, so that few calibrations serve all queries.
        powers = np.ceil(np.log2(np.maximum(sizes, 1)) / 2).astype(int)
        distinct, which = np.unique(np.where(sizes == 0, 0, 4**powers), return_inverse=True)
        found = [self._effort(k, int(skipped), mask, threads) for skipped in distinct]
        self.latest = min(found, key=lambda effort: effort.recall, default=plain)
        efforts = np.array([effort or 0 for effort, _ in found], np.uint32)
        return efforts[which] if efforts.any() else None

    def _effort(self, k: int, skipped: int, mask: NDArray[np.uint8] | None, threads: int) -> Effort:
        """Return the least effort that reaches the target, unless a scan is as fast."""
        task = Task(k, skipped, None if mask is None else _knnkit.crc32(mask, 0))
        found = self.known.get(task)
        if found is None:
            found = self._calibrate(task, mask, threads)
            self.known = dict([*self.known.items()][1 - _REMEMBERED :]) | {task: found}
        return found

    def _calibrate(self, task: Task, mask: NDArray[np.uint8] | None, threads: int) -> Effort:
        size, most = len(self.points), self.searcher.most_effort
        allowed = size if mask is None else int(np.count_nonzero(mask))
        if most < 1 or 32 * (task.k + task.skipped) > allowed:
            return EXACT
        queries, request, limits = self._sample(task, mask, threads)
        if len(queries) == 0:
            return EXACT

        def measure(effort: int, least: Floats, most: Floats) -> Floats:
            """Return each query's recall. That never falls with effort, so many are known."""
            recalls, unknown = least.copy(), least < most
            own, efforts = request.only(unknown), np.array([effort], np.uint32)
            found = _nearest(self.searcher, queries[unknown], own, threads, efforts)
            # A tie is as good as the row itself.
            recalls[unknown] = (found.distances <= limits[unknown]).mean(axis=1)
            return recalls

        # Beyond half the rows, the full scan's long runs make up the difference. Under a mask,
        # that scan may need the allowed rows alone.
        affordable = min(size / 2, allowed)
        some = queries[:: len(queries) // _COSTED_QUERIES + 1].copy()

        def is_slow(effort: int) -> bool:
            return self.searcher.visited(some, Request(task.k, allow=mask), effort) > affordable

        # Upward from little effort, as measuring much takes long; then bisect to within 3%.
        low, high = 0, min(_FIRST_EFFORT, most)
        at_low, perfect = np.zeros(len(queries)), np.ones(len(queries))
        while not self._suffices(at_high := measure(high, at_low, perfect)):
            if high == most or is_slow(high):
                return EXACT
            low, at_low, high = high, at_high, min(3 * high, most)
        while high - low > max(high // 32, 1):
            middle = (low + high) // 2
            if self._suffices(recalls := measure(middle, at_low, at_high)):
                high, at_high = middle, recalls
            else:
                low, at_low = middle, recalls
        return EXACT if is_slow(high) else Effort(high, float(at_high.mean()))

    def _suffices(self, recalls: Floats) -> bool:
        # The second term keeps a small sample without a miss from looking certain.
        variance = recalls.var() + _MARGIN**2 / (4 * len(recalls))
        return bool(recalls.mean() - _MARGIN * np.sqrt(variance / len(recalls)) >= self.target)

    def _sample(
        self, task: Task, mask: NDArray[np.uint8] | None, threads: int
    ) -> tuple[Rows, Request, Floats]:
        """Return queries, their request, and the distance of each one's true k-th neighbour."""
        queries: Any = self.queries
        if queries is None:
            queries = self.points[Searcher.held_out(len(self.points))]
        count = max(_MOST_NEIGHBORS // (task.k + task.skipped), 500)
        queries = np.ascontiguousarray(queries[:: -(-len(queries) // count)])
        depth = task.skipped + task.k + _MOST_COPIES
        truth = _nearest(self.exact, queries, Request(depth, allow=mask), threads, None)
        copies = self._copies(queries, truth)
        usable = copies.sum(axis=1) <= _MOST_COPIES
        copies, distances, indices = copies[usable], truth.distances[usable], truth.indices[usable]
        ranks = (~copies).cumsum(axis=1)
        limits = distances[(ranks == task.skipped + task.k) & ~copies][:, None]
        left_out = np.sort(np.where(copies | (ranks <= task.skipped), indices, -1), axis=1)
        offsets = np.concatenate([[0], (left_out >= 0).sum(axis=1).cumsum()])
        return (
            queries[usable],
            Request(task.k, allow=mask, exclude=(offsets, left_out[left_out >= 0])),
            limits,
        )

    def _copies(self, queries: Rows, found: Neighbors) -> NDArray[np.bool_]:
        """Mark a query's copies and near copies. They are found for free, unlike a new query's."""
        distances, indices = found
        copies = (distances >= 0) & (distances <= _NEAR_COPY * distances[:, -1:])
        suspects = np.argwhere(distances < 0)  # under the inner product, a copy is not at zero
        for part in np.array_split(suspects, len(suspects) // 4096 + 1):
            query, place = part.T
            same = self.points[indices[query, place]] == queries[query]
            copies[query, place] = same.all(axis=1)
        return copies


def _nearest(
    searcher: Searcher, queries: Rows, request: Request, threads: int, efforts: Any
) -> Neighbors:
    shape = (len(queries), request.k or 0)
    found = Neighbors(np.empty(shape), np.empty(shape, np.int64))
    searcher.search(queries, request, found, threads, efforts)
    return found
