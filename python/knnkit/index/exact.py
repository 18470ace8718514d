"""A segment's exact searcher, which for few rows is put off until enough queries have come."""

import dataclasses

import numpy as np

from .._input import Rows
from .._knnkit import Searcher
from ..metrics import FittedMetric
from .choice import FEW_COLUMNS, Chosen, choose
from .progress import Progress

# Building takes about as long as comparing this many queries with every row.
FEW_QUERIES = 8
# Up to this many rows, trying a tree takes longer than it could save this many queries.
_SCANNED_ROWS, _SCANNED_QUERIES = 4096, 1000
# Larger builds are not put off, as the search that came to pay for one would stall.
_MOST_ROWS, _MOST_VALUES = 1 << 15, 1 << 22


@dataclasses.dataclass(slots=True)
class Exact:
    """Answers are the same before and after the build, so threads may race to do it."""

    metric: FittedMetric
    points: Rows
    built: Chosen | None = None
    interim: dict[str, Searcher] = dataclasses.field(default_factory=dict)  # by algorithm
    served: int = 0

    @classmethod
    def of(cls, metric: FittedMetric, points: Rows, threads: int, progress: Progress) -> "Exact":
        """Choose and build now, unless the rows are few."""
        is_dense = isinstance(points, np.ndarray)
        if is_dense and len(points) <= _MOST_ROWS and points.size <= _MOST_VALUES:
            return cls(metric, points)
        return cls(metric, points, choose(metric, points, threads, progress))

    def chosen(self, threads: int) -> Chosen:
        """Return the searcher, built now if need be, with its algorithm and the reason for that."""
        if self.built is None:
            self.built, self.interim = choose(self.metric, self.points, threads, None), {}
        return self.built

    def searcher(self, queries: int, threads: int) -> Searcher:
        """Return what should answer this many more queries."""
        if self.built:
            return self.built.searcher
        self.served += queries
        count, dim = self.points.shape
        scans = count <= _SCANNED_ROWS and dim > FEW_COLUMNS
        if self.served > (_SCANNED_QUERIES if scans else FEW_QUERIES):
            return self.chosen(threads).searcher
        algorithm, interim = "direct" if self.served <= FEW_QUERIES else "brute", self.interim
        if algorithm not in interim:
            interim[algorithm] = Searcher(self.points, self.metric.routine, algorithm, threads)
        return interim[algorithm]
