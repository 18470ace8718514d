"""Measure what has a bound and no peer: memory, the wait for Ctrl-C, updates and latency.

Each case runs in a process of its own. The memory figures need Linux.
"""

import argparse
import ctypes
import multiprocessing
import re
import signal
import sys
import tempfile
import threading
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


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def added_memory(call):
    """Return what `call` returns, the memory that it leaves in use, and the most that it used."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, result = status("VmRSS"), call()
    return result, status("VmRSS") - before, status("VmHWM") - before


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
    arrays = [found.distances, found.indices, getattr(found, "offsets", np.empty(0))]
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


def private_bytes():
    ctypes.CDLL(None).malloc_trim(0)
    return status("RssAnon")


def replaced_memory(algorithm, dim):
    """Memory after a million rows are replaced, over that after the first 200,000."""
    X, rng, peaks = data.clustered(100_000, dim, 0)[0], np.random.default_rng(0), []
    before = private_bytes()
    index = knnkit.Index(X, algorithm=algorithm, keys=[f"doc {row}" for row in range(len(X))])
    for step in range(1000):
        rows = rng.choice(len(X), 1000, replace=False)
        index.upsert(X[rows], [f"doc {row}" for row in rows])
        index.search(X[rows[:20]])
        if step % 10 == 0:
            peaks.append(private_bytes() - before)
    early, late = max(peaks[:20]), max(peaks[20:])
    return late / early, 1.2, f"times: at most {late / MB:.0f} MB against {early / MB:.0f}"


def streaming_cost(algorithm, count, dim, batches):
    """The time to add rows in batches and prepare, over that of one build."""
    X = data.clustered(count, dim, 0)[0]

    def timed(parts):
        start, index = time.perf_counter(), knnkit.Index.empty(dim, algorithm=algorithm)
        for part in np.array_split(X, parts):
            index.add(part)
        index.prepare()
        return time.perf_counter() - start

    whole, streamed = np.min([(timed(1), timed(batches)) for _ in range(3)], axis=0)
    return streamed / whole, 2, f"times: {streamed:.3f} s against {whole:.3f}"


def latency(algorithm, dim, readers=2, seconds=4):
    """The longest single query while one thread upserts. No reader may miss a document."""
    X, Q = data.clustered(200_000, dim, 500)
    index = knnkit.Index(X, algorithm=algorithm, keys=range(len(X)), n_jobs=1)
    index.prepare()
    stop, times, writes = time.perf_counter() + seconds, [], []

    def read():
        while time.perf_counter() < stop:
            for query in Q:
                start = time.perf_counter()
                keys = index.search(query).keys
                times.append(time.perf_counter() - start)
                assert len(set(keys[0].tolist())) == 10
                time.sleep(1e-4)  # as a server waits for its next request

    threads = [threading.Thread(target=read) for _ in range(readers)]
    for thread in threads:
        thread.start()
    rng = np.random.default_rng(0)
    while (start := time.perf_counter()) < stop:
        rows = rng.choice(len(X), 100, replace=False)
        index.upsert(X[rows], rows)
        writes.append(time.perf_counter() - start)
    for thread in threads:
        thread.join()
    p50, p99, most = np.percentile(times, [50, 99, 100]) * 1e3
    rest = f"{len(writes):,} upserts of 100 rows took up to {1e3 * max(writes):.0f}"
    return most, 50, f"ms; p50 {p50:.3f}, p99 {p99:.3f}; {rest}"


def _proportional():
    return 1024 * int(re.search(r"Pss:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text())[1])


def _serve(path, barrier, results):
    """Search a mapped file, and report private memory and this process's share of all pages."""
    Q = data.gloss_embeddings()[1].copy()
    knnkit.Index(Q).search(Q[:99])
    barrier.wait()
    before = private_bytes(), _proportional()
    index = knnkit.Index.load(path, mmap=True)
    index.search(Q)
    private = private_bytes() - before[0]
    barrier.wait()
    results.put((private, _proportional() - before[1]))
    barrier.wait()


def _served(path, count):
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(count), context.Queue()
    for _ in range(count):
        context.Process(target=_serve, args=(path, barrier, results)).start()
    return np.array([results.get() for _ in range(count)])


def shared_memory(algorithm):
    """Private bytes for each row in each process that maps a file, and what four take in all."""
    X = data.gloss_embeddings()[0]
    with tempfile.TemporaryDirectory() as folder:
        knnkit.Index(X, "cosine", algorithm=algorithm).save(path := f"{folder}/index")
        one, four = _served(path, 1), _served(path, 4)
    totals = f"one takes {one[:, 1].sum() / MB:.0f} MB in all, and four {four[:, 1].sum() / MB:.0f}"
    return four[:, 0].max() / len(X), 32, f"bytes; {totals}"


def codes_memory(algorithm, dtype):
    """Bytes for each row besides the row itself."""
    X = np.rint(data.gloss_embeddings()[0] * 400).clip(-127, 127).astype(dtype)
    knnkit.Index(X[:9000], "cosine", algorithm=algorithm).search(X[:99])
    before, index = private_bytes(), knnkit.Index(X, "cosine", algorithm=algorithm)
    index.search(X[:1000])
    beyond = (private_bytes() - before - X.nbytes) / len(X)
    own = (index.nbytes - X.nbytes) / len(X)
    unit = f"bytes beyond {X[0].nbytes} for the row, of which {own:.0f} are the index's arrays"
    return beyond, 0.75 * X.shape[1] + 32, unit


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
SERVICES = [("kd_tree", 3), ("brute", 128), ("ivf", 128)]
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
    **{
        f"memory/glosses, {algorithm}, {dtype}": partial(codes_memory, algorithm, dtype)
        for algorithm, dtype in [("ivf", "f4"), ("ivf", "f2"), ("ivf", "i1"), ("lsh", "f4")]
    },
    **{f"memory/mapped, {a}": partial(shared_memory, a) for a in ("ivf", "brute")},
    **{f"memory/a million replaced, {a}": partial(replaced_memory, a, d) for a, d in SERVICES},
    **{f"latency/{a}": partial(latency, a, dim) for a, dim in SERVICES},
    **{
        f"streaming/{a}, {batches} batches": partial(streaming_cost, a, count, dim, batches)
        for a, count, dim in [("auto", 10**6, 3), ("brute", 300_000, 128), ("ivf", 200_000, 128)]
        for batches in (10, 100, 1000)
    },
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
