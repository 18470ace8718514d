"""Adding and removing rows, with stable ids and keys."""

import pickle
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import knnkit
import numpy as np
import oracle
import pandas as pd
import pytest
from checks import assert_every_search, assert_table
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from knnkit.index import exact
from knnkit.index.choice import choose
from service.kinds import APPROXIMATE, CASES, KINDS, clustered, recall, take

POOL = 150
SEEDS = st.integers(0, 2**16)


class Service(RuleBasedStateMachine):
    """An index beside a list of the rows that it should hold. Rows come from a fixed pool."""

    def __init__(self, kind, algorithm, folder):
        super().__init__()
        self.kind, self.algorithm, self.path = kind, algorithm, Path(folder) / "index"
        self.pool = kind.draw(np.random.default_rng(0), POOL)
        # A metric that learns does so from the whole pool, which the index is built on.
        self.matrix = knnkit.pairwise_distances(self.pool, metric=kind.metric)
        self.source, self.live = np.arange(POOL), np.ones(POOL, bool)  # by id

    @initialize(key=st.sampled_from([None, int, str]))
    def build(self, key):
        self.key = key
        keys = self.keys(range(POOL))
        self.index = knnkit.Index(self.pool, self.kind.metric, None, self.algorithm, keys=keys)

    def keys(self, ids):
        return self.key and [self.key(1000 - id) for id in ids]

    @rule(
        picks=st.lists(st.integers(0, POOL - 1), min_size=1, max_size=4),
        times=st.sampled_from([1, 1, 25]),
    )
    def add(self, picks, times):
        picks = (np.array(picks)[:, None] + np.arange(times)).ravel() % POOL
        ids = range(len(self.source), len(self.source) + len(picks))
        assert self.index.add(take(self.pool, picks), self.keys(ids)).tolist() == list(ids)
        self.source = np.append(self.source, picks)
        self.live = np.append(self.live, np.ones(len(picks), bool))

    @rule(share=st.sampled_from([0.01, 0.2, 0.6, 1]), seed=SEEDS)
    def remove(self, share, seed):
        doomed = self.live & (np.random.default_rng(seed).random(len(self.live)) < share)
        self.index.remove(np.flatnonzero(doomed)[::-1])
        self.live &= ~doomed

    @rule()
    def fail_to_remove(self):
        unknown = np.append(np.flatnonzero(~self.live), len(self.live))[0]
        with pytest.raises(ValueError, match=f"{unknown}"):
            self.index.remove([*np.flatnonzero(self.live)[:3], unknown])

    @rule(how=st.sampled_from(["load", "mmap", "pickle", "save only"]))
    def persist(self, how):
        self.index.save(self.path)
        if how == "pickle":
            self.index = pickle.loads(pickle.dumps(self.index))
        elif how != "save only":
            self.index = knnkit.Index.load(self.path, mmap=how == "mmap")

    @precondition(lambda self: self.live.sum() > 1)
    @rule(
        own=st.booleans(),
        share=st.sampled_from([None, 0.05, 0.7]),
        excluding=st.booleans(),
        seed=SEEDS,
    )
    def search(self, own, share, excluding, seed):
        rng, ids = np.random.default_rng(seed), np.flatnonzero(self.live)
        picks = self.source[ids] if own else rng.integers(0, POOL, 6)
        permitted, filters = np.tile(self.live, (len(picks), 1)), {}
        if own:
            permitted[np.arange(len(ids)), ids] = False
        if share:
            filters["allow"] = rng.random(len(self.live)) < share
            permitted &= filters["allow"]
        if excluding:
            filters["exclude"] = rng.integers(0, len(self.live), (len(picks), 20))
            np.put_along_axis(permitted, filters["exclude"], False, 1)
        queries, k = None if own else take(self.pool, picks), min(permitted.sum(1).min(), 5)
        if k:
            matrix = self.matrix[picks][:, self.source]
            assert_every_search(self.index, queries, matrix, k, permitted, **filters)
        else:
            with pytest.raises(ValueError, match="only 0 rows"):
                self.index.search(queries, 1, **filters)

    @invariant()
    def holds_the_live_rows(self):
        ids, index = np.flatnonzero(self.live), self.index
        assert len(index) == len(ids)
        np.testing.assert_array_equal(index.ids, ids)
        assert (self.key and index.keys[ids].tolist()) == self.keys(ids.tolist())
        found = index.search_radius(take(self.pool, [0]), np.inf)[0]
        assert_table(found, oracle.select(self.matrix[:1, self.source], permitted=self.live)[0])


@pytest.mark.parametrize(("kind", "algorithm"), [*CASES, *(("float32", a) for a in APPROXIMATE)])
def test_any_sequence_of_calls(kind, algorithm):
    with tempfile.TemporaryDirectory() as folder:
        run_state_machine_as_test(
            lambda: Service(KINDS[kind], algorithm, folder),
            settings=settings(max_examples=8, stateful_step_count=25),
        )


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


def test_an_interrupted_removal_changes_nothing(rng, monkeypatch):
    index = knnkit.Index(rng.random((100, 3)))
    index.remove(0)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("knnkit.index.segment.Segment.build", interrupt)
        index.remove(range(1, 90))
    index.remove(99)
    assert index.ids.tolist() == sorted(index.search([0, 0, 0], 98).indices[0]) == [*range(1, 99)]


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


@pytest.mark.parametrize(
    "keys",
    [
        ["a", "ü\0", ""],
        np.array(["a", "bb", "ccc"]),
        pd.Series(["a", "b", "c"], index=[9, 8, 7]),
        range(7, 10),
        np.uint64([1, 2**63, 2**64 - 1]),
        [1, "1", 2.5],
        {"a": 1, "b": 2, "c": 3}.keys(),
    ],
    ids=repr,
)
def test_keys(keys, tmp_path):
    index = knnkit.Index([[0], [1], [2]], keys=keys)
    index.add([3], keys="a much longer key")
    index.save(tmp_path / "index")
    for copy in (index, knnkit.Index.load(tmp_path / "index")):
        assert copy.keys[copy.search([-1], 4).indices].tolist() == [[*keys, "a much longer key"]]
        with pytest.raises(ValueError, match="read-only"):
            copy.keys[0] = 0


@pytest.mark.parametrize(
    "keys",
    [["a"], {"a", "b"}, "ab", ["a", np.nan], [(1, 2), (3, 4)], np.eye(2), np.zeros(2, "M8[s]")],
)
def test_bad_keys(keys):
    with pytest.raises((TypeError, ValueError), match="key"):
        knnkit.Index(np.eye(2), keys=keys)


def test_keys_cannot_start_later():
    with pytest.raises(ValueError, match="without keys"):
        knnkit.Index(np.eye(2)).add([0, 0], keys=[1])


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree", *APPROXIMATE])
def test_threads_see_one_state_while_another_updates(algorithm, tmp_path):
    """Row i is at i. The writer moves a window of rows along, ten at a time."""
    index = knnkit.Index(np.arange(300.0)[:, None], algorithm=algorithm, keys=range(300))
    done, seen = threading.Event(), []

    def read():
        while not done.is_set():
            found = index.search_radius([[-1], [-1]], np.inf)
            seen.append((*found, index.keys[found[0].indices]))

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    try:
        for start in range(0, 1500, 10):
            new = np.arange(start + 300, start + 310)
            index.add(new[:, None], keys=new)
            index.remove(range(start, start + 10))
            if start % 400 == 0:
                index.save(tmp_path / "index")
    finally:
        done.set()
        for reader in readers:
            reader.join()
    assert seen
    for first, second, keys in seen:
        start, count = first.indices[0], len(first.indices)
        assert (start % 10, count) in ((0, 300), (0, 310))
        window = np.arange(start, start + count)
        assert first.indices.tolist() == second.indices.tolist() == keys.tolist() == window.tolist()
        assert first.distances.tolist() == (window + 1).tolist()


def test_threads_that_add_get_their_own_ids():
    index = knnkit.Index.empty(1)
    with ThreadPoolExecutor(4) as pool:
        ids = np.concatenate(list(pool.map(lambda value: index.add([value]), range(400))))
    assert index.rows(ids)[:, 0].tolist() == list(range(400))


@pytest.mark.parametrize("name", ["float32", "sparse"])
def test_threads_share_a_build_that_was_put_off(name, rng, monkeypatch):
    kind, builds = KINDS[name], []
    X, Q = kind.draw(rng, 5000), kind.draw(rng, 1)
    monkeypatch.setattr(exact, "choose", lambda *args: builds.append(1) or choose(*args))
    index = knnkit.Index(X, kind.metric)
    first = index.search(Q)
    assert not builds
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: index.search(Q), range(60)):
            assert_table(found, first)
    assert builds == [1]
