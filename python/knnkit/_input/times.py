"""Dates and durations as microseconds, with the same bits whatever unit or library held them."""

import datetime
import enum
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Floats

_MICROSECOND = datetime.timedelta(microseconds=1)
_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)

TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


class Time(enum.StrEnum):
    """What a column of times holds. One kind cannot be compared with another."""

    DATES = "dates"
    ZONED_DATES = "dates with a time zone"
    DURATIONS = "durations"


class Times(NamedTuple):
    """A column of microseconds, with NaN for missing values. Dates count from 1970."""

    values: Floats
    kind: Time


def of_array(array: Array, zoned: bool = False) -> Times:
    """Read datetime64 or timedelta64. With `zoned`, the dates are in UTC."""
    missing = np.isnat(array)
    whole = array.astype(f"{array.dtype.kind}8[us]")
    values = np.where(missing, np.nan, whole.astype(np.int64))
    if array.dtype.kind == "M":
        return Times(values, Time.ZONED_DATES if zoned else Time.DATES)
    return Times(values + (array - whole) / np.timedelta64(1, "us"), Time.DURATIONS)


def of_object(item: Any) -> tuple[float, Time]:
    """Read one of `TYPES`. A time of day is the duration since midnight."""
    if isinstance(item, np.generic):
        values, kind = of_array(np.array([item]))
        return values[0], kind
    if isinstance(item, datetime.time):
        item = datetime.datetime.combine(_EPOCH, item, None) - _EPOCH
    if isinstance(item, datetime.timedelta):
        whole, rest = divmod(item, _MICROSECOND)
        return whole + rest / _MICROSECOND, Time.DURATIONS
    if not isinstance(item, datetime.datetime):
        item = datetime.datetime.combine(item, datetime.time())
    if item.utcoffset() is None:
        return (item - _EPOCH) // _MICROSECOND, Time.DATES
    return (item - _UTC_EPOCH) // _MICROSECOND, Time.ZONED_DATES


def to_object(value: float, kind: Time) -> object:
    """Undo `of_object`."""
    if value != value:
        return None
    if kind is not Time.DURATIONS:
        return (_EPOCH if kind is Time.DATES else _UTC_EPOCH) + int(value) * _MICROSECOND
    if value.is_integer():
        return int(value) * _MICROSECOND
    return np.timedelta64(round(1000 * value), "ns")
