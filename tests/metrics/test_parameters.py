"""A metric's parameters stay as they were given: beside plugins, in pickles and in files."""

import collections
import datetime
import pickle

import knnkit
import numpy as np
import pytest
from knnkit import Metric

X = np.eye(2)
Pair = collections.namedtuple("Pair", "u v")
SAVABLE = [
    np.array([["x", "yz"]]),
    np.array([b"x"]),
    np.array(["x", "yz"], np.dtypes.StringDType()),
    np.array([[1, "a"], [None, (2, 3)]], object),
    np.array(["2020-01-02"], "M8[D]"),
    np.array([1j]),
    np.array(2.5, np.float32),
    np.empty((0, 2), "U1"),
    np.float16(0.1),
    np.float32(0.1),
    np.float64(0.1),
    np.uint8(200),
    np.True_,
    np.str_("x"),
    {1: (2, [np.float32(3), None]), (4, "a"): {"array": 2**70}},
]
ONLY_PICKLED = [
    Pair(1, np.ones(2)),
    np.longdouble(1) / 3,
    np.zeros(2, [("a", int)]),
    collections.Counter("aab"),
    datetime.date(2020, 1, 2),
]
SEEN = []


def remember(Q, X, value):
    SEEN.append(value)
    return abs(Q[:, None] - X).sum(axis=2)


def received(index):
    index.search(X, 1)
    return repr(SEEN.pop())


def indexes(value):
    """With the value as a parameter, and as what `fit` returns."""
    given = Metric.from_batch("mine", remember)
    learned = Metric.from_batch("mine", remember, fit=lambda X: {"value": value})
    return [(given, knnkit.Index(X, given, {"value": value})), (learned, knnkit.Index(X, learned))]


@pytest.mark.parametrize("value", SAVABLE, ids=repr)
def test_a_parameter_comes_back_with_its_type(value, tmp_path):
    for metric, index in indexes(value):
        index.save(tmp_path / "index")
        loaded = knnkit.Index.load(tmp_path / "index", metric=metric)
        for same in (index, loaded, pickle.loads(pickle.dumps(index))):
            assert received(same) == repr(value)


@pytest.mark.parametrize("value", ONLY_PICKLED, ids=repr)
def test_what_a_file_would_change_is_refused_there(value, tmp_path):
    for _, index in indexes(value):
        assert received(pickle.loads(pickle.dumps(index))) == repr(value)
        with pytest.raises(TypeError, match=r"cannot hold the metric parameter.*pickle"):
            index.save(tmp_path / "index")


@pytest.mark.parametrize(
    "wrap", [lambda w: (w,), lambda w: [w], lambda w: {0: w}, lambda w: Pair(w, 0)]
)
def test_arrays_in_containers_are_copied_and_read_only(wrap):
    for _, index in indexes(value := wrap(np.ones(2))):
        before = received(index)
        value[0][0] += 1
        assert received(index) == before
        for same in (index, pickle.loads(pickle.dumps(index))):
            same.search(X, 1)
            assert not SEEN.pop()[0].flags.writeable


def test_a_transform_cannot_change_its_parameters():
    def stretch(rows, factors):
        factors[0] *= 2
        return rows * factors

    metric = Metric.from_transform("mine", stretch)
    with pytest.raises(ValueError, match=r"metric 'mine'.*read-only"):
        knnkit.Index(X, metric, {"factors": np.ones(2)})
    index = knnkit.Index(X, metric, {"factors": [1, 1]})
    for _ in range(2):
        assert index.search(X[0], 2).distances.tolist() == [[0, np.sqrt(5)]]


def test_calls_share_a_metric_only_if_its_parameters_are_the_same():
    for p in (1, 3, 1.0, 3):
        distance = knnkit.pairwise_distances([[0, 0]], [[2, 2]], "minkowski", {"p": p})
        assert distance == pytest.approx(2 * 2 ** (1 / p))
    with pytest.raises(ValueError, match="not True"):
        knnkit.pairwise_distances([[0, 0]], [[2, 2]], "minkowski", {"p": True})
