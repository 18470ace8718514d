"""Approximate search. Here "agreement" is the recall, against exact search.

A peer gets the least effort at which it reaches the recall on these very queries, and that tuning
is not timed. knnkit has never seen them, and its set-up includes its calibration.
"""

import functools
import os
import time

import contenders as c
import data
import numpy as np
from harness import Row

CORES = os.cpu_count()
K = 10
SETS = {
    "glosses": (data.gloss_embeddings, "cosine"),
    "Fashion-MNIST": (data.fashion, "euclidean"),
    "clustered 1M x 96": (
        functools.partial(data.clustered, 1_000_000, 96, 5000, spread=0.6),
        "euclidean",
    ),
}


@functools.cache
def truth(name="glosses", k=K, own=False):
    import knnkit

    (X, Q), metric = SETS[name][0](), SETS[name][1]
    index = knnkit.Index(X, metric)
    if own:
        return index.search(X[:5000], k, exclude=np.arange(5000)).indices
    return index.search(Q, k).indices


def recall_of(found, true):
    count = min(len(found), len(true))
    return float((found[:count, :, None] == true[:count, None, :]).any(axis=1).mean())


def knnkit_index(algorithm, recall=0.95, metric="cosine", k=K):
    def build(X):
        import knnkit

        index = knnkit.Index(X, metric, algorithm=algorithm, recall=recall)
        return lambda Q: index.search(Q, k).indices

    return c.searching(build)


# Each peer takes unit rows, and returns a function of the queries and an effort.
def symphony(X):
    from rabitqlib import SymqgIndex

    index = SymqgIndex(X.shape[1], seed=0)
    index.add(X, num_threads=CORES)
    return lambda Q, effort: index.search(Q, K, effort, num_threads=min(CORES, len(Q)))[0]


def hnsw(X):
    import hnswlib

    index = hnswlib.Index("ip", X.shape[1])
    index.init_index(len(X))
    index.add_items(X)

    def search(Q, effort):
        index.set_ef(effort)
        return index.knn_query(Q, K)[0]

    return search


def faiss_lsh(X, bits=512):
    import faiss

    index = faiss.IndexRefineFlat(faiss.IndexLSH(X.shape[1], bits, True, True))
    index.train(X)
    index.add(X)

    def search(Q, effort):
        index.k_factor = effort / K
        return index.search(Q, K)[1]

    return search


@functools.cache
def built(peer):
    """A peer's index of the glosses, kept for the next row, and the time that it took."""
    X, start = data.gloss_embeddings()[0], time.perf_counter()
    return peer(X), time.perf_counter() - start


def tuned(peer, recall=0.95):
    def contender(_, Q):
        (search, seconds), effort = built(peer), K
        while recall_of(search(Q[:2000], effort), truth()) < recall:
            effort += max(effort // 12, 1)
        call = functools.partial(lambda Q: search(Q, effort), Q)
        call.build_seconds = seconds
        return call

    return contender


def knnkit_graph(X, _):
    import knnkit

    return lambda: knnkit.Index(X, "cosine", algorithm="ivf", recall=0.95).search(None, K).indices


def pynndescent_graph(X, _):
    from pynndescent import NNDescent

    NNDescent(X[:5000], "dot", n_neighbors=K)  # compiles
    # The fewest neighbours at which it finds as many of the first ten as knnkit does.
    return lambda: NNDescent(X, "dot", n_neighbors=15, n_jobs=-1).neighbor_graph[0][:, 1 : K + 1]


def pipnn_graph(X, _):
    from pipnn import self_knn_graph

    return lambda: self_knn_graph(X, K, beam_L=32, R=32, l_max=32)[0][:, 1:]


def row(name, contenders, target, rows="glosses", k=K, recall=0.95, own=False):
    def agreement(_, found):
        return recall_of(found, truth(rows, k, own))

    return Row(name, SETS[rows][0], contenders, target, agreement, recall - 0.005)


CURVES = [
    row(
        f"curve/glosses, {recall}",
        {
            "knnkit ivf": knnkit_index("ivf", recall),
            "knnkit lsh": knnkit_index("lsh", recall),
            "knnkit exact": knnkit_index("auto"),
            "rabitqlib SymqgIndex": tuned(symphony, recall),
            "hnswlib": tuned(hnsw, recall),
            "faiss IndexLSH": tuned(faiss_lsh, recall),
        },
        0,
        recall=recall,
    )
    for recall in (0.85, 0.9, 0.95, 0.98, 0.99)
]

ROWS = [
    *CURVES,
    row(
        "approximate/batch, glosses",
        {"knnkit": knnkit_index("ivf"), "rabitqlib": tuned(symphony), "hnswlib": tuned(hnsw)},
        2,
    ),
    *(
        row(
            f"approximate/one query at a time against {name}, glosses",
            {
                "knnkit": c.one_by_one(knnkit_index("ivf"), 5000),
                name: c.one_by_one(tuned(peer), 5000),
            },
            target,
        )
        for name, peer, target in [("hnswlib", hnsw, 1), ("rabitqlib", symphony, 0)]
    ),
    row(
        "approximate/LSH, glosses",
        {
            "knnkit": knnkit_index("lsh"),
            **{
                f"faiss {bits} bits": tuned(functools.partial(faiss_lsh, bits=bits))
                for bits in (512, 1024)
            },
        },
        3,
    ),
    row(
        "approximate/neighbour graph, glosses",
        {"knnkit": knnkit_graph, "pynndescent": pynndescent_graph, "pipnn": pipnn_graph},
        2,
        own=True,
    ),
    *(
        row(
            f"recall/{algorithm}, {name}, k={k}, asked {recall}",
            {"knnkit": knnkit_index(algorithm, recall, metric, k)},
            0,
            name,
            k,
            recall,
        )
        for algorithm in ("ivf", "lsh")
        for name, (_, metric) in SETS.items()
        for k in (1, 10, 100)
        for recall in (0.9, 0.95, 0.99)
    ),
]
