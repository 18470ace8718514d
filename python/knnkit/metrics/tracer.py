"""Stand-ins for rows that record what NumPy code does with them.

The interpreter knows float64 only, with 1 for truth. What NumPy's operators mean depends on types
and shapes, so every operation is also run on real arrays of ones, and NumPy itself decides those.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import library
from .tape import Step, Tape

_FOLDS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
# These round, or give 0 for a division by 0, when NumPy applies them to integers.
_DIVISIONS = ("reciprocal", "floor_divide", "remainder", "fmod")
# Options that change nothing, since rows have one axis.
_IDLE: dict[str, tuple[Any, ...]] = {"axis": (None, 0, -1), "keepdims": (False,), "out": (None,)}
_SHAPE_ONLY = ("size", "shape", "ndim")


class Traced(NDArrayOperatorsMixin):
    """A vector or number that depends on the rows. `like` has the real one's type and shape."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tape: Tape, step: int, like: Any) -> None:
        if np.ndim(like) > 1 or np.size(like) == 0:
            advice = "apply a matrix with Metric.from_transform" if np.size(like) else ""
            tape.refuse(f"it makes an array of shape {np.shape(like)}", advice)
        ones = np.ones_like(like)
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
        if dtype != np.bool_ and dtype != np.float64 and self.dtype not in (np.bool_, dtype):
            self.tape.refuse(f"it converts to {dtype}", "stay in float64")
        value: Any = self != 0 if dtype == np.bool_ else self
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
        like = np.empty(np.broadcast_shapes(*(arg.shape for arg in args)))[()]
        return Traced(self.tape, self.tape.record(op, *(arg.step for arg in args)), like)

    def fold(self, op: str) -> "Traced":
        """Record a sum, product, maximum or minimum."""
        vector = self
        if self.tape.widths[self.step] < self.size:  # one number, repeated
            vector = self.apply("multiply", self, np.ones(self.shape))
        return Traced(self.tape, self.tape.record(op, vector.step), 1.0)

    def _rehearse(self, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        """Call the real function on real arrays."""
        real = [x.like if isinstance(x, Traced) else x for x in (*args, *options.values())]
        return function(*real[: len(args)], **dict(zip(options, real[len(args) :], strict=True)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if not any(getattr(m, name, None) is ufunc for m in (np, sys.modules.get("scipy.special"))):
            self.tape.refuse(f"it uses the unsupported function {name}")
        if method == "reduce" and name in _FOLDS:
            return self._call(_FOLDS[name], ufunc.reduce, inputs, options)
        if method != "__call__" or ufunc.nout > 1:
            self.tape.refuse(f"it uses the unsupported function {name}.{method}")
        (out,), where = options.pop("out", (None,)), options.pop("where", True)
        if options or (out is None and where is not True):
            self.tape.refuse(f"it calls {name} with {', '.join(options) or 'where, but no out'}")
        args = [self.lift(x) for x in inputs]
        result = self._ufunc(name, args, self._rehearse(ufunc, inputs, {}))
        if out is None or (isinstance(out, Traced) and np.isscalar(out.like) and where is True):
            return result  # NumPy's scalars are never changed in place
        if not isinstance(out, Traced) or out.shares_memory or out.dtype != result.dtype:
            self.tape.refuse("it changes an array in place", "write x = x + y, not x += y")
        self._rehearse(lambda x, y: np.copyto(x, y), (out, result), {})
        out.step = (result if where is True else self.apply("where", where, result, out)).step
        return out

    def _ufunc(self, name: str, args: list["Traced"], like: Any) -> "Traced":
        booleans = [arg.dtype == np.bool_ for arg in args]
        whole = like.dtype.kind in "iu"
        if whole and (name in _DIVISIONS or not (like.dtype == np.int64 or any(booleans))):
            self.tape.refuse(f"it applies {name} to {like.dtype}", "convert with astype(float)")
        if like.dtype == np.bool_ and all(booleans):
            name = library.ON_BOOLEANS.get(name, name)
        else:
            args = [arg.astype(np.float64) for arg in args]
        if name in library.UFUNCS:
            result = library.UFUNCS[name](*args)
        elif name in library.PRIMITIVES:
            result = self.apply(name, *args)
        else:
            self.tape.refuse(f"it uses the unsupported function {name}")
        if whole:  # an integer has no negative zero
            result = self.apply("add", result, 0)
        return Traced(self.tape, result.step, like)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = function.__name__
        if not any(getattr(module, name, None) is function for module in (np, np.linalg)):
            name = f"{function.__module__}.{name}"
        return self._call(name, function, args, options)

    def _call(self, name: str, function: Callable[..., Any], args: Any, options: Any) -> Any:
        if name in (*_SHAPE_ONLY, "zeros_like", "ones_like"):
            result = self._rehearse(function, args, options)
            return result if name in _SHAPE_ONLY else self.lift(result)
        if name not in library.FUNCTIONS:
            self.tape.refuse(f"it uses the unsupported function {name}")
        kept = {k: v for k, v in options.items() if k not in _IDLE or v not in _IDLE[k]}
        try:
            first, rest = self.lift(args[0]), args[1:]
            if name in library.REDUCTIONS and len(rest) == 1 and rest[0] in _IDLE["axis"]:
                rest = ()
            if kept.get("dtype") in (float, np.float64):
                first = first.astype(kept.pop("dtype"))
            step = library.FUNCTIONS[name](first, *rest, **kept).step
        except (TypeError, IndexError):
            if self.tape.refusal:
                raise
            self.tape.refuse(f"it calls {name} with unsupported arguments")
        return Traced(self.tape, step, self._rehearse(function, args, options))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.like, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if name in (*_SHAPE_ONLY, "dtype"):
            return getattr(self.like, name)
        if name not in library.FUNCTIONS:
            self.tape.refuse(f"it uses the unsupported attribute {name}")
        method = getattr(type(self.like), name)
        return lambda *args, **options: self._call(name, method, (self, *args), options)

    def __len__(self) -> int:
        return len(self.like)

    def __iter__(self) -> Iterator["Traced"]:
        return (self[column] for column in range(len(self)))

    def __getitem__(self, key: Any) -> "Traced":
        if isinstance(key, Traced):
            self.tape.refuse("it picks columns by the data", "use numpy.where")
        like = self.like[key]
        picked = Traced(self.tape, self.step, like)
        columns = np.arange(self.size).reshape(self.shape)[key]
        picked.step = self.tape.select(self.step, columns.ravel())
        if np.may_share_memory(like, self.like):
            picked.shares_memory = self.shares_memory = True
        return picked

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

    __int__ = __index__ = __trunc__ = __float__

    def __round__(self, digits: int | None = None) -> NoReturn:
        self.tape.refuse("it calls round", "use numpy.rint")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self.tape.refuse("it makes a new array of the data", "use the rows as they come")


def trace(label: str, function: Callable[..., Any], dim: int | None) -> list[Step]:
    """Run `function` on two rows of `dim` columns or, without `dim`, on four counts."""
    tape = Tape(label)
    if dim is None:
        tape.steps, tape.widths = [Step("count", (), np.empty(0))] * 4, [1] * 4
        inputs = [Traced(tape, step, 1.0) for step in range(4)]
    else:
        columns = np.arange(dim, dtype=np.float64)
        inputs = [Traced(tape, tape.record(op, values=columns), columns) for op in ("query", "row")]
    try:
        result = function(*inputs)
        if not isinstance(result, Traced | np.ndarray | np.generic | int | float):
            tape.refuse(f"it returns {type(result).__name__}, not a distance")
        result = inputs[0].lift(result)
    except Exception:
        if tape.refusal:  # NumPy may have wrapped it in an error of its own
            raise tape.refusal from None
        raise
    if result.size != 1:
        tape.refuse(f"it returns {result.size} values, not one distance", "end with a sum")
    return tape.finish(result.step, keep=range(4) if dim is None else ())
