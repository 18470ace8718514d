"""A segment's exact searcher, which for few rows is put off until enough queries have come."""

import dataclasses
from collections.abc import Callable

import numpy as np

from .._input import Rows
from .._knnkit import Routine, Searcher
from .choice import Chosen
from .progress import Progress

# Building takes about as long as comparing this many queries with every row.
FEW_QUERIES = 8
# Larger builds are not put off, as the search that came to pay for one would stall.
_MOST_ROWS, _MOST_VALUES = 1 << 15, 1 << 22


@dataclasses.dataclass(slots=True)
class Exact:
    """Answers are the same before and after the build, so threads may race to do it."""

    source: Chosen | Callable[[Progress], Chosen]
    direct: Searcher | None = None  # compares a query with every row, and needs no build
    served: int = 0

    @classmethod
    def of(
        cls, build: Callable[[Progress], Chosen], points: Rows, routine: Routine, progress: Progress
    ) -> "Exact":
        """Build now, unless the rows are few."""
        is_dense = isinstance(points, np.ndarray)
        if is_dense and len(points) <= _MOST_ROWS and points.size <= _MOST_VALUES:
            return cls(build, Searcher(points, routine, "direct", 1))
        return cls(build(progress))

    @property
    def chosen(self) -> Chosen:
        """The searcher, built now if need be, with its algorithm and the reason for that."""
        source = self.source
        if not isinstance(source, Chosen):
            self.source = source = source(None)
        return source

    def searcher(self, queries: int) -> Searcher:
        """Return what should answer this many more queries."""
        self.served += queries
        if self.direct and self.served <= FEW_QUERIES and not isinstance(self.source, Chosen):
            return self.direct
        return self.chosen.searcher
