"""Estimators that take no targets."""

import dataclasses
from typing import Any, Self

import sklearn.neighbors
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from .._description import Description
from .._messages import whole_number
from ..ties import DistanceTies
from .base import NeighborsBase
from .docstrings import documented
from .mixins import KNeighborsMixin, RadiusNeighborsMixin, check_mode


class _Unsupervised(NeighborsBase):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the training rows.

        Parameters
        ----------
        X : array_like
            Anything that `Index` takes, or a square matrix of precomputed distances.
        y : array_like, optional
            Used only by a metric that learns from labels.

        Examples
        --------
        >>> import knnkit
        >>> knnkit.NearestNeighbors().fit([[0], [1], [5]]).n_samples_fit_
        3
        """
        neighborhood, fitted = self._index_rows(X, y)
        self._adopt(X, neighborhood, **fitted)
        return self


@documented()
@dataclasses.dataclass(eq=False, repr=False)
class NearestNeighbors(_Unsupervised, KNeighborsMixin, RadiusNeighborsMixin):
    """Search for neighbours, with scikit-learn's interface.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.NearestNeighbors(n_neighbors=1).fit([[0], [1], [5]])
    >>> model.kneighbors(return_distance=False).tolist()
    [[1], [0], [1]]
    """

    n_neighbors: int = 5
    radius: float = 1.0
    _: dataclasses.KW_ONLY
    distance_ties: str | DistanceTies = "first"

    def _check(self) -> list[Description]:
        self._nearest()
        self._within()
        return [self._distance_policy()]


# imbalanced-learn's NeighbourhoodCleaningRule asks whether it is scikit-learn's class.
sklearn.neighbors.NearestNeighbors.register(NearestNeighbors)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Unsupervised):
    mode: str = "distance"

    @property
    def _n_features_out(self) -> int:
        return len(self.index_)


@documented()
@dataclasses.dataclass(eq=False, repr=False)
class KNeighborsTransformer(_Transformer, KNeighborsMixin):
    """Turn rows into a graph of their k nearest training rows.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> graph = knnkit.KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]])
    >>> graph.toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    """

    n_neighbors: int = 5
    _: dataclasses.KW_ONLY
    distance_ties: str | DistanceTies = "first"

    def _check(self) -> list[Description]:
        check_mode(self.mode)
        self._nearest()
        return [self._distance_policy()]

    def transform(self, X: Any) -> Any:
        """Return `kneighbors_graph`.

        A graph of distances has one neighbour more, since a training row is its own nearest.

        Parameters
        ----------
        X : array_like
            Queries.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KNeighborsTransformer(n_neighbors=1).fit([[0], [1], [5]])
        >>> model.transform([[4]]).toarray()
        array([[0., 3., 1.]])
        """
        k = whole_number(self.n_neighbors, "n_neighbors") + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)


@documented()
@dataclasses.dataclass(eq=False, repr=False)
class RadiusNeighborsTransformer(_Transformer, RadiusNeighborsMixin):
    """Turn rows into a graph of the training rows within a radius.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.RadiusNeighborsTransformer(radius=1, mode="connectivity")
    >>> model.fit_transform([[0], [1], [5]]).toarray().tolist()
    [[1.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """

    radius: float = 1.0

    def _check(self) -> list[Description]:
        check_mode(self.mode)
        self._within()
        return []

    def transform(self, X: Any) -> Any:
        """Return `radius_neighbors_graph`.

        Parameters
        ----------
        X : array_like
            Queries.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.RadiusNeighborsTransformer(radius=2).fit([[0], [1], [5]])
        >>> model.transform([[4]]).toarray()
        array([[0., 0., 1.]])
        """
        return self.radius_neighbors_graph(X, mode=self.mode)
