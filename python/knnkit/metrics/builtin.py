"""The built-in metrics, written as any plugin would be. Names are SciPy's and scikit-learn's."""

import math
import numbers
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Array, Floats
from .._input import Matrix, dense, is_sparse
from .._knnkit import magnitude
from .constants import check_constants
from .description import Metric, Refusal
from .gower import GOWER
from .places import GREAT_CIRCLE, HAVERSINE
from .product import matmul
from .routes import NanEuclidean, per_column
from .sequences import DTW, LEVENSHTEIN
from .whitening import check_flat, fit_mahalanobis, fit_seuclidean, whiten

# One number for each column, or None for ones.
Weights: TypeAlias = ArrayLike | None

# A floor for a denominator, which makes 0 / 0 into 0 in one step fewer than `_ratio`.
_TINY = 1e-300
# Sums of values above `_HUGE` may overflow. Times `_SHRINK`, any number of them can be summed.
_HUGE, _SHRINK = 2.0**900, 2.0**-124


def _minkowski(
    p: float = 2, w: Weights = None, scale: Weights = None, boxsize: Weights = None
) -> dict[str, object]:
    if isinstance(p, bool) or not isinstance(p, numbers.Real) or not p > 0:
        raise ValueError(f"Minkowski's p must be a number above 0, not {p!r}")
    if w is not None and p == math.inf:
        w = np.sign(w)  # the limit of w ** (1 / p)
    return {"p": float(p), "weights": w, "scale": scale, "boxsize": boxsize}


def _of_order(name: str, p: float, *aliases: str) -> Metric:
    def options(
        w: Weights = None, scale: Weights = None, boxsize: Weights = None
    ) -> dict[str, object]:
        return _minkowski(p, w, scale, boxsize)

    return Metric.from_kernel(name, "minkowski", options, aliases=aliases, triangle=True)


def _weights(w: Weights, dim: int) -> Array:
    if w is None:
        return np.array(1)
    if not (w := per_column(w, "w", dim)).any():
        raise ValueError("w is 0 for every column")
    return w


def _in_range(rows: Floats) -> Array:
    """Scale each huge row down by a power of two, which is exact, so that it can be summed."""
    if magnitude(rows, 1) > _HUGE:
        rows[abs(rows).max(axis=1) > _HUGE] *= _SHRINK
    return rows


def _centre(rows: Matrix, w: Weights = None) -> Array:
    rows = _in_range(dense(rows))
    weights = np.ones(rows.shape[1]) if w is None else _weights(w, rows.shape[1])
    rows -= rows[:, [weights.argmax()]]  # so that a constant row becomes exactly zero
    rows -= matmul(rows, weights / weights.sum())[:, None]
    return rows if w is None else rows * np.sqrt(weights)


def _stretch(rows: Matrix, w: Weights) -> Matrix:
    roots = np.sqrt(_weights(w, rows.shape[1]))
    roots = np.ldexp(roots, -np.frexp(roots.max())[1])  # near 1, so that products stay in range
    return rows.multiply(roots) if is_sparse(rows) else rows * roots


def _root_shares(rows: Matrix) -> Array:
    rows = _in_range(dense(rows))
    totals = matmul(rows, np.full((rows.shape[1], 1), 2.0))
    return np.sqrt(rows / np.where(totals == 0, 1, totals))


def _ratio(top: Floats, bottom: Floats) -> Array:
    """Divide, with 0 for 0 / 0."""
    return np.where(top, top / bottom, 0)


def _halved(row: Floats) -> Array:
    """Return half of a row, so that two can be added. Unlike ``row / 2``, it makes no new zeros."""
    return row - row * 0.5


def _canberra(a: Floats, b: Floats, w: Weights = None) -> Array:
    a, b = _halved(a), _halved(b)
    distance: Array = (_weights(w, len(a)) * _ratio(abs(a - b), abs(a) + abs(b))).sum()
    return distance


def _bray_curtis(a: Floats, b: Floats, w: Weights = None) -> Array:
    w = _weights(w, len(a))
    # Divide by a power of two above the largest factor that a sum can have over a value.
    shrink = 2.0 ** -math.frexp(2 * len(a) * max(np.max(w), 1))[1]
    a, b = a * shrink, b * shrink
    return _ratio((w * abs(a - b)).sum(), (w * abs(a + b)).sum())


def _chi_squared(a: Floats, b: Floats) -> Array:
    a, b = _halved(a), _halved(b)
    half: Array = ((a - b) * _ratio(a - b, a + b)).sum()
    return 2 * half


def _weighted_hamming(a: Floats, b: Floats, w: Weights) -> Array:
    w = _weights(w, len(a))
    share: Array = (w * (a != b)).sum() / w.sum()
    return share


def _boolean(name: str, fn: Callable[..., Floats], *aliases: str, **options: bool) -> Metric:
    """Describe a formula over the columns that are true in both, a only, b only, and neither."""

    def weighted(a: Floats, b: Floats, w: Weights) -> Array:
        a, b, w = a != 0, b != 0, _weights(w, len(a))
        return fn(*((w * columns).sum() for columns in (a & b, a & ~b, ~a & b, ~a & ~b)))

    variants = {"w": Metric.from_formula(name, weighted, **options)}
    return Metric.from_counts(name, fn, aliases=aliases, variants=variants, **options)


def _jaccard(both: Floats, a: Floats, b: Floats, _: Floats) -> Array:
    return (a + b) / np.maximum(both + (a + b), _TINY)


def _jensen_shannon(a: Floats, b: Floats, base: float = math.e) -> Array:
    a, b = (x * np.where(x.max() > _HUGE, _SHRINK, 1) for x in (a, b))  # for finite sums
    p, q = a / a.sum(), b / b.sum()
    log_mean = np.log((p + q) / 2)
    p_part, q_part = (np.where(x == 0, 0, x * (np.log(x) - log_mean)) for x in (p, q))
    divergence = np.maximum((p_part + q_part).sum() / (2 * math.log(base)), 0)
    # Like SciPy, put what is not a distribution infinitely far from everything.
    return np.where(
        (np.minimum(a.min(), b.min()) < 0) | np.isnan(divergence), np.inf, np.sqrt(divergence)
    )


def _nan_euclidean(
    a: Floats, b: Floats, squared: bool = False, missing_values: float = np.nan
) -> Array:
    gaps = a - b
    # NaN is the one value that differs from itself.
    shared = gaps == gaps
    if missing_values == missing_values:
        shared = shared & (a != missing_values) & (b != missing_values)
    gaps, count = np.where(shared, abs(gaps), 0), shared.sum()
    # Squares of extreme gaps would overflow or vanish. A power of two scales them exactly.
    widest = gaps.max()
    scale = np.where(widest > 2.0**400, 2.0**-600, np.where(widest < 2.0**-400, 2.0**600, 1))
    gaps = gaps * scale
    total = np.where(count == 0, np.inf, (gaps * gaps).sum() * len(a) / count)
    return total / scale / scale if squared else np.sqrt(total) / scale


def _no_negatives(rows: Matrix) -> Refusal:
    least = dense(rows.min(axis=1)).ravel()
    row = int((least < 0).argmax())
    return (row, f"it holds {least[row]}; values must be 0 or more") if least[row] < 0 else None


METRICS = [
    _of_order("euclidean", 2, "l2", "euclid", "eu", "e"),
    _of_order("manhattan", 1, "cityblock", "l1", "cblock", "cb", "c"),
    _of_order("chebyshev", math.inf, "infinity", "chebychev", "cheby", "cheb", "ch"),
    Metric.from_kernel(
        "minkowski",
        "minkowski",
        _minkowski,
        aliases=("p", "pnorm", "mi", "m"),
        triangle=lambda p: isinstance(p, numbers.Real) and not p < 1,
    ),
    Metric.from_kernel(
        "sqeuclidean",
        "sqeuclidean",
        lambda w=None, scale=None, boxsize=None: _minkowski(2, w, scale, boxsize),
        aliases=("sqeuclid", "sqe"),
    ),
    Metric.from_kernel(
        "seuclidean",
        "minkowski",
        lambda spread: {"scale": 1 / spread},
        aliases=("se", "s"),
        fit=fit_seuclidean,
        check_added=check_constants,
        triangle=True,
    ),
    Metric.from_kernel(
        "cosine",
        "cosine",
        aliases=("cos",),
        variants={"w": Metric.from_transform("cosine", _stretch, "cosine")},
    ),
    Metric.from_kernel("inner_product", "inner_product", allow_negative=True),
    HAVERSINE,
    GREAT_CIRCLE,
    Metric.from_kernel(
        "hamming",
        "hamming",
        aliases=("matching", "hamm", "ha", "h"),
        triangle=True,
        categorical=True,
        variants={
            "w": Metric.from_formula("hamming", _weighted_hamming, triangle=True, categorical=True)
        },
    ),
    Metric.from_kernel("hamming_count", "hamming_count", triangle=True, categorical=True),
    Metric.from_transform(
        "mahalanobis",
        whiten,
        aliases=("mahal", "mah"),
        fit=fit_mahalanobis,
        check_added=check_flat,
        triangle=True,
    ),
    Metric.from_transform("correlation", _centre, "cosine", aliases=("co",)),
    Metric.from_transform("hellinger", _root_shares, triangle=True, check=_no_negatives),
    Metric.from_formula("canberra", _canberra, triangle=True),
    Metric.from_formula("braycurtis", _bray_curtis),
    Metric.from_formula("chi2", _chi_squared, aliases=("chi_squared",), check=_no_negatives),
    Metric.from_formula("jensenshannon", _jensen_shannon, aliases=("js",)),
    Metric("nan_euclidean", NanEuclidean(_nan_euclidean), allow_nan=True),
    GOWER,
    LEVENSHTEIN,
    DTW,
    _boolean("jaccard", _jaccard, "jacc", "ja", "j", triangle=True),
    # On counts, the name has two definitions, and Jaccard's is neither.
    _boolean("tanimoto", _jaccard, triangle=True, binary=True),
    _boolean("dice", lambda both, a, b, _: (a + b) / np.maximum(2 * both + (a + b), _TINY)),
    _boolean(
        "rogerstanimoto",
        lambda both, a, b, neither: 2 * (a + b) / (both + neither + 2 * (a + b)),
        "sokalmichener",
        triangle=True,
    ),
    _boolean(
        "russellrao",
        lambda both, a, b, neither: (a + b + neither) / (a + b + neither + both),
        triangle=True,
    ),
    _boolean(
        "sokalsneath", lambda both, a, b, _: _ratio(2 * (a + b), both + 2 * (a + b)), triangle=True
    ),
    _boolean("yule", lambda both, a, b, neither: _ratio(2 * a * b, both * neither + a * b)),
]
