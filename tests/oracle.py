"""Slow, obvious answers. This file imports nothing from knnkit."""

import numpy as np
from scipy.spatial.distance import cdist

BOOLEAN = ("jaccard", "tanimoto", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")


def distances(queries, rows, metric="euclidean", **params):
    """Every distance in float64, by SciPy where it has the metric and by definition otherwise."""
    A, B = np.asarray(queries, np.float64), np.asarray(rows, np.float64)
    a, b = A[:, None], B[None]
    with np.errstate(all="ignore"):
        match metric:
            case "inner_product":
                return -(a * b).sum(-1)
            case "hamming_count":
                return (a != b).sum(-1).astype(float)
            case "haversine":
                north, east = np.sin((a - b) / 2).transpose(2, 0, 1) ** 2
                chord = north + np.cos(a[..., 0]) * np.cos(b[..., 0]) * east
                return 2 * np.arcsin(np.sqrt(chord.clip(0, 1)))
            case "great_circle":
                angles = distances(np.radians(A), np.radians(B), "haversine")
                return params.get("radius", 6371.0088) * angles
            case "chi2":
                return np.nansum((a - b) ** 2 / (a + b), -1)
            case "hellinger":
                p, q = (np.sqrt(np.nan_to_num(x / x.sum(-1, keepdims=True))) for x in (a, b))
                return np.sqrt(((p - q) ** 2).sum(-1) / 2)
            case "nan_euclidean":
                mean = np.nansum((a - b) ** 2, -1) / (~np.isnan(a - b)).sum(-1)
                return np.nan_to_num(np.sqrt(mean * A.shape[1]), nan=np.inf)
            case "levenshtein" | "dtw":
                return aligned(A, B, metric)
            case "gower":
                return gower(A, B, **params)
            case "seuclidean" if not params:
                return cdist(A, B, metric, V=B.var(0, ddof=1))
            case "mahalanobis" if not params:
                return cdist(A, B, metric, VI=np.linalg.inv(np.atleast_2d(np.cov(B.T))))
            case "cosine" | "correlation":
                return np.nan_to_num(cdist(A, B, metric, **params), nan=1)
            case "braycurtis" | "jensenshannon":
                return np.nan_to_num(cdist(A, B, metric, **params), posinf=np.inf)
            case _ if metric in BOOLEAN:
                return boolean(A != 0, B != 0, metric)
        return cdist(A, B, {"manhattan": "cityblock"}.get(metric, metric), **params)


def aligned(A, B, metric):
    """The tables of edit distance or time warping, for all pairs of rows at once."""
    is_edit = metric == "levenshtein"
    line = [float(j) if is_edit or j == 0 else np.inf for j in range(B.shape[1] + 1)]
    for i, a in enumerate(A.T[:, :, None]):
        above, line = line, [i + 1.0 if is_edit else np.inf]
        for j, b in enumerate(B.T):
            beside = np.minimum(above[j + 1], line[j])
            edit = np.minimum(beside + 1, above[j] + (a != b))
            line.append(edit if is_edit else (a - b) ** 2 + np.minimum(beside, above[j]))
    return line[-1] if is_edit else np.sqrt(line[-1])


def boolean(A, B, metric):
    return np.nan_to_num(cdist(A, B, {"tanimoto": "jaccard"}.get(metric, metric)))


def gower(A, B, categorical=(), weights=None, missing="mean"):
    """Gower's distance between tables of numbers, some of whose columns are category codes."""
    weights = np.ones(A.shape[1]) if weights is None else weights
    total = counted = np.zeros((len(A), len(B)))
    for column, weight in enumerate(weights):
        known = B[~np.isnan(B[:, column]), column]
        gaps, among = abs(A[:, column, None] - B[:, column]), abs(known[:, None] - known)
        if column in categorical:
            gaps, among = np.sign(gaps), np.sign(among)
        else:
            gaps, among = gaps / np.ptp(known), among / np.ptp(known)
        mean = among.sum() / (len(known) * (len(known) - 1))
        total = total + weight * np.nan_to_num(gaps, nan=mean if missing == "mean" else 0)
        counted = counted + weight * (~np.isnan(gaps) | (missing == "mean"))
    return np.where(counted == 0, np.inf, total / np.maximum(counted, 1e-300))


def select(matrix, k=None, radius=np.inf, ties=False, permitted=None, keys=None):
    """Each query's (distances, rows), ordered by distance and then by row; one for each key."""
    answers = []
    radii = np.broadcast_to(radius, len(matrix))
    permitted = np.broadcast_to(True if permitted is None else permitted, matrix.shape)
    for line, limit, may in zip(matrix, radii, permitted, strict=True):
        rows = np.argsort(line, kind="stable")
        rows = rows[may[rows] & (line[rows] <= limit)]
        if keys is not None:
            rows = rows[np.sort(np.unique(keys[rows], return_index=True)[1])]
        if k is not None and len(rows) > k:
            rows = rows[line[rows] <= line[rows[k - 1]]] if ties else rows[:k]
        answers.append((line[rows], rows))
    return answers


def nearest(matrix, k, permitted=None, keys=None):
    """The k nearest of each query, as two tables."""
    answers = select(matrix, k, permitted=permitted, keys=keys)
    return np.array([d for d, _ in answers]), np.array([rows for _, rows in answers])


def time_warping(a, b, window=None):
    """The plain dynamic programme, for series of shape (steps,) or (steps, channels)."""
    a, b = (np.asarray(x, float).reshape(len(x), -1 if len(x) else 0).tolist() for x in (a, b))
    costs = {(-1, -1): 0.0}
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            if window is None or abs(i - j) <= window:
                before = [costs.get(at, np.inf) for at in ((i - 1, j - 1), (i - 1, j), (i, j - 1))]
                square = 0.0
                for one, other in zip(x, y, strict=True):
                    square += (one - other) * (one - other)
                costs[i, j] = square + min(before)
    return np.sqrt(costs.get((len(a) - 1, len(b) - 1), np.inf))
