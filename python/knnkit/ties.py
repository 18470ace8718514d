"""Tie policies."""

import dataclasses
from typing import ClassVar

from ._description import Description


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DistanceTies(Description):
    """Who takes the k-th place."""

    kind: ClassVar[str] = "distance tie policy"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class VoteTies(Description):
    """Which class wins."""

    kind: ClassVar[str] = "vote tie policy"


TIE_POLICIES: list[DistanceTies | VoteTies] = []
