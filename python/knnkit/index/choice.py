"""Which algorithm serves which rows."""

from .._input import Rows, is_sparse
from .._knnkit import Searcher
from ..metrics import FittedMetric
from .progress import Progress

EXACT = ("auto", "brute", "kd_tree", "ball_tree")
APPROXIMATE = ("ivf", "lsh")


class UnsuitableAlgorithm(ValueError):
    """The metric or the data cannot use the algorithm that was asked for."""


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


def choose(
    metric: FittedMetric, points: Rows, threads: int, progress: Progress
) -> tuple[Searcher, str, str]:
    """Build the exact index that should be fastest, and return it, its name and the reason."""
    count, dim = points.shape
    if dim <= 6 and count > 2000 and not obstacle("kd_tree", metric, points):
        return (
            Searcher(points, metric.routine, "kd_tree", threads, None, progress),
            "kd_tree",
            "few columns",
        )
    return (
        Searcher(points, metric.routine, "brute", threads, None, progress),
        "brute",
        "many columns",
    )
