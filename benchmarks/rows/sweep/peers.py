"""The tables that filters and updates are tried on, and the peers' plain search of them."""

from functools import partial

import data

K = 10
# For each table: its rows and queries, and the libraries that search it fastest.
TABLES = {
    "1,000 x 4": (partial(data.gaussian, 1000, 4, 500), ("pykdtree", "faiss")),
    "200,000 x 3": (partial(data.gaussian, 200_000, 3, 2000), ("pykdtree", "scipy")),
    "60,000 x 96": (partial(data.clustered, 60_000, 96, 300), ("faiss",)),
}


def nearest(library, X):
    """Return a function of queries and k, which gives Euclidean distances and row numbers."""
    if library == "faiss":
        import faiss

        def search(Q, k):
            squares, rows = faiss.knn(Q, X, k)
            return squares.clip(0) ** 0.5, rows

        return search
    if library == "pykdtree":
        from pykdtree.kdtree import KDTree

        return KDTree(X).query
    from scipy.spatial import cKDTree

    tree = cKDTree(X, balanced_tree=False)
    return lambda Q, k: tree.query(Q, k, workers=-1 if len(Q) > 100 else 1)


def against(libraries, ours, theirs):
    """Return knnkit's contender, and each library's version of another."""
    return {"knnkit": ours} | {library: partial(theirs, library) for library in libraries}
