"""Search: the API of the core's index, with its argument checks, results and files."""

from .._knnkit import UnsuitableAlgorithm
from .index import Index, fitted
from .pairwise import pairwise_distances
from .precomputed import Precomputed
from .results import Neighbors, RaggedNeighbors, Step
from .settings import APPROXIMATE, EXACT
from .view import View

__all__ = [
    "APPROXIMATE",
    "EXACT",
    "Index",
    "Neighbors",
    "Precomputed",
    "RaggedNeighbors",
    "Step",
    "UnsuitableAlgorithm",
    "View",
    "fitted",
    "pairwise_distances",
]
