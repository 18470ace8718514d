"""Scoring many candidates on one fold."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, get_tags

from .._arrays import Ints
from .._input import dense, is_sparse
from . import sharing
from .pipelines import transformed
from .sharing import Params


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
    score_params: Params
    scorer: Callable[..., Any]
    with_train: bool
    raises: bool
    count: int  # of rows

    def _attempt(self, action: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return action(*arguments, **options)
        except Exception as error:
            if self.raises:
                raise
            return error

    def _rows(self, model: object, rows: Ints | None, train: Ints | None) -> tuple[Any, Any]:
        """Return X and y for some rows, or all. Precomputed distances are to the `train` rows."""
        X, y = self.X, self.y
        is_pairwise = train is not None and get_tags(model).input_tags.pairwise
        if is_pairwise:
            X = X if hasattr(type(X), "shape") else np.asarray(X)
            if X.shape != (self.count, self.count):
                raise ValueError(f"Precomputed matrix must be square, but X has shape {X.shape}")
        if rows is not None:
            X, y = _take(X, rows), _take(y, rows)
        return _safe_indexing(X, train, axis=1) if is_pairwise else X, y

    def _select(self, params: Params, rows: Ints | None) -> Params:
        """Return arguments for some rows: any that has an entry for each row is indexed."""
        return {
            name: _take(value, rows) if rows is not None and _length(value) == self.count else value
            for name, value in params.items()
        }

    def _fit(self, model: object, train: Ints | None) -> Any:
        params = self._select(self.fit_params, train)
        with _or_error_of(lambda: train is None or self._fit(model, None)):
            return clone(model).fit(*self._rows(model, train, train), **params)

    def _search(self, models: list[Any], X: object, rows: Ints | None, train: Ints | None) -> Any:
        """Return what the last step of fitted models is to answer: X, which holds `rows`."""
        model = models[0]

        def on_all_rows() -> None:
            self._fit(model, None)
            sharing.searched(models, transformed(model, self._rows(model, None, train)[0]))

        if not sharing.takes_queries(model):
            return transformed(model, X)
        with _or_error_of(on_all_rows):
            queries = sharing.searched(models, transformed(model, X))
        queries.numbers = rows
        return queries

    def run(
        self, model: object, votes: list[Params], train: Ints | None, test: Ints | None
    ) -> list[Outcome]:
        """Score a model under each set of vote parameters. With no rows named, leave one out.

        The time of the fit is split evenly, and that of the search goes to the first candidate.
        """
        start = time.perf_counter()
        sides = {"test": test, "train": train} if self.with_train else {"test": test}
        parts = {side: self._rows(model, rows, train) for side, rows in sides.items()}
        options = {side: self._select(self.score_params, rows) for side, rows in sides.items()}
        fitted = self._attempt(self._fit, model, train)
        fit_time = (time.perf_counter() - start) / len(votes)
        if isinstance(fitted, Exception):
            candidates = [fitted] * len(votes)
        else:
            candidates = [self._attempt(sharing.voting_by, fitted, vote) for vote in votes]

        @functools.cache
        def queries(side: str) -> Any:
            X = None if side == "test" and test is None else parts[side][0]
            models = [each for each in candidates if not isinstance(each, Exception)]
            return self._attempt(self._search, models, X, sides[side], train)

        def score(candidate: object, side: str) -> Any:
            if isinstance(found := queries(side), Exception):
                return found
            X, y = parts[side]
            model = sharing.answering(candidate, X, found)
            y = dense(y) if is_sparse(y) else y
            return self._attempt(self.scorer, model, X, y, **options[side])

        def outcome(candidate: object) -> Outcome:
            if isinstance(candidate, Exception):
                return Outcome(fit_time, 0, dict.fromkeys(sides, candidate), False)
            start = time.perf_counter()
            scores = {"test": score(candidate, "test")}
            score_time = time.perf_counter() - start
            if self.with_train:
                scores["train"] = score(candidate, "train")
            return Outcome(fit_time, score_time, scores)

        return list(map(outcome, candidates))


@contextlib.contextmanager
def _or_error_of(on_all_rows: Callable[[], object]) -> Iterator[None]:
    """On an error, raise the one that all of X gives, if any: its row numbers are the user's."""
    try:
        yield
    except (ValueError, TypeError):
        try:
            on_all_rows()
        except (ValueError, TypeError) as error:
            raise error from None
        raise


def _length(value: Any) -> int | None:
    if hasattr(type(value), "shape"):
        return value.shape[0] if value.shape else None
    return len(value) if isinstance(value, Sized) and not isinstance(value, str | dict) else None


def _take(data: Any, rows: Any) -> Any:
    is_arrow = type(data).__module__.startswith("pyarrow")  # which scikit-learn 1.6 cannot index
    return data.take(rows) if is_arrow else _safe_indexing(data, rows)
