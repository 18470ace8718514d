"""KNeighborsSearchCV against GridSearchCV."""

import pickle
import warnings

import imblearn.pipeline
import joblib
import knnkit
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from imblearn.over_sampling import SMOTE
from knnkit import KNeighborsClassifier as Classifier
from knnkit import KNeighborsRegressor as Regressor
from knnkit import KNeighborsSearchCV as Search
from knnkit.estimators.pipelines import check_blind_to_y
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import metrics, model_selection, neighbors
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.random_projection import SparseRandomProjection

pytestmark = pytest.mark.filterwarnings("ignore:The best k")

_rng = np.random.default_rng(0)
X = _rng.integers(0, 6, (90, 3)) * [1, 1, 20]  # with many ties
TARGET = X[:, 0] + _rng.normal(size=90)
Y = np.array(["low", "mid", "top"])[np.digitize(TARGET, [1.5, 3.5])]
GRID = {"n_neighbors": [4, 1, 9], "weights": ["uniform", "distance"]}


def assert_like_grid_search(model, grid, rows=X, y=Y, fit=None, **options):
    options = {"cv": 3, "return_train_score": True} | options
    ours, theirs = (
        cls(model, grid, **options).fit(rows, y, **fit or {}) for cls in (Search, GridSearchCV)
    )
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        if key.startswith("param_"):
            assert ours.cv_results_[key].tolist() == expected.tolist()
            assert ours.cv_results_[key].dtype == expected.dtype
        elif not key.endswith("_time"):
            assert_array_equal(ours.cv_results_[key], expected, key)
    for name in ("best_index_", "best_params_", "best_score_", "n_splits_", "multimetric_"):
        if hasattr(theirs, name):
            assert getattr(ours, name) == getattr(theirs, name)
    if theirs.refit:
        assert_array_equal(ours.predict(rows), theirs.predict(rows))
        assert ours.score(rows, y) == theirs.score(rows, y)


@pytest.mark.parametrize(
    "grid",
    [
        GRID | {"p": [1, 2], "scale": [None, "standard"]},
        {
            "n_neighbors": [2, 6],
            "distance_ties": ["first", "all", "random"],
            "vote_ties": ["random"],
        },
        {
            "class_weight": [None, "balanced", {"mid": 3}],
            "cost": [None, [[0, 1, 4], [1, 0, 1], [4, 1, 0]]],
        },
        [{"n_neighbors": np.arange(1, 4)}, {"max_distance": [1.5], "outlier_label": ["mid"]}, {}],
        {
            "metric": ["mahalanobis", "cosine"],
            "weights": ["gaussian"],
            "weight_params": [None, {"sigma": 1}],
        },
    ],
)
def test_grids(grid):
    assert_like_grid_search(Classifier(), grid)


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": "f1_macro"},
        {"scoring": "neg_log_loss"},
        {"scoring": "roc_auc_ovr", "refit": False},
        {"scoring": ["accuracy", "balanced_accuracy"], "refit": "balanced_accuracy"},
        {"scoring": {"kappa": metrics.make_scorer(metrics.cohen_kappa_score)}, "refit": False},
        {
            "scoring": lambda model, X, y: (
                model.score(X[::2], y[::2]) - model.kneighbors(X)[0].mean()
            )
        },
        {
            "scoring": lambda model, X, y: {"a": model.score(X, y), "k": model.n_neighbors},
            "refit": "k",
        },
        {"refit": lambda results: 3},
        {"cv": model_selection.TimeSeriesSplit(3)},
        {"cv": model_selection.PredefinedSplit(np.arange(90) % 2 - 1)},
        {"cv": [(np.arange(50), np.arange(50, 90))]},
        {"cv": [(np.arange(90) < 50, np.arange(90) >= 50)]},
        {"scoring": lambda model, X, y: np.mean(model.predict(X=X) == y)},
        {"cv": model_selection.GroupKFold(3), "fit": {"groups": np.arange(90) // 10}},
    ],
)
def test_scorers_and_splitters(options):
    assert_like_grid_search(Classifier(), GRID, **options)


@pytest.mark.parametrize("y", [TARGET, np.c_[TARGET, -TARGET]], ids=["one output", "two"])
def test_regression(y):
    assert_like_grid_search(Regressor(), GRID | {"aggregate": ["mean", "median"]}, y=y)


def test_the_grid_may_complete_the_estimator():
    model = Classifier(weight_params={"sigma": 2})  # which uniform weights would refuse
    assert_like_grid_search(model, {"weights": ["gaussian"]})


def test_pipelines():
    model = Pipeline([("scale", StandardScaler()), ("rest", make_pipeline(PCA(), Classifier()))])
    grid = {
        "scale": [MinMaxScaler(), "passthrough"],
        "rest__pca__n_components": [1, 2],
        "rest__kneighborsclassifier__n_neighbors": [1, 6],
    }
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(90)[::-1])
    assert_like_grid_search(model, grid, frame, pd.Series(Y))
    grid, fit = {"scale__with_std": [True]}, {"scale__sample_weight": abs(TARGET)}
    assert_like_grid_search(model, grid, fit=fit, scoring=lambda m, X, y: m[0].scale_[0])
    search = Search(model).fit(frame, Y)
    assert list(search.best_params_) == ["rest__kneighborsclassifier__n_neighbors"]
    assert search.feature_names_in_.tolist() == list("abc")


def test_precomputed():
    model = Classifier(metric="precomputed")
    assert_like_grid_search(model, GRID, cdist(X, X))
    model = Pipeline([("graph", knnkit.KNeighborsTransformer(n_neighbors=8)), ("vote", model)])
    assert_like_grid_search(model, {"vote__n_neighbors": [2, 9], "vote__distance_ties": ["last"]})


def test_each_pair_is_compared_once():
    pairs = []
    metric = knnkit.Metric.from_batch(
        "spy", lambda A, B: pairs.append(len(A) * len(B)) or cdist(A, B)
    )
    rows = np.random.default_rng(1).random((90, 20))
    model = make_pipeline(StandardScaler(), Classifier(metric=metric, algorithm="brute"))
    Search(model, cv=model_selection.KFold(3)).fit(rows, Y)
    assert sum(pairs) == 3 * 30 * 60


def test_failures_are_scored_as_in_grid_search():
    with pytest.warns(UserWarning, match=r"n_neighbors = 70|non-finite"):
        assert_like_grid_search(Classifier(), {"n_neighbors": [3, 70]})
    with pytest.warns(FitFailedWarning):
        assert_like_grid_search(Classifier(), {"n_neighbors": [0, 3], "p": [-1, 2]}, error_score=0)
    with pytest.raises(ValueError, match=r"All the 5 fits failed:\n.*unknown metric"):
        Search(Classifier(), {"metric": ["none"]}).fit(X, Y)
    with pytest.raises(ValueError, match="n_neighbors = 80"):
        Search(Classifier(), {"n_neighbors": [3, 80]}, error_score="raise").fit(X, Y)


@pytest.mark.parametrize("ties", ["first", "last"])
def test_leave_one_out_scores_the_pooled_predictions(ties):
    model = Regressor(distance_ties=ties)
    search = Search(model, {"n_neighbors": [1, 4]}, "loo").fit(X, TARGET)
    for k, score in zip([1, 4], search.cv_results_["mean_test_score"], strict=True):
        cv = model_selection.LeaveOneOut()
        pooled = model_selection.cross_val_predict(
            model.set_params(n_neighbors=k), X, TARGET, cv=cv
        )
        assert score == metrics.r2_score(TARGET, pooled)


def test_leave_one_out_in_a_pipeline():
    search = Search(make_pipeline(StandardScaler(), Classifier()), cv="loo", scoring="f1_macro")
    search.fit(X, Y)
    pooled = search.best_estimator_[-1].predict(None)
    assert search.best_score_ == metrics.f1_score(Y, pooled, average="macro")


def test_the_default_grid():
    assert Search(Classifier()).fit(X, Y).error_curve().k.tolist() == [1, 3, 5, 7, 9]
    assert Search(Regressor(), cv=[([0, 1], [2, 3])]).fit(X, TARGET).error_curve().k == [1]


@pytest.mark.parametrize(
    ("errors", "best", "elbow"),
    [
        ([0.5, 0.2, 0.19, 0.18, 0.17], 9, 3),
        ([0.5, 0.4, 0.1, 0.3, 0.6], 5, 5),
        ([0.1, 0.2, 0.3, 0.4, 0.5], 1, 1),
        ([0.5, 0.4, 0.3, 0.2, 0.1], 9, 9),
        ([0.2] * 5, 1, 1),
    ],
)
def test_the_elbow(errors, best, elbow):
    def scoring(model, X, y):
        return 1 - errors[model.n_neighbors // 2]

    search = Search(Classifier(), scoring=scoring, refit="elbow").fit(X, Y)
    assert (search.best_k_, search.elbow_k_) == (best, elbow)
    assert search.best_params_ == {"n_neighbors": elbow}
    assert search.best_estimator_.n_neighbors == elbow
    assert_allclose(search.error_curve().validation, errors)


def test_the_error_curve():
    grid = GRID | {"weights": ["gaussian", "uniform"]}
    search = Search(Regressor(), grid, scoring="neg_mean_squared_error").fit(X, TARGET)
    curve, weights = (
        pickle.loads(pickle.dumps(search)).error_curve(),
        search.best_params_["weights"],
    )
    assert (curve.k.tolist(), curve.label) == ([1, 4, 9], "mean_squared_error")
    assert curve.validation.min() == -search.best_score_
    fits = [Regressor(k, weights=weights).fit(X, TARGET).predict(X) for k in curve.k]
    assert_allclose(curve.training, [metrics.mean_squared_error(TARGET, own) for own in fits])
    search = Search(Classifier(), refit=False, return_train_score=True).fit(X, Y)
    assert_allclose(search.error_curve().training, 1 - search.cv_results_["mean_train_score"])
    assert search.error_curve().label == "1 - accuracy"


def test_progress(capsys):
    Search(Classifier()).fit(X, Y)
    assert capsys.readouterr() == ("", "")
    Search(Classifier(), progress=True).fit(X, Y)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (Search(neighbors.KNeighborsClassifier()), "must be knnkit's"),
        (Search(knnkit.RadiusNeighborsClassifier()), "must be knnkit's"),
        (Search(Classifier(metric="precomputed")), "must be square"),
        (Search(Classifier(), {"neighbors": [1]}), "Invalid parameter 'neighbors'"),
        (Search(Classifier(), cv="lo"), "did you mean 'loo'"),
        (Search(Classifier(), refit="elbo"), "did you mean 'elbow'"),
        (Search(Classifier(), scoring=["accuracy", "f1_macro"]), "refit must be one of"),
    ],
)
def test_bad_arguments(search, message):
    with pytest.raises((ValueError, TypeError), match=message):
        search.fit(X, Y)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_it_answers_as_the_refitted_model(in_pipeline):
    model = make_pipeline(StandardScaler(), Regressor()) if in_pipeline else Regressor()
    rows = StandardScaler().fit_transform(X) if in_pipeline else X
    search = Search(model).fit(X, TARGET)
    best = Regressor(search.best_k_).fit(rows, TARGET)
    assert_array_equal(search.predict(X, return_std=True), best.predict(rows, return_std=True))
    assert_array_equal(search.predict(None), best.predict(None))
    assert_array_equal(search.kneighbors(X, 2), best.kneighbors(rows, 2))
    assert str(search.explain(X)) == str(best.explain(rows))
    assert not hasattr(search.set_params(refit=False), "predict")
    with pytest.raises(AttributeError, match="refit=False"):
        search.explain(X)


def with_cell(values, at, value):
    values = np.array(values, object if value is None else float)
    values[at] = value
    return values


@pytest.mark.parametrize("row", [7, 70], ids=["first met in a test fold", "in a training fold"])
@pytest.mark.parametrize(
    ("model", "spoil"),
    [
        (Regressor(), lambda row: with_cell(X, (row, 1), np.nan)),
        (make_pipeline(MinMaxScaler(), Regressor()), lambda row: with_cell(X, (row, 1), np.nan)),
        (Regressor(metric="hellinger"), lambda row: with_cell(X, (row, 1), -1)),
        (Regressor(metric="hellinger", scale="minmax"), lambda row: with_cell(X, (row, 1), -9)),
        (Regressor(metric="precomputed"), lambda row: with_cell(cdist(X, X), (row, 51), np.nan)),
        (Classifier(1, max_distance=99), lambda row: with_cell(X, (row, 1), 1e3)),
    ],
)
def test_errors_count_rows_in_all_of_x(model, spoil, row):
    odd, even = np.arange(1, 90, 2), np.arange(0, 90, 2)
    search = Search(model, {}, [(even, odd), (odd, even)], error_score="raise")
    with pytest.raises(ValueError, match=rf"(row |samples \[){row}\b"):
        search.fit(spoil(row), X[:, 0])


def test_warnings_count_rows_in_all_of_x():
    search = Search(Regressor(max_distance=99), {}, scoring=lambda m, X, y: len(m.predict(X)))
    with pytest.warns(UserWarning, match="first in row 70"):
        search.fit(with_cell(X, (70, 1), 1e3), TARGET)
    with pytest.raises(ValueError, match=r"failed:\n5 x [^\n]*Row \d+ of y[^\n]*$"):
        Search(Classifier(), {}).fit(X, TARGET)
    with pytest.raises(ValueError, match=r"missing.*row 70"):
        Search(Classifier()).fit(X, with_cell(Y, 70, None))


def test_a_subclass_is_asked_through_its_own_methods():
    class Stretched(Classifier):
        def fit(self, X, y):
            return super().fit(X * [9, 1, 1], y)

        def predict(self, X):
            return super().predict(X * [9, 1, 1])

    assert_like_grid_search(Stretched(), GRID)


def test_a_curve_survives_a_scorer_that_needs_the_frame():
    def scoring(model, X, y):
        return model.score(X, y, X["a"])

    search = Search(Classifier(), scoring=scoring).fit(pd.DataFrame(X, columns=list("abc")), Y)
    with pytest.warns(UserWarning, match="return_train_score=True"):
        assert search.error_curve().training is None


def test_other_forms_of_data():
    y, distances = np.c_[Y == "low", X[:, 1] > 2].astype(int), cdist(X, X)
    expected = Search(Classifier()).fit(X, y).best_score_
    assert Search(Classifier()).fit(X, scipy.sparse.csr_array(y)).best_score_ == expected
    assert (
        Search(Classifier(metric="precomputed")).fit(distances.tolist(), y).best_score_ == expected
    )


def test_a_new_fit_leaves_no_old_model():
    search = Search(Classifier()).fit(X, Y).set_params(refit=False).fit(X, Y)
    assert not hasattr(search, "best_estimator_")


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        (SelectKBest(k=2), "learns from y"),
        (make_pipeline(PCA(), SelectKBest(k=2)), "learns from y"),
        (make_column_transformer((TargetEncoder(), [0])), "learns from y"),
        (SelectKBest(lambda X, y=None: X.std(0) if y is None else -X.std(0), k=1), "learns from y"),
        (SMOTE(), "resamples"),
    ],
)
def test_leave_one_out_refuses_a_step_that_would_see_the_answers(step, problem):
    model = imblearn.pipeline.Pipeline([("early", step), ("knn", Classifier())])
    if not hasattr(step, "fit_resample"):
        model = Pipeline(model.steps)
    with pytest.raises(ValueError, match=f"step 'early' {problem}.*use folds"):
        Search(model, cv="loo").fit(X, Y)
    blind = clone(model).set_params(early="passthrough")
    with pytest.raises(ValueError, match=problem):
        Search(blind, {"early": [step]}, cv="loo").fit(X, Y)
    assert Search(model, cv=3).fit(X, Y).best_score_ > 0


def test_leave_one_out_takes_steps_that_are_random_or_sparse_or_work_in_place():
    rows = X.astype(float)
    steps = (OneHotEncoder(), SparseRandomProjection(5, dense_output=True), Classifier())
    assert Search(make_pipeline(*steps), cv="loo").fit(rows, Y).best_score_ > 0
    check_blind_to_y(make_pipeline(StandardScaler(copy=False), Classifier()), rows, Y)
    assert_array_equal(rows, X)


def test_vote_weight_is_split_with_the_folds():
    assert_like_grid_search(Classifier(), GRID, fit={"vote_weight": abs(TARGET)})
    model, fit = (
        make_pipeline(PCA(), Regressor()),
        {"kneighborsregressor__vote_weight": 1 + X[:, 0]},
    )
    assert_like_grid_search(model, {"kneighborsregressor__n_neighbors": [2, 5]}, y=TARGET, fit=fit)


@pytest.mark.parametrize("scorers", ["default", "one", "several"])
def test_routed_metadata(scorers):
    with sklearn.config_context(enable_metadata_routing=True):
        model = Classifier().set_fit_request(vote_weight="trust")
        model.set_score_request(sample_weight=True)
        scorer = metrics.get_scorer("f1_macro").set_score_request(sample_weight=True)
        plain = metrics.get_scorer("accuracy").set_score_request(sample_weight=False)
        options = {
            "default": {},
            "one": {"scoring": scorer},
            "several": {"scoring": {"f1": scorer, "plain": plain}, "refit": "f1"},
        }[scorers]
        fit = {"sample_weight": abs(TARGET), "trust": 1 + X[:, 1], "groups": np.arange(90) // 10}
        assert_like_grid_search(model, GRID, fit=fit, cv=model_selection.GroupKFold(3), **options)


@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_joblib_backends(backend):
    expected = Search(Classifier()).fit(X, Y).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend):
        search = Search(Classifier(), n_jobs=2, progress=True).fit(X, Y)
    assert_array_equal(search.cv_results_["mean_test_score"], expected)


def test_it_says_when_the_best_k_is_the_last():
    search = Search(Classifier(), {"n_neighbors": [7, 3, 5]}, scoring=lambda m, X, y: m.n_neighbors)
    with pytest.warns(UserWarning, match="best k, 7, is the largest"):
        search.fit(X, Y)
    with warnings.catch_warnings(action="error"):
        search.set_params(scoring=lambda m, X, y: m.n_neighbors == 5).fit(X, Y)
        search.set_params(param_grid={"p": [1, 2]}).fit(X, Y)


def test_a_metric_learns_from_each_folds_labels_alone():
    seen = []
    metric = knnkit.Metric.from_formula(
        "learned", lambda a, b: abs(a - b).sum(), fit=lambda X, y: seen.append(y.tolist()) or {}
    )
    folds = list(model_selection.KFold(3).split(X))
    search = Search(Classifier(metric=metric), {"n_neighbors": [1, 3]}, folds).fit(X, pd.Series(Y))
    assert seen == [Y[train].tolist() for train, _ in folds] + [Y.tolist()]
    assert search.best_estimator_.effective_metric_params_ == {}
    knnkit.KNeighborsTransformer(metric=metric).fit_transform(X, TARGET)
    assert seen[-1] == TARGET.tolist()
    Classifier(metric=metric, metric_params={"y": TARGET}).fit(X, Y)
    assert seen[-1] == TARGET.tolist()
    with pytest.raises(ValueError, match="its metric learns from y"):
        search.set_params(cv="loo").fit(X, Y)
