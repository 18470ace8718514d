"""The kernels of a density estimate. Sums are kept as logarithms, so far queries do not vanish."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._arrays import Floats
from .._messages import unknown
from .neighborhood import Neighborhood
from .queries import Queries

# The rows that a sum leaves out add less than this share of it, which is below its rounding.
_NEGLIGIBLE = 2.0**-54


class Kernel(NamedTuple):
    """A function of the distance in bandwidths."""

    log: Callable[[Floats], Floats]
    # The logarithm of its mean over the unit ball or, in general, its integral over that volume.
    log_mass: Callable[[int], float]
    # Where its logarithm is so much below its value at a distance; None if it ends at 1.
    fallen: Callable[[Floats, Floats], Floats] | None = None


def _cosine_mass(dim: int) -> float:
    """Integrate dim r^(dim - 1) cos(pi r / 2) from 0 to 1, by a series in 1 - r."""
    total, term = 0.0, math.pi / 2 / (dim + 1)
    for power in range(2, 40, 2):
        total += term
        term *= -((math.pi / 2) ** 2) / ((dim + power) * (dim + power + 1))
    return math.log(total)


KERNELS = {
    "gaussian": Kernel(
        lambda u: u * u / -2,
        lambda dim: dim / 2 * math.log(2) + math.lgamma(dim / 2 + 1),
        lambda u, drop: np.hypot(u, np.sqrt(2 * drop)),
    ),
    "exponential": Kernel(np.negative, lambda dim: math.lgamma(dim + 1), np.add),
    "tophat": Kernel(lambda u: np.where(u < 1, 0, -np.inf), lambda dim: 0),
    "epanechnikov": Kernel(lambda u: np.log1p(-u * u), lambda dim: math.log(2 / (dim + 2))),
    "linear": Kernel(lambda u: np.log1p(-u), lambda dim: -math.log(dim + 1)),
    "cosine": Kernel(lambda u: np.log(np.sin(math.pi / 2 * (1 - u))), _cosine_mass),
}


def check_kernel(kernel: object, bandwidth: object) -> None:
    """Refuse what is not a kernel's name, or not a bandwidth."""
    if not isinstance(kernel, str) or kernel not in KERNELS:
        raise ValueError(unknown("kernel", kernel, KERNELS))
    if not isinstance(bandwidth, int | float | np.number) or not 0 < float(bandwidth) < math.inf:
        raise ValueError(f"the bandwidth must be a number above 0, not {bandwidth!r}")


def log_density(
    neighborhood: Neighborhood, queries: Queries, kernel: str, bandwidth: float
) -> Floats:
    """Return the logarithm of a density whose integral is the rows' total weight."""
    check_kernel(kernel, bandwidth)
    neighborhood.refuse_negative("a density")
    dim = neighborhood.dim
    log_ball = dim * math.log(bandwidth * math.sqrt(math.pi)) - math.lgamma(dim / 2 + 1)
    sums = log_kernel_sums(neighborhood, queries, kernel, bandwidth)
    return sums - (log_ball + KERNELS[kernel].log_mass(dim))


def log_kernel_sums(
    neighborhood: Neighborhood, queries: Queries, kernel: str, bandwidth: float
) -> Floats:
    """Return for each query the logarithm of the weighted sum of the kernel over the rows."""
    log, _, fallen = KERNELS[kernel]
    index, weights = neighborhood.index, neighborhood.vote_weight
    weights = np.ones(len(index)) if weights is None else weights
    sums = np.empty(len(queries))
    radius: float | Floats = float(bandwidth)
    with np.errstate(divide="ignore", over="ignore", under="ignore"):
        log_weights = np.log(weights)
        if fallen is not None:
            distances, nearest = index.search(queries.table, 1)
            drop = math.log(weights.sum() / _NEGLIGIBLE) - log_weights[nearest[:, 0]]
            reach = bandwidth * fallen(distances[:, 0] / bandwidth, drop)
            radius = np.maximum(reach, distances[:, 0])
        for where, ballots, _ in queries.within(radius, lambda _: 0):
            terms = log(ballots.distances / bandwidth) + log_weights[ballots.indices]
            largest = np.full(len(where), -np.finfo(float).max)
            np.maximum.at(largest, ballots.owners, terms)
            sums[where] = largest + np.log(ballots.total(np.exp(terms - largest[ballots.owners])))
    return sums
