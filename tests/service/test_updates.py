"""Adding and removing rows. test_model.py holds any sequence of updates against the oracle."""

import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import knnkit
import numpy as np
import oracle
import pandas as pd
import pytest
from checks import assert_table
from service.kinds import APPROXIMATE, KINDS, clustered, recall


@pytest.mark.parametrize("algorithm", APPROXIMATE)
def test_approximate_indexes_keep_their_recall(algorithm, rng):
    X, Q = clustered(rng, 30_000), clustered(rng, 300)
    index = knnkit.Index(X[:20_000], algorithm=algorithm, recall=0.8)
    for start in range(20_000, 30_000, 2500):
        index.add(X[start : start + 2500])
        index.remove(rng.choice(index.ids, 500, replace=False))
    assert index.estimated_recall < 1
    found, live = index.search(Q), np.isin(np.arange(30_000), index.ids)
    assert live[found.indices].all()
    assert recall(found, knnkit.Index(X).search(Q, allow=live)) >= 0.795


@pytest.mark.parametrize("name", KINDS)
def test_an_empty_index_takes_any_kind(name, rng):
    kind = KINDS[name]
    rows = kind.draw(rng, 40)
    fresh = knnkit.Index(rows, kind.metric)
    index = pickle.loads(pickle.dumps(knnkit.Index.empty(fresh.dim, kind.metric)))
    assert (len(index), index.ids.tolist(), index.keys) == (0, [], None)
    assert (
        index.count_radius(rows, 1).tolist()
        == index.search_radius(rows, 1).counts.tolist()
        == [0] * 40
    )
    with pytest.raises(ValueError, match="only 0 rows"):
        index.search(rows, 1)
    index.remove([])
    assert index.add(rows).tolist() == list(range(40))
    assert_table(index.search(rows), fresh.search(rows))


def test_add_does_not_change_what_was_learned(rng):
    first, later = rng.normal(size=(50, 3)), 100 * rng.normal(size=(200, 3))
    index = knnkit.Index(first, "seuclidean")
    index.add(later)
    index.remove(range(50))
    expected = oracle.distances(first, later, "seuclidean", V=first.var(0, ddof=1))
    np.testing.assert_allclose(index.search(first, 200).distances, np.sort(expected), 1e-12)


def test_rows_widen_only_when_they_must():
    index = knnkit.Index(np.uint8([[1], [2], [3], [4], [5]]))
    index.add([6])
    assert index.rows(index.ids).dtype == np.uint8
    index.add([[0.1], [-300]])
    assert index.rows([[0, 5], [7, 6]]).tolist() == [[[1], [6]], [[-300], [0.1]]]
    assert index.search([0], 1).distances == 0.1


def test_a_failed_add_changes_nothing():
    def table(names, sizes):
        return pd.DataFrame({"name": names, "size": sizes})

    index = knnkit.Index(table(["a", "b"], [1, 2]), "gower", keys=["x", "y"])
    before = pickle.dumps(index)
    for rows, keys, message in [
        (table(["c", "d"], [1, np.inf]), ["v", "w"], "row 1, column 'size' of X is infinity"),
        (table(["c"], [1]), None, "has keys"),
        (table(["c"], [1]), ["v", "w"], "one key for each of 1 rows"),
        (table(["c"], [1]), [None], "key of row 0 is None"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            index.add(rows, keys)
    assert pickle.dumps(index) == before
    assert index.add(table(["c"], [1]), ["z"]).tolist() == [2]


def test_a_removal_that_fails_in_its_rebuild_changes_nothing(rng):
    failing = []

    def manhattan(Q, X):
        if failing:
            raise KeyboardInterrupt
        return abs(Q[:, None] - X).sum(-1)

    metric = knnkit.Metric.from_batch("m", manhattan, triangle=True)
    index = knnkit.Index(rng.random((50_000, 2)), metric, algorithm="ball_tree")
    index.prepare()
    failing.append(True)
    with pytest.raises(KeyboardInterrupt):
        index.remove(range(15_000))
    failing.clear()
    assert len(index) == index.count_radius([0, 0], 9) == 50_000


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (5, "unknown id 5"),
        ([0, -1], "unknown id -1"),
        (1, "removed"),
        ([0.0], "integer"),
        ([True], "integer"),
    ],
)
@pytest.mark.parametrize("method", ["remove", "rows"])
def test_bad_ids(ids, message, method):
    index = knnkit.Index(np.eye(5))
    index.remove([1, 1])
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(index, method)(ids)
    assert index.ids.tolist() == [0, 2, 3, 4]


def drawn(algorithm, rng, count):
    """Rows on which the algorithm really runs."""
    return clustered(rng, count) if algorithm in APPROXIMATE else rng.random((count, 3))


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree", *APPROXIMATE])
def test_no_reader_sees_a_document_missing_or_doubled(algorithm, rng, tmp_path):
    """Each document has three chunks close together, and the writer keeps replacing some."""
    documents = drawn(algorithm, rng, 4000)

    def chunks(keys):
        rows = documents[keys].repeat(3, axis=0)
        return rows + (1e-5 * rng.random(rows.shape)).astype(rows.dtype), keys.repeat(3)

    rows, keys = chunks(np.arange(4000))
    index, done = knnkit.Index(rows, algorithm=algorithm, keys=keys, recall=0.8), threading.Event()
    assert index.trace(documents[0])[0].algorithm == algorithm

    def read():
        searches = 0
        while not done.is_set():
            found = index.search(documents[:40], 4)
            assert (found.keys[:, :3] == np.arange(40)[:, None]).all()
            assert (found.keys[:, 3] != np.arange(40)).all()
            assert (np.ptp(found.indices[:, :3], axis=1) == 2).all(), "chunks of two versions"
            searches += 1
        return searches

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for step in range(100):
                index.upsert(*chunks(np.append(step % 40, rng.choice(3900, 20, False) + 40)))
                if step % 40 == 0:
                    index.save(tmp_path / "index")
        finally:
            done.set()
        assert all(reader.result() for reader in readers)
    assert len(index) == 12_000


def test_a_search_does_not_wait_for_a_writer(rng):
    index, inside, searched = (
        knnkit.Index(rng.random((99, 3))),
        threading.Event(),
        threading.Event(),
    )

    class Slow:
        def __array__(self, dtype=None, copy=None):
            inside.set()
            assert searched.wait(60)
            return np.zeros((1, 3))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(index.add, Slow())
        inside.wait()
        assert index.count_radius([0, 0, 0], 9) == len(pickle.loads(pickle.dumps(index))) == 99
        searched.set()
        assert writer.result().tolist() == [99]


def test_the_last_of_concurrent_saves_holds_every_row(rng, tmp_path):
    index = knnkit.Index(rng.random((20_000, 32), np.float32))

    def add_and_save(_):
        index.add(np.ones(32, np.float32))
        index.save(tmp_path / "index")

    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            list(pool.map(add_and_save, range(4)))
            assert len(knnkit.Index.load(tmp_path / "index")) == len(index)


def test_an_update_from_inside_another_loses_neither():
    index, pending = knnkit.Index([[0]]), [[1]]

    class Meddling:
        def __array__(self, dtype=None, copy=None):
            if pending:
                index.add(pending.pop())
                assert len(pickle.loads(pickle.dumps(index))) == 2
            return np.array([[2]])

    assert index.add(Meddling()).tolist() == [2]
    assert index.rows(index.ids).tolist() == [[0], [1], [2]]


def test_a_metric_may_look_at_its_index(rng):
    seen = []

    def manhattan(Q, X):
        seen.append(repr(index))
        return abs(Q[:, None] - X).sum(-1)

    X = rng.random((500, 2))
    index = knnkit.Index(X, knnkit.Metric.from_batch("m", manhattan, triangle=True))
    assert index.search(X, 1).indices.ravel().tolist() == list(range(500))
    assert seen


def test_memory_follows_the_live_rows(rng):
    """Everything stored is in the segments, which a trace lists."""

    def batch(number):
        names = [f"u{i}" for i in range(500 * number, 500 * number + 500)]
        return np.array([[name, "a"] for name in names], object), names

    rows, keys = batch(0)
    index = knnkit.Index(rows, "hamming", keys=keys)
    for number in range(1, 60):
        index.add(*batch(number))
        index.remove(keys=batch(number - 1)[1])
    assert sum(step.rows for step in index.trace(["u0", "a"])) == len(index) == 500
    assert len(index._backend.schema.vocabularies[0].categories) <= 1000
    assert index.keys[[0, 29_500]].tolist() == [None, "u29500"]


def test_a_result_does_not_keep_the_index_alive(rng):
    index = knnkit.Index(rng.random((50, 2)), lambda a, b: 0.0, keys=range(50))
    found, metric = index.search([0, 0], 2), weakref.ref(index._backend.metric)
    del index
    gc.collect()
    assert (metric(), found.keys.tolist()) == (None, [[0, 1]])


@pytest.mark.parametrize("dim", [3, 40])
def test_segments_stay_few_and_share_their_bound(dim, rng):
    index = knnkit.Index(rng.random((30_000, dim)))
    for _ in range(300):
        index.add(rng.random((20, dim)))
    index.prepare()
    first, *later = index.trace(rng.random((50, dim)))
    assert 1 <= len(later) <= 8
    assert sum(step.scored for step in later) < first.scored / 2
    index.compact()
    assert [step.rows for step in index.trace(rng.random(dim))] == [36_000]


def test_threads_that_add_get_their_own_ids():
    index = knnkit.Index.empty(1)
    with ThreadPoolExecutor(4) as pool:
        ids = np.concatenate(list(pool.map(lambda value: index.add([value]), range(400))))
    assert index.rows(ids)[:, 0].tolist() == list(range(400))


@pytest.mark.parametrize(("name", "algorithm"), [("float32", "kd_tree"), ("sparse", "brute")])
def test_a_build_waits_until_queries_have_paid_for_it(name, algorithm, rng):
    kind = KINDS[name]
    X, Q = kind.draw(rng, 5000), kind.draw(rng, 1)
    index = knnkit.Index(X, kind.metric)
    before, first = pickle.dumps(index), index.search(Q)
    assert algorithm in repr(index)
    assert index.trace(Q)[0].algorithm == "direct"
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: index.search(Q), range(60)):
            assert_table(found, first)
    assert index.trace(Q)[0].algorithm == algorithm
    assert pickle.dumps(index) == before
