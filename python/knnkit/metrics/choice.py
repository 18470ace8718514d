"""A metric with the parameters that the user gave it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from .._cached import cached_property
from .._description import ORIGINS, Keywords
from .._input import Accepts, Labelled
from .._messages import blame, unknown
from . import routes
from .description import Metric
from .parameters import lent, own_copy

_ALLOW_NAN = (
    "impute it or, if your function can take NaN, describe it with allow_nan=True, as in "
    "Metric.from_callable(name, function, allow_nan=True)"
)


@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
    """A metric, and parameters that it takes. `variant` is the form of it that they call for."""

    metric: Metric
    variant: Metric
    params: Mapping[str, Any]
    base: "Choice | None"
    labels: Any = None  # the parameter ``y``, which only `fit` sees, and which is not saved

    @classmethod
    def of(cls, metric: Any, params: Any, find: Callable[[Any], Metric]) -> "Choice":
        """Check the parameters' names. `find` turns a name or a function into a description."""
        metric = find(metric)
        if params is not None and not isinstance(params, Mapping):
            raise TypeError(f"metric_params must be a dict, not {type(params).__name__}")
        if not params and metric in ORIGINS and not isinstance(metric.route, routes.Transform):
            return _plain(metric)
        params = {
            k: v for k, v in (params or {}).items() if v is not None or k not in metric.variants
        }
        variant = next((other for name, other in metric.variants.items() if name in params), metric)
        route, base, labels = variant.route, None, params.get("y")
        if isinstance(route, routes.Transform):
            with blame(metric.label):
                base = cls.of(route.base, route.base_params, find)
                if labels is not None and base.takes_labels:
                    base = cls.of(route.base, {**route.base_params, "y": labels}, find)
        if "y" not in route.keywords.defaults and cls(metric, variant, {}, base).takes_labels:
            params.pop("y", None)
        takers = (route.keywords, fit_keywords(variant)) if params else ()
        for name in params.keys() - {name for taker in takers for name in taker.pick(params)}:
            known = {*metric.variants, *(name for taker in takers for name in taker.defaults)}
            raise ValueError(f"{metric.label}: {unknown('parameter', name, known)}")
        kept = {name: _kept(value) for name, value in params.items()}
        return cls(metric, variant, kept, base, own_copy(labels))

    @property
    def takes_labels(self) -> bool:
        """Whether its `fit`, or that of a metric which it builds on, has a parameter ``y``."""
        is_own = "y" in fit_keywords(self.variant).defaults
        return is_own or (self.base is not None and self.base.takes_labels)

    def aligned(self, names: tuple[str, ...] | None, dim: int) -> dict[str, Any]:
        """Return the parameters, with each Series or frame as an array in the columns' order."""
        return {
            name: own_copy(value.aligned(name, names, dim))
            if isinstance(value, Labelled)
            else value
            for name, value in self.params.items()
        }

    def declares(self, name: str, params: Mapping[str, Any]) -> bool:
        """Return a declared property, for these parameters."""
        declared = getattr(self.variant, name)
        if not callable(declared):
            return bool(declared)
        required = Keywords.REQUIRED
        defaults = {
            k: v for k, v in self.variant.route.keywords.defaults.items() if v is not required
        }
        params = {k: v.values if isinstance(v, Labelled) else v for k, v in params.items()}
        with blame(self.metric.label):
            return bool(declared(**Keywords.of(declared, 0).pick({**defaults, **lent(params)})))

    @cached_property
    def is_fixed(self) -> bool:
        """Whether its routine depends on nothing but the rows' width and type.

        That is not assumed of a script's function, which may read variables that have changed.
        """
        learns = self.variant.fit or self.base or self.variant.categorical
        return self.metric in ORIGINS and not (learns or self.params)

    @cached_property
    def accepts(self) -> Accepts:
        """What the metric can take."""
        metric = self.variant
        accepts = Accepts(
            metric.label,
            self.declares("allow_nan", self.params),
            metric.categorical,
            binary=metric.binary,
            column_order=metric.column_order,
        )
        if "categorical" in fit_keywords(metric).defaults:
            declared = self.params.get("categorical")
            accepts = accepts._replace(mixed=metric.categorical, categorical=declared)
        if self.metric not in ORIGINS:
            accepts = accepts._replace(nan_remedy=_ALLOW_NAN)
        if isinstance(metric.route, routes.Counts):
            return accepts._replace(bits="always")
        if isinstance(metric.route, routes.Kernel) and metric.categorical and not accepts.mixed:
            return accepts._replace(bits="booleans")
        return accepts


@functools.lru_cache(64)
def _plain(metric: Metric) -> Choice:
    return Choice(metric, metric, {}, None)


def fit_keywords(metric: Metric) -> Keywords:
    """Return the parameters of a metric's `fit`."""
    return Keywords.of(metric.fit, 1) if metric.fit else Keywords({}, False)


def _kept(value: object) -> object:
    """Return a copy of a user's parameter, with its labels if it has any."""
    return value if isinstance(value, Labelled) else Labelled.of(value) or own_copy(value)
