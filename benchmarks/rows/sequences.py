"""Strings under edit distance, and series under time warping."""

import contenders as c
import data
import numpy as np
from harness import Row

WINDOW = 14


def misspelt_words(count=2000):
    """WordNet's head words, and some of them with one or two letters changed, added or dropped."""
    words, rng, queries = data.distinct_head_words(), np.random.default_rng(0), []
    for word in rng.choice(words, count):
        letters = list(word)
        for _ in range(rng.integers(1, 3)):
            at, (dropped, added) = (
                rng.integers(len(letters)),
                [(1, 1), (0, 1), (1, 0)][rng.integers(3)],
            )
            letters[at : at + dropped] = [chr(rng.integers(97, 123))] * added
            letters = letters or ["a"]
        queries.append("".join(letters))
    return words, queries


def knnkit(metric, k, params=None, one_by_one=False):
    def build(X):
        import knnkit

        index = knnkit.Index(X, metric, params)
        index.prepare()
        if one_by_one:
            return lambda Q: np.concatenate([index.search(query, k).distances for query in Q])
        return lambda Q: index.search(Q, k).distances

    return c.searching(build, 100 if one_by_one else None)


def rapidfuzz(one_by_one=False):
    def build(X):
        from rapidfuzz.distance import Levenshtein
        from rapidfuzz.process import Matcher

        matcher = Matcher(X, scorer=Levenshtein.distance)
        if one_by_one:
            return lambda Q: np.concatenate([matcher.topk([q], k=5, workers=-1).scores for q in Q])
        return lambda Q: matcher.topk(Q, k=5, workers=-1).scores

    return c.searching(build, 100 if one_by_one else None)


def dtaidistance(X):
    """Its window counts the diagonal too."""
    from dtaidistance.subsequence.dtw import subsequence_search

    def nearest(query):
        options = {"window": WINDOW + 1, "use_c": True}
        return subsequence_search(query, X, dists_options=options).best_match().distance

    return lambda Q: np.array([[nearest(query)] for query in Q])


ROWS = [
    Row(
        "sequences/Levenshtein, 2,000 misspelt words, k = 5",
        misspelt_words,
        {"knnkit": knnkit("levenshtein", 5), "rapidfuzz": rapidfuzz()},
        2,
    ),
    Row(
        "sequences/Levenshtein, one word at a time",
        misspelt_words,
        {"knnkit": knnkit("levenshtein", 5, one_by_one=True), "rapidfuzz": rapidfuzz(True)},
        2,
    ),
    Row(
        "sequences/time warping, 5k walks of 150 steps, window 14, k = 1",
        data.standardised_walks,
        {
            "knnkit": knnkit("dtw", 1, {"window": WINDOW}),
            "dtaidistance": c.searching(dtaidistance, 20),
        },
        5,
    ),
]
