"""Which algorithm serves which rows."""

import math
from typing import NamedTuple

import numpy as np

from .._input import Rows, is_sparse
from .._knnkit import Searcher
from ..metrics import FittedMetric
from .progress import Progress
from .request import Request

EXACT = ("auto", "brute", "kd_tree", "ball_tree")
APPROXIMATE = ("ivf", "lsh")

# A kd-tree wins on any data up to the first, and is not worth trying beyond the second.
FEW_COLUMNS, _MANY_COLUMNS = 8, 512
# In a table of up to this many rows, it is not worth trying beyond fewer.
SMALL_TABLE, _MANY_SMALL_COLUMNS = 4096, 128
# Up to this many columns, a tree of few rows that prunes none of them is still as fast as the scan.
_ALWAYS_COLUMNS = 64
# Fewer rows than this make too few leaves to prune.
_FEW_ROWS = 400
# A trial tree holds one row in this many, if that still makes `_TRIAL_ROWS`.
_TRIAL_SHARE, _TRIAL_ROWS = 16, 1500
# Its leaves are coarser, so it visits up to this many times the share that the whole tree would.
_TRIAL_EXCESS = 6
# A tree that visits more than this share of the rows does not prune, whatever the costs say.
_MOST_VISITED = 0.9
_PROBES = 32


class UnsuitableAlgorithm(ValueError):
    """The metric or the data cannot use the algorithm that was asked for."""


class Chosen(NamedTuple):
    """An exact index, and why it is of its kind."""

    searcher: Searcher
    algorithm: str
    reason: str


def obstacle(algorithm: str, metric: FittedMetric, points: Rows) -> str | None:
    """Return why `algorithm` cannot be used, if it cannot."""
    label, routine = metric.metric.label, metric.routine
    if algorithm in ("auto", "brute"):
        return None
    if is_sparse(points):
        return "it needs dense rows, and these are sparse"
    if algorithm in APPROXIMATE:
        served = routine.is_euclidean or (algorithm == "ivf" and routine.norm == "dot")
        metrics = "Euclidean, cosine" + (", inner product" if algorithm == "ivf" else "")
        return None if served else f"it takes {metrics} and transforms over them, not {label}"
    if not (metric.triangle or routine.is_euclidean):
        return f"{label} does not declare the triangle inequality, which a tree prunes by"
    if algorithm == "kd_tree" and routine.norm not in ("l1", "l2", "max"):
        return f"it prunes by boxes, which say nothing about {label}; 'ball_tree' would work"
    return None


def choose(metric: FittedMetric, points: Rows, threads: int, progress: Progress) -> Chosen:
    """Build the exact index that should answer fastest."""

    def build(algorithm: str, reason: str = "", rows: Rows = points) -> Chosen:
        report = progress if rows is points else None
        return Chosen(
            Searcher(rows, metric.routine, algorithm, threads, None, report), algorithm, reason
        )

    count, dim = points.shape
    boxes = not obstacle("kd_tree", metric, points)
    tree = "kd_tree" if boxes else "ball_tree"
    if reason := obstacle(tree, metric, points):
        return build("brute", f"no tree: {reason}")
    if not isinstance(points, np.ndarray) or metric.routine.norm == "mismatch":
        return build("brute", "bits and categories scan faster than a tree prunes")
    if boxes and dim <= FEW_COLUMNS:
        return build(tree, f"a tree prunes well in {dim} dimensions")
    if boxes and dim > (_MANY_COLUMNS if count > SMALL_TABLE else _MANY_SMALL_COLUMNS):
        return build("brute", "too many columns for a tree")
    if count < _FEW_ROWS:
        if boxes:  # its leaves hold floats, which spares each query the rounding to bytes
            return build("ball_tree", "a few leaves scan few rows fastest")
        return build("brute", "too few rows for a tree")

    # The tree must visit less than this share of the rows. Under a plugin, a row costs it about
    # twice what it costs the scan.
    most = _break_even(count, dim, points.itemsize) if boxes else 0.5
    if most >= 1 and dim <= _ALWAYS_COLUMNS:
        return build(tree, "with so few rows, a tree is as fast even if it prunes none")
    probes, visited = points[1 :: count // _PROBES].copy(), 0.0
    if count >= _TRIAL_SHARE * _TRIAL_ROWS:
        # The nearest row in the trial is about as far as the tenth nearest of all.
        picks = np.random.default_rng(0).choice(count, count // _TRIAL_SHARE, replace=False)
        trial = build(tree, rows=points[np.sort(picks)]).searcher
        visited = trial.visited(probes, Request(1)) / len(picks)
    if visited < min(_TRIAL_EXCESS * most, _MOST_VISITED):
        searcher = build(tree).searcher
        visited = min(searcher.visited(probes, Request(11)) / count, 1)
        if visited <= min(most, _MOST_VISITED):
            return Chosen(searcher, tree, f"sample queries visit {visited:.1%} of the rows")
    return build("brute", f"in a tree, sample queries visit {min(visited, 1):.0%} of the rows")


def _break_even(count: int, dim: int, itemsize: int) -> float:
    """Return the share of rows at which a kd-tree takes as long as the scan.

    The costs are nanoseconds per row, fitted to `benchmarks/auto.py`.
    """
    scan = 0.06 + 0.0023 * dim + (300 + 4 * dim) * math.log(count / 100) / count
    tree = 0.05 + 0.0026 * dim * max(itemsize, 4)
    # The less a tree visits, the fewer queries share each leaf that comes from memory.
    exponent = 1 - min(max(0.25 * math.log10(count / 2500), 0), 0.7)
    return float((scan / tree) ** (1 / exponent))
