"""Finding, registering and listing plugins.

Built-in names resolve at once. The first other name, or a listing, loads every package in the
entry-point group ``knnkit``, one at a time, so that a broken one harms no other.
"""

import contextlib
import dataclasses
import functools
import pickle
import threading
import types
import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import pluggy

from . import hookspecs
from ._description import ORIGINS, Description
from ._messages import blame, unknown
from .metrics import Metric
from .metrics.builtin import METRICS
from .ties import TIE_POLICIES, DistanceTies, VoteTies
from .weightings import WEIGHTINGS, Weighting

__all__ = ["PluginWarning", "metrics", "register", "tie_policies", "unregister", "weightings"]

D = TypeVar("D", bound=Description)

_HOOKS: dict[str, tuple[type[Description], ...]] = {
    "knnkit_metrics": (Metric,),
    "knnkit_weightings": (Weighting,),
    "knnkit_tie_policies": (DistanceTies, VoteTies),
}
_KINDS = {cls.kind: cls for classes in _HOOKS.values() for cls in classes}


class PluginWarning(UserWarning):
    """A plugin is broken, or claims a name that is taken."""


@dataclasses.dataclass(frozen=True, eq=False)
class Plugin:
    """What one plugin's hooks returned."""

    name: str
    source: object
    package: str | None  # None for one that a script registered
    descriptions: dict[tuple[str, str], Description]  # by kind and name

    @classmethod
    def load(cls, source: object, name: str, package: str | None) -> "Plugin":
        """Call the hooks. A manager of its own keeps a faulty plugin from the others."""
        manager = pluggy.PluginManager("knnkit")
        manager.add_hookspecs(hookspecs)
        label = f"plugin {name!r}"
        with blame(label):
            manager.register(source, name)
        hooks = [hook.name for hook in manager.get_hookcallers(source) or ()]
        try:
            manager.check_pending()
        except pluggy.PluginValidationError:
            misspelt = next(hook for hook in hooks if hook not in _HOOKS)
            raise ValueError(f"{label}: {unknown('hook', misspelt, _HOOKS)}") from None
        if not hooks:
            raise ValueError(f"{label} has no hooks; mark its functions with @knnkit.hookimpl")
        descriptions: dict[tuple[str, str], Description] = {}
        for hook in (hook for hook in hooks if hook in _HOOKS):
            with blame(label):
                results = getattr(manager.hook, hook)()
                items = [x for r in results for x in (r if isinstance(r, Iterable) else [r])]
            for item in items:
                if not isinstance(item, _HOOKS[hook]):
                    expected = " or ".join(kind.__name__ for kind in _HOOKS[hook])
                    raise TypeError(f"{label}: {hook} gave {item!r}; expected a list of {expected}")
                for alias in item.names:
                    if descriptions.setdefault((item.kind, alias), item) is not item:
                        raise ValueError(f"{label} defines {item.kind} {alias!r} twice")
        return cls(name, source, package, descriptions)

    def __str__(self) -> str:
        return f"plugin {self.name!r}" + (f" of {self.package}" if self.package else "")

    def is_redefined_by(self, other: "Plugin") -> bool:
        """Tell whether `other` is this one again, as when a notebook's cell is run twice."""
        if self.source is other.source:
            return True
        old, new = _definition(self.source), _definition(other.source)
        same_name = self.name == other.name and "<locals>" not in self.name
        return self.package is None and same_name and old is not new


def _definition(source: object) -> Any:
    return source if isinstance(source, type | types.ModuleType) else type(source)


class _BuiltIn:
    @hookspecs.hookimpl
    def knnkit_metrics(self) -> list[Metric]:
        return METRICS

    @hookspecs.hookimpl
    def knnkit_weightings(self) -> list[Weighting]:
        return WEIGHTINGS

    @hookspecs.hookimpl
    def knnkit_tie_policies(self) -> list[DistanceTies | VoteTies]:
        return TIE_POLICIES


_lock = threading.RLock()
_plugins: list[Plugin] = []
_broken: dict[str, str] = {}
_searched = False
# Pickled descriptions that came with an estimator from another process, by kind and name.
_adopted: dict[tuple[str, str], bytes] = {}


def _installed(plugin: Plugin) -> Plugin:
    for description in plugin.descriptions.values():
        ORIGINS[description] = (_find_again, (description.kind, description.name, plugin.package))
    return plugin


def _find_again(kind: str, name: str, package: str) -> Description:
    """Pickles refer to this function by name."""
    try:
        return find(_KINDS[kind], name)
    except ValueError as error:
        raise ValueError(f"{kind} {name!r} comes from {package}; install it ({error})") from None


@functools.cache
def _built_in() -> Plugin:
    return _installed(Plugin.load(_BuiltIn(), "built-in", "knnkit"))


def _add(plugin: Plugin) -> None:
    _plugins[:] = [*(old for old in _plugins if not old.is_redefined_by(plugin)), plugin]
    for other in (_built_in(), *_plugins[:-1]):
        for kind, name in sorted(plugin.descriptions.keys() & other.descriptions.keys()):
            if plugin.descriptions[kind, name] is not other.descriptions[kind, name]:
                outcome = "keeps its meaning" if other is _built_in() else "cannot be used"
                message = f"{plugin} and {other} both define {kind} {name!r}, which {outcome}"
                warnings.warn(message, PluginWarning, stacklevel=3)


def loaded() -> tuple[list[Plugin], dict[str, str]]:
    """Return every plugin, and what is wrong with each broken one."""
    global _searched
    with _lock:
        if not _searched:
            from importlib.metadata import entry_points

            _searched, found = True, []
            for entry in entry_points(group="knnkit"):
                package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module
                try:
                    found.append(_installed(Plugin.load(entry.load(), entry.name, package)))
                except (Exception, SystemExit) as error:
                    _broken[f"plugin {entry.name!r} of {package}"] = repr(error)
            for plugin in found:
                _add(plugin)
            for name, problem in _broken.items():
                warnings.warn(f"{name} is left out: {problem}", PluginWarning, stacklevel=3)
        return [_built_in(), *_plugins], dict(_broken)


def register(plugin: object, name: str | None = None) -> None:
    """Register a module or an object whose hooks are marked with `knnkit.hookimpl`.

    Registering it again, or a new definition of the same class, replaces it.

    Parameters
    ----------
    plugin : module or object
    name : str, optional
        How messages refer to it; by default the name of the module or the class.

    Raises
    ------
    ValueError, TypeError
        If it has no hooks, a misspelt one, or one that returns something else than descriptions.
        Nothing is registered then.
    """
    definition = _definition(plugin)
    name = name or getattr(plugin, "__name__", None) or definition.__qualname__
    with _lock:
        _add(Plugin.load(plugin, name, None))


def unregister(plugin: object) -> None:
    """Remove a plugin that `register` added.

    Parameters
    ----------
    plugin : module, object or str
        The plugin, or its name.
    """
    with _lock:
        kept = [p for p in _plugins if p.package or not (p.source is plugin or p.name == plugin)]
        if len(kept) == len(_plugins):
            raise ValueError(f"{plugin!r} is not registered")
        _plugins[:] = kept


def find(cls: type[D], name: str) -> D:
    """Return the description of this kind and name."""
    key = (cls.kind, name)
    found: Any = _built_in().descriptions.get(key)
    if found:
        return found  # type: ignore[no-any-return]
    plugins, broken = loaded()
    claims = {plugin.descriptions[key]: plugin for plugin in plugins if key in plugin.descriptions}
    if len(claims) > 1:
        rivals = " and ".join(map(str, claims.values()))
        raise ValueError(
            f"{cls.kind} {name!r} is claimed by {rivals}; remove one, or pass the description itself"
        )
    if claims or key in _adopted:
        found = next(iter(claims)) if claims else pickle.loads(_adopted[key])
        return found  # type: ignore[no-any-return]
    known = (alias for alias, item in _listing(cls).items() if len(alias) > 5 or alias == item.name)
    left_out = "".join(f". Note that {plugin} is broken: {why}" for plugin, why in broken.items())
    raise ValueError(unknown(cls.kind, name, known) + left_out)


def find_metric(metric: Any) -> Metric:
    """Return the description that a name, a function or a description stands for."""
    if isinstance(metric, str):
        return find(Metric, metric)
    if isinstance(metric, Metric):
        return metric
    if not callable(metric):
        raise TypeError(f"metric must be a name, a Metric or a function, not {metric!r}")
    return Metric.from_callable(getattr(metric, "__name__", type(metric).__name__), metric)


def carried() -> dict[tuple[str, str], bytes]:
    """Return what scripts have registered, for another process to `adopt`."""
    pickled = dict(_adopted)
    for plugin in list(_plugins):
        for key, description in plugin.descriptions.items() if plugin.package is None else ():
            with contextlib.suppress(pickle.PicklingError):  # it may well not be needed there
                pickled[key] = pickle.dumps(description)
    return pickled


def adopt(pickled: dict[tuple[str, str], bytes]) -> None:
    """Let names that no plugin here claims resolve to another process's descriptions."""
    _adopted.update(pickled)


def _listing(*kinds: type[D]) -> dict[str, D]:
    plugins = reversed(loaded()[0])  # built-in names come last, and so stand
    items = [item for plugin in plugins for item in plugin.descriptions.items()]
    listed = {name: item for cls in kinds for (_, name), item in items if isinstance(item, cls)}
    return dict(sorted(listed.items()))


def metrics() -> dict[str, Metric]:
    """Return every metric by name, aliases included.

    Examples
    --------
    >>> import knnkit
    >>> knnkit.plugins.metrics()["cityblock"]
    <Metric 'manhattan'>
    """
    return _listing(Metric)


def weightings() -> dict[str, Weighting]:
    """Return every weighting by name."""
    return _listing(Weighting)


def tie_policies(
    kind: type[DistanceTies | VoteTies] | None = None,
) -> dict[str, DistanceTies | VoteTies]:
    """Return every tie policy by name.

    Parameters
    ----------
    kind : DistanceTies or VoteTies, optional
        List one kind only. Otherwise a name that both kinds have gives the `VoteTies`.
    """
    return _listing(*([kind] if kind else [DistanceTies, VoteTies]))
