"""Who votes, and with what weight."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Flags, Floats, Ints, Seeds
from ..ties import DistanceTieBatch, DistanceTies
from ..weightings import UNIFORM, Weighting

# A query's weights are rescaled if the largest is beyond these, so that their sums and their
# products with targets neither overflow nor vanish.
_LIGHTEST, _HEAVIEST = 1e-100, 1e100


class Ballots(NamedTuple):
    """The neighbours of some queries, end to end, nearest first within each query."""

    counts: Ints  # per query
    owners: Ints  # per neighbour, the query that it belongs to
    distances: Floats
    indices: Ints

    @classmethod
    def of(cls, counts: Ints, distances: Floats, indices: Ints) -> "Ballots":
        """Make them from each query's number of neighbours."""
        return cls(counts, np.arange(len(counts)).repeat(counts), distances, indices)

    @property
    def starts(self) -> Ints:
        """Where each query's neighbours begin."""
        starts: Ints = self.counts.cumsum() - self.counts
        return starts

    def total(self, values: Array) -> Floats:
        """Sum a value per neighbour over each query, in an order that no other query affects."""
        return np.bincount(self.owners, values, len(self.counts)).astype(np.float64, copy=False)

    def largest(self, values: Floats) -> Floats:
        """Return the largest of a value per neighbour over each query, and at least 0."""
        largest = np.zeros(len(self.counts))
        np.maximum.at(largest, self.owners, values)
        return largest

    def keep(self, kept: Flags) -> "Ballots":
        """Return them without some neighbours."""
        places = np.flatnonzero(kept)
        owners = self.owners[places]
        counts = np.bincount(owners, minlength=len(self.counts))
        return Ballots(counts, owners, self.distances[places], self.indices[places])

    def groups(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield queries with equally many neighbours, and a table of where those neighbours are."""
        starts = self.starts
        for count, queries in _equal(self.counts):
            if count:
                yield queries, starts[queries, None] + np.arange(count)


def _equal(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct key, and where it occurs."""
    order = keys.argsort(kind="stable")
    edges = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1)).tolist()
    for start, stop in itertools.pairwise(edges):
        yield int(keys[order[start]]), order[start:stop]


def settle(
    ballots: Ballots,
    k: int,
    policy: DistanceTies,
    label: Callable[[Ints], Array],
    seed: Callable[[Ints], Seeds],
) -> Ballots:
    """Let a policy choose among the rows at each query's k-th distance, if too many are.

    `label` gives the labels of rows, and `seed` the random numbers of queries.
    """
    counts, owners, distances, indices = ballots
    starts = ballots.starts
    last = distances[starts[owners] + np.minimum(counts, k)[owners] - 1]
    kept = distances < last
    certain, reached = (
        np.bincount(owners[within], minlength=len(counts)) for within in (kept, distances <= last)
    )
    # A policy takes queries in batches that have equally many nearer rows, and equally many tied
    # ones. Those two numbers make one key, as `certain` is below k.
    for key, queries in _equal(reached * k + certain):
        count, nearer = divmod(key, k)
        places = starts[queries, None] + np.arange(nearer, count)
        ties = DistanceTieBatch(
            indices[places], k - nearer, label, functools.partial(seed, queries)
        )
        kept[places] = policy.choose(ties) if count > k else True
    return ballots.keep(kept)


def weigh(
    ballots: Ballots, weighting: Weighting, params: Mapping[str, Any], factors: Floats | None = None
) -> Floats:
    """Return each neighbour's weight, which is finite. `factors` has one for each training row."""
    counts, owners, distances, indices = ballots
    if not len(owners) or (weighting is UNIFORM and factors is None):
        return np.ones(len(owners))
    if weighting.pointwise or counts.min() == counts.max():
        shape = (1 if weighting.pointwise else len(counts), -1)
        weights = weighting.weigh(distances.reshape(shape), indices.reshape(shape), params).ravel()
    else:
        weights = np.empty(len(owners))
        for _, places in ballots.groups():
            weights[places] = weighting.weigh(distances[places], indices[places], params)
    if factors is None:
        return _in_range(ballots, weights)
    # An exact match that has no vote must not take the weight from the others.
    factors = factors.take(indices)
    weights = _in_range(ballots, np.where(factors > 0, weights, 0))
    return _in_range(ballots, weights * _in_range(ballots, np.where(weights > 0, factors, 0)))


def _in_range(ballots: Ballots, weights: Floats) -> Floats:
    """Divide extreme weights by their query's largest. Infinite ones become 1, and the rest 0."""
    if weights[weights.argmax()] <= _HEAVIEST and (
        weights[weights.argmin()] >= _LIGHTEST or not weights[weights < _LIGHTEST].any()
    ):
        return weights
    largest = ballots.largest(weights)
    is_extreme = (largest > _HEAVIEST) | ((largest > 0) & (largest < _LIGHTEST))
    with np.errstate(invalid="ignore", under="ignore"):
        scaled = weights / np.where(is_extreme, largest, 1)[ballots.owners]
    return np.where(weights == np.inf, 1, scaled)
