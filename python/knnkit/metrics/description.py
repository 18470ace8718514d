"""The description of a metric, and the ways to write one."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from .._cached import cached_property
from .._description import Description, Keywords
from .._messages import blame
from . import pointers, routes
from .parameters import frozen_copy

Property = bool | Callable[..., bool]
# What a check returns: None, or the number of a row and what is wrong with it.
Refusal = tuple[int, str] | None
# The options that may be functions of the parameters, and how many arguments of data come first.
_DATA_ARGUMENTS = {"fit": 1, "check_added": 1, "triangle": 0, "allow_nan": 0, "allow_negative": 0}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Metric(Description):
    """A distance between rows. Make one with a ``from_`` method, which also takes these options.

    Attributes
    ----------
    name : str
        Its name in messages, in files and, once it is registered, in ``metric=``.
    aliases : sequence of str
        Other names for it.
    fit : callable, optional
        ``fit(X, **params)`` is called once, on the first stored rows as float64. It returns a dict
        of arrays, which the metric then receives as parameters, and which is saved with the index.
        It is also given ``columns`` (their names, or None), ``source_dtype`` (the rows' type as
        given) and ``categorical`` (a boolean for each column) if it names those parameters. With
        the last, the metric reads mixed tables as Gower's does, and users can add to it in
        ``metric_params``. If it names ``y``, it gets the labels that an estimator is fitted on.
    version : str or int
        Saved with an index. Loading refuses a file that another version made.
    triangle : bool or callable
        Whether it is symmetric and obeys the triangle inequality, which opens the ball tree to it.
    allow_nan : bool or callable
        Whether rows may hold NaN.
    allow_negative : bool or callable
        Whether distances can be negative. These three may be functions of the parameters.
    categorical : bool
        Whether columns may hold text. Each category then reaches the metric as a number.
    sequences : bool
        Whether rows are always sequences, even where they have one length. Without it, a Python or
        numba function gets sequences if the first rows are strings, ragged, or have channels.
    lower_bound : str or Metric, optional
        A cheaper metric that never exceeds this one. Searches run on it, with its filters and
        trees, and score only the rows that it cannot rule out. It gets those of this metric's
        parameters that it names, learned ones included.
    tolerance : float
        The relative error in its distances that the ball tree and a lower bound allow for.
    check : callable, optional
        ``check(rows)`` returns None, or the number of a row that the metric cannot take and why.
    check_added : callable, optional
        ``check_added(rows, **params)`` does the same for rows that are added after `fit`, and gets
        what that learned. It can refuse rows that the fitted metric would not tell apart.
    binary : bool
        Whether to refuse values other than 0 and 1.
    column_order : callable, optional
        ``column_order(names)`` gets a frame's column names. It returns their positions in the order
        that the metric needs, or None to take them as they come.
    variants : dict, optional
        Maps a parameter's name to the `Metric` that stands in when that parameter is given. So a
        fast form can serve the common case, and a general one the rest.

    Examples
    --------
    >>> import knnkit, numpy as np
    >>> lorentzian = knnkit.Metric.from_formula(
    ...     "lorentzian", lambda a, b: np.log1p(abs(a - b)).sum(), triangle=True
    ... )
    >>> knnkit.Index([[0, 0], [3, 4]], metric=lorentzian).search([3, 3], k=1).indices.tolist()
    [[1]]
    """

    kind: ClassVar[str] = "metric"

    route: routes.Route
    _: dataclasses.KW_ONLY
    aliases: Sequence[str] = ()
    fit: Callable[..., Mapping[str, Any]] | None = None
    version: str | int = 1
    triangle: Property = False
    allow_nan: Property = False
    allow_negative: Property = False
    categorical: bool = False
    sequences: bool = False
    lower_bound: "str | Metric | None" = None
    tolerance: float = 2e-6
    check: Callable[[Any], Refusal] | None = None
    check_added: Callable[..., Refusal] | None = None
    binary: bool = False
    column_order: Callable[[tuple[str, ...]], Sequence[int] | None] | None = None
    variants: Mapping[str, "Metric"] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.route, routes.Route):
            raise TypeError("make a Metric with Metric.from_formula or another from_ method")
        if not (callable(self.route.function) or isinstance(self.route, routes.Block)):
            raise TypeError(f"{self.label} needs a function, not {self.route.function!r}")
        aliases = [self.aliases] if isinstance(self.aliases, str) else self.aliases
        object.__setattr__(self, "aliases", tuple(aliases))
        object.__setattr__(self, "variants", dict(self.variants))
        if not isinstance(self.version, str | int):
            raise TypeError(f"{self.label} has version {self.version!r}; use a string or integer")
        if not isinstance(self.lower_bound, str | Metric | None):
            raise TypeError(
                f"{self.label} has lower_bound {self.lower_bound!r}; use a name or a Metric"
            )
        if self.sequences and self.route.takes_sequences == "never":
            raise TypeError(
                f"{self.label} cannot take sequences; write it with Metric.from_compiled, "
                "from_batch, from_callable or from_transform"
            )
        if not 0 <= self.tolerance < 1:
            raise ValueError(f"{self.label} has tolerance {self.tolerance}; it must be in [0, 1)")

    @property
    def names(self) -> tuple[str, ...]:
        """Its name and its aliases."""
        return (self.name, *self.aliases)

    @property
    def parts(self) -> tuple[object, ...]:
        """The metrics that it builds on, or their names."""
        base = self.route.base if isinstance(self.route, routes.Transform) else None
        return (base, self.lower_bound, *self.variants.values())

    @cached_property
    def _keywords(self) -> dict[str, Keywords]:
        """The parameters of each option that may be a function. Signatures are slow to read."""
        return {
            name: Keywords.of(option, data) if callable(option) else Keywords({}, False)
            for name, data in _DATA_ARGUMENTS.items()
            for option in [getattr(self, name)]
        }

    @property
    def takes_scale(self) -> bool:
        """Whether it has a parameter ``scale``: one factor per column, applied to differences."""
        return isinstance(self.route, routes.Kernel) and "scale" in self.route.keywords.defaults

    @classmethod
    def from_formula(cls, name: str, fn: Callable[..., Any], **options: Any) -> Self:
        """Describe a metric by NumPy code on two rows, which is traced once and run natively.

        Parameters
        ----------
        name : str
            The metric's name.
        fn : callable
            ``fn(a, b, **params)`` returns the distance from the query ``a`` to the row ``b``.
        **options
            See `Metric`.

        Examples
        --------
        >>> import knnkit
        >>> cubes = knnkit.Metric.from_formula("cubes", lambda a, b: (abs(a - b) ** 3).sum())
        >>> knnkit.pairwise_distances([[0, 0]], [[1, 2]], cubes).tolist()
        [[9.0]]
        """
        return cls(name, routes.Formula(fn), **options)

    @classmethod
    def from_counts(cls, name: str, fn: Callable[..., Any], **options: Any) -> Self:
        """Describe a metric on boolean rows by a formula over their four bit counts.

        Parameters
        ----------
        name : str
            The metric's name.
        fn : callable
            ``fn(both, only_a, only_b, neither, **params)`` gets the numbers of columns that are
            true in both rows, in the query only, in the stored row only, and in neither.
        **options
            See `Metric`.

        Examples
        --------
        >>> import knnkit
        >>> missing = knnkit.Metric.from_counts(
        ...     "missing", lambda both, only_a, only_b, neither: only_a / (both + only_a)
        ... )
        >>> knnkit.pairwise_distances([[1, 1, 0]], [[1, 0, 1]], missing).tolist()
        [[0.5]]
        """
        return cls(name, routes.Counts(fn), **options)

    @classmethod
    def from_transform(
        cls,
        name: str,
        fn: Callable[..., Any],
        base: "str | Metric" = "euclidean",
        base_params: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Describe a metric as another one on transformed rows, with that one's speed and trees.

        Parameters
        ----------
        name : str
            The metric's name.
        fn : callable
            ``fn(rows, **params)`` gets a block of float64 rows and returns as many new ones. A new
            row must depend on its old one alone, so multiply matrices with `knnkit.matmul`.
        base : str or Metric
            The metric that compares the new rows.
        base_params : dict, optional
            Its parameters.
        **options
            See `Metric`. ``triangle`` and ``allow_negative`` also hold if they do for the base.

        Examples
        --------
        >>> import knnkit, numpy as np
        >>> decades = knnkit.Metric.from_transform("decades", np.log10, "manhattan")
        >>> knnkit.pairwise_distances([[1, 10]], [[100, 10]], decades).tolist()
        [[2.0]]
        """
        return cls(
            name, routes.Transform(fn, base, frozen_copy(dict(base_params or {}))), **options
        )

    @classmethod
    def from_compiled(
        cls,
        name: str,
        fn: Any,
        params: Mapping[str, Any] | None = None,
        abi: int = 1,
        **options: Any,
    ) -> Self:
        """Describe a metric by native code, which runs on every core without the GIL.

        Rows are float32 if the stored rows and the queries both are, and float64 otherwise.

        Parameters
        ----------
        name : str
            The metric's name.
        fn : numba function, or ctypes, cffi or capsule function
            A numba function is ``fn(a, b, **params)``. If it has a parameter ``cutoff``, it may
            return infinity as soon as the distance is certain to exceed that. The others are
            block functions, as the plugin guide describes.
        params : dict, optional
            A block function's parameters in order, with their defaults; None makes one required.
        abi : int
            The version of the block ABI that the function follows: 1 for rows of one length, and 2
            for sequences.
        **options
            See `Metric`.

        Examples
        --------
        >>> import knnkit
        >>> def differing_tail(a, b):
        ...     for column in range(len(a)):
        ...         if a[column] != b[column]:
        ...             return len(a) - column
        ...     return 0
        >>> tail = knnkit.Metric.from_compiled("tail", differing_tail)
        >>> knnkit.pairwise_distances([[1, 2, 3]], [[1, 0, 3]], tail).tolist()
        [[2.0]]
        """
        if not pointers.is_pointer(fn):
            return cls(name, routes.Numba(fn), **options)
        with blame(f"{cls.kind} {name!r}"):
            abi = pointers.abi_of(fn, abi)
            pointers.address_of(fn, abi)
        return cls(name, routes.Block(fn, frozen_copy(dict(params or {})), abi), **options)

    @classmethod
    def from_batch(cls, name: str, fn: Callable[..., Any], **options: Any) -> Self:
        """Describe a metric by a Python function on blocks, called on the caller's thread.

        Parameters
        ----------
        name : str
            The metric's name.
        fn : callable
            ``fn(Q, X, **params)`` gets two blocks of float64 rows, sparse if the data is, and
            returns the ``(len(Q), len(X))`` matrix of their distances.
        **options
            See `Metric`.

        Examples
        --------
        >>> import knnkit
        >>> from scipy.spatial.distance import cdist
        >>> blocks = knnkit.Metric.from_batch("blocks", lambda Q, X: cdist(Q, X, "cityblock"))
        >>> knnkit.pairwise_distances([[0, 0]], [[3, 4]], blocks).tolist()
        [[7.0]]
        """
        return cls(name, routes.Batch(fn), **options)

    @classmethod
    def from_callable(cls, name: str, fn: Callable[..., Any], **options: Any) -> Self:
        """Describe a metric by a Python function that is called for every pair, which is slow.

        Passing a bare function as a metric does this.

        Parameters
        ----------
        name : str
            The metric's name.
        fn : callable
            ``fn(a, b, **params)`` returns the distance between two float64 rows.
        **options
            See `Metric`.

        Examples
        --------
        >>> import knnkit, math
        >>> straight = knnkit.Metric.from_callable("straight", lambda a, b: math.dist(a, b))
        >>> knnkit.pairwise_distances([[0, 0]], [[3, 4]], straight).tolist()
        [[5.0]]
        """
        return cls(name, routes.Pairs(fn), **options)

    @classmethod
    def from_kernel(
        cls,
        name: str,
        kernel: str,
        fn: Callable[..., Mapping[str, Any]] = lambda: {},
        **options: Any,
    ) -> Self:
        """Describe a metric as one of the core's own kernels.

        Parameters
        ----------
        name : str
            The metric's name.
        kernel : str
            ``"minkowski"``, ``"sqeuclidean"``, ``"cosine"``, ``"inner_product"``, ``"hamming"``,
            ``"hamming_count"``, ``"haversine"``, ``"gower"``, ``"levenshtein"`` or ``"dtw"``.
        fn : callable, optional
            ``fn(**params)`` returns the options of the first two kernels, which sum
            ``weights * abs(scale * (a - b)) ** p``: a dict with any of those three names.
            Those of ``"haversine"`` are ``radius`` and ``degrees``, a boolean. ``"gower"`` needs
            ``categorical``, ``half_ranges``, ``weights`` and ``means`` for each column, and
            ``whole``: the sum of the weights, or None to leave out columns with missing values.
        **options
            See `Metric`.

        Examples
        --------
        >>> import knnkit
        >>> cubic = knnkit.Metric.from_kernel("cubic", "minkowski", lambda: {"p": 3})
        >>> knnkit.pairwise_distances([[0, 0, 0]], [[3, 4, 5]], cubic).round(9).tolist()
        [[6.0]]
        """
        return cls(name, routes.Kernel(fn, kernel), **options)
