"""What every estimator has: the rows and the index over them.

The estimators are dataclasses, so each parameter is declared once, by the class that uses it.
scikit-learn's validation takes longer than a small search. It is called only once something is
known to be amiss, for the warnings and errors that its users expect.
"""

import contextlib
import dataclasses
import inspect
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import plugins
from .._description import Description
from .._input import Accepts, PackedBits, Schema, Table, is_sparse
from .._messages import seed_of, unknown, whole_number
from ..index import Index, Precomputed
from ..index.choice import APPROXIMATE, EXACT, UnsuitableAlgorithm
from ..metrics import Choice, Metric
from . import scaling
from .metric import described, effective, is_precomputed
from .queries import Queries
from .state import Versioned

D = TypeVar("D", bound=Description)
T = TypeVar("T", bound=type)


def documented(cls: T) -> T:
    """Fill in a docstring's parameters and attributes, from the classes that own them."""
    sections = []
    for name in ("parameters", "attributes"):
        parts = (vars(owner).get(f"_{name}_doc") for owner in cls.__mro__)
        lines = [name.title(), "-" * len(name), *map(inspect.cleandoc, filter(None, parts))]
        sections.append("\n".join(lines))
    template = inspect.cleandoc(cls.__doc__ or "")
    cls.__doc__ = template.replace("{parameters and attributes}", "\n\n".join(sections))
    return cls


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class NeighborsBase(Versioned, BaseEstimator):
    """Rows under a metric."""

    _parameters_doc: ClassVar[str] = """
    metric : str, Metric, DistanceMetric or callable, default="minkowski"
        As for `Index`. With ``"precomputed"``, X holds distances to the training rows, and in a
        sparse X only the stored entries are neighbours.
    p : float, default=2
        The order of ``"minkowski"``.
    metric_params : dict, optional
    scale : {"standard", "minmax", "robust"}, optional
        Scale the columns as scikit-learn's scaler would, fitted on the training rows.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree", "ivf", "lsh"}, default="auto"
        As for `Index`, but a tree that cannot be used gives a warning and a scan.
    recall : float, optional
        For ``"ivf"`` and ``"lsh"``: the share of the true neighbours to find, by default 0.95.
    random_state : int, default=0
        The seed of an approximate index and of random ties.
    leaf_size : int, default=30
        Accepted as in scikit-learn, and not used.
    n_jobs : int, optional
        Threads; by default every core.
    """
    _attributes_doc: ClassVar[str] = """
    index_ : Index
        The training rows, scaled if `center_` is set.
    scale_, center_ : ndarray or None
        What ``scale`` divides each column by, and what it subtracts first. A Minkowski metric
        scales differences instead of rows, and needs no centre.
    effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_, n_samples_fit_
        As in scikit-learn.
    """

    algorithm: str = "auto"
    leaf_size: int = 30
    metric: Any = "minkowski"
    p: float | None = 2
    metric_params: Mapping[str, Any] | None = None
    n_jobs: int | None = None
    scale: str | None = None
    recall: float | None = None
    random_state: Any = 0

    def _build(self, X: Any) -> dict[str, Any]:
        """Return the fitted attributes for X. Setting them last keeps a failed fit harmless."""
        whole_number(self.leaf_size, "leaf_size")
        metric, params = effective(self.metric, self.p, self.metric_params)
        fitted = {"effective_metric_": metric, "effective_metric_params_": params}
        X = _held_rows(X)
        seed, center, spread = seed_of(self.random_state), None, None
        index: Index | Precomputed
        if is_precomputed(metric):
            accepts, negative = Accepts("metric 'precomputed'"), False
            table = _table(X, accepts)
            index = self._precomputed(X if _may_lose_zeros(X) else table)
        else:
            choice = Choice.of(*described(metric, params), plugins.find_metric)
            accepts, negative = choice.accepts, _can_be_negative(choice)
            table = _table(X, accepts)
            table, params, center, spread = scaling.apply(self.scale, table, choice)
            index = self._index(table, choice.metric, params, seed)
        return fitted | {
            "index_": index,
            "center_": center,
            "scale_": spread,
            "n_samples_fit_": table.shape[0],
            "n_features_in_": table.shape[1],
            "feature_names_in_": _feature_names(X, table),
            "_names": table.names,
            "_takes": {"label": accepts.label, "nan": accepts.nan, "text": accepts.text},
            "_negative": negative,
            "_seed": seed,
        }

    def _index(self, table: Table, metric: Metric, params: Any, seed: int) -> Index:
        options: dict[str, Any] = {"recall": self.recall, "random_state": seed}
        try:
            return Index(table, metric, params, self.algorithm, self.n_jobs, **options)
        except UnsuitableAlgorithm as error:
            if self.algorithm in APPROXIMATE:
                raise
            warnings.warn(f"{error}; using brute force", UserWarning, stacklevel=4)
        return Index(table, metric, params, "brute", self.n_jobs, **options)

    def _precomputed(self, X: Any) -> Precomputed:
        if self.algorithm not in EXACT + APPROXIMATE:
            raise ValueError(unknown("algorithm", self.algorithm, EXACT + APPROXIMATE))
        if self.scale is not None or self.algorithm in APPROXIMATE:
            option = "scale" if self.scale is not None else "algorithm"
            raise ValueError(
                f"{option}={getattr(self, option)!r} needs rows, and metric='precomputed' has only "
                "their distances"
            )
        if self.algorithm not in ("auto", "brute"):
            message = "a tree cannot be built from precomputed distances; using brute force"
            warnings.warn(message, UserWarning, stacklevel=4)
        return Precomputed(X, self.n_jobs)

    def _fit(self, fitted: dict[str, Any]) -> None:
        """Take on fitted attributes, if the parameters suit them."""
        before = vars(self).copy()
        self.__dict__.update(fitted, _plugins={})
        try:
            self._plugins: dict[tuple[str, str], Any] = {
                (found.kind, found.name): found for found in self._check()
            }
        except Exception:
            self.__dict__ = before
            raise
        if fitted["feature_names_in_"] is None:
            del self.feature_names_in_

    def _check(self) -> list[Description]:
        """Check the parameters that queries read, and return the descriptions that they name."""
        return []

    def _find(self, cls: type[D], parameter: str, value: Any) -> D:
        """Return a description, by what its name meant at `fit` if it was in use then."""
        kept = self._plugins.get((cls.kind, value)) if isinstance(value, str) else None
        return kept or plugins.resolve(cls, value, parameter)

    def _queries(self, X: Any) -> Queries:
        """Read rows to search for; None stands for the training rows."""
        if isinstance(X, Queries):
            return X
        if "index_" not in vars(self):
            check_is_fitted(self, "index_")
        index = self.index_
        if index.n_jobs != self.n_jobs:
            index.n_jobs = self.n_jobs
        if X is None:
            return Queries(index, None, self.n_samples_fit_, self._seed)
        table = Table.of(X, "X", text=self._takes["text"]).filled()
        if table.names != self._names or table.shape[1] != self.n_features_in_:
            self._check_columns(X, table)
        if self.center_ is not None:
            accepts = Accepts(**self._takes)
            table = scaling.scaled(self.scale, table, self.center_, self.scale_, accepts)
        elif isinstance(index, Precomputed) and _may_lose_zeros(X):
            index.read(X)
        return Queries(index, table, table.shape[0], self._seed)

    def _check_columns(self, X: Any, table: Table) -> None:
        if self.center_ is None and (table.from_strings or isinstance(X, PackedBits)):
            return  # the index has better words for these
        if isinstance(self.index_, Precomputed):  # bad values come first, as in scikit-learn
            Schema.of(table, Accepts(**self._takes)).rows(table)
        try:
            validate_data(self, X, reset=False, skip_check_array=True)
        except ValueError as error:
            pairs = zip(table.names or (), self._names or (), strict=False)
            moved = [f"{name!r} is where {other!r} was" for name, other in pairs if name != other]
            raise ValueError(f"{error}{'; '.join(moved[:5])}") from None

    def __sklearn_is_fitted__(self) -> bool:
        return "index_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = True
        inputs.pairwise = inputs.positive_only = is_precomputed(self.metric)
        if not inputs.pairwise:
            with contextlib.suppress(ValueError, TypeError):  # for `fit` to report
                metric = described(self.metric, self.metric_params)
                inputs.allow_nan = Choice.of(*metric, plugins.find_metric).accepts.nan
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if is_precomputed(vars(self).get("effective_metric_")):
            state["attributes"]["index_"] = self.index_.matrix
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if is_precomputed(vars(self).get("effective_metric_")):
            self.index_: Any = Precomputed(self.index_, self.n_jobs)


def _held_rows(X: Any) -> Any:
    """Return the rows of a fitted estimator, a KDTree or a BallTree, and any other X as it is."""
    if not isinstance(X, NeighborsBase):
        return np.asarray(X.data) if hasattr(X, "query_radius") else X
    stored = X._queries(None)
    if X.center_ is not None:
        raise ValueError(f"X is a {type(X).__name__} that holds only scaled rows; pass the rows")
    return stored.stored(np.arange(stored.count))


def _table(X: Any, accepts: Accepts) -> Table:
    table = Table.of(X, "X", text=accepts.text).filled()
    if not table.shape[1]:
        raise ValueError(
            f"X has no columns: 0 feature(s) (shape={table.shape}) while a minimum of 1 is "
            "required."
        )
    return table


def _may_lose_zeros(X: Any) -> bool:
    """Tell whether `Precomputed` must see X itself, to refuse a format that drops zeros."""
    return is_sparse(X) and X.format != "csr"


def _feature_names(X: Any, table: Table) -> Any:
    """Return a frame's column names, if they are all strings."""
    if table.names is None:
        return None
    # Only pandas has names that are not strings.
    if not hasattr(X, "iloc") or tuple(np.asarray(X.columns, object)) == table.names:
        return np.array(table.names, object)
    validate_data(probe := BaseEstimator(), X, skip_check_array=True)
    return getattr(probe, "feature_names_in_", None)


def _can_be_negative(choice: Choice | None) -> bool:
    return choice is not None and (
        choice.declares("allow_negative", choice.params) or _can_be_negative(choice.base)
    )
