"""What an index was asked to be."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

from .. import plugins
from .._input import Table
from .._messages import seed_of, unknown
from .._threads import threads
from ..metrics import Choice, Metric
from .choice import APPROXIMATE, EXACT
from .request import Out, Request
from .results import RaggedNeighbors, merge
from .searchable import Plan


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of an index, checked. Until its first rows come, they are also its `View`."""

    choice: Choice
    algorithm: str
    n_jobs: int | None
    recall: float
    seed: int
    dim: int = 0

    count = issued = 0

    @classmethod
    def of(
        cls,
        metric: Any,
        params: Any,
        algorithm: Any,
        n_jobs: Any,
        recall: Any,
        seed: Any,
        find: Callable[[Any], Metric] = plugins.find_metric,
    ) -> "Settings":
        """Check the arguments."""
        if not isinstance(algorithm, str) or algorithm not in EXACT + APPROXIMATE:
            raise ValueError(unknown("algorithm", algorithm, EXACT + APPROXIMATE))
        recall = 0.95 if recall is None else recall
        if isinstance(recall, bool) or not isinstance(recall, numbers.Real):
            raise TypeError(f"recall must be a number in (0, 1], not {recall!r}")
        if not 0 < float(recall) <= 1:
            raise ValueError(f"recall must be in (0, 1], not {recall}")
        seed = seed_of(seed)
        return cls(Choice.of(metric, params, find), algorithm, n_jobs, float(recall), seed)

    def __post_init__(self) -> None:
        threads(self.n_jobs)

    @property
    def choices(self) -> list[Choice]:
        """The metric, then its base if it is a transform, and so on."""
        choices = [self.choice]
        while base := choices[-1].base:
            choices.append(base)
        return choices

    @property
    def allow_negative(self) -> bool:
        """Whether distances can be negative."""
        return self.choice.declares("allow_negative", self.choice.params)

    def read(self, Q: Any, what: str = "Q") -> Table:
        """Return rows or queries of the right width."""
        table = Table.of(Q, what, text=self.choice.accepts.text, single=True)
        if table.shape[1] != self.dim:
            raise ValueError(f"{what} has {table.shape[1]} columns, but the index has {self.dim}")
        return table

    def plan(self, queries: Any, request: Request) -> Plan:
        """Get ready to find nothing."""

        def answer(
            start: int, stop: int, request: Request, out: Out, _: Any
        ) -> RaggedNeighbors | None:
            return None if out else merge([], stop - start, request, None, 1)

        return Plan(1 << 20, answer)
