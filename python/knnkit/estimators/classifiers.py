"""Classifiers."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import sklearn.neighbors
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score
from sklearn.utils import check_array

from .. import voting
from .._arrays import Array, Ints
from .._description import Description
from .._input import is_sparse
from ..ties import DistanceTies, VoteTies
from ..voting import NO_DECISION, Output
from . import class_options, targets
from .docstrings import documented
from .mixins import KNeighborsMixin, RadiusNeighborsMixin
from .neighborhood import Reach, Votes
from .queries import Queries
from .supervised import Supervised

_ATTRIBUTES = """
classes_ : ndarray, or a list with one for each output
    The labels, ascending.
outputs_2d_ : bool
    Whether there are several outputs.
outlier_label_ : list or None
    The outlier label of each output.
"""


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _Classifier(ClassifierMixin, Supervised):
    vote_ties: str | VoteTies = "smallest"
    class_weight: Any = None
    cost: Any = None
    outlier_label: Any = None

    def _learn(self, y: Any) -> dict[str, Any]:
        if y.shape[1:] == (1,):
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected; pass y.ravel()",
                DataConversionWarning,
                stacklevel=3,
            )
        codes: Any
        if is_sparse(y):
            (classes, counts), codes = targets.sparse_classes(y), y
        else:
            classes, codes = zip(*map(targets.encode, y.reshape(len(y), -1).T), strict=True)
            counts = [*map(np.bincount, codes)]
        return {
            "classes_": list(classes) if classes[1:] else classes[0],
            "outputs_2d_": len(classes) > 1,
            "_codes": codes,  # for each output, each row's place in its classes; or a sparse y
            "_counts": counts,
        }

    def _check(self) -> list[Description]:
        self._outputs()
        self._outliers()
        return [*super()._check(), self._vote_policy()]

    def _vote_policy(self) -> VoteTies:
        return self._neighborhood.find(VoteTies, "vote_ties", self.vote_ties)

    def _classes(self) -> list[Array]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _width(self, voters: int) -> int:
        classes = max(map(len, self._counts))
        return classes if self.cost is not None else min(classes // voting.CLASSES_PER_VOTE, voters)

    def _row_codes(self) -> Sequence[voting.Codes]:
        if is_sparse(self._codes):
            return targets.sparse_codes(self._codes, self._classes())
        return tuple(self._codes)

    def _outputs(self) -> list[Output]:
        """Check ``class_weight`` and ``cost``, and return them with each output's labels."""
        class_weight, cost, count = self.class_weight, self.cost, len(self._counts)
        labels = zip(self._classes(), self._counts, self._row_codes(), strict=True)
        if class_weight is None and cost is None:
            return [Output(*output, None, None) for output in labels]
        listed = count > 1 and isinstance(class_weight, list | tuple)
        factors = class_options.per_output(class_weight, "class_weight", count, listed)
        listed = count > 1 and class_options.lists_matrices(cost)
        matrices = class_options.per_output(cost, "cost", count, listed)
        return [
            Output(
                classes,
                counts,
                codes,
                class_options.class_weights(factor, classes, counts),
                class_options.costs(matrix, classes),
            )
            for (classes, counts, codes), factor, matrix in zip(
                labels, factors, matrices, strict=True
            )
        ]

    def _outliers(self) -> list[Any] | None:
        label = self.outlier_label
        if label is None:
            return None
        listed = isinstance(label, list | tuple) or np.ndim(label) > 0
        labels = class_options.per_output(label, "outlier_label", len(self._counts), listed)
        return list(map(class_options.outlier, labels, self._classes(), self._counts))

    @property
    def outlier_label_(self) -> list[Any] | None:
        """The outlier label of each output."""
        return self._outliers() if self._counts else None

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
        return class_options.with_outlier(self._classes()[output], labels[output])

    def _labels(self, rows: Ints) -> Array:
        outputs = zip(self._classes(), self._row_codes(), strict=True)
        return _side_by_side([classes[codes.take(rows)] for classes, codes in outputs])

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

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KNeighborsClassifier(2).fit([[0], [1], [5]], ["a", "a", "b"])
        >>> model.predict([[0.5]]).tolist()
        ['a']
        """
        queries = self._queries(X)
        outputs, policy = self._outputs(), self._vote_policy()
        winners = np.empty((len(outputs), queries.count), np.int64)
        for where, ballots, weights, _ in self._votes(queries):
            seed = functools.partial(queries.seeds, where)
            for at, output in enumerate(outputs):
                tally = voting.tally(ballots, weights, output)
                winners[at][where] = voting.elect(tally, ballots, weights, output, policy, seed)[0]
        labels = []
        for at, classes in enumerate(self._classes()):
            places = winners[at]
            if places[places.argmin()] == NO_DECISION:  # -1, which picks the outlier label
                classes = self._with_outlier(at, queries, places == NO_DECISION)
            labels.append(classes.take(places))
        return _side_by_side(labels)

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

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KNeighborsClassifier(2).fit([[0], [1], [5]], ["a", "a", "b"])
        >>> model.predict_proba([[4]])
        array([[0.5, 0.5]])
        """
        queries, outputs = self._queries(X), self._outputs()
        tables = [np.zeros((queries.count, len(output.classes))) for output in outputs]
        no_votes = np.empty((len(tables), queries.count), np.bool_)
        for where, ballots, weights, _ in self._votes(queries):
            for at, output in enumerate(outputs):
                tally = voting.tally(ballots, weights, output)
                voting.share_out(tally, tables[at], where)
                no_votes[at, where] = tally.most == 0
        for at in np.flatnonzero(no_votes.any(axis=1)).tolist():
            *classes, label = targets.objects(self._with_outlier(at, queries, no_votes[at]))
            certain = [each in {label} for each in classes]  # == need not give a bool, as for pd.NA
            tables[at][no_votes[at]] = certain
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
            How much each query counts.

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KNeighborsClassifier(2).fit([[0], [1], [5]], ["a", "a", "b"])
        >>> model.score([[0], [4]], ["a", "b"])
        0.5
        """
        predicted = self.predict(X)
        truth = targets.read(y, len(predicted))
        guessed, true = (each.reshape(len(truth), -1).T for each in (predicted, truth))
        if len(guessed) != len(true):
            raise ValueError(f"y has {len(true)} outputs, but the model has {len(guessed)}")
        right = np.all([*map(targets.matches, guessed, true, self._classes())], axis=0)
        if sample_weight is None:
            return float(right.mean())
        weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
        return float(accuracy_score(np.ones_like(right), right, sample_weight=weights))

    def _outcomes(self, queries: Queries, votes: Votes) -> list[dict[str, Any]]:
        where, ballots, weights, _ = votes
        policy, outliers = self._vote_policy(), self._outliers()
        seed = functools.partial(queries.seeds, where)
        totals: list[list[dict[Any, float]]] = []
        predictions, tied = [], set()
        for at, output in enumerate(self._outputs()):
            tally = voting.tally(ballots, weights, output)
            winners, ties = voting.elect(tally, ballots, weights, output, policy, seed)
            labels = [*targets.objects(output.classes), outliers and outliers[at]]
            predictions.append([labels[winner] for winner in winners])
            totals.append([{} for _ in winners])
            for query, place, total in zip(*tally.cells(tally.totals), strict=True):
                totals[-1][query][labels[place]] = float(total)
            tied.update(ties.tolist())

        def of(outputs: list[Any], at: int) -> Any:
            return [output[at] for output in outputs] if self.outputs_2d_ else outputs[0][at]

        return [
            {
                "prediction": of(predictions, at),
                "totals": of(totals, at),
                "vote_tie": policy.name if at in tied else None,
            }
            for at in range(len(where))
        ]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _side_by_side(outputs: list[Array]) -> Array:
    """Return one output as it is, and several along a last axis."""
    return targets.side_by_side(outputs) if outputs[1:] else outputs[0]


@documented(_ATTRIBUTES)
@dataclasses.dataclass(eq=False, repr=False)
class KNeighborsClassifier(_Classifier, KNeighborsMixin):
    """Predict the class that wins a vote of the k nearest training rows.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.KNeighborsClassifier(3).fit([[0, 0], [2, 0], [0, 2]], ["a", "b", "b"])
    >>> model.predict([[0.4, 0.3]]).tolist()
    ['b']
    """

    n_neighbors: int = 5
    _: dataclasses.KW_ONLY
    distance_ties: str | DistanceTies = "first"
    max_distance: float | None = None

    def _reach(self) -> Reach:
        return self._nearest(self.max_distance)


# imbalanced-learn's samplers take a classifier only if it is an instance of scikit-learn's class.
sklearn.neighbors.KNeighborsClassifier.register(KNeighborsClassifier)


@documented(_ATTRIBUTES)
@dataclasses.dataclass(eq=False, repr=False)
class RadiusNeighborsClassifier(_Classifier, RadiusNeighborsMixin):
    """Predict the class that wins a vote of the training rows within a radius.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit
    >>> model = knnkit.RadiusNeighborsClassifier(1.5, outlier_label="unknown")
    >>> model.fit([[0], [1], [5]], ["a", "a", "b"]).predict([[4], [9]]).tolist()
    ['b', 'unknown']
    """

    radius: float = 1.0

    def _reach(self) -> Reach:
        return self._within()
