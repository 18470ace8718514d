"""The fitted part of every estimator: rows under a metric, and who among them votes on a query."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from .. import plugins, voting
from .._arrays import Array, Flags, Floats, Ints
from .._cached import cached_property
from .._description import Description
from .._input import Accepts, Sequences, Table, is_sparse
from .._messages import seed_of, unknown
from .._threads import limited
from ..index import APPROXIMATE, EXACT, Index, Precomputed, UnsuitableAlgorithm
from ..metrics import Choice
from ..ties import DistanceTies
from ..voting import Ballots
from ..weightings import Weighting
from . import scaling, targets
from .duplicates import Duplicates
from .metric import described, is_precomputed
from .queries import Queries, QueryBlock, Width

D = TypeVar("D", bound=Description)

# A row that is infinitely far away is no evidence, so no vote reaches further than this.
_FURTHEST = float(np.finfo(np.float64).max)


class Reach(NamedTuple):
    """Which rows are a query's neighbours: the k nearest, those within a radius, or both."""

    k: int | None
    radius: float | None
    ties: DistanceTies | None = None  # who takes the k-th place; by default the lowest rows


class Weights(NamedTuple):
    """A weighting with its checked parameters."""

    weighting: Weighting
    params: Mapping[str, Any]


class Votes(NamedTuple):
    """The weighted neighbours of some queries."""

    where: Ints  # the queries' numbers
    ballots: Ballots
    weights: Floats
    contested: Flags | bool  # whether a distance tie policy had to choose


def no_labels(rows: Ints) -> Array:
    """Return the labels that a tie policy sees where there is no y."""
    return np.full(rows.shape, None)


@dataclasses.dataclass(eq=False)
class Neighborhood:
    """Training rows that are scaled and indexed, and what is needed to weigh them as neighbours."""

    index: Index | Precomputed
    dim: int
    names: tuple[str, ...] | None
    accepts: Accepts
    seed: int
    can_be_negative: bool = False
    scale: str | None = None
    center: Floats | None = None
    spread: Floats | None = None
    # Multiplies each row's vote.
    vote_weight: Floats | None = None
    # The labels of the rows, if they came in a pandas frame whose index is not just 0, 1, 2...
    keys: Any = None
    # What the names of weightings and tie policies meant when it was fitted, by kind and name.
    plugins: dict[tuple[str, str], Description] = dataclasses.field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        X: object,
        metric: object,
        metric_params: Mapping[str, Any] | None = None,
        *,
        y: object = None,
        scale: str | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        recall: float | None = None,
        random_state: object = 0,
    ) -> Self:
        """Read, scale and index the rows. Only a metric that learns from labels reads `y`."""
        seed = seed_of(random_state)
        if is_precomputed(metric):
            accepts = Accepts("metric 'precomputed'")
            table = _training_table(X, accepts)
            _check_precomputed(scale, algorithm)
            matrix = Precomputed(X if _may_lose_zeros(X) else table, n_jobs)
            return cls(matrix, table.shape[1], table.names, accepts, seed)

        choice = Choice.of(*described(metric, metric_params), plugins.find_metric)
        table = _training_table(X, choice.accepts)
        with limited(n_jobs):
            table, params, center, spread = scaling.apply(scale, table, choice)
        if y is not None and choice.takes_labels:
            params = {"y": targets.read(y, table.shape[0]), **params}
        params = {**params, "y": choice.labels} if choice.labels is not None else params
        build = functools.partial(
            Index, table, choice.metric, params, n_jobs=n_jobs, recall=recall, random_state=seed
        )
        try:
            index = build(algorithm=algorithm)
        except UnsuitableAlgorithm as error:
            if algorithm in APPROXIMATE:
                raise
            warnings.warn(f"{error}; using brute force", UserWarning, stacklevel=4)
            index = build(algorithm="brute")
        is_sequences = isinstance(table.values, Sequences)
        accepts = choice.accepts._replace(sequences="always" if is_sequences else "never")
        form = (table.shape[1], table.names, accepts)
        return cls(index, *form, seed, _can_be_negative(choice), scale, center, spread)

    def read(self, X: object) -> Table:
        """Read queries as they are given."""
        if isinstance(self.index, Precomputed) and _may_lose_zeros(X):
            self.index.read(X)
        return self.accepts.table(X, "X").filled()

    def queries(self, table: Table | None) -> Queries:
        """Scale rows to search for. None stands for the training rows, each without itself."""
        if table is not None and self.center is not None and self.spread is not None:
            with limited(self.index.n_jobs):
                table = scaling.scaled(self.scale, table, self.center, self.spread, self.accepts)
        count = len(self.index) if table is None else table.shape[0]
        return Queries(self.index, table, count, self.seed, lambda: self._duplicates)

    @cached_property
    def _duplicates(self) -> Duplicates:
        return Duplicates.of(cast(Index, self.index), self.dim)

    def find(self, cls: type[D], parameter: str, value: object) -> D:
        """Return the description that a parameter names, by what the name meant at `fit`."""
        kept = self.plugins.get((cls.kind, value)) if isinstance(value, str) else None
        return cast(D, kept) or plugins.resolve(cls, value, parameter)

    def weights(self, weights: object, params: object) -> Weights:
        """Check the parameters ``weights`` and ``weight_params``."""
        if callable(weights):
            weights = Weighting(getattr(weights, "__name__", type(weights).__name__), weights)
        weighting = self.find(Weighting, "weights", "uniform" if weights is None else weights)
        if params is not None and not isinstance(params, Mapping):
            raise TypeError(f"weight_params must be a dict, not {type(params).__name__}")
        weighting.check(params or {})
        if not weighting.allow_negative:
            self.refuse_negative(weighting.label, "use weights='uniform', or another metric")
        return Weights(weighting, params or {})

    def refuse_negative(self, what: str, remedy: str = "use another metric") -> None:
        """Refuse a metric that can be negative, on behalf of `what`."""
        if self.can_be_negative:
            raise ValueError(
                f"{what} needs distances of 0 or more, and {self.accepts.label} can be negative; "
                f"{remedy}"
            )

    def votes(
        self,
        queries: Queries,
        reach: Reach,
        weights: Weights,
        label: Callable[[Ints], Array] = no_labels,
        width: Width = lambda _: 0,
        find_ties: bool = False,
    ) -> Iterator[Votes]:
        """Search, and yield the weighted neighbours in blocks of bounded size.

        `label` gives a tie policy the labels of rows. With `find_ties`, `Votes.contested` is
        filled in even under a policy that has no need to look for ties.
        """
        k, policy = reach.k, reach.ties
        radius = _FURTHEST if reach.radius is None else min(float(reach.radius), _FURTHEST)
        blocks: Iterator[QueryBlock]
        if k is None:
            blocks = queries.within(radius, width)
        elif policy is not None and not policy.lowest_first:
            blocks = queries.nearest(k, radius, policy, label, width)
        else:
            blocks = queries.nearest(k, radius, None, label, width)
            if find_ties:
                # Ties show in further searches, where an approximate index may find other voters.
                contested = np.empty(len(queries), np.bool_)
                for block in queries.nearest(k, radius, policy, label):
                    contested[block.where] = block.contested
                blocks = (block._replace(contested=contested[block.where]) for block in blocks)
        for where, ballots, tied in blocks:
            yield Votes(where, ballots, voting.weigh(ballots, *weights, self.vote_weight), tied)

    def state(self) -> dict[str, Any]:
        """Return it as plain values, arrays and public classes, for a pickle."""
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        state["index"] = self.index.matrix if isinstance(self.index, Precomputed) else self.index
        state["keys"] = None if self.keys is None else np.asarray(self.keys)
        state["accepts"] = {
            name: getattr(self.accepts, name) for name in ("label", "nan", "text", "sequences")
        }
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `state`."""
        index = state["index"] if isinstance(state["index"], Index) else Precomputed(state["index"])
        restored: dict[str, Any] = {"index": index, "accepts": Accepts(**state["accepts"])}
        return cls(**state | restored)


def _training_table(X: object, accepts: Accepts) -> Table:
    table = accepts.table(X, "X").filled()
    if not table.shape[1]:
        raise ValueError(
            f"X has no columns: 0 feature(s) (shape={table.shape}) while a minimum of 1 is "
            "required."
        )
    return table


def _check_precomputed(scale: str | None, algorithm: str) -> None:
    if algorithm not in EXACT + APPROXIMATE:
        raise ValueError(unknown("algorithm", algorithm, EXACT + APPROXIMATE))
    if scale is not None or algorithm in APPROXIMATE:
        option = f"scale={scale!r}" if scale is not None else f"algorithm={algorithm!r}"
        raise ValueError(f"{option} needs rows, and metric='precomputed' has only their distances")
    if algorithm not in ("auto", "brute"):
        message = "a tree cannot be built from precomputed distances; using brute force"
        warnings.warn(message, UserWarning, stacklevel=5)


def _may_lose_zeros(X: object) -> bool:
    """Tell whether `Precomputed` must see X itself, to refuse a format that drops zeros."""
    return is_sparse(X) and X.format != "csr"


def _can_be_negative(choice: Choice | None) -> bool:
    return choice is not None and (
        choice.declares("allow_negative", choice.params) or _can_be_negative(choice.base)
    )
