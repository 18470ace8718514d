"""Updates, filters, stored types, loading and Dask, mostly against knnkit without them."""

import itertools
import tempfile
import weakref
from functools import partial
from pathlib import Path

import contenders as c
import data
import numpy as np
from harness import Row, same_values

WIDE = partial(data.clustered, 200_000, 256, 2000)
NARROW = partial(data.uniform, 1_000_000, 3, 50_000)
BITS = partial(data.codes, 1_000_000, 256, 1000)
SETS = [
    ("brute", "clustered 200k x 256", WIDE, "euclidean"),
    ("ivf", "clustered 200k x 256", WIDE, "euclidean"),
    ("lsh", "clustered 200k x 256", WIDE, "euclidean"),
    ("kd_tree", "uniform 1M x 3", NARROW, "euclidean"),
    ("ball_tree", "uniform 1M x 3", NARROW, "euclidean"),
    ("brute", "1M x 256 bits", BITS, "hamming"),
    ("brute", "gloss TF-IDF", data.gloss_words, "cosine"),
]


def as_rows(rows, metric):
    import knnkit

    return knnkit.PackedBits(rows) if metric == "hamming" else rows


def loading(algorithm, metric, *, allowance):
    """Time `load`, or its allowance: three reads of the file, and building a scan."""

    def prepare(X, _):
        import knnkit

        folder = tempfile.TemporaryDirectory()
        index = knnkit.Index(as_rows(X, metric), metric, algorithm=algorithm)
        index.save(Path(folder.name, "index"))

        def load():
            return [len(knnkit.Index.load(Path(folder.name, "index")))]

        def read_and_build():
            for _ in range(3):
                Path(folder.name, "index").read_bytes()
            return [len(knnkit.Index(as_rows(X, metric), metric, algorithm="brute"))]

        return read_and_build if allowance else load

    return prepare


def masked(algorithm, metric, share, queries):
    """Time searches under masks that take turns. Each answer is whether its rows were allowed."""

    def prepare(X, Q):
        import knnkit

        index, Q = knnkit.Index(as_rows(X, metric), metric, algorithm=algorithm), Q[:queries]
        turns = itertools.cycle(np.random.default_rng(0).random((2, len(index))) < share)
        Q = as_rows(Q, metric)

        def search():
            mask = next(turns)
            return mask[index.search(Q, allow=mask if share < 1 else None).indices].all(axis=1)

        return search

    return prepare


def repeated(algorithm, metric, how, share=0.1):
    """Time single queries in a view, in a group or, with neither, in the whole index."""

    def prepare(X, Q):
        import knnkit

        chosen = np.random.default_rng(0).random(X.shape[0]) < share
        groups = chosen if how == "group" else None
        index = knnkit.Index(as_rows(X, metric), metric, algorithm=algorithm, groups=groups)
        index = index.view(chosen) if how == "view" else index
        index.prepare()
        search = partial(index.search, group=1) if how == "group" else index.search
        queries = [as_rows(Q[at : at + 1], metric) for at in range(200)]
        return lambda: [len(search(query).indices) for query in queries]

    return prepare


def one_at_a_time(search, Q):
    queries = list(Q)
    return lambda: [search(query, 10)[0] for query in queries]


def updated(X, Q):
    """An index that has had 1,000 rows added and ten removed, one by one."""
    import knnkit

    index = knnkit.Index(np.r_[X[:-1000], X[:10] + 9])
    index.prepare()
    for row in X[-1000:]:
        index.add(row)
    for id_ in range(len(X) - 1000, len(X) - 990):
        index.remove(id_)
    return one_at_a_time(index.search, Q)


def scipy_tree(X, Q):
    from scipy.spatial import cKDTree

    return one_at_a_time(cKDTree(X).query, Q)


def stored_as(dtype, algorithm, single):
    """Search whole numbers, which every type holds."""

    def build(X):
        import knnkit

        index = knnkit.Index(X, "cosine", algorithm=algorithm, dtype=dtype)
        return lambda Q: index.search(Q).distances

    return c.one_by_one(c.searching(build)) if single else c.searching(build)


def whole_glosses():
    return [np.rint(rows * 400).clip(-127, 127) for rows in data.gloss_embeddings()]


def two_workers(X, Q):
    import dask.array
    import distributed
    from knnkit.dask import ShardedIndex

    quiet = {"host": "127.0.0.1", "dashboard_address": None}
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **quiet)
    client = distributed.Client(cluster)
    halves = [client.scatter(half) for half in np.array_split(X, 2)]
    shape = (len(X) // 2, X.shape[1])
    index = ShardedIndex(
        dask.array.concatenate([dask.array.from_delayed(h, shape, X.dtype) for h in halves])
    )
    weakref.finalize(index, lambda: (client.close(), cluster.close()))
    return lambda: index.search(Q).distances


def two_threads(X, Q):
    import knnkit

    index = knnkit.Index(X, n_jobs=2)
    return lambda: index.search(Q).distances


ROWS = [
    Row(
        "service/one query after updates, uniform 100k x 3",
        partial(data.uniform, 100_000, 3, 2000),
        {"knnkit": updated, "scipy, never updated": scipy_tree},
        3,
        lambda ours, theirs: same_values(np.concatenate(ours), np.reshape(theirs, (-1, 10))),
    ),
    Row(
        "service/build and five queries, 100 x 4",
        partial(data.uniform, 100, 4, 5),
        {"knnkit": c.building(c.knnkit(), 5), "pykdtree": c.building(c.pykdtree(), 5)},
        0.5,
    ),
    *(
        Row(
            f"service/repeated filter, {share:.0%} {how}, {algorithm}, {name}",
            rows,
            {
                "knnkit": repeated(algorithm, metric, how, share),
                "knnkit unfiltered": repeated(algorithm, metric, None),
            },
        )
        for how, share in (("view", 0.01), ("view", 0.5), ("group", 0.1))
        for algorithm, name, rows, metric in SETS
    ),
    *(
        Row(
            f"service/{dtype} rows, {algorithm}, {'one query' if single else 'batch'}, glosses",
            whole_glosses,
            {
                "knnkit": stored_as(dtype, algorithm, single),
                "knnkit float32": stored_as("float32", algorithm, single),
            },
        )
        for dtype in ("float16", "bfloat16", "int8")
        for algorithm in ("brute", "ivf")
        for single in (False, True)
    ),
    *(
        Row(
            f"service/load, {algorithm}, {name}",
            rows,
            {
                "knnkit": loading(algorithm, metric, allowance=False),
                "knnkit 3 reads + codes": loading(algorithm, metric, allowance=True),
            },
        )
        for algorithm, name, rows, metric in SETS
    ),
    *(
        Row(
            f"service/1% mask, {batch}, {algorithm}, {name}",
            rows,
            {
                "knnkit": masked(algorithm, metric, 0.01, queries),
                "knnkit without a mask": masked(algorithm, metric, 1, queries),
            },
        )
        for batch, queries in (("batch", None), ("one query", 1))
        for algorithm, name, rows, metric in SETS
    ),
    *(
        Row(
            f"service/two Dask workers, {name}",
            rows,
            {"knnkit on Dask": two_workers, "knnkit on two threads": two_threads},
            0.7,
        )
        for name, rows in [
            ("Gaussian 200k x 128", partial(data.gaussian, 200_000, 128, 20_000)),
            ("Fashion-MNIST", data.fashion),
            (
                "Fashion-MNIST, 50k queries",
                lambda: (data.fashion()[0], np.tile(data.fashion()[1], (5, 1))),
            ),
        ]
    ),
]
