"""Descriptions of metrics, and the built-in ones."""

from .choice import Choice
from .description import Metric
from .fitted import FittedMetric, learn
from .product import matmul

__all__ = ["Choice", "FittedMetric", "Metric", "learn", "matmul"]
