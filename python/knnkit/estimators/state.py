"""Pickles that later releases, and other processes, can read."""

import dataclasses
import weakref
from typing import Any, Self

from sklearn.base import BaseEstimator

from .. import plugins
from ..ties import DistanceTies
from .neighborhood import Neighborhood

VERSION = 2

# Estimators that `clone` made. A grid search sends them to its workers, and only there gives them
# parameters from its grid. So an unfitted clone's pickle carries every registered plugin.
_CLONES: weakref.WeakSet["Versioned"] = weakref.WeakSet()


class Versioned(BaseEstimator):
    """Pickles its attributes, which must be plain values, arrays and public classes."""

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        _CLONES.add(clone)
        return clone

    def __getstate__(self) -> dict[str, Any]:
        attributes = vars(self).copy()
        if "_neighborhood" in attributes:
            attributes["_neighborhood"] = attributes["_neighborhood"].state()
            del attributes["index_"]
        return {"version": VERSION, "attributes": attributes, "plugins": self._plugins_to_carry()}

    def _plugins_to_carry(self) -> dict[tuple[str, str], bytes]:
        """Return the plugins of this script that another process may need to know by name."""
        if self in _CLONES and not any(name.endswith("_") for name in vars(self)):
            return plugins.carried()
        # A search's own estimator, and the best one, carry theirs.
        return plugins.carried({key: item for key, item in vars(self).items() if key[0] != "_"})

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(self, state)
        plugins.adopt(state["plugins"])
        attributes = dict(state["attributes"])
        if state["version"] == 1 and "index_" in attributes:
            attributes["_neighborhood"] = _neighborhood_of_format_1(attributes)
        if "_neighborhood" in attributes:
            attributes["_neighborhood"] = Neighborhood.from_state(attributes["_neighborhood"])
            attributes["index_"] = attributes["_neighborhood"].index
        self.__dict__.update(attributes)


def check_version(subject: object, state: dict[str, Any]) -> None:
    """Refuse the state of a later release."""
    if state["version"] > VERSION:
        raise ValueError(
            f"this {type(subject).__name__} was pickled in format {state['version']}, and this "
            f"knnkit reads up to {VERSION}; upgrade knnkit"
        )


def _neighborhood_of_format_1(attributes: dict[str, Any]) -> dict[str, Any]:
    """Move out the attributes that format 1 kept on the estimator itself."""
    kept, key = attributes.pop("_plugins"), (DistanceTies.kind, "random")
    if key in kept:  # a copy has no shortlist, so it draws from all the tied rows, as it did then
        kept[key] = dataclasses.replace(kept[key])
    return {
        "index": attributes["index_"],
        "dim": attributes["n_features_in_"],
        "names": attributes.pop("_names"),
        "accepts": attributes.pop("_takes"),
        "seed": attributes.pop("_seed"),
        "can_be_negative": attributes.pop("_negative"),
        "scale": attributes["scale"],
        "center": attributes["center_"],
        "spread": attributes["scale_"],
        "plugins": kept,
    }
