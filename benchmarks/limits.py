"""Measure what has a bound and no peer: memory, the wait for Ctrl-C, and the cost of updates.

Each case runs in a process of its own. The memory figures need Linux.
"""

import argparse
import multiprocessing
import re
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import data
import knnkit
import numpy as np

MB = 2**20
SEARCH_MEMORY = 256 * MB
CTRL_C = 0.2  # seconds
ALGORITHMS = ("brute", "kd_tree", "ball_tree", "ivf", "lsh")


def random_rows(count, dim, dtype=np.float32):
    return np.random.default_rng(count).random((count, dim), dtype)


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def added_memory(call):
    """Return what `call` returns, the memory that it leaves in use, and the most that it used."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, result = _status("VmRSS"), call()
    return result, _status("VmRSS") - before, _status("VmHWM") - before


def index_memory(count, dim, dtype=np.float32, metric="euclidean"):
    """A scan holds its input, two bytes for each value, and 64 for each row."""
    X = random_rows(count, dim, dtype)
    index, held, peak = added_memory(lambda: knnkit.Index(X, metric, algorithm="brute"))
    searched = added_memory(lambda: index.search(X[:3000]) and None)[1]
    bound = X.nbytes + 2 * X.size + 64 * count
    return (held + searched) / MB, bound / MB, f"MB, and {peak / MB:.0f} while it is built"


def search_memory(algorithm, rows, dim, queries, search, dtype=np.float32):
    """A search adds its result and a fixed amount."""
    index = knnkit.Index(random_rows(rows, dim), algorithm=algorithm)
    Q = queries and random_rows(queries, dim, dtype)
    found, _, peak = added_memory(lambda: search(index, Q))
    arrays = vars(found).values() if isinstance(found, knnkit.RaggedNeighbors) else found
    result = sum(array.nbytes for array in arrays)
    return (peak - result) / MB, SEARCH_MEMORY / MB, f"MB beyond a result of {result / MB:.0f}"


def longest_deafness(call, patience=4.0):
    """Return the longest time for which `call` runs no signal handler, and so would miss Ctrl-C."""
    times = [time.perf_counter()]

    def handler(*_):
        times.append(time.perf_counter())
        if times[-1] - times[0] > patience:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    times.append(time.perf_counter())
    return np.diff(times).max(), CTRL_C, f"s, in a call of {times[-1] - times[0]:.1f}"


def ctrl_c_in_build(rows, metric, algorithm):
    X = rows()
    return longest_deafness(lambda: knnkit.Index(X, metric, algorithm=algorithm), patience=10)


def ctrl_c_in_search(rows, metric, algorithm, k):
    X = rows()
    index, Q = knnkit.Index(X, metric, algorithm=algorithm), X[:200_000]
    return longest_deafness(lambda: index.search(Q, k), patience=1.5)


def update_cost(algorithm, dim):
    """The mean time to add and remove a row in an index of a million, against one of 10,000."""
    means = []
    for count in (10_000, 1_000_000):
        X = data.clustered(count, dim, 3000)
        index = knnkit.Index(X[0], algorithm=algorithm, keys=np.arange(count))
        start = time.perf_counter()
        for number, row in enumerate(X[1]):
            index.add(row, keys=[-number])
            index.remove(3 * number)
        means.append(1e6 * (time.perf_counter() - start) / len(X[1]))
    return means[1] / means[0], 2, f"times: {means[1]:.0f} us against {means[0]:.0f}"


def nearest(index, Q):
    return index.search(Q, 5)


def within(index, Q):
    return index.search_radius(Q, 0.02)


def with_ties(index, Q):
    return index.search_with_ties(Q, 2)


def sparse_rows():
    import scipy.sparse

    return scipy.sparse.vstack([data.gloss_words()[0]] * 10, format="csr")


def bit_rows():
    return knnkit.PackedBits(np.random.default_rng(0).integers(0, 256, (10**7, 32), np.uint8))


def clustered_rows():
    return data.clustered(1_000_000, 128, 0)[0]


LARGE = [
    *((f"{a}, clustered 1M x 128", clustered_rows, "euclidean", a) for a in ALGORITHMS),
    *((f"{a}, 10M x 3", partial(random_rows, 10**7, 3), "euclidean", a) for a in ALGORITHMS[:3]),
    ("Mahalanobis, clustered 1M x 128", clustered_rows, "mahalanobis", "auto"),
    ("a formula, clustered 1M x 128", clustered_rows, "canberra", "auto"),
    ("10M x 256 bits", bit_rows, "hamming", "auto"),
    ("sparse 1M", sparse_rows, "cosine", "auto"),
]
CASES = {
    "memory/index, 500k x 384": partial(index_memory, 500_000, 384),
    "memory/index, 500k x 384, Manhattan": partial(index_memory, 500_000, 384, metric="manhattan"),
    "memory/index, 1M x 64 float64": partial(index_memory, 10**6, 64, np.float64),
    "memory/index, 10M x 8": partial(index_memory, 10**7, 8),
    "memory/10M rows, brute": partial(search_memory, "brute", 10**7, 16, 3000, nearest),
    "memory/10M rows, kd_tree": partial(search_memory, "kd_tree", 10**7, 3, 10**6, nearest),
    "memory/10M own neighbours": partial(search_memory, "kd_tree", 10**7, 3, None, nearest),
    **{
        f"memory/10M queries, {algorithm}, {search.__name__}": partial(
            search_memory, algorithm, 1000, 3, 10**7, search, np.float64
        )
        for algorithm in ALGORITHMS[:3]
        for search in (nearest, within, with_ties)
    },
    "memory/10M queries, brute, 32 columns": partial(
        search_memory, "brute", 500, 32, 10**7, nearest
    ),
    **{f"ctrl-c/build, {name}": partial(ctrl_c_in_build, *case) for name, *case in LARGE},
    **{
        f"ctrl-c/search, k={k}, {name}": partial(ctrl_c_in_search, *case, k)
        for k in (10, 1000)
        for name, *case in LARGE
    },
    **{f"updates/{a}": partial(update_cost, a, 3 if "tree" in a else 64) for a in ALGORITHMS},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for cases")
    pattern, missed = parser.parse_args().pattern, False
    for name in filter(re.compile(pattern).search, CASES):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            value, bound, unit = pool.submit(CASES[name]).result()
        missed |= bool(value > bound)
        print(
            f"{name}: {value:.4g} {unit} (bound {bound:.4g}{', MISSED' * bool(value > bound)})",
            flush=True,
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
