"""Which class wins a tied vote."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from .._arrays import Array, Flags, Floats, Ints, Seeds
from .._cached import cached_property
from .._messages import blame
from .policy import Policy


class VoteTie(NamedTuple):
    """Classes that share the first place in one query's vote.

    Attributes
    ----------
    classes : ndarray
        The tied labels, ascending.
    labels, distances, weights : ndarray
        Those of all the query's neighbours, nearest first.
    """

    classes: Array
    labels: Array
    distances: Floats
    weights: Floats


class Voters(NamedTuple):
    """The neighbours of many queries, end to end, nearest first within each query.

    Attributes
    ----------
    offsets : ndarray of int64, shape (queries + 1,)
        Query i owns ``offsets[i]:offsets[i + 1]`` of the other arrays, and at least one entry.
    queries : ndarray of int64
        The query that each neighbour belongs to.
    codes : ndarray of int64
        Its label's place in ``classes``.
    distances, weights : ndarray of float64
    """

    offsets: Ints
    queries: Ints
    codes: Ints
    distances: Floats
    weights: Floats


@dataclasses.dataclass(frozen=True, eq=False)
class VoteTieBatch:
    """The tied votes of many queries.

    Attributes
    ----------
    classes : ndarray
        Every label, ascending.
    counts : ndarray of int64
        The training rows of each class.
    candidates : ndarray of int64
        The places in ``classes`` of those that share the first place, ascending within each query.
    offsets : ndarray of int64, shape (queries + 1,)
        Query i owns ``candidates[offsets[i]:offsets[i + 1]]``.
    voters : Voters
    seeds : ndarray of uint64, shape (queries,)
        Random numbers that depend on ``random_state`` and the query's values alone.
    """

    classes: Array
    counts: Ints
    candidates: Ints
    offsets: Ints
    _gather: Callable[[], Voters]
    _seed: Callable[[], Seeds]

    @cached_property
    def voters(self) -> Voters:
        """The queries' neighbours."""
        return self._gather()

    @cached_property
    def seeds(self) -> Seeds:
        """A random number for each query."""
        return self._seed()

    def is_tied(self, queries: Ints, places: Ints) -> Flags:
        """Tell whether each place in ``classes`` is a candidate for the query beside it."""
        size = len(self.classes)
        pairs = (np.arange(len(self)) * size).repeat(np.diff(self.offsets)) + self.candidates
        asked = queries * size + places
        found: Flags = pairs.take(pairs.searchsorted(asked), mode="clip") == asked
        return found & (places >= 0) & (places < size)

    def _places(self, query: int) -> Ints:
        return self.candidates[self.offsets[query] : self.offsets[query + 1]]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: int) -> VoteTie:
        offsets, _, codes, distances, weights = self.voters
        span, classes = slice(offsets[query], offsets[query + 1]), self.classes
        tied = classes[self._places(query)]
        return VoteTie(tied, classes[codes[span]], distances[span], weights[span])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class VoteTies(Policy):
    """Which class wins, when several share the first place.

    Parameters
    ----------
    name : str
        Its name in messages and, once it is registered, in parameters.
    fn : callable
        ``fn(tie)`` gets a `knnkit.ties.VoteTie`, and returns one of ``tie.classes``, or None to
        abstain. It is called for tied queries only.
    vectorized : bool
        Whether ``fn`` instead gets a `knnkit.ties.VoteTieBatch`, and returns for each query the
        winner's place in ``classes``, or ``VoteTies.ABSTAIN``.

    Examples
    --------
    >>> import knnkit
    >>> longest = knnkit.VoteTies("longest", lambda tie: max(tie.classes, key=len))
    >>> model = knnkit.KNeighborsClassifier(2, vote_ties=longest).fit([[0], [3]], ["ox", "zebra"])
    >>> model.predict([[1]]).tolist()
    ['zebra']
    """

    kind: ClassVar[str] = "vote tie policy"
    ABSTAIN: ClassVar[int] = -1

    def choose(self, ties: VoteTieBatch) -> Ints:
        """Call the function, check what it returns, and give the winners' places in the classes.

        Parameters
        ----------
        ties : knnkit.ties.VoteTieBatch
            What a vectorized policy is given, so that one policy can build on another.

        Examples
        --------
        >>> import knnkit
        >>> nearest = knnkit.plugins.tie_policies()["nearest"]
        >>> policy = knnkit.VoteTies("like_nearest", nearest.choose, vectorized=True)
        >>> model = knnkit.KNeighborsClassifier(2, vote_ties=policy).fit([[0], [3]], ["a", "b"])
        >>> model.predict([[2]]).tolist()
        ['b']
        """
        count = len(ties)
        with blame(self.label):
            if not self.vectorized:
                return np.array([self._choose_one(ties, query) for query in range(count)])
            winners = np.asarray(self.fn(ties))
        if winners.shape != (count,) or winners.dtype.kind not in "iu":
            raise ValueError(
                f"{self.label} returned {winners.dtype} values of shape {winners.shape}; it must "
                f"return a place in the classes for each of {count} queries"
            )
        winners = winners.astype(np.int64, copy=False)
        valid = ties.is_tied(np.arange(count), winners) | (winners == self.ABSTAIN)
        if np.count_nonzero(valid) < count:
            raise ValueError(f"{self.label} returned place {winners[~valid][0]}, which is not tied")
        return winners

    def _choose_one(self, ties: VoteTieBatch, query: int) -> int:
        winner = self.fn(ties[query])
        if winner is None:
            return self.ABSTAIN
        places = ties._places(query)
        tied = ties.classes[places]
        is_label = (isinstance(winner, tuple) and tied.dtype == object) or not np.ndim(winner)
        if not is_label or winner not in list(tied):
            raise ValueError(
                f"{self.label} returned {winner!r}; it must return one of the tied classes "
                f"{tied.tolist()}, or None to abstain"
            )
        return int(places[list(tied).index(winner)])


def _smallest_class(ties: VoteTieBatch) -> Ints:
    return ties.candidates[ties.offsets[:-1]]


def _nearest_class(ties: VoteTieBatch) -> Ints:
    _, queries, codes, _, _ = ties.voters
    members = np.flatnonzero(ties.is_tied(queries, codes))
    nearest = members[np.diff(queries[members], prepend=-1) > 0]
    winners = _smallest_class(ties)  # under a cost matrix, no tied class need have a member
    winners[queries[nearest]] = codes[nearest]
    return winners


def _commonest_class(ties: VoteTieBatch) -> Ints:
    size = len(ties.classes)
    ranks = ties.candidates - ties.counts[ties.candidates] * size  # by count, then by label
    winners: Ints = np.minimum.reduceat(ranks, ties.offsets[:-1]) % size
    return winners


def _random_class(ties: VoteTieBatch) -> Ints:
    draws = (ties.seeds >> np.uint64(1)).astype(np.int64) % np.diff(ties.offsets)
    winners: Ints = ties.candidates[ties.offsets[:-1] + draws]
    return winners


_votes = functools.partial(VoteTies, vectorized=True)

BUILT_IN = [
    _votes("smallest", _smallest_class),
    _votes("largest", lambda ties: ties.candidates[ties.offsets[1:] - 1]),
    _votes("nearest", _nearest_class),
    _votes("prior", _commonest_class),
    _votes("random", _random_class),
    _votes("abstain", lambda ties: np.full(len(ties), VoteTies.ABSTAIN)),
]
