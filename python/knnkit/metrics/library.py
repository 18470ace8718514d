"""The NumPy functions that a formula may use, in terms of the interpreter's operations.

The arguments are the tracer's stand-ins. Only values matter here: the tracer sets a result's type.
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
    if known is not None and not known.is_integer():
        return base.apply("power", base, exponent)
    if known is None or not 0 < abs(known) <= 64:
        # The interpreter's power goes through a logarithm: it misses whole numbers, and -0.
        value, whole = base.apply("power", base, exponent), exponent == np.floor(exponent)
        value = np.where(whole & (exponent > 0) & (base == np.floor(base)), np.rint(value), value)
        odd = whole & (exponent / 2 != np.floor(exponent / 2))
        return np.where(odd, np.copysign(value, base), value)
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
    product = a * b
    if not (a.shape and b.shape):
        return product
    return product.fold("max" if product.dtype == np.bool_ else "sum")


def _norm(x: Any, ord: float | None = None) -> Any:
    x = x.astype(np.float64)
    if ord is None or ord == 2:
        return np.sqrt(_dot(x, x))
    if ord == 0:
        return (x != 0).sum()
    if math.isinf(ord):
        return abs(x).max() if ord > 0 else abs(x).min()
    return (abs(x) ** ord).sum() ** (1 / ord)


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
    "exp2": lambda x: np.exp(x * math.log(2)),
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
    "nansum": lambda x: np.where(x != x, 0, x).sum(),
    "nanmean": lambda x: np.nansum(x) / (x == x).sum(),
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
    "diff": lambda x: x[1:] != x[:-1] if x.dtype == np.bool_ else x[1:] - x[:-1],
}
