"""Error against k, and its elbow."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Floats, Ints
from . import sharing


class ErrorCurve(NamedTuple):
    """Error against k, with the other parameters at their best.

    Attributes
    ----------
    k : ndarray of int64
        Ascending.
    validation, validation_std : ndarray of float64
        The mean error over the folds, and its standard deviation.
    training : ndarray of float64 or None
        The error on the training rows, each of which is its own nearest neighbour.
    label : str
        What the error is, such as ``"1 - accuracy"`` or ``"mean_squared_error"``.
    """

    k: Ints
    validation: Floats
    validation_std: Floats
    training: Floats | None
    label: str


def elbow(k: Ints, scores: Floats) -> int:
    """Return the place of the k after which a larger one gains little.

    Take the best score up to each k. The elbow is where that rises furthest above the straight line
    between its ends, or the best k if it never does.
    """
    known = np.flatnonzero(np.isfinite(scores))
    if not len(known):
        return 0
    best = np.maximum.accumulate(scores[known])
    gains = best - np.interp(k[known], k[known[[0, -1]]], best[[0, -1]])
    bends = gains.max() > 1e-9 * (best[-1] - best[0])
    return int(known[gains.argmax() if bends else best.argmax()])


def as_error(name: str, is_named: bool, scores: Floats) -> tuple[int, str]:
    """Return what to subtract scores from to make them errors, and what those are called.

    Only the names of scikit-learn's scorers tell a loss. For any other, the scores must.
    """
    if is_named:
        return (0, name.removeprefix("neg_")) if name.startswith("neg_") else (1, f"1 - {name}")
    return (1, f"1 - {name}") if (scores > 0).any() else (0, f"-{name}")


def training_scores(model: Any, ks: Ints, scorer: Callable[..., Any], metric: str) -> Floats | None:
    """Score a fitted estimator at each k on the rows that it holds, by one search."""
    rows, queries = np.arange(model.n_samples_fit_), model._queries(None).with_themselves()
    queries.keep(ks[-1] + 1)
    X, y = queries.table.values, model._labels(rows)
    models = (sharing.voting_by(model, {"n_neighbors": int(k)}) for k in ks)
    try:
        scores = [scorer(sharing.answering(each, X, queries), X, y) for each in models]
    except Exception as error:  # as when a scorer needs the user's own frame, or the whole Pipeline
        warnings.warn(
            f"The curve has no training error, as scoring the model's stored rows gave {error!r}; "
            "search with return_train_score=True",
            UserWarning,
            stacklevel=3,
        )
        return None
    return np.array([score[metric] if isinstance(score, dict) else score for score in scores])
