"""Distances on a sphere."""

import pickle

import knnkit
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from checks import assert_every_search, assert_table
from knnkit import Index, pairwise_distances

PARIS, LONDON = [48.8566, 2.3522], [51.5074, -0.1278]


def places(rng, count):
    return np.c_[np.degrees(np.arcsin(rng.uniform(-1, 1, count))), rng.uniform(-180, 180, count)]


def test_kilometres():
    assert pairwise_distances([PARIS], [LONDON], "great_circle") == pytest.approx(343.56, abs=0.01)
    found = pairwise_distances(
        [[0, 0]], [[90, 5], [0, 180], [0, 359]], "great_circle", {"radius": 2}
    )
    np.testing.assert_allclose(found, [[np.pi, 2 * np.pi, np.pi / 90]], 1e-13)
    index = Index([LONDON, PARIS, [0, 0]], "great_circle")
    assert index.count_radius([PARIS] * 3, [343, 344, 1e9]).tolist() == [1, 2, 3]


@pytest.mark.parametrize("radius", [6371.0088, 1e-3, 6.4e9])
@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
@pytest.mark.parametrize("spread", [1, 1e-7])
def test_every_algorithm(algorithm, radius, spread, rng):
    corners = np.array([[90, 0], [-90, 20], [0, 180], [0, -180], PARIS, [-48.8566, -177.6478]])
    X = (places(rng, 3000) * spread + corners[rng.integers(6, size=3000)]).clip(
        [-90, -360], [90, 360]
    )
    Q, params = np.r_[corners, X[:20]], {"radius": radius}
    matrix = pairwise_distances(Q, X, "great_circle", params)
    expected = oracle.distances(Q, X, "great_circle", **params)
    np.testing.assert_allclose(matrix, expected, 1e-7, 1e-14 * radius)
    index = Index(X, "great_circle", params, algorithm)
    for k in (3, 2900):
        assert_every_search(index, Q, matrix, k)
    assert index.algorithm == ("kd_tree" if algorithm == "auto" else algorithm)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(("metric", "unit"), [("great_circle", 1), ("haversine", np.pi / 180)])
@pytest.mark.parametrize(
    ("north", "east"),
    [
        ("latitude", "longitude"),
        ("LAT", "LNG"),
        ("pickup_lat", "pickup_long"),
        ("decimalLatitude", "decimalLongitude"),
        ("lat1", "x"),
        ("relative", "Lon (deg)"),
    ],
)
def test_columns_are_read_by_name(make, metric, unit, north, east, rng):
    X = places(rng, 60) * unit
    expected = oracle.nearest(pairwise_distances(X, metric=metric), 3)
    usual, swapped = make({north: X[:, 0], east: X[:, 1]}), make({east: X[:, 1], north: X[:, 0]})
    for rows, array in ((X, X), (usual, X), (swapped, X[:, ::-1].copy())):
        index = pickle.loads(pickle.dumps(Index(rows, metric)))
        for queries in (usual, swapped, array, scipy.sparse.csr_array(array)):
            assert_table(index.search(queries, 3), expected)
        np.testing.assert_array_equal(index.rows(index.ids), array)
        np.testing.assert_array_equal(index.rows(index.add(swapped)), array)
    model = knnkit.NearestNeighbors(n_neighbors=3, metric=metric).fit(swapped)
    assert_table(model.kneighbors(swapped), expected)


@pytest.mark.parametrize(
    ("X", "params", "problem"),
    [
        ([PARIS, [139.7, 35.7]], {}, r"row 1 .*\[139.7, 35.7\].*latitude first"),
        ([[1, 2, 3]], {}, "2 columns, not 3"),
        ([PARIS], {"radius": 0}, "radius must be a number above 0"),
        (pd.DataFrame({"lat1": [0], "lat2": [1]}), {}, "both latitudes"),
    ],
)
def test_bad_places(X, params, problem):
    with pytest.raises(ValueError, match=problem):
        Index(X, "great_circle", params)
