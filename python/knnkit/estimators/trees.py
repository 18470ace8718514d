"""scikit-learn's `KDTree` and `BallTree`."""

from typing import Any, ClassVar, Self, cast

import numpy as np
import sklearn.neighbors

from .._arrays import Array, Floats, Ints, read_only
from .._cached import cached_property
from .._messages import whole_number
from ..index import Index
from ..spatial.counting import cumulative_pairs, radii_of
from . import kernels, targets
from .metric import effective, is_precomputed
from .mixins import per_query
from .neighborhood import Neighborhood
from .queries import Queries
from .state import VERSION, check_version


class _Tree:
    """What both trees are: an `Index`, which chooses its own algorithm."""

    _sklearn_class: ClassVar[Any]

    def __init__(
        self,
        X: Any,
        leaf_size: int = 40,
        metric: Any = "minkowski",
        sample_weight: Any = None,
        **kwargs: Any,
    ) -> None:
        if is_precomputed(metric):
            raise ValueError("a tree needs rows; NearestNeighbors takes metric='precomputed'")
        self.leaf_size = whole_number(leaf_size, "leaf_size")
        self._metric = effective(metric, None if "p" in kwargs else 2, kwargs)
        self._neighborhood = Neighborhood.fit(X, *self._metric)
        rows = len(self._neighborhood.index)
        self._neighborhood.vote_weight = targets.row_weights(sample_weight, "sample_weight", rows)

    @classmethod
    def _of(cls, neighborhood: Neighborhood, leaf_size: int, metric: tuple[Any, Any]) -> Self:
        tree = cls.__new__(cls)
        tree._neighborhood, tree.leaf_size, tree._metric = neighborhood, leaf_size, metric
        return tree

    @property
    def _index(self) -> Index:
        return cast(Index, self._neighborhood.index)

    def _queries(self, X: object) -> Queries:
        return self._neighborhood.queries(self._neighborhood.read(X))

    @cached_property
    def _rows(self) -> Any:
        rows = self._index.rows(self._index.ids)
        is_numeric = isinstance(rows, np.ndarray) and rows.dtype.kind in "fiub"
        return read_only(rows.astype(np.float64, copy=False) if is_numeric else rows)

    @property
    def data(self) -> Any:
        """The rows, read-only. Numbers are float64."""
        return self._rows

    @property
    def sample_weight(self) -> Floats | None:
        """The rows' weights, if any were given."""
        return cast(Floats | None, read_only(self._neighborhood.vote_weight))

    @property
    def sum_weight(self) -> float:
        """The sum of the weights, or else the number of rows."""
        weights = self._neighborhood.vote_weight
        return float(len(self._index) if weights is None else weights.sum())

    def query(
        self,
        X: Any,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Find the nearest rows.

        Parameters
        ----------
        X : array_like
            Queries.
        k : int
            How many neighbours to find.
        return_distance : bool
            Whether to return the distances too.
        dualtree, breadth_first, sort_results : bool
            Have no effect. Neighbours are always in order of distance and then of row.

        Returns
        -------
        distances : ndarray of float64, shape (queries, k)
            Only if `return_distance`.
        indices : ndarray of int64, shape (queries, k)

        Examples
        --------
        >>> import knnkit
        >>> tree = knnkit.KDTree([[0], [1], [5]])
        >>> tree.query([[4]], k=2)
        (array([[1., 3.]]), array([[2, 1]]))
        """
        distances, indices = self._index.search(self._neighborhood.read(X), k)
        return (distances, indices) if return_distance else indices

    def query_radius(
        self,
        X: Any,
        r: Any,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Find the rows within a radius, the boundary included.

        Parameters
        ----------
        X : array_like
            Queries.
        r : float or array_like of shape (queries,)
            The radius.
        return_distance : bool
            Whether to return the distances too.
        count_only : bool
            Whether to return only the number of rows for each query.
        sort_results : bool
            Needs `return_distance`. Neighbours are in order of distance even without it.

        Returns
        -------
        indices : ndarray of shape (queries,)
            An array for each query, or its count.
        distances : ndarray of shape (queries,)
            An array for each query. Only if `return_distance`.

        Examples
        --------
        >>> import knnkit
        >>> tree = knnkit.KDTree([[0], [1], [5]])
        >>> tree.query_radius([[0], [4]], r=1).tolist()
        [array([0, 1]), array([2])]
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True")
        table = self._neighborhood.read(X)
        if count_only:
            return self._index.count_radius(table, r)
        found = self._index.search_radius(table, r)
        indices = per_query(found, found.indices)
        return (indices, per_query(found, found.distances)) if return_distance else indices

    def kernel_density(
        self,
        X: Any,
        h: float,
        kernel: str = "gaussian",
        atol: float = 0,
        rtol: float = 1e-8,
        breadth_first: bool = True,
        return_log: bool = False,
    ) -> Floats:
        """Estimate the density of the rows. Its integral is `sum_weight`.

        Parameters
        ----------
        X : array_like
            Queries.
        h : float
            The bandwidth.
        kernel : str
            As for `KernelDensity`.
        atol, rtol, breadth_first
            Have no effect, as the sums are exact up to rounding.
        return_log : bool
            Whether to return the logarithm.

        Returns
        -------
        ndarray of float64, shape (queries,)

        Examples
        --------
        >>> import knnkit
        >>> tree = knnkit.KDTree([[0], [1], [5]])
        >>> tree.kernel_density([[0]], h=2, kernel="tophat").round(3)
        array([0.5])
        """
        logs = kernels.log_density(self._neighborhood, self._queries(X), kernel, h)
        return logs if return_log else np.exp(logs)

    def two_point_correlation(self, X: Any, r: Any, dualtree: bool = False) -> Ints:
        """Count the pairs of a query and a row that are within each radius.

        Parameters
        ----------
        X : array_like
            Queries.
        r : float or array_like of shape (radii,)
            The radii.
        dualtree : bool
            Has no effect.

        Returns
        -------
        ndarray of int64, shape (radii,)

        Examples
        --------
        >>> import knnkit
        >>> tree = knnkit.KDTree([[0], [1], [5]])
        >>> tree.two_point_correlation([[0], [4]], r=[1, 9])
        array([3, 6])
        """
        return cumulative_pairs(self._index, self._neighborhood.read(X), radii_of(r))

    def get_arrays(self) -> tuple[Array, ...]:
        """Build scikit-learn's own tree of the rows, and return the arrays that describe it.

        Examples
        --------
        >>> import knnkit
        >>> data, order, nodes, bounds = knnkit.KDTree([[0], [1], [5]]).get_arrays()
        >>> len(nodes)
        1
        """
        metric, params = self._metric
        params = {name: value for name, value in params.items() if value is not None}
        return tuple(self._sklearn_class(self.data, self.leaf_size, metric, **params).get_arrays())

    def __getstate__(self) -> dict[str, Any]:
        attributes = vars(self) | {"_neighborhood": self._neighborhood.state()}
        attributes.pop("_rows", None)
        return {"version": VERSION, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(self, state)
        self.__dict__.update(state["attributes"])
        self._neighborhood = Neighborhood.from_state(state["attributes"]["_neighborhood"])


class KDTree(_Tree):
    """Rows that can be searched, with the interface of `sklearn.neighbors.KDTree`.

    It takes any metric, and searches by whichever exact algorithm suits the rows.

    Parameters
    ----------
    X : array_like
        Anything that `Index` takes.
    leaf_size : int
        Accepted as in scikit-learn, and not used in searches.
    metric : str, Metric, DistanceMetric or callable
        As for `Index`. The default is Euclidean.
    sample_weight : array_like of shape (rows,), optional
        How much each row counts in `kernel_density`.
    **kwargs
        The metric's parameters.

    Examples
    --------
    >>> import knnkit
    >>> knnkit.KDTree([[0, 0], [3, 4], [6, 8]]).query([[3, 0]], k=2)
    (array([[3., 4.]]), array([[0, 1]]))
    """

    _sklearn_class = sklearn.neighbors.KDTree
    valid_metrics = _sklearn_class.valid_metrics


class BallTree(_Tree):
    """Rows that can be searched, with the interface of `sklearn.neighbors.BallTree`.

    Parameters
    ----------
    X, leaf_size, metric, sample_weight, **kwargs
        As for `KDTree`, which gives the same answers.

    Examples
    --------
    >>> import knnkit
    >>> tree = knnkit.BallTree([[0, 0], [0, 0.1], [1, 1]], metric="haversine")
    >>> tree.query_radius([[0, 0.04]], r=0.1, count_only=True)
    array([2])
    """

    _sklearn_class = sklearn.neighbors.BallTree
    valid_metrics = _sklearn_class.valid_metrics
