"""A metric's `fit` can learn from the labels."""

import pickle
import runpy
from pathlib import Path

import knnkit
import numpy as np
import pandas as pd
import pytest
from knnkit import Metric

HVDM = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/hvdm.py"))["hvdm"]


def hvdm_by_definition(a, b, X, y):
    total = 0
    for name, column in X.items():
        if pd.isna(a[name]) or pd.isna(b[name]):
            total += 1
        elif column.dtype == float:
            total += ((a[name] - b[name]) / (4 * column.std(ddof=0))) ** 2
        else:
            one, other = (y[column == row[name]].value_counts(normalize=True) for row in (a, b))
            total += (one.sub(other, fill_value=0) ** 2).sum()
    return np.sqrt(total)


def test_the_hvdm_example(rng, tmp_path):
    def table(count, colours):
        frame = pd.DataFrame(
            {
                "colour": rng.choice(colours, count),
                "size": rng.random(count),
                "shape": rng.choice(["round", "flat"], count),
            }
        )
        return frame.mask(rng.random(frame.shape) < 0.15)

    X, Q = table(25, ["red", "green", "blue"]), table(6, ["red", "never seen"])
    y = pd.Series(rng.choice(["ant", "bee", "cat"], len(X)))
    expected = [[hvdm_by_definition(a, b, X, y) for _, b in X.iterrows()] for _, a in Q.iterrows()]
    np.testing.assert_allclose(knnkit.pairwise_distances(Q, X, HVDM, {"y": y}), expected)

    knnkit.Index(X, HVDM, {"y": y}).save(tmp_path / "index")
    assert b"bee" not in (tmp_path / "index").read_bytes()
    found = knnkit.Index.load(tmp_path / "index", metric=HVDM).search(Q, 3)
    np.testing.assert_allclose(found.distances, np.sort(expected)[:, :3])


def test_labels_reach_the_base_of_a_transform():
    base = Metric.from_formula(
        "base", lambda a, b, unit: unit * abs(a - b).sum(), fit=lambda X, y: {"unit": y.max()}
    )
    index = knnkit.Index(
        [[1]], Metric.from_transform("mine", np.square, base), {"y": np.array([5])}
    )
    assert pickle.loads(pickle.dumps(index)).search([2], 1).distances == 15


def test_labels_are_asked_for_and_refused_where_they_are_of_no_use():
    with pytest.raises(ValueError, match="'hvdm' learns from labels: use it in a classifier"):
        knnkit.Index([[0]], HVDM)
    with pytest.raises(ValueError, match="unknown parameter 'y'"):
        knnkit.Index([[0]], "seuclidean", {"y": [1]})
