"""From weighted neighbours to a class.

Tables here have a row per class and a column per query. There are usually few classes, and NumPy is
several times faster along the long axis. Where there are many, a query's column holds only the
classes of its own neighbours, so that the work does not grow with their number.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from .._arrays import Array, Flags, Floats, Ints, Seeds, read_only
from ..ties import Voters, VoteTieBatch, VoteTies
from .ballots import Ballots

NO_DECISION = VoteTies.ABSTAIN
# Totals this close are tied: 1/2 + 1/3 + 1/6 must not lose to 1 by rounding.
_TOLERANCE = 2.0**-48
# With more classes than this for each neighbour, sorting the votes is quicker than a full table.
CLASSES_PER_VOTE = 12


class Codes(Protocol):
    """For each training row, its label's place in the classes. An array will do."""

    def take(self, indices: Ints, /) -> Ints:
        """Return a new array of the codes of some rows."""


class Output(NamedTuple):
    """The training labels of one output, and what their votes are worth."""

    classes: Array
    counts: Ints  # per class
    codes: Codes
    class_weight: Floats | None
    cost: Floats | None


class Tally(NamedTuple):
    """The votes for each class."""

    totals: Floats
    most: Floats  # per query, the largest total; 0 if nobody voted
    leaders: Flags  # the classes that have it
    places: Ints | None  # each cell's class, unless it is the cell's row

    def cells(self, table: Array, queries: Ints | slice = slice(None)) -> tuple[Ints, Ints, Array]:
        """Return the query, class and value of a table's non-zeros, by query and then by class.

        Queries are numbered by their place in `queries`.
        """
        table = table.T[queries]
        owners, rows = cells = table.nonzero()
        return owners, rows if self.places is None else self.places.T[queries][cells], table[cells]


def tally(ballots: Ballots, weights: Floats, output: Output) -> Tally:
    """Add up the votes."""
    size, count, places = len(output.classes), len(ballots.counts), None
    rows = output.codes.take(ballots.indices)
    if output.cost is None and size * count > CLASSES_PER_VOTE * len(rows):
        rows, places = _local_classes(rows, ballots.owners, size, count)
    height = size if places is None else len(places)
    rows *= count
    rows += ballots.owners
    totals: Array = np.bincount(rows, weights, height * count).reshape(height, count)
    if (factors := output.class_weight) is not None:
        totals = totals * (factors[:, None] if places is None else factors[places])
    most = np.maximum.reduce(totals)
    return Tally(totals, most, totals >= most * (1 - _TOLERANCE), places)


def _local_classes(codes: Ints, owners: Ints, size: int, count: int) -> tuple[Ints, Ints]:
    """Number each query's classes from 0. Return each vote's number, and each number's class."""
    pairs, inverse = np.unique(owners * size + codes, return_inverse=True)
    queries, classes = np.divmod(pairs, size)
    distinct = np.bincount(queries, minlength=count)
    numbers = np.arange(len(pairs)) - (distinct.cumsum() - distinct)[queries]
    places = np.zeros((distinct.max(initial=1), count), np.int64)
    places[numbers, queries] = classes
    return numbers[inverse], places


def share_out(votes: Tally, out: Floats, where: Ints) -> None:
    """Put probabilities in the zeroed rows ``out[where]``: equal for tied leaders."""
    table = np.where(votes.leaders, votes.most, votes.totals)
    sums = sum(table)  # row by row: NumPy's own order of addition depends on the shape
    table = table / np.where(sums, sums, 1)
    if votes.places is None:
        out[where] = table.T
    else:
        owners, classes, shares = votes.cells(table)
        out[where[owners], classes] = shares


def elect(
    votes: Tally,
    ballots: Ballots,
    weights: Floats,
    output: Output,
    policy: VoteTies,
    seed: Callable[[Ints], Seeds],
) -> tuple[Ints, Ints]:
    """Return each query's winning place in the classes or `NO_DECISION`, and the tied queries."""
    leaders, count = votes.leaders, len(votes.most)
    if output.cost is not None:
        expected = output.cost.T @ votes.totals
        rounding = _TOLERANCE * (abs(output.cost).T @ votes.totals)
        leaders = expected - rounding <= (expected + rounding).min(axis=0)
    winners = leaders.argmax(axis=0)
    if votes.places is not None:
        winners = votes.places[winners, np.arange(count)]
    if np.count_nonzero(leaders) == count == np.count_nonzero(votes.most):
        return winners, winners[:0]
    voted = votes.most > 0
    winners[~voted] = NO_DECISION
    leader_counts = leaders.sum(axis=0)
    is_tied = voted & (leader_counts > 1)
    (tied,) = is_tied.nonzero()

    def gather() -> Voters:
        in_tie, counts = is_tied[ballots.owners], ballots.counts[tied]
        offsets, queries = np.append(0, counts.cumsum()), np.arange(len(tied)).repeat(counts)
        codes = output.codes.take(ballots.indices[in_tie])
        return Voters(offsets, queries, codes, ballots.distances[in_tie], weights[in_tie])

    if len(tied):
        candidates, offsets = (
            votes.cells(leaders, tied)[1],
            np.append(0, leader_counts[tied].cumsum()),
        )
        fixed = map(read_only, (output.classes, output.counts, candidates, offsets))
        classes, counts, candidates, offsets = fixed
        ties = VoteTieBatch(classes, counts, candidates, offsets, gather, lambda: seed(tied))
        winners[tied] = policy.choose(ties)
    return winners, tied
