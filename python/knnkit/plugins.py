"""Finding, registering and listing plugins.

Reserved names resolve at once. The first other name, or a listing, loads every package in the
entry-point group ``knnkit``, one at a time, so that a broken one harms no other.
"""

import contextlib
import functools
import pickle
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import TypeVar, cast

from . import hookspecs
from ._description import ORIGINS, Description
from ._messages import unknown
from ._plugin import Plugin
from ._reserved import RESERVED
from .metrics import Metric
from .metrics.builtin import METRICS
from .ties import TIE_POLICIES, DistanceTies, VoteTies
from .weightings import WEIGHTINGS, Weighting

__all__ = ["PluginWarning", "metrics", "register", "tie_policies", "unregister", "weightings"]

D = TypeVar("D", bound=Description)

Key = tuple[str, str]  # a description's kind, and one of its names


class PluginWarning(UserWarning):
    """A plugin is broken, or claims a name that is taken."""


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
# The entry points that have been tried, and what is wrong with each, if anything.
_tried: dict[str, str] = {}
_searched = False  # whether the entry points have been loaded at least once
# Pickled descriptions that came with an estimator from another process.
_adopted: dict[Key, bytes] = {}
_unpickle = functools.lru_cache(maxsize=64)(pickle.loads)


def _load_installed(source: object, name: str, package: str) -> Plugin:
    plugin = Plugin.load(source, name, package)
    for description in plugin.descriptions.values():
        where = (description.kind, description.name, name, package)
        ORIGINS.setdefault(description, (_find_again, where))
    return plugin


def _find_again(kind: str, name: str, plugin: str, package: str) -> Description:
    """Return an installed package's description. Pickles refer to this function by name."""
    for found in _select(lambda p: p.name == plugin and p.is_from(package)):
        if (kind, name) in found.descriptions:
            return found.descriptions[kind, name]
    raise ValueError(f"{kind} {name!r} comes from {package}; install that package{_broken_note()}")


def _select(wanted: Callable[[Plugin], bool]) -> list[Plugin]:
    """Return the wanted plugins. If none is loaded, one may have been installed meanwhile."""
    return list(filter(wanted, [_BUILT_IN, *_plugins])) or list(filter(wanted, loaded()[0]))


def _broken_note() -> str:
    return "".join(f". Note that {name} is broken: {why}" for name, why in _tried.items() if why)


_BUILT_IN = _load_installed(_BuiltIn(), "built-in", "knnkit")


def _add(plugin: Plugin) -> list[str]:
    """Add a plugin, and return a warning for each other one that has some of its names."""
    _plugins[:] = [*(old for old in _plugins if not old.is_redefined_by(plugin)), plugin]
    clashes = []
    for other in (_BUILT_IN, *_plugins[:-1]):
        shared = [
            f"{kind} {name!r}"
            for (kind, name), item in plugin.descriptions.items()
            if other.descriptions.get((kind, name), item) is not item
            and (other is not _BUILT_IN or (kind, name) in RESERVED)
        ]
        if shared:
            outcome = "the built-in stands" if other is _BUILT_IN else "neither can be used"
            clashes.append(f"{plugin} and {other} both define {', '.join(shared)}; {outcome}")
    return clashes


def _warn(problems: list[str]) -> None:
    for problem in problems:
        warnings.warn(problem, PluginWarning, stacklevel=3)


def loaded() -> tuple[list[Plugin], dict[str, str]]:
    """Load what is newly installed. Return every plugin, and what is wrong with each broken one."""
    from importlib.metadata import entry_points

    global _searched
    with _lock:
        problems = []
        for entry in entry_points(group="knnkit"):
            package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module
            if (label := f"plugin {entry.name!r} of {package}") in _tried:
                continue
            _tried[label] = ""  # marked first, as the plugin may look up a metric while it loads
            try:
                problems += _add(_load_installed(entry.load(), entry.name, package))
            except (Exception, SystemExit) as error:
                _tried[label] = repr(error)
                problems.append(f"{label} is left out: {error!r}")
            except KeyboardInterrupt:
                del _tried[label]
                raise
        _searched = True
        _warn(problems)
        return [_BUILT_IN, *_plugins], {name: why for name, why in _tried.items() if why}


def register(plugin: object, name: str | None = None) -> None:
    """Register a module or an object whose hooks are marked with `knnkit.hookimpl`.

    Registering it again, or a new definition of the same class, replaces it.

    Parameters
    ----------
    plugin : module or object
        What has the hooks.
    name : str, optional
        How messages refer to it; by default the name of the module or the class.

    Raises
    ------
    ValueError, TypeError
        If it has no hooks, a misspelt one, or one that returns anything but descriptions.
        Nothing is registered then.

    Examples
    --------
    >>> import knnkit
    >>> class Overlap:
    ...     @knnkit.hookimpl
    ...     def knnkit_metrics(self):
    ...         return [knnkit.Metric.from_formula("mismatches", lambda a, b: (a != b).sum())]
    >>> knnkit.plugins.register(Overlap())
    >>> knnkit.pairwise_distances([[1, 2, 3]], [[1, 0, 0]], "mismatches").tolist()
    [[2.0]]
    >>> knnkit.plugins.unregister("Overlap")
    """
    with _lock:
        _warn(_add(Plugin.load(plugin, name, None)))


def unregister(plugin: object) -> None:
    """Remove a plugin that `register` added.

    Parameters
    ----------
    plugin : module, object or str
        The plugin, or its name.

    Examples
    --------
    >>> import knnkit
    >>> class Flat:
    ...     @knnkit.hookimpl
    ...     def knnkit_weightings(self):
    ...         return [knnkit.Weighting("flat", lambda distances: distances**0)]
    >>> knnkit.plugins.register(Flat())
    >>> knnkit.plugins.unregister("Flat")
    >>> "flat" in knnkit.plugins.weightings()
    False
    """
    with _lock:
        registered = [
            p for p in _plugins if not p.package and (p.source is plugin or p.name == plugin)
        ]
        if not registered:
            raise ValueError(f"{plugin!r} is not registered")
        for removed in registered:
            _plugins.remove(removed)
            for key in removed.descriptions:
                _adopted.pop(key, None)


def find(cls: type[D], name: str) -> D:
    """Return the description of this kind and name."""
    key = (cls.kind, name)
    if key in RESERVED:
        return cast(D, _BUILT_IN.descriptions[key])
    if not _searched:
        loaded()
    if key in _adopted and not any(key in plugin.descriptions for plugin in _plugins):
        return cast(D, _unpickle(_adopted[key]))
    owners = _select(lambda p: key in p.descriptions)
    claims = {p.descriptions[key]: p for p in [p for p in owners if p is not _BUILT_IN] or owners}
    if len(claims) > 1:
        rivals = " and ".join(map(str, claims.values()))
        raise ValueError(
            f"{cls.kind} {name!r} is claimed by {rivals}; remove one, or pass its description"
        )
    if not claims:
        # SciPy's abbreviations would crowd the list.
        known = (alias for alias, x in _listing(cls).items() if len(alias) > 5 or alias == x.name)
        raise ValueError(unknown(cls.kind, name, known) + _broken_note())
    return cast(D, next(iter(claims)))


def resolve(cls: type[D], value: object, parameter: str) -> D:
    """Return the description that a parameter names, or is."""
    if isinstance(value, str):
        return find(cls, value)
    if not isinstance(value, cls):
        raise TypeError(f"{parameter} must be a name or a {cls.__name__}, not {value!r}")
    return value


def built_in(name: str) -> Metric | None:
    """Return knnkit's own metric of this name, even if a plugin has taken the name over."""
    return cast(Metric | None, _BUILT_IN.descriptions.get((Metric.kind, name)))


def find_metric(metric: object) -> Metric:
    """Return the description that a name, a function or a description stands for."""
    if isinstance(metric, str):
        return find(Metric, metric)
    if isinstance(metric, Metric):
        return metric
    if not callable(metric):
        raise TypeError(f"metric must be a name, a Metric or a function, not {metric!r}")
    return Metric.from_callable(getattr(metric, "__name__", type(metric).__name__), metric)


def carried(used: object = None) -> dict[Key, bytes]:
    """Return what scripts have registered, for another process to `adopt`.

    `used` narrows that to the names which it holds, at any depth of lists, dicts and descriptions.
    """
    registered = [item for p in list(_plugins) if not p.package for item in p.descriptions.items()]
    wanted = None
    if used is not None and (registered or _adopted):
        wanted = _names_in(used, {name for _, name in (*_adopted, *dict(registered))})
    pickled = {key: data for key, data in _adopted.items() if wanted is None or key[1] in wanted}
    for key, description in registered:
        if wanted is None or key[1] in wanted:
            with contextlib.suppress(pickle.PicklingError):  # it may well not be needed there
                pickled[key] = pickle.dumps(description)
    return pickled


def _names_in(value: object, known: set[str]) -> set[str]:
    """Return the known names that a value holds, and those that their descriptions build on."""
    found: set[str] = set()
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str) and item in known - found:
            found.add(item)
            with contextlib.suppress(ValueError, pickle.UnpicklingError):  # it is no usable metric
                pending.append(find(Metric, item))
        elif isinstance(item, Description):
            pending += item.parts
        elif isinstance(item, Mapping):
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
    return found


def adopt(pickled: dict[Key, bytes]) -> None:
    """Let names that no plugin here claims resolve to another process's descriptions."""
    here = {key for plugin in list(_plugins) for key in plugin.descriptions}
    _adopted.update({key: pickled[key] for key in pickled.keys() - here})


def _listing(*kinds: type[D]) -> dict[str, D]:
    # A later entry replaces an earlier one.
    items = [item for plugin in loaded()[0] for item in plugin.descriptions.items()]
    items += [item for item in _BUILT_IN.descriptions.items() if item[0] in RESERVED]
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
    """Return every weighting by name.

    Examples
    --------
    >>> import knnkit
    >>> knnkit.plugins.weightings()["gaussian"]
    <Weighting 'gaussian'>
    """
    return _listing(Weighting)


def tie_policies(
    kind: type[DistanceTies | VoteTies] | None = None,
) -> dict[str, DistanceTies | VoteTies]:
    """Return every tie policy by name.

    Parameters
    ----------
    kind : DistanceTies or VoteTies, optional
        List one kind only. Otherwise a name that both kinds have gives the `VoteTies`.

    Examples
    --------
    >>> import knnkit
    >>> knnkit.plugins.tie_policies(knnkit.DistanceTies)["random"]
    <DistanceTies 'random'>
    """
    if kind not in (None, DistanceTies, VoteTies):
        raise TypeError(f"kind must be knnkit.DistanceTies or knnkit.VoteTies, not {kind!r}")
    return _listing(*([kind] if kind else [DistanceTies, VoteTies]))
