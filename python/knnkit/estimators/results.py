"""From the candidates' scores to ``cv_results_``."""

import collections
import numbers
import warnings
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from .._arrays import Array
from .folds import Outcome
from .sharing import Params


def report_failures(outcomes: list[list[Outcome]], error_score: object) -> None:
    """Warn of the errors that were scored as `error_score`, or raise if nothing could be fitted."""
    flat = [outcome for folds in outcomes for outcome in folds]
    for fitted, category in ((False, FitFailedWarning), (True, UserWarning)):
        scores = [
            s for outcome in flat if outcome.fitted == fitted for s in outcome.scores.values()
        ]
        errors = [score for score in scores if isinstance(score, Exception)]
        if not errors:
            continue
        causes = collections.Counter(f"{type(error).__name__}: {error}" for error in errors)
        details = "".join(f"\n{count} x {cause}" for cause, count in causes.most_common(5))
        if not any(outcome.fitted for outcome in flat):
            raise ValueError(f"All the {len(flat)} fits failed:{details}") from errors[0]
        what = "Scoring" if fitted else "Some fits"
        message = f"{what} failed, and those scores are set to {error_score}:{details}"
        warnings.warn(message, category, stacklevel=3)


def metrics_of(outcomes: list[list[Outcome]]) -> list[str] | None:
    """Return the names of the scores, if the scorer gives several."""
    scores = (outcome.scores["test"] for folds in outcomes for outcome in folds)
    return next((list(score) for score in scores if isinstance(score, dict)), None)


def tabulate(
    candidates: list[Params], outcomes: list[list[Outcome]], metrics: list[str], error_score: Any
) -> dict[str, Any]:
    """Return ``cv_results_``, from each candidate's outcome on each fold."""
    results: dict[str, Any] = {}

    def summarise(name: str, values: Any) -> None:
        with np.errstate(invalid="ignore"):
            results.update({f"mean_{name}": np.mean(values, 1), f"std_{name}": np.std(values, 1)})

    def number(score: Any, metric: str) -> float:
        score = score[metric] if isinstance(score, dict) else score
        # A scorer of several metrics gives the traceback of one that failed.
        score = error_score if isinstance(score, Exception | str) else score
        if not isinstance(score, numbers.Real) and np.size(score) != 1:
            raise ValueError(f"scoring must return a number, not {score!r}")
        return float(np.asarray(score).item())

    for name in ("fit_time", "score_time"):
        summarise(name, [[getattr(outcome, name) for outcome in folds] for folds in outcomes])
    for name in dict.fromkeys(name for params in candidates for name in params):
        results[f"param_{name}"] = _column(candidates, name)
    results["params"] = candidates
    for metric in metrics:
        for side in outcomes[0][0].scores:
            name = f"{side}_{metric}"
            table = np.array(
                [[number(o.scores[side], metric) for o in folds] for folds in outcomes]
            )
            results.update({f"split{at}_{name}": fold for at, fold in enumerate(table.T)})
            summarise(name, table)
            if side == "test":
                losses = np.where(np.isnan(means := results[f"mean_{name}"]), np.inf, -means)
                results[f"rank_{name}"] = rankdata(losses, method="min").astype(np.int32)
    return results


def _column(candidates: list[Params], name: str) -> Array:
    """Return a parameter's values, masked for the candidates that do not set it."""
    given = {at: params[name] for at, params in enumerate(candidates) if name in params}
    are_numbers = all(isinstance(value, numbers.Real) for value in given.values())
    dtype = np.array([*given.values()]).dtype if are_numbers else object
    column = np.ma.MaskedArray(np.empty(len(candidates), dtype), mask=True)
    for at, value in given.items():
        column[at] = value
    return column
