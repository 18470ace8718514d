"""Loading, masks and Dask, each against what knnkit itself does without them."""

import itertools
import tempfile
import weakref
from functools import partial
from pathlib import Path

import data
import numpy as np
from harness import Row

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
    """Time `load`, or its allowance: three reads of the file, and building a scan's codes."""

    def prepare(X, _):
        import knnkit

        folder = tempfile.TemporaryDirectory()
        index = knnkit.Index(as_rows(X, metric), metric, algorithm=algorithm)
        index.save(Path(folder.name, "index"))
        snapshot = index._snapshot

        def load():
            return [len(knnkit.Index.load(Path(folder.name, "index")))]

        def read_and_build():
            for _ in range(3):
                Path(folder.name, "index").read_bytes()
            points, routine = snapshot.segments[0].points, snapshot.metric.routine
            knnkit._knnkit.Searcher(points, routine, "brute", snapshot.recipe().threads)
            return [points.shape[0]]

        return read_and_build if allowance else load

    return prepare


def masked(algorithm, metric, share, queries, masks=2):
    """Time searches under masks that take turns. Each answer is whether its rows were allowed."""

    def prepare(X, Q):
        import knnkit

        index, Q = knnkit.Index(as_rows(X, metric), metric, algorithm=algorithm), Q[:queries]
        turns = itertools.cycle(np.random.default_rng(0).random((masks, len(index))) < share)
        Q = as_rows(Q, metric)

        def search():
            mask = next(turns)
            return mask[index.search(Q, allow=mask if share < 1 else None).indices].all(axis=1)

        return search

    return prepare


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
                "knnkit": masked(algorithm, metric, 0.01, queries, masks),
                "knnkit without a mask": masked(algorithm, metric, 1, queries),
            },
        )
        for batch, queries, masks in (
            ("batch", None, 2),
            ("one query", 1, 2),
            ("repeated, one query", 1, 1),
        )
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
