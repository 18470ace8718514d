"""Estimators that take no targets."""

import dataclasses
from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from .._description import Description
from .._messages import whole_number
from .base import NeighborsBase, documented
from .neighborhoods import KNeighbors, RadiusNeighbors, check_mode


class _Unsupervised(NeighborsBase):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the training rows.

        Parameters
        ----------
        X : array_like
            Anything that `Index` takes, or a square matrix of precomputed distances.
        y : None
            Ignored.
        """
        self._fit(self._build(X))
        return self


@documented
@dataclasses.dataclass(eq=False, repr=False)
class NearestNeighbors(RadiusNeighbors, KNeighbors, _Unsupervised):
    """Search for neighbours, with scikit-learn's interface.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.NearestNeighbors(n_neighbors=1).fit([[0], [1], [5]])
    >>> model.kneighbors(return_distance=False).tolist()
    [[1], [0], [1]]
    """


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Unsupervised):
    _parameters_doc: ClassVar[str] = """
    mode : {"distance", "connectivity"}, default="distance"
        Whether an entry of the graph is the distance or 1.
    """

    mode: str = "distance"

    def _check(self) -> list[Description]:
        check_mode(self.mode)
        return super()._check()

    @property
    def _n_features_out(self) -> int:
        return len(self.index_)


@documented
@dataclasses.dataclass(eq=False, repr=False)
class KNeighborsTransformer(KNeighbors, _Transformer):
    """Turn rows into a graph of their k nearest training rows.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> graph = knnkit.KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]])
    >>> graph.toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    """

    def transform(self, X: Any) -> Any:
        """Return `kneighbors_graph`.

        A graph of distances has one neighbour more, since a training row is its own nearest.

        Parameters
        ----------
        X : array_like
        """
        k = whole_number(self.n_neighbors, "n_neighbors") + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)


@documented
@dataclasses.dataclass(eq=False, repr=False)
class RadiusNeighborsTransformer(RadiusNeighbors, _Transformer):
    """Turn rows into a graph of the training rows within a radius.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.RadiusNeighborsTransformer(radius=1, mode="connectivity")
    >>> model.fit_transform([[0], [1], [5]]).toarray().tolist()
    [[1.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """

    def transform(self, X: Any) -> Any:
        """Return `radius_neighbors_graph`.

        Parameters
        ----------
        X : array_like
        """
        return self.radius_neighbors_graph(X, mode=self.mode)
