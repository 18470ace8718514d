"""Exact search of dense rows."""

from functools import partial

import contenders as c
import data
import numpy as np
from harness import Row

GAUSSIAN = partial(data.gaussian, 200_000, 128, 5000)
SETS = [
    ("Fashion-MNIST", data.fashion, "euclidean"),
    ("glosses", data.gloss_embeddings, "cosine"),
    ("Gaussian 200k x 128", GAUSSIAN, "euclidean"),
]


def batch(name, rows, metric, target, k=10, queries=5000):
    """Every contender gets the same queries."""
    contenders = {
        "knnkit": c.knnkit(metric, k, limit=queries),
        "faiss": c.faiss(metric, k, queries),
        "sklearn": c.sklearn(metric, k, "brute", queries),
    }
    if rows is data.fashion and metric == "euclidean":  # where principal components prune
        contenders["faiss Panorama"] = c.faiss(metric, k, queries, panorama=True)
    return Row(f"scan/{metric}, {name}, k={k}", rows, contenders, target)


def heavy_tailed(count=30_000, dim=1536, queries=2000):
    """Clusters whose centres and spread follow Student's t."""
    rng = np.random.default_rng(6)
    centres = rng.standard_t(4, (count // 300, dim))
    rows = centres[rng.integers(len(centres), size=count + queries)]
    rows += 0.7 * rng.standard_t(4, rows.shape)
    return data.hold_out(rows.astype(np.float32), queries)


def five_hundred_queries(X, Q):
    search = c.faiss(limit=500)(X, Q)
    return lambda: search()[:1]


ROWS = [
    *(
        batch(name, rows, metric, 8 if name == "Fashion-MNIST" else 4)
        for name, rows, metric in SETS
    ),
    batch("Gaussian 200k x 128 as float64", partial(GAUSSIAN, np.float64), "euclidean", 4),
    batch("clustered 90k x 300", partial(data.clustered, 90_000, 300, 5000), "euclidean", 4),
    batch("heavy-tailed clusters 30k x 1,536", heavy_tailed, "euclidean", 4, k=20),
    *(batch(name, rows, metric, 3, k=100) for name, rows, metric in SETS),
    batch("Fashion-MNIST", data.fashion, "manhattan", 20, queries=300),
    batch("Fashion-MNIST", data.fashion, "chebyshev", 10, queries=300),
    Row(
        "scan/one query at a time, glosses",
        data.gloss_embeddings,
        {
            "knnkit": c.one_by_one(c.knnkit("cosine")),
            "faiss Panorama": c.one_by_one(c.faiss("cosine", panorama=True)),
            "faiss": c.one_by_one(c.faiss("cosine"), 50),
            "numpy": c.one_by_one(c.numpy_cosine()),
        },
        2,
    ),
    Row(
        "scan/build against 500 faiss queries, Fashion-MNIST",
        data.fashion,
        {
            "knnkit": c.building(c.knnkit(algorithm="brute")),
            "faiss": five_hundred_queries,
        },
    ),
]
