"""Queries, and their neighbours in blocks of bounded size."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import voting
from .._arrays import Array, Flags, Ints, Seeds
from .._input import Table, is_sparse
from ..index import Index, Neighbors, Precomputed, RaggedNeighbors
from ..ties import DistanceTies
from ..voting import Ballots
from .seeds import seeds_of

# Neighbours that one search may return: more makes fuller batches, and takes 16 bytes each.
_SEARCHED = 1 << 21
# Neighbours and class totals that vote together, few enough to stay in the cache.
_VOTING = 1 << 17
# A radius search stops at this many rows per query, at least. The rest are counted first.
_USUAL_COUNT = 1 << 9

# The values that a vote keeps for each query, if no query has more than so many neighbours.
Width = Callable[[int], int]


class Block(NamedTuple):
    """Some queries' neighbours. Blocks come in any order."""

    where: Ints  # the queries' numbers
    ballots: Ballots
    contested: Flags | bool = False  # whether a distance tie policy had to choose


@dataclasses.dataclass(slots=True)
class Queries:
    """Rows to search for, or with no table the stored rows, each of which leaves itself out."""

    index: Index | Precomputed
    table: Table | None
    count: int
    seed: int
    # For messages, each query's row in the user's X, if the queries are a selection from it.
    numbers: Ints | None = None
    _kept: Neighbors | None = None

    def __len__(self) -> int:
        return self.count

    @property
    def available(self) -> int:
        """The number of rows that a query can have as neighbours."""
        return len(self.index) - (self.table is None)

    def numbered(self, queries: Ints) -> Ints:
        """Return queries as the user counts them."""
        return queries if self.numbers is None else self.numbers[queries]

    def keep(self, depth: int) -> None:
        """Find up to `depth` neighbours now, for votes at several k to share."""
        self._kept = self.index.search(self.table, self._reach(1, depth))

    def stored(self, rows: Ints) -> Table:
        """Return stored rows as queries."""
        index = self.index
        values = index.matrix[rows] if isinstance(index, Precomputed) else index.rows(rows)
        return Table.of(values, "X", text=True)

    def _rows(self, where: Ints) -> Table:
        table, start = self.table, int(where[0])
        if table is None:
            return self.stored(where)
        if where[-1] - start + 1 == len(where):
            return table.part(start, start + len(where))
        values = table.values[where]
        return dataclasses.replace(table, values=values, shape=values.shape)

    def _ask(self, search: Callable[..., Any], where: Ints, *request: Any) -> Any:
        if len(where) == self.count:
            return search(self.table, *request)
        return search(self._rows(where), *request, exclude=where if self.table is None else None)

    def seeds(self, where: Ints, chosen: Ints) -> Seeds:
        """Return the random numbers of the queries ``where[chosen]``."""
        return seeds_of(self._rows(where[chosen]), self.seed)

    def _reach(self, k: int, wanted: int) -> int:
        """Return as many of `wanted` neighbours as every query is sure to have, and at least k."""
        if wanted <= k:
            return k
        available = self.available
        if isinstance(self.index, Precomputed):
            graph = self.index.matrix if self.table is None else self.table.values
            if is_sparse(graph):
                available = np.diff(graph.indptr).min() - (self.table is None)
        return max(k, min(wanted, int(available)))

    def _tables(self, k: int, wanted: int) -> Iterator[tuple[Ints, Neighbors]]:
        """Yield queries and their `k` nearest rows, or up to `wanted` if there are that many."""
        wanted = self._reach(k, wanted)
        if self._kept is not None and self._kept.indices.shape[1] >= wanted:
            yield np.arange(self.count), self._kept
            return
        step = _SEARCHED // wanted or 1
        for start in range(0, self.count, step):
            where = np.arange(start, min(start + step, self.count))
            yield where, self._ask(self.index.search, where, wanted)

    def nearest(
        self,
        k: int,
        limit: float | None,
        policy: DistanceTies | None,
        label: Callable[[Ints], Array],
        width: Width = lambda _: 0,
    ) -> Iterator[Block]:
        """Yield each query's `k` nearest rows, short of those beyond the distance `limit`.

        With no policy, ties go to the lowest rows.
        """
        step = _VOTING // (k + width(k)) or 1
        for where, (distances, indices) in self._tables(k, k + (policy is not None)):
            if policy is not None:
                tied = self._tied(distances, k, limit)
                for crowd in self.within(distances[tied, k - 1], width, where[tied]):
                    seed = functools.partial(self.seeds, crowd.where)
                    ballots = voting.settle(crowd.ballots, k, policy, label, seed)
                    yield Block(crowd.where, ballots, crowd.ballots.counts > k)
                where, distances, indices = where[~tied], distances[~tied, :k], indices[~tied, :k]
            for start in range(0, len(where), step):
                own = slice(start, start + step)
                counts = np.full(len(where[own]), k)
                ballots = Ballots.of(counts, distances[own, :k].ravel(), indices[own, :k].ravel())
                if limit is not None:
                    ballots = ballots.keep(ballots.distances <= limit)
                yield Block(where[own], ballots)

    def _tied(self, distances: Any, k: int, limit: float | None) -> Flags:
        """Tell which queries may have more rows at the k-th distance than places for them."""
        last = distances[:, k - 1]
        if distances.shape[1] > k:
            tied: Flags = last == distances[:, k]
        else:
            tied = np.full(len(last), k < self.available)
        return tied if limit is None else tied & (last <= limit)

    def within(self, radius: Any, width: Width, where: Ints | None = None) -> Iterator[Block]:
        """Yield the rows within a radius of each query, or of those that `where` names."""
        where = np.arange(self.count) if where is None else where
        most = max(_SEARCHED // max(len(where), 1), _USUAL_COUNT)
        cap, step = most if most < len(self.index) else None, _SEARCHED // most

        def radii(own: Any) -> Any:
            return radius[own] if np.ndim(radius) else radius

        for start in range(0, len(where), step):
            own = slice(start, start + step)
            found = self._ask(self.index.search_radius, where[own], radii(own), cap)
            yield from _blocks(where[own], found, width, cap)
            if cap is None or not len(full := start + np.flatnonzero(found.counts == cap)):
                continue
            del found
            counts = self._ask(self.index.count_radius, where[full], radii(full))
            for run in _runs(counts, _SEARCHED):
                found = self._ask(self.index.search_radius, where[full[run]], radii(full[run]))
                yield from _blocks(where[full[run]], found, width, None)


def _runs(sizes: Ints, budget: int) -> Iterator[slice]:
    """Split items into runs whose sizes add up to the budget at most, or that have one item."""
    ends, start = sizes.cumsum(), 0
    while start < len(ends):
        stop = int(ends.searchsorted(ends[start] - sizes[start] + budget, "right"))
        yield slice(start, start := max(stop, start + 1))


def _blocks(where: Ints, found: RaggedNeighbors, width: Width, cap: int | None) -> Iterator[Block]:
    """Split a result into blocks, without the queries whose neighbours were cut off at `cap`."""
    counts = found.counts
    for run in _runs(counts + width(counts.max(initial=0)), _VOTING):
        own = slice(found.offsets[run.start], found.offsets[run.stop])
        block, sizes = where[run], counts[run]
        distances, indices = found.distances[own], found.indices[own]
        if cap is not None and not (whole := sizes < cap).all():
            kept = whole.repeat(sizes)
            block, sizes = block[whole], sizes[whole]
            distances, indices = distances[kept], indices[kept]
        if len(block):
            yield Block(block, Ballots.of(sizes, distances, indices))
