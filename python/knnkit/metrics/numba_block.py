"""Wraps a numba function of two rows in a block function."""

import functools
import pickle
from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
from numba import types

_DOUBLES = types.CPointer(types.float64)
_COUNT = types.int64
_BLOCK = _COUNT(
    types.voidptr,
    _COUNT,
    types.voidptr,
    _COUNT,
    _COUNT,
    _COUNT,
    _DOUBLES,
    _COUNT,
    _DOUBLES,
    _DOUBLES,
)


def compile_block(function: Any, params: Mapping[str, Any], dim: int, narrow: bool) -> Any:
    """Return a `cfunc` with the width and the parameters compiled in."""
    frozen = {k: np.array(v) if isinstance(v, list) else v for k, v in params.items()}
    return _compile(function, pickle.dumps(frozen), dim, narrow)


@functools.lru_cache(maxsize=32)
def _compile(function: Any, pickled_params: bytes, dim: int, narrow: bool) -> Any:
    params = pickle.loads(pickled_params)
    function = function if hasattr(function, "py_func") else numba.njit(function)
    return function
