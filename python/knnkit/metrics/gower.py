"""Gower's distance, for tables of mixed types with missing values."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Flags, Floats
from .._input import Matrix, is_sparse
from .._input.labels import Names, numbered
from .._messages import unknown
from .constants import check_constants
from .description import Metric
from .routes import per_column

# The range of values beyond this could overflow, so it is measured on their halves.
_HUGE = 1e290


def _fit(
    X: Matrix,
    categorical: Flags,
    columns: Names | None,
    weights: ArrayLike | Mapping[object, float] | None = None,
    missing: str = "mean",
) -> dict[str, object]:
    if is_sparse(X):
        raise TypeError("it needs a dense table")
    if missing not in ("mean", "skip"):
        raise ValueError(unknown("value of missing", missing, ("mean", "skip")))
    weights = _weights(weights, columns or numbered(X.shape[1]))
    unit = 0.5 if np.fmax.reduce(abs(X), axis=None) > _HUGE else 1.0
    described = [_describe(X[:, at] * unit, kind) for at, kind in enumerate(categorical)]
    ranges, means, constants = np.transpose(described)
    return {
        "categorical": categorical,
        "weights": weights,
        "ranges": ranges,  # of the values times `unit`
        "means": means,
        "unit": unit,
        "constants": np.where(categorical | (weights == 0), np.nan, constants / unit),
    }


def _weights(given: ArrayLike | Mapping[object, float] | None, names: Names) -> Floats:
    if isinstance(given, Mapping):
        by_name = {str(name): weight for name, weight in given.items()}
        for name in by_name.keys() - set(names):
            raise ValueError(unknown("column", name, names))
        given = [by_name.get(name, 1) for name in names]
    weights = np.ones(len(names)) if given is None else per_column(given, "weights", len(names))
    if not weights.any():
        raise ValueError("weights are all 0")
    return weights


def _describe(column: Floats, categorical: bool) -> tuple[float, float, float]:
    """Return a column's range, its mean term over pairs of rows, and its entry in `constants`."""
    values = np.sort(column[~np.isnan(column)])
    count = len(values)
    if count == 0 or values[0] == values[-1]:  # a column that never varied adds no distance
        return np.inf, 0.0, values[0] if count else np.inf
    pairs = count * (count - 1.0)
    if categorical:
        sizes = np.unique(values, return_counts=True)[1].astype(float)
        return 1.0, 1 - (sizes * (sizes - 1)).sum() / pairs, np.nan
    # The mean difference: each gap in the sorted values counts once for every pair that spans it.
    span, below = values[-1] - values[0], np.arange(1.0, count)
    return span, 2 * (np.diff(values) / span * below * (count - below)).sum() / pairs, np.nan


def _options(
    categorical: Flags,
    weights: Floats,
    ranges: Floats,
    means: Floats,
    missing: str = "mean",
    unit: float = 1.0,
) -> dict[str, object]:
    # Only the weights' ratios matter, and a power of two changes no bit of the result.
    weights = np.ldexp(weights, -math.frexp(weights.max())[1])
    whole = weights[~categorical].sum() + weights[categorical].sum()
    return {
        "categorical": categorical.tolist(),
        "half_ranges": np.maximum(ranges.reshape(weights.shape) * (0.5 / unit), math.ulp(0)),
        "weights": weights,
        "means": np.ascontiguousarray(means).reshape(weights.shape),
        "whole": whole if missing == "mean" else None,
    }


GOWER = Metric.from_kernel(
    "gower",
    "gower",
    _options,
    fit=_fit,
    check_added=check_constants,
    allow_nan=True,
    categorical=True,
)
