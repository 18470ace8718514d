"""Weightings and tie policies that users write, and estimators that travel with them."""

import io
import pickle
import subprocess
import sys

import joblib
import knnkit
import numpy as np
import pytest
from knnkit import DistanceTies, VoteTies, Weighting
from knnkit import KNeighborsClassifier as Classifier
from knnkit import KNeighborsRegressor as Regressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone

X, Y = [[0], [2], [2], [2], [9]], ["a", "b", "c", "d", "a"]


def test_a_weighting_gets_parameters_and_indices():
    def trusted(distances, indices, trust):
        return np.take(trust, indices).tolist()

    model = Regressor(2, weights=Weighting("trusted", trusted), weight_params={"trust": [1, 3]})
    assert model.fit([[0], [1]], [10, 20]).predict([[0], [1]]).tolist() == [17.5, 17.5]
    with pytest.raises(ValueError, match="'trusted' needs weight_params for: trust"):
        model.set_params(weight_params=None).predict([[0]])


def test_ragged_neighbourhoods_come_in_groups_of_equal_length():
    shapes = []

    def by_rank(distances):
        shapes.append(distances.shape)
        return np.ones_like(distances) / np.arange(1, distances.shape[1] + 1)

    model = knnkit.RadiusNeighborsRegressor(1, weights=by_rank).fit([[0], [1], [5]], [3, 6, 9])
    assert_allclose(model.predict([[0], [5], [1]]), [4, 9, 5])
    assert sorted(shapes) == [(1, 1), (2, 2)]


def test_a_weighting_may_work_in_place():
    model = Classifier(2, weights=lambda d: np.add(d, 1, out=d)).fit(X, Y)
    assert model.explain([[0]])[0].distances.tolist() == [0, 2]


def test_policies_see_tied_queries_only():
    seen = []
    rows = DistanceTies("newest", lambda tie: seen.append(tie) or reversed(tie.indices))
    votes = VoteTies("last", lambda tie: seen.append(tie) or tie.classes[-1])
    model = Classifier(2, distance_ties=rows, vote_ties=votes).fit([*X, [10]], [*Y, "a"])
    assert model.predict([[10], [0]]).tolist() == ["a", "d"]
    assert [[np.asarray(field).tolist() for field in tie] for tie in seen] == [
        [[1, 2, 3], ["b", "c", "d"], 1],
        [["a", "d"], ["a", "d"], [0, 2], [1, 1]],
    ]


def test_both_forms_of_a_policy_agree(rng):
    def heaviest(ties):
        return np.take_along_axis(ties.indices, ties.labels.argsort(1, "stable")[:, ::-1], 1)

    one_by_one = {
        "distance_ties": DistanceTies(
            "h", lambda t: t.indices[t.labels.argsort(kind="stable")][::-1]
        ),
        "vote_ties": VoteTies("odd", lambda tie: tie.classes[0] if tie.classes[0] % 2 else None),
    }
    at_once = {
        "distance_ties": DistanceTies("h", heaviest, vectorized=True),
        "vote_ties": VoteTies(
            "odd",
            lambda t: np.where((own := t.candidates[t.offsets[:-1]]) % 2, own, VoteTies.ABSTAIN),
            vectorized=True,
        ),
    }
    rows, y = rng.integers(0, 6, (90, 2)), rng.integers(0, 5, 90)
    models = (Classifier(4, outlier_label=-1, **own) for own in (one_by_one, at_once))
    expected, found = (model.fit(rows, y).predict(None) for model in models)
    assert -1 in expected
    assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("parameter", "plugin", "problem"),
    [
        ("weights", Weighting("mine", lambda d: d[0]), "shape"),
        ("weights", Weighting("mine", lambda d: None), "shape"),
        ("weights", Weighting("mine", lambda d: d - 1), "negative"),
        ("weights", Weighting("mine", lambda d: d * np.nan), "NaN"),
        ("weights", Weighting("mine", lambda d: d.astype(str)), "numbers"),
        ("weights", Weighting("mine", lambda d: 1 // 0), "division"),
        ("distance_ties", DistanceTies("mine", lambda tie: [0]), "row 0, which is not tied"),
        ("distance_ties", DistanceTies("mine", lambda tie: [99]), "row 99, which is not tied"),
        ("distance_ties", DistanceTies("mine", lambda tie: []), "at least 1"),
        ("distance_ties", DistanceTies("mine", lambda tie: None), "at least 1"),
        ("distance_ties", DistanceTies("mine", lambda tie: tie.labels), "integers"),
        ("distance_ties", DistanceTies("mine", lambda tie: [1, 1], keep_all=True), "twice"),
        ("distance_ties", DistanceTies("mine", lambda tie: 1 // 0), "division"),
        ("vote_ties", VoteTies("mine", lambda tie: "d"), "one of the tied classes"),
        ("vote_ties", VoteTies("mine", lambda tie: tie.classes), "one of the tied classes"),
        ("vote_ties", VoteTies("mine", lambda tie: 1 // 0), "division"),
        ("vote_ties", VoteTies("mine", lambda ties: [3], vectorized=True), "not tied"),
        ("vote_ties", VoteTies("mine", lambda ties: [-2], vectorized=True), "not tied"),
        ("vote_ties", VoteTies("mine", lambda ties: ties.classes, vectorized=True), "shape"),
    ],
)
def test_bad_output_names_the_plugin(parameter, plugin, problem):
    model = Classifier(2, **{parameter: plugin}).fit(X, Y)
    with pytest.raises((ValueError, TypeError, ZeroDivisionError), match=f"'mine'.*{problem}"):
        model.predict([[0]])


def test_a_registered_name_stays_with_a_fitted_model():
    class Plugin:
        @knnkit.hookimpl
        def knnkit_weightings(self):
            return [Weighting("furthest", lambda distances: distances)]

    knnkit.plugins.register(plugin := Plugin())
    try:
        model = pickle.loads(pickle.dumps(Regressor(2, weights="furthest").fit([[0], [1]], [3, 7])))
    finally:
        knnkit.plugins.unregister(plugin)
    assert model.predict([[0]]) == 7
    with pytest.raises(ValueError, match="unknown weighting 'furthest'"):
        clone(model).fit([[0], [1]], [3, 7])


SCRIPT = """
import knnkit, numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score

class Mine:
    @knnkit.hookimpl
    def knnkit_metrics(self):
        return [knnkit.Metric.from_formula("mine", lambda a, b: abs(a - b).sum())]
    @knnkit.hookimpl
    def knnkit_weightings(self):
        return [knnkit.Weighting("mine", lambda distances: 1 / (1 + distances))]
    @knnkit.hookimpl
    def knnkit_tie_policies(self):
        return [knnkit.VoteTies("mine", lambda tie: tie.classes[-1])]

knnkit.plugins.register(Mine())
X, y = load_iris(return_X_y=True)
names = dict.fromkeys(["metric", "weights", "vote_ties"], "mine")
expected = cross_val_score(knnkit.KNeighborsClassifier(**names), X, y)
assert (cross_val_score(knnkit.KNeighborsClassifier(**names), X, y, n_jobs=2) == expected).all()
for Search in (GridSearchCV, knnkit.KNeighborsSearchCV):
    grid = {name: ["mine"] for name in names}
    search = Search(knnkit.KNeighborsClassifier(), grid, n_jobs=2, error_score="raise")
    assert search.fit(X, y).best_score_ == expected.mean()
"""


def test_a_scripts_plugins_reach_worker_processes():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


@pytest.mark.parametrize(
    "params",
    [{}, {"scale": "robust"}, {"scale": "minmax", "metric": "cosine"}, {"metric": "precomputed"}],
)
@pytest.mark.parametrize("cls", [Classifier, Regressor])
def test_a_model_works_from_read_only_arrays(cls, params, rng, tmp_path):
    rows = cdist(*[rng.random((40, 3))] * 2)
    model = cls(distance_ties="random", **params).fit(rows, rng.integers(0, 3, 40))
    joblib.dump(model, tmp_path / "model")
    assert_array_equal(joblib.load(tmp_path / "model", "r").predict(rows), model.predict(rows))


def test_a_pickle_has_a_version_and_only_public_classes():
    names = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            names.update([name] if module.startswith("knnkit") else [])
            return super().find_class(module, name)

    model = Classifier(1, scale="standard").fit(X, Y)
    assert Spy(io.BytesIO(pickle.dumps(model))).load().predict([[9]]) == ["a"]
    assert {name for name in names if name[0].isupper()} == {"KNeighborsClassifier", "Index"}
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        Classifier().__setstate__(model.__getstate__() | {"version": 99})


@pytest.mark.parametrize("field", ["classes", "counts", "candidates", "offsets"])
def test_a_vote_policy_cannot_write_to_the_model(field):
    policy = VoteTies("mine", lambda ties: getattr(ties, field).fill(0), vectorized=True)
    model = Classifier(2, vote_ties=policy).fit(X, [0, 1, 2, 3, 0])
    with pytest.raises(ValueError, match=r"'mine'.*read-only"):
        model.predict([[0]])
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert model.classes_.flags.writeable


def test_a_weighting_cannot_write_to_its_parameters():
    def spoil(distances, trust):
        trust[0][:] = 0

    model = Classifier(2, weights=spoil, weight_params={"trust": [np.ones(5)]}).fit(X, Y)
    with pytest.raises(ValueError, match=r"'spoil'.*read-only"):
        model.predict([[0]])


def test_a_fitted_model_carries_only_the_plugins_that_it_names():
    table = np.zeros(100_000)

    class Plugin:
        @knnkit.hookimpl
        def knnkit_weightings(self):
            return [Weighting("small", np.exp), Weighting("large", lambda d: d + table[0])]

    knnkit.plugins.register(plugin := Plugin())
    try:
        model = Regressor(1, weights="small")
        search = knnkit.KNeighborsSearchCV(Regressor(1, weights="small"), {}, cv=2)
        for own in (model, search):
            assert len(pickle.dumps(own.fit(X, range(5)))) < table.nbytes / 10
        assert list(model.__getstate__()["plugins"]) == [("weighting", "small")]
    finally:
        knnkit.plugins.unregister(plugin)
