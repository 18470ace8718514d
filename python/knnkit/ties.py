"""Tie policies: who takes the k-th place, and which class wins."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._description import Description
from ._messages import blame

Array = NDArray[Any]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Seeds = NDArray[np.uint64]


def scramble(values: Array) -> Seeds:
    """Hash an array of integers, by the finaliser of SplitMix64. It is the same on any machine."""
    bits: Seeds = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


class DistanceTie(NamedTuple):
    """More rows at one query's k-th distance than there are places left.

    Attributes
    ----------
    indices : ndarray of int64
        The tied rows, ascending.
    labels : ndarray
        Their labels, or a regressor's targets.
    slots : int
        The places left.
    """

    indices: Ints
    labels: Array
    slots: int


@dataclasses.dataclass(frozen=True, eq=False)
class DistanceTieBatch:
    """The ties of queries that have equally many tied rows, and equally many places left.

    Attributes
    ----------
    indices : ndarray of int64, shape (queries, tied rows)
    labels : ndarray, shape (queries, tied rows)
    slots : int
        As in `DistanceTie`.
    seeds : ndarray of uint64, shape (queries,)
        Random numbers that depend on ``random_state`` and the query's values alone.
    """

    indices: Ints
    slots: int
    _label: Callable[[Ints], Array]
    _seed: Callable[[], Seeds]

    @functools.cached_property
    def labels(self) -> Array:
        """The tied rows' labels."""
        return self._label(self.indices)

    @functools.cached_property
    def seeds(self) -> Seeds:
        """A random number for each query."""
        return self._seed()

    def __getitem__(self, query: int) -> DistanceTie:
        return DistanceTie(self.indices[query].copy(), self._label(self.indices[query]), self.slots)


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
    tied : ndarray of bool, shape (queries, classes)
        Which classes share the first place.
    voters : Voters
    seeds : ndarray of uint64, shape (queries,)
        Random numbers that depend on ``random_state`` and the query's values alone.
    """

    classes: Array
    counts: Ints
    tied: Flags
    _gather: Callable[[], Voters]
    _seed: Callable[[], Seeds]

    @functools.cached_property
    def voters(self) -> Voters:
        """The queries' neighbours."""
        return self._gather()

    @functools.cached_property
    def seeds(self) -> Seeds:
        """A random number for each query."""
        return self._seed()

    def __getitem__(self, query: int) -> VoteTie:
        offsets, _, codes, distances, weights = self.voters
        own, classes = slice(offsets[query], offsets[query + 1]), self.classes
        return VoteTie(classes[self.tied[query]], classes[codes[own]], distances[own], weights[own])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Policy(Description):
    fn: Callable[[Any], Any]
    _: dataclasses.KW_ONLY
    vectorized: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.fn):
            raise TypeError(f"{self.label} needs a function, not {self.fn!r}")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DistanceTies(_Policy):
    """Who takes the k-th place, when more rows are at that distance than there are places left.

    Attributes
    ----------
    name : str
    fn : callable
        ``fn(tie)`` gets a `knnkit.ties.DistanceTie`, and returns at least ``tie.slots`` of
        ``tie.indices`` in order of preference. It is called for tied queries only.
    vectorized : bool
        Whether ``fn`` instead gets a `knnkit.ties.DistanceTieBatch`, and returns an array with such
        a row for each query.
    keep_all : bool
        Whether every row that it returns is a neighbour, even if that makes more than k.
    lowest_first : bool
        Declares that it takes the lowest rows, as the search does. Then ties need not be looked
        for, and ``fn`` is not called.

    Examples
    --------
    >>> import knnkit
    >>> newest = knnkit.DistanceTies("newest", lambda tie: tie.indices[::-1])
    >>> model = knnkit.KNeighborsRegressor(1, distance_ties=newest).fit([[0], [2]], [10, 20])
    >>> model.predict([[1]]).tolist()
    [20.0]
    """

    kind: ClassVar[str] = "distance tie policy"

    keep_all: bool = False
    lowest_first: bool = False

    def choose(self, ties: DistanceTieBatch) -> Flags:
        """Call the function, check what it returns, and tell which of the tied rows stay."""
        with blame(self.label):
            if self.vectorized:
                ties.indices.flags.writeable = False
                return self._kept(np.asarray(self.fn(ties)), ties.indices, ties.slots)
            kept = np.empty(ties.indices.shape, np.bool_)
            for query, tied in enumerate(ties.indices):
                rows = self.fn(ties[query])
                rows = list(rows) if hasattr(rows, "__next__") else rows
                kept[query] = self._kept(np.asarray(rows)[None], tied[None], ties.slots)
            return kept

    def _kept(self, rows: Array, tied: Ints, slots: int) -> Flags:
        if rows.ndim != 2 or len(rows) != len(tied) or rows.shape[1] < slots:
            shape = rows.shape if self.vectorized else rows.shape[1:]
            raise ValueError(
                f"{self.label} returned shape {shape}; it must return a sequence of at least "
                f"{slots} of the tied rows for each query"
            )
        if rows.dtype.kind not in "iu":
            raise TypeError(f"{self.label} returned {rows.dtype} values; rows are integers")
        rows = (rows if self.keep_all else rows[:, :slots]).astype(np.int64, copy=False)
        if np.array_equal(rows, tied):
            return np.ones(tied.shape, np.bool_)
        # Shifting each query's rows past the last one's makes a single ascending sequence.
        shifts = np.arange(len(tied))[:, None] * (tied[:, -1].max() + 1)
        places = (tied + shifts).ravel().searchsorted(rows + shifts).clip(max=tied.size - 1)
        if (strangers := tied.take(places) != rows).any():
            raise ValueError(f"{self.label} returned row {rows[strangers][0]}, which is not tied")
        kept = np.zeros(tied.shape, np.bool_)
        kept.put(places, True)
        if np.count_nonzero(kept) < rows.size:
            raise ValueError(f"{self.label} returned a row twice")
        return kept


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class VoteTies(_Policy):
    """Which class wins, when several share the first place.

    Attributes
    ----------
    name : str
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
        """Call the function, check what it returns, and give the winners' places in the classes."""
        count, width = ties.tied.shape
        with blame(self.label):
            if not self.vectorized:
                return np.array([self._choose_one(ties, query) for query in range(count)])
            ties.tied.flags.writeable = False
            winners = np.asarray(self.fn(ties))
        if winners.shape != (count,) or winners.dtype.kind not in "iu":
            raise ValueError(
                f"{self.label} returned {winners.dtype} values of shape {winners.shape}; it must "
                f"return a place in the classes for each of {count} queries"
            )
        winners = winners.astype(np.int64, copy=False)
        known = (winners >= 0) & (winners < width)
        valid = (known & ties.tied[np.arange(count), winners * known]) | (winners == self.ABSTAIN)
        if np.count_nonzero(valid) < count:
            raise ValueError(f"{self.label} returned place {winners[~valid][0]}, which is not tied")
        return winners

    def _choose_one(self, ties: VoteTieBatch, query: int) -> int:
        winner = self.fn(ties[query])
        if winner is None:
            return self.ABSTAIN
        places = np.flatnonzero(ties.tied[query])
        tied = ties.classes[places]
        if np.ndim(winner) or winner not in list(tied):
            raise ValueError(
                f"{self.label} returned {winner!r}; it must return one of the tied classes "
                f"{tied.tolist()}, or None to abstain"
            )
        return int(places[list(tied).index(winner)])


def _random_rows(ties: DistanceTieBatch) -> Ints:
    draws = scramble(ties.seeds[:, None] ^ scramble(ties.indices))
    return np.take_along_axis(ties.indices, draws.argpartition(ties.slots - 1, axis=1), axis=1)


def _nearest_class(ties: VoteTieBatch) -> Ints:
    _, queries, codes, _, _ = ties.voters
    members = np.flatnonzero(ties.tied[queries, codes])
    nearest = members[np.diff(queries[members], prepend=-1) > 0]
    winners: Ints = ties.tied.argmax(
        axis=1
    )  # under a cost matrix, no tied class need have a member
    winners[queries[nearest]] = codes[nearest]
    return winners


def _random_class(ties: VoteTieBatch) -> Any:
    ranks = ties.tied.cumsum(axis=1)
    draws = (ties.seeds >> np.uint64(1)).astype(np.int64) % ranks[:, -1]
    return (ranks > draws[:, None]).argmax(axis=1)


_rows = functools.partial(DistanceTies, vectorized=True)
_votes = functools.partial(VoteTies, vectorized=True)

TIE_POLICIES: list[DistanceTies | VoteTies] = [
    _rows("first", lambda ties: ties.indices, lowest_first=True),
    _rows("last", lambda ties: ties.indices[:, ::-1]),
    _rows("all", lambda ties: ties.indices, keep_all=True),
    _rows("random", _random_rows),
    _votes("smallest", lambda ties: ties.tied.argmax(axis=1)),
    _votes("largest", lambda ties: len(ties.classes) - 1 - ties.tied[:, ::-1].argmax(axis=1)),
    _votes("nearest", _nearest_class),
    _votes("prior", lambda ties: (ties.tied * ties.counts).argmax(axis=1)),
    _votes("random", _random_class),
    _votes("abstain", lambda ties: np.full(len(ties.tied), VoteTies.ABSTAIN)),
]
