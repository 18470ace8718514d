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
from .parameters import JSON_SCALARS, for_plugin, frozen_copy

_ALLOW_NAN = (
    "impute it or, if your function can take NaN, describe it with allow_nan=True, as in "
    "Metric.from_callable(name, function, allow_nan=True)"
)


@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
    """A metric, with the user's parameters for it checked. It has not yet seen any rows."""

    metric: Metric
    variant: Metric  # the metric itself, or the one of its `variants` that the parameters call for
    params: Mapping[str, Any]
    base: "Choice | None"  # for a transform, the metric that compares the transformed rows
    labels: object = None  # the parameter ``y``, which only `fit` sees, and which is not saved
    bound: "Choice | None" = None  # its lower bound, with the user's parameters that this names

    @classmethod
    def of(cls, metric: object, params: object, find: Callable[[object], Metric]) -> "Choice":
        """Check the parameters' names. `find` turns a name or a function into a description."""
        metric = find(metric)
        if params is not None and not isinstance(params, Mapping):
            raise TypeError(f"metric_params must be a dict, not {type(params).__name__}")
        params = params or {}
        builds_on_others = isinstance(metric.route, routes.Transform) or metric.lower_bound
        is_simple = not params or (_are_scalars(params) and not metric.variants)
        if is_simple and metric in ORIGINS and not builds_on_others:
            return _shared(metric, **params)
        return cls._checked(metric, params, find)

    @classmethod
    def _checked(
        cls, metric: Metric, given: Mapping[str, Any], find: Callable[[Any], Metric]
    ) -> "Choice":
        params = {k: v for k, v in given.items() if v is not None or k not in metric.variants}
        variant = next((other for name, other in metric.variants.items() if name in params), metric)
        route, base, labels = variant.route, None, params.get("y")
        if isinstance(route, routes.Transform):
            with blame(metric.label):
                base = cls.of(route.base, route.base_params, find)
                if labels is not None and base.takes_labels:
                    base = cls.of(route.base, {**route.base_params, "y": labels}, find)
        if "y" not in route.keywords.defaults and cls(metric, variant, {}, base).takes_labels:
            params.pop("y", None)
        signatures = (route.keywords, fit_keywords(variant)) if params else ()
        for name in params.keys() - {
            name for signature in signatures for name in signature.pick(params)
        }:
            known = {
                *metric.variants,
                *(name for signature in signatures for name in signature.defaults),
            }
            raise ValueError(f"{metric.label}: {unknown('parameter', name, known)}")
        kept = {name: _stored_parameter(value) for name, value in params.items()}
        bound = None
        if variant.lower_bound is not None:
            with blame(metric.label):
                lower = find(variant.lower_bound)
                named = _named_by(lower, {**kept, "y": labels} if labels is not None else kept)
                bound = dataclasses.replace(cls.of(lower, named, find), bound=None)
        return cls(metric, variant, kept, base, frozen_copy(labels), bound)

    def given(self, params: Mapping[str, Any]) -> "Choice":
        """Return the choice with its parameters overridden by those of `params` that it takes."""
        return dataclasses.replace(self, params={**self.params, **_named_by(self.variant, params)})

    @property
    def takes_labels(self) -> bool:
        """Whether its `fit`, or that of a metric which it builds on, has a parameter ``y``."""
        by_itself = "y" in fit_keywords(self.variant).defaults
        return by_itself or (self.base is not None and self.base.takes_labels)

    @property
    def learns(self) -> bool:
        """Whether it, or a metric that it builds on, has a `fit`."""
        parts = (self.base, self.bound)
        return self.variant.fit is not None or any(part and part.learns for part in parts)

    def aligned(self, names: tuple[str, ...] | None, dim: int) -> dict[str, Any]:
        """Return the parameters, with each Series or frame as an array in the columns' order."""
        return {
            name: frozen_copy(value.aligned(name, names, dim))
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
            return bool(
                declared(**self.variant._keywords[name].pick({**defaults, **for_plugin(params)}))
            )

    @cached_property
    def is_fixed(self) -> bool:
        """Whether its routine depends on nothing but this choice and the rows' width and type.

        That is not assumed of a script's function, which may read variables that have changed.
        """
        learns = self.variant.fit or self.base or self.bound or self.variant.categorical
        return self.metric in ORIGINS and not learns and _are_scalars(self.params)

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
            sequences="always" if metric.sequences else metric.route.takes_sequences,
        )
        if metric.categorical and accepts.sequences == "if needed":
            accepts = accepts._replace(sequences="never")  # its strings are rows of one length
        if accepts.sequences == "always":
            accepts = accepts._replace(nan_remedy="drop that step, or fill it in")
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


def _are_scalars(params: Mapping[str, Any]) -> bool:
    return all(type(name) is str and type(value) in JSON_SCALARS for name, value in params.items())


@functools.lru_cache(64, typed=True)
def _shared(metric: Metric, /, **params: object) -> Choice:
    """Return one choice for equal arguments, so that what it caches serves every call.

    The metric must build on no other, since a name may come to stand for something else.
    """
    return Choice._checked(metric, params, lambda other: other)


def fit_keywords(metric: Metric) -> Keywords:
    """Return the parameters of a metric's `fit`."""
    return metric._keywords["fit"]


def _named_by(metric: Metric, params: Mapping[str, Any]) -> dict[str, Any]:
    names = {*metric.variants, *metric.route.keywords.defaults, *fit_keywords(metric).defaults}
    return {name: value for name, value in params.items() if name in names}


def _stored_parameter(value: object) -> object:
    """Return a copy of a user's parameter, with its labels if it has any."""
    return value if isinstance(value, Labelled) else Labelled.of(value) or frozen_copy(value)
