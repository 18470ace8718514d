"""A segment's exact searcher, which is put off until enough queries have come to repay it."""

import dataclasses

import numpy as np

from .._input import Rows, is_sparse
from .._knnkit import Searcher
from ..metrics import FittedMetric
from .choice import FEW_COLUMNS, SMALL_TABLE, Chosen, choose
from .lock import Locks
from .progress import Progress

# Building a scan, or a tree of few columns, takes as long as so many queries do without either.
FEW_QUERIES, _FEW_NARROW_QUERIES = 16, 64
# Each search also waits for the rows to come from memory, as long as this many more queries take.
_WAITING_QUERIES = 3
# In a small table, trying a tree takes longer than it could save this many queries.
_SCANNED_QUERIES = 1000
# The search that pays for a build stalls. These rows and values make that a tenth of a second for a
# new index, and a few milliseconds for one that is in use.
MOST_PUT_OFF, MOST_PUT_OFF_IN_USE = (1 << 20, 1 << 26), (1 << 15, 1 << 22)
# An entry of a sparse row takes as long to index as this many dense values.
_VALUES_PER_ENTRY = 16


@dataclasses.dataclass(slots=True)
class Exact:
    """Answers are the same before and after the build."""

    metric: FittedMetric
    points: Rows
    built: Chosen | None = None
    interim: dict[str, Searcher] = dataclasses.field(default_factory=dict)  # by algorithm
    served: int = 0
    building: Locks = dataclasses.field(default_factory=Locks)

    @classmethod
    def of(
        cls,
        metric: FittedMetric,
        points: Rows,
        most: tuple[int, int],
        threads: int,
        progress: Progress,
    ) -> "Exact":
        """Choose and build now if there are more rows or values than `most`, or someone watches."""
        if not progress and (isinstance(points, np.ndarray) or is_sparse(points)):
            values = points.size * (1 if isinstance(points, np.ndarray) else _VALUES_PER_ENTRY)
            if points.shape[0] <= most[0] and values <= most[1]:
                return cls(metric, points)
        return cls(metric, points, choose(metric, points, threads, progress))

    def chosen(self, threads: int) -> Chosen:
        """Return the searcher, built now if need be, with its algorithm and the reason for that."""
        with self.building.own:
            if self.built is None:
                self.built, self.interim = choose(self.metric, self.points, threads, None), {}
            return self.built

    def searcher(self, queries: int, threads: int) -> Searcher:
        """Return what should answer this many more queries."""
        if self.built:
            return self.built.searcher
        self.served += queries + _WAITING_QUERIES
        count, dim = self.points.shape
        is_early = self.served <= (FEW_QUERIES if dim > FEW_COLUMNS else _FEW_NARROW_QUERIES)
        scans = count <= SMALL_TABLE and dim > FEW_COLUMNS and self.served <= _SCANNED_QUERIES
        if not (is_early or scans):
            return self.chosen(threads).searcher
        algorithm, interim = "direct" if is_early else "brute", self.interim
        if algorithm not in interim:
            interim[algorithm] = Searcher(self.points, self.metric.routine, algorithm, threads)
        return interim[algorithm]
