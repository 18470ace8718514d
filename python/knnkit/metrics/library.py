"""The NumPy functions that a formula may use, in terms of the interpreter's operations.

The arguments are `Traced` stand-ins, on which NumPy's functions record steps instead of computing.
Only values matter here: the tracer sets a result's type.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

# The ufuncs that the interpreter has itself.
PRIMITIVES = frozenset(
    [
        *("add", "subtract", "divide", "negative", "absolute", "maximum", "minimum", "copysign"),
        *("equal", "not_equal", "less", "less_equal", "floor", "rint", "fmod", "hypot"),
        *("sqrt", "cbrt", "log", "log1p", "exp", "expm1"),
        *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
        *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    ]
)
# What operators mean when every argument is boolean.
ON_BOOLEANS = {
    "add": "maximum",
    "bitwise_or": "maximum",
    "bitwise_and": "multiply",
    "bitwise_xor": "not_equal",
    "invert": "logical_not",
}


def _multiply(a: Any, b: Any) -> Any:
    return a if b.constant == 1 else b if a.constant == 1 else a.apply("multiply", a, b)


def _power(base: Any, exponent: Any) -> Any:
    """Multiply out small whole powers, which is faster and exact for small integers."""
    known = exponent.constant
    if known == 0.5:
        return np.sqrt(base)
    if known is None or not known.is_integer() or not 0 < abs(known) <= 64:
        return base.apply("power", base, exponent)
    result = base
    for bit in f"{int(abs(known)):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result if known > 0 else 1 / result


def _log_in(base: int) -> Callable[[Any], Any]:
    def log(x: Any) -> Any:
        value = np.log(x) / math.log(base)
        whole = np.rint(value)  # a power of the base must not fall short of its exponent
        return np.where(abs(value - whole) < 4e-16 * abs(value), whole, value)

    return log


def _truth(x: Any) -> Any:
    return x if x.dtype == np.bool_ else x != 0


def _remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.copysign(np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest), b)


def _floor_divide(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    quotient = np.rint((a - rest) / b) - ((rest != 0) & ((rest < 0) != (b < 0)))
    return np.where(b == 0, a / b, np.copysign(quotient, a / b))


def _dot(a: Any, b: Any) -> Any:
    b = a.lift(b)
    if max(a.ndim, b.ndim) > 1:
        a.tape.refuse("it multiplies by a matrix", "apply that with Metric.from_transform")
    product = a * b
    if not (a.shape and b.shape):
        return product
    return product.fold("max" if product.dtype == np.bool_ else "sum")


def _norm(x: Any, ord: float | None = None, axis: int | None = None) -> Any:
    x = x.astype(np.float64)
    if x.ndim > 1 and axis is None and ord is not None:
        x.tape.refuse("it takes the norm of a matrix", "name an axis")
    if ord is None or ord == 2:
        return np.sqrt((x * x).sum(axis))
    if ord == 0:
        return (x != 0).sum(axis)
    if math.isinf(ord):
        return abs(x).max(axis) if ord > 0 else abs(x).min(axis)
    return (abs(x) ** ord).sum(axis) ** (1 / ord)


def _round(x: Any, decimals: int = 0) -> Any:
    """Round by NumPy's own steps, which decide the cases that are near a half."""
    if decimals == 0 or (decimals > 0 and x.dtype.kind != "f"):
        return np.rint(x.astype(np.float64))
    unit = 10.0 ** abs(decimals)
    return np.rint(x * unit) / unit if decimals > 0 else np.rint(x / unit) * unit


def _along(reduce: Callable[[Any, int | None], Any]) -> Callable[..., Any]:
    """Make a reduction's axis optional."""

    def reduction(x: Any, axis: int | None = None) -> Any:
        return reduce(x, axis)

    return reduction


def _fold(name: str) -> Callable[..., Any]:
    return _along(lambda x, axis: x.fold(name, axis))


def _diff(x: Any) -> Any:
    return x[..., 1:] != x[..., :-1] if x.dtype == np.bool_ else x[..., 1:] - x[..., :-1]


def _var(x: Any, *, ddof: int = 0) -> Any:
    return ((x - x.mean()) ** 2).sum() / max(x.size - ddof, 0)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, ufunc in zip(
        (a_min, min, a_max, max), [np.maximum] * 2 + [np.minimum] * 2, strict=True
    ):
        x = x if limit is None else ufunc(x, limit)
    return x


def _average(x: Any, *, weights: Any = None) -> Any:
    return x.mean() if weights is None else (x.astype(np.float64) * weights).sum() / np.sum(weights)


def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = np.finfo(np.float64).max
    finite = np.where(x == np.inf, largest if posinf is None else posinf, x)
    finite = np.where(x == -np.inf, -largest if neginf is None else neginf, finite)
    return np.where(x != x, nan, finite)


def _rel_entr(x: Any, y: Any) -> Any:
    edge = np.where((x == 0) & (y >= 0), 0, np.where((x != x) | (y != y), np.nan, np.inf))
    return np.where((x > 0) & (y > 0), x * np.log(x / y), edge)


# Ufuncs in terms of others. The last two are SciPy's.
UFUNCS: dict[str, Callable[..., Any]] = {
    "multiply": _multiply,
    "power": _power,
    "float_power": _power,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "logical_not": lambda x: x == 0,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "positive": lambda x: x,
    "fabs": lambda x: abs(x),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: np.where(abs(x) > 0, np.copysign(1, x), abs(x)),
    "ceil": lambda x: -np.floor(-x.astype(np.float64)),
    "trunc": lambda x: np.copysign(np.floor(abs(x)), x),
    "fmax": lambda a, b: np.where((a > b) | (b != b), a, b),
    "fmin": lambda a, b: np.where((a < b) | (b != b), a, b),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "log2": _log_in(2),
    "log10": _log_in(10),
    "exp2": lambda x: x.apply("power", 2, x),
    "radians": lambda x: x * (math.pi / 180),
    "deg2rad": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "rad2deg": lambda x: x * (180 / math.pi),
    "matmul": _dot,
    "vecdot": _dot,
    "xlogy": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
    "rel_entr": _rel_entr,
}

# Functions whose second argument is an axis.
REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _fold(name) for name in ("sum", "prod", "max", "min")},
    "amax": _fold("max"),
    "amin": _fold("min"),
    "ptp": _along(lambda x, axis: x.max(axis) - x.min(axis)),
    "any": _along(lambda x, axis: _truth(x).max(axis)),
    "all": _along(lambda x, axis: _truth(x).min(axis)),
    "count_nonzero": _along(lambda x, axis: _truth(x).sum(axis)),
    "mean": _along(lambda x, axis: x.sum(axis) / np.size(x, axis)),
    "cumsum": lambda x: x.running_sums(),
    "average": _average,
    "var": _var,
    "std": lambda x, **options: np.sqrt(_var(x, **options)),
    "nansum": _along(lambda x, axis: np.where(x != x, 0, x).sum(axis)),
    "nanmean": _along(lambda x, axis: np.nansum(x, axis) / (x == x).sum(axis)),
}
# All functions that are not ufuncs. Those that arrays have as methods work as such too.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **REDUCTIONS,
    "nan_to_num": _nan_to_num,
    "dot": _dot,
    "inner": _dot,
    "vdot": _dot,
    "norm": _norm,
    "where": lambda condition, a, b: condition.apply("where", condition, a, b),
    "clip": _clip,
    "diff": _diff,
    "round": _round,
    "around": _round,
}
# Functions that only move values: from one array, and from a sequence of them.
REARRANGEMENTS = ("reshape", "ravel", "flatten", "transpose", "flip", "roll", "repeat", "take")
JOINS = ("concatenate", "concat", "stack", "hstack", "vstack", "column_stack")
