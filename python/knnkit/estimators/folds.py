"""Scoring many candidates on one fold, from one fit and one search."""

import copy
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from .._arrays import Ints
from .neighborhoods import KVoters
from .queries import Queries

# The parameters that only the vote reads. Candidates that differ in nothing else share a search.
VOTE_PARAMETERS = (
    "aggregate",
    "class_weight",
    "cost",
    "distance_ties",
    "max_distance",
    "n_neighbors",
    "outlier_label",
    "vote_ties",
    "weight_params",
    "weights",
)

Params = dict[str, Any]


def last_step(model: Any) -> tuple[str, Any]:
    """Return the estimator that ends a model, and the prefix of its parameters' names."""
    if not isinstance(model, Pipeline):
        return "", model
    name, step = model.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def take_vote(model: Any) -> Params:
    """Return a model's vote parameters, and leave it the defaults, which suit any fit."""
    last = last_step(model)[1]
    if not isinstance(last, KVoters):
        raise TypeError(
            "the estimator must be knnkit's KNeighborsClassifier or KNeighborsRegressor, or a "
            f"Pipeline that ends in one, not {type(last)}; GridSearchCV takes any other"
        )
    vote = {name: getattr(last, name) for name in VOTE_PARAMETERS if hasattr(last, name)}
    last.set_params(**{name: getattr(type(last), name) for name in vote})
    return vote


def _with_last_step(model: Any, last: Any) -> Any:
    if not isinstance(model, Pipeline):
        return last
    (*front, (name, step)), model = model.steps, copy.copy(model)
    model.steps = [*front, (name, _with_last_step(step, last))]
    return model


def transformed(model: Any, X: Any) -> Any:
    """Return X as it reaches the last step."""
    if not isinstance(model, Pipeline):
        return X
    for _, step in model.steps[:-1]:
        X = step.transform(X) if hasattr(step, "transform") else X
    return transformed(model.steps[-1][1], X)


def _twin(model: Any) -> Any:
    """Return a shallow copy. `copy.copy` would go through the pickled state."""
    twin = object.__new__(type(model))
    vars(twin).update(vars(model))
    return twin


def voting_by(model: Any, vote: Params) -> Any:
    """Return a fitted model that shares this one's index, and has other vote parameters."""
    last = _twin(last_step(model)[1])
    vars(last).update(vote)
    last._check()
    return _with_last_step(model, last)


def answering(model: Any, X: Any, queries: Queries) -> Any:
    """Return the model for a scorer. Asked about this very X, it votes without a search."""
    last, stand_in = last_step(model)[1], _twin(model)

    def shortcut(name: str) -> Callable[..., Any]:
        @functools.wraps(getattr(model, name))
        def method(rows: Any, *args: Any, **options: Any) -> Any:
            owner, rows = (last, queries) if rows is X else (model, rows)
            return getattr(owner, name)(rows, *args, **options)

        return method

    names = [name for name in ("predict", "predict_proba", "score") if hasattr(last, name)]
    vars(stand_in).update({name: shortcut(name) for name in names})
    return stand_in


class Outcome(NamedTuple):
    """One candidate on one fold. A score is a number, a dict of them, or the error instead."""

    fit_time: float
    score_time: float
    scores: dict[str, Any]  # for "test", and perhaps "train"
    fitted: bool = True


@dataclasses.dataclass(frozen=True)
class Trial:
    """The data, and how to score on it."""

    X: Any
    y: Any
    fit_params: Params
    scorer: Callable[..., Any]
    with_train: bool
    raises: bool

    def _attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except Exception as error:
            if self.raises:
                raise
            return error

    def _rows(self, model: Any, rows: Ints | None, train: Ints | None) -> tuple[Any, Any]:
        if rows is None:
            return self.X, self.y
        X, y = _safe_indexing(self.X, rows), _safe_indexing(self.y, rows)
        return _safe_indexing(X, train, axis=1) if get_tags(model).input_tags.pairwise else X, y

    def _fit(self, model: Any, X: Any, y: Any, train: Ints | None) -> Any:
        def own(value: Any) -> Any:
            per_row = train is not None and getattr(value, "__len__", int)() == len(self.y)
            return _safe_indexing(value, train) if per_row else value

        return clone(model).fit(X, y, **{k: own(v) for k, v in self.fit_params.items()})

    def run(
        self, model: Any, votes: list[Params], train: Ints | None, test: Ints | None
    ) -> list[Outcome]:
        """Score a model under each set of vote parameters. With no rows named, leave one out.

        The time of the fit is split evenly, and that of the search goes to the first candidate.
        """
        start = time.perf_counter()
        parts = {"test": self._rows(model, test, train), "train": self._rows(model, train, train)}
        fitted = self._attempt(self._fit, model, *parts["train"], train)
        fit_time = (time.perf_counter() - start) / len(votes)
        if isinstance(fitted, Exception):
            candidates = [fitted] * len(votes)
        else:
            candidates = [self._attempt(voting_by, fitted, vote) for vote in votes]
        sides = ["test", "train"][: 1 + self.with_train]

        @functools.cache
        def queries(side: str) -> Queries:
            is_own = side == "test" and test is None
            X = None if is_own else transformed(fitted, parts[side][0])
            found: Queries = last_step(fitted)[1]._queries(X)
            voters = [last_step(c)[1] for c in candidates if not isinstance(c, Exception)]
            found.depth = max(_depth(voter, found) for voter in voters)
            return found

        def score(candidate: Any, side: str) -> Any:
            return self.scorer(answering(candidate, parts[side][0], queries(side)), *parts[side])

        def outcome(candidate: Any) -> Outcome:
            if isinstance(candidate, Exception):
                return Outcome(fit_time, 0, dict.fromkeys(sides, candidate), False)
            start = time.perf_counter()
            scores = {"test": self._attempt(score, candidate, "test")}
            score_time = time.perf_counter() - start
            scores |= {side: self._attempt(score, candidate, side) for side in sides[1:]}
            return Outcome(fit_time, score_time, scores)

        return list(map(outcome, candidates))


def _depth(model: KVoters, queries: Queries) -> int:
    """Return the neighbours that a model looks at: one more than k shows whether there is a tie."""
    k = model.n_neighbors or 0
    return k + (not model._distance_policy().lowest_first) if k <= queries.available else 1
