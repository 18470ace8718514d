"""The last step of a model that may be a Pipeline, and what reaches it."""

import copy
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from .._input import Table, dense, is_sparse
from .metric import chosen

# How far two fits of one step may differ by rounding, as when threads add in another order.
_NOISE = 1e-5


def last_step(model: object) -> tuple[str, Any]:
    """Return the estimator that ends a model, and the prefix of its parameters' names."""
    if not isinstance(model, Pipeline):
        return "", model
    name, step = model.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def with_last_step(model: Any, last: Any) -> Any:
    """Return a model with the same earlier steps, and another last one."""
    if not isinstance(model, Pipeline):
        return last
    (*front, (name, step)), model = model.steps, copy.copy(model)
    model.steps = [*front, (name, with_last_step(step, last))]
    return model


def transformed(model: object, X: object) -> Any:
    """Return X as it reaches the last step. None, for the training rows, stays None."""
    if X is None or not isinstance(model, Pipeline):
        return X
    for _, step in model.steps[:-1]:
        X = step.transform(X) if hasattr(step, "transform") else X
    return transformed(model.steps[-1][1], X)


def _earlier_steps(model: object) -> list[tuple[str, Any]]:
    """Return the names and estimators of the steps before the last, in nested Pipelines too."""
    if not isinstance(model, Pipeline):
        return []
    *front, (_, last) = model.steps
    return [step for step in front if hasattr(step[1], "fit")] + _earlier_steps(last)


def check_blind_to_y(model: object, X: object, y: object) -> None:
    """Refuse a model that cannot be fitted once for leave-one-out, as it would see the answers.

    scikit-learn's tags do not say whether a step reads y, so each is fitted with and without it.
    """
    last = last_step(model)[1]
    choice = chosen(last.metric, last.metric_params)
    if choice is not None and choice.takes_labels:
        raise _would_cheat("its metric learns from y")
    for name, step in _earlier_steps(model):
        resamples = hasattr(step, "fit_resample")
        try:
            output = None if resamples else _fit_transform(step, X, y)
        except Exception:
            return  # the fit itself will fail, and is scored or reported as any other
        if resamples or not _is_the_same_without_y(step, X, output):
            raise _would_cheat(f"step {name!r} {'resamples' if resamples else 'learns from y'}")
        X = output


def _would_cheat(reason: str) -> ValueError:
    return ValueError(
        f"cv='loo' fits the model once, on all the rows, but {reason}, so the score would be "
        "wrong; use folds, such as cv=10, or cv=LeaveOneOut() to fit once for each row"
    )


def _fit_transform(step: Any, X: Any, y: Any) -> Any:
    """Fit a copy of a step, with a fixed seed, on a copy of X: a step may work in place."""
    step, X = clone(step), copy.deepcopy(X)
    unseeded = (name for name, value in step.get_params().items() if value is None)
    step.set_params(**{name: 0 for name in unseeded if name.endswith("random_state")})
    return (
        step.fit_transform(X, y) if hasattr(step, "fit_transform") else step.fit(X, y).transform(X)
    )


def _is_the_same_without_y(step: object, X: object, output: object) -> bool:
    try:
        blind = _fit_transform(step, X, None)
    except Exception:
        return False
    try:
        a, b = (Table.of(rows, "X", text=True).values for rows in (output, blind))
    except (ValueError, TypeError):  # not a table yet, such as texts or lists of tokens
        return bool(joblib.hash(output) == joblib.hash(blind))
    if a.shape != b.shape:
        return False
    if is_sparse(a) and is_sparse(b):
        a, b = a.astype(np.float64), b.astype(np.float64)
        return not abs(a - b).max() > _NOISE * abs(a).max()
    a, b = dense(a), dense(b)
    return np.allclose(a, b, _NOISE, _NOISE * np.nanmedian(np.abs(a, dtype=float)), equal_nan=True)
