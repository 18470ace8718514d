"""Stand-ins for rows that record what NumPy code does with them.

The interpreter knows float64 only, with 1 for truth. What NumPy's operators mean depends on types
and shapes, so every operation is also run on real arrays of ones, and NumPy itself decides those.
It also knows vectors only, so an array with more axes is the vector of its values in C order.
"""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._arrays import Ints
from . import library
from .tape import FOLDS, Tape

_FOLD_OF = {each: fold for fold, each in FOLDS.items()}
# These round, or give 0 for a division by 0, when NumPy applies them to integers.
_DIVISIONS = ("reciprocal", "floor_divide", "remainder", "fmod")
# Options that change nothing for an array with one axis.
_NO_OP_OPTIONS: dict[str, tuple[Any, ...]] = {
    "axis": (None, 0, -1),
    "keepdims": (False,),
    "out": (None,),
}
_SHAPE_ONLY = ("size", "shape", "ndim")
_SUPPORTED = {*library.FUNCTIONS, *library.REARRANGEMENTS, *library.JOINS, "select"}
# An array with several axes may hold as many values as this many rows, or `_FEW_VALUES` if more.
_MOST_ROWS, _FEW_VALUES = 16, 4096


class Traced(NDArrayOperatorsMixin):
    """The value of one `step` of a tape. `like` is ones, of the real value's type and shape."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tape: Tape, step: int, like: Any) -> None:
        is_large = np.ndim(like) > 1 and np.size(like) > max(_MOST_ROWS * tape.dim, _FEW_VALUES)
        if is_large or np.size(like) == 0:
            advice = "apply a matrix with Metric.from_transform" if np.size(like) else ""
            tape.refuse(f"it makes an array of shape {np.shape(like)}", advice)
        ones = np.ones_like(like, subok=False)
        if ones.dtype.kind not in "fiub":
            tape.refuse(f"it computes with {ones.dtype} values")
        self.tape, self.step = tape, step
        self.like: Any = ones if isinstance(like, np.ndarray) else ones[()]
        self.shares_memory = False  # as a slice and its base would

    @property
    def constant(self) -> float | None:
        """Its value, if it is one known number."""
        op, _, values = self.tape.steps[self.step]
        return float(values[0]) if op == "constant" and not self.shape else None

    def astype(self, dtype: Any) -> "Traced":
        """Convert between booleans and numbers."""
        dtype = np.dtype(dtype)
        is_wide = dtype in (np.bool_, np.int32, np.int64, np.float64)
        if not is_wide and self.dtype not in (np.bool_, dtype):
            self.tape.refuse(f"it converts to {dtype}", "stay in float64")
        value: Any = self != 0 if dtype == np.bool_ else self
        if dtype.kind == "i" and self.dtype.kind == "f":
            value = np.trunc(value) + 0
        return Traced(self.tape, value.step, self.like.astype(dtype))

    def copy(self, memo: object = None) -> "Traced":
        """Return a value that later changes to this one leave alone."""
        return Traced(self.tape, self.step, self.like)

    __copy__ = __deepcopy__ = copy

    def lift(self, value: Any) -> "Traced":
        """Return any operand as a traced one."""
        if isinstance(value, Traced):
            if value.tape is not self.tape:
                self.tape.refuse("it keeps values from one call to the next")
            return value
        lifted = Traced(self.tape, 0, np.asarray(value))
        lifted.step = self.tape.record("constant", values=np.array(value, np.float64).ravel())
        return lifted

    def apply(self, op: str, *operands: Any) -> "Traced":
        """Record one of the interpreter's operations on each value."""
        args = [self.lift(operand) for operand in operands]
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        result = Traced(self.tape, 0, np.broadcast_to(1.0, shape)[()])
        for at, arg in enumerate(args):
            if arg.size not in (1, result.size):
                args[at] = arg.pick(np.broadcast_to(arg.places, shape))
        result.step = self.tape.record(op, *(arg.step for arg in args))
        return result

    @property
    def places(self) -> Ints:
        """The place of each value in the interpreter's vector."""
        return np.arange(self.size).reshape(self.shape)

    def pick(self, places: Ints) -> "Traced":
        """Return the values at these places."""
        picked = Traced(self.tape, 0, np.ones(np.shape(places), self.dtype)[()])
        picked.step = self.tape.select(self.step, np.ravel(places))
        return picked

    def join(self, parts: Sequence[Any], arrange: Callable[[list[Ints]], Ints]) -> "Traced":
        """Return the parts' values, laid out as `arrange` lays out their places."""
        parts = [self.lift(part) for part in parts]
        starts = np.cumsum([0, *(part.size for part in parts[:-1])])
        places = arrange([part.places + start for part, start in zip(parts, starts, strict=True)])
        joined: Traced | None = None
        for part, start in zip(parts, starts, strict=True):
            in_part = (places >= start) & (places < start + part.size)
            picked = part.pick(np.where(in_part, places - start, 0))
            joined = picked if joined is None else self.apply("where", in_part, picked, joined)
        assert joined is not None
        return joined

    def _vector(self) -> int:
        """Return a step that has every value, even if they are one number repeated."""
        is_repeated = self.tape.widths[self.step] < self.size
        return self.apply("multiply", self, np.ones(self.shape)).step if is_repeated else self.step

    def fold(self, op: str, axis: int | None = None) -> "Traced":
        """Record a sum, product, maximum or minimum."""
        if not self.shape:
            return Traced(self.tape, self.step, 1.0)
        if axis is None or self.ndim < 2:
            return Traced(self.tape, self.tape.record(op, self._vector()), 1.0)
        # Whichever takes fewer steps: one operation for each slice, or one fold for each result.
        slices = np.moveaxis(self.places, axis, 0)
        if len(slices) <= slices[0].size:
            combine = functools.partial(self.apply, FOLDS[op])
            return functools.reduce(combine, map(self.pick, slices))
        folds = [self.pick(line).fold(op) for line in slices.reshape(len(slices), -1).T]
        return self.join(folds, lambda places: np.reshape(places, slices.shape[1:]))

    def running_sums(self) -> "Traced":
        """Record the sums up to each value."""
        step = self.tape.record("cumsum", self._vector()) if self.size > 1 else self.step
        return Traced(self.tape, step, np.ones(self.size))

    def _on_real_arrays(
        self, function: Callable[..., Any], args: Any, options: dict[str, Any]
    ) -> Any:
        """Call NumPy's function on each stand-in's `like`, for the result's type and shape."""
        return function(*_real(args), **{name: _real(value) for name, value in options.items()})

    def _typed(self, like: Any) -> "Traced":
        """Return this value with the type of `like`, in which small integers wrap around."""
        value, dtype = self, np.result_type(like)
        if dtype.kind in "iu" and dtype.itemsize < 8:
            span, least = 2.0 ** (8 * dtype.itemsize), float(np.iinfo(dtype).min)
            number: Any = value.astype(np.float64)
            value = number - np.floor((number - least) / span) * span
        return Traced(self.tape, value.step, like)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if not any(getattr(m, name, None) is ufunc for m in (np, sys.modules.get("scipy.special"))):
            self.tape.refuse(f"it uses the unsupported function {name}")
        if method == "reduce" and name in _FOLD_OF:
            options = options if len(inputs) > 1 else {"axis": 0, **options}
            return self._call(_FOLD_OF[name], ufunc.reduce, inputs, options)
        if method != "__call__" or ufunc.nout > 1:
            self.tape.refuse(f"it uses the unsupported function {name}.{method}")
        (out,), where = options.pop("out", (None,)), options.pop("where", True)
        if options or (out is None and where is not True):
            self.tape.refuse(f"it calls {name} with {', '.join(options) or 'where, but no out'}")
        args = [self.lift(x) for x in inputs]
        result = self._ufunc(name, args, self._on_real_arrays(ufunc, inputs, {}))
        if out is None or (isinstance(out, Traced) and np.isscalar(out.like) and where is True):
            return result  # NumPy's scalars are never changed in place
        if not isinstance(out, Traced) or out.shares_memory or out.dtype != result.dtype:
            self.tape.refuse("it changes an array in place", "write x = x + y, not x += y")
        self._on_real_arrays(lambda x, y: np.copyto(x, y), (out, result), {})
        out.step = (result if where is True else self.apply("where", where, result, out)).step
        return out

    def _ufunc(self, name: str, args: list["Traced"], like: Any) -> "Traced":
        booleans = [arg.dtype == np.bool_ for arg in args]
        whole = like.dtype.kind in "iu"
        is_exact = like.dtype == np.int64 or any(booleans)
        divides = name in _DIVISIONS and (name == "reciprocal" or not args[1].constant)
        wraps = like.dtype == np.uint64 and name == "subtract"
        if (whole and (divides or wraps or not is_exact)) or like.dtype == np.float16:
            self.tape.refuse(f"it computes {name} in {like.dtype}", "convert with astype(float)")
        if like.dtype == np.bool_ and all(booleans):
            name = library.ON_BOOLEANS.get(name, name)
        else:
            args = [arg.astype(np.float64) for arg in args]
        if name in library.UFUNCS:
            result: Traced = library.UFUNCS[name](*args)
        elif name in library.PRIMITIVES:
            result = self.apply(name, *args)
        else:
            self.tape.refuse(f"it uses the unsupported function {name}")
        if whole:  # an integer has no negative zero
            result = self.apply("add", result, 0)
        return result._typed(like)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if not any(getattr(module, name, None) is function for module in (np, np.linalg)):
            name = f"{function.__module__}.{name}"
        return self._call(name, function, args, options)

    def _call(self, name: str, function: Callable[..., Any], args: Any, options: Any) -> Any:
        if name in (*_SHAPE_ONLY, "zeros_like", "ones_like"):
            result = self._on_real_arrays(function, args, options)
            return result if name in _SHAPE_ONLY else self.lift(result)
        if name not in _SUPPORTED:
            self.tape.refuse(f"it uses the unsupported function {name}")
        try:
            result = self._record(name, function, args, options)
        except (TypeError, IndexError):
            if self.tape.refusal:
                raise
            self.tape.refuse(f"it calls {name} with unsupported arguments")
        like = self._on_real_arrays(function, args, options)
        return self._noting_view(result._typed(like), like)

    def _record(self, name: str, function: Callable[..., Any], args: Any, options: Any) -> "Traced":
        first, *rest = args
        if name in library.JOINS:
            if options.keys() - {"axis"}:
                raise TypeError
            return self.join(first, lambda places: function(places, *rest, **options))
        if name == "select":
            return self._select(*args, **options)
        first = self.lift(first)
        if name in library.REARRANGEMENTS:
            return first.pick(function(first.places, *rest, **options))
        no_ops = _NO_OP_OPTIONS if first.ndim < 2 else {**_NO_OP_OPTIONS, "axis": (None,)}
        kept = {k: v for k, v in options.items() if k not in no_ops or v not in no_ops[k]}
        if name in library.REDUCTIONS and len(rest) == 1 and rest[0] in no_ops["axis"]:
            rest = []
        if kept.get("dtype") in (float, np.float64):
            first = first.astype(kept.pop("dtype"))
        return self.lift(library.FUNCTIONS[name](first, *rest, **kept))

    def _select(self, condlist: Any, choicelist: Any, default: Any = 0) -> "Traced":
        chosen = self.lift(default)
        for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
            chosen = self.apply("where", condition, choice, chosen)
        return chosen

    def _noting_view(self, result: "Traced", like: Any) -> "Traced":
        """Return a result. If NumPy's would be a view of this, neither may change in place."""
        if np.may_share_memory(like, self.like):
            result.shares_memory = self.shares_memory = True
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.like, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if name in (*_SHAPE_ONLY, "dtype"):
            return getattr(self.like, name)
        if name == "T":
            return self.transpose()
        if name not in _SUPPORTED:
            self.tape.refuse(f"it uses the unsupported attribute {name}")

        def method(array: Any, *args: Any, **options: Any) -> Any:
            return getattr(array, name)(*args, **options)

        return lambda *args, **options: self._call(name, method, (self, *args), options)

    def __len__(self) -> int:
        return len(self.like)

    def __iter__(self) -> Iterator["Traced"]:
        return (self[column] for column in range(len(self)))

    def __getitem__(self, key: Any) -> "Traced":
        if any(isinstance(part, Traced) for part in (key if isinstance(key, tuple) else [key])):
            self.tape.refuse("it picks columns by the data", "use numpy.where")
        like = self.like[key]
        return self._noting_view(Traced(self.tape, self.pick(self.places[key]).step, like), like)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        self.tape.refuse("it assigns to part of an array", "use numpy.where")

    def __bool__(self) -> NoReturn:
        self.tape.refuse(
            "it branches on the data (if, and, or, max, min)", "use numpy.where or numpy.maximum"
        )

    def __float__(self) -> NoReturn:
        self.tape.refuse(
            "it makes a Python number of the data",
            "leave out float() and int(), and use NumPy's functions in place of math's",
        )

    __int__ = __trunc__ = __float__

    def __index__(self) -> NoReturn:
        self.__array__()

    def __round__(self, digits: int | None = None) -> Any:
        round(self.like)  # arrays have no such method
        rounded: Any = self.round(digits or 0)
        return rounded.astype(np.int64) if digits is None else rounded

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        if self.dtype.kind == "i":
            self.tape.indexed = True
            self.tape.refuse(
                "it makes an index or a new array of the data",
                "pass a table to look values up in as an array in metric_params",
            )
        self.tape.refuse(
            "it makes a new array of the data",
            "use the rows as they come, and join values with numpy.stack",
        )


def _real(value: Any) -> Any:
    """Return real arrays in place of the stand-ins, in any depth of lists."""
    if type(value) in (list, tuple):
        return type(value)(map(_real, value))
    return value.like if isinstance(value, Traced) else value
