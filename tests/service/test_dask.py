"""ShardedIndex on a cluster of two worker processes."""

import os
import signal

import dask.array as da
import knnkit
import numpy as np
import pytest
import scipy.sparse
from checks import assert_every_search, assert_table
from distributed import Client, LocalCluster
from knnkit.dask import ShardedIndex
from service.kinds import clustered, recall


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


def test_a_lower_bound(client, grid):
    metric = knnkit.Metric.from_formula("mine", lambda a, b: abs(a - b).sum(), lower_bound="l2")
    assert_as_one_index(grid[0], grid[1][:20], (120, 4), metric, algorithm="kd_tree")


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
    monkeypatch.setattr("knnkit.dask._LEAST_TO_STAGGER", least_to_stagger)
    monkeypatch.setattr("knnkit.dask._WAITING_NEIGHBORS", 20_000)  # several rounds of blocks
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
    assert 0.795 <= recall(sharded.search(Q), knnkit.Index(X).search(Q)) < 1


def test_plugins_from_a_script_reach_the_workers(client, grid):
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
    with pytest.raises(ValueError, match="no rows"):
        ShardedIndex(da.zeros((0, 3)))


def test_shards_are_built_once_and_outlive_a_worker(client, grid, tmp_path):
    X, Q = grid
    log = tmp_path / "reads"

    def read(chunk):
        with log.open("a") as file:
            file.write(".")
        return chunk

    sharded = ShardedIndex(da.from_array(X, (75, 4)).map_blocks(read, meta=X[:0]))
    expected = knnkit.Index(X).search(Q)
    for _ in range(3):
        assert_table(sharded.search(Q), expected)
    assert log.read_text() == "...."

    os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
    assert_table(sharded.search(Q), expected)
    assert log.read_text() == "......"
    client.wait_for_workers(2)
    assert_table(sharded.search(Q), expected)
