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
from rows.plugins import chi2_loop, jitted

CORES = os.cpu_count()
K = 10
TUNED = 2000  # queries whose recall is measured
MASKS = 300


def head_words():
    return data.gloss_embeddings()[0], data.head_word_embeddings()


# Each makes rows and queries, and has a metric.
SETS = {
    "glosses": (data.gloss_embeddings, "cosine"),
    "head words": (head_words, "cosine"),
    "crops": (data.fashion_crops, "euclidean"),
    "histograms": (data.fashion_histograms, "chi-squared"),
}


def index_of(X, metric, **options):
    import knnkit

    if metric == "chi-squared":
        metric = chi_squared()
    return knnkit.Index(X, metric, **options)


@functools.cache
def chi_squared():
    import knnkit

    return knnkit.Metric.from_compiled("chi_squared", jitted(chi2_loop))


@functools.cache
def truth(name):
    X, Q = SETS[name][0]()
    return index_of(X, SETS[name][1]).search(Q[:TUNED], K).indices


@functools.cache
def graph_truth():
    X = data.gloss_embeddings()[0]
    return index_of(X, "cosine").search(X[:TUNED], K, exclude=np.arange(TUNED)).indices


@functools.cache
def masks():
    """Random masks that each allow 30% of the glosses."""
    return np.random.default_rng(0).random((MASKS, len(data.gloss_embeddings()[0]))) < 0.3


@functools.cache
def masked_truth():
    return masked_search("auto")(*data.gloss_embeddings())()


def recall_of(found, true):
    count = min(len(found), len(true))
    return float((found[:count, :, None] == true[:count, None, :]).any(axis=1).mean())


def knnkit_index(algorithm, recall=0.95, metric="cosine"):
    def contender(X, Q):
        index_of(X[:10], metric).search(Q[:1], 1)  # compiles a plugin
        start = time.perf_counter()
        index = index_of(X, metric, algorithm=algorithm, recall=recall)
        call = functools.partial(lambda Q: index.search(Q, K).indices, Q)
        call.build_seconds = time.perf_counter() - start
        return call

    return contender


def masked_search(algorithm):
    def contender(X, Q):
        index = index_of(X, "cosine", algorithm=algorithm)
        return lambda: np.concatenate(
            [index.search(Q[at], K, allow=mask).indices for at, mask in enumerate(masks())]
        )

    return contender


# Each peer takes rows, and returns a function of the queries and an effort. The glosses have unit
# length, so Euclidean distance ranks them as cosine does.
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


def faiss_ivf(X):
    import faiss

    index = faiss.index_factory(X.shape[1], "IVF1024,SQ8")
    index.train(X)
    index.add(X)

    def search(Q, effort, mask=None):
        bits = None if mask is None else np.packbits(mask, bitorder="little")
        allowed = None if mask is None else faiss.IDSelectorBitmap(bits)
        options = faiss.SearchParametersIVF(nprobe=effort, sel=allowed)
        return index.search(Q, K, params=options)[1]

    return search


def faiss_pipnn(X):
    import faiss

    index = faiss.IndexPiPNNSQ(X.shape[1], faiss.ScalarQuantizer.QT_8bit, 64)
    index.train(X)
    index.add(X)

    def search(Q, effort):
        index.pipnn.search_L = effort
        return index.search(Q, K)[1]

    return search


def scann(X):
    from scann import scann_ops_pybind

    builder = scann_ops_pybind.builder(X, K, "dot_product").tree(1000, 50, soar_lambda=1.5)
    index = builder.score_ah(2, anisotropic_quantization_threshold=0.2).reorder(5 * K).build()

    def search(Q, effort):
        batch = index.search_batched_parallel if len(Q) > 1 else index.search_batched
        return batch(Q, leaves_to_search=effort)[0]

    return search


def usearch_chi_squared(X):
    import numba
    from usearch.index import CompiledMetric, Index, MetricKind, MetricSignature

    pair, dim = jitted(chi2_loop), X.shape[1]

    @numba.cfunc("float32(CPointer(float32), CPointer(float32))")
    def native(a, b):
        return pair(numba.carray(a, dim), numba.carray(b, dim))

    metric = CompiledMetric(native.address, MetricKind.Unknown, MetricSignature.ArrayArray)
    index = Index(ndim=dim, metric=metric, dtype="f32")
    index.add(np.arange(len(X)), X)

    def search(Q, effort, _keep_alive=native):
        index.expansion_search = effort
        return index.search(Q, K).keys

    return search


@functools.cache
def built(peer, make):
    """A peer's index, kept for the next row, and the time that it took."""
    X, start = make()[0], time.perf_counter()
    return peer(X), time.perf_counter() - start


def least_effort(search, true, recall):
    """The least effort at which `search` reaches the recall, to within a twelfth."""
    effort = K
    while recall_of(search(effort), true) < recall:
        effort += max(effort // 12, 1)
        if effort > 10_000:
            raise ValueError(f"no effort reaches a recall of {recall}")
    return effort


def tuned(peer, recall=0.95, name="glosses"):
    def contender(_, Q):
        search, seconds = built(peer, SETS["glosses" if name == "head words" else name][0])
        effort = least_effort(functools.partial(search, Q[:TUNED]), truth(name), recall)
        call = functools.partial(lambda Q: search(Q, effort), Q)
        call.build_seconds = seconds
        return call

    return contender


def faiss_masked(_, Q):
    search = built(faiss_ivf, data.gloss_embeddings)[0]

    def each(effort):
        return np.concatenate([search(Q[[at]], effort, mask) for at, mask in enumerate(masks())])

    return functools.partial(each, least_effort(each, masked_truth(), 0.95))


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


def row(name, contenders, target, rows="glosses", recall=0.95, true=None):
    def agreement(_, found):
        return recall_of(found, true() if true else truth(rows))

    return Row(name, SETS[rows][0], contenders, target, agreement, recall - 0.005)


def against(peers, rows):
    """Contenders on one of the sets: knnkit's ivf, and these peers."""
    tuned_peers = {name: tuned(peer, name=rows) for name, peer in peers.items()}
    return {"knnkit": knnkit_index("ivf", metric=SETS[rows][1]), **tuned_peers}


def one_at_a_time(contenders):
    return {name: c.one_by_one(contender, TUNED) for name, contender in contenders.items()}


PEERS = {
    "rabitqlib SymqgIndex": symphony,
    "faiss PiPNN": faiss_pipnn,
    "faiss IVF": faiss_ivf,
    "ScaNN": scann,
    "hnswlib": hnsw,
}

CURVES = [
    row(
        f"curve/glosses, {recall}",
        {
            "knnkit ivf": knnkit_index("ivf", recall),
            "knnkit lsh": knnkit_index("lsh", recall),
            "knnkit exact": knnkit_index("auto"),
            **{name: tuned(peer, recall) for name, peer in PEERS.items()},
            "faiss IndexLSH": tuned(faiss_lsh, recall),
        },
        0,
        recall=recall,
    )
    for recall in (0.85, 0.9, 0.95, 0.98, 0.99)
]

ROWS = [
    *CURVES,
    row("approximate/batch, glosses", against(PEERS, "glosses"), 3),
    row("approximate/batch, head words", against(PEERS, "head words"), 2, "head words"),
    row("approximate/one query at a time, glosses", one_at_a_time(against(PEERS, "glosses")), 1.5),
    row(
        "approximate/one query under a new 30% mask, glosses",
        {"knnkit": masked_search("ivf"), "faiss IVF": faiss_masked},
        2,
        true=masked_truth,
    ),
    row(
        "approximate/one query at a time, a million crops",
        one_at_a_time(against({"faiss PiPNN": faiss_pipnn}, "crops")),
        2,
        "crops",
    ),
    row(
        "approximate/chi-squared in numba, histograms",
        against({"usearch": usearch_chi_squared}, "histograms"),
        1.5,
        "histograms",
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
        true=graph_truth,
    ),
]
