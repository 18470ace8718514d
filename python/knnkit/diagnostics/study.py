"""The data under examination, and the one search that the checks share."""

import dataclasses

import numpy as np

from .._arrays import Flags, Ints
from .._cached import cached_property
from .._input import Schema, Table, is_sparse
from ..estimators import scaling
from ..index import Index, Neighbors
from ..metrics import Choice, routes
from .report import CannotCheck
from .survey import Survey
from .target import Target

# Rows whose neighbours are found: a share of them is then known to about two points in a hundred.
_QUERIES = 500
# Values that they are searched among. More rows take longer, and show ties more truly.
_SEARCHED_VALUES = 1 << 24
# Rows that are searched however wide they are, and at most if the metric is slow Python.
_FEWEST_SEARCHED = 500


def sample(count: int, size: int, seed: int = 0) -> Ints:
    """Choose up to `size` of `count` rows, always the same ones, ascending."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, size, replace=False))


class Study:
    """Checked rows and targets, an index of as many rows as is quick, and some queries in it."""

    def __init__(
        self, survey: Survey, target: Target | None, choice: Choice, scale: str | None, k: int
    ) -> None:
        table, names = survey.usable()
        self.target = target
        self.choice, self.scale, self.k = choice, scale, k
        self.count, self.dim = table.shape
        self.schema = Schema.of(table, choice.accepts)
        self.params = choice.aligned(table.names, self.dim)
        self._names = [names[at] for at in self.schema.order or range(self.dim)]
        self.rows = self.schema.rows(table, to_store=bool(self.schema.vocabularies))
        self.searched = sample(self.count, self._affordable())
        self.queries = sample(len(self.searched), _QUERIES)
        values = (self.rows if is_sparse(self.rows) else table.values)[self.searched]
        try:
            self.index = self._index(dataclasses.replace(table, values=values, shape=values.shape))
        except ValueError:  # it numbers rows within the sample, so get the error from all of X
            self.index, self.searched = self._index(table), np.arange(self.count)

    def _affordable(self) -> int:
        route = self.choice.variant.route
        if isinstance(route, routes.Pairs):
            return _FEWEST_SEARCHED
        is_filtered = isinstance(route, routes.Kernel | routes.Counts | routes.Transform)
        width = self.rows.nnz // self.count + 1 if is_sparse(self.rows) else self.dim
        width = width // 8 + 1 if self.schema.layout == "bits" else width
        return max(_SEARCHED_VALUES // (width if is_filtered else 16 * width), _FEWEST_SEARCHED)

    def _index(self, table: Table) -> Index:
        table, params, _, _ = scaling.apply(self.scale, table, self.choice)
        return Index(table, self.choice.metric, params)

    @cached_property
    def nearest(self) -> Neighbors:
        """The k + 1 nearest other rows of each query."""
        if self.count < self.k + 2:
            raise CannotCheck(f"k={self.k} needs at least {self.k + 2} rows")
        return self.search(self.queries, min(self.k + 1, len(self.index) - 1))

    def search(self, queries: Ints, k: int, allow: Flags | None = None) -> Neighbors:
        """Find the neighbours of rows of the index, other than themselves."""
        return self.index.search(self.index.rows(queries), k, allow=allow, exclude=queries[:, None])

    def names(self, columns: Ints) -> list[object]:
        """Return columns as the user knows them."""
        return [self._names[at] for at in columns]
