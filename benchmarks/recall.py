"""The true recall of approximate search for many kinds of query, and its speed beside exact search.

Prints the tables of docs/speed.md. No index sees a query before it is measured.
"""

import argparse
import dataclasses
import functools
import re
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import data
import knnkit
import numpy as np

QUERIES = 1000
RNG = np.random.default_rng(0)


@dataclasses.dataclass
class Kind:
    """Some queries, and what restricts their search."""

    name: str
    queries: data.Array
    filters: dict[str, Any] = dataclasses.field(default_factory=dict)
    removed: data.Array | None = None


@dataclasses.dataclass
class Table:
    """Rows, and the kinds of query that are tried on them."""

    rows: data.Array
    metric: str
    kinds: list[Kind]
    keys: data.Array | None = None


def means(rows: data.Array, count: int) -> data.Array:
    return rows[RNG.integers(len(rows), size=(QUERIES, count))].mean(axis=1)


def noise(like: data.Array) -> data.Array:
    return RNG.standard_normal(like.shape, np.float32)


def glosses() -> Table:
    (X, Q), (topics, query_topics) = data.gloss_embeddings(), data.gloss_topics()
    nature = [5, 13, 20]  # animals, food and plants
    tenant = RNG.random(len(X)) < 0.12
    left = np.flatnonzero(tenant & (RNG.random(len(X)) < 0.9))
    words = data.head_word_embeddings()
    seen = knnkit.Index(X, "cosine").search(Q[:QUERIES], 50).indices
    kinds = [
        Kind("other glosses", Q),
        Kind("head words", words),
        Kind("questions", data.question_embeddings()),
        Kind("means of 2 rows", means(X, 2)),
        Kind("means of 20 rows", means(X, 20)),
        Kind("a 10% mask", Q, {"allow": RNG.random(len(X)) < 0.1}),
        Kind("their 50 nearest excluded", Q, {"exclude": seen}),
        Kind("their topic removed", Q[np.isin(query_topics, nature)], {}, np.isin(topics, nature)),
        Kind("a 12% tenant, mostly removed", Q, {"allow": tenant}, np.isin(range(len(X)), left)),
        Kind("analogies, a - b + c", words[:1000] - words[1000:2000] + words[2000:3000]),
        Kind("opposites", -Q),
        Kind("a common offset", Q + noise(Q[0]) / 15),
        Kind("half the columns zeroed", Q * (np.arange(384) < 192)),
        Kind("head words, verbs only", words, {"allow": (topics >= 29) & (topics < 44)}),
        Kind("random directions", noise(Q)),
        Kind("signs of head words", np.sign(words)),
        Kind("a gloss less its nearest", Q[:QUERIES] - X[seen[:, 0]]),
        Kind("head words, other half of the rows", words, {"allow": X[:, 0] > np.median(X[:, 0])}),
        *(Kind(name, queries) for name, queries in data.typed_embeddings().items()),
    ]
    return Table(X, "cosine", kinds)


def windows() -> Table:
    X, Q = data.gloss_windows()
    kinds = [
        Kind("new documents", Q),
        Kind("new documents, distinct", Q, {"distinct": True}),
        Kind("head words", data.head_word_embeddings()),
    ]
    return Table(X, "cosine", kinds, keys=np.arange(len(X)) // 12)


def tagged() -> Table:
    """Each gloss has one of 3,000 random directions added, which no partition follows."""
    X, Q = data.gloss_embeddings()
    tags = noise(X[:3000]) / 40
    kinds = [Kind("a tag", tags), Kind("a tag and a gloss", tags + Q[:3000] / 4)]
    return Table(X + tags[RNG.integers(len(tags), size=len(X))], "cosine", kinds)


def word_sums() -> Table:
    X, Q, words = data.word_vectors()
    return Table(X, "cosine", [Kind("other glosses", Q), Kind("common words", words)])


def items() -> Table:
    X, Q = data.gloss_embeddings()
    X = X * RNG.lognormal(0, 0.3, (len(X), 1)).astype(np.float32)  # their popularity
    kinds = [
        Kind("other items", Q),
        Kind("user profiles", means(X, 20)),
        Kind("head words", data.head_word_embeddings()),
    ]
    return Table(X, "inner_product", kinds)


def pictures(metric: str) -> Table:
    (X, Q), (classes, query_classes) = data.fashion_pixels(), data.fashion_labels()
    shoes, squares = [5, 7, 9], Q.reshape(-1, 28, 28)
    spliced = np.where(np.arange(28) < 14, squares[::-1], squares)
    kinds = [
        Kind("other pictures", Q),
        Kind("their class masked out", Q[query_classes == 1], {"allow": classes != 1}),
        Kind("all shoes removed", Q[np.isin(query_classes, shoes)], {}, np.isin(classes, shoes)),
        Kind("turned on their side", squares.swapaxes(1, 2).reshape(Q.shape)),
        Kind("lower half blank", Q * (np.arange(784) < 392)),
        Kind("negatives", 255 - Q),
        Kind("moved by three pixels", np.roll(squares, 3, axis=2).reshape(Q.shape)),
        Kind("left half from another", spliced.reshape(Q.shape)),
        Kind("half as bright", Q // 2),
        Kind("outlines", np.abs(np.diff(squares.astype(int), prepend=0)).reshape(Q.shape)),
        Kind("two overlaid", np.maximum(Q, Q[::-1])),
        Kind("zoomed in", squares[:, 7:21, 7:21].repeat(2, 1).repeat(2, 2).reshape(Q.shape)),
        Kind("every other line blank", (squares * (np.arange(28) % 2)[:, None]).reshape(Q.shape)),
    ]
    if metric == "jaccard":
        X = X > 100
        kinds = [dataclasses.replace(kind, queries=kind.queries > 100) for kind in kinds]
    return Table(X, metric, kinds)


def signs() -> Table:
    (X, Q), words = data.gloss_embeddings(), data.head_word_embeddings()
    return Table(X > 0, "hamming", [Kind("other glosses", Q > 0), Kind("head words", words > 0)])


TABLES: dict[str, Callable[[], Table]] = {
    "Glosses, cosine": glosses,
    "Windows of glosses, cosine": windows,
    "Glosses with tags, cosine": tagged,
    "Glosses as sums of word vectors, cosine": word_sums,
    "Glosses of uneven length, inner product": items,
    "Fashion-MNIST, Euclidean": functools.partial(pictures, "euclidean"),
    "Fashion-MNIST, Manhattan": functools.partial(pictures, "manhattan"),
    "Fashion-MNIST as bits, Jaccard": functools.partial(pictures, "jaccard"),
    "Signs of glosses, Hamming": signs,
}


def timed(search: Callable[[], Any]) -> tuple[data.Array, float]:
    """The distances that a search finds, and the shorter of two further times."""
    return search().distances, min(timeit.repeat(search, number=1, repeat=2))


def cells(table: Table, kind: Kind, indexes: list, ks: list, recalls: list) -> Iterator[str]:
    """The recalls reached, where a tie is a hit, each with its speed over exact search."""
    queries = np.ascontiguousarray(kind.queries[:QUERIES])
    for k in ks:
        exact, approximate = (
            functools.partial(index.search, queries, k, **kind.filters) for index in indexes
        )
        truth, exact_seconds = timed(exact)
        for recall in recalls:
            found, seconds = timed(functools.partial(approximate, recall=recall))
            yield f"{(found <= truth[:, -1:]).mean():.3f} {exact_seconds / seconds:.1f}x"


def indexes_of(table: Table, algorithm: str, removed: data.Array | None = None) -> list:
    indexes = [
        knnkit.Index(table.rows, table.metric, algorithm=name, keys=table.keys)
        for name in ("auto", algorithm)
    ]
    for index in indexes:
        if removed is not None:
            index.remove(np.flatnonzero(removed))
        index.prepare()
    return indexes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the tables to measure")
    parser.add_argument("--algorithm", default="ivf")
    parser.add_argument("--k", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--recall", type=float, nargs="+", default=[0.9, 0.95, 0.99])
    asked = parser.parse_args()
    titles = [f"k = {k}, {recall}" for k in asked.k for recall in asked.recall]
    print("| Queries |", " | ".join(titles), "|\n|---|" + "--:|" * len(titles))
    for name in filter(re.compile(asked.pattern).search, TABLES):
        print(f"| **{name}** |", flush=True)
        table = TABLES[name]()
        whole = indexes_of(table, asked.algorithm)
        for kind in table.kinds:
            own = (
                whole if kind.removed is None else indexes_of(table, asked.algorithm, kind.removed)
            )
            row = cells(table, kind, own, asked.k, asked.recall)
            print(f"| {kind.name} |", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
