"""The built-in metrics on sequences."""

import numpy as np

from .._messages import whole_number
from .description import Metric


def _normalized(normalize: bool = False) -> dict[str, bool]:
    if not isinstance(normalize, bool | np.bool_):
        raise TypeError(f"normalize must be True or False, not {normalize!r}")
    return {"normalize": bool(normalize)}


def _window(window: int | None = None) -> dict[str, int | None]:
    return {"window": None if window is None else min(whole_number(window, "window", 0), 2**31)}


LEVENSHTEIN = Metric.from_kernel(
    "levenshtein", "levenshtein", _normalized, triangle=lambda normalize: not normalize
)
DTW = Metric.from_kernel("dtw", "dtw", _window)
