"""Bits, categories and sparse text."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import contenders as c
import data
import numpy as np
from harness import Row

K = 10


def knnkit_bits(metric):
    def build(X):
        import knnkit

        index = knnkit.Index(knnkit.PackedBits(X), metric)
        return lambda Q: index.search(knnkit.PackedBits(Q), K).distances

    return c.searching(build)


@c.searching
def faiss_bits(X):
    import faiss

    index = faiss.IndexBinaryFlat(8 * X.shape[1])
    index.add(X)
    return lambda Q: index.search(Q, K)[0]


@c.searching
def usearch_tanimoto(X):
    from usearch.index import MetricKind, search

    return lambda Q: search(X, Q, K, MetricKind.Tanimoto, exact=True, dtype="b1").distances


@c.searching
def fpsim2_tanimoto(X):
    from FPSim2.FPSim2lib import GenericSearch

    def table(codes):  # an id, the words and the number of bits set, as FPSim2 stores them
        columns = np.arange(len(codes)), codes.view(np.uint64), np.unpackbits(codes, axis=1).sum(1)
        return np.hstack([column.astype(np.uint64).reshape(len(codes), -1) for column in columns])

    rows = table(X)
    rows = rows[rows[:, -1].argsort()]
    pool = ThreadPoolExecutor(os.cpu_count())

    def one(query):
        return 1 - GenericSearch(query, rows, 0.0, K, 0, 0, len(rows))["coeff"]

    return lambda Q: np.array(list(pool.map(one, table(Q))))


def rdkit_tanimoto(X, Q):
    from rdkit import DataStructs

    rows, queries = (
        [DataStructs.CreateFromBinaryText(r.tobytes()) for r in A] for A in (X, Q[:20])
    )
    bulk = partial(DataStructs.BulkTanimotoSimilarity, returnDistance=True)
    return lambda: np.array([np.sort(np.partition(bulk(q, rows), K)[:K]) for q in queries])


@c.searching
def topn_cosine(X):
    from sparse_dot_topn import sp_matmul_topn

    columns = X.T.tocsr()

    def search(Q):
        best = sp_matmul_topn(Q, columns, K, sort=True, n_threads=os.cpu_count())
        distances = np.ones((Q.shape[0], K))
        distances[np.arange(K) < np.diff(best.indptr)[:, None]] -= best.data
        return distances

    return search


def categories(rows, dim, queries):
    return data.hold_out(np.random.default_rng(6).integers(0, 12, (rows + queries, dim)), queries)


def hamming_rows(bits):
    codes = partial(data.codes, 1_000_000, bits, 1500)
    contenders = {"knnkit": knnkit_bits("hamming_count"), "faiss": faiss_bits}
    yield Row(f"kinds/Hamming, 1M x {bits} bits", codes, contenders, 5)
    singly = {name: c.one_by_one(contender, 50) for name, contender in contenders.items()}
    yield Row(f"kinds/Hamming, one query at a time, 1M x {bits} bits", codes, singly)


ROWS = [
    *(row for bits in (64, 256, 1024) for row in hamming_rows(bits)),
    Row(
        "kinds/Tanimoto, 500k x 1024 bits",
        partial(data.codes, 500_000, 1024, 200, 0.05),
        {
            "knnkit": knnkit_bits("tanimoto"),
            "usearch": usearch_tanimoto,
            "FPSim2": fpsim2_tanimoto,
            "rdkit": rdkit_tanimoto,
        },
        3,
    ),
    *(
        Row(
            f"kinds/sparse cosine, TF-IDF of {name}",
            rows,
            {
                "knnkit": c.knnkit("cosine"),
                "sparse_dot_topn": topn_cosine,
                "sklearn": c.sklearn("cosine", limit=300),
            },
            target,
        )
        for name, rows, target in [
            ("words", data.gloss_words, 3),
            ("trigrams", data.gloss_trigrams, 2),
        ]
    ),
    Row(
        "kinds/Hamming on categories, 100k x 40",
        partial(categories, 100_000, 40, 2000),
        {"knnkit": c.knnkit("hamming"), "sklearn": c.sklearn("hamming", limit=200)},
        10,
    ),
]
