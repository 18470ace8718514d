"""Each stand-in beside its original, on a small and a large table. Builds are included."""

import math
from functools import partial

import data
import numpy as np
from harness import Row

from ..stand_ins import NEIGHBORS, SPATIAL, each

DISTANCE = SPATIAL | {"scipy": "scipy.spatial.distance"}
IMPUTE = NEIGHBORS | {"sklearn": "sklearn.impute"}


def reach(X, count=10):
    """The radius of a ball that holds so many rows of the unit cube."""
    dim = X.shape[1]
    return (count / len(X) * math.gamma(dim / 2 + 1)) ** (1 / dim) / math.sqrt(math.pi)


def lengths(lists):
    return np.fromiter(map(len, lists), int)


def gaps(X):
    return np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)


def jobs(X):
    """Threads cost SciPy and scikit-learn more than they save on a small table."""
    return -1 if len(X) > 1000 else 1


# Each takes a library, rows and queries.
TREE_CALLS = {
    "query": lambda m, X, Q: m.cKDTree(X).query(Q, workers=jobs(X))[0],
    "query with a bound": lambda m, X, Q: (
        m.cKDTree(X).query(Q, 8, distance_upper_bound=reach(X), workers=jobs(X))[0].clip(max=1)
    ),
    "query with p=1": lambda m, X, Q: m.cKDTree(X).query(Q, 4, p=1, workers=jobs(X))[0],
    "query_ball_point": lambda m, X, Q: lengths(
        m.cKDTree(X).query_ball_point(Q, reach(X), workers=jobs(X))
    ),
    "query_ball_point of 20%": lambda m, X, Q: lengths(
        m.cKDTree(X).query_ball_point(Q[:50], reach(X, len(X) / 5), workers=jobs(X))
    ),
    "query_ball_tree": lambda m, X, Q: lengths(
        m.cKDTree(Q).query_ball_tree(m.cKDTree(X), reach(X))
    ),
    "query_pairs": lambda m, X, Q: [len(m.cKDTree(X).query_pairs(reach(X)))],
    "count_neighbors": lambda m, X, Q: m.cKDTree(Q).count_neighbors(
        m.cKDTree(X), np.linspace(0, reach(X, 50), 10)
    ),
    "sparse_distance_matrix": lambda m, X, Q: [
        m.cKDTree(Q).sparse_distance_matrix(m.cKDTree(X), reach(X), 2, "ndarray")["v"].sum()
    ],
}
MATRIX_CALLS = {
    "cdist": lambda m, X, Q: m.cdist(Q, X)[:, :20],
    "cdist of one row": lambda m, X, Q: m.cdist(Q[:1], X, "cosine")[:, :20],
    "cdist, seuclidean": lambda m, X, Q: m.cdist(Q, X, "seuclidean")[:, :20],
    "pdist": lambda m, X, Q: m.pdist(X)[:100],
    "pdist, correlation": lambda m, X, Q: m.pdist(X, "correlation")[:100],
}
NEIGHBOR_CALLS = {
    "KDTree.query": lambda m, X, Q: m.KDTree(X).query(Q, 5)[0],
    "BallTree.query_radius": lambda m, X, Q: lengths(m.BallTree(X).query_radius(Q, reach(X))),
    "KDTree.two_point_correlation": lambda m, X, Q: m.KDTree(X).two_point_correlation(
        Q, np.linspace(0, reach(X, 50), 10)
    ),
    "kneighbors_graph": lambda m, X, Q: (
        m.kneighbors_graph(X, 10, mode="distance", n_jobs=jobs(X)).data
    ),
    "radius_neighbors_graph": lambda m, X, Q: np.diff(
        m.radius_neighbors_graph(X, reach(X), n_jobs=jobs(X)).indptr
    ),
    "LocalOutlierFactor": lambda m, X, Q: (
        m.LocalOutlierFactor(novelty=True, n_jobs=jobs(X)).fit(X).score_samples(Q)
    ),
    "KernelDensity, Gaussian": lambda m, X, Q: (
        m.KernelDensity(bandwidth=0.5).fit(X).score_samples(Q[:200])
    ),
    "KernelDensity, Epanechnikov": lambda m, X, Q: np.exp(
        m.KernelDensity(bandwidth=reach(X, 50), kernel="epanechnikov").fit(X).score_samples(Q)
    ),
}
IMPUTER_CALLS = {
    "KNNImputer": lambda m, X, Q: m.KNNImputer().fit(gaps(X)).transform(gaps(Q)),
}
# Each takes a library and rows, and returns what is called for one point after another.
POINT_CALLS = {
    "cKDTree.query": (SPATIAL, lambda m, X: partial(m.cKDTree(X).query, k=5)),
    "cKDTree.query_ball_point": (
        SPATIAL,
        lambda m, X: partial(m.cKDTree(X).query_ball_point, r=reach(X), return_sorted=True),
    ),
    "KDTree.query": (NEIGHBORS, lambda m, X: partial(m.KDTree(X).query, k=5)),
}


def whole(library, X, Q, call):
    return partial(call, library, X, Q)


def by_point(library, X, Q, call):
    """SciPy takes a point as it is, and scikit-learn as a table of one row."""
    search, points = call(library, X), list(Q[:, None] if hasattr(library, "BallTree") else Q)
    return lambda: [*map(len, map(search, points))]


def rows():
    for prefix, modules, calls, shapes in (
        ("cKDTree.", SPATIAL, TREE_CALLS, ((100, 2, 50), (30_000, 3, 10_000))),
        ("", DISTANCE, MATRIX_CALLS, ((30, 5, 30), (1500, 30, 500))),
        ("", NEIGHBORS, NEIGHBOR_CALLS, ((150, 4, 50), (10_000, 3, 2000))),
        ("", IMPUTE, IMPUTER_CALLS, ((150, 6, 50), (3000, 60, 300))),
    ):
        for name, call in calls.items():
            for count, dim, queries in shapes:
                table = partial(data.uniform, count, dim, queries)
                yield Row(
                    f"sweep/{prefix}{name}, {count:,} x {dim}",
                    table,
                    each(modules, whole, call=call),
                )
    for name, (modules, call) in POINT_CALLS.items():
        table = partial(data.uniform, 5000, 2, 100)
        yield Row(f"sweep/{name}, one point, 5,000 x 2", table, each(modules, by_point, call=call))


ROWS = [*rows()]
