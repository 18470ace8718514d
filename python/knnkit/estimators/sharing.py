"""Candidates that differ only in how they vote, and so share one fit and one search."""

import functools
from collections.abc import Callable
from typing import Any

from .classifiers import KNeighborsClassifier
from .pipelines import last_step, with_last_step
from .queries import Queries
from .regressors import KNeighborsRegressor

# The parameters that only the vote reads.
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
# The methods through which a scorer gets a vote.
_ANSWERS = ("predict", "predict_proba", "score")

Params = dict[str, Any]
Voter = KNeighborsClassifier | KNeighborsRegressor


def voter(model: object) -> Voter:
    """Return a model's last step, if its k nearest rows vote."""
    last = last_step(model)[1]
    if not isinstance(last, Voter):
        raise TypeError(
            "the estimator must be knnkit's KNeighborsClassifier or KNeighborsRegressor, or a "
            f"Pipeline that ends in one, not {type(last)}; GridSearchCV takes any other"
        )
    return last


def pop_vote_parameters(model: object) -> Params:
    """Return a model's vote parameters, and leave it the defaults, which suit any fit."""
    last = voter(model)
    vote = {name: getattr(last, name) for name in VOTE_PARAMETERS if hasattr(last, name)}
    last.set_params(**{name: getattr(type(last), name) for name in vote})
    return vote


def _shallow_copy(model: object) -> Any:
    """Copy the attributes. `copy.copy` would go through the pickled state."""
    copy = object.__new__(type(model))
    vars(copy).update(vars(model))
    return copy


def voting_by(model: object, vote: Params) -> Any:
    """Return a fitted model that shares this one's index, and has other vote parameters."""
    last = _shallow_copy(last_step(model)[1])
    vars(last).update(vote)
    last._check()
    return with_last_step(model, last)


def searched(models: list[Any], X: object) -> Queries:
    """Search once, as deep as any of the models looks. X is as their last step takes it."""
    voters = list(map(voter, models))
    queries = voters[0]._queries(X)
    queries.keep(max(_depth(each, queries) for each in voters))
    return queries


def _depth(model: Voter, queries: Queries) -> int:
    """Return the neighbours that a model looks at: one more than k shows whether there is a tie."""
    k = model.n_neighbors or 0
    return k + (not model._distance_policy().lowest_first) if k <= queries.available else 1


def takes_queries(model: object) -> bool:
    """Tell whether a model can vote on a finished search. A subclass's own methods expect rows."""
    cls = type(voter(model))
    ours = KNeighborsClassifier if issubclass(cls, KNeighborsClassifier) else KNeighborsRegressor
    return all(getattr(cls, name, None) is getattr(ours, name, None) for name in _ANSWERS)


def answering(model: object, rows: object, queries: object) -> Any:
    """Return the model for a scorer. Asked about these very rows, its last step gets `queries`."""
    last, stand_in = last_step(model)[1], _shallow_copy(model)

    def shortcut(name: str) -> Callable[..., Any]:
        @functools.wraps(getattr(model, name))
        def method(X: object, *args: Any, **options: Any) -> Any:
            owner, X = (last, queries) if X is rows else (model, X)
            return getattr(owner, name)(X, *args, **options)

        return method

    vars(stand_in).update({name: shortcut(name) for name in _ANSWERS if hasattr(last, name)})
    return stand_in
