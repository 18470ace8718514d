"""Classifiers."""

import dataclasses
import functools
import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score
from sklearn.utils import check_array

from .. import voting
from .._arrays import Array, Floats, Ints
from .._description import Description
from ..ties import VoteTies
from ..voting import NO_DECISION, Electorate
from . import stakes, targets
from .base import documented
from .neighborhoods import KVoters, RadiusNeighbors
from .queries import Block, Queries
from .supervised import Supervised


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _Classifier(ClassifierMixin, Supervised):
    _parameters_doc: ClassVar[str] = """
    vote_ties : str or VoteTies, default="smallest"
        Which class wins a tied vote: the ``"smallest"`` or ``"largest"`` label, the one with the
        ``"nearest"`` member, the most frequent in training (``"prior"``), a ``"random"`` one,
        none (``"abstain"``), or a plugin's choice.
    class_weight : "balanced" or dict, optional
        Multiplies each class's votes. ``"balanced"`` is the inverse of its frequency.
    cost : array_like of shape (classes, classes), optional
        ``cost[true, predicted]`` in the order of `classes_`. Predicts the least expected cost.
    outlier_label : label or "most_frequent", optional
        The prediction for a query with no neighbour, no weight or an abstention, which is otherwise
        an error. It may be of another type than the labels. With several outputs, this and the
        two parameters before it may be lists with an entry for each.
    """
    _attributes_doc: ClassVar[str] = """
    classes_ : ndarray, or a list with one for each output
        The labels, ascending.
    outputs_2d_ : bool
        Whether there are several outputs.
    outlier_label_ : list or None
        The outlier label of each output.
    """

    vote_ties: str | VoteTies = "smallest"
    class_weight: Any = None
    cost: Any = None
    outlier_label: Any = None

    def _learn(self, y: Array) -> dict[str, Any]:
        if y.shape[1:] == (1,):
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected; pass y.ravel()",
                DataConversionWarning,
                stacklevel=3,
            )
        classes, codes = zip(*map(targets.encode, y.reshape(len(y), -1).T), strict=True)
        return {
            "classes_": list(classes) if classes[1:] else classes[0],
            "outputs_2d_": len(classes) > 1,
            "_codes": codes,
            "_counts": [np.bincount(own) for own in codes],
        }

    def _check(self) -> list[Description]:
        self._electorates()
        self._outliers()
        return [*super()._check(), self._vote_policy()]

    def _vote_policy(self) -> VoteTies:
        return self._find(VoteTies, "vote_ties", self.vote_ties)

    def _classes(self) -> list[Array]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _width(self, voters: int) -> int:
        classes = max(map(len, self._counts))
        return classes if self.cost is not None else min(classes // voting.CLASSES_PER_VOTE, voters)

    def _electorates(self) -> list[Electorate]:
        class_weight, cost, count = self.class_weight, self.cost, len(self._codes)
        outputs = zip(self._classes(), self._counts, self._codes, strict=True)
        if class_weight is None and cost is None:
            return [Electorate(*output, None, None) for output in outputs]
        listed = count > 1 and isinstance(class_weight, list | tuple)
        factors = stakes.per_output(class_weight, "class_weight", count, listed)
        listed = count > 1 and stakes.lists_matrices(cost)
        matrices = stakes.per_output(cost, "cost", count, listed)
        return [
            Electorate(*own, stakes.class_weights(factor, *own[:2]), stakes.costs(matrix, own[0]))
            for own, factor, matrix in zip(outputs, factors, matrices, strict=True)
        ]

    def _outliers(self) -> list[Any] | None:
        label = self.outlier_label
        if label is None:
            return None
        listed = isinstance(label, list | tuple) or np.ndim(label) > 0
        labels = stakes.per_output(label, "outlier_label", len(self._codes), listed)
        return list(map(stakes.outlier, labels, self._classes(), self._counts))

    @property
    def outlier_label_(self) -> list[Any] | None:
        """The outlier label of each output."""
        return self._outliers() if self._codes else None

    def _with_outlier(self, output: int, queries: Queries, undecided: Array) -> Array:
        """Return an output's classes and then its outlier label, which some queries need."""
        labels = self._outliers()
        if labels is None:
            rows = queries.numbered(np.flatnonzero(undecided))
            raise ValueError(
                f"No neighbors found for test samples {rows[:10].tolist()} ({len(rows)} in all), "
                "or only zero weights, or a tied vote in which vote_ties chose to abstain; set "
                "outlier_label, or use a larger radius or max_distance"
            )
        return stakes.with_outlier(self._classes()[output], labels[output])

    def _labels(self, rows: Ints) -> Array:
        outputs = [
            own[codes[rows]] for own, codes in zip(self._classes(), self._codes, strict=True)
        ]
        return _side_by_side(outputs)

    def predict(self, X: Any) -> Array:
        """Predict labels.

        Parameters
        ----------
        X : array_like or None
            Queries. None predicts each training row from the others: leave-one-out.

        Returns
        -------
        ndarray of shape (queries,) or (queries, outputs)

        Raises
        ------
        ValueError
            If a query has no decision, and there is no ``outlier_label``.
        """
        queries = self._queries(X)
        electorates, policy = self._electorates(), self._vote_policy()
        winners = [np.empty(queries.count, np.int64) for _ in electorates]
        for (where, ballots, _), weights in self._votes(queries):
            seed = functools.partial(queries.seeds, where)
            for own, electorate in zip(winners, electorates, strict=True):
                votes = voting.tally(ballots, weights, electorate)
                own[where] = voting.elect(votes, ballots, weights, electorate, policy, seed)[0]
        outputs = []
        for output, (own, classes) in enumerate(zip(winners, self._classes(), strict=True)):
            if own[own.argmin()] == NO_DECISION:  # which, as an index, is the last place
                classes = self._with_outlier(output, queries, own == NO_DECISION)
            outputs.append(classes.take(own))
        return _side_by_side(outputs)

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, with ``class_weight`` and without ``cost``.

        A query with no neighbour or no weight has all of it on ``outlier_label``. If that is not a
        class, its shares are all 0, with a warning.

        Parameters
        ----------
        X : array_like or None
            As for `predict`.

        Returns
        -------
        ndarray of shape (queries, classes), or a list with one for each output
        """
        queries, electorates = self._queries(X), self._electorates()
        tables = [np.zeros((queries.count, len(own.classes))) for own in electorates]
        silent = np.empty((len(tables), queries.count), np.bool_)
        for (where, ballots, _), weights in self._votes(queries):
            for output, electorate in enumerate(electorates):
                votes = voting.tally(ballots, weights, electorate)
                voting.share_out(votes, tables[output], where)
                silent[output, where] = votes.most == 0
        for output in np.flatnonzero(silent.any(axis=1)).tolist():
            *classes, label = targets.objects(self._with_outlier(output, queries, silent[output]))
            certain = [own in {label} for own in classes]  # == need not give a bool, as for pd.NA
            tables[output][silent[output]] = certain
            if not any(certain):
                warnings.warn(
                    f"Outlier label {label} is not in training classes, so the probabilities of "
                    "outliers are all 0",
                    UserWarning,
                    stacklevel=2,
                )
        return tables if self.outputs_2d_ else tables[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. A query with several outputs counts if all of them are right.

        Parameters
        ----------
        X : array_like or None
            As for `predict`.
        y : array_like
            The true labels.
        sample_weight : array_like of shape (queries,), optional
        """
        predicted = self.predict(X)
        truth = targets.read(y, len(predicted))
        guessed, true = (own.reshape(len(truth), -1).T for own in (predicted, truth))
        if len(guessed) != len(true):
            raise ValueError(f"y has {len(true)} outputs, but the model has {len(guessed)}")
        right = np.all([*map(targets.matches, guessed, true, self._classes())], axis=0)
        if sample_weight is None:
            return float(right.mean())
        weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
        return float(accuracy_score(np.ones_like(right), right, sample_weight=weights))

    def _outcomes(self, queries: Queries, block: Block, weights: Floats) -> list[dict[str, Any]]:
        ballots, policy, outliers = block.ballots, self._vote_policy(), self._outliers()
        seed = functools.partial(queries.seeds, block.where)
        totals: list[list[dict[Any, float]]] = []
        predictions, tied = [], set()
        for output, electorate in enumerate(self._electorates()):
            votes = voting.tally(ballots, weights, electorate)
            winners, ties = voting.elect(votes, ballots, weights, electorate, policy, seed)
            labels = [*targets.objects(electorate.classes), outliers and outliers[output]]
            predictions.append([labels[winner] for winner in winners])
            totals.append([{} for _ in winners])
            for query, place, total in zip(*votes.cells(votes.totals), strict=True):
                totals[-1][query][labels[place]] = float(total)
            tied.update(ties.tolist())

        def of(outputs: list[Any], at: int) -> Any:
            return [own[at] for own in outputs] if self.outputs_2d_ else outputs[0][at]

        return [
            {
                "prediction": of(predictions, at),
                "totals": of(totals, at),
                "vote_tie": policy.name if at in tied else None,
            }
            for at in range(len(block.where))
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _side_by_side(outputs: list[Array]) -> Array:
    """Return one output as it is, and several along a last axis."""
    return targets.side_by_side(outputs) if outputs[1:] else outputs[0]


@documented
@dataclasses.dataclass(eq=False, repr=False)
class KNeighborsClassifier(_Classifier, KVoters):
    """Predict the class that wins a vote of the k nearest training rows.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.KNeighborsClassifier(3).fit([[0, 0], [2, 0], [0, 2]], ["a", "b", "b"])
    >>> model.predict([[0.4, 0.3]]).tolist()
    ['b']
    """


@documented
@dataclasses.dataclass(eq=False, repr=False)
class RadiusNeighborsClassifier(_Classifier, RadiusNeighbors):
    """Predict the class that wins a vote of the training rows within a radius.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.RadiusNeighborsClassifier(1.5, outlier_label="unknown")
    >>> model.fit([[0], [1], [5]], ["a", "a", "b"]).predict([[4], [9]]).tolist()
    ['b', 'unknown']
    """
