"""From weighted neighbours to a class.

Tables here have a row per class and a column per query. There are usually few classes, and NumPy is
several times faster along the long axis.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..ties import Array, Flags, Floats, Ints, Seeds, Voters, VoteTieBatch, VoteTies
from .ballots import Ballots

NO_DECISION = VoteTies.ABSTAIN
# Totals this close are tied: 1/2 + 1/3 + 1/6 must not lose to 1 by rounding.
_TOLERANCE = 2.0**-48


class Electorate(NamedTuple):
    """The training labels of one output, and what their votes are worth."""

    classes: Array
    counts: Ints  # per class
    codes: Ints  # per row, its label's place in `classes`
    class_weight: Floats | None
    cost: Floats | None


class Tally(NamedTuple):
    """The votes for each class."""

    totals: Floats
    most: Floats  # per query, the largest total; 0 if nobody voted
    leaders: Flags  # the classes that have it


def tally(ballots: Ballots, weights: Floats, electorate: Electorate) -> Tally:
    """Add up the votes."""
    shape = len(electorate.classes), len(ballots.counts)
    cells = electorate.codes.take(ballots.indices)
    cells *= shape[1]
    cells += ballots.owners
    totals: Array = np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
    if electorate.class_weight is not None:
        totals = totals * electorate.class_weight[:, None]
    most = np.maximum.reduce(totals)
    return Tally(totals, most, totals >= most * (1 - _TOLERANCE))


def shares(votes: Tally) -> Floats:
    """Return each query's row of probabilities: equal for tied leaders, and 0 if nobody voted."""
    table = np.where(votes.leaders, votes.most, votes.totals).T.copy()
    sums = np.einsum("ij->i", table)
    return table / np.where(sums > 0, sums, 1)[:, None]


def elect(
    votes: Tally,
    ballots: Ballots,
    weights: Floats,
    electorate: Electorate,
    policy: VoteTies,
    seed: Callable[[Ints], Seeds],
) -> tuple[Ints, Ints]:
    """Return each query's winning place in the classes or `NO_DECISION`, and the tied queries."""
    leaders, count = votes.leaders, len(votes.most)
    if electorate.cost is not None:
        expected = electorate.cost.T @ shares(votes).T
        rounding = _TOLERANCE * (abs(electorate.cost).T @ shares(votes).T)
        leaders = expected - rounding <= (expected + rounding).min(axis=0)
    winners = leaders.argmax(axis=0)
    if np.count_nonzero(leaders) == count == np.count_nonzero(votes.most):
        return winners, winners[:0]
    voted = votes.most > 0
    winners[~voted] = NO_DECISION
    is_tied = voted & (leaders.sum(axis=0) > 1)
    tied = np.flatnonzero(is_tied)

    def gather() -> Voters:
        own, counts = is_tied[ballots.owners], ballots.counts[tied]
        offsets, queries = np.append(0, counts.cumsum()), np.arange(len(tied)).repeat(counts)
        codes = electorate.codes[ballots.indices[own]]
        return Voters(offsets, queries, codes, ballots.distances[own], weights[own])

    if len(tied):
        classes, counts = electorate[:2]
        ties = VoteTieBatch(classes, counts, leaders.T[tied], gather, lambda: seed(tied))
        winners[tied] = policy.choose(ties)
    return winners, tied
