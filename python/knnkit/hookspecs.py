"""The hooks that a plugin may implement. They run once, when it is loaded, and never in a query."""

from collections.abc import Iterable

import pluggy

from .metrics import Metric
from .ties import DistanceTies, VoteTies
from .weightings import Weighting

hookspec = pluggy.HookspecMarker("knnkit")
hookimpl = pluggy.HookimplMarker("knnkit")


@hookspec
def knnkit_metrics() -> Iterable[Metric]:  # type: ignore[empty-body]
    """Return the plugin's metrics."""


@hookspec
def knnkit_weightings() -> Iterable[Weighting]:  # type: ignore[empty-body]
    """Return the plugin's weighting schemes."""


@hookspec
def knnkit_tie_policies() -> Iterable[DistanceTies | VoteTies]:  # type: ignore[empty-body]
    """Return the plugin's policies for tied distances and tied votes."""
