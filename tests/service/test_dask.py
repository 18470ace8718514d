"""ShardedIndex on a cluster of two worker processes."""

import gc
import json
import os
import pickle
import shutil
import time
import uuid
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import knnkit
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse
from checks import assert_every_search, assert_table
from distributed import Client, LocalCluster, futures_of
from knnkit.dask import ShardedIndex
from safetensors import safe_open
from service.kinds import KINDS, clustered, recall


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as c,
    ):
        yield c


@pytest.fixture
def grid(rng):
    """Rows and queries on which most k-th places are tied, across shards."""
    return rng.integers(0, 3, (2, 300, 4)).astype(np.float32)


def assert_as_one_index(X, Q, chunks, metric="euclidean", params=None, **options):
    sharded = ShardedIndex(da.from_array(X, chunks, asarray=False), metric, params, **options)
    assert_every_search(sharded, Q, knnkit.pairwise_distances(Q, X, metric, params), 7)


def frame_of(*partitions):
    """A Dask frame whose partitions keep the types that they have."""
    return dd.from_delayed([*map(dask.delayed, partitions)], partitions[0][:0], verify_meta=False)


def kill_a_worker(client):
    """Kill one without warning, and wait until the scheduler knows."""
    address, pid = next(iter(client.run(os.getpid).items()))
    psutil.Process(pid).kill()
    wait_until(lambda: address not in client.nthreads())


def replace_the_worker(client):
    """Its nanny usually does. But a cluster closes a late nanny, and must be scaled again."""

    def has_two():
        client.cluster.scale(2)
        return len(client.nthreads()) == 2

    wait_until(has_two)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def shards_of(client):
    """The sizes that the scheduler has for the shards."""

    def sizes(dask_scheduler):
        tasks = dask_scheduler.tasks.values()
        return {task.key: task.nbytes for task in tasks if str(task.type).endswith(".Shard")}

    return client.run_on_scheduler(sizes)


@pytest.mark.parametrize(
    "chunks", [(100, 4), (300, 4), (70, 3), ((3, 0, 1, 296), 4)], ids=str
)  # fmt: skip
def test_any_chunks(client, grid, chunks):
    assert_as_one_index(grid[0], grid[1][:20], chunks)


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
def test_trees(client, grid, algorithm):
    assert_as_one_index(grid[0], grid[1][:20], (120, 4), "manhattan", algorithm=algorithm)


@pytest.mark.parametrize("metric", ["mahalanobis", "seuclidean", "gower", "inner_product"])
def test_every_shard_has_what_one_index_would_learn(client, rng, metric):
    X = rng.normal(size=(240, 3)) * np.arange(1, 241)[:, None]  # no two chunks are alike
    assert_as_one_index(X, X[::20] + 1, (80, 3), metric)


@pytest.mark.parametrize("kind", ["strings", "series", "table", "channels"])
def test_sequences(client, rng, kind):
    series = [rng.integers(97, 100, length) for length in rng.integers(1, 7, 90)]
    X = {
        "strings": np.array(["".join(map(chr, row)) for row in series]),
        "series": np.fromiter(series, object),
        "table": rng.random((90, 5)),
        "channels": rng.random((90, 5, 2)),
    }[kind]
    metric = "levenshtein" if kind == "strings" else "dtw"
    rows, matrix = da.from_array(X, 40), knnkit.pairwise_distances(X[:9], X, metric)
    sharded = ShardedIndex(rows, metric)
    assert_every_search(sharded, X[:9], matrix, 7)
    assert_table(sharded.search(rows[:9], 3), knnkit.Index(X, metric).search(X[:9], 3))
    assert_table(sharded.search(None, 3), knnkit.Index(X, metric).search(None, 3))


def test_a_lower_bound(client, grid, tmp_path):
    metric = knnkit.Metric.from_formula("mine", lambda a, b: abs(a - b).sum(), lower_bound="l2")
    assert_as_one_index(grid[0], grid[1][:20], (120, 4), metric, algorithm="kd_tree")
    ShardedIndex(da.from_array(grid[0], (120, 4)), metric, algorithm="kd_tree").save(tmp_path)
    loaded = ShardedIndex.load(tmp_path, metric=metric)
    assert_table(loaded.search(grid[1]), knnkit.Index(grid[0], metric).search(grid[1]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_pinned_type(client, rng, dtype):
    X = rng.normal(size=(60, 3))
    sharded = ShardedIndex(da.from_array(X, (20, 3)), "seuclidean", dtype=dtype)
    index = knnkit.Index(X, "seuclidean", dtype=dtype)
    for queries in (X, None):
        assert_table(sharded.search(queries), index.search(queries))
    X[45, 1] = 1e39
    with pytest.raises(ValueError, match="row 45, column 1 of X"):
        ShardedIndex(da.from_array(X, (20, 3)), dtype=dtype)


def test_learning_from_a_sample(client, rng):
    X = rng.normal(size=(240, 3)) * np.arange(1, 241)[:, None]
    sharded = ShardedIndex(da.from_array(X, (80, 3)), "seuclidean", sample=24)
    expected = knnkit.Index(X, "seuclidean", {"V": X[::10].var(0, ddof=1)}).search(X[:9])
    found = sharded.search(X[:9])
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.distances, expected.distances, 1e-12)


def test_other_kinds_of_data(client, rng):
    bits = rng.random((200, 20)) < 0.3
    assert_as_one_index(bits, bits[:9], (70, 20), "jaccard")
    sparse = scipy.sparse.csr_matrix(bits * rng.normal(size=bits.shape))
    assert_as_one_index(sparse, sparse[:9], (70, 20), "cosine")
    strings = np.array(["".join(row) for row in rng.choice(list("ACGT"), (200, 6))])
    assert_as_one_index(strings, strings[:9], 70, "hamming")
    mixed = np.column_stack([strings.astype("U2").astype(object), rng.random(200)])
    assert_as_one_index(mixed, mixed[:9], (70, 2), "gower")


def test_queries_as_dask_arrays(client, grid):
    X, Q = grid
    sharded, index = ShardedIndex(da.from_array(X, (100, 4))), knnkit.Index(X)
    lazy = da.from_array(Q, (77, 3))
    assert_every_search(sharded, lazy, knnkit.pairwise_distances(Q, X), 5)
    assert_table(sharded.search(lazy[0]), index.search(Q[0]))
    assert_table(sharded.search(lazy[lazy[:, 0] > 0]), index.search(Q[Q[:, 0] > 0]))
    assert sharded.search(Q[:0]).indices.shape == (0, 10)


@pytest.mark.parametrize("least_to_stagger", [1, 1000])
def test_filters_and_own_neighbours(client, grid, rng, monkeypatch, least_to_stagger):
    monkeypatch.setattr("knnkit.dask.search._LEAST_TO_STAGGER", least_to_stagger)
    monkeypatch.setattr("knnkit.dask.search._WAITING_NEIGHBORS", 20_000)  # several rounds of blocks
    X = grid[0]
    sharded, matrix = ShardedIndex(da.from_array(X, (100, 4))), knnkit.pairwise_distances(X)
    allow, exclude = rng.random(300) < 0.5, rng.integers(0, 300, (300, 40))
    allow[100:200] = False
    permitted = allow & ~np.eye(300, dtype=bool)
    np.put_along_axis(permitted, exclude, False, 1)
    filters = {"allow": allow, "exclude": exclude}
    assert_every_search(sharded, None, matrix, 30, permitted, **filters)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_a_large_batch(client, grid, rng, metric):
    assert_as_one_index(grid[0], rng.integers(0, 3, (2500, 4)), ((3, 197, 100), 4), metric)


def test_approximate_shards(client, rng):
    X, Q = clustered(rng, 12_000, 128), clustered(rng, 300, 128)
    sharded = ShardedIndex(da.from_array(X, (6000, 128)), algorithm="ivf", recall=0.8)
    exact = knnkit.Index(X).search(Q)
    assert 0.795 <= recall(sharded.search(Q), exact) == sharded.measure_recall(Q) < 1
    assert recall(sharded.search(Q, recall=0.99), exact) >= 0.985
    assert_table(sharded.search(Q, recall=1), exact)
    halves = [knnkit.Index(half, algorithm="ivf", recall=0.8) for half in np.split(X, 2)]
    assert sharded.estimated_recall == pytest.approx(np.mean([h.estimated_recall for h in halves]))


def test_plugins_from_a_script_reach_the_workers(client, grid, tmp_path):
    class Plugin:
        @knnkit.hookimpl
        def knnkit_metrics(self):
            return [
                knnkit.Metric.from_formula("cubes", lambda a, b: (abs(a - b) ** 3).sum()),
                knnkit.Metric.from_transform("half_cubes", lambda rows: rows / 2, base="cubes"),
            ]

    knnkit.plugins.register(plugin := Plugin())
    try:
        for metric in ("cubes", "half_cubes", lambda a, b: abs(a - b).max()):
            assert_as_one_index(grid[0][:60], grid[1][:5], (20, 4), metric)
        sharded = ShardedIndex(da.from_array(grid[0], (150, 4)), "half_cubes")
        sharded.save(tmp_path)
        assert_table(ShardedIndex.load(tmp_path).search(grid[1]), sharded.search(grid[1]))
    finally:
        knnkit.plugins.unregister(plugin)
    with pytest.raises(ValueError, match="needs the metric 'half_cubes'"):
        ShardedIndex.load(tmp_path)


def test_a_lower_bound_from_a_script_reaches_the_workers(client, grid, tmp_path):
    class Plugin:
        @knnkit.hookimpl
        def knnkit_metrics(self):
            return [
                knnkit.Metric.from_formula("gap", lambda a, b: abs(a - b).max(), triangle=True),
                knnkit.Metric.from_formula(
                    "gaps", lambda a, b: abs(a - b).sum(), lower_bound="gap"
                ),
            ]

    def forget():  # so that the workers know only what comes with the next task
        client.run(lambda: knnkit.plugins._adopted.clear())

    X, Q = grid[0], grid[1][:20]
    expected = knnkit.Index(X, "manhattan").search(Q)
    knnkit.plugins.register(plugin := Plugin())
    try:
        indexes = [ShardedIndex(da.from_array(X, (150, 4)), "gaps")]
        indexes[0].save(tmp_path)
        for mmap in (False, True):
            forget()
            indexes.append(ShardedIndex.load(tmp_path, mmap))
        for index in indexes:
            shard = futures_of(index)[0]
            moved = client.submit(pickle.dumps, shard).result()
            forget()
            assert client.submit(lambda data: len(pickle.loads(data).index), moved).result() == 150
            assert_table(index.search(Q), expected)
    finally:
        knnkit.plugins.unregister(plugin)


def test_errors_name_the_row_of_the_whole(client, grid):
    X, bad = grid[0], grid[1].copy()
    bad[250, 2] = np.nan
    with pytest.raises(ValueError, match="row 250, column 2 of X is NaN"):
        ShardedIndex(da.from_array(bad, (100, 4)))
    sharded = ShardedIndex(da.from_array(X, (100, 4)))
    for queries in (bad, da.from_array(bad, (100, 4))):
        with pytest.raises(ValueError, match="row 250, column 2 of Q is NaN"):
            sharded.search(queries)
        with pytest.raises(ValueError, match="3 columns"):
            sharded.search(queries[:, :3])
    with pytest.raises(ValueError, match="only 300 rows"):
        sharded.search(X, 301)
    with pytest.raises(ValueError, match="query 0 has only 2 rows"):
        sharded.search(X, 3, allow=np.arange(300) % 200 == 0)
    with pytest.raises(TypeError, match="Dask array"):
        ShardedIndex(X)
    for shape in ((0, 3), ()):
        with pytest.raises(ValueError, match="no rows"):
            ShardedIndex(da.zeros(shape))


# Keys and groups.


@pytest.mark.parametrize("least_to_stagger", [1, 1000])
def test_distinct_keys_and_groups(client, grid, rng, monkeypatch, least_to_stagger):
    monkeypatch.setattr("knnkit.dask.search._LEAST_TO_STAGGER", least_to_stagger)
    X, Q = grid[0], grid[1][:40]
    keys, groups = rng.integers(0, 40, 300).astype(str), rng.integers(0, 2, 300)
    groups[:100] = 2  # the shards differ in their groups, and share keys
    sharded = ShardedIndex(da.from_array(X, (100, 4)), keys=keys, groups=groups)
    matrix, each = knnkit.pairwise_distances(Q, X), rng.integers(0, 3, 40)
    assert_every_search(sharded, Q, matrix, 9, groups == 1, group=1)
    assert_every_search(sharded, Q, matrix, 9, groups == each[:, None], keys, group=each)
    others = ~np.eye(300, dtype=bool)
    assert_every_search(sharded, None, knnkit.pairwise_distances(X), 9, others, keys)
    with pytest.raises(ValueError, match="query 0 has only 40 keys"):
        sharded.search(Q, 41, distinct=True)
    with pytest.raises(ValueError, match="only 0 rows to choose from in group 'none'"):
        sharded.search(Q, group="none")


LABELS = {
    "integers": np.arange(300) % 70,
    "text": [f"key {row % 70}" for row in range(300)],
    "other types by shard": [*range(100), *map(str, range(100)), *(uuid.UUID(int=7),) * 100],
    "dask array": da.arange(300, chunks=77) % 70,
    "dask text": da.from_array((np.arange(300) % 70).astype(str), 100),
    "dask series": dd.from_pandas(pd.Series(np.arange(300) % 70).astype(str), 4),
    "dask categories": dd.from_pandas(pd.Series(np.arange(300) // 9), 2).astype("category"),
}


@pytest.mark.parametrize("kind", LABELS)
def test_results_know_their_keys(client, grid, monkeypatch, kind):
    monkeypatch.setattr("knnkit.dask.search._WAITING_NEIGHBORS", 200)  # two waves
    X, Q, labels = grid[0], grid[1][:20], LABELS[kind]
    (local,) = dask.compute(labels, traverse=False)
    sharded = ShardedIndex(da.from_array(X, (100, 4)), keys=labels, groups=labels)
    index = knnkit.Index(X, keys=local, groups=local)
    for search in (
        lambda index: index.search(Q, 5, distinct=True),
        lambda index: index.search_radius(Q[:2], 1.0, group=local[0]),
        lambda index: index.search(Q[:0]),
    ):
        found, expected = pickle.loads(pickle.dumps(search(sharded))), search(index)
        np.testing.assert_array_equal(found.keys, expected.keys, strict=True)
        pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
        matrices = (each.to_sparse().toarray() for each in (found, expected))
        np.testing.assert_array_equal(*matrices, strict=True)
    ids = np.array([[299, 0], [100, 0]])
    np.testing.assert_array_equal(sharded.keys[ids], index.keys[ids], strict=True)
    assert sharded.keys[150] == index.keys[150]


def test_unsuitable_labels(client, grid):
    X, keys = da.from_array(grid[0], (100, 4)), [*range(250), *[None] * 50]
    with pytest.raises(TypeError, match="the key of row 250 is None"):
        ShardedIndex(X, keys=keys)
    for short in (np.arange(299), da.arange(299, chunks=100)):
        with pytest.raises(ValueError, match="299 groups; give one group for each of 300 rows"):
            ShardedIndex(X, groups=short)
    sharded = ShardedIndex(X, groups="all")
    assert sharded.keys is sharded.search(grid[1], group="all").keys is None
    with pytest.raises(TypeError, match="the group of row 250 is None"):
        sharded.search(grid[1], group=keys)
    with pytest.raises(ValueError, match="build the index with keys="):
        sharded.search(grid[1], distinct=True)


COLUMNS = ["x", "a", "b", "c"]
TENANTS = pd.DataFrame({"tenant": range(9), "plan": 1})
REORDERINGS = {
    "merge": lambda frame: frame.merge(dd.from_pandas(TENANTS, 3), on="tenant"),
    "broadcast": lambda frame: frame.merge(dd.from_pandas(TENANTS, 2), broadcast=True),
    "merge into one partition": lambda frame: dd.from_pandas(TENANTS, 1).merge(frame),
    "sort": lambda frame: frame.sort_values("tenant"),
    "set_index": lambda frame: frame.set_index("tenant", drop=False),
    "p2p": lambda frame: frame.shuffle("tenant", shuffle_method="p2p"),
    "tasks": lambda frame: frame.shuffle("tenant", shuffle_method="tasks"),
    "disk": lambda frame: frame.shuffle("tenant", shuffle_method="disk"),
}


@pytest.fixture
def parquet(client, tmp_path):
    """A frame whose files Dask joins into fewer partitions, the fewer columns it needs."""
    ids = np.arange(120)
    table = pd.DataFrame({"id": ids, "tenant": ids % 9} | dict.fromkeys(COLUMNS, ids * 1.0))
    for number in range(4):
        table[number * 30 :][:30].to_parquet(tmp_path / f"{number}.parquet")
    return dd.read_parquet(tmp_path)


def assert_labels_match_rows(index):
    ids = np.arange(120)
    found = index.search(ids[:, None].repeat(4, 1), 1, group=ids % 9)
    np.testing.assert_array_equal(found.keys[:, 0], ids)
    assert not found.distances.any()


@pytest.mark.parametrize("how", REORDERINGS)
def test_labels_are_refused_where_dask_may_reorder_rows(parquet, how):
    frame = REORDERINGS[how](parquet)
    rows = frame[COLUMNS]
    for X in (rows, rows.values, rows.to_dask_array()[:, :2] * 2):
        with pytest.raises(ValueError, match=r"X come from a shuffle.*keys.*persist"):
            ShardedIndex(X, keys=frame["id"])
    with pytest.raises(ValueError, match=r"X come from a shuffle.*groups.*persist"):
        ShardedIndex(rows, groups=np.arange(120))
    with pytest.raises(ValueError, match=r"keys come from a shuffle.*persist"):
        ShardedIndex(da.ones((120, 4)), keys=frame["id"])


def test_labels_of_a_persisted_frame_outlive_a_worker(client, parquet):
    def labelled(frame, X):
        return ShardedIndex(X, keys=frame["id"], groups=frame["tenant"])

    merged = REORDERINGS["merge"](parquet)
    assert len(ShardedIndex(merged[COLUMNS], groups="all")) == 120
    plain = labelled(parquet, parquet[COLUMNS])
    with pytest.raises(ValueError, match=r"Q come from a shuffle.*persist"):
        plain.search(merged[COLUMNS], group=merged["tenant"])
    frame = merged.persist()
    indexes = [plain, labelled(frame, frame[COLUMNS]), labelled(frame, frame[COLUMNS].values)]
    found = plain.search(frame[COLUMNS], 1, group=frame["tenant"])
    np.testing.assert_array_equal(found.keys[:, 0], frame["id"].compute())
    del frame
    for index in indexes:
        assert_labels_match_rows(index)
    kill_a_worker(client)
    for index in indexes:
        assert_labels_match_rows(index)
    replace_the_worker(client)


# Tables whose chunks differ.


def assert_as_one_table(partitions, metric="gower", **options):
    frame = frame_of(*partitions)
    whole = frame.compute()
    sharded, index = ShardedIndex(frame, metric, **options), knnkit.Index(whole, metric)
    expected = index.search(whole, 5)
    assert_table(sharded.search(whole, 5), expected)
    assert_table(sharded.search(frame, 5), expected)
    assert_table(sharded.search(None, 5), index.search(None, 5))


def test_categories_levels_and_dates(client, rng):
    def partition(colours, sizes, scale):
        columns = {
            "colour": pd.Categorical(rng.choice(colours, 30)),
            "size": pd.Categorical(rng.choice(sizes, 30), ["S", "M", "L", "XL"], ordered=True),
            "weight": rng.integers(0, 2, 30) * scale,
            "born": pd.to_datetime(rng.integers(0, 10**18, 30)),
        }
        return pd.DataFrame(columns)

    parts = [partition(["red"], ["XL", "S"], 0), partition(["blue", "red"], ["M", "L"], 2.5)]
    assert_as_one_table([*parts, parts[0][:0], partition(["green", "blue"], ["S"], 90)])
    assert_as_one_table([part[["colour", "size"]] for part in parts], "hamming")


def test_columns_that_are_read_by_name(client, rng):
    places = pd.DataFrame(rng.random((40, 2)), columns=["longitude", "latitude"])
    assert_as_one_table([places[:15], places[15:]], "haversine")
    with pytest.raises(ValueError, match="columns of X differ"):
        ShardedIndex(frame_of(places, places.set_axis(["a", "b"], axis=1)))


def test_a_chunk_that_was_misread_is_refused(client):
    numbers, text = pd.DataFrame({"price": [100, 101, 900]}), pd.DataFrame({"price": ["?"]})
    with pytest.raises(ValueError, match=r"row 3, column 'price' of X is text \('\?'\)"):
        ShardedIndex(frame_of(numbers, text), "gower")
    with pytest.raises(ValueError, match="row 3, column 'price' of X is text"):
        ShardedIndex(frame_of(numbers, text), "gower", sample=2)
    zips = pd.DataFrame({"zip": ["10001", "K1A", "K2B"]}), pd.DataFrame({"zip": [10001]})
    with pytest.raises(ValueError, match="row 3, column 'zip' of X is 10001, but the stored"):
        ShardedIndex(frame_of(*zips), "hamming")


def test_a_column_of_vectors(client, grid):
    X, column = grid[0], pd.Series(list(grid[0]))
    with dask.config.set({"dataframe.convert-string": False}):
        sharded = ShardedIndex(dd.from_pandas(column, 2))
        assert_table(sharded.search(dd.from_pandas(column[:9], 2)), knnkit.Index(X).search(X[:9]))
        column[250] = None
        with pytest.raises(ValueError, match="row 250 of X is missing"):
            ShardedIndex(dd.from_pandas(column, 2))


def test_what_a_sample_missed_is_refused(client):
    X = np.column_stack([np.arange(40.0), np.arange(40) == 25])
    with pytest.raises(ValueError, match=r"row 25 of X .* varies in column 1"):
        ShardedIndex(da.from_array(X, (20, 2)), "gower", sample=4)


def test_masked_values_are_not_learned_from(client, rng):
    X = np.ma.masked_greater(rng.normal(size=(60, 3)), 1)
    assert_as_one_index(X, X[:9], (20, 3), "gower")


# Folders.


@pytest.fixture
def saved(client, grid, tmp_path):
    """A folder, and its index."""
    index = ShardedIndex(da.from_array(grid[0], (150, 4)))
    index.save(tmp_path / "index")
    return tmp_path / "index", index


@pytest.mark.parametrize("name", [name for name in KINDS if name != "packed"])
def test_every_kind_of_data_is_saved(client, rng, tmp_path, name):
    kind, keys, groups = KINDS[name], rng.integers(0, 50, 90).astype(str), np.arange(90) % 2
    X, Q = kind.draw(rng, 90), kind.draw(rng, 9)
    lazy = dd.from_pandas(X, 2) if name == "frame" else da.from_array(X, 45, asarray=False)
    ShardedIndex(lazy, kind.metric, keys=keys, groups=groups).save(tmp_path)
    loaded = ShardedIndex.load(tmp_path, mmap=len(name) % 2 == 0)
    index = knnkit.Index(X, kind.metric, keys=keys, groups=groups)
    for queries in (Q, None):
        found, expected = (each.search(queries, group=1, distinct=True) for each in (loaded, index))
        pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame(), check_exact=True)


def test_a_function_is_passed_to_load(client, grid, tmp_path):
    def largest(a, b):
        return abs(a - b).max()

    X, Q = grid[0][:40], grid[1][:5]
    ShardedIndex(da.from_array(X, (20, 4)), largest).save(tmp_path)
    loaded = ShardedIndex.load(tmp_path, metric=largest)
    assert_table(loaded.search(Q), knnkit.Index(X, "chebyshev").search(Q))


def edit_manifest(folder, change):
    path = folder / "knnkit-shards.json"
    path.write_text(json.dumps((fields := json.loads(path.read_text())) | change(fields)))


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


DAMAGE = {
    r"shard .*1\.knn is missing": lambda _, shard: shard.unlink(),
    r"1\.knn is truncated or damaged: its checksum": lambda _, shard: flip_last_byte(shard),
    r"1\.knn is truncated": lambda _, shard: shard.write_bytes(shard.read_bytes()[:-9]),
    r"1\.knn .* not the shard": lambda _, shard: shutil.copy(shard.with_stem("0"), shard),
    "holds no saved ShardedIndex": lambda folder, _: shutil.rmtree(folder),
    r"json is damaged: JSON": lambda folder, _: (folder / "knnkit-shards.json").write_text("{"),
    "format version 2": lambda folder, _: edit_manifest(folder, lambda _: {"version": 2}),
    "no directory of shards": lambda folder, _: edit_manifest(
        folder, lambda _: {"directory": ".."}
    ),
    "do not add up": lambda folder, _: edit_manifest(folder, lambda m: {"shards": m["shards"][:1]}),
    "not those of its shards": lambda folder, _: edit_manifest(
        folder, lambda m: {"rows": 2, "shards": [shard | {"rows": 1} for shard in m["shards"]]}
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named_and_saved_over(saved, message):
    folder, index = saved
    DAMAGE[message](folder, next(folder.glob("*/1.knn")))
    with pytest.raises((FileNotFoundError, ValueError), match=message):
        ShardedIndex.load(folder)
    index.save(folder)
    assert len(ShardedIndex.load(folder)) == 300


@pytest.mark.parametrize("failing", ["1.knn", "knnkit-shards.json"])
def test_a_failed_save_leaves_the_older_index(client, saved, grid, failing):
    def fill_the_disk():
        def replace(path, target):
            if target.name == failing:
                raise OSError("the disk is full")
            os.replace(path, target)

        mock.patch.object(Path, "replace", replace).start()

    folder, old = saved
    (folder / "notes.txt").write_text("mine")
    before, new = set(folder.rglob("*")), ShardedIndex(da.from_array(grid[1], (100, 4)))
    client.run(fill_the_disk)
    try:
        with pytest.raises(OSError, match="the disk is full"):
            new.save(folder)
    finally:
        client.run(lambda: mock.patch.stopall())
    # Once the shards are written, a failure leaves them, just as a killed client would.
    assert set(folder.rglob("*")) == before or failing.endswith(".json")
    assert_table(ShardedIndex.load(folder).search(grid[1]), old.search(grid[1]))
    new.save(folder)
    assert_table(ShardedIndex.load(folder).search(grid[1]), new.search(grid[1]))
    assert {path.name for path in before if path.exists()} == {"knnkit-shards.json", "notes.txt"}


def test_paths_are_the_clients(saved, monkeypatch):
    folder, index = saved
    monkeypatch.chdir(folder.parent)
    assert len(ShardedIndex.load("index")) == 300
    with pytest.raises(ValueError, match="is a URL"):
        index.save("s3://bucket/index")


def test_a_folder_of_format_1(client, grid, tmp_path):
    (X, Q), directory, shards = grid, tmp_path / f"shards-{'0' * 32}", []
    directory.mkdir()
    for number, rows in enumerate(np.split(X, [100])):
        knnkit.Index(rows, "manhattan").save(directory / f"{number}.knn")
        with safe_open(directory / f"{number}.knn", "numpy") as file:
            shards.append({"rows": len(rows), "crc32": file.metadata()["crc32"]})
            metrics = json.loads(file.metadata()["index"])["metrics"]
    fields = {"format": "knnkit shards", "version": 1, "directory": directory.name}
    fields |= {"metrics": metrics, "rows": 300, "shards": shards}
    (tmp_path / "knnkit-shards.json").write_text(json.dumps(fields))
    assert_table(ShardedIndex.load(tmp_path).search(Q), knnkit.Index(X, "manhattan").search(Q))


# Life on a cluster.


def test_dask_knows_each_shards_size(client, rng, tmp_path):
    X, before = rng.random((8000, 64), np.float32), shards_of(client)
    sharded = ShardedIndex(da.from_array(X, (4000, 64)), algorithm="brute", keys=np.arange(8000))
    half = knnkit.Index(X[:4000], algorithm="brute", keys=np.arange(4000))
    half.prepare()
    sizes = [size for key, size in shards_of(client).items() if key not in before]
    assert sizes == pytest.approx([half.nbytes] * 2, abs=100)
    assert sharded.nbytes == 2 * half.nbytes > X.nbytes

    sharded.save(tmp_path)
    mapped = ShardedIndex.load(tmp_path, mmap=True)
    # Dask may move or spill a shard by its size, so a mapped one must travel light.
    futures = futures_of(mapped)
    assert sum(shards_of(client)[each.key] for each in futures) <= sum(sizes) - X.nbytes
    assert client.submit(lambda shard: len(pickle.dumps(shard)), futures[0]).result() < 10_000
    client.replicate(futures)
    assert_table(mapped.search(X[:500]), sharded.search(X[:500]))


def test_a_published_index_outlives_its_client(client, grid):
    X, Q = grid
    expected, before = knnkit.Index(X, keys=np.arange(300) * 2).search(Q), shards_of(client)
    with Client(client.scheduler.address, set_as_default=False) as first:
        built = ShardedIndex(da.from_array(X, (150, 4)), keys=np.arange(300) * 2, client=first)
        first.publish_dataset(index=built)
        del built
    with Client(client.scheduler.address, set_as_default=False) as second:
        index = second.get_dataset("index")
        second.unpublish_dataset("index")
        found = index.search(Q)
    assert_table(found, expected)
    np.testing.assert_array_equal(found.keys, expected.keys)
    wait_until(lambda: shards_of(client).keys() <= before.keys())


def test_a_pickle_works_while_the_index_lives(client, grid):
    X, Q = grid
    before = shards_of(client)
    index = ShardedIndex(da.from_array(X, (150, 4)))
    assert dask.delayed(len)(index).compute() == 300
    pickled = pickle.dumps(index)
    with Client(client.scheduler.address):
        assert_table(pickle.loads(pickled).search(Q), knnkit.Index(X).search(Q))
    del index
    gc.collect()
    wait_until(lambda: shards_of(client).keys() <= before.keys())
    with pytest.raises(RuntimeError, match="no longer has this index's shards"):
        pickle.loads(pickled).search(Q)


def test_shards_are_made_once_and_outlive_a_worker(client, grid, tmp_path):
    X, Q = grid
    log, keys = tmp_path / "reads", np.arange(300).astype(str)

    def read(chunk):
        with log.open("a") as file:
            file.write(".")
        return chunk

    built = ShardedIndex(da.from_array(X, (75, 4)).map_blocks(read, meta=X[:0]), keys=keys)
    for name in ("kept", "resaved", "replaced"):
        built.save(tmp_path / name)
    mapped = ShardedIndex.load(tmp_path / "kept", mmap=True)
    resaved, stale = (ShardedIndex.load(tmp_path / name) for name in ("resaved", "replaced"))
    resaved.save(tmp_path / "resaved")
    built.save(tmp_path / "replaced")
    expected = knnkit.Index(X, keys=keys).search(Q).to_frame()

    def assert_whole():
        for index in (built, mapped, resaved):
            pd.testing.assert_frame_equal(index.search(Q).to_frame(), expected, check_exact=True)

    assert_whole()
    assert log.read_text() == "...."
    kill_a_worker(client)
    assert_whole()
    assert log.read_text() == "......"
    with pytest.raises(FileNotFoundError, match="saved over since"):
        stale.search(Q)
    replace_the_worker(client)
    assert_whole()
