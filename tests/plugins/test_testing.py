"""`knnkit.testing` passes what is sound, and each check catches the fault that it is for."""

import itertools
import threading

import numba
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from knnkit import DistanceTies, Metric, VoteTies, Weighting, testing
from knnkit.metrics.builtin import METRICS
from knnkit.ties import TIE_POLICIES
from knnkit.weightings import WEIGHTINGS


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
def test_built_in_metrics_pass(metric, rng):
    testing.check_metric(metric, rng.random((90, 2)) if metric.column_order else None)


def test_samples_of_every_kind(rng):
    frame = pd.DataFrame({"size": rng.random(400), "kind": rng.choice(["x", "y", None], 400)})
    testing.check_metric("gower", frame)
    testing.check_metric("cosine", scipy.sparse.random(80, 30, 0.2, random_state=0))
    testing.check_metric("hamming", ["abc", "abd", "xbc"])
    testing.check_metric("jaccard", rng.random((80, 70)) < 0.3)
    testing.check_metric(lambda a, b: abs(a - b).sum(), [[0, 1], [2, 5]])


@pytest.mark.parametrize("weighting", WEIGHTINGS, ids=repr)
def test_built_in_weightings_pass(weighting):
    testing.check_weighting(weighting.name)


@pytest.mark.parametrize("policy", TIE_POLICIES, ids=repr)
def test_built_in_policies_pass(policy):
    check = testing.check_vote_ties if isinstance(policy, VoteTies) else testing.check_distance_ties
    check(policy.name, classes=["ant", "bee", "cat"])


def manhattan(Q, X):
    return abs(Q[:, None] - X).sum(axis=2)


def locked(function):
    lock = threading.Lock()
    return lambda *data: lock and function(*data)


def too_eager(a, b, cutoff):
    distance = 0.0
    for column in range(len(a)):
        distance += abs(a[column] - b[column])
    return np.inf if distance >= cutoff else distance


def float64_only(a, b):
    return abs(a[0] - b[0]) * a.itemsize


FAULTY_METRICS = [
    (Metric.from_batch("m", lambda Q, X: manhattan(Q, X).ravel()), "returned shape"),
    (Metric.from_formula("m", lambda a, b: ((a - b) ** 2 / (a + b)).sum()), "gave NaN"),
    (Metric.from_formula("m", lambda a, b: (a - b).sum()), "declare allow_negative"),
    (Metric.from_formula("m", lambda a, b: ((a - b) ** 2).sum(), triangle=True), "shortcut"),
    (Metric.from_formula("m", lambda a, b: (a - b).clip(0).sum(), triangle=True), "is the query"),
    (Metric.from_formula("m", lambda a, b: abs(a - b).sum(), allow_nan=True), "rows with NaN"),
    (Metric.from_batch("m", lambda Q, X: manhattan(Q, X) + 1e-15 * len(X)), "in any block"),
    (Metric.from_transform("m", lambda rows: rows - rows.mean(axis=0)), "in any block"),
    (Metric.from_compiled("m", too_eager), "whatever the cutoff"),
    (Metric.from_compiled("m", numba.njit(float64_only)), "float32 and float64"),
    (Metric.from_batch("m", locked(manhattan)), "survive pickling"),
    (Metric.from_batch("m", manhattan, fit=lambda X: {"seen": {1, 2}}), "survive saving"),
]


@pytest.mark.parametrize(("metric", "fault"), FAULTY_METRICS, ids=lambda x: str(x))
def test_a_faulty_metric_is_caught(metric, fault):
    with pytest.raises(AssertionError, match=f"(?s)metric 'm' must.*{fault}"):
        testing.check_metric(metric)


@pytest.mark.parametrize(
    ("weighting", "fault"),
    [
        (Weighting("w", lambda d: d[:, 0]), "returned shape"),
        (Weighting("w", lambda d: 1 - d), "negative"),
        (Weighting("w", lambda d: np.where(d == 0, np.nan, d)), "NaN"),
        (Weighting("w", lambda d: np.exp(-d / (1 + d.mean()))), "in any batch"),
        (Weighting("w", lambda d: np.exp(d[:, :1] - d), pointwise=True), "pointwise"),
        (Weighting("w", locked(np.exp)), "survive pickling"),
    ],
)
def test_a_faulty_weighting_is_caught(weighting, fault):
    with pytest.raises(AssertionError, match=f"(?s)weighting 'w' must.*{fault}"):
        testing.check_weighting(weighting)


def taking_turns(values):
    turns = itertools.count()
    return lambda tie: np.roll(getattr(tie, values), next(turns) // 7)


@pytest.mark.parametrize(
    ("policy", "fault"),
    [
        (DistanceTies("p", lambda tie: range(len(tie.indices))), "not tied"),
        (DistanceTies("p", lambda tie: tie.indices[:1]), "at least"),
        (DistanceTies("p", taking_turns("indices")), "in any batch"),
        (DistanceTies("p", lambda tie: tie.indices[::-1], lowest_first=True), "lowest_first"),
        (DistanceTies("p", locked(lambda tie: tie.indices)), "survive pickling"),
        (VoteTies("p", lambda tie: 0), "one of the tied classes"),
        (VoteTies("p", lambda tie, turn=taking_turns("classes"): turn(tie)[0]), "in any batch"),  # noqa: B008
        (VoteTies("p", locked(lambda tie: None)), "survive pickling"),
    ],
)
def test_a_faulty_policy_is_caught(policy, fault):
    check = testing.check_vote_ties if isinstance(policy, VoteTies) else testing.check_distance_ties
    with pytest.raises(AssertionError, match=f"(?s)policy 'p' must.*{fault}"):
        check(policy)


@pytest.mark.parametrize("name", ["check_weighting", "check_distance_ties", "check_vote_ties"])
def test_a_bare_function_is_refused(name):
    with pytest.raises(TypeError, match="must be a name or a"):
        getattr(testing, name)(abs)


def test_the_distances_of_one_query_will_do():
    with pytest.raises(AssertionError, match="negative weight"):
        testing.check_weighting(Weighting("linear", lambda d: 2 - d), [1, 2, 3])
