"""Each kind of data, with a metric for it and the algorithms that can serve it."""

import dataclasses
from collections.abc import Callable

import knnkit
import numpy as np
import pandas as pd
import scipy.sparse

SCANS = ("auto", "brute")
BALLS = (*SCANS, "ball_tree")
TREES = (*BALLS, "kd_tree")
APPROXIMATE = ("ivf", "lsh")


@dataclasses.dataclass(frozen=True)
class Kind:
    metric: str
    algorithms: tuple[str, ...]
    draw: Callable  # (rng, count) -> rows


def _grid(dtype, dim=4):
    return lambda rng, count: rng.integers(0, 3, (count, dim)).astype(dtype)


def _normal(rng, count):
    return rng.normal(size=(count, 5))


def _sparse(rng, count):
    return scipy.sparse.csr_array(rng.normal(size=(count, 30)) * (rng.random((count, 30)) < 0.1))


def _packed(rng, count):
    return knnkit.PackedBits(rng.integers(0, 256, (count, 3), np.uint8), 21)


def _strings(rng, count):
    return np.array(["".join(row) for row in rng.choice(list("ACGTé"), (count, 6))])


def _categories(rng, count):
    return np.char.add("c", rng.integers(0, [2, 5, 300], (count, 3)).astype(str))


def _frame(rng, count):
    size = np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count))
    colour = rng.choice(np.array(["red", "green", "blue", None]), count)
    return pd.DataFrame({"size": size, "colour": colour, "tame": rng.random(count) < 0.5})


KINDS = {
    "float32": Kind("euclidean", TREES, _grid(np.float32)),
    "float64": Kind("cosine", TREES, _normal),
    "bytes": Kind("manhattan", TREES, _grid(np.uint8, 9)),
    "learned": Kind("mahalanobis", TREES, _normal),
    "formula": Kind("canberra", BALLS, _normal),
    "booleans": Kind("jaccard", BALLS, _grid(bool, 11)),
    "packed": Kind("hamming_count", BALLS, _packed),
    "strings": Kind("hamming", BALLS, _strings),
    "categories": Kind("hamming", BALLS, _categories),
    "sparse": Kind("cosine", SCANS, _sparse),
    "frame": Kind("gower", (*SCANS, "kd_tree"), _frame),
}
CASES = [(name, algorithm) for name, kind in KINDS.items() for algorithm in kind.algorithms]


def take(rows, which):
    return rows.iloc[which] if isinstance(rows, pd.DataFrame) else rows[which]


def clustered(rng, count, dim=512):
    """Rows that an approximate index does approximate, from the same clusters at every call."""
    centres = np.random.default_rng(0).normal(size=(60, 12))
    mixing = np.random.default_rng(1).normal(size=(12, dim))
    latent = centres[rng.integers(0, len(centres), count)] + 0.5 * rng.normal(size=(count, 12))
    return (latent @ mixing).astype(np.float32)


def recall(found, expected):
    return np.mean(found.distances <= expected.distances[:, -1:])
