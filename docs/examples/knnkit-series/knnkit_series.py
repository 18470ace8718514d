"""Metrics and voting rules for time series, whose rows are stored oldest first."""

import knnkit
import numpy as np


def lorentzian(a, b):
    """Sum the logarithms of the gaps, so that one spike counts for little."""
    return np.sum(np.log1p(abs(a - b)))


def frechet(a, b, cutoff=np.inf):
    """Match the steps of two series in order, so that the largest gap is least."""
    # gaps[j + 1] is that of the best path that ends by matching the current step of a with b[j].
    gaps = np.full(len(b) + 1, np.inf)
    gaps[0] = 0.0
    for value in a:
        diagonal, gaps[0] = gaps[0], np.inf
        for j in range(len(b)):
            gap = max(abs(value - b[j]), min(diagonal, gaps[j], gaps[j + 1]))
            diagonal, gaps[j + 1] = gaps[j + 1], gap
        if gaps.min() > cutoff:  # a path's largest gap only grows
            return np.inf
    return gaps[-1]


def landmarks(series):
    """Return four values of each series. None can differ by more than the Fréchet distance."""
    return [(x[0], x[-1], x.min(), x.max()) if len(x) else (0, 0, 0, 0) for x in series]


def recency(distances, indices, half_life=100):
    """Halve a neighbour's weight for every `half_life` rows that it is older than the newest."""
    return 0.5 ** ((indices.max(axis=1, keepdims=True) - indices) / half_life)


def closest_on_average(tie):
    return min(tie.classes, key=lambda label: tie.distances[tie.labels == label].mean())


@knnkit.hookimpl
def knnkit_metrics():
    return [
        knnkit.Metric.from_formula("lorentzian", lorentzian, triangle=True),
        # knnkit compiles a plain function on first use, so loading this plugin imports no numba.
        knnkit.Metric.from_compiled(
            "frechet",
            frechet,
            sequences=True,
            lower_bound=knnkit.Metric.from_transform(
                "landmarks", landmarks, "chebyshev", sequences=True
            ),
        ),
    ]


@knnkit.hookimpl
def knnkit_weightings():
    return [knnkit.Weighting("recency", recency)]


@knnkit.hookimpl
def knnkit_tie_policies():
    return [
        knnkit.DistanceTies("newest", lambda tie: tie.indices[::-1]),
        knnkit.VoteTies("closest_on_average", closest_on_average),
    ]
