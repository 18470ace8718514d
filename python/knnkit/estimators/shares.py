"""Each column's share of a distance, under the metrics that add up a term for each column."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import plugins
from .._arrays import Floats, Ints
from .._input import Rows, Schema, dense
from ..index import Index, fitted
from ..metrics import FittedMetric, routes
from .queries import Queries

# Gets a query, rows and the metric's parameters, and returns a term for each row and column. The
# terms need only be in the right proportion within a row.
Terms = Callable[[Floats, Floats, Mapping[str, Any]], Floats]


def _weighted(terms: Floats, weights: Any) -> Floats:
    return terms if weights is None else np.where(np.asarray(weights) == 0, 0, terms * weights)


def _powers(query: Floats, rows: Floats, options: Mapping[str, Any]) -> Floats:
    p, weights = options.get("p", 2), options.get("weights")
    gaps = abs(query / 2 - rows / 2)  # halves cannot overflow
    if options.get("boxsize") is not None:
        periods = np.where(options["boxsize"], np.divide(options["boxsize"], 2), np.inf)
        gaps = np.minimum(gaps % periods, periods - gaps % periods)
    gaps = _weighted(gaps, options.get("scale"))
    gaps = _weighted(gaps, None if weights is None else np.power(weights, 1 / p))
    return np.asarray((gaps / gaps.max(axis=1, keepdims=True)) ** p)


def _unequal(query: Floats, rows: Floats, params: Mapping[str, Any]) -> Floats:
    return _weighted((query != rows).astype(np.float64), params.get("w"))


def _canberra(query: Floats, rows: Floats, params: Mapping[str, Any]) -> Floats:
    return _weighted(abs(query - rows) / (abs(query) + abs(rows)), params.get("w"))


def _bray_curtis(query: Floats, rows: Floats, params: Mapping[str, Any]) -> Floats:
    return _weighted(abs(query - rows), params.get("w"))


def _chi_squared(query: Floats, rows: Floats, params: Mapping[str, Any]) -> Floats:
    return np.asarray((query - rows) * ((query - rows) / (query + rows)))


def _known_squares(query: Floats, rows: Floats, params: Mapping[str, Any]) -> Floats:
    marker = params.get("missing_values", np.nan)
    return np.where((query == marker) | (rows == marker), 0, (query - rows) ** 2)


def _gower(query: Floats, rows: Floats, params: Mapping[str, Any]) -> Floats:
    unit = params.get("unit", 1)
    gaps = abs(query * unit - rows * unit)
    terms = np.where(params["categorical"], gaps > 0, gaps / params["ranges"])
    unknown = params["means"] if params.get("missing", "mean") == "mean" else 0
    return _weighted(np.where(np.isnan(gaps), unknown, terms), params["weights"])


_KERNELS: dict[str, Terms] = {
    "minkowski": _powers,
    "sqeuclidean": _powers,
    "hamming": _unequal,
    "hamming_count": _unequal,
}
_BUILT_IN: dict[str, Terms] = {
    "braycurtis": _bray_curtis,
    "canberra": _canberra,
    "chi2": _chi_squared,
    "gower": _gower,
    "hamming": _unequal,
    "nan_euclidean": _known_squares,
}


def _terms_of(metric: FittedMetric) -> tuple[Terms, Mapping[str, Any]] | None:
    """Return the function for a metric's terms and what it needs, if the metric is a sum."""
    route, described = metric.metric.route, metric.choice.metric
    if described.name in _BUILT_IN and described is plugins.find_metric(described.name):
        return _BUILT_IN[described.name], metric.params
    if isinstance(route, routes.Kernel) and route.kernel in _KERNELS:
        options = route.with_params(metric.params)()
        return None if options.get("p") == np.inf else (_KERNELS[route.kernel], options)
    return None


@dataclasses.dataclass(frozen=True, eq=False)
class Shares:
    """Works out shares when they are asked for, as those of all queries would dwarf the rows."""

    index: Index
    schema: Schema
    queries: Rows
    terms: Terms
    params: Mapping[str, Any]

    @classmethod
    def of(cls, queries: Queries) -> "Shares | None":
        """Copy the queries, if the metric is a sum over the columns."""
        index = queries.index
        if not isinstance(index, Index):
            return None
        schema, metric = fitted(index)
        if (found := _terms_of(metric)) is None:
            return None
        table = queries.table or queries.stored(np.arange(queries.count))
        return cls(index, schema, schema.rows(table).copy(), *found)

    def __call__(self, query: int, rows: Ints) -> Floats:
        """Return a row for each neighbour that sums to 1, or is 0 at a distance of 0."""
        if not len(rows):
            return np.empty((0, self.schema.dim))
        stored = self.schema.rows(self.schema.table(self.index.rows(rows), "X", single=False))
        a, b = (np.asarray(dense(side), np.float64) for side in (self.queries[[query]], stored))
        with np.errstate(all="ignore"):
            terms = np.nan_to_num(self.terms(a, b, self.params))
            terms /= terms.sum(axis=1, keepdims=True)
        return np.nan_to_num(terms)
