"""Queries, and their neighbours in blocks of bounded size."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import voting
from .._arrays import Array, Flags, Floats, Ints, Seeds
from .._input import Accepts, Table, is_sparse
from ..index import Index, Neighbors, Precomputed, RaggedNeighbors
from ..ties import DistanceTies
from ..voting import Ballots
from .duplicates import FEW_TIES, SHORTLISTS, Duplicates
from .seeds import seeds_of

T = TypeVar("T")

# Neighbours that one search may return: more makes fuller batches, and takes 16 bytes each.
_SEARCHED = 1 << 21
# Neighbours and class totals that vote together, few enough to stay in the cache.
_VOTING = 1 << 17
# A batch of a radius search has at most this many times the queries that came before it.
_GROWTH = 4

# From the most neighbours that any query has, to the values that a vote keeps for each query.
Width = Callable[[int], int]


class QueryBlock(NamedTuple):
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
    duplicates: Callable[[], Duplicates]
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
        self._kept = self.index.search(self.table, self._depth(1, depth))

    def stored(self, rows: Ints) -> Table:
        """Return stored rows as queries."""
        index = self.index
        values = index.matrix[rows] if isinstance(index, Precomputed) else index.rows(rows)
        is_sequences = values.ndim == 1 and values.dtype == object
        return Accepts("", text=True, sequences="always" if is_sequences else "never").table(
            values, "X"
        )

    def with_themselves(self) -> "Queries":
        """Return the stored rows as queries that do not leave themselves out."""
        return dataclasses.replace(self, table=self.stored(np.arange(self.count)))

    def _rows(self, where: Ints) -> Table:
        table, start = self.table, int(where[0])
        if table is None:
            return self.stored(where)
        if where[-1] - start + 1 == len(where):
            return table.part(start, start + len(where))
        values = table.values[where]
        return dataclasses.replace(table, values=values, shape=values.shape)

    def ask(self, search: Callable[..., T], where: Ints, *request: Any, **options: Any) -> T:
        """Call a search method of the index on the queries that `where` names, ascending."""
        if len(where) == self.count:
            return search(self.table, *request, **options)
        exclude = where if self.table is None else None
        try:
            return search(self._rows(where), *request, exclude=exclude, **options)
        except (ValueError, TypeError):
            if self.table is not None:  # have a bad value reported by its row in the whole table
                self.index.count_radius(self.table, 0)
            raise

    def seeds(self, where: Ints, chosen: Ints) -> Seeds:
        """Return the random numbers of the queries ``where[chosen]``."""
        return seeds_of(self._rows(where[chosen]), self.seed)

    def _depth(self, k: int, wanted: int) -> int:
        """Return how many neighbours to ask for: `wanted`, or fewer if a query may lack them.

        It is never below `k`.
        """
        if wanted <= k:
            return k
        available = self.available
        if isinstance(self.index, Precomputed):
            graph = self.index.matrix if self.table is None else self.table.values
            if is_sparse(graph):
                available = np.diff(graph.indptr).min() - (self.table is None)
        return max(k, min(wanted, int(available)))

    def _check_k(self, k: int) -> None:
        if k > self.available:
            raise ValueError(
                f"Expected n_neighbors {'<' if self.table is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {len(self.index)}, n_samples = {self.count}; "
                "ask for fewer neighbours, or fit on more rows"
            )

    def search(self, k: int, policy: DistanceTies, label: Callable[[Ints], Array]) -> Neighbors:
        """Return the `k` nearest rows. If the policy keeps more than that, the lowest stay."""
        self._check_k(k)
        if policy.lowest_first:
            return self.index.search(self.table, k)
        found = Neighbors(np.empty((self.count, k)), np.empty((self.count, k), np.int64))
        for where, ballots, _ in self.nearest(k, np.inf, policy, label):
            places = ballots.starts[:, None] + np.arange(k)
            found.distances[where] = ballots.distances[places]
            found.indices[where] = ballots.indices[places]
        return found

    def _tables(self, k: int, wanted: int) -> Iterator[tuple[Ints, Neighbors]]:
        """Yield batches of queries, each with at least `k` and up to `wanted` nearest rows."""
        self._check_k(k)
        wanted = self._depth(k, wanted)
        if self._kept is not None and self._kept.indices.shape[1] >= wanted:
            yield np.arange(self.count), self._kept
            return
        step = _SEARCHED // wanted or 1
        for start in range(0, self.count, step):
            where = np.arange(start, min(start + step, self.count))
            yield where, self.ask(self.index.search, where, wanted)

    def nearest(
        self,
        k: int,
        limit: float,
        policy: DistanceTies | None,
        label: Callable[[Ints], Array],
        width: Width = lambda _: 0,
    ) -> Iterator[QueryBlock]:
        """Yield each query's `k` nearest rows, short of those beyond the distance `limit`.

        With no policy, ties go to the lowest rows.
        """
        step = _VOTING // (k + width(k)) or 1
        for where, (distances, indices) in self._tables(k, k + (policy is not None)):
            if policy is not None:
                tied = self._tied(distances, k) & (distances[:, k - 1] <= limit)
                for candidates in self._candidates(
                    where[tied], distances[tied, k - 1], k, policy, width
                ):
                    seed = functools.partial(self.seeds, candidates.where)
                    ballots = voting.settle(candidates.ballots, k, policy, label, seed)
                    yield QueryBlock(candidates.where, ballots, candidates.ballots.counts > k)
                where, distances, indices = where[~tied], distances[~tied, :k], indices[~tied, :k]
            for start in range(0, len(where), step):
                span = slice(start, start + step)
                counts, furthest = np.full(len(where[span]), k), distances[span, k - 1]
                ballots = Ballots.of(counts, distances[span, :k].ravel(), indices[span, :k].ravel())
                if furthest[furthest.argmax()] > limit:
                    ballots = ballots.keep(ballots.distances <= limit)
                yield QueryBlock(where[span], ballots)

    def _tied(self, distances: Floats, k: int) -> Flags:
        """Tell which queries may have more rows at the k-th distance than places for them."""
        if distances.shape[1] == k:
            return np.full(len(distances), k < self.available)
        tied: Flags = distances[:, k - 1] == distances[:, k]
        return tied

    def _candidates(
        self, where: Ints, radii: Floats, k: int, policy: DistanceTies, width: Width
    ) -> Iterator[QueryBlock]:
        """Yield the rows up to each query's k-th distance, or as many as the policy needs.

        The search is exact, so that it finds at least the rows that set that distance.
        """
        if not len(where):
            return
        if policy not in SHORTLISTS or isinstance(self.index, Precomputed):
            yield from self.within(radii, width, where, recall=1)
            return
        # One more than k shows that there was a tie, and one more again may be the query itself.
        duplicates, length = self.duplicates(), k + 2

        def listed(groups: int) -> int:
            return width(k) + min(groups * length, len(self.index)) + FEW_TIES

        for found in self.within(radii, listed, where, recall=1, allow=duplicates.lowest):
            seed = functools.partial(self.seeds, found.where)
            ballots = duplicates.expand(found.ballots, SHORTLISTS[policy], length, seed)
            if self.table is None:
                ballots = ballots.keep(ballots.indices != found.where[ballots.owners])
            yield QueryBlock(found.where, ballots)

    def within(
        self, radius: float | Floats, width: Width, where: Ints | None = None, **options: Any
    ) -> Iterator[QueryBlock]:
        """Yield the rows within a radius of each query, or of those that `where` names.

        The first batch is small enough for every row to be a neighbour. Later ones are sized by the
        neighbours found so far, which predict them well because the queries are shuffled. `options`
        go to `Index.search_radius`.
        """
        where = np.arange(self.count) if where is None else where
        size = safe = max(_SEARCHED // len(self.index), 1)
        if len(where) <= safe:
            yield from _blocks(where, self._search_radius(where, radius, options), width)
            return
        order = np.random.default_rng(0).permutation(len(where))
        done = neighbors = 0
        while done < len(order):
            batch = np.sort(order[done : done + size])
            radii = radius[batch] if isinstance(radius, np.ndarray) else radius
            found = self._search_radius(where[batch], radii, options)
            done, neighbors = done + len(batch), neighbors + len(found.indices)
            size = max(min(_GROWTH * done, _SEARCHED * done // (neighbors + done)), safe)
            yield from _blocks(where[batch], found, width)
            del found

    def _search_radius(
        self, where: Ints, radii: float | Floats, options: dict[str, Any]
    ) -> RaggedNeighbors:
        if "allow" in options:  # a row that stands for its duplicates must not leave itself out
            return self.index.search_radius(self._rows(where), radii, **options)
        return self.ask(self.index.search_radius, where, radii, **options)


def _blocks(where: Ints, found: RaggedNeighbors, width: Width) -> Iterator[QueryBlock]:
    """Split a result into runs of queries that are small enough to vote together."""
    counts = found.counts
    sizes = counts + width(counts.max(initial=0))
    ends, start = sizes.cumsum(), 0
    while start < len(ends):
        stop = int(ends.searchsorted(ends[start] - sizes[start] + _VOTING, "right"))
        stop = max(stop, start + 1)
        span = slice(found.offsets[start], found.offsets[stop])
        ballots = Ballots.of(counts[start:stop], found.distances[span], found.indices[span])
        yield QueryBlock(where[start:stop], ballots)
        start = stop
