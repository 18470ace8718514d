"""Distances between places on a sphere."""

import math
import numbers
import re

import numpy as np

from .._input import Rows, dense
from .description import Metric, Refusal

# The Earth's mean radius in kilometres.
_EARTH = 6371.0088
# The words in a name such as "pickup_lat" or "decimalLongitude".
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LATITUDE = re.compile(r"\blats?\b|latitud")
_LONGITUDE = re.compile(r"\b(?:lons?|lngs?|longs?)\b|longitud")


def _latitude_first(names: tuple[str, ...]) -> tuple[int, int] | None:
    """Return the positions of latitude and longitude, if either name says which it is."""
    if len(names) != 2:
        return None
    words = [" ".join(_WORDS.findall(name)).lower() for name in names]
    # 1 for latitude, -1 for longitude, and 0 for a name that has both words or neither.
    first, second = (bool(_LATITUDE.search(w)) - bool(_LONGITUDE.search(w)) for w in words)
    if first == second != 0:
        raise ValueError(
            f"the columns {list(names)} are both {'latitudes' if first > 0 else 'longitudes'}; "
            "select one latitude and one longitude"
        )
    return None if first == second else (0, 1) if first > second else (1, 0)


def _off_the_globe(rows: Rows, right_angle: float, unit: str, remedy: str) -> Refusal:
    expected = f"expected (latitude, longitude) in {unit}"
    if rows.shape[1] != 2:
        return 0, f"it has {rows.shape[1]} columns; {expected}"
    angles = np.asarray(dense(rows))
    # A pole may lie a little further out once it is rounded to float32.
    wrong = (abs(angles[:, 0]) > right_angle + 1e-6) | (abs(angles[:, 1]) > 8 * right_angle)
    if not wrong.any():
        return None
    row = int(wrong.argmax())
    return row, f"it is {angles[row].tolist()}; {expected}, {remedy}"


def _check_radians(rows: Rows) -> Refusal:
    remedy = "with latitude within pi/2. Put latitude first, and use 'great_circle' for degrees"
    return _off_the_globe(rows, math.pi / 2, "radians", remedy)


def _check_degrees(rows: Rows) -> Refusal:
    remedy = "with latitude within 90. Put latitude first, or pass a frame that names its columns"
    return _off_the_globe(rows, 90.0, "degrees", remedy)


def _sphere(radius: float = _EARTH) -> dict[str, float]:
    if (
        isinstance(radius, bool)
        or not isinstance(radius, numbers.Real)
        or not 0 < radius < math.inf
    ):
        raise ValueError(f"radius must be a number above 0, not {radius!r}")
    return {"radius": float(radius), "degrees": True}


HAVERSINE = Metric.from_kernel(
    "haversine", "haversine", triangle=True, check=_check_radians, column_order=_latitude_first
)
GREAT_CIRCLE = Metric.from_kernel(
    "great_circle",
    "haversine",
    _sphere,
    triangle=True,
    check=_check_degrees,
    column_order=_latitude_first,
)
