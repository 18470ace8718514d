"""Every release must read the pickles of the earlier ones.

After raising the state's version, run this file to add a fixture. Never rewrite an old one.
"""

import pickle
from pathlib import Path

import knnkit
import numpy as np
import pytest
import scipy.sparse
from knnkit.estimators.state import VERSION
from numpy.testing import assert_allclose
from sklearn.base import clone

FIXTURES = Path(__file__).with_name("fixtures")
X, Y = np.arange(36.0).reshape(6, 6) ** 2 % 17, np.array([0, 1, 1, 0, 2, 2])
MODELS = [
    knnkit.KNeighborsClassifier(3, scale="standard", weights="gaussian", vote_ties="random"),
    knnkit.KNeighborsRegressor(2, scale="minmax", metric="cosine"),
    knnkit.RadiusNeighborsClassifier(12, metric="precomputed", class_weight="balanced"),
    knnkit.RadiusNeighborsRegressor(20, aggregate="median"),
    knnkit.NearestNeighbors(n_neighbors=2, p=3),
    knnkit.KNeighborsTransformer(n_neighbors=2),
    knnkit.RadiusNeighborsTransformer(radius=20),
    # Since format 2.
    knnkit.LocalOutlierFactor(2, novelty=True),
    knnkit.KernelDensity(bandwidth="scott", kernel="exponential"),
    knnkit.KNNImputer(n_neighbors=2, missing_values=1),
]


def answer(model):
    if hasattr(model, "score_samples"):
        return model.score_samples(X)
    if hasattr(model, "transform"):
        return scipy.sparse.csr_array(model.transform(X)).toarray()
    return model.predict(X) if hasattr(model, "predict") else model.kneighbors(X)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_old_pickles_answer_as_a_new_fit_does(version):
    models = pickle.loads((FIXTURES / f"version-{version}.pickle").read_bytes())
    for old, model in zip(models, MODELS[:7] if version == 1 else MODELS, strict=True):
        assert old.get_params() == model.get_params()
        assert_allclose(answer(old), answer(clone(model).fit(X, Y)))


def test_format_1_keeps_its_random_choice_among_many_ties():
    model, queries, said = pickle.loads((FIXTURES / "version-1-random-ties.pickle").read_bytes())
    assert_allclose(model.predict(queries), said)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(queries), said)


if __name__ == "__main__":
    with open(FIXTURES / f"version-{VERSION}.pickle", "xb") as file:
        pickle.dump([model.fit(X, Y) for model in MODELS], file, protocol=4)
