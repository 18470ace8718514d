"""Weights, ties, costs and averages, against a vote counted one query at a time."""

import tracemalloc
from collections import Counter
from fractions import Fraction

import knnkit
import numpy as np
import oracle
import pytest
import scipy.sparse
from knnkit import KNeighborsClassifier as Classifier
from knnkit import KNeighborsRegressor as Regressor
from knnkit.estimators import queries as blocks
from numpy.testing import assert_allclose, assert_array_equal

# Whole Manhattan distances on a small grid: most places and many votes are tied, and exactly so.
_rng = np.random.default_rng(0)
X, Q = _rng.integers(0, 5, (70, 3)), _rng.integers(-1, 6, (60, 3))
Y = _rng.choice(4, 70, p=[0.15, 0.2, 0.4, 0.25])
COST = _rng.integers(1, 4, (4, 4)) * (1 - np.eye(4, dtype=int))


@pytest.fixture(params=["one block", "many blocks and classes"])
def any_blocks(request, monkeypatch):
    if request.param == "many blocks and classes":
        for name, size in {"_SEARCHED": 50, "_VOTING": 30}.items():
            monkeypatch.setattr(blocks, name, size)
        monkeypatch.setattr(knnkit.voting.classes, "CLASSES_PER_VOTE", 0)


def neighbourhoods(queries, k=None, ties="first", limit=np.inf):
    matrix = oracle.distances(X if queries is None else queries, X, "manhattan")
    others = ~np.eye(len(X), dtype=bool) if queries is None else None
    for distances, rows in oracle.select(matrix, k, limit, ties != "first", others):
        if ties == "last" and len(rows) > k:
            kept = np.sort(np.lexsort((-rows, distances))[:k])
            distances, rows = distances[kept], rows[kept]
        yield distances, rows


def weights_of(distances, weights):
    if weights == "uniform":
        return [1] * len(distances)
    return [int(d == 0) if 0 in distances else Fraction(1, int(d)) for d in distances]


def vote(distances, rows, weights="uniform", vote_ties="smallest", class_weight=None, cost=None):
    totals, sizes = Counter(), Counter(Y)
    for label, weight in zip(Y[rows], weights_of(distances, weights), strict=True):
        totals[label] += weight * (Fraction(1, sizes[label]) if class_weight else 1)
    if not totals:
        return -1
    merits = [
        totals[c] if cost is None else -sum(totals[true] * int(cost[true, c]) for true in range(4))
        for c in range(4)
    ]
    tied = [c for c in range(4) if merits[c] == max(merits)]
    return {
        "smallest": tied[0],
        "largest": tied[-1],
        "nearest": next((label for label in Y[rows] if label in tied), tied[0]),
        "prior": max(tied, key=sizes.get),
        "abstain": -1 if tied[1:] else tied[0],
    }[vote_ties]


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("vote_ties", ["smallest", "largest", "nearest", "prior", "abstain"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("stakes", [{}, {"class_weight": "balanced"}, {"cost": COST}], ids=list)
def test_classifiers(vote_ties, weights, stakes):
    rules = {"weights": weights, "vote_ties": vote_ties, **stakes}
    for queries in (Q, None):
        for ties, limit in [("first", np.inf), ("last", np.inf), ("all", 2), ("last", 1)]:
            model = Classifier(4, p=1, distance_ties=ties, max_distance=limit, outlier_label=-1)
            expected = [vote(*own, **rules) for own in neighbourhoods(queries, 4, ties, limit)]
            assert_array_equal(model.set_params(**rules).fit(X, Y).predict(queries), expected)
        model = knnkit.RadiusNeighborsClassifier(2, p=1, outlier_label=-1, **rules).fit(X, Y)
        expected = [vote(*own, **rules) for own in neighbourhoods(queries, limit=2)]
        assert_array_equal(model.predict(queries), expected)
        assert [one.prediction for one in model.explain(queries)] == expected


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("ties", ["first", "last", "all"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_regressors(ties, weights, rng):
    y, expected = rng.normal(size=(len(X), 2)), []
    for distances, rows in neighbourhoods(Q, 4, ties):
        copies = [int(weight * 2520) for weight in weights_of(distances, weights)]
        values = y[rows].repeat(copies, axis=0)
        expected.append([values.mean(0), values.std(0), np.median(values, 0)])
    model = Regressor(4, p=1, distance_ties=ties, weights=weights).fit(X, y)
    found = [*model.predict(Q, return_std=True), model.set_params(aggregate="median").predict(Q)]
    assert_allclose(np.stack(found, axis=1), expected, atol=1e-12)


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(("ties", "like"), [("first", "first"), ("last", "last"), ("all", "first")])
def test_kneighbors_has_k_columns_under_every_policy(ties, like):
    found = knnkit.NearestNeighbors(n_neighbors=4, p=1, distance_ties=ties).fit(X).kneighbors(Q)
    assert_array_equal(np.stack(found, axis=1), list(neighbourhoods(Q, 4, like)))


@pytest.mark.parametrize("weights", ["uniform", "distance", "gaussian"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3, 2: 0.1}])
def test_predict_is_the_argmax_of_the_probabilities(weights, class_weight):
    model = Classifier(6, p=1, weights=weights, class_weight=class_weight).fit(X, Y)
    probabilities = model.predict_proba(Q)
    assert_array_equal(model.predict(Q), probabilities.argmax(axis=1))
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal([model.predict_proba(query[None])[0] for query in Q], probabilities)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_many_classes(class_weight, rng):
    rows, y = rng.random((900, 2)), rng.integers(0, 300, 900)
    model = Classifier(weights="distance", class_weight=class_weight).fit(rows, y)
    distances, indices = model.kneighbors()
    totals = ((y[indices, None] == model.classes_) / distances[..., None]).sum(axis=1)
    totals /= np.bincount(y)[model.classes_] if class_weight else 1
    assert_allclose(model.predict_proba(None), totals / totals.sum(axis=1, keepdims=True))
    assert_array_equal(model.predict(None), model.classes_[totals.argmax(axis=1)])


def test_rounding_does_not_decide_a_vote():
    model = Classifier(4, weights="distance").fit([[1], [2], [3], [6]], ["b", "a", "a", "a"])
    assert model.predict([[0]]) == ["a"]
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5]]


def test_class_weight_and_cost():
    rows, y = [[0], [1], [2]], ["healthy", "healthy", "ill"]
    weighted = Classifier(3, class_weight={"ill": 6}).fit(rows, y)
    assert weighted.predict_proba([[0]]).tolist() == [[0.25, 0.75]]
    careful = Classifier(3, cost=[[0, 1], [5, 0]]).fit(rows, y)
    assert careful.predict([[0]]) == ["ill"]
    assert careful.predict_proba([[0]]).tolist() == [[2 / 3, 1 / 3]]


def test_each_output_has_its_own_stakes():
    stakes = {"class_weight": [{1: 4}, "balanced"], "cost": [None, COST]}
    both = Classifier(**stakes).fit(X, np.c_[Y % 2, Y]).predict(Q)
    for output, y in enumerate([Y % 2, Y]):
        alone = Classifier(**{name: value[output] for name, value in stakes.items()})
        assert_array_equal(both[:, output], alone.fit(X, y).predict(Q))


def test_exact_matches_take_all_the_weight_unless_there_is_an_epsilon():
    model = Regressor(3, weights="distance").fit([[0], [0], [1]], [10, 20, 90])
    assert model.predict([[0]]) == 15
    assert model.set_params(weight_params={"epsilon": 1}).predict([[0]]) == (10 + 20 + 45) / 2.5


@pytest.mark.parametrize("unit", [1e-305, 1e-200, 1, 1e200])
@pytest.mark.parametrize("weights", ["distance", "gaussian"])
def test_weights_do_not_depend_on_the_unit(unit, weights):
    model = Regressor(3, weights=weights).fit(np.c_[[1, 2, 4]] * unit, [1e9, 2e9, 4e9])
    own = [1, 1 / 2, 1 / 4] if weights == "distance" else np.exp(-np.r_[1, 4, 16] / 32)
    assert_allclose(model.predict([[0]]), np.average([1e9, 2e9, 4e9], weights=own))


def test_gaussian_weights():
    model = Regressor(3, weights="gaussian", weight_params={"sigma": 2})
    model.fit([[0], [1], [3]], [10, 20, 40])
    expected = np.average([10, 20, 40], weights=np.exp(-np.r_[0, 1, 9] / 8))
    assert_allclose(model.predict([[0], [1e6], [-1e9]]), [expected, 40, 10])
    assert Regressor(2, weights="gaussian").fit([[1], [1]], [2, 4]).predict([[1]]) == 3


@pytest.mark.parametrize("weights", ["distance", "gaussian"])
def test_infinitely_far_rows_weigh_nothing(weights):
    model = Regressor(2, metric="nan_euclidean", weights=weights)
    assert model.fit([[1, np.nan], [np.nan, 1]], [5, 9]).predict([[0, np.nan]]) == 5


@pytest.mark.parametrize("policy", ["distance_ties", "vote_ties"])
def test_random_ties_depend_on_the_seed_and_the_query_alone(policy):
    model = Classifier(2, p=1, **{policy: "random"}).fit(X, Y)
    answers = model.predict(Q)
    assert_array_equal(model.predict(Q[::-1].astype(np.float32))[::-1], answers)
    assert_array_equal(model.predict(scipy.sparse.csr_array(Q)), answers)
    assert_array_equal(model.predict(np.where(Q == 0, -0.0, Q)), answers)
    assert_array_equal([model.predict(query[None])[0] for query in Q], answers)
    assert (model.set_params(random_state=1).fit(X, Y).predict(Q) != answers).any()


@pytest.mark.parametrize("params", [{"distance_ties": "random"}, {"vote_ties": "random"}])
def test_random_ties_are_fair(params, rng):
    model = Classifier(3 if "vote_ties" in params else 1, **params)
    drawn = model.fit([[0], [0], [0], [9]], [0, 1, 2, 3]).predict(rng.random((6000, 1)))
    assert_allclose(np.bincount(drawn, minlength=4), [2000, 2000, 2000, 0], rtol=0.07)


@pytest.mark.parametrize("scale", ["standard", "minmax", "robust"])
def test_ties_survive_scaling(scale):
    rows = np.arange(10)[:, None]
    model = Regressor(1, scale=scale, distance_ties="all").fit(rows, rows[:, 0])
    assert_array_equal(model.predict(rows[:-1] + 0.5), np.arange(9) + 0.5)


@pytest.mark.parametrize("aggregate", ["mean", "median"])
@pytest.mark.parametrize(
    "model", [knnkit.RadiusNeighborsRegressor(1), Regressor(2, max_distance=1)], ids=repr
)
def test_a_regressor_without_neighbours_gives_nan(model, aggregate):
    model.set_params(aggregate=aggregate).fit([[0], [1]], [1, 2])
    with pytest.warns(UserWarning, match="predicting NaN for 1 of them, first in row 1"):
        assert_array_equal(model.predict([[0], [9]], True), [[1.5, np.nan], [0.5, np.nan]])
    with pytest.warns(UserWarning, match="predicting NaN"):
        assert np.isnan(model.predict([[9]]))


@pytest.mark.parametrize(
    ("y", "label"),
    [
        ([1, 2], "none"),
        (["a", "b"], -1),
        (["a", "b"], "unknown"),
        ([False, True], -1),
        (np.uint8([1, 2]), -1),
    ],
)
def test_an_outlier_label_of_another_type(y, label):
    model = Classifier(1, max_distance=1, outlier_label=label).fit([[0], [5]], y)
    assert model.predict([[0], [9]]).tolist() == [y[0], label]
    assert model.predict([[0], [5]]).dtype == model.classes_.dtype
    assert model.score([[0], [9]], y) == 0.5
    with pytest.warns(UserWarning, match="not in training classes"):
        assert model.predict_proba([[0], [9]]).tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize("params", [{"max_distance": 1}, {"weights": lambda d: d < 1}])
@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_no_decision_needs_an_outlier_label(params, method):
    model = Classifier(1, **params).fit([[0], [5]], [0, 1])
    with pytest.raises(ValueError, match=r"samples \[1\].*set outlier_label"):
        getattr(model, method)([[0], [9]])


@pytest.mark.parametrize(
    "model",
    [
        Regressor(3, distance_ties=knnkit.DistanceTies("newest", lambda tie: tie.indices[::-1])),
        Regressor(3, distance_ties="all"),
        knnkit.RadiusNeighborsRegressor(),
    ],
    ids=repr,
)
def test_memory_is_bounded_when_every_row_is_tied(model, monkeypatch):
    monkeypatch.setattr(blocks, "_SEARCHED", 1 << 16)
    model.fit(np.zeros((5000, 1)), np.ones(5000))
    tracemalloc.start()
    predictions = model.predict(np.zeros((1000, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (predictions == 1).all()
    assert peak < 16 * 5000 * 1000 / 8  # an eighth of all the ties


@pytest.mark.parametrize("ties", ["smallest", "largest", "nearest", "prior", "random"])
def test_tied_votes_need_no_table_of_every_class(ties):
    rows = np.arange(20_000.0)[:, None]
    model = Classifier(3, vote_ties=ties).fit(rows, np.arange(20_000))
    tracemalloc.start()
    predicted = model.predict(rows[1:-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7  # such a table has 4e8 cells
    shifts = {"largest": {1}, "nearest": {0}, "random": {-1, 0, 1}}.get(ties, {-1})
    assert set(predicted - rows[1:-1, 0]) == shifts
