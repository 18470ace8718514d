"""Weighting schemes."""

import dataclasses
from typing import ClassVar

from ._description import Description


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weighting(Description):
    """How much each neighbour counts."""

    kind: ClassVar[str] = "weighting"


WEIGHTINGS: list[Weighting] = []
