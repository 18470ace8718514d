"""Time wildboar on the time-warping row. It needs scikit-learn 1.5, and so its own environment."""

import timeit

import data
from wildboar.distance import argmin_distance

X, Q = data.standardised_walks()
# Its window is a share of the length, and counts the diagonal too.
options = {"metric": "dtw", "metric_params": {"r": 15 / X.shape[1]}, "n_jobs": -1}
seconds = min(timeit.repeat(lambda: argmin_distance(Q, X, k=1, **options), number=1, repeat=3))
distances = argmin_distance(Q, X, k=1, return_distance=True, **options)[1]
print(f"{len(Q) / seconds:,.1f} queries a second; their distances sum to {distances.sum():.6f}")
