"""Compiles a numba function of two rows into a block function.

The function becomes a kernel, with the width and the scalar parameters as constants. A kernel
compares a query with one row or, if `numba_lanes` can vectorise it, with a tile of rows. One block
function serves all kernels. It calls them by address, so every pair meets the same machine code,
and even under ``fastmath`` a distance cannot depend on its place in a block.
"""

import functools
import inspect
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic
from numba.np.numpy_support import carray

from .._messages import blame
from .numba_lanes import LANES, calls_out, vectorise

# Rows wider than this would unroll into too much code.
_WIDEST_TILE = 256
# The author's options that still apply. `parallel` does not: the search already has every core.
_KEPT_OPTIONS = ("fastmath", "error_model", "boundscheck")
# What is only called from compiled code needs no wrappers, and compiles sooner without.
_internal: Any = functools.partial(numba.njit, no_cpython_wrapper=True, no_cfunc_wrapper=True)

_POINTER, _DOUBLES, _COUNT = types.voidptr, types.CPointer(types.float64), types.int64
_PAIR = types.float64(_POINTER, _POINTER, _POINTER, types.float64)
_KERNEL = types.int32(*_PAIR.args, _DOUBLES)  # returns 0, unless the function raised
_BLOCK = _COUNT(
    _POINTER, _COUNT, _POINTER, _COUNT, _COUNT, _COUNT, _POINTER, _COUNT, _DOUBLES, _DOUBLES
)
# The block's parameters start with the address and the lanes of two kernels: float32, float64.
_HEADER = 4

# The name, type and shape of each parameter that is an array.
_Fields = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]

_PAIR_SOURCE = """
def pair(query, row, arrays, cutoff):
    arrays = carray(arrays, 1, record)[0]
    return function(carray(query, dim, dtype){copy}, {row}{copy}, {arguments})
"""


class NumbaBlock:
    """A function with its parameters, ready for `Routine.compiled`, which must keep it alive."""

    def __init__(
        self, label: str, function: Any, params: Mapping[str, Any], dim: int, narrow: bool
    ) -> None:
        self._label, self._function = label, function
        self._params = {name: _as_argument(value) for name, value in params.items()}
        arrays = {k: v for k, v in self._params.items() if isinstance(v, np.ndarray)}
        constants = {k: v for k, v in self._params.items() if k not in arrays}
        fields = tuple((name, array.dtype, array.shape) for name, array in arrays.items())

        declared = _declared_results(function)
        self.narrow = narrow and (not declared or types.float32 in declared)
        self._kernels = [
            _compile(function, dtype, dim, fields, **constants)
            for dtype in (types.float32 if self.narrow else types.float64, types.float64)
        ]
        header = np.array([kernel[:2] for kernel in self._kernels], np.int64)
        values = np.array([(*arrays.values(), 0)], _record(fields))
        self.params = np.frombuffer(header.tobytes() + values.tobytes()).copy()
        self.address: int = _block().address

    def explain(self, queries: Any, rows: Any, narrow: bool) -> None:
        """Raise what the function raised on this block, which cannot cross a native call."""
        function = _recompiled(numba.njit, self._function)
        dtype = np.float32 if narrow else np.float64
        cutoff = {"cutoff": np.inf} if "cutoff" in _parameters(self._function) else {}
        with blame(self._label):
            for query, row in itertools.product(queries, rows):
                float(function(query.astype(dtype), row.astype(dtype), **self._params, **cutoff))


def _as_argument(value: Any) -> Any:
    if not isinstance(value, list | np.ndarray):
        return value
    array = np.asarray(value)
    return array.astype(array.dtype.newbyteorder("="))[()]


def _record(fields: _Fields) -> np.dtype[Any]:
    """Lay the arrays out in whole doubles. Numba's records cannot hold arrays of booleans."""
    stored = [(name, np.uint8 if kind == np.bool_ else kind, shape) for name, kind, shape in fields]
    return np.dtype([*stored, ("(end)", np.float64)], align=True)


def _parameters(function: Any) -> list[str]:
    return list(inspect.signature(getattr(function, "py_func", function)).parameters)[2:]


def _declared_results(function: Any) -> dict[Any, Any]:
    """Return the result's type for each type of value, if the function has explicit signatures."""
    signatures = [] if getattr(function, "_can_compile", True) else function.nopython_signatures
    return {getattr(s.args[0], "dtype", None): s.return_type for s in signatures}


def _recompiled(jit: Any, function: Any, *signature: Any) -> Any:
    """Return a dispatcher of our own, which leaves the author's as it is."""
    given = getattr(function, "targetoptions", {})
    options = {name: given[name] for name in _KEPT_OPTIONS if name in given}
    decorate = jit(*signature, locals=getattr(function, "locals", {}), forceinline=True, **options)
    return decorate(getattr(function, "py_func", function))


class _Kernel(NamedTuple):
    address: int
    lanes: int
    owner: object


@functools.lru_cache(maxsize=64, typed=True)
def _compile(function: Any, dtype: Any, dim: int, fields: _Fields, /, **constants: Any) -> _Kernel:
    make_pair = functools.partial(_pair, function, dtype, dim, fields, constants)
    try:
        pair = make_pair()
    except Exception:  # it may write to its arguments, or pass them to something that could
        pair = make_pair(copies=True)
    if dim <= _WIDEST_TILE and not calls_out(pair):
        try:
            tiled = make_pair(tiled=True)
        except Exception:  # it needs contiguous rows
            tiled = None
        sizes = dim, dtype.bitwidth // 8, _record(fields).itemsize
        if tiled and (found := vectorise(tiled, *sizes)):
            return _Kernel(found[0], LANES, found[1])

    def kernel(query: Any, row: Any, arrays: Any, cutoff: Any, out: Any) -> int:
        try:
            out[0] = pair(query, row, arrays, cutoff)
        except Exception:
            return 1
        return 0

    compiled: Any = numba.cfunc(_KERNEL)(kernel)
    return _Kernel(compiled.address, 1, compiled)


def _pair(
    function: Any,
    dtype: Any,
    dim: int,
    fields: _Fields,
    constants: Mapping[str, Any],
    *,
    tiled: bool = False,
    copies: bool = False,
) -> Any:
    """Compile a call of the function on pointers. Numba has no ``**params``, hence the source."""
    copy = ".copy()" if copies else ""
    row: Any = types.Array(dtype, 1, "C", readonly=not copies)
    argument_types, arguments = [row, row.copy(layout="A") if tiled else row], []
    for name in _parameters(function):
        if name == "cutoff":
            kind, value = numba.typeof(np.inf), "cutoff"
        elif name in constants:
            kind, value = numba.typeof(constants[name]), f"constant_{name}"
        else:
            item, shape = next(field[1:] for field in fields if field[0] == name)
            kind = row.copy(dtype=numba.from_dtype(item), ndim=len(shape))
            value = f"arrays[{name!r}]{'.view(flag)' * (item == np.bool_)}{copy}"
        argument_types.append(kind)
        arguments.append(value)
    result = _declared_results(function).get(dtype, types.float64)
    namespace = {
        "function": _recompiled(_internal, function, result(*argument_types)),
        "carray": carray,
        "dtype": np.dtype(dtype.name),
        "dim": dim,
        "record": _record(fields),
        "flag": np.bool_,
        **{f"constant_{name}": value for name, value in constants.items()},
    }
    view = f"carray(row, (dim, {LANES}), dtype)[:, 0]" if tiled else "carray(row, dim, dtype)"
    exec(_PAIR_SOURCE.format(row=view, copy=copy, arguments=", ".join(arguments)), namespace)
    return _internal(_PAIR)(namespace["pair"])


@intrinsic
def _call(
    typing: Any, kernel: Any, query: Any, row: Any, arrays: Any, cutoff: Any, out: Any
) -> Any:
    """Call the kernel at an address. The pointers are addresses too."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kinds = [context.get_value_type(kind) for kind in _KERNEL.args]
        target = builder.inttoptr(args[0], ir.FunctionType(ir.IntType(32), kinds).as_pointer())
        pairs = zip(args[1:], kinds, strict=True)
        return builder.call(
            target, [x if x.type == k else builder.inttoptr(x, k) for x, k in pairs]
        )

    return types.int32(*[types.intp] * 4, types.float64, types.intp), generate


@_internal  # type: ignore[untyped-decorator]
def _scan(
    kernel: int, lanes: int, arrays: int, queries: Any, rows: Any, cutoffs: Any, out: Any
) -> Any:
    count, dim = rows.shape
    tile = np.empty((dim if lanes > 1 else 0, lanes), rows.dtype)
    distances = np.empty(lanes)
    for first in range(0, count, lanes):
        for lane in range(lanes):
            row = min(first + lane, count - 1)  # spare lanes need a row that is known to be valid
            for column in range(len(tile)):
                tile[column, lane] = rows[row, column]
        for query in range(len(queries)):
            a = queries.ctypes.data + query * queries.strides[0]
            b = tile.ctypes.data if lanes > 1 else rows.ctypes.data + first * rows.strides[0]
            if _call(kernel, a, b, arrays, cutoffs[query], distances.ctypes.data):  # type: ignore[call-arg]
                return 0
            for lane in range(min(lanes, count - first)):
                out[query * count + first + lane] = distances[lane]
    return len(queries) * count


@functools.cache
def _block() -> Any:
    def block(
        queries: Any,
        n_queries: int,
        rows: Any,
        n_rows: int,
        dim: int,
        itemsize: int,
        params: Any,
        n_params: int,
        cutoffs: Any,
        out: Any,
    ) -> Any:
        header = carray(params, _HEADER, np.int64)
        arrays = header.ctypes.data + header.nbytes
        if itemsize == 4:
            Q = carray(queries, (n_queries, dim), np.float32)
            X = carray(rows, (n_rows, dim), np.float32)
            return _scan(header[0], header[1], arrays, Q, X, cutoffs, out)
        wide_Q = carray(queries, (n_queries, dim), np.float64)
        wide_X = carray(rows, (n_rows, dim), np.float64)
        return _scan(header[2], header[3], arrays, wide_Q, wide_X, cutoffs, out)

    return numba.cfunc(_BLOCK)(block)
