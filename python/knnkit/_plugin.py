"""One plugin: its hooks are called, and what they return is checked."""

import dataclasses
import types
from collections.abc import Iterable

import pluggy

from . import hookspecs
from ._description import Description
from ._messages import blame, unknown
from .metrics import Metric
from .ties import DistanceTies, VoteTies
from .weightings import Weighting

_HOOKS: dict[str, tuple[type[Description], ...]] = {
    "knnkit_metrics": (Metric,),
    "knnkit_weightings": (Weighting,),
    "knnkit_tie_policies": (DistanceTies, VoteTies),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Plugin:
    """What one plugin's hooks returned."""

    name: str
    source: object
    package: str | None  # its name and version, or None for one that a script registered
    descriptions: dict[tuple[str, str], Description]  # by kind and name

    @classmethod
    def load(cls, source: object, name: str | None, package: str | None) -> "Plugin":
        """Call the hooks. Each plugin gets its own manager, so that a faulty one harms no other."""
        name = name or getattr(source, "__name__", None) or type(source).__qualname__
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
        for hook in _HOOKS.keys() - hooks:
            if callable(getattr(source, hook, None)):
                raise ValueError(f"{label}: {hook} is not a hook until it has @knnkit.hookimpl")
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

    def is_from(self, package: str) -> bool:
        """Tell whether it came with any version of a package."""
        return self.package is not None and self.package.split()[0] == package.split()[0]

    def is_redefined_by(self, other: "Plugin") -> bool:
        """Tell whether `other` is this one again, as when a notebook's cell is run twice."""
        if self.source is other.source:
            return True
        old, new = _definition(self.source), _definition(other.source)
        same_name = self.name == other.name and "<locals>" not in self.name
        return self.package is None and same_name and old is not new


def _definition(source: object) -> object:
    return source if isinstance(source, type | types.ModuleType) else type(source)
