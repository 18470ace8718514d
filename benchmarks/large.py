"""Build an index of ten million real rows from batches, and search it at a recall of 0.95.

The rows are all 16 x 16 crops of Fashion-MNIST's training images, as float16, and the queries are
crops of its test images. Each contender runs in a process of its own. It needs Linux, and 15 GB in
the temporary folder.
"""

import argparse
import multiprocessing
import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import data
import knnkit
import numpy as np
from harness import environment
from limits import MB, status

SIDE, K, RECALL, QUERIES = 16, 10, 0.95, 2000
IMAGES_PER_BATCH = 600  # 101,400 rows


def batches(images):
    for start in range(0, len(images), IMAGES_PER_BATCH):
        some = images[start : start + IMAGES_PER_BATCH].astype(np.float16)
        yield data.crops(some).reshape(-1, SIDE**2)


def rows(images, ids):
    windows = data.crops(images)
    return windows[np.unravel_index(ids, windows.shape[:3])].reshape(*ids.shape, -1)


def dataset(count):
    """The images, and the queries."""
    images, tests = data.fashion_pixels()
    ids = np.random.default_rng(0).integers(data.crops(tests)[..., 0, 0].size, size=QUERIES)
    return images[:count], rows(tests, ids).astype(np.float32)


def true_last(images, Q):
    """Each query's exact k-th distance."""
    found = [knnkit.Index(batch).search(Q, K).distances for batch in batches(images)]
    return np.sort(np.hstack(found))[:, K - 1]


def recall(images, Q, last, ids):
    """The id -1, with which faiss pads a short answer, counts as a miss."""
    distances = np.linalg.norm(rows(images, ids.clip(0)).astype(float) - Q[:, None], axis=2)
    return np.mean((distances <= last[:, None] * (1 + 1e-12)) & (ids >= 0))


def watched(call):
    """Return what `call` returns, its seconds, and the most private memory that it adds."""
    samples, done = [status("RssAnon")], threading.Event()

    def watch():
        while not done.wait(0.05):
            samples.append(status("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    start, result = time.perf_counter(), call()
    done.set()
    return result, time.perf_counter() - start, max(samples) - samples[0]


def rate(search, Q):
    search(Q)
    return len(Q) / min(watched(lambda: search(Q))[1] for _ in range(3))


def with_knnkit(count, last):
    images, Q = dataset(count)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/crops.knn"
        index, *cost = watched(lambda: knnkit.Index.build(batches(images), path, algorithm="ivf"))
        found = recall(images, Q, last, index.search(Q, K).indices)
        return *cost, os.path.getsize(path), rate(lambda Q: index.search(Q, K), Q), found


def with_faiss(count, last):
    """It gets the fewest probes that reach the recall on the timed queries."""
    os.environ.update(environment("faiss"))
    import faiss

    images, Q = dataset(count)
    total = data.crops(images)[..., 0, 0].size
    lists = 2 ** round(np.log2(total) / 2)

    def build():
        index = faiss.index_factory(SIDE**2, f"IVF{lists},SQ8")
        index.train(rows(images, np.random.default_rng(1).integers(total, size=40 * lists)))
        for batch in batches(images):
            index.add(batch)
        return index

    index, *cost = watched(build)
    while (found := recall(images, Q, last, index.search(Q, K)[1])) < RECALL:
        index.nprobe += 1 + index.nprobe // 8
    return *cost, total * (SIDE**2 + 8), rate(lambda Q: index.search(Q, K), Q), found


CONTENDERS = {"knnkit": with_knnkit, "faiss": with_faiss}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CONTENDERS)
    parser.add_argument("--images", type=int, default=60_000, help="each gives 169 rows")
    args = parser.parse_args()
    last = true_last(*dataset(args.images))
    for name in [args.only] if args.only else CONTENDERS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(CONTENDERS[name], args.images, last).result()
        seconds, private, size, speed, found = figures
        print(
            f"{name}: built in {seconds:.1f} s with {private / MB:,.0f} MB of private memory; "
            f"{size / MB:,.0f} MB in all; {speed:,.0f} queries/s at a recall of {found:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
