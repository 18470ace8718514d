"""SciPy's k-d trees, answered by an `Index` for each Minkowski order that is asked for."""

import contextlib
import itertools
import math
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Array, Floats, Ints
from .._cached import cached_property
from .._input import Table
from .._messages import unknown, whole_number
from ..index import Index, RaggedNeighbors
from .counting import binned_pairs, cumulative_pairs, radii_of

_NAMED_ORDERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
# How far `eps` widens a radius at most: enough for the points that miss it by rounding alone.
_ROUNDING = 2.0**-40
_ENTRY = np.dtype([("i", np.intp), ("j", np.intp), ("v", np.float64)], align=True)


class _EveryCore(int):
    """The default of ``workers``. It equals SciPy's, and differs from a 1 that is passed."""

    def __repr__(self) -> str:
        return "<every core>"


_EVERY_CORE = _EveryCore(1)


class cKDTree:
    """Points that can be searched, with the interface of `scipy.spatial.cKDTree`.

    Every answer is exact, and of points that tie, the lowest rows come first.

    Parameters
    ----------
    data : array_like of shape (n, m)
        The points. As in SciPy, do not change them afterwards unless ``copy_data`` is set.
    leafsize : int
        The most points in a leaf of `tree`. It has no effect on searches.
    compact_nodes : bool
        Whether the boxes of `tree` shrink to their points. It has no effect on searches.
    copy_data : bool
        Whether `data` is always a copy.
    balanced_tree : bool
        Whether `tree` splits at medians. It has no effect on searches.
    boxsize : float or array_like of shape (m,), optional
        The period of each column, whose values must then be in ``[0, boxsize)``. A column whose
        period is 0 does not wrap around.

    Attributes
    ----------
    data : ndarray of float64, shape (n, m)
    n, m, leafsize : int
    boxsize : ndarray of shape (m,), or None

    Examples
    --------
    >>> from knnkit.spatial import cKDTree
    >>> cKDTree([[0, 0], [3, 4], [6, 8]]).query([3, 0])
    (3.0, 0)
    """

    _single_index: type = int  # the type of the index that one query for one neighbour returns

    def __init__(
        self,
        data: ArrayLike,
        leafsize: int = 16,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
    ) -> None:
        self.data = np.array(_floats(data), order="C", copy=True if copy_data else None)
        if self.data.ndim != 2:
            raise ValueError(f"data must be of shape (n, m), for n points, not {self.data.shape}")
        self.n, self.m = self.data.shape
        self.leafsize = whole_number(int(leafsize), "leafsize")
        self._layout = {"compact_nodes": compact_nodes, "balanced_tree": balanced_tree}
        _check_finite(self.data, "data")
        self.boxsize = None if boxsize is None else _checked_box(boxsize, self.data)
        self._indexes: dict[float, Index] = {}
        self._index(2)

    def _index(self, p: float, workers: int | None = _EVERY_CORE) -> Index:
        """Return the index for an order, set to use these threads."""
        index = self._indexes.get(p)
        if index is None:
            index = self._indexes[p] = _indexed(self.data, p, self.boxsize)
        n_jobs = None if workers is _EVERY_CORE or workers is None else operator.index(workers)
        if index.n_jobs != n_jobs:
            if n_jobs is not None and n_jobs < 1 and n_jobs != -1:
                raise ValueError(f"workers is {workers}; it must be -1, for every core, or above 0")
            index.n_jobs = n_jobs
        return index

    def _index_of(self, other: "cKDTree", p: float) -> Index:
        """Return an index of another tree's points, which may be SciPy's, in this tree's box."""
        if not hasattr(type(other), "query_ball_tree"):
            raise TypeError(f"other must be a KDTree, not {type(other).__name__}")
        if other.m != self.m:
            raise ValueError(f"the trees differ in dimensionality: {self.m} and {other.m} columns")
        if isinstance(other, cKDTree) and np.array_equal(other.boxsize, self.boxsize):  # type: ignore[arg-type]
            return other._index(p)
        return _indexed(other.data, p, self.boxsize)

    def _points(self, x: ArrayLike) -> tuple[Floats, tuple[int, ...]]:
        """Return queries as rows, and the shape that they came in, less its last axis."""
        points = np.atleast_1d(_floats(x))
        if points.shape[-1] != self.m:
            raise ValueError(
                f"x must consist of vectors of length {self.m}, but has shape {points.shape}"
            )
        _check_finite(points, "x")
        return points.reshape(-1, self.m), points.shape[:-1]

    def query(
        self,
        x: ArrayLike,
        k: ArrayLike = 1,
        eps: float = 0.0,
        p: float = 2.0,
        distance_upper_bound: float = math.inf,
        workers: int = _EVERY_CORE,
    ) -> tuple[Any, Any]:
        """Find the nearest points.

        Parameters
        ----------
        x : array_like of shape (..., m)
            Queries.
        k : int or sequence of int
            How many neighbours to return, or which ones, counting from 1.
        eps : float
            Has no effect, as the answer is exact.
        p : float
            The order of the Minkowski distance, from 1 to infinity.
        distance_upper_bound : float
            Return only points that are nearer than this.
        workers : int
            Threads. By default, or with -1, every core.

        Returns
        -------
        d, i : ndarray of shape (..., k)
            Distances and rows, without the last axis if ``k`` is 1. Where there is no such
            neighbour, they hold infinity and `n`.

        Examples
        --------
        >>> from knnkit.spatial import KDTree
        >>> KDTree([[0], [1], [5]]).query([0.25], k=3, distance_upper_bound=2)
        (array([0.25, 0.75,  inf]), array([0, 1, 3]))
        """
        # One point is answered in less time than the checks below take, and the index repeats them.
        is_point = type(x) is np.ndarray and x.ndim == 1
        if is_point and workers in (_EVERY_CORE, -1):
            try:
                distances, indices = self._indexes[p].search(x, k)  # type: ignore[arg-type]
            except (KeyError, TypeError, ValueError):
                pass
            else:
                if distance_upper_bound != math.inf:
                    is_missing = ~(distances < distance_upper_bound)
                    distances[is_missing], indices[is_missing] = math.inf, self.n
                if k == 1:
                    return distances.item(), self._single_index(indices.item())
                return distances[0], indices[0]

        ranks = _ranks(k)
        points, shape = self._points(x)
        distances, indices = _nearest(self._index(p, workers), points, ranks, distance_upper_bound)
        if ranks != range(1):  # a list of one rank keeps its axis
            shape += (len(ranks),)
        if not shape:
            return distances.item(), self._single_index(indices.item())
        return distances.reshape(shape), indices.reshape(shape)

    def query_ball_point(
        self,
        x: ArrayLike,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0.0,
        workers: int = _EVERY_CORE,
        return_sorted: bool | None = None,
        return_length: bool = False,
    ) -> Any:
        """Find the points within a radius, the boundary included.

        Parameters
        ----------
        x : array_like of shape (..., m)
            Queries.
        r : float or array_like
            The radius, which is broadcast to the queries.
        p : float
            As for `query`.
        eps : float
            If it is above 0, points that miss the radius by rounding alone are included.
        workers : int
            As for `query`.
        return_sorted : bool, optional
            Has no effect, as the rows always ascend.
        return_length : bool
            Whether to count the points instead.

        Returns
        -------
        list or ndarray
            A list of rows for one query, and for more an array of such lists; or the counts.

        Examples
        --------
        >>> from knnkit.spatial import KDTree
        >>> KDTree([[0], [1], [5]]).query_ball_point([1], r=1)
        [0, 1]
        """
        # As in `query`, the index checks one point quicker than the code below.
        is_point = type(x) is np.ndarray and x.ndim == 1 and isinstance(r, float)
        if is_point and not (eps or return_length) and workers in (_EVERY_CORE, -1):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                return sorted(self._indexes[p].search_radius(x, r).indices.tolist())

        points, shape = self._points(x)
        radii = _widened(r, eps)
        radii = np.broadcast_to(radii, shape).ravel() if radii.ndim else radii
        index = self._index(p, workers)
        if return_length:
            counts = index.count_radius(points, np.fmax(radii, 0)) * (radii >= 0)
            return counts.reshape(shape)[()]
        if not shape:
            return np.sort(_within(index, points, radii).indices).tolist()
        lists = _lists(_within(index, points, radii), self.n)
        return np.fromiter(lists, object, len(lists)).reshape(shape)

    def query_ball_tree(
        self, other: "cKDTree", r: float, p: float = 2.0, eps: float = 0.0
    ) -> list[list[int]]:
        """Find, for each of this tree's points, the other tree's points within a radius.

        Parameters
        ----------
        other : KDTree
            The points to search.
        r, p, eps : float
            As for `query_ball_point`.

        Returns
        -------
        list of lists of int

        Examples
        --------
        >>> from knnkit.spatial import KDTree
        >>> KDTree([[0], [9]]).query_ball_tree(KDTree([[0], [1], [5]]), r=1)
        [[0, 1], []]
        """
        return _lists(_within(self._index_of(other, p), self.data, _widened(r, eps)), other.n)

    def query_pairs(
        self, r: float, p: float = 2.0, eps: float = 0.0, output_type: str = "set"
    ) -> Any:
        """Find the pairs of points that are within a radius of each other.

        Parameters
        ----------
        r, p, eps : float
            As for `query_ball_point`.
        output_type : {"set", "ndarray"}
            A set of tuples, or an array of shape (pairs, 2).

        Returns
        -------
        set or ndarray
            The pairs ``(i, j)`` with ``i < j``.

        Examples
        --------
        >>> from knnkit.spatial import KDTree
        >>> KDTree([[0], [1], [5]]).query_pairs(r=1)
        {(0, 1)}
        """
        _check_output(output_type, ("set", "ndarray"))
        index, radius = self._index(p), float(_widened(r, eps))
        pairs = index.pair_ids(radius) if radius >= 0 else np.empty((0, 2), np.intp)
        return set(zip(*pairs.T.tolist(), strict=True)) if output_type == "set" else pairs

    def count_neighbors(
        self,
        other: "cKDTree",
        r: ArrayLike,
        p: float = 2.0,
        weights: Any = None,
        cumulative: bool = True,
    ) -> Any:
        """Count the pairs of one point from each tree that are within a radius.

        Parameters
        ----------
        other : KDTree
            It may be this tree, and then each point also pairs with itself.
        r : float or array_like of shape (radii,)
            One radius or several.
        p : float
            As for `query`.
        weights : tuple or array_like, optional
            A weight for each point of this tree and of the other, either of which may be None. A
            pair counts as the product. One array serves both if the trees are the same.
        cumulative : bool
            If false, each count leaves out the pairs of the radius before it.

        Returns
        -------
        number or ndarray of shape (radii,)
            Integers, or floats if there are weights.

        Examples
        --------
        >>> from knnkit.spatial import KDTree
        >>> tree = KDTree([[0], [1], [5]])
        >>> tree.count_neighbors(tree, [0, 1, 9])
        array([3, 5, 9])
        """
        index, radii = self._index_of(other, p), radii_of(r)
        if not cumulative and (radii[1:] < radii[:-1]).any():
            raise ValueError("r must be non-decreasing for non-cumulative counting")
        if not isinstance(weights, tuple):
            if weights is not None and other is not self:
                raise ValueError("two different trees need a tuple of weights, one array for each")
            weights = (weights, weights)
        ours, theirs = weights
        count = cumulative_pairs if cumulative else binned_pairs
        points = Table.of(self.data, "data", text=False)
        counts = count(index, points, radii, _weights(ours, self.n), _weights(theirs, other.n))
        if np.ndim(r):
            return counts
        return counts[0] if counts.dtype.kind == "f" else int(counts[0])

    def sparse_distance_matrix(
        self, other: "cKDTree", max_distance: float, p: float = 2.0, output_type: str = "dok_matrix"
    ) -> Any:
        """Return the distances from this tree's points to the other's, up to a limit.

        Parameters
        ----------
        other : KDTree
            The points of the columns.
        max_distance : float
            Greater distances are left out. Those of 0 are stored.
        p : float
            As for `query`.
        output_type : {"dok_matrix", "coo_matrix", "dok_array", "coo_array", "dict", "ndarray"}
            A dict has ``(i, j)`` as keys, and an ndarray has the fields ``i``, ``j`` and ``v``.

        Returns
        -------
        sparse matrix, dict or ndarray

        Examples
        --------
        >>> from knnkit.spatial import KDTree
        >>> KDTree([[0], [9]]).sparse_distance_matrix(KDTree([[2], [5]]), 3, output_type="dict")
        {(0, 0): 2.0}
        """
        sparse_types = ("dok_matrix", "coo_matrix", "dok_array", "coo_array")
        _check_output(output_type, (*sparse_types, "dict", "ndarray"))
        found = _within(self._index_of(other, p), self.data, _widened(max_distance, 0))
        rows, columns, distances = _owners(found), found.indices, found.distances
        if output_type == "dict":
            pairs = zip(rows.tolist(), columns.tolist(), strict=True)
            return dict(zip(pairs, distances.tolist(), strict=True))
        if output_type == "ndarray":
            entries = np.empty(len(rows), _ENTRY)
            entries["i"], entries["j"], entries["v"] = rows, columns, distances
            return entries
        import scipy.sparse

        layout, kind = output_type.split("_")
        coo = getattr(scipy.sparse, f"coo_{kind}")
        return coo((distances, (rows, columns)), (self.n, other.n)).asformat(layout)

    @cached_property
    def maxes(self) -> Floats:
        """Each column's largest value."""
        return self.data.max(axis=0) if self.n else np.zeros(self.m)

    @cached_property
    def mins(self) -> Floats:
        """Each column's smallest value."""
        return self.data.min(axis=0) if self.n else np.zeros(self.m)

    @cached_property
    def _scipys(self) -> Any:
        """SciPy's tree of the same points, for the attributes that describe its nodes."""
        import scipy.spatial

        cls = scipy.spatial.KDTree if isinstance(self, KDTree) else scipy.spatial.cKDTree
        return cls(self.data, self.leafsize, boxsize=self.boxsize, **self._layout)

    @property
    def tree(self) -> Any:
        """The root of SciPy's own tree of the points, which is built on first use."""
        return self._scipys.tree

    @property
    def size(self) -> int:
        """The number of nodes in `tree`."""
        return int(self._scipys.size)

    @property
    def indices(self) -> Ints:
        """The rows in the order of the leaves of `tree`."""
        return np.asarray(self._scipys.indices)

    def __getstate__(self) -> dict[str, Any]:
        # The points suffice, and take less room than they do with their indexes.
        state = {name: value for name, value in vars(self).items() if name != "_scipys"}
        return state | {"_indexes": {}}


class _NodeClass:
    """One of the classes of node that `scipy.spatial.KDTree` has, imported on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        import scipy.spatial

        return getattr(scipy.spatial.KDTree, self.name)


class KDTree(cKDTree):
    """Points that can be searched, with the interface of `scipy.spatial.KDTree`.

    Parameters
    ----------
    data, leafsize, compact_nodes, copy_data, balanced_tree, boxsize
        As for `cKDTree`, whose methods it has.

    Examples
    --------
    >>> from knnkit.spatial import KDTree
    >>> KDTree([[0, 0], [3, 4], [6, 8]]).query([[3, 0], [6, 9]])
    (array([3., 1.]), array([0, 2]))
    """

    _single_index = np.intp
    node, leafnode, innernode = _NodeClass(), _NodeClass(), _NodeClass()

    def __init__(
        self,
        data: ArrayLike,
        leafsize: int = 10,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
    ) -> None:
        super().__init__(data, leafsize, compact_nodes, copy_data, balanced_tree, boxsize)


def _floats(values: ArrayLike) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise TypeError("KDTree does not work with complex data; split it into two columns")
    return array.astype(np.float64, copy=False)


def _check_finite(points: Floats, what: str) -> None:
    if not (is_finite := np.isfinite(points)).all():
        place = [*map(int, np.unravel_index(is_finite.argmin(), points.shape))]
        raise ValueError(f"{what} must be finite, but {what}{place} is {points[tuple(place)]}")


def _check_output(output_type: str, known: tuple[str, ...]) -> None:
    if output_type not in known:
        raise ValueError(f"Invalid output type: {unknown('output_type', output_type, known)}")


def _checked_box(boxsize: ArrayLike, data: Floats) -> Floats:
    periods = np.broadcast_to(_floats(boxsize), data.shape[1:]).copy()
    _check_finite(periods, "boxsize")
    if (outside := ((data < 0) | (data >= periods)) & (periods > 0)).any():
        row, column = np.argwhere(outside)[0]
        raise ValueError(
            f"data[{row}, {column}] is {data[row, column]}, outside the periodic box from 0 up to "
            f"{periods[column]}; wrap the points with data % boxsize"
        )
    return periods


def _weights(weights: ArrayLike | None, count: int) -> Floats | None:
    if weights is None:
        return None
    if (array := _floats(weights)).shape != (count,):
        raise ValueError(f"weights have shape {array.shape}, but their tree has {count} points")
    return array


def _indexed(data: Floats, p: float, boxsize: Floats | None) -> Index:
    if not p >= 1:
        raise ValueError(f"Only p-norms with 1<=p<=infinity permitted, not p={p}")
    metric = _NAMED_ORDERS.get(p, "minkowski")
    params: dict[str, object] = {} if p in _NAMED_ORDERS else {"p": p}
    if boxsize is not None and (boxsize > 0).any():
        params["boxsize"] = boxsize.clip(min=0)
    return Index(data, metric, params) if len(data) else Index.empty(data.shape[1], metric, params)


def _ranks(k: Any) -> range | list[int]:
    """Return which neighbours are wanted, counting from 0."""
    if type(k) is int and k >= 1:
        return range(k)
    given = np.asarray(k)
    is_valid = given.dtype.kind in "iuf" and given.ndim <= 1 and given.size
    if not is_valid or not ((given >= 1) & (given % 1 == 0)).all():
        raise ValueError(f"k must be an integer or a sequence of integers, from 1 up, not {k!r}")
    return [int(rank) - 1 for rank in given] if given.ndim else range(int(given))


def _nearest(
    index: Index, points: Floats, ranks: range | list[int], bound: float
) -> tuple[Floats, Ints]:
    """Return the neighbours of these ranks that are nearer than `bound`, and else inf and n."""
    k = len(ranks) if isinstance(ranks, range) else max(ranks) + 1
    if bound == math.inf and k <= len(index) and len(points):
        distances, indices = index.search(points, k)
        if isinstance(ranks, range):
            return distances, indices
        return distances.take(ranks, axis=1), indices.take(ranks, axis=1)
    found = _within(index, points, np.nextafter(np.float64(bound), -math.inf), k)
    places = found.offsets[:-1, None] + ranks
    places[places >= found.offsets[1:, None]] = -1
    # The place -1 picks what is appended: SciPy's marks for a missing neighbour.
    distances, indices = np.append(found.distances, math.inf), np.append(found.indices, len(index))
    return distances[places], indices[places]


def _widened(r: ArrayLike, eps: float) -> Floats:
    return _floats(r) * (1 + min(max(eps, 0), _ROUNDING))


def _within(index: Index, points: Floats, radii: Array, k: int | None = None) -> RaggedNeighbors:
    """Search within radii, any of which finds nothing if it is negative or NaN."""
    is_valid = radii >= 0
    if len(points) and is_valid.all():
        return index.search_radius(points, radii, k)
    is_valid = np.broadcast_to(is_valid, len(points))
    if not is_valid.any():
        return _nothing(len(points))
    found = index.search_radius(points[is_valid], radii[is_valid], k)
    offsets = found.offsets[np.append(0, is_valid.cumsum())]
    return RaggedNeighbors(offsets, found.distances, found.indices)


def _nothing(queries: int) -> RaggedNeighbors:
    return RaggedNeighbors(np.zeros(queries + 1, np.int64), np.empty(0), np.empty(0, np.int64))


def _owners(found: RaggedNeighbors) -> Ints:
    """Return the query that each neighbour belongs to."""
    return np.arange(len(found)).repeat(found.counts)


def _lists(found: RaggedNeighbors, count: int) -> list[list[int]]:
    """Return each query's rows, ascending. There are `count` rows in all."""
    shifts = _owners(found) * count  # which make one sort of them all keep the queries apart
    rows = (np.sort(found.indices + shifts) - shifts).tolist()
    return [rows[start:stop] for start, stop in itertools.pairwise(found.offsets.tolist())]
