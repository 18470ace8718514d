"""Trees, in few dimensions."""

from functools import partial

import contenders as c
import data
import numpy as np
from harness import Row

UNIFORM = partial(data.uniform, 1_000_000, 3, 300_000)
KD_PEERS = {"scipy": c.scipy(), "pykdtree": c.pykdtree(), "pynanoflann": c.pynanoflann()}
RADIUS = 0.017  # about 20 of a million rows


def knnkit_radius(X, Q):
    import knnkit

    index = knnkit.Index(X)
    return lambda: index.search_radius(Q, RADIUS).counts


def knnkit_count(X, Q):
    import knnkit

    return partial(knnkit.Index(X).count_radius, Q, RADIUS)


def scipy_radius(X, Q, count=False):
    from scipy.spatial import cKDTree

    search = partial(cKDTree(X).query_ball_point, Q, RADIUS, workers=-1, return_length=count)
    return search if count else lambda: np.fromiter(map(len, search()), int)


def knnkit_own(X, _):
    import knnkit

    index = knnkit.Index(X)
    return lambda: index.search(None, 10).distances


def scipy_own(X, _):
    search = c.scipy(k=11)(X, X)
    return lambda: search()[:, 1:]


ROWS = [
    Row("trees/uniform 1M x 3", UNIFORM, {"knnkit": c.knnkit(), **KD_PEERS}, 5),
    Row(
        "trees/a surface, 1M x 3, k = 16",
        partial(data.surface, 1_000_000, 300_000),
        {name: getattr(c, name)(k=16) for name in ("knnkit", *KD_PEERS)},
        3,
    ),
    Row(
        "trees/build, uniform 1M x 3",
        UNIFORM,
        {"knnkit": c.building(c.knnkit(algorithm="kd_tree")), "pykdtree": c.building(c.pykdtree())},
    ),
    Row(
        "trees/Fashion-MNIST in 16 components",
        data.fashion_16,
        {"knnkit": c.knnkit(), **KD_PEERS},
        3,
    ),
    Row(
        "trees/ball tree, Fashion-MNIST in 16 components",
        data.fashion_16,
        {
            "knnkit": c.knnkit(algorithm="ball_tree"),
            "sklearn": c.sklearn(algorithm="ball_tree", limit=2000),
        },
        10,
    ),
    Row(
        "trees/haversine, cities",
        data.cities,
        {
            "knnkit": c.knnkit("haversine"),
            "sklearn": c.sklearn("haversine", algorithm="ball_tree", limit=3000),
        },
        50,
    ),
    Row(
        "trees/radius, uniform 1M x 3", UNIFORM, {"knnkit": knnkit_radius, "scipy": scipy_radius}, 3
    ),
    Row(
        "trees/count in a radius, uniform 1M x 3",
        UNIFORM,
        {"knnkit": knnkit_count, "scipy": partial(scipy_radius, count=True)},
        3,
    ),
    Row(
        "trees/all rows' own neighbours, uniform 1M x 3",
        UNIFORM,
        {"knnkit": knnkit_own, "scipy": scipy_own},
        3,
    ),
]
