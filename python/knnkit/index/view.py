"""What can be read from an index, and views, which can only be read."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Floats, Ints
from .._messages import whole_number
from .labels import KeysById, LabelsLike
from .progress import bar
from .request import (
    COUNTS,
    LISTS,
    ExcludeLike,
    Filters,
    Request,
    as_array,
    check_kernel,
    ids_of,
    mask_of,
    radii_of,
    weights_of,
)
from .results import RaggedNeighbors, Step, of_stored_rows
from .searchable import Searchable, filters_of, ragged, size_in_words
from .settings import APPROXIMATE, recall_of
from .state import Blank, State


class Readable(Searchable):
    """The methods that `Index` and `View` share."""

    _backend: State | Blank

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self._backend.dim

    @property
    def ids(self) -> Ints:
        """The live rows' ids, ascending. ``search(None)`` answers in this order."""
        return self._backend.ids

    @property
    def issued(self) -> int:
        """The number of ids ever issued, which is the length of a mask."""
        return self._backend.catalog.issued

    @property
    def nbytes(self) -> int:
        """The bytes of its rows, labels, codes and structures, whether in memory or mapped."""
        return self._backend.snapshot.nbytes if isinstance(self._backend, State) else 0

    @property
    def keys(self) -> KeysById | None:
        """Your own ids, if you gave any, as a read-only array with an entry for each id.

        Entries of removed rows mean nothing. A result's own ``keys`` are quicker, and safe from
        removals by other threads.
        """
        state = self._backend
        return KeysById(state.catalog) if state.has_keys else None

    @property
    def algorithm(self) -> str:
        """The algorithm in use. Reading it builds the index, as `prepare` does."""
        self.prepare()
        return self._decision()[0]

    def _decision(self) -> tuple[str, str]:
        """Return the algorithm, and the reason for it. This changes nothing."""
        state = self._backend
        asked = state.settings.algorithm
        if not isinstance(state, State) or not state.count:
            return "brute" if asked == "auto" else asked, "no rows yet"
        decision = state.snapshot.decision(state.threads)
        if asked == "auto":
            return decision or (asked, "a trial will choose, once searches have repaid it")
        if asked in APPROXIMATE and state.metric.is_bounded:
            return asked, "as asked, but a metric with a lower bound is searched exactly"
        if asked in APPROXIMATE and (decision is None or decision[0] != asked):
            return asked, "as asked, but exact search is as fast here"
        return asked, "as asked"

    def __repr__(self) -> str:
        algorithm, reason = self._decision()
        state = self._backend
        rows = size_in_words(
            len(self), self.dim, state.schema if isinstance(state, State) else None
        )
        metric = state.settings.choice.metric.label
        return f"<{type(self).__name__}: {rows}, {metric}, algorithm {algorithm!r} ({reason})>"

    @property
    def estimated_recall(self) -> float:
        """The share of the ten nearest rows that it finds; 1.0 where it searches exactly.

        It is measured at the build, and no search changes it.
        """
        state = self._backend
        if not isinstance(state, State):
            return 1.0
        return state.snapshot.estimated_recall(state.settings.recall)

    def prepare(self) -> None:
        """Build now whatever searches and removals by key would build later.

        No answer changes. Call it before serving, or before a fork so that children share it.

        Examples
        --------
        >>> import knnkit
        >>> index = knnkit.Index([[0], [2], [5]])
        >>> index.prepare()
        >>> index.trace([1], k=1)[0].algorithm
        'kd_tree'
        """
        if isinstance(state := self._backend, State):
            state.snapshot.prepare(state.threads)

    def rows(self, ids: ArrayLike) -> Any:
        """Return a copy of some live rows.

        Parameters
        ----------
        ids : array_like of int
            The rows' ids, in any shape.

        Returns
        -------
        ndarray or sparse array
            A row for each id. Bits come back as booleans, and strings and categories as given.
            Sequences come in an array of objects.

        Examples
        --------
        >>> import knnkit
        >>> knnkit.Index([[0, 1], [2, 3]]).rows([1]).tolist()
        [[2, 3]]
        """
        state = self._backend
        wanted = ids_of(ids, "ids", state.catalog.issued)
        if not isinstance(state, State) or not (state.count or wanted.size):
            return np.empty((0, self.dim))
        rows = state.schema.original(state.rows(wanted.ravel()).copy())
        return rows.reshape(wanted.shape + rows.shape[1:]) if isinstance(rows, np.ndarray) else rows

    def view(self, rows: ArrayLike | None = None) -> "View":
        """Return the live rows as they are now, or some of them, to be searched and read.

        No later update changes a view. It shares the rows, and gets an index of its own once its
        searches have repaid that, so it is the fast way to repeat a filter.

        Parameters
        ----------
        rows : array_like of bool or of int, optional
            A mask with an entry for each id ever issued, or the ids of live rows. By default all.

        Returns
        -------
        View

        Examples
        --------
        >>> import knnkit
        >>> index = knnkit.Index([[0], [1], [2], [3]])
        >>> odd = index.view([1, 3])
        >>> index.remove(1)
        >>> odd.search([0], k=2).indices.tolist()
        [[1, 3]]
        """
        state = self._backend
        if rows is None:
            return View(state)
        given, issued = as_array(rows), state.catalog.issued
        is_mask = given.dtype == np.bool_
        chosen = mask_of(given, "rows", issued) if is_mask else ids_of(given, "rows", issued)
        if not isinstance(state, State):
            return View(state)
        return View(state.with_snapshot(state.snapshot.view(chosen, state.threads)))

    def pairs(
        self,
        radius: float,
        *,
        allow: ArrayLike | None = None,
        exclude: "ExcludeLike | None" = None,
        group: LabelsLike | None = None,
        progress: bool = False,
    ) -> RaggedNeighbors:
        """Find every pair of live rows within a radius, the boundary included. It is always exact.

        Parameters
        ----------
        radius : float
            The greatest distance.
        allow : array_like of bool, optional
            As for `search`. Both rows of a pair must be allowed.
        exclude : optional
            As for `search`, with each live row as a query.
        group : label or array_like of labels, optional
            One group, which both rows of a pair must be in. Or for each live row, the group in
            which it looks: give the rows' own groups to find the pairs within every group.
        progress : bool
            Whether to show a progress bar.

        Returns
        -------
        RaggedNeighbors
            For each live row, in the order of `ids`, its partners that have higher ids.

        Examples
        --------
        >>> import knnkit
        >>> found = knnkit.Index([[0], [1], [5], [6], [7]]).pairs(radius=1)
        >>> [each.indices.tolist() for each in found]
        [[1], [], [3], [4], []]
        """
        state = self._backend
        filters = filters_of(state, state.count, allow, exclude, group, False)
        filters.pairs = True
        radii = radii_of(radius, 1, state.allow_negative)
        request = Request(LISTS, radii=radii, filters=filters)
        with bar(progress, "search", state.count, "query") as report:
            return of_stored_rows(ragged(state.answer(None, request, report), state), state.ids)

    def pair_ids(self, radius: float) -> Ints:
        """List the pairs that `pairs` finds, without distances and in no particular order.

        In a kd-tree this is several times as fast.

        Parameters
        ----------
        radius : float
            The greatest distance.

        Returns
        -------
        ndarray of int64, shape (pairs, 2)
            Each pair once, with its lower id first.

        Examples
        --------
        >>> import knnkit
        >>> sorted(knnkit.Index([[0], [1], [5], [6], [7]]).pair_ids(radius=1).tolist())
        [[0, 1], [2, 3], [3, 4]]
        """
        state = self._backend
        radii = radii_of(radius, 1, state.allow_negative)
        if not isinstance(state, State):
            return np.empty((0, 2), np.int64)
        if (pairs := state.snapshot.pairs(radii.item(), state.threads)) is not None:
            return pairs
        request = Request(LISTS, radii=radii, filters=Filters(pairs=True))
        found = ragged(state.answer(None, request, None), state)
        return np.column_stack([state.snapshot.ids().repeat(found.counts), found.indices])

    def log_kernel_sum(
        self,
        Q: object,
        bandwidth: float,
        kernel: str = "gaussian",
        weights: ArrayLike | None = None,
    ) -> Floats:
        """Sum a kernel of the distance over the live rows, and return the logarithm.

        It holds no list of neighbours, and is right to rounding however far away a query is.

        Parameters
        ----------
        Q : array_like
            Queries like the stored rows.
        bandwidth : float
            The unit in which the kernel takes a distance, ``u``.
        kernel : {"gaussian", "exponential", "tophat", "epanechnikov", "linear", "cosine"}
            In that order: ``exp(-u**2 / 2)``, ``exp(-u)``, ``1``, ``1 - u**2``, ``1 - u`` and
            ``cos(pi * u / 2)``. The last four are 0 from ``u = 1`` on.
        weights : array_like, optional
            For each id ever issued, a factor of 0 or more for its term.

        Returns
        -------
        ndarray of float64, shape (queries,)

        Examples
        --------
        >>> import knnkit, numpy as np
        >>> index = knnkit.Index([[0], [1], [5]])
        >>> np.exp(index.log_kernel_sum([[0], [9]], 2, "linear")).round(3).tolist()
        [1.5, 0.0]
        """
        state = self._backend
        check_kernel(kernel, bandwidth)
        factors = None if weights is None else weights_of(weights, state.catalog.issued)
        queries, count = state.read(Q)
        if not isinstance(state, State):
            return np.full(count, -np.inf)
        return state.snapshot.log_kernel_sums(
            queries, kernel, float(bandwidth), factors, state.threads
        )

    def trace(
        self,
        Q: object,
        k: int | None = 10,
        *,
        radius: ArrayLike | None = None,
        allow: ArrayLike | None = None,
        exclude: "ExcludeLike | None" = None,
        group: LabelsLike | None = None,
        distinct: bool = False,
        recall: float | None = None,
        count: bool = False,
    ) -> list[Step]:
        """Run a search, and return the path that it took in place of its answer.

        Parameters
        ----------
        Q, k
            As for `search`. With a radius, `k` may be None.
        radius : float or array_like, optional
            As for `search_radius`.
        allow, exclude, group, distinct, recall
            As for `search`.
        count : bool
            Whether the search is that of `count_radius`, which has no `k`.

        Returns
        -------
        list of Step
            One for each segment that was searched, and for each group of queries.

        Examples
        --------
        >>> import knnkit, numpy as np
        >>> index = knnkit.Index(np.arange(1000)[:, None], algorithm="kd_tree")
        >>> (step,) = index.trace([500.2], k=1)
        >>> step.algorithm, step.visited, step.scored
        ('kd_tree', 32, 1)
        """
        state = self._backend
        queries, size = (None, state.count) if Q is None else state.read(Q)
        request = Request(COUNTS if count else LISTS)
        request.k = None if count or k is None else whole_number(k, "k")
        request.radii = None if radius is None else radii_of(radius, size, state.allow_negative)
        request.filters = filters_of(state, size, allow, exclude, group, distinct)
        target = state.settings.recall if recall is None else recall_of(recall)
        steps: list[tuple[Any, ...]] = []
        if isinstance(state, State):
            state.snapshot.search(queries, request, target, state.threads, None, steps)
        return [Step(*step) for step in steps]


class View(Readable):
    """Some rows of an index as they were at one moment. `Index.view` makes one.

    It has the index's searches and its ids, and no way to change.
    """

    def __init__(self, state: State | Blank) -> None:
        self._backend = state

    def __copy__(self) -> "View":
        return self

    def __deepcopy__(self, memo: object) -> "View":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a view cannot be pickled; pickle its index, and the view's ids")
