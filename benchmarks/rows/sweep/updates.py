"""Searches after and between updates, and the first call on a new index."""

import itertools
from functools import partial

import contenders as c
import numpy as np
from harness import Row

from .peers import TABLES, K, against, nearest


class Knnkit:
    def __init__(self, X):
        import knnkit

        self.index = knnkit.Index(X, keys=np.arange(len(X)))
        self.add, self.upsert = self.index.add, self.index.upsert

    def remove(self, keys):
        self.index.remove(keys=keys)

    def search(self, Q):
        return self.index.search(Q, K).distances


class Faiss:
    """The only exact peer that can be updated."""

    def __init__(self, X):
        import faiss

        self.index = faiss.IndexIDMap(faiss.IndexFlatL2(X.shape[1]))
        self.add, self.remove = self.index.add_with_ids, self.index.remove_ids
        self.add(X, np.arange(len(X)))

    def upsert(self, X, keys):
        self.remove(keys)
        self.add(X, keys)

    def search(self, Q):
        return self.index.search(Q, K)[0].clip(0) ** 0.5


def upserting(kind, X, Q, size):
    """Replace some rows, and then ask one query."""
    index, starts = kind(X), itertools.cycle(range(0, len(X) - size, size))

    def step(query):
        keys = np.arange(size) + next(starts)
        index.upsert(X[keys], keys)
        return index.search(query[None])

    return lambda: np.vstack([step(query) for query in Q[:10]])


def growing(kind, X, Q, steps, queries):
    """Add all the rows in steps, and search after each."""
    parts = np.array_split(np.arange(len(X)), steps)
    batches = [(X[keys], keys) for keys in parts]

    def grow():
        index = kind(batches[0][0])
        for batch in batches[1:]:
            index.add(*batch)
            found = index.search(Q[:queries])
        return found

    return grow


def churned(X, Q):
    """An index of which a fifth was replaced, and another fifth removed, bit by bit."""
    index, rng = Knnkit(X), np.random.default_rng(0)
    for keys in np.array_split(rng.permutation(np.arange(1, len(X), 5)), 37):
        index.upsert(X[keys], keys)
        index.remove(keys - 1)
    return partial(index.search, Q)


def never_updated(library, X, Q):
    search = nearest(library, np.delete(X, np.s_[::5], axis=0))
    return lambda: search(Q, K)[0]


def first_call(library, X, Q):
    return lambda: nearest(library, X)(Q[:100], K)[0]


def rows():
    for name, (table, libraries) in TABLES.items():

        def updated(what, work, name=name, table=table, **options):
            kinds = {"knnkit": Knnkit, "faiss": Faiss}
            contenders = {who: partial(work, kind, **options) for who, kind in kinds.items()}
            return Row(f"sweep/{what}, {name}", table, contenders)

        for size in (1, 100):
            yield updated(f"an upsert of {size} and a query in turn", upserting, size=size)
        yield updated("50 adds with 20 queries after each", growing, steps=50, queries=20)
        yield Row(
            f"sweep/batch after updates, {name}", table, against(libraries, churned, never_updated)
        )
        yield Row(
            f"sweep/build and 100 queries, {name}",
            table,
            against(libraries, c.building(c.knnkit(), 100), first_call),
        )


ROWS = [*rows()]
