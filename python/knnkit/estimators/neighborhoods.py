"""The two kinds of neighbourhood: the k nearest rows, and the rows within a radius."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from sklearn import get_config

from .._arrays import Array, Floats, Ints
from .._description import Description
from .._messages import unknown, whole_number
from ..index import RaggedNeighbors
from ..ties import DistanceTies
from .base import NeighborsBase
from .queries import Block, Queries, Width

MODES = ("connectivity", "distance")


def check_mode(mode: Any) -> None:
    """Refuse what is not a kind of graph."""
    if mode not in MODES:
        raise ValueError(f"Unsupported mode: {unknown('mode', mode, MODES)}")


def check_distance(value: Any, name: str, allow_negative: bool) -> None:
    """Refuse what is neither None nor a distance."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not float(value) >= (-np.inf if allow_negative else 0):
        raise ValueError(f"{name} must be 0 or more, not {value}")


def _graph(offsets: Ints, distances: Floats, indices: Ints, mode: str, columns: int) -> Any:
    arrays = get_config().get("sparse_interface") == "sparray"
    kind = scipy.sparse.csr_array if arrays else scipy.sparse.csr_matrix
    data = distances if mode == "distance" else np.ones(len(indices))
    return kind((data, indices, offsets), shape=(len(offsets) - 1, columns))


@dataclasses.dataclass(eq=False, repr=False)
class KNeighbors(NeighborsBase):
    """The k nearest rows."""

    _parameters_doc: ClassVar[str] = """
    n_neighbors : int, default=5
    distance_ties : str or DistanceTies, default="first"
        Who takes the k-th place among rows at the same distance: ``"first"`` (the lowest rows),
        ``"last"``, ``"all"``, ``"random"``, or a plugin.
    """

    n_neighbors: int = 5
    _: dataclasses.KW_ONLY
    distance_ties: str | DistanceTies = "first"

    def _check(self) -> list[Description]:
        if self.n_neighbors is not None:  # scikit-learn lets each call give it instead
            whole_number(self.n_neighbors, "n_neighbors")
        return [*super()._check(), self._distance_policy()]

    def _distance_policy(self) -> DistanceTies:
        return self._find(DistanceTies, "distance_ties", self.distance_ties)

    def _labels(self, rows: Ints) -> Array:
        return np.full(rows.shape, None)

    def _k(self, queries: Queries, n_neighbors: Any = None) -> int:
        k = whole_number(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k > self.n_samples_fit_ - (queries.table is None):
            raise ValueError(
                f"Expected n_neighbors {'<' if queries.table is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}; ask for fewer "
                "neighbours, or fit on more rows"
            )
        return k

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows.

        Parameters
        ----------
        X : array_like, optional
            Queries. By default the training rows, each of which leaves itself out.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool

        Returns
        -------
        distances : ndarray of float64, shape (queries, n_neighbors)
            Only if `return_distance`.
        indices : ndarray of int64, shape (queries, n_neighbors)
            In order of distance and then of row. ``distance_ties`` chooses who takes the last
            places, and if it keeps more rows than there are places, the lowest do.
        """
        queries = self._queries(X)
        k, policy = self._k(queries, n_neighbors), self._distance_policy()
        if policy.lowest_first:
            distances, indices = queries.index.search(queries.table, k)
        else:
            distances, indices = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
            for where, ballots, _ in queries.nearest(k, None, policy, self._labels):
                places = ballots.starts[:, None] + np.arange(k)
                distances[where] = ballots.distances[places]
                indices[where] = ballots.indices[places]
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return the result of `kneighbors` as a graph.

        Parameters
        ----------
        X, n_neighbors
            As for `kneighbors`.
        mode : {"connectivity", "distance"}
            Whether an entry is 1 or the distance.

        Returns
        -------
        sparse matrix of shape (queries, training rows)
            In CSR format, with each row's entries in order of distance.
        """
        check_mode(mode)
        distances, indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, indices.size + 1, indices.shape[1])
        return _graph(offsets, distances.ravel(), indices.ravel(), mode, self.n_samples_fit_)


@dataclasses.dataclass(eq=False, repr=False)
class KVoters(KNeighbors):
    """The k nearest rows as voters, who may be fewer or more than k."""

    _parameters_doc: ClassVar[str] = """
    max_distance : float, optional
        Rows beyond this distance take no part in a prediction.
    """

    _: dataclasses.KW_ONLY
    max_distance: float | None = None

    def _check(self) -> list[Description]:
        check_distance(self.max_distance, "max_distance", self._negative)
        return super()._check()

    def _blocks(self, queries: Queries, width: Width, find_ties: bool = False) -> Iterator[Block]:
        check_distance(self.max_distance, "max_distance", self._negative)
        k, limit, policy = self._k(queries), self.max_distance, self._distance_policy()
        acting = None if policy.lowest_first else policy
        blocks = queries.nearest(k, limit, acting, self._labels, width)
        if acting or not find_ties:
            return blocks
        # Ties show in further searches, where an approximate index may find other voters.
        contested = np.empty(len(queries), np.bool_)
        for block in queries.nearest(k, limit, policy, self._labels):
            contested[block.where] = block.contested
        return (block._replace(contested=contested[block.where]) for block in blocks)


@dataclasses.dataclass(eq=False, repr=False)
class RadiusNeighbors(NeighborsBase):
    """The rows within a radius."""

    _parameters_doc: ClassVar[str] = """
    radius : float, default=1.0
        Rows at exactly this distance are neighbours too.
    """

    radius: float = 1.0

    def _check(self) -> list[Description]:
        check_distance(self.radius, "radius", self._negative)
        return super()._check()

    def _blocks(self, queries: Queries, width: Width, find_ties: bool = False) -> Iterator[Block]:
        return queries.within(self.radius, width)

    def _within(self, X: Any, radius: Any) -> RaggedNeighbors:
        queries = self._queries(X)
        return queries.index.search_radius(queries.table, self.radius if radius is None else radius)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius.

        Parameters
        ----------
        X : array_like, optional
            Queries. By default the training rows, each of which leaves itself out.
        radius : float or array_like of shape (queries,), optional
            By default the estimator's.
        return_distance : bool
        sort_results : bool
            Has no effect, as neighbours are always in order of distance and then of row.

        Returns
        -------
        distances : ndarray of shape (queries,)
            An array for each query. Only if `return_distance`.
        indices : ndarray of shape (queries,)
            An array for each query.
        """
        found = self._within(X, radius)

        def split(values: Array) -> Array:
            spans = itertools.pairwise(found.offsets.tolist())
            return np.fromiter((values[start:stop] for start, stop in spans), object, len(found))

        indices = split(found.indices)
        return (split(found.distances), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return the result of `radius_neighbors` as a graph.

        Parameters
        ----------
        X, radius, sort_results
            As for `radius_neighbors`.
        mode : {"connectivity", "distance"}
            Whether an entry is 1 or the distance.

        Returns
        -------
        sparse matrix of shape (queries, training rows)
            In CSR format, with each row's entries in order of distance.
        """
        check_mode(mode)
        found = self._within(X, radius)
        return _graph(found.offsets, found.distances, found.indices, mode, self.n_samples_fit_)
