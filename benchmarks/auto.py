"""How `auto` compares with the best forced algorithm, and how the trees take size and odd data."""

import argparse
import itertools
import math
import time
from functools import partial

import data
import knnkit
import numpy as np

TREES = ("kd_tree", "ball_tree")


def best_times(calls: dict, rounds: int = 5) -> dict:
    """Each call's least time, taking turns. One that is far behind is not run again."""
    times = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            if times[name] == math.inf or times[name] < max(2 * min(times.values()), 0.1):
                start = time.perf_counter()
                call()
                times[name] = min(times[name], time.perf_counter() - start)
    return times


def choice() -> None:
    worst = 0.0
    sizes, dims = (100, 1000, 10_000, 100_000, 1_000_000), (2, 5, 9, 14, 24, 50, 100, 256)
    for count, dim, kind in itertools.product(sizes, dims, ("uniform", "clustered", "low_rank")):
        X, Q = getattr(data, kind)(count, dim, 2000, np.float32)
        indexes = {name: knnkit.Index(X, algorithm=name) for name in ("auto", "brute", *TREES)}
        chosen = indexes.pop("auto").algorithm  # and the same as that forced
        times = best_times({name: partial(index.search, Q) for name, index in indexes.items()})
        ratio = times[chosen] / min(times.values())
        worst = max(worst, ratio)
        print(
            f"{count:9,} x {dim:3} {kind:10} {chosen:8} {ratio:.2f}x {min(times, key=times.get)}",
            flush=True,
        )
    print(f"worst: {worst:.2f}x the best forced algorithm")


def growth() -> None:
    for count in (10_000, 100_000, 1_000_000, 10_000_000):
        X = data.uniform(count, 3, 1)[0]
        times = best_times({name: partial(knnkit.Index, X, algorithm=name) for name in TREES}, 3)
        each = (
            f"{name} {t:.3f} s, {1e9 * t / count / math.log2(count):.1f} ns"
            for name, t in times.items()
        )
        print(f"{count:10,} rows: {'; '.join(each)} per n log2 n", flush=True)


def odd_data() -> None:
    X = data.uniform(1_000_000, 3, 1)[0]
    kinds = {
        "uniform": X,
        "sorted": X[X[:, 0].argsort()],
        "gridded": np.indices((100, 100, 100)).reshape(3, -1).T / 100,
        "gridded, repeated": (X * 30).round(),
        "collinear": X[:, :1] * [1, 2, -1],
        "all equal": np.ones_like(X),
    }
    for name, (kind, rows) in itertools.product(TREES, kinds.items()):
        queries, index = (
            rows[np.random.default_rng(0).permutation(len(rows))[:200_000]],
            knnkit.Index(rows, algorithm=name),
        )
        build = best_times({"": partial(knnkit.Index, rows, algorithm=name)}, 3)[""]
        search = best_times({"": partial(index.search, queries)}, 3)[""]
        print(
            f"{name:10} {kind:18} build {build:.3f} s, 200,000 queries {search:.3f} s", flush=True
        )


if __name__ == "__main__":
    parts = {"choice": choice, "growth": growth, "odd-data": odd_data}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
