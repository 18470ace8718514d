"""Names for kinds of array, and a hash of integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Seeds = NDArray[np.uint64]


def read_only(value: Any) -> Any:
    """Return a value for a plugin: arrays as read-only views, in copies of any list or dict."""
    if isinstance(value, np.ndarray):
        view = value.view()
        view.flags.writeable = False
        return view
    if type(value) is dict:
        return {key: read_only(item) for key, item in value.items()}
    return type(value)(map(read_only, value)) if type(value) in (list, tuple) else value


def dtype_named(name: str) -> np.dtype[Any]:
    """Return NumPy's type of this name, or bfloat16, whose library loads only when it is needed."""
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """Tell whether a type is ml_dtypes' bfloat16."""
    return dtype.type.__name__ == "bfloat16"


def scramble(values: Array) -> Seeds:
    """Hash an array of integers, by the finaliser of SplitMix64. It is the same on any machine."""
    bits: Seeds = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
