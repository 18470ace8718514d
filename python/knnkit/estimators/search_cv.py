"""Choosing k, and any other parameter, by cross-validation."""

import dataclasses
import math
import operator
import time
import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from .._input import is_sparse
from .._messages import unknown
from ..index.progress import bar
from . import curve, results, sharing, targets
from .curve import ErrorCurve
from .explanation import Explanation
from .folds import Outcome, Trial
from .pipelines import check_blind_to_y, last_step, transformed
from .sharing import Params
from .state import Versioned

# A model to fit, and the vote parameters of the candidates that share it, by their number.
Family = tuple[Any, dict[int, Params]]


@dataclasses.dataclass(eq=False, repr=False)
class KNeighborsSearchCV(Versioned, GridSearchCV):
    """`GridSearchCV` for nearest neighbours: the same scores, from far fewer searches.

    Candidates that differ only in how they vote (k, weights, ties, costs) share one fit and one
    search on each fold.

    Parameters
    ----------
    estimator : KNeighborsClassifier, KNeighborsRegressor, or a Pipeline that ends in one
        The model to tune. It is cloned, and stays unfitted.
    param_grid : dict or list of dict, optional
        As for `GridSearchCV`. By default, odd k up to the square root of the number of rows.
    cv : int, splitter, iterable or "loo", default=5
        ``"loo"`` is leave-one-out by one fit and one search, scored on the pooled predictions.
        It refuses a model in which an earlier step learns from y or resamples.
    scoring : str, callable, list or dict, optional
        As for `GridSearchCV`.
    refit : bool, "elbow", str or callable, default=True
        ``"elbow"`` refits at `elbow_k_`. The others are as for `GridSearchCV`.
    n_jobs : int, optional
        Folds to run at once, through joblib. Without it, each search uses every core.
    error_score, return_train_score, pre_dispatch, verbose
        As for `GridSearchCV`.
    progress : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    best_k_ : int
        The k of the candidate with the best score.
    elbow_k_ : int
        The k after which a larger one gains little. It is never above `best_k_`.
    best_estimator_, best_params_, best_score_, best_index_
        Those of the candidate that ``refit`` chose.
    cv_results_, scorer_, n_splits_, refit_time_, multimetric_
        As in `GridSearchCV`.

    Examples
    --------
    >>> import knnkit
    >>> from sklearn.datasets import load_wine
    >>> model = knnkit.KNeighborsClassifier(scale="standard")
    >>> search = knnkit.KNeighborsSearchCV(model).fit(*load_wine(return_X_y=True))
    >>> search.best_params_
    {'n_neighbors': 7}
    """

    estimator: Any
    param_grid: Any = None
    cv: Any = 5
    scoring: Any = None
    refit: Any = True
    _: dataclasses.KW_ONLY
    n_jobs: int | None = None
    error_score: Any = np.nan
    return_train_score: bool = False
    pre_dispatch: Any = "2*n_jobs"
    verbose: int = 0
    progress: bool = False

    def fit(self, X: Any, y: Any = None, groups: Any = None, **params: Any) -> Self:
        """Score every candidate, and refit the chosen one on all the rows.

        Parameters
        ----------
        X, y : array_like
            As for the estimator.
        groups : array_like, optional
            For the splitter.
        **params
            For the estimator's ``fit``, such as ``vote_weight``, which is split with the folds.
            With metadata routing, for whichever of it, the scorer and the splitter asks.

        Examples
        --------
        >>> import knnkit
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> search = knnkit.KNeighborsSearchCV(knnkit.KNeighborsClassifier(scale="standard"))
        >>> search.fit(X, y).best_k_
        7
        """
        if y is None:
            raise ValueError("KNeighborsSearchCV requires y to be passed, but the target y is None")
        if isinstance(self.error_score, str) and self.error_score != "raise":
            raise ValueError(f"error_score must be 'raise' or a number, not {self.error_score!r}")
        read = targets.read(y, keep_sparse=True)
        targets.refuse_missing(read)  # before a splitter trips over it
        is_loosely_typed = isinstance(y, list | tuple) or is_sparse(y)
        X, y = indexable(X, read if is_loosely_typed else y)
        # GridSearchCV's own division of the arguments, with or without metadata routing.
        routed = self._get_routed_params_for_fit(
            params if groups is None else {**params, "groups": groups}
        )
        params, rows = dict(routed.estimator.fit), read.shape[0]
        splits = self._splits(X, y, rows, routed.splitter.split)
        candidates = list(ParameterGrid(self._grid(rows, splits)))
        families = self._families(candidates)
        if isinstance(self.cv, str):
            for model, _ in families:
                check_blind_to_y(model, X, y)
        raises = self.error_score == "raise"
        scorer = check_scoring(self.estimator, self.scoring, raise_exc=raises)
        score_params = dict(routed.scorer.score)
        trial = Trial(X, y, params, score_params, scorer, self.return_train_score, raises, rows)
        outcomes = self._evaluate(trial, families, splits)
        results.report_failures(outcomes, self.error_score)

        metrics = results.metrics_of(outcomes)
        self._metric = self._deciding_score(metrics)
        self.multimetric_, self.n_splits_ = metrics is not None, len(splits)
        self.scorer_ = self._scorers() or scorer
        self.cv_results_ = results.tabulate(
            candidates, outcomes, metrics or ["score"], self.error_score
        )
        self._choose(families)
        for stale in ("best_estimator_", "refit_time_", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        if self.refit:
            start, chosen = time.perf_counter(), clone(self.best_params_, safe=False)
            self.best_estimator_ = clone(self.estimator).set_params(**chosen).fit(X, y, **params)
            self.refit_time_ = time.perf_counter() - start
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _splits(self, X: object, y: object, count: int, options: Params) -> list[tuple[Any, Any]]:
        if isinstance(self.cv, str):
            if self.cv != "loo":
                raise ValueError(f"{unknown('cv', self.cv, ['loo'])}, or a number or a splitter")
            if options.get("groups") is not None:
                raise ValueError("cv='loo' cannot keep groups apart; use LeaveOneGroupOut()")
            return [(None, None)]
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if not (splits := list(splitter.split(X, y, **options))):
            raise ValueError("cv gave no splits")
        rows = np.arange(count)  # a split may be a pair of masks
        return [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in splits]

    def _grid(self, rows: int, splits: list[tuple[Any, Any]]) -> Any:
        if self.param_grid is not None:
            return self.param_grid
        sharing.voter(self.estimator)
        fewest = min(rows - 1 if train is None else len(train) for train, _ in splits)
        largest = max(min(round(math.sqrt(rows)) | 1, fewest), 1)
        return {last_step(self.estimator)[0] + "n_neighbors": range(1, largest + 1, 2)}

    def _families(self, candidates: list[Params]) -> list[Family]:
        """Return the models to fit, and for each the vote parameters of its candidates."""
        if not candidates:
            raise ValueError("param_grid has no candidates")
        prefix, last = last_step(self.estimator)
        names = {prefix + name: name for name in sharing.VOTE_PARAMETERS if hasattr(last, name)}
        families: dict[Any, Family] = {}
        default_votes = {}
        for at, params in enumerate(candidates):
            rest = {name: value for name, value in params.items() if name not in names}
            if (key := _identity(rest)) not in families:
                families[key] = clone(self.estimator).set_params(**clone(rest, safe=False)), {}
                default_votes[key] = sharing.pop_vote_parameters(families[key][0])
            given = {names[name]: params[name] for name in params.keys() - rest.keys()}
            families[key][1][at] = default_votes[key] | given
        return list(families.values())

    def _evaluate(
        self, trial: Trial, families: list[Family], splits: list[Any]
    ) -> list[list[Outcome]]:
        """Return each candidate's outcome on each fold."""
        jobs = [(model, votes, split) for model, votes in families for split in splits]
        outcomes: list[list[Outcome]] = [[] for _, votes in families for _ in votes]
        if self.verbose:
            print(f"Scoring {len(outcomes)} candidates on {len(splits)} folds, by {len(jobs)} fits")
        with bar(self.progress, "cross-validate", len(jobs), "fit") as report:
            # Count the jobs as joblib takes them, since not every backend can yield their results.
            def tasks() -> Iterator[Any]:
                for taken, (model, votes, split) in enumerate(jobs):
                    if report:
                        report(taken / len(jobs))
                    yield delayed(trial.run)(model, [*votes.values()], *split)

            runs = Parallel(self.n_jobs, pre_dispatch=self.pre_dispatch)(tasks())
            if report:
                report(1)
        for run, (_, votes, _) in zip(runs, jobs, strict=True):
            for at, outcome in zip(votes, run, strict=True):
                outcomes[at].append(outcome)
        return outcomes

    def _scorers(self) -> dict[str, Any] | None:
        """Return the scorers by name, if ``scoring`` names several."""
        scoring = self.scoring
        if not isinstance(scoring, dict | list | tuple | set):
            return None
        named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
        return {name: check_scoring(self.estimator, each) for name, each in named.items()}

    def _deciding_score(self, metrics: list[str] | None) -> str:
        """Return the name of the score that decides."""
        if metrics is None:
            if isinstance(self.refit, str) and self.refit not in ("elbow", self.scoring):
                raise ValueError(f"{unknown('refit', self.refit, ['elbow'])}, or True or False")
            return "score"
        if self.refit and not callable(self.refit) and self.refit not in metrics:
            raise ValueError(
                f"For multi-metric scoring, refit must be one of {metrics}, a callable or False, "
                f"not {self.refit!r}"
            )
        return self.refit if self.refit in metrics else metrics[0]

    def _choose(self, families: list[Family]) -> None:
        table, votes = self.cv_results_, {at: v for _, vs in families for at, v in vs.items()}
        scores = table[f"mean_test_{self._metric}"]
        best = table[f"rank_test_{self._metric}"].argmin()
        name = last_step(self.estimator)[0] + "n_neighbors"
        others = [_identity({**params, name: None}) for params in table["params"]]
        # The best candidate and those that differ from it only in k, by their k.
        along = {
            int(vote["n_neighbors"]): at
            for at, vote in votes.items()
            if others[at] == others[best] and (at == best or not np.isnan(scores[at]))
        }
        self._k = np.array(sorted(along))
        self._curve = np.array([along[k] for k in self._k])
        bend = curve.elbow(self._k, scores[self._curve])
        self.best_k_, self.elbow_k_ = int(votes[best]["n_neighbors"]), int(self._k[bend])
        if len(self._k) > 1 and self.best_k_ == self._k[-1]:
            warnings.warn(
                f"The best k, {self.best_k_}, is the largest that was scored, so a larger one may "
                f"be better; extend {name!r} in param_grid",
                UserWarning,
                stacklevel=3,
            )
        self._chosen_is_on_curve = not callable(self.refit)
        if callable(self.refit):
            best = range(len(scores))[operator.index(self.refit(table))]
        elif self.refit == "elbow" and not self.multimetric_:
            best = self._curve[bend]
        self.best_index_, self.best_params_ = int(best), table["params"][best]
        self.best_score_ = scores[best]

    def _best(self, X: object) -> tuple[Any, Any]:
        """Return the estimator that ends `best_estimator_`, and X as it gets there."""
        check_is_fitted(self, "cv_results_")
        if not self.refit:
            raise AttributeError("this search has refit=False, so it has no model; leave refit on")
        model = self.best_estimator_
        return last_step(model)[1], transformed(model, X)

    @available_if(lambda self: self.refit)  # type: ignore[untyped-decorator]
    def predict(self, X: Any, **options: Any) -> Any:
        """Call ``predict`` of the refitted model, with options such as ``return_std``.

        Parameters
        ----------
        X : array_like
            Queries.
        **options
            For the model's ``predict``.

        Examples
        --------
        >>> import knnkit
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> search = knnkit.KNeighborsSearchCV(knnkit.KNeighborsClassifier(scale="standard"))
        >>> search.fit(X, y).predict(X[[0, -1]]).tolist()
        [0, 2]
        """
        model, X = self._best(X)
        return model.predict(X, **options)

    def kneighbors(self, X: Any = None, *args: Any, **options: Any) -> Any:
        """Call ``kneighbors`` of the refitted model, after the other steps of a Pipeline.

        Parameters
        ----------
        X : array_like, optional
            Queries. By default the training rows, each of which leaves itself out.
        *args, **options
            For the model's ``kneighbors``.

        Examples
        --------
        >>> import knnkit
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> search = knnkit.KNeighborsSearchCV(knnkit.KNeighborsClassifier(scale="standard"))
        >>> search.fit(X, y).kneighbors(X[:1], 2, return_distance=False).tolist()
        [[0, 20]]
        """
        model, X = self._best(X)
        return model.kneighbors(X, *args, **options)

    def explain(self, X: Any) -> Explanation:
        """Call ``explain`` of the refitted model, after the other steps of a Pipeline.

        Parameters
        ----------
        X : array_like or None
            Queries. None explains each training row from the others.

        Examples
        --------
        >>> import knnkit
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> search = knnkit.KNeighborsSearchCV(knnkit.KNeighborsClassifier(scale="standard"))
        >>> len(search.fit(X, y).explain(X[:1])[0].indices)
        7
        """
        model, X = self._best(X)
        explanation: Explanation = model.explain(X)
        return explanation

    def error_curve(self) -> ErrorCurve:
        """Return the error against k, with the other parameters at their best.

        The training error is the mean over the folds if ``return_train_score`` was set. Otherwise
        it is that of `best_estimator_` on its own rows, which takes one search, or None if there
        was no refit.

        Returns
        -------
        ErrorCurve
            ``k``, ``validation``, ``validation_std``, ``training`` and ``label``. The error is one
            minus the score or, for a ``neg_`` scorer, minus the score.

        Examples
        --------
        >>> import knnkit
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> search = knnkit.KNeighborsSearchCV(knnkit.KNeighborsClassifier(scale="standard"))
        >>> search.fit(X, y).error_curve().k.tolist()
        [1, 3, 5, 7, 9, 11, 13]
        """
        check_is_fitted(self, "cv_results_")
        table, metric = self.cv_results_, self._metric
        scores, spreads = (table[f"{of}_test_{metric}"][self._curve] for of in ("mean", "std"))
        training = None
        if f"mean_train_{metric}" in table:
            training = table[f"mean_train_{metric}"][self._curve]
        elif self.refit and self._chosen_is_on_curve:
            scorer = self.scorer_[metric] if isinstance(self.scorer_, dict) else self.scorer_
            model = last_step(self.best_estimator_)[1]
            training = curve.training_scores(model, self._k, scorer, metric)
        name = self.scoring.get(metric) if isinstance(self.scoring, dict) else self.scoring
        name = name or ("accuracy" if is_classifier(self.estimator) else "r2")
        is_named = isinstance(name, str | list | tuple | set)
        top, label = curve.as_error(name if isinstance(name, str) else metric, is_named, scores)
        training = None if training is None else top - training
        return ErrorCurve(self._k.copy(), top - scores, spreads, training, label)


def _identity(params: Params) -> tuple[Any, ...]:
    """Return a key that is the same for candidates with the very same values."""
    plain = (str, int, float, np.generic)
    return tuple(
        (name, (type(value), value) if isinstance(value, plain) else id(value))
        for name, value in sorted(params.items())
    )
