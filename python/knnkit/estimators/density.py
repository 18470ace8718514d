"""Kernel density estimation."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from scipy.special import gammainc
from sklearn.utils import check_random_state

from .._arrays import Floats
from .._input import dense
from .._messages import unknown, whole_number
from ..index import EXACT
from ..index.request import check_kernel
from . import kernels, targets
from .base import Estimator
from .docstrings import documented
from .metric import is_precomputed
from .mixins import check_distance
from .neighborhood import Neighborhood
from .trees import BallTree, KDTree

# For each rule of thumb, what it multiplies the number of rows by, given the number of columns.
_RULES: dict[str, Callable[[int], float]] = {
    "scott": lambda dim: 1,
    "silverman": lambda dim: (dim + 2) / 4,
}


@documented(
    """
    bandwidth_ : float
        The bandwidth in use.
    """,
    bandwidth="""float or {"scott", "silverman"}, default=1.0
    The kernel's width, or a rule of thumb for it that suits columns of unit variance.""",
    algorithm="""{"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
    As for `Index`, but a tree that cannot be used gives a warning and a scan.""",
    kernel="""{"gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"}
    How a row's share of the density falls with the distance from it.""",
    metric="""str, Metric, DistanceMetric or callable, default="euclidean"
    As for `Index`. The density integrates to 1 only under the Euclidean one.""",
    atol="""float, default=0
    Accepted as in scikit-learn. The sums are exact up to rounding.""",
    rtol="""float, default=0
    Likewise.""",
    breadth_first="""bool, default=True
    Accepted as in scikit-learn, and not used.""",
)
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class KernelDensity(Estimator):
    """Estimate a probability density, as the mean of a kernel around each training row.

    {parameters and attributes}

    Examples
    --------
    >>> import knnkit, numpy as np
    >>> model = knnkit.KernelDensity(kernel="tophat").fit([[0], [0.5], [5], [9]])
    >>> np.exp(model.score_samples([[0], [5], [7]])).round(3).tolist()
    [0.25, 0.125, 0.0]
    """

    bandwidth: float | str = 1.0
    algorithm: str = "auto"
    kernel: str = "gaussian"
    metric: Any = "euclidean"
    atol: float = 0
    rtol: float = 0
    breadth_first: bool = True
    leaf_size: int = 40
    metric_params: Mapping[str, Any] | None = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Index the training rows.

        Parameters
        ----------
        X : array_like
            Anything that `Index` takes.
        y : None
            Ignored.
        sample_weight : array_like of shape (rows,), optional
            How many times each row counts.

        Examples
        --------
        >>> import knnkit, numpy as np
        >>> model = knnkit.KernelDensity(kernel="tophat").fit([[0], [5]], sample_weight=[3, 1])
        >>> np.exp(model.score_samples([[0], [5]])).round(3).tolist()
        [0.375, 0.125]
        """
        whole_number(self.leaf_size, "leaf_size")
        check_distance(self.atol, "atol", allow_negative=False)
        check_distance(self.rtol, "rtol", allow_negative=False)
        if self.algorithm not in EXACT:
            raise ValueError(unknown("algorithm", self.algorithm, EXACT))
        if is_precomputed(self.metric):
            raise ValueError("a density needs rows, and metric='precomputed' has only distances")
        neighborhood = Neighborhood.fit(
            X, self.metric, self.metric_params, algorithm=self.algorithm, n_jobs=self.n_jobs
        )
        neighborhood.refuse_negative("a density")
        rows, dim, bandwidth = len(neighborhood.index), neighborhood.dim, self.bandwidth
        neighborhood.vote_weight = targets.row_weights(sample_weight, "sample_weight", rows)
        if isinstance(bandwidth, str):
            if bandwidth not in _RULES:
                raise ValueError(f"{unknown('bandwidth', bandwidth, _RULES)}, or a number")
            bandwidth = (rows * _RULES[bandwidth](dim)) ** (-1 / (dim + 4))
        check_kernel(self.kernel, bandwidth)
        self._adopt(X, neighborhood, bandwidth_=bandwidth)
        return self

    @property
    def tree_(self) -> KDTree | BallTree:
        """The training rows and their weights, as a tree."""
        cls = KDTree if self.metric in KDTree.valid_metrics else BallTree
        cls = BallTree if self.algorithm == "ball_tree" else cls
        return cls._of(self._fitted(), self.leaf_size, (self.metric, self.metric_params or {}))

    def score_samples(self, X: Any) -> Floats:
        """Return the logarithm of the density at each query.

        Parameters
        ----------
        X : array_like
            Queries.

        Returns
        -------
        ndarray of float64, shape (queries,)

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KernelDensity().fit([[0], [1], [5]])
        >>> model.score_samples([[1], [1000]]).round(1).tolist()
        [-1.5, -495014.5]
        """
        neighborhood = self._fitted()
        queries = neighborhood.queries(self._read(X))
        logs = kernels.log_density(neighborhood, queries, self.kernel, self.bandwidth_)
        return logs - math.log(self.tree_.sum_weight)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the log-likelihood of all the queries.

        Parameters
        ----------
        X : array_like
            Queries.
        y : None
            Ignored.

        Examples
        --------
        >>> import knnkit
        >>> round(float(knnkit.KernelDensity().fit([[0], [1]]).score([[0], [1]])), 3)
        -2.276
        """
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Floats:
        """Draw points from the density, under the ``"gaussian"`` or ``"tophat"`` kernel.

        Parameters
        ----------
        n_samples : int
            How many to draw.
        random_state : int or RandomState, optional
            A seed gives the points that it gives in scikit-learn.

        Returns
        -------
        ndarray of float64, shape (n_samples, columns)

        Examples
        --------
        >>> import knnkit
        >>> model = knnkit.KernelDensity().fit([[0], [1], [5]])
        >>> model.sample(2, random_state=0).shape
        (2, 1)
        """
        weights, dim = self._fitted().vote_weight, self.n_features_in_
        if self.kernel not in ("gaussian", "tophat"):
            raise NotImplementedError("only the kernels 'gaussian' and 'tophat' can be sampled")
        generator = check_random_state(random_state)
        shares = generator.uniform(size=n_samples)
        if weights is None:
            rows = (shares * self.n_samples_fit_).astype(np.int64)
        else:
            ends = weights.cumsum()
            rows = ends.searchsorted(shares * ends[-1])
        steps = generator.normal(size=(n_samples, dim))
        if self.kernel == "tophat":
            # The chi-squared distribution turns a normal step's length into a share of the ball.
            lengths = np.linalg.norm(steps, axis=1, keepdims=True)
            steps *= gammainc(dim / 2, lengths**2 / 2) ** (1 / dim) / lengths
        return np.asarray(dense(self.index_.rows(rows)) + self.bandwidth_ * steps, np.float64)
