"""Keys, groups, views and the forms of a result."""

import copy
import pickle
import uuid

import knnkit
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import assert_table
from service.kinds import APPROXIMATE, clustered

LINE = np.arange(6.0)[:, None]
UUIDS = [uuid.UUID(int=number) for number in range(3)]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["a", "ü\0\ud800", ""], None),
        (np.array(["a", "bb", "ccc"]), None),
        (pd.Series(["a", "b", "c"], index=[9, 8, 7]), None),
        (pd.Series(["c", "a", "b"], dtype="category"), None),
        (pl.Series(["a", "b", "c"]), None),
        (pa.array([7, 8, 9]), [7, 8, 9]),
        (pa.array([x.bytes for x in UUIDS], pa.uuid()), UUIDS),
        (
            pd.Series(
                pa.array([x.bytes for x in UUIDS], pa.uuid()), dtype=pd.ArrowDtype(pa.uuid())
            ),
            UUIDS,
        ),
        (range(7, 10), None),
        (np.uint64([1, 2**63, 2**64 - 1]), None),
        ([1, "1", 2.5], None),
        ([-(10**30), np.int8(3), np.float32(0.5)], None),
        (UUIDS, None),
        ({"a": 1, "b": 2, "c": 3}.keys(), None),
    ],
    ids=lambda x: type(x).__name__,
)
def test_forms_of_keys_and_groups(labels, expected, tmp_path):
    expected = [*(expected or labels), "a much longer label"]
    index = knnkit.Index(LINE[:3], keys=labels, groups=labels)
    index.add([3], expected[3], expected[3])
    index.save(tmp_path / "index")
    for each in (index, knnkit.Index.load(tmp_path / "index", mmap=True)):
        found = each.search([-1], 4)
        assert found.keys.tolist() == each.keys[found.indices].tolist() == [expected]
        assert each.search(LINE[:4] * 0, 1, group=expected).indices.ravel().tolist() == [0, 1, 2, 3]
        assert each.search([0], 1, group=expected[2]).indices == 2
        each.remove(keys=expected[1])
        assert each.ids.tolist() == [0, 2, 3]


def test_equal_numbers_are_one_key():
    index = knnkit.Index(LINE[:3], keys=[1, 2.0, True])
    index.remove(keys=np.float32([1]))
    index.upsert([9], keys=[2])
    assert index.ids.tolist() == [3]


def test_the_keys_of_an_index_act_as_an_array():
    index = knnkit.Index(LINE[:3], keys=["a", "b", "c"])
    keys = index.keys
    assert (len(keys), keys.shape, keys[1], keys[-1], keys[:2].tolist()) == (
        3,
        (3,),
        "b",
        "c",
        ["a", "b"],
    )
    assert (keys == "b").tolist() == np.isin(keys, ["b"]).tolist() == [False, True, False]
    assert list(keys) == pd.Series(keys).tolist() == pickle.loads(pickle.dumps(keys)).tolist()
    with pytest.raises(ValueError, match="read-only"):
        keys[0] = 0
    with pytest.raises(IndexError):
        keys[3]


BAD = [["a"], {"a", "b"}, ["a", np.nan], ["a", None], [b"a", b"b"], [(1, 2), (3, 4)], np.eye(2)]


@pytest.mark.parametrize("bad", [*BAD, np.zeros(2, "M8[s]"), pd.array([1, None])])
@pytest.mark.parametrize("what", ["key", "group"])
def test_bad_labels_change_nothing(what, bad):
    index = knnkit.Index(LINE[:2], keys=["a", "b"], groups=["a", "b"])
    before = pickle.dumps(index)
    with pytest.raises((TypeError, ValueError), match=what):
        index.upsert(LINE[:2], **{"keys": ["a", "b"], "groups": ["a", "b"], f"{what}s": bad})
    with pytest.raises((TypeError, ValueError), match="group"):
        index.search(LINE[:2], 1, group=bad)
    assert pickle.dumps(index) == before


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({}, lambda x: x.add([0], keys=[1]), "without keys"),
        ({}, lambda x: x.upsert([0], keys=[1]), "without keys"),
        ({}, lambda x: x.add([0], groups=[1]), "without groups"),
        ({}, lambda x: x.remove(keys=[1]), "no keys"),
        ({}, lambda x: x.remove(), "either ids or keys"),
        ({"keys": "a"}, lambda x: x.remove([0], keys=["a"]), "either ids or keys"),
        ({"keys": "a"}, lambda x: x.upsert([0], None), "needs a key"),
        ({"keys": "a"}, lambda x: x.add(LINE[:2], "ab"), "one key for each of 2 rows"),
        ({"keys": "1"}, lambda x: x.remove(keys=[1]), "key 1 is unknown"),
        ({"keys": "a", "groups": 1}, lambda x: x.upsert([0], "a"), "has groups"),
        ({"groups": 1}, lambda x: x.search([0], 1, group="1"), "only 0 rows.* in group '1'"),
        ({"groups": 1}, lambda x: x.search([0], 1, group=np.nan), "the group is nan"),
        ({}, lambda x: x.view([1]), "unknown id 1"),
        ({}, lambda x: x.view([True, False]), "each of the 1 ids"),
        ({}, lambda x: x.view([0.0]), "integer ids"),
        ({}, lambda x: x.pairs(-1), "0 or more"),
    ],
)
def test_mistakes(options, call, message):
    index = knnkit.Index([[0]], **options)
    with pytest.raises((TypeError, ValueError), match=message):
        call(index)
    assert index.ids.tolist() == [0]


def test_an_index_keeps_its_keys_and_groups_while_it_is_empty():
    index = knnkit.Index.empty(1)
    assert index.search_radius([0], np.inf, 3, group="a", distinct=True).counts == 0
    index.upsert(LINE[:2], ["x", "x"], "a")
    index.remove(keys="x")
    index = pickle.loads(pickle.dumps(index))
    with pytest.raises(ValueError, match="has keys"):
        index.add([0], groups="a")
    assert index.upsert([0], "x", "a").tolist() == [2]


def test_distinct_finds_k_keys_behind_a_crowd_of_one(rng):
    X = np.r_[rng.random((3000, 3)) / 100, 1 + rng.random((3000, 3)), np.zeros((500, 3))]
    keys = np.r_[np.zeros(3000, int), np.arange(3000) // 3, np.arange(500) % 2 + 7]
    expected = oracle.nearest(knnkit.pairwise_distances(X[:20], X), 6, keys=keys)
    for algorithm in ("brute", "kd_tree", "ball_tree"):
        index = knnkit.Index(X, algorithm=algorithm, keys=keys)
        assert_table(index.search(X[:20], 6, distinct=True), expected)
    with pytest.raises(ValueError, match="only 1000 keys"):
        index.search(X[0], 1001, distinct=True)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_a_repeated_filter_gets_an_index_of_its_own(algorithm, rng):
    X, groups = rng.random((30_000, 4)), np.arange(30_000) % 30
    index = knnkit.Index(X, algorithm=algorithm, groups=groups)
    view = index.view(groups == 3)
    for subject, filters in (index, {"group": 3}), (view, {}):
        (step,) = subject.trace(X[0], **filters)
        assert step.masked or step.algorithm == "direct"
        answers = [subject.search(X[0], **filters) for _ in range(100)]
        assert_table(answers[0], answers[-1])
        (step,) = subject.trace(X[0], **filters)
        assert (step.algorithm, step.rows, step.masked) == (algorithm, 1000, False)
    index.prepare()
    assert {step.algorithm for step in index.trace(X[:30], group=range(30))} == {algorithm}


@pytest.mark.parametrize("algorithm", APPROXIMATE)
def test_large_groups_and_views_of_an_approximate_index_are_approximate(algorithm, rng):
    X, Q, groups = clustered(rng, 24_100), clustered(rng, 300), np.arange(24_100) // 12_000
    index = knnkit.Index(X, algorithm=algorithm, groups=groups, recall=0.9)
    loaded = pickle.loads(pickle.dumps(index))
    for subject, filters in (loaded, {"group": 1}), (index.view(groups == 1), {}):
        (step,) = subject.trace(Q, **filters)
        assert (step.algorithm, step.rows, step.masked) == (algorithm, 12_000, False)
        assert subject.measure_recall(Q, **filters) >= 0.89
        assert_table(subject.search(Q, **filters), index.search(Q, group=1))
    assert index.measure_recall(Q, group=2) == 1


def test_a_view_is_frozen_and_read_only():
    index = knnkit.Index(LINE, keys=list("abcdef"))
    view = index.view()
    index.upsert([[0.1]], ["a"])
    index.remove(keys=["b", "c", "d"])
    index.compact()
    assert view.search([0], 2, allow=np.ones(6, bool)).keys.tolist() == [["a", "b"]]
    assert (view.rows([1]).tolist(), view.view([]).ids.tolist()) == ([[1]], [])
    assert not any(hasattr(view, name) for name in ("add", "upsert", "remove", "compact"))
    with pytest.raises(ValueError, match="id 1 is unknown"):
        index.view([1])


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_result_as_a_frame(library):
    index = knnkit.Index(LINE, keys=list("abcdef"))
    frame = pa.table(index.search_radius([[0], [99], [4.75]], 1).to_frame(library))
    assert frame.to_pydict() == {
        "query": [0, 0, 2, 2],
        "rank": [0, 1, 0, 1],
        "id": [0, 1, 5, 4],
        "key": ["a", "b", "f", "e"],
        "distance": [0, 1, 0.25, 0.75],
    }
    plain = knnkit.Index(LINE).search([[0], [5]], 1)
    assert plain.keys is None
    assert pa.table(plain.to_frame(library)).column_names == ["query", "rank", "id", "distance"]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_frame_holds_keys_exactly(library):
    def column(keys):
        found = knnkit.Index(LINE[:3], keys=keys).search([0], 3).to_frame(library)["key"]
        return found.to_pylist() if library == "pyarrow" else found.to_list()

    for keys in ([1, 2**63 + 1, 3], [1, 2.5, -3], UUIDS):
        assert column(keys) == keys
    for keys in ([2**53 + 1, 0.5, 3], [1, "1", UUIDS[0]], [-1, 2**64 + 1, 10**400]):
        if library == "pyarrow":
            with pytest.raises(TypeError, match="no Arrow type"):
                column(keys)
        else:
            assert column(keys) == keys


def test_a_frame_without_neighbours_joins_on_its_keys():
    nothing = knnkit.Index(LINE[:2], keys=["a", "b"]).search_radius([9], 1)
    assert nothing.to_frame().merge(pd.DataFrame({"key": ["a"]})).empty
    assert nothing.to_frame("polars").join(pl.DataFrame({"key": ["a"]}), "key").is_empty()


def test_a_results_keys_can_be_removed():
    index = knnkit.Index(LINE, keys=list("aabcde"))
    index.remove(keys=index.search([[0], [5]], 2).keys)
    assert index.ids.tolist() == [2, 3]


def test_an_empty_list_adds_nothing():
    for index in (knnkit.Index(LINE[:1], keys=["a"]), knnkit.Index.empty(1)):
        before = pickle.dumps(index)
        assert index.upsert([], []).tolist() == index.add([]).tolist() == []
        assert pickle.dumps(index) == before
        with pytest.raises(ValueError, match="there are 1 keys"):
            index.upsert([], ["a"])


def test_a_few_keys_are_read_without_the_others(monkeypatch):
    keys = knnkit.Index(LINE, keys=list("abcdef")).keys
    monkeypatch.delattr(type(keys), "__array__")
    assert (keys.shape, keys[-1], keys[4:0:-2].tolist()) == ((6,), "f", ["e", "c"])
    assert keys[np.int8([[-6, 1]])].tolist() == [["a", "b"]]


def test_a_view_can_be_copied():
    view = knnkit.Index(LINE).view([1, 4])
    assert copy.copy(view).ids.tolist() == copy.deepcopy([view])[0].ids.tolist() == [1, 4]


def test_a_result_as_a_sparse_matrix_and_as_a_pickle():
    index = knnkit.Index(LINE, keys=list("abcdef"))
    table, lists = index.search([[0], [2.25]], 2), index.search_radius([[0], [2.25]], 1)
    index.remove(range(6))
    for found in (table, lists, *pickle.loads(pickle.dumps([table, lists]))):
        matrix = found.to_sparse()
        assert (matrix.shape, matrix.nnz) == ((2, 6), 4)
        assert matrix.toarray()[:, :4].tolist() == [[0, 1, 0, 0], [0, 0, 0.25, 0.75]]
        assert found.keys.ravel().tolist() == list("abcd")
    assert lists[1].keys.tolist() == ["c", "d"]
    distances, indices = table
    assert (distances is table.distances, indices is table.indices) == (True, True)


def test_stored_rows_as_queries_go_by_id_in_frames_and_matrices():
    index = knnkit.Index([[0], [1], [3], [7], [9]])
    index.remove([0, 2])
    nearest = index.search(None, 1), index.search_with_ties(None, 1)
    for found in (
        *nearest,
        index.search_radius(None, 6, 1),
        pickle.loads(pickle.dumps(nearest[0])),
    ):
        assert found.to_frame()[["query", "id"]].to_numpy().tolist() == [[1, 3], [3, 4], [4, 3]]
        graph = found.to_sparse()
        assert (graph.shape, dict(graph.todok())) == ((5, 5), {(1, 3): 6, (3, 4): 2, (4, 3): 2})
    assert dict(index.pairs(6).to_sparse().todok()) == {(1, 3): 6, (3, 4): 2}
    assert index.view([3, 4]).pairs(6).to_frame()["query"].tolist() == [3]
