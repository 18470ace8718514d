"""What both kinds of tie policy have."""

import dataclasses
from collections.abc import Callable
from typing import Any

from .._description import Description


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Policy(Description):
    """A function of one tie or, if it is vectorized, of many."""

    fn: Callable[[Any], Any]
    _: dataclasses.KW_ONLY
    vectorized: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.fn):
            raise TypeError(f"{self.label} needs a function, not {self.fn!r}")
