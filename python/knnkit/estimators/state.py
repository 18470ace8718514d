"""Pickles that later releases, and other processes, can read."""

from typing import Any

from .. import plugins

VERSION = 1


class Versioned:
    """Pickles its attributes, which must be plain values, arrays and public classes."""

    def __getstate__(self) -> dict[str, Any]:
        # A parameter, or a grid that sets one, may name what only this process has registered.
        return {"version": VERSION, "attributes": vars(self).copy(), "plugins": plugins.carried()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > VERSION:
            raise ValueError(
                f"this {type(self).__name__} was pickled in format {state['version']}, and this "
                f"knnkit reads up to {VERSION}; upgrade knnkit"
            )
        plugins.adopt(state["plugins"])
        vars(self).update(state["attributes"])
