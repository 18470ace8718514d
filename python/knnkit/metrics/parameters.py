"""A metric's parameters: as an index keeps them, and as files and pickles hold them."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import Array
from .._input import Labelled

JSON_SCALARS = (type(None), bool, int, float, str)
# Their bytes mean something else on another platform.
_LONG_DOUBLES = (np.longdouble, np.clongdouble)


def frozen_copy(value: object) -> Any:
    """Return a parameter that neither the caller nor a plugin can change afterwards."""
    return _rebuilt(value, _frozen)


def for_plugin(value: object) -> Any:
    """Return a `frozen_copy` with the same read-only arrays, in new lists and dicts."""
    return _rebuilt(value, lambda item: item)


def _frozen(value: object) -> Any:
    if not hasattr(value, "__array__") or isinstance(value, np.generic | type):
        return value
    array = np.array(value, order="C")
    array.flags.writeable = False
    return array


def _rebuilt(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Return new containers of the same types, with everything else converted."""
    if isinstance(value, dict):
        mapping = value.copy()
        for key, item in value.items():
            mapping[key] = _rebuilt(item, convert)
        return mapping
    if type(value) in (list, tuple):
        return type(value)(_rebuilt(item, convert) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_rebuilt(item, convert) for item in value)
    return convert(value)


@dataclasses.dataclass(frozen=True, repr=False)
class Opaque:
    """A value that a pickle can hold and JSON cannot. Pickles refer to this class by name."""

    value: object

    def __repr__(self) -> str:
        return repr(self.value)


def pack(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """Move a parameter's arrays to `arrays`, and tag what else JSON would change."""
    kind = type(value)
    if kind in JSON_SCALARS:
        return value
    if kind in (dict, collections.OrderedDict):
        return {"dict": pack([[key, item] for key, item in value.items()], name, arrays)}
    if kind in (list, tuple):
        items = [pack(item, f"{name}.{at}", arrays) for at, item in enumerate(value)]
        return items if kind is list else {"tuple": items}
    if kind is Labelled:
        return {"labelled": pack([value.values, value.axes], name, arrays)}
    is_numpy = kind is np.ndarray or isinstance(value, np.generic)
    if not is_numpy or value.dtype.kind == "V" or value.dtype.type in _LONG_DOUBLES:
        return Opaque(value)
    if kind is not np.ndarray:
        return {"scalar": pack(np.array([value]), name, arrays)}
    if value.dtype.kind in "biuf":
        arrays[name] = value
        return {"array": name}
    if value.dtype.kind == "O":
        return {"objects": pack([list(value.shape), list(value.flat)], name, arrays)}
    if value.dtype.hasobject:  # NumPy's strings of any length
        return {"strings": pack(value.astype(object), name, arrays)}
    raw = np.frombuffer(value.tobytes(), np.uint8)
    return {"bytes": pack([list(value.shape), value.dtype.str, raw], name, arrays)}


def unpack(value: object, arrays: dict[str, Array]) -> Any:
    """Undo `pack`."""
    if isinstance(value, Opaque):
        return value.value
    if isinstance(value, list):
        return [unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, inner),) = value.items()
    if tag == "array":
        return np.array(arrays[inner], order="C")
    return _UNPACKERS[tag](unpack(inner, arrays))


_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "tuple": tuple,
    "labelled": lambda parts: Labelled(*parts),
    "scalar": lambda array: array[0],
    "objects": lambda parts: np.fromiter(parts[1], object).reshape(parts[0]),
    "strings": lambda objects: objects.astype(np.dtypes.StringDType()),
    "bytes": lambda parts: np.frombuffer(parts[2], parts[1]).reshape(parts[0]),
}
