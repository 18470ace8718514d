"""Distance ties among many equal rows, in time that does not grow with their number.

A tie policy chooses among all the rows at a query's k-th distance, which may be most of the data.
The built-in policies can do with less. The search finds one row of each group of equal rows, and
the policy is shown only a *shortlist* of their members, which holds the rows it would choose.
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from .. import plugins
from .._arrays import Flags, Ints, Seeds, scramble
from .._input import is_sparse
from ..index import Index
from ..ties import DistanceTies
from ..voting import Ballots

# Values that are read from the index at once.
_VALUES = 1 << 20
# Up to this many tied rows, listing them all is quicker than drawing some.
FEW_TIES = 100

Seeder = Callable[[Ints], Seeds]
# Gets the groups that were found, their sizes, the length wanted and the queries' seeds. Returns
# for each row on the list its group's place in the ballots, and its own place in that group.
Shortlist = Callable[[Ballots, Ints, int, Seeder], tuple[Ints, Ints]]


@dataclasses.dataclass(frozen=True)
class Duplicates:
    """The groups of equal rows. Each is known by its lowest row."""

    members: Ints  # the rows, by group and then ascending
    # For the lowest row of a group, where the group starts in `members`, and its size; else 0.
    starts: Ints
    sizes: Ints

    @classmethod
    def of(cls, index: Index, dim: int) -> Self:
        """Group the rows of an index by a cryptographic hash."""
        count, step = len(index), max(_VALUES // dim, 256)
        blocks = (index.rows(np.arange(at, min(at + step, count))) for at in range(0, count, step))
        rows = itertools.chain.from_iterable(map(_as_bytes, blocks))
        hashes = np.fromiter((hashlib.sha256(row).digest()[:16] for row in rows), "V16", count)
        _, lowest, groups = np.unique(hashes, return_index=True, return_inverse=True)
        sizes = np.bincount(lowest[groups], minlength=count)
        return cls(lowest[groups].argsort(kind="stable"), sizes.cumsum() - sizes, sizes)

    @property
    def lowest(self) -> Flags:
        """Which rows stand for their group."""
        return self.sizes > 0

    def expand(self, groups: Ballots, shortlist: Shortlist, length: int, seed: Seeder) -> Ballots:
        """Replace groups by some of their rows, in order of distance and then of row."""
        entries, places = shortlist(groups, self.sizes[groups.indices], length, seed)
        rows = self.members[self.starts[groups.indices[entries]] + places]
        # Number the runs of groups at one distance from one query, and sort within each run.
        is_new = np.ones(len(groups.owners), np.bool_)
        is_new[1:] = (np.diff(groups.owners) != 0) | (groups.distances[1:] != groups.distances[:-1])
        order = (is_new.cumsum()[entries] * len(self.members) + rows).argsort(kind="stable")
        owners = groups.owners[entries[order]]
        counts = np.bincount(owners, minlength=len(groups.counts))
        return Ballots(counts, owners, groups.distances[entries[order]], rows[order])


def _as_bytes(rows: Any) -> Iterator[bytes]:
    """Yield bytes for each row, which differ if the rows do."""
    if is_sparse(rows):
        for start, stop in itertools.pairwise(rows.indptr):
            yield (
                rows.indices[start:stop].astype(np.int64).tobytes()
                + rows.data[start:stop].tobytes()
            )
    elif isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub":
        yield from map(np.ndarray.tobytes, rows)
    else:
        yield from (ascii(np.asarray(row, object).tolist()).encode() for row in rows)


def _leading(lengths: Ints) -> tuple[Ints, Ints]:
    """Return a shortlist of the first `lengths` rows of each group."""
    entries = np.arange(len(lengths)).repeat(lengths)
    return entries, np.arange(len(entries)) - (lengths.cumsum() - lengths)[entries]


def _first(groups: Ballots, sizes: Ints, length: int, seed: Seeder) -> tuple[Ints, Ints]:
    return _leading(np.minimum(sizes, length))


def _last(groups: Ballots, sizes: Ints, length: int, seed: Seeder) -> tuple[Ints, Ints]:
    entries, places = _first(groups, sizes, length, seed)
    return entries, sizes[entries] - 1 - places


def _random(groups: Ballots, sizes: Ints, length: int, seed: Seeder) -> tuple[Ints, Ints]:
    """List the nearer rows, and a uniform sample of the tied ones if they are many."""
    furthest = groups.distances[(groups.counts.cumsum() - 1)[groups.owners]]
    is_tied = groups.distances == furthest
    ties = groups.total(sizes * is_tied).astype(np.int64)
    is_crowded = ties > max(FEW_TIES, 2 * length)
    is_sampled = is_tied & is_crowded[groups.owners]
    entries, places = _leading(sizes * ~is_sampled)
    if not is_crowded.any():
        return entries, places
    # Lay the sampled groups of all the queries end to end, and find where each draw falls.
    ties, ends = ties[is_crowded], (sizes * is_sampled).cumsum()
    draws = _distinct_draws(seed(np.flatnonzero(is_crowded)), ties, length)
    draws = (draws + (ties.cumsum() - ties)[:, None]).ravel()
    drawn = ends.searchsorted(draws, "right")
    return np.append(entries, drawn), np.append(places, draws - (ends - sizes)[drawn])


def _distinct_draws(seeds: Seeds, limits: Ints, length: int) -> Ints:
    """Return for each seed `length` different numbers below its limit, by redrawing repeats."""
    draws = np.empty((len(seeds), length), np.int64)
    repeats, counters = np.ones(draws.shape, np.bool_), np.arange(length, dtype=np.uint64)
    while repeats.any():
        queries, columns = repeats.nonzero()
        bits = scramble(seeds[queries] + counters[columns]) >> np.uint64(1)
        draws[repeats] = bits.astype(np.int64) % limits[queries]
        draws.sort(axis=1)
        repeats[:, 0], repeats[:, 1:] = False, draws[:, 1:] == draws[:, :-1]
        counters += np.uint64(length)
    return draws


SHORTLISTS: dict[DistanceTies, Shortlist] = {
    plugins.find(DistanceTies, name): shortlist
    for name, shortlist in (("first", _first), ("last", _last), ("random", _random))
}
