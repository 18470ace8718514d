"""Stand-ins for rows that record what NumPy code does with them."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .tape import Step, Tape

# What the interpreter does itself. It has no booleans: truth is 1.
_ARITHMETIC = frozenset(
    ["add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "copysign", "arctan2", "hypot", "fmod", "negative", "absolute", "sqrt", "log", "exp", "floor", "rint", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "log1p", "expm1", "cbrt"]
)
_COMPARISONS = frozenset(("equal", "not_equal", "less", "less_equal"))
# What NumPy's operators mean when every argument is boolean.
_LOGIC = {
    "add": "logical_or",
    "bitwise_or": "logical_or",
    "maximum": "logical_or",
    "multiply": "logical_and",
    "bitwise_and": "logical_and",
    "minimum": "logical_and",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
_FOLDS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


class Traced(NDArrayOperatorsMixin):
    """A vector or a number that depends on the rows."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tape: Tape, step: int, shape: tuple[int, ...], boolean: bool = False):
        self.tape, self.step, self.shape, self.boolean = tape, step, shape, boolean
        self.shares_memory = False  # as a slice and its base would

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that NumPy would have."""
        return np.dtype(np.bool_ if self.boolean else np.float64)

    def astype(self, dtype: Any) -> "Traced":
        """Convert between booleans and numbers."""
        dtype = np.dtype(dtype)
        if dtype == np.bool_:
            return self.apply("not_equal", self, 0, boolean=True)
        if dtype != np.float64 and not (self.boolean and dtype == np.int64):
            self.tape.refuse(f"it converts to {dtype}", "stay in float64")
        return Traced(self.tape, self.step, self.shape)

    def copy(self) -> "Traced":
        """Return a value that later changes to this one leave alone."""
        return Traced(self.tape, self.step, self.shape, self.boolean)

    def lift(self, value: Any) -> "Traced":
        """Return any operand as a traced one."""
        if isinstance(value, Traced):
            return value
        array = np.asarray(value)
        if array.ndim > 1:
            self.tape.refuse("it uses a matrix", "apply the matrix with Metric.from_transform")
        if array.dtype.kind not in "fiub" or array.size == 0:
            self.tape.refuse(f"it computes with {value!r}")
        step = self.tape.record("constant", values=array.astype(np.float64).ravel())
        return Traced(self.tape, step, array.shape, array.dtype == np.bool_)

    def apply(self, op: str, *operands: Any, boolean: bool = False) -> "Traced":
        """Record an operation on each value."""
        args = [self.lift(operand) for operand in operands]
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        return Traced(self.tape, self.tape.record(op, *(arg.step for arg in args)), shape, boolean)

    def fold(self, op: str) -> "Traced":
        """Record a sum, product, maximum or minimum."""
        vector = self
        if self.tape.widths[self.step] < self.size:  # one number, repeated
            vector = self.apply("add", self, np.zeros(self.shape))
        boolean = self.boolean and op in ("max", "min")
        return Traced(self.tape, self.tape.record(op, vector.step), (), boolean)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if method == "reduce" and name in _FOLDS:
            return self._call(_FOLDS[name], inputs, options)
        (out,), where = options.pop("out", (None,)), options.pop("where", True)
        if method != "__call__" or options or (out is None and where is not True):
            self.tape.refuse(f"it calls numpy.{name}.{method} with {sorted(options) or 'where'}")
        result = self._ufunc(name, [self.lift(x) for x in inputs], inputs[-1])
        if out is None or (isinstance(out, Traced) and not out.shape):
            return result  # NumPy's scalars are never changed in place
        if not isinstance(out, Traced) or out.shares_memory or out.boolean != result.boolean:
            self.tape.refuse("it changes an array in place", "write x = x + y, not x += y")
        out.step = (result if where is True else self.apply("where", where, result, out)).step
        return out

    def _ufunc(self, name: str, args: list["Traced"], last: Any) -> "Traced":
        if all(arg.boolean for arg in args):
            name = _LOGIC.get(name, name)
        if name in ("power", "float_power"):
            whole = not isinstance(last, Traced) and np.ndim(last) == 0
            return _power(args[0], float(last)) if whole else self.apply("power", *args)
        if name == "multiply" and any(ones := [_is_one(arg) for arg in args]):
            return args[ones[0]].astype(np.float64)
        if name in _ARITHMETIC or name in _COMPARISONS:
            return self.apply(name, *args, boolean=name in _COMPARISONS)
        if name not in _DERIVED:
            self.tape.refuse(f"it uses the unsupported function {name}")
        return _DERIVED[name](*args)  # type: ignore[no-any-return]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self._call(function.__name__, args, options)

    def _call(self, name: str, args: Any, options: dict[str, Any]) -> Any:
        if name not in _FUNCTIONS:
            self.tape.refuse(f"it uses the unsupported function {name}")
        # Rows have one axis, and everything is float64 already.
        idle = {"axis": (None, 0, -1), "dtype": (None, float, np.float64), "keepdims": (False,)}
        options = {k: v for k, v in options.items() if k not in idle or v not in idle[k]}
        try:
            return _FUNCTIONS[name](self.lift(args[0]), *args[1:], **options)
        except TypeError:
            if self.tape.refusal:
                raise
            self.tape.refuse(f"it calls {name} with unsupported arguments")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _FUNCTIONS:
            self.tape.refuse(f"it uses the unsupported attribute {name}")
        return lambda *args, **options: self._call(name, (self, *args), options)

    def __len__(self) -> int:
        return len(np.empty(self.shape, np.bool_))

    def __iter__(self) -> Iterator["Traced"]:
        return (self[column] for column in range(len(self)))

    def __getitem__(self, key: Any) -> "Traced":
        if isinstance(key, Traced):
            self.tape.refuse("it picks columns by the data", "use numpy.where")
        columns = np.arange(self.size).reshape(self.shape)[key]
        if columns.ndim > 1 or columns.size == 0:
            self.tape.refuse(f"it makes an array of shape {columns.shape}")
        step = self.tape.select(self.step, columns.ravel())
        picked = Traced(self.tape, step, columns.shape, self.boolean)
        if isinstance(columns, np.ndarray) and columns.base is not None:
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
            "it makes a Python number of the data", "use NumPy's functions, not math's"
        )

    __int__ = __index__ = __round__ = __float__

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self.tape.refuse("it makes a new array of the data", "use the rows as they come")


def _is_one(value: Traced) -> bool:
    op, _, values = value.tape.steps[value.step]
    return op == "constant" and not value.shape and bool(values[0] == 1)


def _power(base: Any, exponent: float) -> Any:
    """Multiply out small whole powers, which is faster and exact for small integers."""
    base = base.astype(np.float64)
    if exponent == 0.5:
        return np.sqrt(base)
    if not (exponent.is_integer() and 0 < abs(exponent) <= 64):
        return base.apply("power", base, exponent)
    result = base
    for bit in f"{int(abs(exponent)):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result if exponent > 0 else 1 / result


def _truth(x: Any) -> Any:
    return x if x.boolean else x != 0


def _where(condition: Any, a: Any, b: Any) -> Any:
    a, b = condition.lift(a), condition.lift(b)
    return condition.apply("where", condition, a, b, boolean=a.boolean and b.boolean)


def _remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return _where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _dot(a: Any, b: Any) -> Any:
    b = a.lift(b)
    product = a * b
    return product.fold("max" if product.boolean else "sum") if a.shape and b.shape else product


def _norm(x: Any, ord: float | None = None) -> Any:
    if ord is None or ord == 2:
        return np.sqrt(_dot(x.astype(np.float64), x))
    if ord == 0:
        return (x != 0).sum()
    if math.isinf(ord):
        return abs(x).max() if ord > 0 else abs(x).min()
    return (abs(x) ** ord).sum() ** (1 / ord)


def _var(x: Any, *, ddof: int = 0) -> Any:
    return ((x - x.mean()) ** 2).sum() / (x.size - ddof)


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x.copy() if max is None else np.minimum(x, max)


def _average(x: Any, *, weights: Any = None) -> Any:
    return x.mean() if weights is None else (x.astype(np.float64) * weights).sum() / np.sum(weights)


def _nan_to_num(x: Any, *, nan: float = 0.0) -> Any:
    largest = np.finfo(np.float64).max
    return _where(x != x, nan, _clip(x, -largest, largest))


def _x_log(x: Any, y: Any) -> Any:
    return _where((x == 0) & (y == y), 0, x * np.log(y))


def _rel_entr(x: Any, y: Any) -> Any:
    edge = _where((x == 0) & (y >= 0), 0, _where((x != x) | (y != y), np.nan, np.inf))
    return _where((x > 0) & (y > 0), x * np.log(x / y), edge)


# Ufuncs in terms of others. The last two are SciPy's.
_DERIVED: dict[str, Callable[..., Any]] = {
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "logical_and": lambda a, b: a.apply("multiply", _truth(a), _truth(b), boolean=True),
    "logical_or": lambda a, b: a.apply("maximum", _truth(a), _truth(b), boolean=True),
    "logical_xor": lambda a, b: _truth(a) != _truth(b),
    "logical_not": lambda x: x == 0,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "positive": lambda x: x.copy(),
    "fabs": lambda x: abs(x),
    "square": lambda x: _power(x, 2.0),
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: _where(abs(x) > 0, np.copysign(1, x), x),
    "ceil": lambda x: -np.floor(-x),
    "trunc": lambda x: np.copysign(np.floor(abs(x)), x),
    "fmax": lambda a, b: _where((a > b) | (b != b), a, b),
    "fmin": lambda a, b: _where((a < b) | (b != b), a, b),
    "remainder": _remainder,
    "floor_divide": lambda a, b: np.rint((a - _remainder(a, b)) / b),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "exp2": lambda x: np.exp(x * math.log(2)),
    "radians": lambda x: x * (math.pi / 180),
    "deg2rad": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "rad2deg": lambda x: x * (180 / math.pi),
    "matmul": _dot,
    "vecdot": _dot,
    "xlogy": _x_log,
    "rel_entr": _rel_entr,
}

# NumPy's other functions, which also serve as methods.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": lambda x: x.fold("sum"),
    "prod": lambda x: x.fold("prod"),
    "max": lambda x: x.fold("max"),
    "amax": lambda x: x.fold("max"),
    "min": lambda x: x.fold("min"),
    "amin": lambda x: x.fold("min"),
    "ptp": lambda x: x.max() - x.min(),
    "any": lambda x: _truth(x).max(),
    "all": lambda x: _truth(x).min(),
    "count_nonzero": lambda x: _truth(x).sum(),
    "mean": lambda x: x.sum() / x.size,
    "average": _average,
    "var": _var,
    "std": lambda x, **options: np.sqrt(_var(x, **options)),
    "nansum": lambda x: _where(x != x, 0, x).sum(),
    "nanmean": lambda x: np.nansum(x) / (x == x).sum(),
    "nan_to_num": _nan_to_num,
    "dot": _dot,
    "inner": _dot,
    "vdot": _dot,
    "norm": _norm,
    "where": _where,
    "clip": _clip,
    "diff": lambda x: x[1:] != x[:-1] if x.boolean else x[1:] - x[:-1],
    "zeros_like": lambda x: x.lift(np.zeros(x.shape, x.dtype)),
    "ones_like": lambda x: x.lift(np.ones(x.shape, x.dtype)),
    "size": lambda x: x.size,
    "shape": lambda x: x.shape,
}


def trace(label: str, function: Callable[..., Any], dim: int | None) -> list[Step]:
    """Run `function` on two rows of `dim` columns or, without `dim`, on four counts."""
    tape = Tape(label)
    if dim is None:
        tape.steps, tape.widths = [Step("count", (), np.empty(0))] * 4, [1] * 4
        inputs = [Traced(tape, step, ()) for step in range(4)]
    else:
        columns = np.arange(dim, dtype=np.float64)
        inputs = [Traced(tape, tape.record(op, values=columns), (dim,)) for op in ("query", "row")]
    try:
        result = inputs[0].lift(function(*inputs))
    except Exception:
        if tape.refusal:  # NumPy may have wrapped it in an error of its own
            raise tape.refusal from None
        raise
    if result.size != 1:
        tape.refuse(f"it returns {result.size} values, not one distance", "end with a sum")
    return tape.finish(result.step, keep=range(4) if dim is None else ())
