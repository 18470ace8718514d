"""Finding what in a data set defeats nearest neighbours."""

from .checks import diagnose
from .report import Diagnosis, Finding

__all__ = ["Diagnosis", "Finding", "diagnose"]
