"""What classifiers and regressors share: targets, weights and explanations."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from .. import voting
from .._arrays import Array, Floats, Ints
from .._description import Description
from ..weightings import Weighting
from . import targets
from .base import NeighborsBase
from .explanation import Explanation, QueryExplanation
from .queries import Block, Queries, Width


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Supervised(MultiOutputMixin, NeighborsBase):
    """Rows with targets, whose neighbours vote."""

    _parameters_doc: ClassVar[str] = """
    weights : str, Weighting or callable, default="uniform"
        ``"uniform"``; ``"distance"``, where exact matches take all the weight; ``"gaussian"``; a
        plugin; or a function from a table of distances to weights.
    weight_params : dict, optional
        ``epsilon`` for ``"distance"``, which gives ``1 / (distance + epsilon)``, or ``sigma`` for
        ``"gaussian"``, by default the distance of the query's furthest neighbour.
    """

    weights: str | Weighting | Callable[..., Any] | None = "uniform"
    weight_params: Mapping[str, Any] | None = None

    if TYPE_CHECKING:  # from the kind of neighbourhood, and from the kind of target

        def _blocks(
            self, queries: Queries, width: Width, find_ties: bool = False
        ) -> Iterator[Block]: ...
        def _width(self, voters: int) -> int: ...
        def _learn(self, y: Array) -> dict[str, Any]: ...
        def _labels(self, rows: Ints) -> Array: ...
        def _outcomes(
            self, queries: Queries, block: Block, weights: Floats
        ) -> list[dict[str, Any]]: ...

    def fit(self, X: Any, y: Any) -> Self:
        """Index the training rows, and keep a copy of their targets.

        Parameters
        ----------
        X : array_like
            Anything that `Index` takes, or a square matrix of precomputed distances.
        y : array_like of shape (rows,) or (rows, outputs)
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        fitted = self._build(X)
        self._fit(fitted | self._learn(targets.read(y, fitted["n_samples_fit_"])))
        return self

    def _check(self) -> list[Description]:
        return [*super()._check(), self._weighting()]

    def _weighting(self) -> Weighting:
        weights, params = self.weights, self.weight_params
        if callable(weights):
            weights = Weighting(getattr(weights, "__name__", type(weights).__name__), weights)
        weighting = self._find(Weighting, "weights", "uniform" if weights is None else weights)
        if params is not None and not isinstance(params, Mapping):
            raise TypeError(f"weight_params must be a dict, not {type(params).__name__}")
        weighting.check(params or {})
        if self._negative and not weighting.allow_negative:
            raise ValueError(
                f"{weighting.label} needs distances of 0 or more, and {self._takes['label']} can "
                "be negative; use weights='uniform', or another metric"
            )
        return weighting

    def _votes(self, queries: Queries, find_ties: bool = False) -> Iterator[tuple[Block, Floats]]:
        """Yield neighbours and their weights."""
        weighting, params = self._weighting(), self.weight_params or {}
        for block in self._blocks(queries, self._width, find_ties):
            yield block, voting.weigh(block.ballots, weighting, params)

    def explain(self, X: Any) -> Explanation:
        """Show how each prediction comes about.

        Parameters
        ----------
        X : array_like or None
            As for `predict`.

        Returns
        -------
        Explanation
            For each query, its neighbours with their distances, labels and weights, the totals,
            and the tie rules that acted. A query with no decision is explained, not refused.
        """
        queries, found = self._queries(X), {}
        policy = getattr(self, "distance_ties", None)
        for block, weights in self._votes(queries, find_ties=True):
            ballots, contested = block.ballots, np.broadcast_to(block.contested, len(block.where))
            labels = self._labels(ballots.indices)
            outcomes = self._outcomes(queries, block, weights)
            for at, (start, count) in enumerate(zip(ballots.starts, ballots.counts, strict=True)):
                own, query = slice(start, start + count), int(block.where[at])
                found[query] = QueryExplanation(
                    query,
                    ballots.indices[own],
                    ballots.distances[own],
                    labels[own],
                    weights[own],
                    distance_tie=getattr(policy, "name", policy) if contested[at] else None,
                    **outcomes[at],
                )
        return Explanation(tuple(found[query] for query in range(len(queries))))
