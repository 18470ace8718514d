"""Regressors."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from .. import voting
from .._arrays import Array, Floats, Ints
from .._description import Description
from .._messages import unknown
from ..voting import Ballots
from . import targets
from .base import documented
from .neighborhoods import KVoters, RadiusNeighbors
from .queries import Block, Queries
from .supervised import Supervised

Statistic = Callable[[Ballots, Floats, Floats], Floats]


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _Regressor(RegressorMixin, Supervised):
    _parameters_doc: ClassVar[str] = """
    aggregate : {"mean", "median"}, default="mean"
        How the neighbours' targets are combined. Both take the weights into account.
    """

    aggregate: str = "mean"

    if TYPE_CHECKING:
        _y: Floats

    def _learn(self, y: Array) -> dict[str, Any]:
        return {"_y": targets.numbers(y)}

    def _check(self) -> list[Description]:
        self._aggregate()
        return super()._check()

    def _aggregate(self) -> Statistic:
        if not isinstance(self.aggregate, str) or self.aggregate not in voting.AGGREGATES:
            raise ValueError(unknown("aggregate", self.aggregate, voting.AGGREGATES))
        return voting.AGGREGATES[self.aggregate]

    def _labels(self, rows: Ints) -> Array:
        return self._y[rows]

    def _width(self, voters: int) -> int:
        return self._y.size // len(self._y)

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
        """
        queries, aggregate = self._queries(X), self._aggregate()
        values = np.empty((queries.count, *self._y.shape[1:]))
        spreads = np.empty(values.shape if return_std else 0)
        for (where, ballots, _), weights in self._votes(queries):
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

    def _outcomes(self, queries: Queries, block: Block, weights: Floats) -> list[dict[str, Any]]:
        values = self._aggregate()(block.ballots, weights, self._y).tolist()
        spreads = voting.spread(block.ballots, weights, self._y).tolist()
        return [{"prediction": y, "std": std} for y, std in zip(values, spreads, strict=True)]


@documented
@dataclasses.dataclass(eq=False, repr=False)
class KNeighborsRegressor(_Regressor, KVoters):
    """Predict the average target of the k nearest training rows.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.KNeighborsRegressor(2).fit([[0, 0], [2, 0], [0, 2]], [10, 20, 25])
    >>> model.predict([[0.4, 0.3]]).tolist()
    [15.0]
    """


@documented
@dataclasses.dataclass(eq=False, repr=False)
class RadiusNeighborsRegressor(_Regressor, RadiusNeighbors):
    """Predict the average target of the training rows within a radius.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.RadiusNeighborsRegressor(1.5).fit([[0], [1], [5]], [10, 20, 90])
    >>> model.predict([[0.2]]).tolist()
    [15.0]
    """
