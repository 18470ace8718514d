"""Models and data, in the form that a plot needs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import Array, Floats
from .._input import Rows, dense
from ..estimators.pipelines import last_step, transformed


def parts(model: object) -> tuple[Callable[[Any], Any], Any]:
    """Return what transforms a model's input, and the estimator that ends it."""
    last = last_step(model)[1]
    if not hasattr(last, "refit"):
        return functools.partial(transformed, model), last
    if not hasattr(last, "best_estimator_"):
        raise ValueError("the search has no model to draw; fit it, and leave refit on")
    inner, last = parts(last.best_estimator_)
    return lambda X: inner(transformed(model, X)), last


def one_output(values: Array) -> Array:
    """Return targets as a 1-D array, unless there are several outputs."""
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"a plot shows one output, not {values.shape[1]}; fit on one column of y")
    return values.ravel()


def coordinates(rows: Rows) -> Floats:
    """Return rows as an array of float64."""
    return np.asarray(dense(rows), np.float64)
