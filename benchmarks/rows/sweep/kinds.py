"""Narrow types, strings, series, places on the Earth and periodic boxes."""

import itertools
from functools import partial

import contenders as c
import data
import numpy as np
from harness import Row

from .peers import K

EARTH = 6371.0088
QUANTIZERS = {"float16": "SQfp16", "bfloat16": "SQbf16", "int8": "SQ8_direct_signed"}
# How each contender is called: for all queries, one by one, or once with its build.
CALLS = {
    "batch": lambda contender: contender,
    "one query": partial(c.one_by_one, count=20),
    "build and 5 queries": partial(c.building, count=5),
}


def called(name, rows, contenders, calls=CALLS):
    for call in calls:
        wrapped = {who: CALLS[call](contender) for who, contender in contenders.items()}
        yield Row(f"sweep/{call}, {name}", rows, wrapped)


def whole_numbers():
    return tuple(np.rint(20 * rows).clip(-127, 127) for rows in data.gaussian(40_000, 192, 300))


def knnkit_narrow(dtype, X):
    import knnkit

    index = knnkit.Index(X, dtype=dtype)
    return lambda Q: index.search(Q, K).distances


def faiss_narrow(dtype, X):
    import faiss

    index = faiss.index_factory(X.shape[1], QUANTIZERS[dtype])
    index.add(X)
    return lambda Q: index.search(Q, K)[0] ** 0.5


def narrow():
    for dtype in QUANTIZERS:
        contenders = {
            "knnkit": c.searching(partial(knnkit_narrow, dtype)),
            "faiss": c.searching(partial(faiss_narrow, dtype)),
        }
        yield from called(f"stored as {dtype}, 40,000 x 192", whole_numbers, contenders)


def strings(count, length):
    rng = np.random.default_rng(0)
    lengths = rng.integers(length // 2, 3 * length // 2, count + 50)
    words = [rng.integers(97, 105, size, np.uint8).tobytes().decode() for size in lengths]
    return words[50:], words[:50]


def rapidfuzz(X):
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import Matcher

    matcher = Matcher(X, scorer=Levenshtein.distance)
    return lambda Q: matcher.topk(Q, k=K, workers=-1 if len(X) > 1000 else 1).scores


def walks(count, steps):
    rng = np.random.default_rng(0)
    series = [
        rng.normal(size=size).cumsum() for size in rng.integers(steps // 2, steps, count + 20)
    ]
    return series[20:], series[:20]


def dtaidistance(X):
    from dtaidistance.subsequence.dtw import subsequence_search

    def nearest(query):
        return [subsequence_search(query, X, use_lb=False, use_c=True).best_match().distance]

    return lambda Q: np.array([*map(nearest, Q)])


def sequences():
    for count, length in ((200, 8), (20_000, 24), (1000, 300)):
        contenders = {"knnkit": c.knnkit("levenshtein"), "rapidfuzz": c.searching(rapidfuzz)}
        name = f"{count:,} strings of {length} letters"
        yield from called(name, partial(strings, count, length), contenders)
    for count, steps in ((50, 20), (300, 200)):
        contenders = {"knnkit": c.knnkit("dtw", 1), "dtaidistance": c.searching(dtaidistance)}
        name = f"{count:,} series of up to {steps} steps"
        yield from called(name, partial(walks, count, steps), contenders, ["batch"])


def places(count):
    X, Q = data.cities()
    return np.degrees(X[:count]), np.degrees(Q[:2000])


def ball_tree(X):
    from sklearn.neighbors import BallTree

    tree = BallTree(np.radians(X), metric="haversine")
    return lambda Q: EARTH * tree.query(np.radians(Q), K)[0]


def chords(X):
    """A kd-tree of points on the unit sphere, as pyresample has it."""
    from pykdtree.kdtree import KDTree

    def points(degrees):
        latitude, longitude = np.radians(degrees).T
        ring = np.cos(latitude)
        return np.column_stack(
            [ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]
        )

    tree = KDTree(points(X))
    return lambda Q: 2 * EARTH * np.arcsin(tree.query(points(Q), K)[0] / 2)


def periodic_tree(X):
    from scipy.spatial import cKDTree

    tree = cKDTree(X, boxsize=1, balanced_tree=False)
    return lambda Q: tree.query(Q, K, workers=-1 if len(Q) > 100 else 1)[0]


def spaces():
    for count in (300, 100_000):
        contenders = {
            "knnkit": c.knnkit("great_circle"),
            "sklearn": c.searching(ball_tree, 500),
            "pykdtree": c.searching(chords),
        }
        yield from called(f"great_circle, {count:,} cities", partial(places, count), contenders)
        contenders = {"knnkit": c.knnkit(boxsize=1), "scipy": c.searching(periodic_tree)}
        yield from called(
            f"periodic, {count:,} x 3", partial(data.uniform, count, 3, 2000), contenders
        )


ROWS = [*itertools.chain(narrow(), sequences(), spaces())]
