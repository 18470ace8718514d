"""The four kinds of search, for anything that can answer a request."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .. import _knnkit
from .._arrays import Floats, Ints
from .._messages import whole_number
from .progress import Progress, bar, share
from .request import Out, Request, lists_of, mask_of, part_of, radii_of
from .results import Neighbors, RaggedNeighbors, join


class Plan(NamedTuple):
    """How to answer some queries."""

    # The queries to take at once, which bounds the memory for converting them.
    step: int
    # Answers queries `start:stop`, into the arrays if there are any.
    answer: Callable[[int, int, Request, Out, Progress], RaggedNeighbors | None]


class View(Protocol):
    """One consistent state of the rows."""

    @property
    def count(self) -> int:
        """The number of live rows."""

    @property
    def issued(self) -> int:
        """The number of ids ever issued."""

    @property
    def allow_negative(self) -> bool:
        """Whether distances can be negative."""

    def read(self, Q: Any) -> Any:
        """Return the queries as something with a `shape`."""

    def plan(self, queries: Any, request: Request) -> Plan:
        """Get ready for what `read` returned or, given None, for the rows themselves."""


class Searchable(abc.ABC):
    """Rows that can be searched."""

    @abc.abstractmethod
    def _view(self) -> View: ...

    def _shortcut(self, Q: NDArray[Any], k: int) -> tuple[Floats, Ints] | None:
        """Answer a small, plain search at once, if that can be done."""
        return None

    def __len__(self) -> int:
        return self._view().count

    def search(
        self, Q: Any, k: int = 10, *, allow: Any = None, exclude: Any = None, progress: bool = False
    ) -> Neighbors:
        """Find the `k` nearest rows to each query. Of rows that tie, the lowest ids come first.

        Parameters
        ----------
        Q : array_like or None
            Queries like the stored rows; 1-D is one query. None asks for the neighbours of each
            stored row, leaving out the row itself.
        k : int
        allow : array_like of bool, optional
            One entry for each id ever issued. Only rows where it is true are returned.
        exclude : sequence of sequences of int, optional
            For each query, ids to leave out.
        progress : bool
            Whether to show a progress bar.

        Returns
        -------
        Neighbors
            Distances and ids, both of shape (queries, k).

        Raises
        ------
        ValueError
            If a query has fewer than `k` rows to choose from.
        """
        plain = type(Q) is np.ndarray and type(k) is int and allow is None and exclude is None
        if plain and not progress and (found := self._shortcut(Q, k)):
            return Neighbors._make(found)
        view, queries, count, request = self._ask(Q, whole_number(k, "k"), None, allow, exclude)
        _check_k(k, view, Q is None)
        _knnkit.ensure_room(16 * count * int(k))
        out = Neighbors(np.empty((count, k)), np.empty((count, k), np.int64))
        run(view, queries, count, request, out, progress)
        return out

    def search_with_ties(
        self, Q: Any, k: int = 10, *, allow: Any = None, exclude: Any = None, progress: bool = False
    ) -> RaggedNeighbors:
        """Find the `k` nearest rows to each query, and every row that ties with the k-th.

        Parameters
        ----------
        Q, k, allow, exclude, progress
            As for `search`.

        Returns
        -------
        RaggedNeighbors
        """
        view, queries, count, request = self._ask(Q, whole_number(k, "k"), None, allow, exclude)
        _check_k(k, view, Q is None)
        found = join(run(view, queries, count, request._replace(ties=True), None, progress))
        if (short := found.counts < k).any():
            raise _too_few(int(short.argmax()), found.counts[short][0], k)
        return found

    def search_radius(
        self,
        Q: Any,
        radius: Any,
        k: int | None = None,
        *,
        allow: Any = None,
        exclude: Any = None,
        progress: bool = False,
    ) -> RaggedNeighbors:
        """Find the rows within a radius of each query, the boundary included.

        Parameters
        ----------
        Q, allow, exclude, progress
            As for `search`.
        radius : float or array_like of shape (queries,)
        k : int, optional
            Keep only the nearest `k`. With an infinite radius, this means "up to k".

        Returns
        -------
        RaggedNeighbors

        Raises
        ------
        MemoryError
            If the result would not fit in memory.
        """
        k = None if k is None else min(whole_number(k, "k"), 2**40)
        view, queries, count, request = self._ask(Q, k, [radius], allow, exclude)
        return join(run(view, queries, count, request, None, progress))

    def count_radius(
        self, Q: Any, radius: Any, *, allow: Any = None, exclude: Any = None, progress: bool = False
    ) -> Ints:
        """Count the rows that `search_radius` would find, without storing them.

        Parameters
        ----------
        Q, radius, allow, exclude, progress
            As for `search_radius`.

        Returns
        -------
        ndarray of int64, shape (queries,)
        """
        view, queries, count, request = self._ask(Q, None, [radius], allow, exclude)
        counts = np.zeros(count, np.int64)
        run(view, queries, count, request, (None, counts), progress)
        return counts

    def _ask(
        self, Q: Any, k: int | None, radius: list[Any] | None, allow: Any, exclude: Any
    ) -> tuple[View, Any, int, Request]:
        view = self._view()
        queries = None if Q is None else view.read(Q)
        count = view.count if queries is None else queries.shape[0]
        request = Request(
            k,
            False,
            None if radius is None else radii_of(radius[0], count, view.allow_negative),
            None if allow is None else mask_of(allow, view.issued),
            None if exclude is None else lists_of(exclude, count, view.issued),
        )
        return view, queries, count, request


def _check_k(k: int, view: View, own: bool) -> None:
    if k > view.count - own:
        besides = " besides the query itself" if own else ""
        raise ValueError(f"k is {k}, but there are only {max(view.count - own, 0)} rows{besides}")


def _too_few(query: int, found: int, k: int | None) -> ValueError:
    return ValueError(
        f"k is {k}, but query {query} has only {found} rows to choose from; "
        "search_radius(Q, numpy.inf, k) returns as many as there are"
    )


def run(
    view: View, queries: Any, count: int, request: Request, out: Out, shown: bool
) -> list[RaggedNeighbors]:
    """Answer a checked request, part by part, into `out` or else as lists."""
    step, answer = view.plan(queries, request)
    start, parts = 0, []
    try:
        if 0 < count <= step and not shown:  # the common case, without the overhead of parts
            parts.append(answer(0, count, request, out, None))
        else:
            with bar(shown, "search", count, "query") as progress:
                for start in range(0, count, step):
                    stop = min(start + step, count)
                    own, report = part_of(out, start, stop), share(progress, start, stop, count)
                    parts.append(answer(start, stop, request.part(start, stop), own, report))
                    _knnkit.ensure_room(sum(16 * len(part.indices) for part in parts if part))
                    if report:
                        report(1)
    except _knnkit.TooFew as error:
        raise _too_few(start + error.args[0], error.args[1], request.k) from None
    return [part for part in parts if part is not None]
