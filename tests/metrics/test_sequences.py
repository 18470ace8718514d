"""Edit distance against RapidFuzz, time warping against the plain programme, and every route."""

import ctypes
import functools
import pickle

import knnkit
import numpy as np
import oracle
import pytest
from checks import assert_every_search, assert_table
from hypothesis import given, settings
from hypothesis import strategies as st
from knnkit import Metric, pairwise_distances, testing
from rapidfuzz.distance import Levenshtein


def matrix_of(function, Q, X, **params):
    return np.array([[function(a, b, **params) for b in X] for a in Q], float)


def edited(rng, text, alphabet, edits):
    symbols = list(text)
    for _ in range(edits):
        at = rng.integers(len(symbols) + 1)
        symbols[at : at + rng.integers(2)] = rng.choice(alphabet, rng.integers(2))
    return "".join(symbols)


def texts(rng, alphabet, lengths, count):
    """Families of near copies, so that cutoffs are tight."""
    alphabet = np.array(list(alphabet), object)
    roots = ["".join(rng.choice(alphabet, length)) for length in lengths]
    picks = rng.integers(len(roots), size=count)
    return [edited(rng, roots[pick], alphabet, rng.choice([0, 1, 3, 12, 50])) for pick in picks]


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("alphabet", "lengths", "count"),
    [
        ("abcdefghijklmnopqrstuvwxyz", [0, 1, 4, 7, 9, 12] * 20, 1500),
        ("ab\0\xff", [0, 15, 31, 32, 33, 63, 64, 65, 97], 700),
        ("a\xe9\u4e2d\u6587\U0001f600\ud800\udc00\U0010ffff", [3, 40, 300], 300),
        ("ACGT", [5, 900, 3000], 90),
    ],
)
def test_levenshtein(alphabet, lengths, count, normalize, simd, rng):
    X = texts(rng, alphabet, lengths, count + 10)
    Q, X = [*X[:10], "", "zzz\u0416"], X[10:]
    matrix = matrix_of(Levenshtein.normalized_distance if normalize else Levenshtein.distance, Q, X)
    params = {"normalize": normalize}
    np.testing.assert_array_equal(pairwise_distances(Q, X, "levenshtein", params), matrix)
    for algorithm in ["auto", "brute"] + ["ball_tree"] * (not normalize):
        assert_every_search(knnkit.Index(X, "levenshtein", params, algorithm), Q, matrix, 3)


@given(st.lists(st.text(max_size=70), min_size=1, max_size=20))
@settings(max_examples=40)
def test_levenshtein_on_any_text(X):
    matrix = matrix_of(Levenshtein.distance, X, X)
    np.testing.assert_array_equal(pairwise_distances(X, metric="levenshtein"), matrix)
    assert_every_search(knnkit.Index(X, "levenshtein", algorithm="brute"), X, matrix, 1)


def test_levenshtein_on_numbers(rng):
    symbols = np.array([0, -0.0, 1, 255, 256, -1, 0.5, 2.0**53, 1e300])
    X = [rng.choice(symbols, length) for length in rng.integers(0, 50, 200)]
    codes = [np.searchsorted(np.sort(symbols), row).tolist() for row in X]
    index = knnkit.Index(X, "levenshtein", algorithm="brute")
    assert_every_search(index, X[:9], matrix_of(Levenshtein.distance, codes[:9], codes), 4)


def walks(rng, count, lengths, channels=()):
    return [rng.normal(size=(n, *channels)).cumsum(axis=0) for n in rng.choice(lengths, count)]


@pytest.mark.parametrize("window", [None, 0, 1, 4, 10**20])
@pytest.mark.parametrize(
    ("lengths", "channels"), [([24], ()), ([0, 1, 2, 3, 9, 11, 12, 20], ()), ([1, 7, 8, 10], (3,))]
)
def test_dtw(lengths, channels, window, monkeypatch, rng):
    X = [row.round(1) for row in walks(rng, 304, lengths, channels)]
    Q, X = X[:5], X[4:]
    matrix = matrix_of(oracle.time_warping, Q, X, window=window)
    for level in knnkit._knnkit.simd_levels():
        monkeypatch.setenv("KNNKIT_SIMD", level)
        np.testing.assert_array_equal(pairwise_distances(Q, X, "dtw", {"window": window}), matrix)
        assert_every_search(knnkit.Index(X, "dtw", {"window": window}), Q, matrix, 2)


@pytest.mark.parametrize("window", [None, 3, 40])
@pytest.mark.parametrize("channels", [(), (2,)])
def test_the_bounds_of_dtw_lose_no_neighbour(window, channels, rng):
    X = walks(rng, 2000, [70, 71, 75, 100], channels)
    Q = [row + rng.normal(0, 0.1, row.shape) for row in X[-10:]] + X[:5]
    matrix = pairwise_distances(Q, X, "dtw", {"window": window})
    assert_every_search(knnkit.Index(X, "dtw", {"window": window}), Q, matrix, 3)


@pytest.mark.parametrize("unit", [2.0**-1060, 2.0**-520, 2.0**510, 2.0**1010])
def test_dtw_at_the_ends_of_the_range(unit, rng):
    X = rng.integers(-9, 9, (600, 12)).astype(float)
    expected = pairwise_distances(X[:5], X, "dtw") * unit
    np.testing.assert_array_equal(pairwise_distances(X[:5] * unit, X * unit, "dtw"), expected)
    assert_every_search(knnkit.Index(X * unit, "dtw"), X[:5] * unit, expected, 3)


@pytest.mark.parametrize("metric", ["levenshtein", "dtw"])
def test_the_built_ins_pass_the_plugin_checks(metric):
    testing.check_metric(metric)


@pytest.mark.parametrize(
    ("X", "metric", "params", "problem"),
    [
        (["a"], "dtw", {}, "use 'levenshtein' for strings"),
        (np.ones((1, 2, 3)), "levenshtein", {}, "one channel, and the rows have 3"),
        ([[1]], "dtw", {"window": -1}, "window must be at least 0"),
        ([[1]], "dtw", {"window": 0.1}, "window must be an integer"),
        (["a"], "levenshtein", {"normalize": "no"}, "normalize must be True or False"),
    ],
)
def test_what_the_built_ins_refuse(X, metric, params, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        knnkit.Index(X, metric, params)


def summary_gap(a, b, factor=1.0):
    return factor * abs(a.sum() - b.sum()) + abs(len(a) - len(b)) + 100 * abs(a.ndim - b.ndim)


COUNT = ctypes.c_int64
DOUBLES, OFFSETS = ctypes.POINTER(ctypes.c_double), ctypes.POINTER(COUNT)


@ctypes.CFUNCTYPE(COUNT, *(DOUBLES, OFFSETS, COUNT) * 2, COUNT, DOUBLES, COUNT, DOUBLES, DOUBLES)
def block(queries, starts, n_queries, rows, row_starts, n_rows, channels, params, _, cutoffs, out):
    def listed(values, offsets, count):
        return [
            np.reshape(values[offsets[i] : offsets[i + 1]], (-1, channels)) for i in range(count)
        ]

    Q, X = listed(queries, starts, n_queries), listed(rows, row_starts, n_rows)
    np.ctypeslib.as_array(out, (n_queries, n_rows))[:] = matrix_of(
        summary_gap, Q, X, factor=params[0]
    )
    return n_queries * n_rows


ROUTES = {
    "callable": Metric.from_callable("mine", summary_gap, triangle=True),
    "batch": Metric.from_batch(
        "mine", lambda Q, X, factor: matrix_of(summary_gap, Q, X, factor=factor), triangle=True
    ),
    "numba": Metric.from_compiled("mine", summary_gap, triangle=True),
    "block": Metric.from_compiled("mine", block, {"factor": 1}, abi=2, triangle=True),
    "transform": Metric.from_transform(
        "mine", lambda rows, factor: [(factor * x.sum(), len(x)) for x in rows], "manhattan"
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("channels", [(), (1,), (2,)])
def test_every_route(route, channels, rng, tmp_path):
    X = [row.round() for row in walks(rng, 85, range(6), channels)]
    Q, X, metric = X[:5], X[5:], ROUTES[route]
    matrix = matrix_of(summary_gap, Q, X, factor=3)
    np.testing.assert_array_equal(pairwise_distances(Q, X, metric, {"factor": 3}), matrix)
    for algorithm in ("auto", "ball_tree"):
        index = knnkit.Index(X[:70], metric, {"factor": 3}, algorithm)
        index.add(X[70:])
        index.save(tmp_path / "index")
        for same in (index, knnkit.Index.load(tmp_path / "index", metric=metric)):
            assert_every_search(same, Q, matrix, 3)


def test_a_plain_function_of_two_strings():
    X = ["kitten", "", "sitting", "\U0001f600 kit", "a\0"]
    matrix = matrix_of(Levenshtein.distance, ["mitten"], X, weights=(1, 1, 2))
    assert_every_search(
        knnkit.Index(X, Levenshtein.distance, {"weights": (1, 1, 2)}), "mitten", matrix, 2
    )


@pytest.mark.parametrize(
    ("X", "shape"), [(["ab", "c"], None), ([[1, 2], [3]], (2,)), (np.ones((2, 2, 1)), (2, 1))]
)
def test_fit_check_and_the_function_get_rows_as_given(X, shape):
    seen = []

    def note(rows, result):
        seen.append(rows[0] if shape is None else (rows[0].shape, rows[0].dtype))
        return result

    options = {"fit": functools.partial(note, result={}), "check": lambda rows: note(rows, None)}
    metric = Metric.from_batch("mine", lambda Q, X: note(X, np.zeros((len(Q), len(X)))), **options)
    pairwise_distances(X, metric=metric)
    assert seen == ["ab" if shape is None else (shape, np.float64)] * 3


def test_numba_gets_code_points_and_cannot_read_beyond_a_row():
    def mismatches(a, b):
        count = 0
        for at in range(len(a)):
            count += a[at] != b[at]
        return count + a[0]

    metric = Metric.from_compiled("mine", mismatches)
    assert pairwise_distances(["\u4e2db"], ["\u4e2dcd"], metric) == 0x4E2D + 1
    with pytest.raises(IndexError, match="metric 'mine'"):
        pairwise_distances(["abc"], ["a"], metric)


def test_a_transform_can_lead_to_sequences():
    metric = Metric.from_transform(
        "any case", lambda rows: [x.lower() for x in rows], "levenshtein"
    )
    index = knnkit.Index(["Paris", "LONDON", "Rome"], metric, algorithm="ball_tree")
    index.add(["Lund"])
    for same in (index, pickle.loads(pickle.dumps(index))):
        assert_table(same.search("lOnDen", 2), ([[1, 3]], [[1, 3]]))
    slopes = Metric.from_transform("slopes", lambda rows: list(map(np.diff, rows)), "dtw")
    index = pickle.loads(pickle.dumps(knnkit.Index([[0, 1, 2], [5, 3]], slopes)))
    assert_table(index.search([7, 8], 2), ([[0, 3]], [[0, 1]]))


def test_a_table_takes_sequences_only_if_the_metric_declares_them():
    X, Q = [[1, 2], [3, 4]], [[1, 2, 3], [4]]
    with pytest.raises(ValueError, match=r"ragged.*sequences=True"):
        knnkit.Index(X, summary_gap).search(Q, 1)
    index = knnkit.Index(X, Metric.from_callable("mine", summary_gap, sequences=True))
    assert_table(index.search(Q, 1), ([[2], [2]], [[1], [0]]))
