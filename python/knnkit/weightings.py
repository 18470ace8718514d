"""Weighting schemes: how much each neighbour counts."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Floats, Ints, read_only
from ._cached import cached_property
from ._description import Description, Keywords
from ._messages import blame, unknown


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weighting(Description):
    """How much each neighbour counts in a vote or an average.

    Parameters
    ----------
    name : str
        Its name in messages and, once it is registered, in parameters.
    fn : callable
        ``fn(distances, **weight_params)`` maps a (queries, neighbours) array, nearest first, to
        weights of 0 or more in the same shape. It is also given the rows' ``indices`` if it names
        that parameter. Queries with unequal numbers of neighbours reach it in groups of equal
        length. If some of a query's weights are infinite, only those neighbours count, equally.
    pointwise : bool
        Whether a weight depends on its own neighbour alone. Then groups are not needed, and the
        neighbours of many queries may come as one row, which is faster.
    allow_negative : bool
        Whether it makes sense for a metric that can be negative, such as the inner product.
    validate : callable, optional
        ``validate(**weight_params)`` raises if a value is wrong, so that ``fit`` can refuse it.

    Examples
    --------
    >>> import knnkit
    >>> inverse_square = knnkit.Weighting("inverse_square", lambda distances: 1 / distances**2)
    >>> model = knnkit.KNeighborsRegressor(2, weights=inverse_square).fit([[1], [2]], [10, 20])
    >>> model.predict([[0]]).tolist()
    [12.0]
    """

    kind: ClassVar[str] = "weighting"

    fn: Callable[..., ArrayLike]
    _: dataclasses.KW_ONLY
    pointwise: bool = False
    allow_negative: bool = True
    validate: Callable[..., object] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.fn):
            raise TypeError(f"{self.label} needs a function, not {self.fn!r}")

    @cached_property
    def _keywords(self) -> Keywords:
        return Keywords.of(self.fn, 1)

    def check(self, params: Mapping[str, Any]) -> None:
        """Refuse ``weight_params`` that do not suit the function.

        Parameters
        ----------
        params : dict
            The parameters to check.

        Examples
        --------
        >>> import knnkit
        >>> knnkit.plugins.weightings()["gaussian"].check({"sigma": 2})
        """
        keywords = self._keywords
        for name in params.keys() - keywords.pick(params).keys():
            known = keywords.defaults.keys() - {"indices"}
            raise ValueError(f"{self.label}: {unknown('parameter', name, known)}")
        if missing := keywords.missing({"indices": None, **params}):
            raise ValueError(f"{self.label} needs weight_params for: {', '.join(missing)}")
        if self.validate and params:
            with blame(self.label):
                self.validate(**read_only(dict(params)))

    def weigh(self, distances: Floats, indices: Ints, params: Mapping[str, Any]) -> Floats:
        """Call the function on a table of neighbours, and check what it returns.

        Parameters
        ----------
        distances, indices : ndarray of shape (queries, neighbours)
            The neighbours, nearest first.
        params : dict
            The ``weight_params``.

        Examples
        --------
        >>> import knnkit
        >>> found = knnkit.Index([[2], [4]]).search([0], k=2)
        >>> knnkit.plugins.weightings()["distance"].weigh(*found, {}).tolist()
        [[0.5, 0.25]]
        """
        params = {name: read_only(value) for name, value in params.items()}
        if "indices" in self._keywords.defaults:
            params = {**params, "indices": indices.copy()}
        with blame(self.label), np.errstate(divide="ignore", over="ignore", under="ignore"):
            # Copies, since a function written for scikit-learn may work in place.
            weights = np.asarray(self.fn(distances.copy(), **params))
            weights = np.array(weights.tolist()) if weights.dtype == object else weights
        if weights.shape != distances.shape:
            raise ValueError(
                f"{self.label} returned shape {weights.shape}; it must return one weight for each "
                f"distance, in shape {distances.shape}"
            )
        if weights.dtype.kind not in "fiub":
            raise TypeError(f"{self.label} returned {weights.dtype} values; weights are numbers")
        if not weights.min(initial=0) >= 0:
            bad = ~(weights >= 0)
            problem = (
                "NaN" if np.isnan(weights[bad][0]) else f"a negative weight, {weights[bad][0]},"
            )
            raise ValueError(
                f"{self.label} returned {problem} for the distance {distances[bad][0]}; weights "
                "must be 0 or more"
            )
        return weights.astype(np.float64, copy=False)


def _is_finite(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _check_epsilon(epsilon: object) -> None:
    if epsilon is not None and not (_is_finite(epsilon) and epsilon >= 0):
        raise ValueError(f"epsilon must be a number of 0 or more, not {epsilon!r}")


def _check_sigma(sigma: object) -> None:
    if sigma is not None and not (_is_finite(sigma) and sigma > 0):
        raise ValueError(f"sigma must be a number above 0, not {sigma!r}")


def _inverse_distance(distances: Floats, epsilon: float | None = None) -> Floats:
    return 1 / (distances + epsilon if epsilon else distances)


def _gaussian(distances: Floats, sigma: float | None = None) -> Floats:
    """Return exp(-d^2 / 2 sigma^2) over the nearest row's, so that a far query still has votes."""
    finite = distances < np.inf
    distances = np.where(finite, distances, 0)
    nearest = distances[:, :1]
    width = distances.max(axis=1, keepdims=True) if sigma is None else sigma
    with np.errstate(invalid="ignore"):
        exponent = (distances - nearest) / width * ((distances + nearest) / width)
    return np.exp(np.where(distances > nearest, exponent / -2, 0)) * finite


UNIFORM = Weighting("uniform", lambda distances: np.ones(distances.shape), pointwise=True)

WEIGHTINGS = [
    UNIFORM,
    Weighting(
        "distance", _inverse_distance, pointwise=True, allow_negative=False, validate=_check_epsilon
    ),
    Weighting("gaussian", _gaussian, allow_negative=False, validate=_check_sigma),
]
