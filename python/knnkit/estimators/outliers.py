"""The local outlier factor of Breunig, Kriegel, Ng and Sander (2000)."""

import dataclasses
import numbers
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from .._arrays import Array, Flags, Floats, Ints
from .._description import Description
from .._messages import whole_number
from ..index import Neighbors
from ..ties import DistanceTies
from .base import NeighborsBase
from .docstrings import documented
from .mixins import KNeighborsMixin
from .neighborhood import no_labels

# As in scikit-learn, this is added to mean distances, to keep the density of repeated rows finite.
_LEAST_REACH = 1e-10
# In tiny units that would drown the distances, so it is at most this share of their median.
_LEAST_SHARE = 1e-6
# The score below which a row is an outlier by default, and one that only repeated rows can cause.
_AUTO_OFFSET, _IMPLAUSIBLE = -1.5, -1e7


def _needs_novelty(method: str, novelty: bool) -> Callable[..., Any]:
    """Return a decorator for a method that exists under only one value of ``novelty``."""

    def check(model: "LocalOutlierFactor") -> bool:
        if bool(model.novelty) != novelty:
            raise AttributeError(
                f"{method} is not available when novelty={not novelty}. Use novelty=True to judge "
                "new rows, and novelty=False with fit_predict to judge the training rows"
            )
        return True

    decorator: Callable[..., Any] = available_if(check)
    return decorator


@documented(
    """
    negative_outlier_factor_ : ndarray of float64, shape (rows,)
        Minus each training row's factor: about -1 for an ordinary row, and lower for an outlier.
    offset_ : float
        The score below which a row is an outlier.
    n_neighbors_ : int
        ``n_neighbors``, or fewer if there are too few rows.
    """,
    n_neighbors="""int, default=20
    The neighbours whose density a row's is compared with.""",
    contamination=""""auto" or float, default="auto"
    The share of the training rows that are outliers, up to 0.5. ``"auto"`` means those whose
    factor is above 1.5.""",
    novelty="""bool, default=False
    Whether to judge new rows, with `predict`, instead of the training rows, with `fit_predict`.""",
)
@dataclasses.dataclass(eq=False, repr=False)
class LocalOutlierFactor(OutlierMixin, NeighborsBase, KNeighborsMixin):
    """Find the rows that lie in a sparser region than their neighbours do.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> knnkit.LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [50]]).tolist()
    [1, 1, 1, 1, -1]
    """

    n_neighbors: int = 20
    _: dataclasses.KW_ONLY
    contamination: float | str = "auto"
    novelty: bool = False
    distance_ties: str | DistanceTies = "first"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the training rows, and score each against the others.

        Parameters
        ----------
        X : array_like
            Anything that `Index` takes, or a square matrix of precomputed distances.
        y : array_like, optional
            Used only by a metric that learns from labels.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.LocalOutlierFactor(2).fit([[0], [1], [2], [3], [50]])
        >>> model.negative_outlier_factor_.round(1).tolist()
        [-1.0, -1.0, -1.0, -1.0, -31.7]
        """
        share, wanted = self.contamination, whole_number(self.n_neighbors, "n_neighbors")
        if share != "auto" and not (isinstance(share, numbers.Real) and 0 < float(share) <= 0.5):
            raise ValueError(f"contamination must be 'auto' or in (0, 0.5], not {share!r}")
        neighborhood, fitted = self._index_rows(X, y)
        neighborhood.refuse_negative("a density")
        rows = len(neighborhood.index)
        if wanted > rows:
            warnings.warn(
                f"n_neighbors is {wanted}, but there are only {rows} rows; n_neighbors will be set "
                "to (n_samples - 1)",
                UserWarning,
                stacklevel=2,
            )
        k = max(min(wanted, rows - 1), 1)
        policy = neighborhood.find(DistanceTies, "distance_ties", self.distance_ties)
        found = neighborhood.queries(None).search(k, policy, no_labels)

        k_distances = found.distances.max(axis=1, where=_counted(found), initial=0)
        usual = np.median(k_distances[k_distances > 0]) if k_distances.any() else 1
        least_reach = min(_LEAST_REACH, _LEAST_SHARE * float(usual))
        densities = _densities(found, k_distances, least_reach)
        scores = _scores(found, densities, densities)
        offset = _AUTO_OFFSET
        if share != "auto":
            offset = np.percentile(np.nan_to_num(scores), 100 * float(share))
        if not self.novelty and (np.isfinite(scores) & (scores < _IMPLAUSIBLE)).any():
            warnings.warn(
                "Duplicate values are leading to incorrect results. Increase the number of "
                "neighbors for more accurate results.",
                UserWarning,
                stacklevel=2,
            )
        self._adopt(
            X,
            neighborhood,
            **fitted,
            n_neighbors_=k,
            negative_outlier_factor_=scores,
            offset_=offset,
            _k_distances=k_distances,
            _least_reach=least_reach,
            _densities=densities,
        )
        return self

    def _check(self) -> list[Description]:
        return [self._distance_policy()]

    @_needs_novelty("fit_predict", False)
    def fit_predict(self, X: Any, y: Any = None) -> Ints:
        """Fit, and return -1 for each training row that is an outlier and 1 for the others.

        Parameters
        ----------
        X, y
            As for `fit`.

        Examples
        --------
        >>> import knnkit
        >>> knnkit.LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [50]]).tolist()
        [1, 1, 1, 1, -1]
        """
        return self.fit(X)._predict()

    @_needs_novelty("predict", True)
    def predict(self, X: Any = None) -> Ints:
        """Return -1 for each outlier, and 1 for the others. It needs ``novelty=True``.

        Parameters
        ----------
        X : array_like, optional
            New rows. By default the training rows, each of which leaves itself out.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.LocalOutlierFactor(2, novelty=True).fit([[0], [1], [2], [3]])
        >>> model.predict([[1.5], [50]])
        array([ 1, -1])
        """
        return self._predict(X)

    def _predict(self, X: object = None) -> Ints:
        self._fitted()
        scores = self.negative_outlier_factor_ if X is None else self.score_samples(X)
        return np.where(scores < self.offset_, -1, 1)

    @_needs_novelty("decision_function", True)
    def decision_function(self, X: Any) -> Floats:
        """Return `score_samples` less `offset_`, which is negative for an outlier.

        Parameters
        ----------
        X : array_like
            New rows.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.LocalOutlierFactor(2, novelty=True).fit([[0], [1], [2], [3]])
        >>> model.decision_function([[1.5], [50]]).round(1).tolist()
        [0.8, -30.2]
        """
        return np.asarray(self.score_samples(X) - self.offset_)

    @_needs_novelty("score_samples", True)
    def score_samples(self, X: Any) -> Floats:
        """Return minus each row's outlier factor. It needs ``novelty=True``.

        Parameters
        ----------
        X : array_like
            New rows.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.LocalOutlierFactor(2, novelty=True).fit([[0], [1], [2], [3]])
        >>> model.score_samples([[1.5], [50]]).round(1)
        array([ -0.7, -31.7])
        """
        found = self._queries(X).search(self.n_neighbors_, self._distance_policy(), no_labels)
        densities = _densities(found, self._k_distances, self._least_reach)
        return _scores(found, densities, self._densities)


def _counted(found: Neighbors) -> Flags | bool:
    """Tell which neighbours count: those that are not infinitely far away."""
    return bool(found.distances[:, -1].max() < np.inf) or found.distances < np.inf


def _mean(found: Neighbors, values: Array, empty: float) -> Floats:
    """Average a value per neighbour over those that count, and give `empty` if none does."""
    counted = _counted(found)
    counts = values.shape[1] if counted is True else np.sum(counted, axis=1)
    means = np.full(len(values), empty)
    np.divide(values.sum(axis=1, where=counted), counts, out=means, where=counts > 0)
    return means


def _densities(found: Neighbors, k_distances: Floats, least_reach: float) -> Floats:
    """Return the local reachability density of each query."""
    reaches = k_distances.take(found.indices)
    np.maximum(reaches, found.distances, out=reaches)
    return 1 / (_mean(found, reaches, np.inf) + least_reach)


def _scores(found: Neighbors, densities: Floats, training: Floats) -> Floats:
    """Return minus the ratio of the neighbours' density to the query's own."""
    with np.errstate(divide="ignore"):
        return -_mean(found, training.take(found.indices), 1.0) / densities
