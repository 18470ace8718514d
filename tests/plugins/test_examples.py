"""The example packages, really installed, and used through their entry points in new processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
PACKAGES = ["knnkit-series", "knnkit-edit"]


def python(*arguments, folder, site=None):
    paths = [str(site or ""), os.environ.get("PYTHONPATH")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A folder with a copy of each package, and with both installed in `site`."""
    root = tmp_path_factory.mktemp("examples")
    for package in PACKAGES:
        shutil.copytree(EXAMPLES / package, root / package, ignore=shutil.ignore_patterns("target"))
    copies = [str(root / package) for package in PACKAGES]
    python("-m", "pip", "install", "--no-deps", "--target", "site", *copies, folder=root)
    return root


@pytest.mark.parametrize("package", PACKAGES)
def test_the_packages_own_tests_pass(root, package):
    report = python(
        "-m", "pytest", "-W", "error", f"{package}/tests", folder=root, site=root / "site"
    )
    assert " passed" in report


def test_they_load_lazily_and_are_listed(root):
    script = """
import sys, knnkit
knnkit.Index([[0.0]], "cosine")
assert "knnkit_series" not in sys.modules
knnkit.show_config()
assert not {"numba", "scipy", "sklearn"} & set(sys.modules)
"""
    report = python("-c", script, folder=root, site=root / "site")
    assert "plugin 'edit' of knnkit-edit 1.0.0:\n  metric: typos\n" in report
    assert "plugin 'series' of knnkit-series 1.0.0:\n  metric: lorentzian, frechet\n" in report


def test_a_native_metric_travels_by_its_package_and_name(root):
    script = """
import pickle, knnkit, numpy as np
from sklearn.model_selection import cross_val_score
X = np.random.default_rng(0).integers(0, 3, (60, 6))
model = knnkit.KNeighborsClassifier(
    4, metric=knnkit.plugins.metrics()["typos"], weights="recency",
    distance_ties="newest", vote_ties="closest_on_average",
)
scores = [cross_val_score(model, X, X[:, 0], cv=2, n_jobs=n, error_score="raise") for n in (1, 2)]
assert np.array_equal(*scores)
with open("model.pickle", "wb") as file:
    pickle.dump(model.fit(X, X[:, 0]), file)
"""
    python("-c", script, folder=root, site=root / "site")
    load = """
import pickle
try:
    print(pickle.load(open("model.pickle", "rb")).predict([[2] * 6]).shape)
except ValueError as error:
    print(error)
"""
    assert python("-c", load, folder=root, site=root / "site") == "(1,)\n"
    assert "metric 'typos' comes from knnkit-edit 1.0.0" in python("-c", load, folder=root)
