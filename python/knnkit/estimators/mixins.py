"""The methods that search: for the k nearest rows, and for the rows within a radius."""

import itertools
import numbers
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import get_config

from .._arrays import Array, Floats, Ints
from .._messages import unknown, whole_number
from ..index import RaggedNeighbors
from ..ties import DistanceTies
from .base import Estimator
from .neighborhood import Reach

MODES = ("connectivity", "distance")


def check_mode(mode: object) -> None:
    """Refuse what is not a kind of graph."""
    if mode not in MODES:
        raise ValueError(f"Unsupported mode: {unknown('mode', mode, MODES)}")


def check_distance(value: object, name: str, allow_negative: bool) -> None:
    """Refuse what is neither None nor a distance."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not float(value) >= (-np.inf if allow_negative else 0):
        raise ValueError(f"{name} must be 0 or more, not {value}")


def per_query(found: RaggedNeighbors, values: Array) -> Array:
    """Split a result's distances or indices into an array of objects, with one for each query."""
    spans = itertools.pairwise(found.offsets.tolist())
    return np.fromiter((values[start:stop] for start, stop in spans), object, len(found))


def _graph(offsets: Ints, distances: Floats, indices: Ints, mode: str, columns: int) -> Any:
    arrays = get_config().get("sparse_interface") == "sparray"
    kind = scipy.sparse.csr_array if arrays else scipy.sparse.csr_matrix
    data = distances if mode == "distance" else np.ones(len(indices))
    return kind((data, indices, offsets), shape=(len(offsets) - 1, columns))


class KNeighborsMixin(Estimator):
    """The k nearest rows."""

    n_neighbors: int
    distance_ties: str | DistanceTies

    def _distance_policy(self) -> DistanceTies:
        return self._neighborhood.find(DistanceTies, "distance_ties", self.distance_ties)

    def _nearest(self, max_distance: float | None = None) -> Reach:
        """Check the parameters that say which rows are neighbours."""
        if self.n_neighbors is not None:  # scikit-learn lets each call give it instead
            whole_number(self.n_neighbors, "n_neighbors")
        check_distance(max_distance, "max_distance", self._neighborhood.can_be_negative)
        return Reach(self.n_neighbors, max_distance, self._distance_policy())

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
            Whether to return the distances too.

        Returns
        -------
        distances : ndarray of float64, shape (queries, n_neighbors)
            Only if `return_distance`.
        indices : ndarray of int64, shape (queries, n_neighbors)
            In order of distance and then of row. ``distance_ties`` chooses who takes the last
            places, and if it keeps more rows than there are places, the lowest do.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
        >>> model.kneighbors([[4]])
        (array([[1., 3.]]), array([[2, 1]]))
        """
        queries = self._queries(X)
        k = whole_number(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        distances, indices = queries.search(k, self._distance_policy(), self._labels)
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

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
        >>> model.kneighbors_graph([[4]], mode="distance").toarray()
        array([[0., 3., 1.]])
        """
        check_mode(mode)
        distances, indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, indices.size + 1, indices.shape[1])
        return _graph(offsets, distances.ravel(), indices.ravel(), mode, self.n_samples_fit_)


class RadiusNeighborsMixin(Estimator):
    """The rows within a radius."""

    radius: float

    def _within(self) -> Reach:
        """Check the parameter that says which rows are neighbours."""
        check_distance(self.radius, "radius", self._neighborhood.can_be_negative)
        return Reach(None, self.radius)

    def _search_radius(self, X: object, radius: Any) -> RaggedNeighbors:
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
            Whether to return the distances too.
        sort_results : bool
            Has no effect, as neighbours are always in order of distance and then of row.

        Returns
        -------
        distances : ndarray of shape (queries,)
            An array for each query. Only if `return_distance`.
        indices : ndarray of shape (queries,)
            An array for each query.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
        >>> model.radius_neighbors([[0], [4]], 1, return_distance=False).tolist()
        [array([0, 1]), array([2])]
        """
        found = self._search_radius(X, radius)
        indices = per_query(found, found.indices)
        return (per_query(found, found.distances), indices) if return_distance else indices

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
        X, radius
            As for `radius_neighbors`.
        mode : {"connectivity", "distance"}
            Whether an entry is 1 or the distance.
        sort_results : bool
            As for `radius_neighbors`.

        Returns
        -------
        sparse matrix of shape (queries, training rows)
            In CSR format, with each row's entries in order of distance.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
        >>> model.radius_neighbors_graph([[0], [4]], 1).toarray().tolist()
        [[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
        """
        check_mode(mode)
        found = self._search_radius(X, radius)
        return _graph(found.offsets, found.distances, found.indices, mode, self.n_samples_fit_)
