"""Checks for a plugin's own tests. Each raises `AssertionError`, which says what is wrong."""

import contextlib
import dataclasses
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from . import plugins
from ._arrays import Array, Flags, Floats
from ._description import Description
from ._input import Rows, Schema, Table, dense
from ._knnkit import pairwise
from .estimators import KNeighborsClassifier
from .index import EXACT, Index, UnsuitableAlgorithm, pairwise_distances
from .metrics import Choice, FittedMetric, Metric
from .metrics.bounds import BoundedPoints
from .ties import DistanceTies, VoteTies
from .weightings import Weighting

__all__ = ["check_distance_ties", "check_metric", "check_vote_ties", "check_weighting"]

# Checking the triangle inequality takes the cube of this.
_MOST_ROWS = 300

_T = TypeVar("_T")


@contextlib.contextmanager
def _expecting(description: Description, what: str) -> Iterator[None]:
    """Report whatever goes wrong as a failure to meet this expectation."""
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{description.label} must {what}: {str(error).strip()}") from error


def _same(found: ArrayLike, expected: ArrayLike) -> None:
    np.testing.assert_array_equal(found, expected, verbose=False)


def _pickled(value: _T) -> _T:
    copy: _T = pickle.loads(pickle.dumps(value))
    return copy


def check_metric(
    metric: Metric | str, X: object = None, metric_params: Mapping[str, Any] | None = None
) -> None:
    """Check that a metric is what it declares, and gives one answer however it is asked.

    Parameters
    ----------
    metric : Metric or str
        The description, or its registered name.
    X : array_like, optional
        Rows like those that it is meant for; the first 300 are used. By default, 8 columns of
        numbers between 0 and 1, some of them 0; or short series of small integers.
    metric_params : dict, optional
        The metric's parameters.

    Examples
    --------
    >>> import knnkit.testing
    >>> knnkit.testing.check_metric("canberra")
    """
    metric = plugins.find_metric(metric)
    choice = Choice.of(metric, metric_params, plugins.find_metric)
    accepts = choice.accepts
    if X is None:
        X = sample = _sample() > 0.5 if accepts.binary else _sample()
        if accepts.sequences == "always":
            X = [(4 * row).round()[: 5 + at % 4] for at, row in enumerate(sample)]
    table = accepts.table(X, "X").part(0, _MOST_ROWS)

    def distances(rows: object) -> Floats:
        return pairwise_distances(rows, None, metric, metric_params)

    with _expecting(metric, "give a distance for each pair of rows"):
        matrix, schema = distances(table), Schema.of(table, accepts)
        fitted = FittedMetric(choice, schema, rows := schema.rows(table, to_store=True))
    tolerance = fitted.metric.tolerance
    slack = tolerance * np.median(abs(matrix[np.isfinite(matrix)]).tolist() or 0)
    if not fitted.allow_negative:
        with _expecting(metric, "declare allow_negative, or give no negative distance"):
            _require_none(matrix < -slack, "it is negative")
    if fitted.triangle:
        with _expecting(metric, "be symmetric and obey the triangle inequality, as it declares"):
            _check_triangle(matrix, tolerance)

    if fitted.is_bounded:
        with _expecting(metric, "be at least its lower bound"):
            bounds = _bounds(fitted, rows)
            _require_none(bounds > matrix + tolerance * abs(matrix), "the bound is greater")

    index = Index(table, metric, metric_params, "brute")
    with _expecting(metric, "give a pair the same distance in any block (BLAS products do not)"):
        _check_blocks(index, table, matrix)
    for algorithm in EXACT:
        with (
            _expecting(metric, f"find its nearest rows by {algorithm!r}, whatever the cutoff"),
            contextlib.suppress(UnsuitableAlgorithm),
        ):
            _check_search(Index(table, metric, metric_params, algorithm), table, matrix)
    with _expecting(metric, "survive pickling"):
        _check_search(_pickled(index), table, matrix)
    with _expecting(metric, "survive saving"), tempfile.TemporaryDirectory() as folder:
        index.save(path := Path(folder, "index"))
        _check_search(Index.load(path, metric=metric), table, matrix)

    if schema.layout == "dense" and schema.dtype.startswith("float"):
        narrow = dense(table.values).astype(np.float32)
        with _expecting(metric, "take float32 and float64 rows alike"):
            wide = distances(narrow.astype(np.float64))
            np.testing.assert_allclose(distances(narrow), wide, 1e-3, 1e3 * slack, verbose=False)
        if accepts.nan:
            narrow[np.random.default_rng(0).random(narrow.shape) < 0.2] = narrow[0] = np.nan
            with _expecting(metric, "take rows with NaN, as it declares"):
                distances(narrow)


def _sample() -> Floats:
    """Return random rows, midpoints of some (a tight triangle inequality), and duplicates."""
    rng = np.random.default_rng(0)
    rows = rng.random((120, 8))
    rows[:, 1:] *= rng.random((120, 7)) > 0.2
    return np.concatenate([rows, (rows[:50] + rows[50:100]) / 2, rows[:10]])


def _require_none(faults: Flags, problem: str) -> None:
    if faults.any():
        first, second = np.argwhere(faults)[0]
        raise AssertionError(f"between rows {first} and {second}, {problem}")


def _bounds(fitted: FittedMetric, rows: Rows) -> Floats:
    """Return the lower bound for each pair, or minus infinity where it says nothing."""
    bounded = fitted.points(rows)
    assert isinstance(bounded, BoundedPoints)
    bounds: Floats = pairwise(fitted.indexed.routine, bounded.points, bounded.points, 1)
    return np.where(bounded.unbounded | bounded.unbounded.T, -np.inf, bounds)


def _check_triangle(matrix: Floats, tolerance: float) -> None:
    _require_none(~np.isclose(matrix, matrix.T, tolerance, 0), "it depends on which is the query")
    for via in range(len(matrix)):
        detours = matrix[:, via, None] + matrix[via]
        _require_none(
            matrix * (1 - tolerance) > detours * (1 + tolerance), f"row {via} is a shortcut"
        )


def _check_blocks(index: Index, table: Table, matrix: Floats) -> None:
    rng, count = np.random.default_rng(0), len(matrix)
    for queries, rows in ((1, 1), (1, count), (3, 5), (count, 1), (17, 33)) * 4:
        start = int(rng.integers(max(count - queries, 0) + 1))
        allow = rng.permutation(count) < rows
        found = index.search(table.part(start, start + queries), allow.sum(), allow=allow)
        _same(found.distances, np.take_along_axis(matrix[start:][:queries], found.indices, 1))


def _check_search(index: Index, table: Table, matrix: Floats) -> None:
    nearest = matrix.argsort(axis=1, kind="stable")[:, :5]
    distances = np.take_along_axis(matrix, nearest, 1)
    found = index.search(table, nearest.shape[1])
    _same(found.indices, nearest)
    _same(found.distances, distances)
    _same(index.count_radius(table, distances[:, -1]), (matrix <= distances[:, -1:]).sum(axis=1))


def check_weighting(
    weighting: Weighting | str,
    distances: ArrayLike | None = None,
    weight_params: Mapping[str, Any] | None = None,
) -> None:
    """Check that a weighting gives valid weights, which depend on one query's neighbours alone.

    Parameters
    ----------
    weighting : Weighting or str
        The description, or its registered name.
    distances : array_like, shape (queries, neighbours), optional
        By default, numbers up to 3, with ties and exact matches.
    weight_params : dict, optional
        The weighting's parameters.

    Examples
    --------
    >>> import knnkit.testing
    >>> knnkit.testing.check_weighting("gaussian", weight_params={"sigma": 2})
    """
    weighting, params = plugins.resolve(Weighting, weighting, "weighting"), weight_params or {}
    weighting.check(params)
    if distances is None:
        distances = np.random.default_rng(0).uniform(0, 3, (40, 5))
        distances[:10], distances[0], distances[1] = distances[:10].round(), 0, 1
    table = np.sort(np.array(distances, np.float64, ndmin=2), axis=1)
    indices = np.arange(table.size).reshape(table.shape)

    with _expecting(weighting, "give a valid weight for each neighbour"):
        weights = weighting.weigh(table, indices, params)
        weighting.weigh(table[:, :1], indices[:, :1], params)

    def check_part(part: Any, weighting: Weighting = weighting) -> None:
        alone = weighting.weigh(table[part], indices[part], params)
        np.testing.assert_allclose(alone, weights[part], 1e-12, verbose=False)

    with _expecting(weighting, "weigh a query's neighbours alike in any batch"):
        for query in range(len(table)):
            check_part([query])
    if weighting.pointwise:
        with _expecting(weighting, "weigh each neighbour on its own, as pointwise declares"):
            for neighbor in range(table.shape[1]):
                check_part(np.s_[:, [neighbor]])
    with _expecting(weighting, "survive pickling"):
        check_part(..., _pickled(weighting))


def check_distance_ties(policy: DistanceTies | str, classes: Sequence[Any] = (0, 1, 2)) -> None:
    """Check that a policy picks among the tied rows, and alike in any batch and algorithm.

    Parameters
    ----------
    policy : DistanceTies or str
        The description, or its registered name.
    classes : sequence
        The labels to give the rows.

    Examples
    --------
    >>> import knnkit.testing
    >>> knnkit.testing.check_distance_ties("random")
    """
    policy = plugins.resolve(DistanceTies, policy, "policy")
    answers = _check_policy("distance_ties", policy, classes)
    if policy.lowest_first:
        called = dataclasses.replace(policy, lowest_first=False)
        with _expecting(policy, "take the lowest rows, as lowest_first declares"):
            _same(_check_policy("distance_ties", called, classes), answers)


def check_vote_ties(policy: VoteTies | str, classes: Sequence[Any] = (0, 1, 2)) -> None:
    """Check that a policy picks a tied class or abstains, and alike in any batch and algorithm.

    Parameters
    ----------
    policy : VoteTies or str
        The description, or its registered name.
    classes : sequence
        The labels to give the rows.

    Examples
    --------
    >>> import knnkit.testing
    >>> knnkit.testing.check_vote_ties("nearest", classes=["ant", "bee"])
    """
    _check_policy("vote_ties", plugins.resolve(VoteTies, policy, "policy"), classes)


def _check_policy(parameter: str, policy: Description, classes: Sequence[Any]) -> Array:
    """Classify points of a small grid, where most k-th places and many votes are tied."""
    rng = np.random.default_rng(0)
    X, Q = rng.integers(0, 6, (90, 2)), rng.integers(0, 11, (60, 2)) / 2
    y = rng.choice(np.asarray(classes), len(X))

    def fitted(algorithm: str = "brute") -> KNeighborsClassifier:
        options: dict[str, Any] = {parameter: policy, "outlier_label": "no decision"}
        return KNeighborsClassifier(4, algorithm=algorithm, **options).fit(X, y)

    def answer(model: KNeighborsClassifier, queries: Floats) -> Array:
        return np.column_stack(
            [model.predict(queries).astype(object), model.predict_proba(queries)]
        )

    with _expecting(policy, "make a valid choice in every tie"):
        answers = answer(model := fitted(), Q)
    with _expecting(policy, "choose alike in any batch (draw random numbers from a batch's seeds)"):
        _same(answer(model, Q[::-1])[::-1], answers)
        _same(np.concatenate([answer(model, query[None]) for query in Q]), answers)
    with _expecting(policy, "choose alike under every algorithm"):
        for algorithm in EXACT:
            _same(answer(fitted(algorithm), Q), answers)
    with _expecting(policy, "survive pickling"):
        _same(answer(_pickled(model), Q), answers)
    return answers
