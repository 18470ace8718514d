"""Regressors."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from .. import voting
from .._arrays import Array, Ints
from .._description import Description
from .._input import dense
from .._messages import unknown
from ..ties import DistanceTies
from . import targets
from .docstrings import documented
from .mixins import KNeighborsMixin, RadiusNeighborsMixin
from .neighborhood import Reach, Votes
from .queries import Queries
from .supervised import Supervised


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _Regressor(RegressorMixin, Supervised):
    aggregate: str = "mean"

    def _learn(self, y: object) -> dict[str, Any]:
        return {"_y": targets.numbers(y)}

    def _check(self) -> list[Description]:
        self._aggregate()
        return super()._check()

    def _aggregate(self) -> voting.Statistic:
        if not isinstance(self.aggregate, str) or self.aggregate not in voting.AGGREGATES:
            raise ValueError(unknown("aggregate", self.aggregate, voting.AGGREGATES))
        return voting.AGGREGATES[self.aggregate]

    def _labels(self, rows: Ints) -> Array:
        return np.reshape(dense(self._y[rows.ravel()]), rows.shape + self._y.shape[1:])

    def _width(self, voters: int) -> int:
        return math.prod(self._y.shape[1:])

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict targets. A query with no neighbour, or no weight, gets NaN and a warning.

        Parameters
        ----------
        X : array_like or None
            Queries. None predicts each training row from the others: leave-one-out.
        return_std : bool
            Whether to return the spread too.

        Returns
        -------
        y : ndarray of float64, shape (queries,) or (queries, outputs)
        std : ndarray of the same shape
            The weighted standard deviation of the neighbours' targets. Only if `return_std`.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90])
        >>> model.predict([[0]], return_std=True)
        (array([15.]), array([5.]))
        """
        queries, aggregate = self._queries(X), self._aggregate()
        values = np.empty((queries.count, *self._y.shape[1:]))
        spreads = np.empty(values.shape if return_std else 0)
        for where, ballots, weights, _ in self._votes(queries):
            values[where] = aggregate(ballots, weights, self._y)
            if return_std:
                spreads[where] = voting.spread(ballots, weights, self._y)
        if np.count_nonzero(missing := np.isnan(values)):
            empty = queries.numbered(np.unique(missing.nonzero()[0]))
            warnings.warn(
                "One or more samples have no neighbors within specified radius, or only zero "
                f"weights; predicting NaN for {len(empty)} of them, first in row {empty[0]}",
                UserWarning,
                stacklevel=2,
            )
        return (values, spreads) if return_std else values

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R², as the mean over the outputs.

        Parameters
        ----------
        X : array_like or None
            As for `predict`.
        y : array_like
            The true targets.
        sample_weight : array_like of shape (queries,), optional
            How much each query counts.

        Examples
        --------
        >>> import knnkit
        >>> knnkit.KNeighborsRegressor(1).fit([[0], [9]], [1, 3]).score([[0], [9]], [0, 4])
        0.75
        """
        predicted = self.predict(X)
        truth = targets.numbers(targets.read(y, len(predicted)))
        truth, predicted = (each.reshape(len(each), -1) for each in (truth, predicted))
        if truth.shape == predicted.shape:  # else scikit-learn says what is wrong
            # Scaling by a power of two is exact, and keeps the squares within range.
            exponents = np.frexp(abs(truth).max(axis=0))[1]
            truth, predicted = np.ldexp(truth, -exponents), np.ldexp(predicted, -exponents)
        return float(r2_score(truth, predicted, sample_weight=sample_weight))

    def _outcomes(self, queries: Queries, votes: Votes) -> list[dict[str, Any]]:
        values = self._aggregate()(votes.ballots, votes.weights, self._y).tolist()
        spreads = voting.spread(votes.ballots, votes.weights, self._y).tolist()
        return [{"prediction": y, "std": std} for y, std in zip(values, spreads, strict=True)]


@documented()
@dataclasses.dataclass(eq=False, repr=False)
class KNeighborsRegressor(_Regressor, KNeighborsMixin):
    """Predict the average target of the k nearest training rows.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.KNeighborsRegressor(2).fit([[0, 0], [2, 0], [0, 2]], [10, 20, 25])
    >>> model.predict([[0.4, 0.3]]).tolist()
    [15.0]
    """

    n_neighbors: int = 5
    _: dataclasses.KW_ONLY
    distance_ties: str | DistanceTies = "first"
    max_distance: float | None = None

    def _reach(self) -> Reach:
        return self._nearest(self.max_distance)


@documented()
@dataclasses.dataclass(eq=False, repr=False)
class RadiusNeighborsRegressor(_Regressor, RadiusNeighborsMixin):
    """Predict the average target of the training rows within a radius.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.RadiusNeighborsRegressor(1.5).fit([[0], [1], [5]], [10, 20, 90])
    >>> model.predict([[0.2]]).tolist()
    [15.0]
    """

    radius: float = 1.0

    def _reach(self) -> Reach:
        return self._within()
