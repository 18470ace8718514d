"""The last step of a model that may be a Pipeline, and what reaches it."""

import copy
from typing import Any

from sklearn.pipeline import Pipeline


def last_step(model: Any) -> tuple[str, Any]:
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


def transformed(model: Any, X: Any) -> Any:
    """Return X as it reaches the last step. None, for the training rows, stays None."""
    if X is None or not isinstance(model, Pipeline):
        return X
    for _, step in model.steps[:-1]:
        X = step.transform(X) if hasattr(step, "transform") else X
    return transformed(model.steps[-1][1], X)
