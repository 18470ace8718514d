"""Pictures of a model: its error against k, its decision regions, and one query's neighbours."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("knnkit.plot needs matplotlib: pip install matplotlib") from error

from .curve import k_curve
from .query import neighborhood
from .regions import decision_regions

__all__ = ["decision_regions", "k_curve", "neighborhood"]
