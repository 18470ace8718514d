"""A formula gives what NumPy gives, or is refused with the reason and a route."""

import copy
import itertools
import math
import random

import knnkit
import numba
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from knnkit import Metric
from knnkit.metrics import library

# The tracer reports a NaN as an error, so the tests put this in its place.
NAN = -12345.678


def traced(formula, Q, X, **params):
    metric = Metric.from_formula("f", formula, allow_nan=True)
    return knnkit.pairwise_distances(Q, X, metric, params)


def called(formula, Q, X):
    with np.errstate(all="ignore"):
        values = [[np.float64(formula(a.copy(), b.copy())) for b in X] for a in Q]
    return np.reshape(values, (len(Q), len(X)))


def without_nan(formula):
    return lambda a, b: np.where((value := formula(a, b)) != value, np.float64(NAN), value)


def assert_like_numpy(formula, Q, X, tolerance=1e-12):
    formula = without_nan(formula)
    np.testing.assert_allclose(traced(formula, Q, X), called(formula, Q, X), tolerance, tolerance)


# Operations on vectors x and y and a constant c, all exact on small whole numbers.
FORMS = """-{x}; +{x}; abs({x}); ~({x} > 0); ({x} != 0); np.sign({x}); np.floor({x} / 2);
    np.trunc({x}); np.rint({x} / 2); {x} ** 2; np.square({x}); {x}[::-1]; {x}.astype(bool);
    {x}.astype(float); {x}.copy(); np.zeros_like({x}); np.logical_not({x}); np.isfinite({x});
    np.ones_like({x}, dtype=float); np.nan_to_num({x}); {x}.clip(-1, 2); {x}[np.roll(COLUMNS, 1)];
    {x}[COLUMNS * 0]; {x} + {y}; {x} - {y}; {x} * {y}; {x} < {y}; {x} >= {y}; {x} == {y};
    ({x} > 0) & ({y} < 1); ({x} > 0) | ({y} < 0); ({x} > 0) ^ ({y} > 0); np.maximum({x}, {y});
    np.fmin({x}, {y}); np.logical_or({x}, {y}); np.logical_xor({x}, {y}); np.where({x}, {y}, {c});
    np.clip({x}, {y}, 3); {x} % ({y} * 1.0); {x} // ({y} * 1.0); {x} + {y}.sum(); {x} * {y}.max();
    {x} - np.min({y}, 0); {x} + {y}.any(); {x} + np.all({y}); {x} + {x} @ {y}; {x} * {y}[-1];
    {x} + np.count_nonzero({y}); {x} + np.ptp({y} * 1); {x} + {y}[:2].prod(); {x} + np.nansum({y});
    add_in_place({x}, {y}); {c} + {x}; {c} * {x}; {c} - {x}; {x} * {c}; np.minimum({c}, {x});
    np.where({c}, {x}, {y}); np.ceil({x}); 2.0 ** np.floor({x} * 1.0).clip(0, 5);
    np.cumsum({x}); {x}[::-1].cumsum()[::-1]; {x} - {y}.cumsum()[-1]; np.round({x} / 4, 1);
    np.round({x} * 3, -1); np.select([{x} > 0, {y} > 0], [{y}, {x}], {c}); np.roll({x}, 2);
    np.concatenate([{x}[1:], {y}[:1]]); np.stack([{x}, {y}]).max(0); np.flip({x}); {x}.T;
    np.stack([{x}, {y}], axis=1).sum(axis=-1); {x} + np.stack([{x}.max(), {y}[0]]).min();
    np.hstack([{x}, {c}, {y}])[-len(a):]; np.vstack([{x}, {y}]).sum(1)[COLUMNS % 2];
    ({x}[:, None] * {y}).min(axis=1); np.column_stack([{x}, {y}]).ravel()[1::2];
    TABLE[({x} > 0).astype(int) - 2, COLUMNS % 3]""".split(";")  # noqa: SIM905
TABLE = np.arange(12.0).reshape(4, 3) - 5
CONSTANTS = ["2", "-3", "0", "1", "0.5", "True", "np.float64(1)", "COLUMNS", "(COLUMNS % 2 == 0)"]


def expression(chance, depth):
    if depth == 0 or chance.random() < 0.1:
        return chance.choice(["a", "b", "(a > b)", "(b > 0)"])
    x, y = expression(chance, depth - 1), expression(chance, depth - 1)
    return f"({chance.choice(FORMS).strip().format(x=x, y=y, c=chance.choice(CONSTANTS))})"


def add_in_place(x, y):
    total = alias = x.copy()
    total += y
    return alias


@pytest.mark.parametrize("dim", [1, 2, 5, 19])
def test_random_formulas(dim, rng):
    chance, compared = random.Random(dim), 0
    rows = rng.integers(-2, 3, (18, dim)).astype(float)
    rows[2, 0] = np.nan
    for _ in range(400):
        end = chance.choice(["{} @ (COLUMNS + 1.0)", "{}.sum()", "{}.max()", "{}[len(a) // 2]"])
        source = end.format(expression(chance, chance.randint(1, 4)))
        formula = eval(f"lambda a, b: {source}", globals() | {"COLUMNS": np.arange(dim)})
        try:
            called(formula, rows[:1], rows[:1])
            assert_like_numpy(formula, rows[:3], rows)
            compared += 1
        except AssertionError as error:
            raise AssertionError(source) from error
        except TypeError:  # NumPy refuses a difference of booleans, and the tracer small integers
            with pytest.raises(TypeError):
                traced(formula, rows[:3], rows)
    assert compared > 300


@pytest.mark.parametrize(
    "name", sorted({*library.PRIMITIVES, *library.UFUNCS} - {"matmul", "vecdot"})
)
def test_every_ufunc_at_special_values(name):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    values = np.array([0, -0.0, 1, -1, 0.5, -0.3, 2, -2, 2.5, 3, -7, 10, 1000, 1e-9, np.nan])
    # Rows cannot hold infinity, so two of the values stand for it.
    rows = np.append(values, [77, -77])[:, None]

    def formula(a, b):
        a, b = (np.where(abs(x) == 77, x * np.inf, x) for x in (a, b))
        return ufunc(*(a, b)[: ufunc.nin])[0]

    assert_like_numpy(formula, rows, rows)


@pytest.mark.parametrize(("log", "base"), [(np.log2, 2.0), (np.log10, 10.0)])
def test_the_logarithm_of_a_power_is_whole(log, base):
    powers = np.arange(-20.0, 23)
    found = traced(lambda a, b: log(b).sum(), [[1]], base ** powers[:, None])
    np.testing.assert_array_equal(found[0], powers)


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: np.exp2(a - b).sum(),
        lambda a, b: (a**b).sum(),
        lambda a, b: (((a + 2 * b) ** 2) ** 1.5).sum(),
    ],
)
def test_a_power_that_is_exact_in_numpy_is_exact(formula):
    Q, X = np.arange(1.0, 30)[:, None], np.arange(11.0)[:, None]
    np.testing.assert_array_equal(traced(formula, Q, X), called(formula, Q, X))


def test_the_first_power_of_a_number_is_that_number():
    assert traced(lambda a, b: (a**b).sum(), [[0.1]], [[1]]) == 0.1


COSTS = np.random.default_rng(0).random((5, 4, 4))


def closure(table):
    return lambda a, b: table[a.astype(int), b.astype(int)].sum()


@pytest.mark.parametrize(
    ("formula", "params"),
    [
        (lambda a, b: COSTS[np.arange(5), a.astype(int), b.astype(int)].sum(), {}),
        (lambda a, b: abs(COSTS[0][a.astype(int)] - COSTS[1][b.astype(int) - 4]).sum(), {}),
        (lambda a, b: np.take(2 * COSTS, (4 * a + b).astype(np.intp)).max(), {}),
        (lambda a, b: COSTS[(a != b).sum() % 5, round(a[0]), 1], {}),
        (lambda a, b, t=COSTS[2, 0]: t[abs(a - b).astype(int)].sum(), {}),
        (closure(COSTS[3]), {}),
        (lambda a, b, t: t[a.astype(int), b.astype(int)].sum(), {"t": COSTS[4] > 0.5}),
    ],
)
def test_lookups_in_a_table(formula, params, rng):
    Q, X = rng.integers(0, 4, (2, 40, 5)).astype(float)
    expected = called(lambda a, b: formula(a, b, **params), Q, X)
    np.testing.assert_allclose(traced(formula, Q, X, **params), expected, 1e-14)


@pytest.mark.parametrize("value", [4, -5, 1e30, np.nan])
def test_an_index_outside_a_table_is_an_error(value):
    with pytest.raises(ValueError, match="metric 'f' gave NaN for the rows"):
        traced(lambda a, b: (COSTS[0][a.astype(int), b.astype(int)] > 0).sum(), [[0]], [[value]])


def test_a_formula_over_counts_can_look_values_up(rng):
    table, (A, B) = rng.random(10), rng.random((2, 30, 9)) < 0.5
    metric = Metric.from_counts("f", lambda both, a, b, _: table[(a + b).astype(int)])
    expected = table[(A[:, None] != B).sum(axis=2)]
    np.testing.assert_array_equal(knnkit.pairwise_distances(A, B, metric), expected)
    with pytest.raises(TypeError, match="array of the counts"):
        knnkit.Index(B, Metric.from_counts("f", lambda both, a, b, _: np.stack([a, b]).max()))


WIDE = 70_000


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: np.nan_to_num(abs(a - b) / (abs(a) + abs(b))).sum(),
        lambda a, b: abs(a / a.sum() - b / b.sum()).max() + np.minimum(a, b).min() + a[5],
        lambda a, b: ((a - a.mean()) * (b - b.mean())).sum() + (a == b).sum(),
        lambda a, b: (abs(a - b) * np.arange(WIDE)).sum() + (a[1:] * b[:-1]).sum(),
        lambda a, b: abs(np.cumsum(a - b))[::-1].sum(),
    ],
)
def test_wide_sparse_rows_give_the_dense_bits(formula, rng):
    X = rng.standard_normal((19, WIDE)) * (rng.random((19, WIDE)) < 3e-4)
    X[:, [0, 5, -1]] = rng.integers(0, 2, (19, 3))
    X[0, :4000] = 1
    found = traced(formula, *map(scipy.sparse.csr_array, (X[:3], X)))
    np.testing.assert_array_equal(found, traced(formula, X[:3], X))
    np.testing.assert_allclose(found, called(formula, X[:3], X), 1e-9)


def divide_where(a, b):
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0).sum()


def loop(a, b):
    total = 0
    for step, (x, y) in enumerate(zip(a, b, strict=True)):
        total += step * (x - y) ** 2
    return total


def mutate_inputs(a, b):
    before = copy.deepcopy(a)
    a -= b
    np.abs(a, out=a)
    return a.sum() + before.max()


def mutate_a_number(a, b):
    number = same = a.sum()
    array = alias = np.where(number > 0, 1.0, 2.0)
    number += b[0]
    array += b[1]
    return number * same + alias


FORMULAS = [
    divide_where,
    loop,
    mutate_inputs,
    mutate_a_number,
    lambda a, b: 1 - a @ b / (np.linalg.norm(a) * np.linalg.norm(b)),
    lambda a, b: sum(np.linalg.norm(a - b, p) for p in (0, 0.5, 1, 3, np.inf, -np.inf)),
    lambda a, b: np.mean(abs(a - b) ** 1.7) ** (1 / 1.7) + (a**-3).max(axis=-1),
    lambda a, b: np.std(a - b, ddof=1) + a.var() + np.average(b, weights=abs(a)),
    lambda a, b: abs(np.diff(a) - np.diff(b)).sum() + np.diff(a > b).mean(),
    lambda a, b: np.add.reduce(a * b) + np.maximum.reduce(b) + np.vdot(a, b) + np.inner(a, a),
    lambda a, b: np.nanmean(np.sqrt(a) * (b * b)) if len(a) > 2 else 0,
    lambda a, b: np.nan_to_num(1 / np.floor(b), posinf=7).sum() / a.shape[0] / np.size(b),
    lambda a, b: ((a - b)[::2] * b[::-2]).sum() + (a - b.mean())[3:].min(),
    lambda a, b: (abs(a > 0) + abs(b > 0)).sum() + np.dot(a > 0, b > 0),
    lambda a, b: np.copysign(1, -(a > 9).sum()) + np.sum(a > b, dtype=float),
    lambda a, b: abs(np.cumsum(a - b)).sum() + abs(a.cumsum() - b.cumsum())[:-1].max(),
    lambda a, b: round(a.sum()) + round(b.sum(), 2) + np.around(a - b, 3).sum() + b.round().max(),
    lambda a, b: np.linalg.norm((a - b)[:6].reshape(-1, 2), axis=1).mean(),
    lambda a, b: np.maximum.reduce(np.stack([a, b, a * b])).sum() + np.stack([a, b]).mean(),
    lambda a, b: np.diff(np.stack([a, b])).any(axis=0).sum() + np.ptp(np.vstack([a, b]), 1).prod(),
    lambda a, b: ((a * 9).astype(int) % 4 + (b * 9).astype(int) // 2).sum(),
    lambda a, b: ((a > 0).astype(np.uint8) - (b > 0)).astype(float).sum(),
    lambda a, b: 1.0 * np.dot(a > 0, (b > 0) * np.int8(100)) + (np.uint8(255) + (a > b)).max(),
    lambda a, b: a.sum(),
    lambda a, b: b[2],
    lambda a, b: 4,
]


@pytest.mark.parametrize("dim", [7, 16, 50])
@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas_as_people_write_them(formula, dim, rng):
    Q, X = rng.normal(size=(18, dim)), rng.normal(size=(35, dim))
    Q[:, 0] = 1.5
    assert_like_numpy(formula, Q, X, 1e-10)


@numba.vectorize
def square(x):
    return x + 1


def assign(a, b):
    a[0] = 0
    return a.sum()


def through_a_view(a, b):
    head = a[:2]
    head *= 2
    return a.sum()


def into_a_constant(a, b):
    total = np.zeros(len(a))
    total += a
    return total.sum()


def swallows_the_refusal(a, b):
    try:
        return max(a.sum(), b.sum())
    except TypeError:
        return a.sum()


COUNTER = itertools.count()
REFUSED = [
    (lambda a, b: 0 if a[0] > b[0] else 1, "branches on the data"),
    (lambda a, b: max(a[0], b[0]), "branches on the data"),
    (lambda a, b: (a > 0).any() and (b > 0).any(), "branches on the data"),
    (lambda a, b: 0.5 in a, "branches on the data"),
    (swallows_the_refusal, "branches on the data"),
    (lambda a, b: math.sqrt(a.sum()), "Python number"),
    (lambda a, b: float(a.sum()), r"leave out float\(\)"),
    (lambda a, b: np.arange(4.0)[(a > 0).sum()], "as an array in metric_params"),
    (lambda a, b: TABLE[a.astype(int), :2].sum(), "slices a table"),
    (lambda a, b: TABLE[a.astype(int), b].sum(), "other than integers"),
    (lambda a, b: np.exp(a != b).sum(), "exp in float16.*astype"),
    (lambda a, b: (a > 0).astype(np.uint8).sum() - (b[0] > 0), "subtract in uint64"),
    (lambda a, b: np.stack([a, b]).cumsum(axis=0).sum(), "cumsum with unsupported arguments"),
    (lambda a, b: np.linalg.norm(np.stack([a, b]), 2), "norm of a matrix"),
    (lambda a, b: a[b > 0].sum(), "picks columns by the data"),
    (lambda a, b: np.median(a - b), "unsupported function median"),
    (lambda a, b: np.sort(a)[0], "unsupported function sort"),
    (lambda a, b: np.emath.sqrt(a).sum(), "unsupported function .*sqrt"),
    (lambda a, b: scipy.special.erf(a).sum(), "unsupported function erf"),
    (lambda a, b: square.ufunc(a).sum(), "unsupported function square"),
    (lambda a, b: np.subtract.outer(a, b).sum(), "subtract.outer"),
    (lambda a, b: divmod(a, b)[0].sum(), "divmod"),
    (lambda a, b: a.cumprod().sum(), "unsupported attribute cumprod"),
    (lambda a, b: a.sum(where=b > 0), "sum with unsupported arguments"),
    (lambda a, b: a.max(initial=5), "max with unsupported arguments"),
    (lambda a, b: np.add(a, b, dtype=np.float32).sum(), "add with dtype"),
    (lambda a, b: np.asarray(a).sum(), "new array"),
    (lambda a, b: np.array([a[0], b[0]]).sum(), "Python number|new array"),
    (lambda a, b: a @ np.eye(3) @ b, "from_transform"),
    (lambda a, b: (a[:, None] * np.ones(2000)).sum(), r"shape \(3, 2000\)"),
    (lambda a, b: a[:0].sum(), r"shape \(0,\)"),
    (lambda a, b: abs(a * 1j).sum(), "complex128"),
    (lambda a, b: a.astype(np.uint8).sum(), "converts to uint8"),
    (lambda a, b: np.reciprocal((a > 0).sum()), "reciprocal in int64"),
    (lambda a, b: ((a > 0) * np.uint8(200) * np.uint8(2)).sum(), "multiply in uint8"),
    (assign, "assigns to part"),
    (through_a_view, "in place"),
    (into_a_constant, "in place"),
    (lambda a, b: abs(a - b), "returns 3 values"),
    (lambda a, b: None, "returns NoneType"),
    (lambda a, b: sum(a * n for n in range(5000)).sum(), "more than 4096 steps"),
    (lambda a, b: a.sum() if isinstance(a, np.ndarray) else b.sum(), "more than the rows' values"),
    (lambda a, b: a.sum() + next(COUNTER), "more than the rows' values"),
]


@pytest.mark.parametrize(("formula", "reason"), REFUSED)
def test_refusals_give_the_reason_and_a_route(formula, reason):
    square(1.0)
    with pytest.raises(TypeError, match=f"metric 'f' cannot be traced.*({reason}).*from_compiled"):
        traced(formula, np.ones((2, 3)), np.ones((2, 3)))


def test_a_value_from_an_earlier_trace_is_refused():
    seen = []
    traced(lambda a, b: seen.append(b) or b.sum(), [[1]], [[1]])
    with pytest.raises(TypeError, match="keeps values from one call to the next"):
        traced(lambda a, b: (a * seen[0]).sum(), [[1]], [[1]])


def test_a_formula_over_counts_is_checked_too():
    metric = Metric.from_counts("f", lambda both, a, b, neither: both + next(COUNTER))
    with pytest.raises(TypeError, match="metric 'f' cannot be traced"):
        knnkit.Index([[True, False]], metric)


def test_a_formulas_own_error_names_it():
    with pytest.raises(ValueError, match="metric 'f' failed: operands could not be broadcast"):
        traced(lambda a, b, w: (a * w).sum(), [[1, 2]], [[1, 2]], w=[1, 2, 3])


def test_a_scripts_formula_is_traced_again_for_each_use():
    metric = knnkit.Metric.from_formula("scaled", lambda a, b: factor * abs(a - b).sum())
    for factor in (1, 2):
        assert knnkit.pairwise_distances(np.eye(2), metric=metric)[0, 1] == 2 * factor
