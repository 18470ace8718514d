"""imbalanced-learn's samplers choose the same rows with knnkit's estimators as with their own."""

import knnkit
import pytest
from imblearn import over_sampling, under_sampling
from numpy.testing import assert_array_equal
from sklearn import neighbors
from sklearn.datasets import make_classification

X, Y = make_classification(120, 5, weights=[0.8], class_sep=0.5, random_state=0)
EDIT = under_sampling.EditedNearestNeighbours(kind_sel="mode")


@pytest.mark.parametrize(
    ("sampler", "estimator"),
    [
        (under_sampling.CondensedNearestNeighbour(random_state=0), "KNeighborsClassifier"),
        (under_sampling.OneSidedSelection(random_state=0), "KNeighborsClassifier"),
        (under_sampling.NeighbourhoodCleaningRule(), "NearestNeighbors"),
        (
            under_sampling.NeighbourhoodCleaningRule(edited_nearest_neighbours=EDIT),
            "KNeighborsClassifier",
        ),
        (under_sampling.EditedNearestNeighbours(), "NearestNeighbors"),
        (over_sampling.ADASYN(random_state=0), "NearestNeighbors"),
    ],
    ids=lambda own: own if isinstance(own, str) else type(own).__name__,
)
def test_samplers(sampler, estimator):
    expected, found = (
        sampler.set_params(n_neighbors=getattr(library, estimator)(n_neighbors=3)).fit_resample(
            X, Y
        )
        for library in (neighbors, knnkit)
    )
    assert_array_equal(found[0], expected[0])
