"""scikit-learn's own checks, and the conventions that they leave out."""

import inspect
import re
import subprocess
import sys

import knnkit
import pytest
from sklearn import impute, neighbors
from sklearn.utils import estimator_checks

NAMES = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KNNImputer",
    "KernelDensity",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
]
VARIANTS = [
    knnkit.LocalOutlierFactor(novelty=True),
    knnkit.KNNImputer(add_indicator=True),
    knnkit.KNeighborsClassifier(metric="precomputed"),
    knnkit.KNeighborsRegressor(metric="precomputed"),
    knnkit.KNeighborsClassifier(
        scale="standard", weights="gaussian", distance_ties="random", vote_ties="random"
    ),
    knnkit.KNeighborsRegressor(metric="nan_euclidean", aggregate="median"),
    knnkit.KNeighborsSearchCV(knnkit.KNeighborsClassifier(), cv=2, error_score="raise"),
]


def exemptions(estimator):
    if isinstance(estimator, knnkit.RadiusNeighborsClassifier):
        return {"check_class_weight_classifiers": "its queries have no row within the radius"}
    if getattr(estimator, "metric", None) == "precomputed":
        return {"check_class_weight_classifiers": "it passes a kernel for distances"}
    return {}


@estimator_checks.parametrize_with_checks(
    [getattr(knnkit, name)() for name in NAMES] + VARIANTS, expected_failed_checks=exemptions
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_column_names(name):
    options = {"radius": 10} if "Radius" in name else {}
    model = getattr(knnkit, name)(**options)
    estimator_checks.check_dataframe_column_names_consistency(name, model)
    if hasattr(model, "transform"):
        estimator_checks.check_transformer_get_feature_names_out_pandas(name, model)
        estimator_checks.check_get_feature_names_out_error(name, model)


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_methods_include_scikit_learns(name):
    ours, theirs = getattr(knnkit, name), getattr(impute if "Imputer" in name else neighbors, name)
    assert theirs().get_params().items() <= ours().get_params().items()
    for method, function in inspect.getmembers(theirs, inspect.isfunction):
        if not method.startswith(("_", "set_")):
            expected = list(inspect.signature(function).parameters)
            assert (
                list(inspect.signature(getattr(ours, method)).parameters)[: len(expected)]
                == expected
            )


@pytest.mark.parametrize("name", NAMES)
def test_parameters_are_documented_in_the_order_of_the_signature(name):
    cls = getattr(knnkit, name)
    section = cls.__doc__.partition("Attributes")[0]
    assert re.findall(r"^(\w+) : ", section, re.MULTILINE) == list(
        inspect.signature(cls).parameters
    )


def test_scikit_learn_loads_on_first_use():
    script = (
        "import sys, knnkit; assert not {'sklearn', 'scipy'} & set(sys.modules); "
        "knnkit.KNeighborsClassifier; assert 'sklearn' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
