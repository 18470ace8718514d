"""Descriptions of metrics, and the built-in ones."""

from .description import Metric
from .fitted import Choice, FittedMetric
from .product import matmul

__all__ = ["Choice", "FittedMetric", "Metric", "matmul"]
