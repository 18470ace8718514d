"""Exact k-nearest-neighbour search in each library. Every call returns knnkit's distances."""

import functools
import os

import numpy as np


def one_by_one(contender, count=200):
    """The same contender, given one query per call."""

    def build(X, Q):
        search = contender(X, Q).func
        return lambda: np.concatenate([search(Q[at : at + 1]) for at in range(count)])

    return build


def searching(build, limit=None):
    """A contender from `build(X)`, which returns a function of the queries."""
    return lambda X, Q: functools.partial(build(X), Q[:limit])


def knnkit(metric="euclidean", k=10, algorithm="auto", limit=None, **params):
    def build(X):
        import knnkit

        index = knnkit.Index(X, metric, params, algorithm)
        return lambda Q: index.search(Q, k).distances

    return searching(build, limit)


def faiss(metric="euclidean", k=10, limit=None, panorama=False, p=None):
    def build(X):
        import faiss

        def ready(rows):
            rows = np.ascontiguousarray(rows, np.float32)
            return (
                rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows
            )

        kind, convert = {
            "euclidean": (faiss.METRIC_L2, lambda d: np.sqrt(d.clip(0))),
            "sqeuclidean": (faiss.METRIC_L2, lambda d: d),
            "cosine": (faiss.METRIC_INNER_PRODUCT, lambda d: 1 - d),
            "inner_product": (faiss.METRIC_INNER_PRODUCT, lambda d: -d),
            "manhattan": (faiss.METRIC_L1, lambda d: d),
            "chebyshev": (faiss.METRIC_Linf, lambda d: d),
            "minkowski": (faiss.METRIC_Lp, lambda d: d ** (1 / p)),
            "canberra": (faiss.METRIC_Canberra, lambda d: d),
            "braycurtis": (faiss.METRIC_BrayCurtis, lambda d: d),
        }[metric]
        X = ready(X)
        if panorama:  # exact, and prunes by principal components; for unit rows, cosine is L2^2 / 2
            index = faiss.index_factory(X.shape[1], f"PCA{X.shape[1]},FlatL2Panorama8")
            index.train(X)
            convert = (lambda d: d / 2) if metric == "cosine" else convert
        else:
            index = faiss.IndexFlat(X.shape[1], kind)
            index.metric_arg = p or 0
        index.add(X)
        return lambda Q: convert(index.search(ready(Q), k)[0])

    return searching(build, limit)


def numpy_cosine(k=10):
    def build(X):
        X = X / np.linalg.norm(X, axis=1, keepdims=True)

        def search(Q):
            distances = 1 - Q / np.linalg.norm(Q, axis=1, keepdims=True) @ X.T
            return np.sort(np.partition(distances, k - 1, axis=1)[:, :k], axis=1)

        return search

    return searching(build)


def sklearn(metric="euclidean", k=10, algorithm="auto", limit=None, p=2, **params):
    def build(X):
        from sklearn.neighbors import NearestNeighbors

        options = {
            "algorithm": algorithm,
            "metric": metric,
            "p": p,
            "metric_params": params or None,
        }
        model = NearestNeighbors(n_neighbors=k, n_jobs=-1, **options).fit(X)
        return lambda Q: model.kneighbors(Q)[0]

    return searching(build, limit)


def scipy(k=10, limit=None, p=2):
    def build(X):
        from scipy.spatial import cKDTree

        tree = cKDTree(X)
        return lambda Q: tree.query(Q, k, p=p, workers=-1 if len(Q) > 100 else 1)[0].reshape(-1, k)

    return searching(build, limit)


def pykdtree(k=10, limit=None):
    def build(X):
        from pykdtree.kdtree import KDTree

        tree = KDTree(X)
        return lambda Q: tree.query(Q, k)[0].reshape(-1, k)

    return searching(build, limit)


def pynanoflann(k=10, limit=None):
    def build(X):
        import pynanoflann

        tree = pynanoflann.KDTree(n_neighbors=k)
        tree.fit(X)
        return lambda Q: tree.kneighbors(Q, n_jobs=os.cpu_count())[0]

    return searching(build, limit)


def building(contender, count=1):
    """Time a contender's build, with a few queries to show that it works."""
    return lambda X, Q: lambda: contender(X, Q[:count])()
