"""What joins a `Neighborhood` to scikit-learn's conventions.

The estimators are dataclasses, so each parameter is declared once. scikit-learn's validation takes
longer than a small search. It is called only once something is known to be amiss, for the warnings
and errors that its users expect.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .._arrays import Array, Ints
from .._description import Description
from .._input import PackedBits, Schema, Sequences, Table
from .._messages import whole_number
from ..index import Index, Precomputed, fitted
from .metric import chosen, effective, is_precomputed
from .neighborhood import Neighborhood, no_labels
from .queries import Queries
from .state import Versioned


class Estimator(Versioned):
    """An estimator that has a `Neighborhood` once it is fitted."""

    metric: Any
    metric_params: Mapping[str, Any] | None
    n_jobs: int | None
    _neighborhood: Neighborhood

    def _adopt(self, X: object, neighborhood: Neighborhood, **fitted: Any) -> None:
        """Set the fitted attributes. If the parameters do not suit the rows, it sets none."""
        before, names = vars(self).copy(), _feature_names(X, neighborhood.names)
        self.__dict__.update(
            fitted,
            _neighborhood=neighborhood,
            index_=neighborhood.index,
            center_=neighborhood.center,
            scale_=neighborhood.spread,
            n_samples_fit_=len(neighborhood.index),
            n_features_in_=neighborhood.dim,
            feature_names_in_=names,
        )
        try:
            neighborhood.plugins = {(found.kind, found.name): found for found in self._check()}
        except Exception:
            self.__dict__ = before
            raise
        if names is None:
            del self.feature_names_in_

    def _check(self) -> list[Description]:
        """Check the parameters that queries read, and return the descriptions that they name."""
        return []

    def _labels(self, rows: Ints) -> Array:
        """Return the targets of some training rows, or None for each if there are no targets."""
        return no_labels(rows)

    def _read(self, X: object) -> Table:
        """Read rows, which must have the training rows' columns."""
        neighborhood = self._fitted()
        table = neighborhood.read(X)
        if table.names != neighborhood.names or table.shape[1] != neighborhood.dim:
            self._check_columns(X, table)
        return table

    def _queries(self, X: object) -> Queries:
        """Read rows to search for; None stands for the training rows."""
        if isinstance(X, Queries):
            return X
        return self._fitted().queries(None if X is None else self._read(X))

    def _fitted(self) -> Neighborhood:
        if "_neighborhood" not in vars(self):
            check_is_fitted(self)
        index = self._neighborhood.index
        if index.n_jobs != self.n_jobs:
            index.n_jobs = self.n_jobs
        return self._neighborhood

    def _check_columns(self, X: object, table: Table) -> None:
        neighborhood = self._neighborhood
        is_special = table.from_strings or isinstance(table.values, PackedBits | Sequences)
        if neighborhood.center is None and is_special:
            return  # the index's own error is clearer for these
        if isinstance(neighborhood.index, Precomputed):  # bad values come first, as in scikit-learn
            Schema.of(table, neighborhood.accepts).rows(table)
        try:
            validate_data(self, X, reset=False, skip_check_array=True)
        except ValueError as error:
            pairs = zip(table.names or (), neighborhood.names or (), strict=False)
            moved = [f"{name!r} is where {other!r} was" for name, other in pairs if name != other]
            raise ValueError(f"{error}{'; '.join(moved[:5])}") from None

    def __sklearn_is_fitted__(self) -> bool:
        return "_neighborhood" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = True
        inputs.pairwise = inputs.positive_only = is_precomputed(self.metric)
        choice = chosen(self.metric, self.metric_params)
        inputs.allow_nan = choice is not None and choice.accepts.nan
        return tags


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class NeighborsBase(Estimator):
    """An estimator with the parameters that scikit-learn's neighbour searches have in common."""

    algorithm: str = "auto"
    leaf_size: int = 30
    metric: Any = "minkowski"
    p: float | None = 2
    metric_params: Mapping[str, Any] | None = None
    n_jobs: int | None = None
    scale: str | None = None
    recall: float | None = None
    random_state: Any = 0

    def _index_rows(self, X: object, y: object) -> tuple[Neighborhood, dict[str, Any]]:
        """Return the neighbourhood of X, and the fitted attributes that describe its metric."""
        whole_number(self.leaf_size, "leaf_size")
        metric, params = effective(self.metric, self.p, self.metric_params)
        neighborhood = Neighborhood.fit(
            _held_rows(X),
            metric,
            params,
            y=y,
            scale=self.scale,
            algorithm=self.algorithm,
            n_jobs=self.n_jobs,
            recall=self.recall,
            random_state=self.random_state,
        )
        return neighborhood, {"effective_metric_": metric, "effective_metric_params_": params}


def _held_rows(X: Any) -> Any:
    """Return the rows of a fitted estimator, a KDTree or a BallTree, and any other X as it is."""
    if not isinstance(X, Estimator):
        # Ask the class, since a pandas frame has an attribute for each column.
        return np.asarray(X.data) if hasattr(type(X), "query_radius") else X
    stored = X._queries(None).with_themselves().table
    if X.center_ is not None:
        raise ValueError(f"X is a {type(X).__name__} that holds only scaled rows; pass the rows")
    if stored and isinstance(X.index_, Index):
        return fitted(X.index_)[0].redeclared(stored)
    return stored


def _feature_names(X: Any, names: tuple[str, ...] | None) -> Any:
    """Return a frame's column names, if they are all strings."""
    if names is None:
        return None
    # Only pandas has names that are not strings.
    if not hasattr(X, "iloc") or tuple(np.asarray(X.columns, object)) == names:
        return np.array(names, object)
    validate_data(probe := BaseEstimator(), X, skip_check_array=True)
    return getattr(probe, "feature_names_in_", None)
