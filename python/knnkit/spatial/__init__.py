"""Stand-ins for `scipy.spatial`'s k-d trees and distance matrices."""

from .distance import cdist, pdist
from .kdtree import KDTree, cKDTree

__all__ = ["KDTree", "cKDTree", "cdist", "pdist"]
