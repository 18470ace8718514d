"""Metrics that a user writes, and built-in ones that are written the same way."""

from functools import partial

import contenders as c
import data
import numpy as np
from harness import Row

K = 10


def histograms(rows=50_000, dim=32, queries=500):
    shares = np.random.default_rng(0).dirichlet(np.ones(dim), rows + queries)
    return data.hold_out(shares.astype(np.float32), queries)


def chi2_formula(a, b):
    return np.sum((a - b) ** 2 / (a + b + 1e-9))


def chi2_loop(a, b):
    total = 0.0
    for column in range(len(a)):
        gap = a[column] - b[column]
        total += gap * gap / (a[column] + b[column] + 1e-9)
    return total


def chi2_batch(Q, X):
    return np.array([((query - X) ** 2 / (query + X + 1e-9)).sum(axis=1) for query in Q])


def scipy_batch(Q, X):
    from scipy.spatial.distance import cdist

    return cdist(Q, X, "cityblock")


def product_batch(Q, X):
    return (Q * Q).sum(axis=1)[:, None] - 2 * Q @ X.T + (X * X).sum(axis=1)


def jitted(function, **options):
    import numba

    return numba.njit(function, **options)


def plugin(route, function, n_jobs=None, limit=None, **jit_options):
    def build(X):
        import knnkit

        written = jitted(function, **jit_options) if route == "compiled" else function
        metric = getattr(knnkit.Metric, f"from_{route}")("plugin", written)
        index = knnkit.Index(X, metric, n_jobs=n_jobs)
        return lambda Q: index.search(Q, K).distances

    return c.searching(build, limit)


def usearch(function, **jit_options):
    def build(X):
        import numba
        from usearch.index import CompiledMetric, MetricKind, MetricSignature, search

        pair, dim = jitted(function, **jit_options), X.shape[1]

        @numba.cfunc("float32(CPointer(float32), CPointer(float32))")
        def native(a, b):
            return pair(numba.carray(a, dim), numba.carray(b, dim))

        def find(Q):
            metric = CompiledMetric(native.address, MetricKind.Unknown, MetricSignature.ArrayArray)
            return search(X, Q, K, metric, exact=True).distances

        return find

    return c.searching(build)


def own_time(function, limit):
    """The function alone, on the blocks that a search gives it."""

    def build(X, Q):
        blocks = []
        answer = plugin("batch", lambda *block: blocks.append(block) or function(*block))(
            X, Q[:limit]
        )()

        def replay():
            for block in blocks:
                function(*block)
            return answer

        return replay

    return build


def correlated(rows, dim, queries):
    mixing = np.random.default_rng(1).normal(size=(dim, dim)).astype(np.float32)
    return tuple(part @ mixing for part in data.gaussian(rows, dim, queries))


def walks(standardised):
    rows = np.random.default_rng(0).normal(size=(5060, 128)).cumsum(axis=1)
    if standardised:  # each series on its own, as is usual before time warping
        rows = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    return data.hold_out(rows, 60)


def dtw(a, b, window=10, cutoff=np.inf):
    """Match the steps in order, at most `window` apart, so that the squared gaps sum to least."""
    steps = len(a)
    # costs[j + 1] is the cheapest path that ends by matching the current step of a with b[j].
    costs = np.full(steps + 1, np.inf)
    costs[0] = cheapest = 0.0
    for i in range(steps):
        # Every path only gets dearer, and has still to match the last steps.
        if np.sqrt(cheapest + (a[-1] - b[-1]) ** 2) > cutoff:
            return np.inf
        first, stop = max(i - window, 0), min(i + window + 1, steps)
        diagonal, costs[first], cheapest = costs[first], np.inf, np.inf
        for j in range(first, stop):
            cost = (a[i] - b[j]) ** 2 + min(diagonal, costs[j], costs[j + 1])
            diagonal, costs[j + 1], cheapest = costs[j + 1], cost, min(cheapest, cost)
    return np.sqrt(costs[steps])


def warping(with_cutoff):
    def build(X, Q):
        compiled = jitted(dtw)
        function = dtw if with_cutoff else lambda a, b: compiled(a, b, 10, np.inf)
        return plugin("compiled", function)(X, Q)

    return build


def mixed_table(rows=50_000, queries=500):
    """Six columns of numbers, then four of category codes."""
    rng, count = np.random.default_rng(0), rows + queries
    return data.hold_out(np.c_[rng.random((count, 6)), rng.integers(0, 5, (count, 4))], queries)


def knnkit_gower(X, Q):
    import pandas as pd

    types = dict.fromkeys(range(6, 10), "category")
    return c.knnkit("gower")(*(pd.DataFrame(rows).astype(types) for rows in (X, Q)))


def gower_package(X):
    """It is fastest on codes, though knnkit is given categories."""
    from gower import gower_matrix

    def find(Q):
        matrix = gower_matrix(Q, X, cat_features=np.arange(10) >= 6)
        return np.sort(np.partition(matrix, K - 1, axis=1)[:, :K], axis=1)

    return find


def against_usearch(name, route, function, target, rows=histograms, **jit_options):
    theirs = usearch(function if route == "compiled" else chi2_loop, **jit_options)
    contenders = {"knnkit": plugin(route, function, **jit_options), "usearch": theirs}
    return Row(f"plugins/chi-squared {name}", rows, contenders, target)


ROWS = [
    against_usearch("as a formula, 50k x 32", "formula", chi2_formula, 2),
    against_usearch("compiled, 50k x 32", "compiled", chi2_loop, 1.5),
    against_usearch("compiled with fastmath, 50k x 32", "compiled", chi2_loop, 1.5, fastmath=True),
    against_usearch("compiled from array operations, 50k x 32", "compiled", chi2_formula, 1),
    against_usearch(
        "compiled, 10k x 200", "compiled", chi2_loop, 1.5, partial(histograms, 10_000, 200)
    ),
    against_usearch("compiled, 5k x 500", "compiled", chi2_loop, 1, partial(histograms, 5000, 500)),
    *(
        Row(
            f"plugins/two cores against one, {route}",
            histograms,
            {"knnkit": plugin(route, function, 2), "knnkit, one core": plugin(route, function, 1)},
            1.7,
        )
        for route, function in (("formula", chi2_formula), ("compiled", chi2_loop))
    ),
    Row(
        "plugins/plain function, 50k x 32",
        partial(histograms, queries=2),
        {"knnkit": c.knnkit(chi2_formula), "sklearn": c.sklearn(chi2_formula, algorithm="brute")},
    ),
    *(
        Row(
            f"plugins/Mahalanobis against Euclidean, {rows // 1000}k x {dim}",
            partial(correlated, rows, dim, 5000),
            {"knnkit": c.knnkit("mahalanobis"), "knnkit Euclidean": c.knnkit()},
            1 / 1.3,
            least_agreement=0,  # they are different metrics
        )
        for rows, dim in ((100_000, 64), (50_000, 256))
    ),
    *(
        Row(
            f"plugins/batch metric against its own function, {name}",
            histograms,
            {
                "knnkit": plugin("batch", function, limit=limit),
                "function": own_time(function, limit),
            },
            1 / 1.2,
        )
        for name, function, limit in (
            ("chi-squared in NumPy", chi2_batch, 50),
            ("SciPy's cdist", scipy_batch, 500),
            ("a matrix product", product_batch, 500),
        )
    ),
    *(
        Row(
            f"plugins/time warping with a cutoff against none, 5k {name} walks of 128 steps",
            partial(walks, name == "standardised"),
            {"knnkit": warping(True), "knnkit, no cutoff": warping(False)},
            4,
        )
        for name in ("standardised", "raw")
    ),
    Row(
        "plugins/Gower against Manhattan, 30k x 4",
        lambda: (np.random.default_rng(0).random((30_000, 4)),) * 2,
        {"knnkit": c.knnkit("gower"), "knnkit Manhattan": c.knnkit("manhattan")},
        0.5,
        least_agreement=0,  # Gower's distances are divided by the ranges
    ),
    Row(
        "plugins/Gower, 50k x 10",
        mixed_table,
        {"knnkit": knnkit_gower, "gower": c.searching(gower_package, 100)},
        10,
    ),
]
