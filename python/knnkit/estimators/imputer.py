"""Filling in missing values from the nearest rows that have them."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator

from .. import plugins, voting
from .._arrays import Array, Flags, Floats, Ints, scramble
from .._description import Description, Keywords
from .._input import Schema, Table, dense, is_sparse, times
from .._input.categories import as_numbers
from .._input.columns import is_missing
from .._messages import whole_number
from ..index import Neighbors
from ..metrics import Choice, Metric
from ..ties import VoteTies
from ..voting import Ballots
from ..weightings import Weighting
from .base import Estimator
from .docstrings import documented
from .metric import described
from .neighborhood import Neighborhood, Weights
from .queries import Queries

# Neighbours that one search returns, at 16 bytes each.
_SEARCHED = 1 << 20


@documented(
    """
    indicator_ : MissingIndicator or None
        With ``add_indicator``, its ``features_`` are the columns that get one.
    """,
    missing_values="""float, default=nan
    What stands for a missing number. NaN, None and pandas' NA all mean one another.""",
    n_neighbors="""int, default=5
    How many rows a value is taken from: the nearest of those that have it.""",
    metric="""str, Metric or callable, default="nan_euclidean"
    Any that allows NaN. Under ``"gower"``, columns may hold categories and dates. A function gets
    two rows with NaN for their missing values, and returns NaN if it cannot compare them.""",
    copy="""bool, default=True
    If false, an array of floats is filled in place.""",
    add_indicator="""bool, default=False
    Whether to append, for each column with gaps in the training rows, one that marks the gaps.""",
    keep_empty_features="""bool, default=False
    Whether a column with no value in the training rows becomes zeros, instead of being dropped.""",
)
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class KNNImputer(TransformerMixin, Estimator):
    """Fill each gap with the mean of its nearest rows, or the category that wins their vote.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit, numpy as np
    >>> X = [[1, 10], [2, 20], [9, 90], [1.5, np.nan]]
    >>> knnkit.KNNImputer(n_neighbors=2).fit_transform(X)[-1].tolist()
    [1.5, 15.0]
    """

    missing_values: Any = np.nan
    n_neighbors: int = 5
    weights: str | Weighting | Callable[..., Any] | None = "uniform"
    metric: Any = "nan_euclidean"
    copy: bool = True
    add_indicator: bool = False
    keep_empty_features: bool = False
    metric_params: Mapping[str, Any] | None = None
    weight_params: Mapping[str, Any] | None = None
    scale: str | None = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows that values will be taken from.

        Parameters
        ----------
        X : array_like
            A dense table, which may have gaps.
        y : None
            Ignored.

        Examples
        --------
        >>> import knnkit, numpy as np
        >>> model = knnkit.KNNImputer(n_neighbors=1).fit([[1, 10], [2, np.nan], [9, 90]])
        >>> model.transform([[8, np.nan]]).tolist()
        [[8.0, 90.0]]
        """
        metric, params = described(_allowing_nan(self.metric), self.metric_params)
        accepts = Choice.of(metric, params, plugins.find_metric).accepts
        if not accepts.nan:
            raise ValueError(
                f"{accepts.label} cannot compare rows with missing values; use 'nan_euclidean', "
                "'gower', or a Metric with allow_nan=True"
            )
        table = self._with_nan(X, Table.of(X, "X", text=accepts.text).filled())
        neighborhood = Neighborhood.fit(table, metric, params, scale=self.scale, n_jobs=self.n_jobs)
        schema = Schema.of(table, accepts)
        coded = {*schema.vocabularies, *np.flatnonzero(schema.categorical).tolist()}
        values, categories = _cells(table, coded)
        indicator = None
        if self.add_indicator:
            indicator = MissingIndicator(error_on_new=False).fit(values)
        self._adopt(
            X,
            neighborhood,
            indicator_=indicator,
            _values=np.asfortranarray(values),  # a category is its place in its column's list
            _categories=categories,
            _times={at: kind.value for at, kind in schema.times.items()},
            _is_filled=~np.isnan(values).all(axis=0),
        )
        return self

    def _check(self) -> list[Description]:
        whole_number(self.n_neighbors, "n_neighbors")
        weighting = self._weights().weighting
        return [weighting] if isinstance(self.weights, str) else []

    def _weights(self) -> Weights:
        weights = _or_uniform(self.weights) if callable(self.weights) else self.weights
        return self._neighborhood.weights(weights, self.weight_params)

    def _with_nan(self, X: object, table: Table) -> Table:
        """Return a dense table in which NaN, and nothing else, marks a missing number."""
        if is_sparse(X):
            raise TypeError("KNNImputer needs dense data, but X is sparse; use X.toarray()")
        values, placeholder = np.asarray(dense(table.values)), self.missing_values
        is_nan = is_missing(placeholder)
        if not is_nan and not isinstance(placeholder, numbers.Real):
            raise ValueError(
                f"missing_values must be a number or NaN, not {placeholder!r}; have your file's "
                "reader turn that into NaN, as with read_csv's na_values="
            )
        is_number = ~np.isin(np.arange(table.shape[1]), [*table.categories, *table.times])
        is_bad = np.isinf(values) if is_nan else ~np.isfinite(values) & is_number
        if is_bad.any():
            row, column = np.argwhere(is_bad)[0]
            what = "infinity" if np.isinf(values[row, column]) else "NaN"
            raise ValueError(
                f"Input X contains {what} at {table.place(row, column)}, but only "
                f"missing_values={placeholder!r} marks a gap"
            )
        if not is_nan:
            values = np.where((values == placeholder) & is_number, np.nan, values)
        return dataclasses.replace(table, values=values)

    def transform(self, X: Any) -> Array:
        """Return X with its gaps filled.

        A gap whose row has nothing in common with any row that could fill it gets the column's
        mean, or its most frequent category.

        Parameters
        ----------
        X : array_like
            A dense table with the training rows' columns.

        Returns
        -------
        ndarray of shape (rows, columns)
            Floats, or objects if there are categories or dates.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KNNImputer(n_neighbors=1, add_indicator=True)
        >>> model = model.fit([[1, 10], [9, 90], [5, None]])
        >>> model.transform([[8, None]])
        array([[ 8., 90.,  1.]])
        """
        table = self._with_nan(X, self._read(X))
        queries = self._neighborhood.queries(table)
        values, categories = _cells(table, self._categories.keys())
        gaps = np.isnan(values)
        weights = self._weights()
        for column, rows, donors in self._donors(queries, gaps & self._is_filled):
            filled = self._estimate(column, donors, weights)
            # In a column of categories, the training rows' list follows the queries' own.
            values[rows, column] = filled + len(categories.get(column, ()))
        if self.keep_empty_features:
            values[:, ~self._is_filled] = 0

        output: Array
        if self._categories or self._times:
            output = self._as_objects(values, categories)
        elif not self.copy and type(X) is np.ndarray and X.dtype.kind == "f" and X.flags.writeable:
            output, X[...] = X, np.where(np.isnan(values), X, values)
        else:
            output = values.astype(np.float32) if table.values.dtype == np.float32 else values
        if not self._is_kept.all():
            output = output[:, self._is_kept]
        if self.indicator_ is None:
            return output
        return np.hstack([output, gaps[:, self.indicator_.features_]])

    def _donors(self, queries: Queries, gaps: Flags) -> Iterator[tuple[int, Ints, Ballots]]:
        """Yield a column, rows that lack it, and their nearest training rows that have it.

        One search for somewhat more than k rows serves nearly all of a row's gaps. The few gaps
        that it leaves short of donors get a search among their column's donors alone.
        """
        index, k = queries.index, whole_number(self.n_neighbors, "n_neighbors")
        has_value, incomplete = ~np.isnan(self._values), np.flatnonzero(gaps.any(axis=1))
        if not len(incomplete):
            return
        usual_share = np.average(has_value.mean(axis=0), weights=gaps.sum(axis=0))
        depth = min(math.ceil(2 * k / max(usual_share, 0.25)), len(index))
        step = _SEARCHED // depth + 1
        for batch in np.split(incomplete, range(step, len(incomplete), step)):
            found = queries.ask(index.search, batch, depth)
            may_have_more = (found.distances[:, -1] < np.inf) & (depth < len(index))
            for column in np.flatnonzero(gaps[batch].any(axis=0)).tolist():
                lacking, allow = np.flatnonzero(gaps[batch, column]), has_value[:, column]
                wanted = min(k, np.count_nonzero(allow))
                is_short = may_have_more[lacking] & (
                    allow[found.indices[lacking]].sum(axis=1) < wanted
                )
                served, short = lacking[~is_short], batch[lacking[is_short]]
                if len(served):
                    nearest = Neighbors(found.distances[served], found.indices[served])
                    yield column, batch[served], _first_allowed(nearest, allow, k)
                if len(short):
                    nearest = queries.ask(index.search, short, wanted, allow=allow)
                    yield column, short, _first_allowed(nearest, allow, k)

    def _estimate(self, column: int, donors: Ballots, weights: Weights) -> Floats:
        """Return what the donors say of a column, or what all the rows do if there are none."""
        values = self._values[:, column]
        estimates = self._combine(column, donors, voting.weigh(donors, *weights))
        if (unknown := np.isnan(estimates)).any():
            rows = np.flatnonzero(~np.isnan(values))
            everyone = Ballots.of(np.array([len(rows)]), np.zeros(len(rows)), rows)
            estimates[unknown] = self._combine(column, everyone, np.ones(len(rows)))
        return estimates

    def _combine(self, column: int, donors: Ballots, weights: Floats) -> Floats:
        """Return the weighted mean or the winning category, and NaN where nobody votes."""
        values = self._values[:, column]
        if column not in self._categories:
            return voting.AGGREGATES["mean"](donors, weights, values)
        codes = np.nan_to_num(values).astype(np.int64)
        classes = np.arange(len(self._categories[column]))
        output = voting.Output(classes, np.bincount(codes), codes, None, None)
        tally, policy = voting.tally(donors, weights, output), plugins.find(VoteTies, "nearest")
        winners, _ = voting.elect(tally, donors, weights, output, policy, scramble)
        return np.where(winners == voting.NO_DECISION, np.nan, winners)

    def _as_objects(self, values: Floats, categories: dict[int, list[object]]) -> Array:
        output = values.astype(object)
        for column in np.flatnonzero(self._is_filled).tolist():
            if column in categories:
                listed = np.fromiter([*categories[column], *self._categories[column]], object)
                output[:, column] = listed[values[:, column].astype(np.intp)]
            elif column in self._times:
                kind = times.Time(self._times[column])
                output[:, column] = [times.to_object(x, kind) for x in values[:, column].tolist()]
        return output

    @property
    def _is_kept(self) -> Flags:
        return np.asarray(self._is_filled | bool(self.keep_empty_features))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : array_like of str, optional
            The names of the input's columns, by default those seen in `fit`.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KNNImputer(n_neighbors=1, add_indicator=True)
        >>> model = model.fit([[1, 10], [9, 90], [5, None]])
        >>> model.get_feature_names_out(["age", "kg"]).tolist()
        ['age', 'kg', 'missingindicator_kg']
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        marks = [] if self.indicator_ is None else self.indicator_.get_feature_names_out(names)
        return np.array([*names[self._is_kept], *marks], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.allow_nan = is_missing(self.missing_values)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _cells(table: Table, coded: Collection[int]) -> tuple[Floats, dict[int, list[object]]]:
    """Return a copy of a table as floats with NaN for gaps, and the lists of its coded columns."""
    values, categories = np.array(table.values, np.float64, order="C"), {}
    for column in table.categories.keys() - coded:
        values[:, column] = as_numbers(table, column, "the training rows have numbers there")
    for column in coded:
        places, categories[column] = table.listed(column)
        is_gap = np.array([item is None for item in categories[column]])
        values[:, column] = np.where(is_gap[places], np.nan, places)
    return values, categories


def _first_allowed(found: Neighbors, allow: Flags, k: int) -> Ballots:
    """Keep each query's first k neighbours that are allowed, and not infinitely far away."""
    kept = allow[found.indices] & (found.distances < np.inf)
    kept &= kept.cumsum(axis=1) <= k
    return Ballots.of(kept.sum(axis=1), found.distances[kept], found.indices[kept])


def _allowing_nan(metric: object) -> Any:
    """Describe a bare function as scikit-learn's imputer calls it, and leave any other metric."""
    if not callable(metric):
        return metric
    marker = Keywords.of(metric, 2).pick({"missing_values": np.nan})

    def distance(a: Floats, b: Floats, **params: Any) -> float:
        found = metric(a, b, **marker | params)
        return math.inf if found != found else float(found)

    name = getattr(metric, "__name__", type(metric).__name__)
    return Metric.from_callable(name, distance, allow_nan=True)


def _or_uniform(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function return None for equal weights, as scikit-learn's imputer does."""

    @functools.wraps(function)
    def weights(distances: Floats, **params: Any) -> Any:
        found = function(distances, **params)
        return np.ones(distances.shape) if found is None else found

    return weights
