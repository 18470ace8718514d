"""Compiles a numba function of two rows into a block function.

The function becomes a kernel, with the width and the scalar parameters as constants. A kernel
compares a query with one row or, if `numba_lanes` can vectorise it, with a tile of rows. One block
function serves all kernels. It calls them by address, so every pair meets the same machine code,
and even under ``fastmath`` a distance cannot depend on its place in a block.
"""

import contextlib
import ctypes
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype, carray

from .._arrays import Array
from .._cached import cached_property
from .._input import Sequences
from .._messages import blame
from . import numba_lanes
from .numba_lanes import LANES

# Rows wider than this would unroll into too much code.
_WIDEST_TILE = 256
# The author's options that still apply. `parallel` does not: the search already has every core.
_KEPT_OPTIONS = ("fastmath", "error_model", "boundscheck")
# What is only called from compiled code needs no wrappers, and compiles sooner without.
_internal: Any = functools.partial(numba.njit, no_cpython_wrapper=True, no_cfunc_wrapper=True)

_POINTER, _DOUBLES, _COUNT = types.voidptr, types.CPointer(types.float64), types.int64
_PAIR = types.float64(_POINTER, _POINTER, _POINTER, types.float64)
_KERNEL = types.int32(*_PAIR.args, _DOUBLES)  # returns 0, unless the function raised
_C_KERNEL = ctypes.CFUNCTYPE(
    ctypes.c_int32, *[ctypes.c_void_p] * 3, ctypes.c_double, ctypes.c_void_p
)
_BLOCK = _COUNT(
    _POINTER, _COUNT, _POINTER, _COUNT, _COUNT, _COUNT, _POINTER, _COUNT, _DOUBLES, _DOUBLES
)
_OFFSETS = types.CPointer(_COUNT)
_SEQUENCE_BLOCK = _COUNT(
    *(_DOUBLES, _OFFSETS, _COUNT) * 2, _COUNT, _POINTER, _COUNT, _DOUBLES, _DOUBLES
)
# The block's parameters start with the address and the lanes of two kernels: float32, float64.
_HEADER = 4

# Worse than any of numba's ranks of conversion.
_NO_CONVERSION = 99

# The name, type and shape of each parameter that is an array.
_Fields = tuple[tuple[str, np.dtype[Any], tuple[int, ...]], ...]

_PAIR_SOURCE = """
def pair(query, row, arrays, cutoff):
    arrays = carray(arrays, 1, record)[0]
    return function({query}{copy}, {row}{copy}, {arguments})
"""
# A kernel gets a sequence as the number of its values, followed by the values.
_SEQUENCE = "carray({0}, 1 + int(carray({0}, 1, dtype)[0]), dtype)[1:]"


class RowForm(NamedTuple):
    """The rows that a function gets."""

    dim: int
    sequence_axes: int | None = None  # 1 or 2 for sequences, whose channels `dim` counts
    check_bounds: bool = False

    def source(self, pointer: str) -> str:
        """Return the code that makes a row of a pointer."""
        if self.sequence_axes is None:
            return f"carray({pointer}, dim, dtype)"
        return _SEQUENCE.format(pointer) + (".reshape(-1, dim)" if self.sequence_axes == 2 else "")


class NumbaBlock:
    """A function with its parameters, ready for `Routine.compiled`, which must keep it alive."""

    def __init__(
        self, label: str, function: Any, params: Mapping[str, Any], form: RowForm, narrow: bool
    ) -> None:
        self._label, self._form, self.abi = label, form, 2 if form.sequence_axes else 1
        self._params = {name: _as_argument(value) for name, value in params.items()}
        arrays = {k: v for k, v in self._params.items() if isinstance(v, np.ndarray)}
        constants = _Constants({k: v for k, v in self._params.items() if k not in arrays})
        fields = tuple((name, array.dtype, array.shape) for name, array in arrays.items())
        values = np.array([(*arrays.values(), 0)], _record(fields))

        declared = {getattr(s.args[0], "dtype", None) for s in _signatures(function)}
        self.narrow = narrow and self.abi == 1 and (not declared or types.float32 in declared)
        self._compilations = [
            _compilation(function, dtype, form, fields, constants)
            for dtype in (types.float32 if self.narrow else types.float64, types.float64)
        ]
        self._kernels = [self._fastest(compilation, values) for compilation in self._compilations]
        header = np.array([kernel[:2] for kernel in self._kernels], np.int64)
        self.params = np.frombuffer(header.tobytes() + values.tobytes()).copy()
        self.address: int = (_block if self.abi == 1 else _sequence_block)().address

    def _fastest(self, compilation: "_Compilation", arrays: Array) -> "_Kernel":
        """Return the kernel over tiles if there is one, and it agrees with the plain function."""
        tiled = compilation.tiled
        plain = functools.partial(compilation.call, self._params)
        if tiled and _agrees(tiled, plain, arrays, self._form.dim, compilation.dtype.name):
            return tiled
        return compilation.scalar

    def explain(self, queries: Any, rows: Any, narrow: bool) -> None:
        """Raise what the function raised on this block, which cannot cross a native call."""
        compilation = self._compilations[0 if narrow else 1]
        dtype = compilation.dtype.name
        if self.abi == 2:
            has_axis = self._form.sequence_axes == 2
            queries, rows = (
                Sequences(x[0], x[1], self._form.dim).arrays(has_axis) for x in (queries, rows)
            )
        with blame(self._label):
            for query, row in itertools.product(queries, rows):
                compilation.call(self._params, query.astype(dtype), row.astype(dtype), np.inf)


def _agrees(
    kernel: "_Kernel", plain: Callable[..., float], arrays: Array, dim: int, dtype: str
) -> bool:
    """Try a kernel over tiles on random rows: fractions, small integers and signed numbers.

    Such a function has no loops that the data could keep going, and `plain` checks its indices, so
    rows outside its domain do no harm. They are left out.
    """
    rng, shape = np.random.default_rng(0), (LANES + 1, dim)
    tried = False
    for sample in (rng.random(shape), rng.integers(0, 3, shape), rng.standard_normal(shape)):
        query, *rows = sample.astype(dtype)
        rows = [row for row in rows if not np.isnan(_or_nan(plain, query, row, np.inf))]
        if not rows:
            continue
        lanes = np.resize(rows, (LANES, dim))
        tile, found, cutoff = lanes.T.copy(), np.empty(LANES), np.inf
        for _ in range(2):  # without a cutoff, and with one that some rows exceed
            expected = [_or_nan(plain, query, row, cutoff) for row in lanes]
            pointers = [array.ctypes.data for array in (query, tile, arrays)]
            failed = _C_KERNEL(kernel.address)(*pointers, cutoff, found.ctypes.data)
            if failed or not np.allclose(found, expected, 1000 * np.finfo(dtype).eps, 0):
                return False
            cutoff = sum(expected) / LANES
        tried = True
    return tried


def _or_nan(function: Callable[..., float], *args: object) -> float:
    try:
        return function(*args)
    except Exception:
        return np.nan


def _as_argument(value: object) -> object:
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


def _signatures(function: Any) -> list[Any]:
    """Return the function's explicit signatures, if it has any."""
    return [] if getattr(function, "_can_compile", True) else function.nopython_signatures


class _Kernel(NamedTuple):
    address: int
    lanes: int
    owner: object


class _Constants:
    """Parameters that are compiled in. 2 equals 2.0 in Python, but is not the same constant."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values, self._key = values, self._identity(tuple(values.items()))

    @classmethod
    def _identity(cls, value: object) -> tuple[object, ...]:
        if isinstance(value, tuple):
            return type(value), *map(cls._identity, value)
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        return type(value), repr(value), value

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constants) and self._key == other._key


@dataclasses.dataclass
class _Compilation:
    """A function for one type and width of rows, in each form that turns out to be needed."""

    function: Any
    dtype: Any
    form: RowForm
    fields: _Fields
    constants: _Constants

    @cached_property
    def _signature(self) -> tuple[Any, dict[str, Any]]:
        """The types of the result and the parameters: as declared, or else as given."""
        given = {name: numba.typeof(value) for name, value in self.constants.values.items()}
        for name, item, shape in self.fields:
            given[name] = types.Array(numba.from_dtype(item), len(shape), "C")
        names = _parameters(self.function)
        given = {name: types.float64 if name == "cutoff" else given[name] for name in names}

        def is_for_other_rows(signature: Any) -> bool:
            return bool(getattr(signature.args[0], "dtype", None) != self.dtype)

        def conversion_rank(signature: Any) -> tuple[bool, list[int]]:
            """Rank a signature as numba does, by its worst conversions."""
            pairs = zip(given.values(), signature.args[2:], strict=True)
            conversions = (self.function.typingctx.can_convert(*pair) for pair in pairs)
            ranks = sorted(
                (conversion or _NO_CONVERSION for conversion in conversions), reverse=True
            )
            return is_for_other_rows(signature), ranks

        declared = min(_signatures(self.function), key=conversion_rank, default=None)
        if declared is None:
            return types.float64, given
        for name, kind in zip(names, declared.args[2:], strict=True):
            if isinstance(kind, types.Array) and isinstance(given[name], types.Array):
                given[name] = given[name].copy(dtype=kind.dtype)
            elif name != "cutoff" and not isinstance(kind, types.Omitted):
                given[name] = kind
        return types.float64 if is_for_other_rows(declared) else declared.return_type, given

    def _jitted(self, jit: Any, rows: list[Any], readonly: bool, **options: Any) -> Any:
        """Compile the function into a new dispatcher, and leave the author's as it is."""
        result, params = self._signature
        kinds = [
            kind.copy(readonly=readonly) if isinstance(kind, types.Array) else kind
            for kind in (*rows, *params.values())
        ]
        given = getattr(self.function, "targetoptions", {})
        options = {name: given[name] for name in _KEPT_OPTIONS if name in given} | options
        decorate = jit(result(*kinds), locals=getattr(self.function, "locals", {}), **options)
        return decorate(getattr(self.function, "py_func", self.function))

    @cached_property
    def _plain(self) -> Any:
        row = types.Array(self.dtype, self.form.sequence_axes or 1, "C")
        return self._jitted(numba.njit, [row, row], False, fastmath=False, boundscheck=True)

    def call(self, params: Mapping[str, Any], query: Array, row: Array, cutoff: float) -> float:
        """Call the function as numba compiles it by itself, with its indices checked."""
        values = [{**params, "cutoff": cutoff}[name] for name in self._signature[1]]
        for at, kind in enumerate(self._signature[1].values()):
            if isinstance(kind, types.Array):
                values[at] = values[at].astype(as_dtype(kind.dtype), "C")
        return float(self._plain(query.copy(), row.copy(), *values))

    @cached_property
    def _untiled(self) -> Any:
        try:
            return self._pair()
        except Exception:  # it may write to its arguments, or pass them to something that could
            return self._pair(copies=True)

    @cached_property
    def scalar(self) -> _Kernel:
        """The kernel for one row."""
        pair = self._untiled

        def kernel(query: Any, row: Any, arrays: Any, cutoff: Any, out: Any) -> int:
            try:
                out[0] = pair(query, row, arrays, cutoff)
            except Exception:
                return 1
            return 0

        compiled: Any = numba.cfunc(_KERNEL)(kernel)
        return _Kernel(compiled.address, 1, compiled)

    @cached_property
    def tiled(self) -> _Kernel | None:
        """The kernel for a tile of rows, if the function and this version of numba allow one."""
        pair, sizes = self._untiled, (self.dtype.bitwidth // 8, _record(self.fields).itemsize)
        # The function may need contiguous rows, and numba's internals may have changed.
        with contextlib.suppress(Exception):
            dim, is_sequence = self.form.dim, self.form.sequence_axes
            if dim <= _WIDEST_TILE and not is_sequence and not numba_lanes.calls_out(pair):
                found = numba_lanes.vectorise(self._pair(tiled=True), dim, *sizes)
                return _Kernel(found[0], LANES, found[1]) if found else None
        return None

    def _pair(self, *, tiled: bool = False, copies: bool = False) -> Any:
        """Compile a call of the function on pointers. Numba has no ``**params``, hence `exec`."""
        copy = ".copy()" if copies else ""
        namespace = {f"constant_{name}": value for name, value in self.constants.values.items()}
        items, arguments = {name: item for name, item, _ in self.fields}, []
        for name, kind in self._signature[1].items():
            if name not in items:
                arguments.append(name if name == "cutoff" else f"constant_{name}")
                continue
            view = ".view(flag)" if items[name] == np.bool_ else ""
            namespace[f"type_{name}"] = declared = as_dtype(kind.dtype)
            convert = copy if declared == items[name] else f".astype(type_{name})"
            arguments.append(f"arrays[{name!r}]{view}{convert}")
        axes, checks = (
            self.form.sequence_axes or 1,
            {"boundscheck": True} if self.form.check_bounds else {},
        )
        rows = [types.Array(self.dtype, axes, layout) for layout in ("C", "A" if tiled else "C")]
        namespace |= {
            "function": self._jitted(_internal, rows, not copies, forceinline=True, **checks),
            "carray": carray,
            "dtype": np.dtype(self.dtype.name),
            "dim": self.form.dim,
            "record": _record(self.fields),
            "flag": np.bool_,
        }
        view = f"carray(row, (dim, {LANES}), dtype)[:, 0]" if tiled else self.form.source("row")
        parts = {"query": self.form.source("query"), "row": view, "arguments": ", ".join(arguments)}
        exec(_PAIR_SOURCE.format(**parts, copy=copy), namespace)
        return _internal(_PAIR)(namespace["pair"])


_compilation = functools.lru_cache(maxsize=64)(_Compilation)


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
    """Call a kernel on every query and row, and return the number of distances, or 0 on failure.

    With several `lanes`, rows are first transposed into a tile, with one row in each lane.
    """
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


@_internal  # type: ignore[untyped-decorator]
def _prefixed(values: Any, offsets: Any, count: int) -> Any:
    """Return the sequences, each after its number of values, and the byte where each starts."""
    packed, places = np.empty(offsets[count] - offsets[0] + count), np.empty(count, np.intp)
    for at in range(count):
        start, length = offsets[at] - offsets[0] + at, offsets[at + 1] - offsets[at]
        packed[start], places[at] = length, start * packed.itemsize
        for value in range(length):
            packed[start + 1 + value] = values[offsets[at] + value]
    return packed, places


@_internal  # type: ignore[untyped-decorator]
def _scan_sequences(
    kernel: int, arrays: int, queries: Any, rows: Any, cutoffs: Any, out: Any
) -> Any:
    for query in range(len(queries[1])):
        for row in range(len(rows[1])):
            a, b = queries[0].ctypes.data + queries[1][query], rows[0].ctypes.data + rows[1][row]
            if _call(kernel, a, b, arrays, cutoffs[query], out[query, row:].ctypes.data):  # type: ignore[call-arg]
                return 0
    return out.size


@functools.cache
def _sequence_block() -> Any:
    def block(
        queries: Any,
        query_offsets: Any,
        n_queries: int,
        rows: Any,
        row_offsets: Any,
        n_rows: int,
        channels: int,
        params: Any,
        n_params: int,
        cutoffs: Any,
        out: Any,
    ) -> Any:
        header = carray(params, _HEADER, np.int64)
        Q, X = _prefixed(queries, query_offsets, n_queries), _prefixed(rows, row_offsets, n_rows)
        distances = carray(out, (n_queries, n_rows))
        return _scan_sequences(
            header[2], header.ctypes.data + header.nbytes, Q, X, cutoffs, distances
        )

    return numba.cfunc(_SEQUENCE_BLOCK)(block)
