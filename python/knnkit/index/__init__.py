"""Search: the index, its results, the choice of algorithm, and its files."""

from .index import Index
from .pairwise import pairwise_distances
from .precomputed import Precomputed
from .results import Neighbors, RaggedNeighbors

__all__ = ["Index", "Neighbors", "Precomputed", "RaggedNeighbors", "pairwise_distances"]
