"""What classifiers and regressors share: fitting, voting and explaining."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from .._description import Description
from ..weightings import Weighting
from . import targets
from .base import NeighborsBase
from .explanation import Explanation, QueryExplanation, index_labels
from .neighborhood import Reach, Votes
from .queries import Queries
from .shares import Shares


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Supervised(MultiOutputMixin, NeighborsBase, abc.ABC):
    """Rows with targets, whose neighbours vote."""

    weights: str | Weighting | Callable[..., Any] | None = "uniform"
    weight_params: Mapping[str, Any] | None = None

    @abc.abstractmethod
    def _learn(self, y: object) -> dict[str, Any]:
        """Return the fitted attributes that hold the targets."""

    @abc.abstractmethod
    def _width(self, voters: int) -> int:
        """Return the values that a vote keeps for a query with up to so many neighbours."""

    @abc.abstractmethod
    def _outcomes(self, queries: Queries, votes: Votes) -> list[dict[str, Any]]:
        """Return for each query the fields of its explanation that depend on the task."""

    @abc.abstractmethod
    def _reach(self) -> Reach:
        """Check the parameters that say which rows vote."""

    def fit(self, X: Any, y: Any, vote_weight: Any = None) -> Self:
        """Index the training rows, and keep a copy of their targets.

        Parameters
        ----------
        X : array_like
            Anything that `Index` takes, or a square matrix of precomputed distances.
        y : array_like or sparse matrix of shape (rows,) or (rows, outputs)
            The targets.
        vote_weight : array_like of shape (rows,), optional
            Multiplies each row's vote. It does not change who the neighbours are.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KNeighborsRegressor(2).fit([[0], [1]], [10, 20], vote_weight=[3, 1])
        >>> model.predict([[0]])
        array([12.5])
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        neighborhood, fitted = self._index_rows(X, y)
        rows = len(neighborhood.index)
        learned = self._learn(targets.read(y, rows, keep_sparse=True))
        neighborhood.vote_weight = targets.row_weights(vote_weight, "vote_weight", rows)
        neighborhood.keys = index_labels(X)
        self._adopt(X, neighborhood, **fitted, **learned)
        return self

    def _check(self) -> list[Description]:
        weighting = self._neighborhood.weights(self.weights, self.weight_params).weighting
        ties = self._reach().ties
        return [weighting] if ties is None else [weighting, ties]

    def _votes(self, queries: Queries, find_ties: bool = False) -> Iterator[Votes]:
        """Search, and yield the queries' weighted neighbours in blocks."""
        neighborhood, reach = self._neighborhood, self._reach()
        if reach.k is None and (reach.ties is not None or reach.radius is None):
            name = "radius" if reach.ties is None else "n_neighbors"
            raise TypeError(f"{name} must be a number to predict, not None")
        weights = neighborhood.weights(self.weights, self.weight_params)
        return neighborhood.votes(queries, reach, weights, self._labels, self._width, find_ties)

    def explain(self, X: Any) -> Explanation:
        """Show how each prediction comes about.

        Parameters
        ----------
        X : array_like or None
            As for `predict`.

        Returns
        -------
        Explanation
            For each query, its neighbours with their distances, labels and weights, each column's
            share of those distances, the totals, and the tie rules that acted. A query with no
            decision is explained, not refused.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90])
        >>> model.explain([[4]])[0].labels
        array([90., 20.])
        """
        queries, found = self._queries(X), {}
        neighborhood, query_keys, shares = self._neighborhood, index_labels(X), Shares.of(queries)
        query_keys = neighborhood.keys if X is None else query_keys
        if query_keys is not None:
            query_keys = targets.objects(np.asarray(query_keys))
        policy = getattr(self, "distance_ties", None)
        for votes in self._votes(queries, find_ties=True):
            where, ballots, weights, contested = votes
            contested = np.broadcast_to(contested, len(where))
            labels = self._labels(ballots.indices)
            keys = None
            if neighborhood.keys is not None:
                keys = np.asarray(neighborhood.keys[ballots.indices])
            outcomes = self._outcomes(queries, votes)
            for at, (start, count) in enumerate(zip(ballots.starts, ballots.counts, strict=True)):
                span, query = slice(start, start + count), int(where[at])
                found[query] = QueryExplanation(
                    query,
                    ballots.indices[span],
                    ballots.distances[span],
                    labels[span],
                    weights[span],
                    distance_tie=getattr(policy, "name", policy) if contested[at] else None,
                    key=None if query_keys is None else query_keys[query],
                    keys=None if keys is None else keys[span],
                    columns=neighborhood.names,
                    _shares=shares,
                    **outcomes[at],
                )
        return Explanation(tuple(found[query] for query in range(len(queries))))
