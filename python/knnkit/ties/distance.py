"""Who takes the k-th place."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from .._arrays import Array, Flags, Ints, Seeds, scramble
from .._cached import cached_property
from .._messages import blame
from .policy import Policy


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

    @cached_property
    def labels(self) -> Array:
        """The tied rows' labels."""
        return self._label(self.indices)

    @cached_property
    def seeds(self) -> Seeds:
        """A random number for each query."""
        return self._seed()

    def __getitem__(self, query: int) -> DistanceTie:
        return DistanceTie(self.indices[query].copy(), self._label(self.indices[query]), self.slots)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DistanceTies(Policy):
    """Who takes the k-th place, when more rows are at that distance than there are places left.

    Parameters
    ----------
    name : str
        Its name in messages and, once it is registered, in parameters.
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
        """Call the function, check what it returns, and tell which of the tied rows stay.

        Parameters
        ----------
        ties : knnkit.ties.DistanceTieBatch
            What a vectorized policy is given, so that one policy can build on another.

        Examples
        --------
        >>> import knnkit
        >>> last = knnkit.plugins.tie_policies(knnkit.DistanceTies)["last"]
        >>> def like_last(ties):
        ...     return ties.indices[last.choose(ties)].reshape(-1, ties.slots)
        >>> policy = knnkit.DistanceTies("like_last", like_last, vectorized=True)
        >>> model = knnkit.KNeighborsRegressor(1, distance_ties=policy).fit([[0], [2]], [10, 20])
        >>> model.predict([[1]]).tolist()
        [20.0]
        """
        with blame(self.label):
            if self.vectorized:
                ties.indices.flags.writeable = False
                return self._checked_choice(np.asarray(self.fn(ties)), ties.indices, ties.slots)
            kept = np.empty(ties.indices.shape, np.bool_)
            for query, tied in enumerate(ties.indices):
                rows = self.fn(ties[query])
                rows = list(rows) if hasattr(rows, "__next__") else rows
                kept[query] = self._checked_choice(np.asarray(rows)[None], tied[None], ties.slots)
            return kept

    def _checked_choice(self, rows: Array, tied: Ints, slots: int) -> Flags:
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
        if (not_tied := tied.take(places) != rows).any():
            raise ValueError(f"{self.label} returned row {rows[not_tied][0]}, which is not tied")
        kept = np.zeros(tied.shape, np.bool_)
        kept.put(places, True)
        if np.count_nonzero(kept) < rows.size:
            raise ValueError(f"{self.label} returned a row twice")
        return kept


def _random_rows(ties: DistanceTieBatch) -> Ints:
    draws = scramble(ties.seeds[:, None] ^ scramble(ties.indices))
    return np.take_along_axis(ties.indices, draws.argpartition(ties.slots - 1, axis=1), axis=1)


_rows = functools.partial(DistanceTies, vectorized=True)

BUILT_IN = [
    _rows("first", lambda ties: ties.indices, lowest_first=True),
    _rows("last", lambda ties: ties.indices[:, ::-1]),
    _rows("all", lambda ties: ties.indices, keep_all=True),
    _rows("random", _random_rows),
]
