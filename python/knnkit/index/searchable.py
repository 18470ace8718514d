"""The four kinds of search, for anything that can answer a request."""

from typing import Any, Final, Protocol

import numpy as np
from numpy.typing import ArrayLike

from .. import _knnkit
from .._arrays import Array, Ints
from .._input import Schema
from .._messages import whole_number
from . import labels
from .labels import Catalog, LabelsLike
from .progress import Progress, bar
from .request import (
    COUNTS,
    LISTS,
    TABLE,
    ExcludeLike,
    Filters,
    Request,
    lists_of,
    mask_of,
    radii_of,
)
from .results import Neighbors, RaggedNeighbors, of_stored_rows, table
from .settings import recall_of

# Stands for the radius of a search that has none, as None is a mistake to report.
NO_RADIUS: Final = object()
# A larger k means "all of them" to a radius search, and would overflow in the core.
_LARGEST_K = 2**40


class Backend(Protocol):
    """One consistent state of some rows, which answers requests."""

    count: int  # of live rows
    catalog: Catalog
    has_keys: bool
    has_groups: bool
    allow_negative: bool  # whether distances can be negative

    @property
    def ids(self) -> Ints:
        """The live rows' ids, ascending."""

    def read(self, Q: Any) -> tuple[Any, int]:
        """Return the queries in a form of its own, and their number."""

    def answer(self, queries: Any, request: Request, progress: Progress) -> tuple[Array, ...]:
        """Answer what `read` returned or, given None, the rows themselves."""


class Searchable:
    """Rows that can be searched."""

    _backend: Backend

    def __len__(self) -> int:
        return self._backend.count

    def search(
        self,
        Q: object,
        k: int = 10,
        *,
        allow: ArrayLike | None = None,
        exclude: "ExcludeLike | None" = None,
        group: LabelsLike | None = None,
        distinct: bool = False,
        recall: float | None = None,
        progress: bool = False,
    ) -> Neighbors:
        """Find the `k` nearest rows to each query. Of rows that tie, the lowest ids come first.

        Parameters
        ----------
        Q : array_like or None
            Queries like the stored rows; 1-D is one query. None asks for the neighbours of each
            stored row, leaving out the row itself.
        k : int
            The number of neighbours.
        allow : array_like of bool, optional
            One entry for each id ever issued. Only rows where it is true are returned.
        exclude : sequence of sequences of int, mapping or sparse matrix, optional
            For each query, ids to leave out. A mapping's keys are the numbers of queries, and a
            sparse matrix has a row for each query, with an entry at each id.
        group : label or array_like of labels, optional
            Only rows of this group: one for all queries, or one for each.
        distinct : bool
            Whether to return only the nearest row of each key.
        recall : float, optional
            For an approximate index, the recall of this call. At 1 it is exact.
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

        Examples
        --------
        >>> import knnkit
        >>> index = knnkit.Index([[0], [1], [2], [3]], groups=["a", "b", "a", "b"])
        >>> index.search([[0.9], [3]], k=2).indices.tolist()
        [[1, 0], [3, 2]]
        >>> index.search([[0.9], [3]], k=1, group="a", exclude=[[0], []]).indices.tolist()
        [[2], [2]]
        """
        backend, request = self._backend, Request(TABLE, whole_number(k, "k"))
        found = ask(
            backend, Q, request, NO_RADIUS, allow, exclude, group, distinct, recall, progress
        )
        result = table(found, backend.catalog)
        return of_stored_rows(result, backend.ids) if Q is None else result

    def search_with_ties(
        self,
        Q: object,
        k: int = 10,
        *,
        allow: ArrayLike | None = None,
        exclude: "ExcludeLike | None" = None,
        group: LabelsLike | None = None,
        distinct: bool = False,
        recall: float | None = None,
        progress: bool = False,
    ) -> RaggedNeighbors:
        """Find the `k` nearest rows to each query, and every row that ties with the k-th.

        Parameters
        ----------
        Q, k, allow, exclude, group, distinct, recall, progress
            As for `search`.

        Returns
        -------
        RaggedNeighbors

        Examples
        --------
        >>> import knnkit
        >>> knnkit.Index([[0], [2], [5]]).search_with_ties([1], k=1).indices.tolist()
        [0, 1]
        """
        backend, request = self._backend, Request(LISTS, whole_number(k, "k"), ties=True)
        lists = ask(
            backend, Q, request, NO_RADIUS, allow, exclude, group, distinct, recall, progress
        )
        found = ragged(lists, backend)
        if (short := found.counts < k).any():
            raise _too_few(request, int(short.argmax()), found.counts[short][0])
        return of_stored_rows(found, backend.ids) if Q is None else found

    def search_radius(
        self,
        Q: object,
        radius: ArrayLike,
        k: int | None = None,
        *,
        allow: ArrayLike | None = None,
        exclude: "ExcludeLike | None" = None,
        group: LabelsLike | None = None,
        distinct: bool = False,
        recall: float | None = None,
        progress: bool = False,
    ) -> RaggedNeighbors:
        """Find the rows within a radius of each query, the boundary included.

        Parameters
        ----------
        Q
            As for `search`.
        radius : float or array_like of shape (queries,)
            The greatest distance.
        k : int, optional
            Keep only the nearest `k`. With an infinite radius, this means "up to k".
        allow, exclude, group, distinct, recall, progress
            As for `search`.

        Returns
        -------
        RaggedNeighbors

        Raises
        ------
        MemoryError
            If the result would not fit in memory.

        Examples
        --------
        >>> import knnkit
        >>> found = knnkit.Index([[0], [2], [5]]).search_radius([[1], [9]], radius=4)
        >>> [each.indices.tolist() for each in found]
        [[0, 1, 2], [2]]
        """
        backend = self._backend
        request = Request(LISTS, None if k is None else min(whole_number(k, "k"), _LARGEST_K))
        lists = ask(backend, Q, request, radius, allow, exclude, group, distinct, recall, progress)
        found = ragged(lists, backend)
        return of_stored_rows(found, backend.ids) if Q is None else found

    def count_radius(
        self,
        Q: object,
        radius: ArrayLike,
        *,
        allow: ArrayLike | None = None,
        exclude: "ExcludeLike | None" = None,
        group: LabelsLike | None = None,
        distinct: bool = False,
        progress: bool = False,
    ) -> Ints:
        """Count the rows that `search_radius` would find, without storing them.

        Parameters
        ----------
        Q, radius, allow, exclude, group, distinct, progress
            As for `search_radius`.

        Returns
        -------
        ndarray of int64, shape (queries,)

        Examples
        --------
        >>> import knnkit
        >>> knnkit.Index([[0], [2], [5]]).count_radius([[1], [9]], radius=4).tolist()
        [3, 1]
        """
        backend, request = self._backend, Request(COUNTS)
        return ask(backend, Q, request, radius, allow, exclude, group, distinct, None, progress)[0]

    def measure_recall(
        self, Q: object, k: int = 10, *, recall: float | None = None, **filters: Any
    ) -> float:
        """Return the share of the true neighbours that `search` finds, by an exact search.

        A row that ties with the true k-th counts as found. No later answer changes.

        Parameters
        ----------
        Q, k, recall
            As for `search`.
        **filters
            Any of ``allow``, ``exclude``, ``group`` and ``distinct``, as for `search`.

        Returns
        -------
        float

        Examples
        --------
        >>> import knnkit
        >>> knnkit.Index([[0], [2], [5]], algorithm="ivf").measure_recall([[1], [9]], k=2)
        1.0
        """
        backend, k = self._backend, min(whole_number(k, "k"), _LARGEST_K)
        found, true = (
            ragged(ask(backend, Q, Request(LISTS, k), np.inf, recall=asked, **filters), backend)
            for asked in (recall, 1.0)
        )
        if not len(true.distances):
            return 1.0
        last = true.distances[true.offsets[1:] - 1]
        return float((found.distances <= last.repeat(found.counts)).sum() / len(true.distances))


def size_in_words(count: int, dim: int, schema: Schema | None) -> str:
    """Describe so many rows, for a ``repr``."""
    if schema and schema.layout == "sequences":
        return f"{count:,} sequences"
    return f"{count:,} rows of {dim:,} columns"


def ragged(lists: tuple[Array, ...], backend: Backend) -> RaggedNeighbors:
    """Return a backend's answer in the form `LISTS` as a result."""
    offsets, distances, ids = lists
    return RaggedNeighbors(offsets, distances, ids, backend.catalog)


def ask(
    backend: Backend,
    Q: object,
    request: Request,
    radius: object = NO_RADIUS,
    allow: object = None,
    exclude: object = None,
    group: object = None,
    distinct: bool = False,
    recall: float | None = None,
    progress: bool = False,
) -> tuple[Array, ...]:
    """Complete a request with a search's arguments, and have a backend answer it."""
    queries, count = (None, backend.count) if Q is None else backend.read(Q)
    if radius is not NO_RADIUS:
        request.radii = radii_of(radius, count, backend.allow_negative)
    elif request.k and request.k > (available := backend.count - (Q is None)):
        besides = " besides the query itself" if Q is None else ""
        raise ValueError(
            f"k is {request.k}, but there are only {max(available, 0)} rows{besides}; {_REMEDY}"
        )
    if allow is not None or exclude is not None or group is not None or distinct:
        request.filters = filters_of(backend, count, allow, exclude, group, distinct)
    if recall is not None:
        request.recall = recall_of(recall)
    try:
        if not progress:
            return backend.answer(queries, request, None)
        with bar(True, "search", count, "query") as report:
            return backend.answer(queries, request, report)
    except _knnkit.TooFew as error:
        raise _too_few(request, *error.args) from None


def filters_of(
    backend: Backend, queries: int, allow: object, exclude: object, group: Any, distinct: bool
) -> Filters:
    """Check a search's filters."""
    filters, issued = Filters(), backend.catalog.issued
    if group is not None:
        if issued and not backend.has_groups:
            raise ValueError("this index has no groups to search in; build it with groups=")
        if type(group) in (str, int) or labels.is_lone(group):
            filters.group = group
        else:
            filters.groups = labels.one_for_each(group, queries, "group", "queries")
    if distinct:
        if issued and not backend.has_keys:
            raise ValueError(
                "distinct=True returns one row of each key; build the index with keys="
            )
        filters.distinct = True
    if allow is not None:
        filters.allow = mask_of(allow, "allow", issued)
    if exclude is not None:
        filters.exclude = lists_of(exclude, queries, issued)
    return filters


_REMEDY = "search_radius(Q, numpy.inf, k) returns as many as there are"


def _too_few(request: Request, query: int, found: int) -> ValueError:
    filters = request.filters or Filters()
    group = filters.group if filters.groups is None else filters.groups[query]
    group = group.item() if isinstance(group, np.generic) else group
    what = "keys" if filters.distinct else "rows"
    where = "" if group is None else f" in group {group!r}"
    return ValueError(
        f"k is {request.k}, but query {query} has only {found} {what} to choose from{where}; "
        + _REMEDY
    )
