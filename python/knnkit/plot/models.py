"""Models and data, in the form that a plot needs."""

from typing import Any

import numpy as np

from .._arrays import Array, Floats
from .._input import is_sparse


def parts(model: Any) -> tuple[list[Any], Any]:
    """Return the steps that transform a model's input, and the estimator that ends it."""
    if hasattr(model, "refit"):
        if not hasattr(model, "best_estimator_"):
            raise ValueError("the search has no model to draw; fit it, and leave refit on")
        return parts(model.best_estimator_)
    if not hasattr(model, "steps"):
        return [], model
    *front, end = (step for _, step in model.steps)
    steps, last = parts(end)
    return [step for step in front if step not in (None, "passthrough")] + steps, last


def through(steps: list[Any], X: Any) -> Any:
    """Return X after some transforming steps."""
    for step in steps:
        X = step.transform(X)
    return X


def one_output(values: Array) -> Array:
    """Return targets as a 1-D array, unless there are several outputs."""
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"a plot shows one output, not {values.shape[1]}; fit on one column of y")
    return values.ravel()


def dense(rows: Any) -> Floats:
    """Return rows as an array of float64."""
    return np.asarray(rows.toarray() if is_sparse(rows) else rows, np.float64)
