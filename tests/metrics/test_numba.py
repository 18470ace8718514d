"""A numba function gives, bit for bit and in any block, what calling it gives."""

import pickle

import knnkit
import numba
import numpy as np
import pytest
from checks import assert_every_search
from knnkit import Metric, pairwise_distances
from knnkit.metrics import numba_lanes
from knnkit.metrics.numba_block import NumbaBlock, RowForm


def compiled(function, **options):
    return Metric.from_compiled("mine", function, **options)


def chi2(a, b):
    total = 0.0
    for column in range(len(a)):
        gap = a[column] - b[column]
        total += gap * gap / (a[column] + b[column] + 1e-9)
    return total


def branching(a, b):
    total = 0.0
    for x, y in zip(a, b):  # noqa: B905
        if x + y > 1:
            total = max(total, abs(x - y) / (x + y))
    return np.sqrt(total)


def with_parameters(a, b, weights, table, mode="sum", shift=None, *, p=2, cutoff):
    total = 0.0 if shift is None else shift
    for column in range(len(a)):
        term = weights[column] * table[column % 2, 1] * abs(a[column] - b[column]) ** p
        total = total + term if mode == "sum" else max(total, term)
        if total > cutoff:
            return np.inf
    return total


def allocating(a, b):
    return np.abs(np.sort(a) - np.sort(b)).sum()


def in_place(a, b):
    a -= b
    b[:] = 0
    return np.abs(a).max()


@numba.njit(["f8(f8[::1])", "f4(f4[::1])"])
def strict_helper(x):
    return x.max()


def uses_a_strict_helper(a, b):
    return abs(strict_helper(a) - strict_helper(b))


def searching(a, b):
    column = 0
    while column < len(a) and a[column] < b[column]:
        column += 1
    return column


def by_calling(function, Q, X, **params):
    function = function if hasattr(function, "py_func") else numba.njit(function)
    return np.array([[function(a.copy(), b.copy(), **params) for b in X] for a in Q], float)


@pytest.mark.parametrize(
    ("function", "dim", "lanes"),
    [
        (chi2, 1, 16),
        (chi2, 33, 16),
        (chi2, 300, 1),
        (numba.njit(branching), 9, 16),
        (allocating, 9, 1),
        (in_place, 9, 1),
        (uses_a_strict_helper, 9, None),
        (searching, 9, None),
    ],
)
def test_the_functions_own_values(function, dim, lanes, rng, capfd):
    Q, X = rng.random((5, dim), np.float32), rng.random((150, dim), np.float32)
    index = knnkit.Index(X, compiled(function))
    assert_every_search(index, Q, by_calling(function, Q, X), 4)
    wide = rng.random((5, dim))
    assert_every_search(index, wide, by_calling(function, wide, X.astype(float)), 4)
    assert capfd.readouterr().err == ""  # LLVM prints a remark for a loop that it cannot vectorise
    if lanes:
        kernels = NumbaBlock("", function, {}, RowForm(dim), True)._kernels
        assert {kernel.lanes for kernel in kernels} == {lanes}


@pytest.mark.parametrize("scalars", [{}, {"mode": "max", "shift": 0.25, "p": 1.5}])
def test_parameters_of_every_kind(scalars, rng):
    Q, X = rng.random((5, 4)), rng.random((150, 4))
    for table in rng.random((2, 2, 3)).astype(">f4"):
        params = {"weights": [1, 2, 0, 3], "table": table[:, ::-1], **scalars}
        index = knnkit.Index(X, compiled(with_parameters), params)
        native = {"weights": np.array([1, 2, 0, 3]), "table": table[:, ::-1].astype("f4")}
        given = {"mode": "sum", "shift": None, "p": 2} | scalars | native
        assert_every_search(index, Q, by_calling(with_parameters, Q, X, **given, cutoff=np.inf), 4)
    with pytest.raises(ValueError, match="unknown parameter 'cutoff'"):
        knnkit.Index(X, compiled(with_parameters), params | {"cutoff": 1})


def test_boolean_and_empty_arrays_as_parameters():
    metric = compiled(lambda a, b, mask, nothing: np.abs(a - b)[mask].sum() + len(nothing))
    params = {"mask": [True, False, True], "nothing": []}
    assert pairwise_distances([[0, 0, 0]], [[1, 2, 4]], metric, params) == 5


def test_the_cutoff_is_passed():
    def refuses(a, b, cutoff=np.inf):
        if cutoff < np.inf:
            raise OverflowError
        return abs(a[0] - b[0])

    X = np.arange(500.0)[:, None]
    assert pairwise_distances([[0]], X, compiled(refuses)).max() == 499
    with pytest.raises((OverflowError, ValueError), match="metric 'mine' failed"):
        knnkit.Index(X, compiled(refuses)).search([0], 1)


@pytest.mark.parametrize("dim", [3, 32, 300])
def test_fastmath_gives_a_pair_one_value_at_every_position(dim, rng):
    metric = compiled(numba.njit(fastmath=True, error_model="numpy")(chi2))
    a, b = rng.random((2, 20, dim), np.float32)
    matrix = pairwise_distances(np.tile(a, (4, 1)), np.tile(b, (7, 1)), metric)
    alone = [[pairwise_distances([x], [y], metric).item() for y in b] for x in a[:2]]
    np.testing.assert_array_equal(matrix, np.tile(matrix[:20, :20], (4, 7)))
    np.testing.assert_array_equal(matrix[:2, :20], alone)
    np.testing.assert_allclose(matrix[:20, :20], by_calling(chi2, a, b), 1e-5)


@pytest.mark.parametrize(
    ("signature", "dtype", "itemsize"),
    [
        (None, np.float32, 4),
        (None, np.uint8, 8),
        ("f8(f8[::1], f8[::1])", np.float32, 8),
        ("f4(f4[:], f4[:])", np.float32, 4),
        ("f4(f4[:], f4[:])", np.float64, 8),
    ],
)
def test_rows_are_float32_if_the_data_and_the_signature_allow(signature, dtype, itemsize):
    function = numba.njit(signature)(lambda a, b: a.itemsize + b.itemsize + 0.1)
    found = pairwise_distances(np.ones((1, 2), dtype), metric=compiled(function))
    result = np.float32 if signature and itemsize == 4 else np.float64
    assert found.item() == result(2 * itemsize + 0.1)


def test_constants_that_are_equal_in_python_keep_their_types():
    function = numba.njit(lambda a, b, t: abs(a[0] - b[0]) * t[0] ** t[1] + np.copysign(1, t[2]))
    for t in ((2, -1, 0), (2.0, -1.0, 0.0), (2.0, -1.0, -0.0), (2.0, -1.0, 0.0)):
        expected = function(np.zeros(1), np.ones(1), t)
        metric = compiled(function, allow_negative=True)
        assert pairwise_distances([[0]], [[1]], metric, {"t": t}) == expected


@pytest.mark.parametrize(
    ("kinds", "given", "passed"),
    [
        (["f8, f8[:]"], (2, [2]), (2, [2.0])),
        (["f4, f4[::1]"], (0.1, [0.3]), (0.1, np.float32([0.3]))),
        (["f8, i8[:]", "i8, i8[:]"], (2, [1]), (2, [1])),
        (["i8, i8[:]", "f8, i8[:]"], (2.5, [1]), (2.5, [1])),
    ],
)
def test_parameters_get_their_declared_types(kinds, given, passed):
    signatures = [f"f8(f8[:], f8[:], {own})" for own in kinds]
    function = numba.njit(signatures)(lambda a, b, s, w: abs(a[0] - b[0]) * s**-2 + w[0] ** -1)
    found = pairwise_distances([[0]], [[1]], compiled(function), {"s": given[0], "w": given[1]})
    assert found == function(np.zeros(1), np.ones(1), passed[0], np.array(passed[1]))


def miscompile(monkeypatch):
    real = numba_lanes._assembly
    monkeypatch.setattr(numba_lanes, "_assembly", lambda pair: real(pair).replace("fsub", "fadd"))


@pytest.mark.parametrize(
    "change", [miscompile, lambda patch: patch.setattr(numba_lanes, "_KERNEL", "another syntax")]
)
def test_an_unknown_numba_costs_only_speed(change, monkeypatch, rng):
    def gap(a, b):
        return abs(a[0] - b[0])

    change(monkeypatch)
    X = rng.random((20, 1))
    np.testing.assert_array_equal(pairwise_distances(X, metric=compiled(gap)), abs(X - X.T))
    assert NumbaBlock("", gap, {}, RowForm(1), False)._kernels[0].lanes == 1


def test_a_kernel_is_not_tried_outside_a_table():
    def costs(a, b, table):
        return table[int(a[0] * 1e12), int(b[0] * 1e12)]

    assert pairwise_distances([[0]], [[1e-12]], compiled(costs), {"table": [[1, 2]]}) == 2


def divides(a, b):
    return min(1 / (a[0] - b[0]), 5.0)


def raises(a, b):
    if a[0] == b[0]:
        raise KeyError(a[0] + np.ones(3).sum())
    return 1.0


@pytest.mark.parametrize(("function", "error"), [(divides, ZeroDivisionError), (raises, KeyError)])
def test_an_exception_reaches_the_caller(function, error, capfd):
    index = knnkit.Index(np.arange(100.0)[:, None], compiled(function))
    with pytest.raises(error, match="metric 'mine'"):
        index.search([[0.5], [77]], 1)
    assert index.search([0.5], 1).distances.shape == (1, 1)
    assert capfd.readouterr().err == ""


def test_nan_and_code_that_does_not_compile_are_errors():
    with pytest.raises(ValueError, match="metric 'mine' gave NaN"):
        pairwise_distances([[1], [2]], metric=compiled(lambda a, b: np.sqrt(a[0] - b[0])))
    with pytest.raises(numba.TypingError, match="metric 'mine'"):
        knnkit.Index([[1]], compiled(lambda a, b: a.no_such_thing))


def test_fitted_state_and_pickling(rng):
    def scaled(a, b, spread, unit):
        return abs(a[0] - b[0]) / spread[0] * unit

    metric = compiled(scaled, fit=lambda X: {"spread": X.std(axis=0), "unit": np.array(2.0)})
    X = rng.random((30, 1))
    index = pickle.loads(pickle.dumps(knnkit.Index(X, metric)))
    assert_every_search(index, X, abs(X - X.T) / X.std() * 2, 3)
