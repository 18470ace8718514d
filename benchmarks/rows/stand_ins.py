"""The stand-ins for SciPy and scikit-learn beside the originals, with the build included."""

import importlib
import math
from functools import partial

import data
import numpy as np
from harness import Row, same_values

SPATIAL = {"knnkit": "knnkit.spatial", "scipy": "scipy.spatial"}
NEIGHBORS = {"knnkit": "knnkit", "sklearn": "sklearn.neighbors"}
PERIODIC_ROWS = 200_000
CUTOFF = (31 / PERIODIC_ROWS / (4 / 3 * math.pi)) ** (1 / 3)  # 31 neighbours in a unit box


def each(modules, contender, **options):
    """Return a contender for each library, which is imported in its own process."""

    def build(module, *rows):
        return contender(importlib.import_module(module), *rows, **options)

    return {name: partial(build, module) for name, module in modules.items()}


def query(library, X, Q):
    return lambda: library.cKDTree(X).query(Q, 8, workers=-1)[0]


def query_each(library, X, Q):
    tree = library.cKDTree(X)
    return lambda: [tree.query(point)[0] for point in Q]


def pairs(library, X, _):
    return lambda: library.cKDTree(X, boxsize=1).query_pairs(CUTOFF, output_type="ndarray")


def vesin_pairs(X, _):
    from vesin import NeighborList

    return lambda: NeighborList(cutoff=CUTOFF, full_list=False).compute(X, np.eye(3), True, "P")[0]


def same_pairs(ours, theirs):
    return same_values(np.bincount(ours.ravel()), np.bincount(theirs.ravel()))


def count(library, X, Q):
    return lambda: library.KDTree(X).query_radius(Q, 0.5, count_only=True)


def mostly_ties():
    return tuple(np.round(rows * 4) / 4 for rows in data.uniform(100_000, 2, 5000))


def pdist(library, X, _):
    return partial(library.pdist, X, "cosine")


def with_gaps():
    X, _ = data.gaussian(20_000, 8, 1, np.float64)
    return np.where(np.random.default_rng(1).random(X.shape) < 0.05, np.nan, X), None


def impute(library, X, _):
    return lambda: library.KNNImputer().fit_transform(X)


def outliers(library, X, _, **options):
    model = library.LocalOutlierFactor(n_jobs=-1, **options)
    return lambda: model.fit(X).negative_outlier_factor_


def density(library, X, Q):
    return lambda: library.KernelDensity(bandwidth=0.2).fit(X).score_samples(Q)


def gaussian(rows, dim, queries=1):
    return partial(data.gaussian, rows, dim, queries, np.float64)


ROWS = [
    Row(
        "stand-ins/cKDTree.query, 500k x 3, k = 8",
        partial(data.uniform, 500_000, 3, 500_000),
        each(SPATIAL, query),
        4,
    ),
    Row(
        "stand-ins/cKDTree.query, one point at a time, 100k x 3",
        partial(data.uniform, 100_000, 3, 1000),
        each(SPATIAL, query_each),
        3,
    ),
    Row(
        "stand-ins/query_pairs, periodic, 200k x 3, 31 neighbours each",
        partial(data.uniform, PERIODIC_ROWS, 3, 1),
        each(SPATIAL, pairs) | {"vesin": vesin_pairs},
        2,
        same_pairs,
    ),
    Row(
        "stand-ins/counting within 0.5, 100k x 2, 5,000 queries",
        partial(data.uniform, 100_000, 2, 5000),
        each(NEIGHBORS, count),
        4,
    ),
    Row("stand-ins/counting within 0.5, mostly ties", mostly_ties, each(NEIGHBORS, count), 4),
    Row(
        "stand-ins/pdist, 4,000 x 20, cosine",
        gaussian(4000, 20),
        each(SPATIAL | {"scipy": "scipy.spatial.distance"}, pdist),
        2,
    ),
    Row(
        "stand-ins/KNNImputer, 20k x 8, 5% missing",
        with_gaps,
        each(NEIGHBORS | {"sklearn": "sklearn.impute"}, impute),
        30,
    ),
    Row(
        "stand-ins/LocalOutlierFactor, 60k x 12",
        partial(data.clustered, 60_000, 12, 1, np.float64),
        each(NEIGHBORS, outliers)
        | each({"sklearn brute": "sklearn.neighbors"}, outliers, algorithm="brute"),
        8,
    ),
    Row(
        "stand-ins/KernelDensity, Gaussian, 50k x 3, 2,000 queries",
        gaussian(50_000, 3, 2000),
        each(NEIGHBORS, density),
        20,
    ),
]
