"""A metric's parameters, as files and pickles hold them."""

from typing import Any

import numpy as np

from .._arrays import Array
from .._input import Labelled


def pack(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """Move a parameter's arrays to `arrays`. Containers are tagged, so that none is ambiguous."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[name] = value
        return {"array": name}
    if isinstance(value, np.ndarray | np.generic):
        return pack(value.tolist(), name, arrays)
    if isinstance(value, Labelled):
        return {"labelled": pack([value.values, value.axes], name, arrays)}
    if isinstance(value, dict):
        return {"dict": pack([[key, item] for key, item in value.items()], name, arrays)}
    if isinstance(value, list | tuple):
        items = [pack(item, f"{name}.{at}", arrays) for at, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    return value


def unpack(value: Any, arrays: dict[str, Array]) -> Any:
    """Undo `pack`."""
    if isinstance(value, list):
        return [unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, inner),) = value.items()
    if tag == "array":
        return np.array(arrays[inner], order="C")
    if tag == "labelled":
        return Labelled(*unpack(inner, arrays))
    return {"dict": dict, "tuple": tuple}[tag](unpack(inner, arrays))
