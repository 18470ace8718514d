"""Gower's distance, for tables of mixed types with missing values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._input import is_sparse
from .._messages import unknown
from .constants import check_constants
from .description import Metric
from .routes import per_column


def _fit(
    X: Any, categorical: Any, columns: Any, weights: Any = None, missing: str = "mean"
) -> dict[str, Any]:
    if is_sparse(X):
        raise TypeError("it needs a dense table")
    if missing not in ("mean", "skip"):
        raise ValueError(unknown("value of missing", missing, ("mean", "skip")))
    dim = X.shape[1]
    if isinstance(weights, Mapping):
        names = columns or tuple(map(str, range(dim)))
        by_name = {str(name): weight for name, weight in weights.items()}
        for name in by_name.keys() - set(names):
            raise ValueError(unknown("column", name, names))
        weights = [by_name.get(name, 1) for name in names]
    weights = np.ones(dim) if weights is None else per_column(weights, "weights", dim)
    if not weights.any():
        raise ValueError("weights are all 0")
    least, most = np.fmin.reduce(X), np.fmax.reduce(X)
    # Values near the largest float are halved, so that their differences cannot overflow.
    unit = 0.5 if (np.maximum(-least, most) > 1e290).any() else 1.0
    described = (
        _describe(column * unit, kind) for column, kind in zip(X.T, categorical, strict=True)
    )
    ranges, means = np.transpose(list(described))
    needs_range = ~categorical & (weights > 0)
    return {
        "categorical": categorical,
        "weights": weights,
        "ranges": ranges,
        "means": means,
        "unit": unit,
        "constants": np.where(
            needs_range & ~(least < most), np.nan_to_num(least, nan=np.inf), np.nan
        ),
    }


def _describe(column: Any, categorical: bool) -> tuple[float, float]:
    """Return a column's range, and its mean dissimilarity over pairs of distinct rows."""
    values = np.sort(column[~np.isnan(column)])
    count = len(values)
    if count < 2 or values[0] == values[-1]:
        return np.inf, 0.0  # a number that never varied says nothing
    pairs = count * (count - 1.0)
    if categorical:
        sizes = np.unique(values, return_counts=True)[1].astype(float)
        return 1.0, 1 - (sizes * (sizes - 1)).sum() / pairs
    # Each gap between neighbours lies between all values up to it and all values after it.
    span, below = values[-1] - values[0], np.arange(1.0, count)
    return span, 2 * (np.diff(values) / span * below * (count - below)).sum() / pairs


def _gower(
    a: Any,
    b: Any,
    categorical: Any,
    weights: Any,
    ranges: Any,
    means: Any,
    missing: str = "mean",
    unit: float = 1.0,
) -> Any:
    a, b = a * unit, b * unit
    total, counted = 0.0, 0.0
    for is_category in np.unique(categorical):
        own = np.flatnonzero(categorical == is_category)
        gaps = abs(a[own] - b[own])
        terms = (gaps > 0).astype(float) if is_category else gaps / ranges[own]
        known = gaps == gaps
        terms = np.where(known, terms, means[own] if missing == "mean" else 0)
        total = total + (terms if (weights == 1).all() else terms * weights[own]).sum()
        counted = counted + (weights[own] * (1 if missing == "mean" else known)).sum()
    return np.where(counted == 0, np.inf, total / counted)


GOWER = Metric.from_formula(
    "gower", _gower, fit=_fit, check_added=check_constants, allow_nan=True, categorical=True
)
