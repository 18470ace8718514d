"""Plain searches and distance matrices: shapes, types, metrics and awkward data."""

import dataclasses
import itertools
from functools import partial

import contenders as c
import data
import numpy as np
from harness import Row, same_values

# Pairs times columns that a peer's scan is given, so that no row takes long.
WORK = 3e10
# Peers expand the square of a difference, so in float32 a distance near zero is off by this much.
CANCELLATION = 2e-3


def search(
    name, rows, size, metric="euclidean", k=10, slow=1, wrap=lambda contender: contender, **params
):
    """Exact search through `Index`. `slow` is how many times slower than usual the peers scan."""
    count, dim = size
    limit = int(max(WORK / slow / count / (dim + 30), 20))
    peers = (
        {"sklearn": c.sklearn(metric, k, "brute", limit, **params)}
        if metric != "inner_product"
        else {}
    )
    if metric in (
        "euclidean",
        "cosine",
        "inner_product",
        "manhattan",
        "chebyshev",
        "canberra",
        "minkowski",
    ):
        peers["faiss"] = c.faiss(metric, k, limit, **params)
    if dim <= 16 and metric in ("euclidean", "manhattan", "chebyshev", "minkowski"):
        order = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}.get(metric, params.get("p"))
        peers["scipy"] = c.scipy(k, limit if dim > 8 else None, order)
        peers |= {"pykdtree": c.pykdtree(k, limit if dim > 8 else None)} if order == 2 else {}
    contenders = {
        "knnkit": c.knnkit(metric, k, limit=20 * limit if dim > 8 else None, **params),
        **peers,
    }
    return Row(
        f"sweep/{name}, {count:,} x {dim}, {metric}{params or ''}, k={k}",
        rows,
        {n: wrap(x) for n, x in contenders.items()},
        agreement=partial(same_values, floor=CANCELLATION if metric == "euclidean" else 0),
    )


def sized(kind, count, dim, queries=2000, dtype=np.float32):
    return partial(getattr(data, kind), count, dim, queries, dtype), (count, dim)


def changed(change, count, dim, queries=1000, dtype=np.float32):
    def rows():
        values = np.random.default_rng(7).standard_normal((count + queries, dim))
        return data.hold_out(change(values, np.random.default_rng(8)).astype(dtype), queries)

    return rows, (count, dim)


def without(row, *peers):
    """Leave out peers that get this data wrong."""
    kept = {name: x for name, x in row.contenders.items() if name not in peers}
    return dataclasses.replace(row, contenders=kept)


def shapes():
    for count, dim in itertools.product((100, 10_000, 1_000_000), (2, 6, 12, 40, 300, 4096)):
        if count * dim <= 5e7:
            yield search("batch", *sized("gaussian", count, dim))
            yield search(
                "one query",
                *sized("gaussian", count, dim, 20),
                wrap=partial(c.one_by_one, count=20),
            )
            yield search(
                "build and 5 queries",
                *sized("gaussian", count, dim, 5),
                wrap=partial(c.building, count=5),
            )
    for count, dim in ((50_000, 1024), (20_000, 1536)):
        yield search("batch", *sized("gaussian", count, dim))
    yield search("a million queries", *sized("gaussian", 30, 4, 1_000_000), k=3)
    yield search("a million queries", *sized("gaussian", 1000, 24, 1_000_000), k=5)
    for k, (count, dim) in itertools.product((1, 1000), ((50_000, 3), (2000, 50), (50_000, 200))):
        yield search("batch", *sized("clustered", count, dim), k=k)
    for dtype in (np.float64, np.float16, np.uint8, np.int64):
        yield search(
            np.dtype(dtype).name,
            *changed(lambda x, _: (20 * x + 100).round(), 50_000, 60, dtype=dtype),
        )


HARD = {
    "far clusters": lambda x, rng: x + 1e4 * x[rng.integers(5, size=len(x))],
    "uneven columns": lambda x, rng: x * 10.0 ** rng.integers(-3, 4, x.shape[1]),
    "one huge categorical column": lambda x, _: np.hstack([1e4 * np.sign(x[:, :1]), x[:, 1:]]),
    "heavy tails": lambda x, rng: x / rng.standard_normal(x.shape),
    "duplicates": lambda x, rng: x[rng.integers(50, size=len(x))],
    "near duplicates": lambda x, rng: x[rng.integers(20, size=len(x))] + 1e-3 * x,
    "one-hot": lambda x, _: x == x.max(axis=1, keepdims=True),
    "mostly zeros and ones": lambda x, _: x > 2,
}


def hard():
    for (name, change), dim in itertools.product(HARD.items(), (64, 600)):
        yield without(search(name, *changed(change, 30_000, dim, dtype=np.float64)), "faiss")
    for name in ("duplicates", "near duplicates", "mostly zeros and ones"):
        yield without(search(name, *changed(HARD[name], 30_000, 3, 200, np.float64)), "faiss")
    for name in ("far clusters", "heavy tails", "mostly zeros and ones"):
        for metric in ("cosine", "manhattan", "chebyshev"):
            row = search(name, *changed(HARD[name], 30_000, 100, dtype=np.float64), metric, slow=10)
            yield without(row, "faiss") if metric == "cosine" else row


def positive(x, _):
    return abs(x)


METRICS = {
    **dict.fromkeys(("cosine", "inner_product", "sqeuclidean", "manhattan", "chebyshev"), positive),
    **dict.fromkeys(("correlation", "canberra", "braycurtis"), positive),
    "nan_euclidean": lambda x, rng: np.where(rng.random(x.shape) < 0.05, np.nan, x),
    "hamming": lambda x, _: x.round(),
}


def metrics():
    for (metric, change), dim in itertools.product(METRICS.items(), (5, 200)):
        yield search("metrics", *changed(change, 20_000, dim), metric, slow=20)
    for p, dim in itertools.product((1.5, 3), (5, 200)):
        yield search("metrics", *changed(positive, 20_000, dim), "minkowski", slow=300, p=p)
    for metric in ("jaccard", "dice", "yule", "hamming"):
        yield search(
            "booleans", *changed(lambda x, _: x > 0.5, 20_000, 100, dtype=bool), metric, slow=30
        )


def sparse_rows(count, dim, density):
    import scipy.sparse

    rows = scipy.sparse.random_array((count + 500, dim), density=density, format="csr", rng=9)
    return data.hold_out(rows, 500)


def sparse():
    for metric, (dim, density) in itertools.product(
        ("cosine", "euclidean", "manhattan"), ((500, 0.1), (100_000, 0.0002))
    ):
        contenders = {"knnkit": c.knnkit(metric), "sklearn": c.sklearn(metric, limit=200)}
        rows = partial(sparse_rows, 30_000, dim, density)
        yield Row(f"sweep/sparse, 30,000 x {dim}, {metric}", rows, contenders)
        contenders = {name: c.building(contender, 5) for name, contender in contenders.items()}
        yield Row(f"sweep/build and 5 queries, sparse 30,000 x {dim}, {metric}", rows, contenders)


def matrix(library, metric, X, Q):
    if library == "knnkit":
        from knnkit import pairwise_distances as distances
    elif library == "scipy":
        from scipy.spatial.distance import cdist as distances
    else:
        from sklearn.metrics import pairwise_distances as distances
    return lambda: distances(Q, X, metric)[:, :20]


def pairwise():
    def row(name, rows, metric, peers):
        contenders = {library: partial(matrix, library, metric) for library in ("knnkit", *peers)}
        return Row(f"sweep/pairwise_distances, {name}, {metric}", rows, contenders)

    for metric, (count, dim) in itertools.product(
        ("euclidean", "cosine", "cityblock", "canberra", "jensenshannon", "jaccard"),
        ((50, 4), (2000, 3), (1500, 60), (600, 1000)),
    ):
        change, dtype = (
            (lambda x, _: x > 0, bool) if metric == "jaccard" else (positive, np.float64)
        )
        peers = ("scipy", "sklearn") if metric in ("euclidean", "cosine") else ("scipy",)
        yield row(
            f"{count:,} x {count:,} x {dim}",
            changed(change, count, dim, count, dtype)[0],
            metric,
            peers,
        )
    for metric in ("cosine", "euclidean", "manhattan"):
        yield row(
            "sparse 500 x 4,000", partial(sparse_rows, 4000, 20_000, 0.002), metric, ("sklearn",)
        )


ROWS = [row for group in (shapes, hard, metrics, sparse, pairwise) for row in group()]
