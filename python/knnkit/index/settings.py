"""What an index was asked to be."""

import numbers
from collections.abc import Callable
from typing import NamedTuple

from .. import plugins
from .._input import stored_type
from .._messages import seed_of, unknown
from .._threads import threads
from ..metrics import Choice, Metric

EXACT = ("auto", "brute", "kd_tree", "ball_tree")
APPROXIMATE = ("ivf", "lsh")
_ALGORITHMS = EXACT + APPROXIMATE
_DEFAULT_RECALL = 0.95


class Settings(NamedTuple):
    """The arguments of an index, checked."""

    choice: Choice
    algorithm: str
    n_jobs: int | None
    recall: float
    seed: int
    dtype: str | None = None  # the stored type, if it is pinned

    @classmethod
    def of(
        cls,
        metric: object,
        params: object,
        algorithm: object,
        n_jobs: int | None,
        recall: object,
        seed: object,
        dtype: object = None,
        find: Callable[[object], Metric] = plugins.find_metric,
    ) -> "Settings":
        """Check the arguments. `find` turns a metric's name into its description."""
        if not isinstance(algorithm, str) or algorithm not in _ALGORITHMS:
            raise ValueError(unknown("algorithm", algorithm, _ALGORITHMS))
        if n_jobs is not None:
            threads(n_jobs)
        target = _DEFAULT_RECALL if recall is None else recall_of(recall)
        choice, name = (
            Choice.of(metric, params, find),
            None if dtype is None else stored_type(dtype),
        )
        return cls(choice, algorithm, n_jobs, target, seed_of(seed), name)

    @property
    def choices(self) -> list[Choice]:
        """The metric, then its base if it is a transform, and so on."""
        return _with_bases(self.choice)

    @property
    def metrics(self) -> list[Metric]:
        """Those of `choices`, and then those that their lower bounds need."""
        bounds = [part for choice in self.choices for part in _with_bases(choice.bound)]
        return [choice.metric for choice in self.choices + bounds]


def _with_bases(choice: Choice | None) -> list[Choice]:
    return [choice, *_with_bases(choice.base)] if choice else []


def recall_of(recall: object) -> float:
    """Return a recall that was asked for."""
    if isinstance(recall, bool) or not isinstance(recall, float | numbers.Real):
        raise TypeError(f"recall must be a number in (0, 1], not {recall!r}")
    if not 0 < float(recall) <= 1:
        raise ValueError(f"recall must be in (0, 1], not {recall}")
    return float(recall)
