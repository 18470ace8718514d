"""Pure functions from neighbours to predictions, on many queries at once."""

from .ballots import Ballots, settle, weigh
from .classes import CLASSES_PER_VOTE, NO_DECISION, Codes, Output, Tally, elect, share_out, tally
from .values import AGGREGATES, Statistic, spread

__all__ = [
    "AGGREGATES",
    "CLASSES_PER_VOTE",
    "NO_DECISION",
    "Ballots",
    "Codes",
    "Output",
    "Statistic",
    "Tally",
    "elect",
    "settle",
    "share_out",
    "spread",
    "tally",
    "weigh",
]
