"""Metrics and voting rules for time series, whose rows are stored oldest first."""

import knnkit
import numpy as np


def lorentzian(a, b):
    """Sum the logarithms of the gaps, so that one spike counts for little."""
    return np.sum(np.log1p(abs(a - b)))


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
        knnkit.Metric.from_compiled("dtw", dtw),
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
