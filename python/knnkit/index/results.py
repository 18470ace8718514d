"""What searches return."""

import contextlib
import dataclasses
import operator
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeVar

import numpy as np

from .._arrays import Array, Floats, Ints
from .labels import Catalog

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclasses.dataclass(frozen=True)
class Excerpt:
    """A `Catalog` of some ids alone, which a pickle can hold."""

    issued: int
    ids: Ints  # ascending
    values: Array | None

    def keys(self, ids: Ints) -> Array | None:
        """Return the keys of ids that it has."""
        return None if self.values is None else self.values[self.ids.searchsorted(ids)]


class _Result:
    """What tables and lists of neighbours share."""

    distances: Floats
    indices: Ints
    _catalog: Catalog | None = None
    _query_ids: Ints | None = None  # if the queries were the stored rows

    def _offsets(self) -> Ints:
        raise NotImplementedError

    @property
    def keys(self) -> Array | None:
        """The neighbours' keys in the shape of `indices`, or None if the index has no keys.

        They are those that the rows had at the search, whatever has been removed since.

        Examples
        --------
        >>> import knnkit
        >>> index = knnkit.Index([[0], [5], [9]], keys=["a", "b", "c"])
        >>> index.search([[6]], k=2).keys.tolist()
        [['b', 'c']]
        """
        ids = np.require(self.indices, np.int64, ["C", "A"])
        return None if self._catalog is None else self._catalog.keys(ids)

    def to_frame(self, library: str = "pandas") -> Any:
        """Return a data frame with a row for each neighbour.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}
            Whose frame to make.

        Returns
        -------
        data frame
            The columns are ``query``, ``rank`` (both from 0), ``id``, ``key`` if the index has
            keys, and ``distance``. If the queries were the stored rows, ``query`` is an id too.

        Examples
        --------
        >>> import knnkit
        >>> index = knnkit.Index([[0], [5], [9]], keys=["a", "b", "c"])
        >>> index.search([[6]], k=2).to_frame()
           query  rank  id key  distance
        0      0     0   1   b       1.0
        1      0     1   2   c       3.0
        """
        import narwhals

        offsets, keys = self._offsets(), self.keys
        query = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        columns: dict[str, Any] = {"query": query, "rank": np.arange(len(query)) - offsets[query]}
        if self._query_ids is not None:
            columns["query"] = self._query_ids[query]
        columns["id"] = self.indices.ravel()
        if keys is not None:
            columns["key"] = _key_column(keys.ravel(), library)
        columns["distance"] = self.distances.ravel()
        return narwhals.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]

    def to_sparse(self) -> "csr_array":
        """Return the distances as a matrix with a row for each query and a column for each id.

        If the queries were the stored rows, it is square: a graph in which removed ids are empty.

        Returns
        -------
        scipy.sparse.csr_array
            Each row's entries are in order of distance, and a distance of 0 is stored too.

        Examples
        --------
        >>> import knnkit
        >>> knnkit.Index([[0], [5], [9]]).search([[6]], k=2).to_sparse().toarray()
        array([[0., 1., 3.]])
        """
        from scipy.sparse import csr_array

        offsets, ids = self._offsets(), self.indices.ravel()
        width = self._catalog.issued if self._catalog else ids.max(initial=-1) + 1
        if self._query_ids is not None:
            offsets = offsets[self._query_ids.searchsorted(np.arange(width + 1))]
        arrays = self.distances.ravel(), ids, offsets
        return csr_array(arrays, (len(offsets) - 1, width), copy=True)

    def __getstate__(self) -> dict[str, Any]:
        catalog = self._catalog
        if catalog is not None:
            has_keys = catalog.keys(self.indices.ravel()[:0]) is not None
            ids = np.unique(self.indices if has_keys else self.indices.ravel()[:0])
            catalog = Excerpt(catalog.issued, ids, catalog.keys(ids))
        return vars(self) | {"_catalog": catalog}


def _key_column(keys: Array, library: Any) -> Any:
    """Return keys in a type that holds them all exactly. A frame library would guess at one."""
    import narwhals

    if keys.dtype != object:
        return keys
    items = keys.tolist()
    kinds = set(map(type, items))
    if kinds <= {str}:
        return narwhals.new_series("key", items, narwhals.String, backend=library).to_native()
    for dtype in (np.uint64, np.float64) if kinds <= {int, float} else ():
        with contextlib.suppress(OverflowError):
            if (numbers := np.array(items, dtype)).tolist() == items:
                return numbers
    if library == "pyarrow" and kinds != {uuid.UUID}:
        raise TypeError("no Arrow type holds all these keys; use to_frame('pandas') or 'polars'")
    if library == "polars":
        import polars

        return polars.Series(items, dtype=polars.Object)
    return keys


class _Pair(NamedTuple):
    distances: Floats
    indices: Ints


class Neighbors(_Pair, _Result):
    """Neighbours in order of distance, and of id among equal distances.

    It unpacks as ``distances, indices = found``.

    Attributes
    ----------
    distances : ndarray of float64
    indices : ndarray of int64
        The rows' ids, in the same shape.
    """

    def _offsets(self) -> Ints:
        queries, k = np.atleast_2d(self.indices).shape
        return np.arange(queries + 1) * int(k)


@dataclasses.dataclass(frozen=True, eq=False)
class RaggedNeighbors(_Result):
    """Any number of neighbours for each query. ``result[i]`` is query i's `Neighbors`.

    Attributes
    ----------
    offsets : ndarray of int64, shape (queries + 1,)
        Query i owns ``offsets[i]:offsets[i + 1]`` of the other two arrays, as in a CSR matrix.
    distances : ndarray of float64
    indices : ndarray of int64
    """

    offsets: Ints
    distances: Floats
    indices: Ints
    _catalog: Catalog | None = dataclasses.field(default=None, repr=False)

    def _offsets(self) -> Ints:
        return self.offsets

    @property
    def counts(self) -> Ints:
        """The number of neighbours of each query."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: SupportsIndex) -> Neighbors:
        query = range(len(self))[operator.index(query)]
        span = slice(self.offsets[query], self.offsets[query + 1])
        return table((self.distances[span], self.indices[span]), self._catalog)

    def __iter__(self) -> Iterator[Neighbors]:
        return map(self.__getitem__, range(len(self)))


def table(arrays: tuple[Array, ...], catalog: Catalog | None) -> Neighbors:
    """Return distances and ids as a result that knows their keys."""
    found = tuple.__new__(Neighbors, arrays)
    found._catalog = catalog
    return found


_Found = TypeVar("_Found", bound=_Result)


def of_stored_rows(found: _Found, ids: Ints) -> _Found:
    """Return a result, marked as that of the rows with these ascending ids as queries."""
    vars(found)["_query_ids"] = ids
    return found


class Step(NamedTuple):
    """What a search did in one segment of an index, for some of its queries.

    Attributes
    ----------
    algorithm : str
        As for `Index`, or ``"direct"`` for rows that were scored without any index.
    filter : str
        The codes in which it first looked at rows, such as ``"bytes"``, or ``"none"``.
    rows : int
        The rows that the algorithm held: the segment's, or those of a group, view or mask.
    masked : bool
        Whether some of those had to be passed over.
    queries : int
    visited, scored : int
        The pairs of a query and a row that it looked at, and that it computed the distance of.
    """

    algorithm: str
    filter: str
    rows: int
    masked: bool
    queries: int
    visited: int
    scored: int
