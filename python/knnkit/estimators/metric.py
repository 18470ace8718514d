"""scikit-learn's ways to name a metric, as a metric and parameters that an index takes."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.metrics import DistanceMetric

from .. import plugins
from ..metrics import Choice, Metric

_ORDERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}


def is_precomputed(metric: object) -> bool:
    """Tell whether X holds distances rather than rows."""
    return isinstance(metric, str) and metric == "precomputed"


def effective(metric: object, p: object, metric_params: object) -> tuple[Any, dict[str, Any]]:
    """Return scikit-learn's ``effective_metric_`` and its parameters, which take in ``p``."""
    if not isinstance(metric_params, Mapping | None):
        raise TypeError(f"metric_params must be a dict, not {type(metric_params).__name__}")
    params = dict(metric_params or {})
    minkowski = plugins.find(Metric, "minkowski")
    if metric is not minkowski and not (isinstance(metric, str) and metric in minkowski.names):
        return metric, params
    if "p" in params and p is not None:
        message = "Parameter p is found in metric_params, so the estimator's own p is ignored"
        warnings.warn(message, SyntaxWarning, stacklevel=4)
    p, w = params.pop("p", p), params.pop("w", None)
    if w is None and isinstance(p, int | float | np.number) and p is not True and p in _ORDERS:
        return _ORDERS[float(p)], params
    return metric, {**params, "p": p, "w": w}


def described(metric: Any, params: Any) -> tuple[Metric, Any]:
    """Return the description of an effective metric, and its parameters."""
    if isinstance(metric, str) and metric == "pyfunc" and "func" in (params or ()):
        metric, params = params["func"], {k: v for k, v in params.items() if k != "func"}
    if not isinstance(metric, DistanceMetric):
        return plugins.find_metric(metric), params
    # Such an object shows its parameters only in its pickled state.
    name = type(metric).__name__.partition("Distance")[0].lower()
    p, vector, matrix, *function = metric.__getstate__()
    if function:
        return plugins.find_metric(function[0]), function[1]
    if name in ("matching", "kulsinski"):  # SciPy lacks these, or defines them otherwise
        return Metric.from_batch(name, DistanceMetric.get_metric(name).pairwise), {}
    params_by_name = {
        "minkowski": {"p": p, "w": vector if vector.any() else None},
        "seuclidean": {"V": vector},
        "mahalanobis": {"VI": matrix},
    }
    return plugins.find_metric(name), params_by_name.get(name, {})


def chosen(metric: object, params: object) -> Choice | None:
    """Return a metric with its parameters, or None if it is precomputed or `fit` will refuse it."""
    if is_precomputed(metric):
        return None
    try:
        return Choice.of(*described(metric, params), plugins.find_metric)
    except (ValueError, TypeError):
        return None
