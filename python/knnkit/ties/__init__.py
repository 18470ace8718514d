"""Tie policies: who takes the k-th place, and which class wins."""

from . import distance, vote
from .distance import DistanceTie, DistanceTieBatch, DistanceTies
from .vote import Voters, VoteTie, VoteTieBatch, VoteTies

TIE_POLICIES: list[DistanceTies | VoteTies] = [*distance.BUILT_IN, *vote.BUILT_IN]

__all__ = [
    "TIE_POLICIES",
    "DistanceTie",
    "DistanceTieBatch",
    "DistanceTies",
    "VoteTie",
    "VoteTieBatch",
    "VoteTies",
    "Voters",
]
