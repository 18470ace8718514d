"""The k-d trees against SciPy's: the same values, shapes and types."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.spatial
from knnkit import spatial
from knnkit.spatial import counting
from numpy.testing import assert_allclose, assert_array_equal

_rng = np.random.default_rng(0)
A, B = _rng.random((150, 3)), _rng.random((40, 3))
QUERIES = [
    *(_rng.random((*shape, 3)) * 3 - 1 for shape in [(), (1,), (30,), (2, 3), (0,), (2, 0)]),
    [0.5, 0.5, 0.5],
    np.array([0, 1, 0]),
    pd.DataFrame(B),
    np.float32(B[:, ::-1]),
]
BOXES = [None, 1, [1, 0, 1.5]]


@pytest.fixture(params=["KDTree", "cKDTree"])
def name(request):
    return request.param


@pytest.fixture(params=BOXES, ids=lambda box: f"box {box}")
def box(request):
    return request.param


@pytest.fixture(params=[1, 2, 3.5, np.inf])
def p(request):
    return request.param


def both(name, data, **options):
    return [getattr(library, name)(data, **options) for library in (spatial, scipy.spatial)]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, list) or np.asarray(theirs).dtype.kind == "O":
        assert np.array(ours, object).tolist() == np.array(theirs, object).tolist()
        assert getattr(ours, "shape", None) == getattr(theirs, "shape", None)
    else:
        assert_allclose(ours, theirs, rtol=1e-11, strict=True)


@pytest.mark.parametrize("k", [1, 4, 200, [1], [3, 1, 3], np.array([2, 151]), np.int32(2), 1.0])
@pytest.mark.parametrize("bound", [np.inf, 0.4, 0])
def test_query(name, box, p, k, bound):
    trees = both(name, A, boxsize=box)
    for x in QUERIES:
        assert_same(*(tree.query(x, k, 0, p, bound) for tree in trees))


@pytest.mark.parametrize("option", [{"return_sorted": True}, {"return_length": True}])
def test_query_ball_point(name, box, p, option, rng):
    trees = both(name, A, boxsize=box)
    for x in QUERIES:
        for r in (0, 0.0, 0.7, np.inf, rng.random(np.shape(x)[:-1])):
            assert_same(*(tree.query_ball_point(x, r, p, **option) for tree in trees))


@pytest.mark.parametrize("r", [0, 0.2, 9])
def test_pairs(name, box, p, r):
    (ours, theirs), others = both(name, A, boxsize=box), both(name, B, boxsize=box)
    expected = theirs.query_ball_tree(others[1], r, p)
    assert [ours.query_ball_tree(other, r, p) for other in others] == [expected] * 2
    assert ours.query_pairs(r, p) == theirs.query_pairs(r, p)
    arrays = (tree.query_pairs(r, p, output_type="ndarray") for tree in (ours, theirs))
    assert_same(*(pairs[np.lexsort(pairs.T)] for pairs in arrays))


@pytest.mark.parametrize("output", ["dok_matrix", "coo_matrix", "dict", "ndarray"])
@pytest.mark.parametrize("r", [0, 0.3])
def test_sparse_distance_matrix(box, p, r, output):
    trees, others = both("KDTree", A, boxsize=box), both("KDTree", np.r_[B, A[:2]], boxsize=box)
    ours, theirs = (
        tree.sparse_distance_matrix(other, r, p, output)
        for tree, other in zip(trees, others, strict=True)
    )
    assert type(ours) is type(theirs)
    if output == "ndarray":
        assert ours.dtype == theirs.dtype
        ours, theirs = ({(i, j): v for i, j, v in own.tolist()} for own in (ours, theirs))
    elif output != "dict":
        assert ours.shape == theirs.shape
        ours, theirs = (dict(own.todok()) for own in (ours, theirs))
    assert ours == pytest.approx(theirs)


@pytest.mark.parametrize("r", [0.3, [0.3], [0, 0.1, 0.1, 0.5], np.linspace(0, 1, 50), []])
@pytest.mark.parametrize("cumulative", [True, False])
def test_count_neighbors(box, p, r, cumulative, rng, monkeypatch):
    monkeypatch.setattr(counting, "_LISTED", 1000)
    trees, others = both("KDTree", A, boxsize=box), both("KDTree", B, boxsize=box)
    a, b = rng.random(len(A)), rng.normal(size=len(B))
    for weights in (None, (None, None), (a, None), (None, b), (a, b)):
        pairs = zip(trees, others, strict=True)
        assert_same(*(t.count_neighbors(o, r, p, weights, cumulative) for t, o in pairs))
    assert_same(*(tree.count_neighbors(tree, r, p, a, cumulative) for tree in trees))


def test_radii_in_any_order():
    assert_same(*(tree.count_neighbors(tree, [0.5, 0, 0.2, 0.5]) for tree in both("KDTree", A)))


def test_an_empty_tree(name):
    for method, arguments in [
        ("query", (B[0],)),
        ("query", (B, 2)),
        ("query_ball_point", (B, 1)),
        ("query_ball_point", (B[0], 1)),
        ("query_ball_point", (B, 1, 2, 0, 1, None, True)),
        ("query_pairs", (1, 2, 0, "ndarray")),
    ]:
        assert_same(*(getattr(t, method)(*arguments) for t in both(name, np.empty((0, 3)))))
    empty, full = getattr(spatial, name)(np.empty((0, 3))), getattr(spatial, name)(B)
    for one, other in [(empty, full), (full, empty), (empty, empty)]:
        assert one.query_ball_tree(other, 1) == [[]] * one.n
        assert one.count_neighbors(other, [0, 1]).tolist() == [0, 0]
        assert one.sparse_distance_matrix(other, 1).shape == (one.n, other.n)


def test_boundaries_and_ties():
    tree = spatial.KDTree([[1], [-1], [0], [1]])
    assert_array_equal(tree.query(0, 4), [[0, 1, 1, 1], [2, 0, 1, 3]])
    assert_array_equal(tree.query(0, 2, distance_upper_bound=1), [[0, np.inf], [2, 4]])
    assert tree.query_ball_point([[0]] * 3, [-1, 1, np.nan]).tolist() == [[], [0, 1, 2, 3], []]
    assert tree.query_ball_point([[0]] * 2, [-1, 0], return_length=True).tolist() == [0, 1]
    assert tree.count_neighbors(tree, [-1, 0]).tolist() == [0, 6]
    assert tree.query_pairs(-1) == set()
    rounded = spatial.KDTree([[0.1], [0.4]])  # 0.4 - 0.1 > 0.3
    assert (rounded.query_pairs(0.3), rounded.query_pairs(0.3, eps=0.1)) == (set(), {(0, 1)})


def test_attributes_and_signatures(name, box):
    ours, theirs = both(name, A, boxsize=box)
    for attribute, expected in inspect.getmembers(theirs):
        if attribute.startswith("_") or attribute == "tree":
            continue
        if expected is None or isinstance(expected, type):
            assert getattr(ours, attribute) is expected
        elif not callable(expected):
            assert_same(getattr(ours, attribute), expected)
        else:
            signatures = (inspect.signature(getattr(t, attribute)) for t in both("KDTree", B))
            found, wanted = (
                [(p.name, p.default) for p in s.parameters.values()] for s in signatures
            )
            assert found == wanted
    assert (ours.tree.split, ours.tree.children) == (theirs.tree.split, theirs.tree.children)
    assert ours.data is A
    assert not np.shares_memory(getattr(spatial, name)(A, copy_data=True).data, A)


def test_pickles(name, box):
    tree = getattr(spatial, name)(A, boxsize=box)
    assert tree.size > 1
    loaded = pickle.loads(pickle.dumps(tree))
    assert type(loaded) is type(tree)
    assert_same(loaded.query(B[0], 3), tree.query(B[0], 3))


@pytest.mark.parametrize(("workers", "n_jobs"), [((), None), ((1,), 1), ((-1,), -1), ((64,), 64)])
def test_workers(workers, n_jobs):
    tree = spatial.KDTree(A)
    assert_same(tree.query(B, 2, 0, 2, np.inf, *workers), scipy.spatial.KDTree(A).query(B, 2))
    assert tree._indexes[2].n_jobs == n_jobs


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: type(t)([1, 2]), "shape"),
        (lambda t: type(t)([[0], [np.nan]]), r"finite.*\[1, 0\]"),
        (lambda t: type(t)([[1j]]), "complex"),
        (lambda t: type(t)(A, leafsize=0), "leafsize"),
        (lambda t: type(t)([[1.0]], boxsize=1), "outside the periodic box"),
        (lambda t: type(t)([[-0.1]], boxsize=1), "outside the periodic box"),
        (lambda t: t.query(np.array([0, np.inf, 0])), "must be finite"),
        (lambda t: t.query(np.zeros(2)), "length 3"),
        (lambda t: t.query(B[0] * 1j), "complex"),
        (lambda t: t.query(B[0], None), "k must be"),
        (lambda t: t.query(B[0], 0), "k must be"),
        (lambda t: t.query(B, [0, 1]), "k must be"),
        (lambda t: t.query(B[0], p=0.5), "p-norms"),
        (lambda t: t.query(B[0], workers=0), "workers"),
        (lambda t: t.query_ball_point(B, 1, workers=-2), "workers"),
        (lambda t: t.query_ball_point(B, [1, 2]), "broadcast"),
        (lambda t: t.query_ball_tree(B, 1), "must be a KDTree"),
        (lambda t: t.query_ball_tree(type(t)([[1]]), 1), "dimensionality"),
        (lambda t: t.query_pairs(1, output_type="list"), "output type"),
        (lambda t: t.count_neighbors(t, [[1]]), "one-dimensional"),
        (lambda t: t.count_neighbors(t, [1, 0], cumulative=False), "non-decreasing"),
        (lambda t: t.count_neighbors(t, 1, weights=[1]), "150 points"),
        (lambda t: t.count_neighbors(type(t)(A), 1, weights=A[:, 0]), "tuple of weights"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(spatial.KDTree(A))


def test_scipy_is_not_imported():
    script = (
        "import sys; from knnkit.spatial import *; tree = KDTree([[0], [1]]); tree.query([0]); "
        "tree.query_pairs(1); tree.count_neighbors(tree, 1); pdist([[0], [1]]); "
        "cdist([[0]], [[1]]); assert not {'sklearn', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
