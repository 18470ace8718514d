"""A segment's exact searcher, which for few rows is put off until enough queries have come."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from .._input import Rows
from .._knnkit import Routine, Searcher
from .choice import FEW_COLUMNS, Chosen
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

    source: Chosen | Callable[[Progress], Chosen]
    interim: Callable[[str], Searcher] | None = None  # by algorithm, for the first queries
    patience: int = 0  # the queries that those serve
    served: int = 0

    @classmethod
    def of(
        cls, build: Callable[[Progress], Chosen], points: Rows, routine: Routine, progress: Progress
    ) -> "Exact":
        """Build now, unless the rows are few."""
        is_dense = isinstance(points, np.ndarray)
        if is_dense and len(points) <= _MOST_ROWS and points.size <= _MOST_VALUES:
            interim = functools.cache(lambda algorithm: Searcher(points, routine, algorithm, 1))
            scans = len(points) <= _SCANNED_ROWS and points.shape[1] > FEW_COLUMNS
            return cls(build, interim, _SCANNED_QUERIES if scans else FEW_QUERIES)
        return cls(build(progress))

    @property
    def chosen(self) -> Chosen:
        """The searcher, built now if need be, with its algorithm and the reason for that."""
        source = self.source
        if not isinstance(source, Chosen):
            source = source(None)
            self.source, self.interim = source, None
        return source

    def searcher(self, queries: int) -> Searcher:
        """Return what should answer this many more queries."""
        self.served += queries
        interim = self.interim
        if interim and self.served <= self.patience:
            return interim("direct" if self.served <= FEW_QUERIES else "brute")
        return self.chosen.searcher
