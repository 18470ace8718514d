"""Kernel sums as densities. They are kept as logarithms, so far queries do not vanish."""

import math
from collections.abc import Callable

from .._arrays import Floats
from ..index import Index
from .neighborhood import Neighborhood
from .queries import Queries


def _log_cosine_mass(dim: int) -> float:
    """Return the log of the integral of dim r^(dim - 1) cos(pi r / 2) to 1, by a series."""
    total, term = 0.0, math.pi / 2 / (dim + 1)
    for power in range(2, 40, 2):
        total += term
        term *= -((math.pi / 2) ** 2) / ((dim + power) * (dim + power + 1))
    return math.log(total)


# For a number of columns, the logarithm of a kernel's integral over the volume of the unit ball.
_LOG_MASSES: dict[str, Callable[[int], float]] = {
    "gaussian": lambda dim: dim / 2 * math.log(2) + math.lgamma(dim / 2 + 1),
    "exponential": lambda dim: math.lgamma(dim + 1),
    "tophat": lambda dim: 0,
    "epanechnikov": lambda dim: math.log(2 / (dim + 2)),
    "linear": lambda dim: -math.log(dim + 1),
    "cosine": _log_cosine_mass,
}


def log_density(
    neighborhood: Neighborhood, queries: Queries, kernel: str, bandwidth: float
) -> Floats:
    """Return the logarithm of a density whose integral is the rows' total weight."""
    neighborhood.refuse_negative("a density")
    index, dim = neighborhood.index, neighborhood.dim
    if not isinstance(index, Index):
        raise TypeError("a density needs rows, and metric='precomputed' has only distances")
    sums = index.log_kernel_sum(queries.table, bandwidth, kernel, neighborhood.vote_weight)
    log_ball = dim * math.log(bandwidth * math.sqrt(math.pi)) - math.lgamma(dim / 2 + 1)
    return sums - (log_ball + _LOG_MASSES[kernel](dim))
