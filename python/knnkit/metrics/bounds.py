"""The points of a metric that has a lower bound."""

import dataclasses
from typing import TypeAlias

import numpy as np

from .._arrays import Array
from .._input import Rows
from .._knnkit import magnitude


@dataclasses.dataclass(frozen=True)
class BoundedPoints:
    """What a lower bound compares, with what its metric does. The core reads the fields by name."""

    points: Rows
    originals: "Points"
    unbounded: Array  # a column of bytes: 1 for each row whose point bounds nothing

    @classmethod
    def of(cls, points: Rows, originals: "Points") -> "BoundedPoints":
        """Pair them up. A point with NaN bounds nothing, and becomes zeros."""
        unbounded = np.zeros((points.shape[0], 1), np.uint8)
        if isinstance(points, np.ndarray) and len(points) and np.isnan(magnitude(points, 1)):
            unbounded[:] = np.isnan(points).any(axis=1, keepdims=True)
            points = np.ascontiguousarray(np.where(unbounded, 0, points))
        return cls(points, originals, unbounded)

    def __getitem__(self, rows: slice | Array) -> "BoundedPoints":
        return BoundedPoints(self.points[rows], self.originals[rows], self.unbounded[rows])


# What a routine compares.
Points: TypeAlias = Rows | BoundedPoints
