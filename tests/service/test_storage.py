"""Stored types, mapped files, streams, and indexes that are built on disk."""

import gzip
import io
import os
import pickle
import subprocess
import sys
import types

import dask.array
import knnkit
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors
import scipy.sparse
from checks import assert_every_search, assert_table
from service.kinds import APPROXIMATE, CASES, KINDS, clustered, take
from service.test_process import linux, run

NARROW = [np.float16, ml_dtypes.bfloat16, np.int8]
narrow = pytest.mark.parametrize("dtype", NARROW)


def drawn(rng, dtype, shape):
    return (rng.standard_normal(shape) * 30).clip(-128, 127).astype(dtype)


@narrow
@pytest.mark.parametrize("dim", [3, 21, 70])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "canberra", "correlation"])
def test_narrow_rows_answer_as_float64_does(dtype, dim, metric, rng):
    X, Q = drawn(rng, dtype, (700, dim)), drawn(rng, dtype, (9, dim))
    matrix = knnkit.pairwise_distances(Q.astype(float), X.astype(float), metric)
    np.testing.assert_array_equal(knnkit.pairwise_distances(Q, X, metric), matrix)
    for algorithm in ("auto", "brute", "ball_tree"):
        index = knnkit.Index(X, metric, algorithm=algorithm)
        assert_every_search(index, Q, matrix, 4)
        assert_every_search(index, Q[0], matrix[:1], 4)


@narrow
def test_narrow_rows_stay_narrow(dtype, rng, tmp_path):
    X = drawn(rng, dtype, (3000, 64))
    index = knnkit.Index(X[:1000])
    assert index.nbytes < 1.01 * X[:1000].nbytes
    index.add(X[1000:2000].astype(float).tolist())
    index.add(np.asfortranarray(X[2000:]))
    index.save(tmp_path / "index")
    with safetensors.safe_open(tmp_path / "index", "numpy") as file:
        assert file.get_slice("segment.0.rows").get_dtype() in ("F16", "BF16", "I8")
    loaded = knnkit.Index.load(tmp_path / "index", mmap=True)
    for copy in (index, loaded, pickle.loads(pickle.dumps(index))):
        rows = copy.rows(copy.ids)
        assert (rows.dtype, rows.tobytes()) == (X.dtype, X.tobytes())
    index.add([0.1] * 64)
    assert index.rows([0, 3000]).tolist() == [X[0].astype(float).tolist(), [0.1] * 64]


@pytest.mark.parametrize("dtype", NARROW[:2])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "is NaN"), (-np.inf, "is infinity")])
def test_half_floats_that_are_not_finite(dtype, value, message):
    good, bad = np.ones((2, 3), dtype), np.array([[1, 1, 1], [1, value, 3]], dtype)
    for call in (lambda: knnkit.Index(bad), lambda: knnkit.Index(good).search(bad, 1)):
        with pytest.raises(ValueError, match=f"row 1, column 1 of . {message}"):
            call()
    if value != value:
        assert knnkit.pairwise_distances(bad, metric="nan_euclidean")[0, 1] == np.sqrt(6)


@narrow
def test_the_estimators_take_narrow_rows(dtype, rng):
    X, y = drawn(rng, dtype, (200, 5)), rng.integers(0, 3, 200)
    for options in ({}, {"scale": "standard"}, {"metric": "gower"}):
        model = knnkit.KNeighborsClassifier(weights="distance", **options)
        expected = model.fit(X[50:].astype(float), y[50:]).predict_proba(X[:50].astype(float))
        np.testing.assert_array_equal(model.fit(X[50:], y[50:]).predict_proba(X[:50]), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_narrow_rows_from_arrow_and_frames(dtype, rng):
    X = drawn(rng, dtype, (30, 4))
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), 4)
    columns = pa.table(dict(zip("abcd", X.T, strict=True)))
    given = [vectors, pa.chunked_array([vectors]), pa.table({"v": vectors}), columns]
    for rows in (*given, pd.DataFrame(X), pl.Series(X), pl.DataFrame(X)):
        stored = knnkit.Index(rows).rows(range(30))
        assert (stored.dtype, stored.tobytes()) == (X.dtype, X.tobytes()), type(rows)


def test_tensors_with_gradients_or_in_bfloat16(rng, monkeypatch):
    """torch is too large to install for this, so a class stands in with the same refusals."""

    class Tensor:
        def __init__(self, values, requires_grad=False):
            self.values, self.requires_grad = values, requires_grad
            self.dtype = f"torch.{values.dtype}"

        def __len__(self):
            return len(self.values)

        def detach(self):
            return Tensor(self.values)

        def cpu(self):
            return self

        def view(self, dtype):
            return Tensor(self.values.view(dtype))

        def __array__(self, dtype=None, copy=None):
            assert not self.requires_grad
            assert self.dtype != "torch.bfloat16"
            return self.values

    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(int16=np.int16))
    for dtype in NARROW:
        X = drawn(rng, dtype, (5, 4))
        index = knnkit.Index(Tensor(X, requires_grad=True))
        assert index.rows(range(5)).tobytes() == X.tobytes()
        assert index.search(Tensor(X[3]), 1).indices == 3
        rows = [Tensor(row, requires_grad=True) for row in X]
        assert knnkit.Index(rows).rows(range(5)).tobytes() == X.tobytes()
        expected = knnkit.Index(X.astype(float), "dtw").search(None, 2)
        for series in (Tensor(X, requires_grad=True), rows, list(X)):
            assert_table(knnkit.Index(series, "dtw").search(None, 2), expected)


def test_smaller_floats_are_widened():
    X = np.array([[1, 2.5], [0.5, 3]], ml_dtypes.float8_e4m3fn)
    assert knnkit.Index(X).rows([0, 1]).tolist() == [[1, 2.5], [0.5, 3]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", np.float32, np.dtype("f8")])
def test_a_pinned_float_rounds_rows_and_not_queries(dtype, rng):
    X = rng.random((50, 4))
    index = pickle.loads(pickle.dumps(knnkit.Index.empty(4, dtype=dtype)))
    index.add(X[:30])
    index = pickle.loads(pickle.dumps(index))
    index.add(X[30:].tolist())
    assert index.rows(range(50)).tobytes() == X.astype(dtype).tobytes()
    assert_table(index.search(X), knnkit.Index(X.astype(dtype).astype(float)).search(X))


@pytest.mark.parametrize("dtype", NARROW[:2])
def test_every_half_float_is_rounded_to_the_nearest_or_the_even(dtype):
    infinity = np.array(np.inf, dtype).view(np.uint16)
    halves = np.arange(infinity, dtype=np.uint16).view(dtype).astype(float)
    low, high = halves[:-1], halves[1:]
    middle, even = (low + high) / 2, np.where(np.arange(len(low)) % 2, high, low)
    given = np.c_[low, high, middle, np.nextafter(middle, 0), np.nextafter(middle, np.inf)]
    for sign in (1, -1):
        rows = knnkit.Index(sign * given, dtype=dtype).rows(range(len(given)))
        assert rows.tobytes() == (sign * np.c_[low, high, even, low, high]).astype(dtype).tobytes()
    overflow = high[-1] + (high[-1] - middle[-1])
    index = knnkit.Index([[np.nextafter(overflow, 0), np.nan]], "nan_euclidean", dtype=dtype)
    np.testing.assert_array_equal(index.rows([0]).astype(float), [[high[-1], np.nan]])
    with pytest.raises(ValueError, match="magnitudes up to"):
        index.add([0, overflow])


@pytest.mark.parametrize("given", [np.float32, np.int64, ">f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_table_is_pinned_in_parts(given, order, rng):
    X = rng.integers(-128, 128, (70_000, 33)).astype(given, order=order)
    index, expected = knnkit.Index(X, dtype="int8"), X.copy()
    X[[69_000, 69_999], 5] = 128
    np.testing.assert_array_equal(index.rows(index.ids), expected)
    with pytest.raises(ValueError, match="row 69000, column 5 of X is 128"):
        knnkit.Index(X, dtype="int8")


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("float16", 7e4, "magnitudes up to 65504"),
        ("bfloat16", -1e39, "magnitudes up to"),
        ("float32", 1e39, "magnitudes up to"),
        ("int8", 128, "from -128 to 127"),
        ("int8", 0.5, "whole numbers"),
        ("int8", np.nan, "whole numbers"),
        ("uint8", -1, "from 0 to 255"),
    ],
)
def test_a_value_that_the_pinned_type_cannot_hold(dtype, value, message):
    index = knnkit.Index([[1, 2]], dtype=dtype)
    with pytest.raises(ValueError, match=f"row 1, column 0 of X is .*{message}"):
        index.add([[3, 4], [value, 0]])
    assert len(index) == 1


def test_what_cannot_be_pinned():
    with pytest.raises(ValueError, match="can be stored as float64, float32"):
        knnkit.Index(np.eye(2), dtype="int32")
    with pytest.raises(TypeError, match="tables of numbers"):
        knnkit.Index(["ab", "cd"], "hamming", dtype="int8")
    sparse = scipy.sparse.csr_array([[0, 0.1], [300, 0]])
    assert knnkit.Index(sparse, dtype="float32").rows([0]).dtype == np.float32
    with pytest.raises(TypeError, match="sparse rows cannot"):
        knnkit.Index(sparse, dtype="float16")
    with pytest.raises(ValueError, match="row 0, column 1"):
        knnkit.Index(sparse, dtype="int8")


class Trickle(io.RawIOBase):
    """A raw stream that cannot seek, and moves a few bytes at a time."""

    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data[:100]
        return len(data[:100])

    def readinto(self, out):
        part, self.data = self.data[: min(len(out), 100)], self.data[min(len(out), 100) :]
        out[: len(part)] = part
        return len(part)


def test_streams(rng, tmp_path):
    indexes = [
        knnkit.Index(rng.random((count, 3)), keys=map(str, range(count))) for count in (9, 70)
    ]
    indexes[0].save(tmp_path / "index")
    with gzip.open(tmp_path / "index.gz", "wb") as stream:
        indexes[0].save(stream)
    assert (
        gzip.decompress((tmp_path / "index.gz").read_bytes()) == (tmp_path / "index").read_bytes()
    )
    stream = Trickle()
    for index in indexes:
        index.save(stream)
    for index in indexes:
        assert_table(knnkit.Index.load(stream).search(None, 3), index.search(None, 3))
    with pytest.raises(ValueError, match="the stream is truncated"):
        knnkit.Index.load(io.BytesIO((tmp_path / "index").read_bytes()[:-1]))
    with pytest.raises(ValueError, match="cannot be mapped"):
        knnkit.Index.load(stream, mmap=True)


def test_a_stream_needs_only_read_or_write():
    index, stream = knnkit.Index(np.eye(3)), io.BytesIO()
    index.save(types.SimpleNamespace(write=stream.write))
    stream.seek(0)
    loaded = knnkit.Index.load(types.SimpleNamespace(read=stream.read))
    assert_table(loaded.search(None, 2), index.search(None, 2))
    for wrong in (stream.getvalue(), io.StringIO(), None):
        for call in (index.save, knnkit.Index.load):
            with pytest.raises(TypeError, match="a path or a binary stream"):
                call(wrong)


def test_long_vocabularies_and_keys_are_not_in_the_header(tmp_path):
    names = [f"name {number}" for number in range(20_000)]
    knnkit.Index(np.array([names, names]).T, "hamming", keys=names).save(tmp_path / "index")
    assert int.from_bytes((tmp_path / "index").read_bytes()[:8], "little") < 4000


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give files away")
def test_saving_keeps_the_owner(tmp_path):
    (path := tmp_path / "index").touch()
    os.chown(path, 123, 456)
    knnkit.Index(np.eye(2)).save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (123, 456)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree", *APPROXIMATE])
def test_codes_from_any_cpu_serve_every_other(algorithm, rng, monkeypatch):
    X = clustered(rng, 6000, 200 if algorithm in APPROXIMATE else 40)
    levels = knnkit._knnkit.simd_levels()
    expected = knnkit.Index(X, algorithm=algorithm, recall=0.8).search(X[:50] + 1)
    for writer, reader in zip(levels, levels[1:] + levels[:1], strict=True):
        monkeypatch.setenv("KNNKIT_SIMD", writer)
        saved = pickle.dumps(knnkit.Index(X, algorithm=algorithm, recall=0.8))
        monkeypatch.setenv("KNNKIT_SIMD", reader)
        assert_table(pickle.loads(saved).search(X[:50] + 1), expected)


PRIVATE = """
def private():
    import ctypes
    ctypes.CDLL(None).malloc_trim(0)
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) * 1024
"""


@linux
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", *APPROXIMATE])
def test_a_mapped_index_keeps_little_of_its_own(algorithm, rng, tmp_path):
    count, path = 100_000, tmp_path / "index"
    X = clustered(rng, count, {"kd_tree": 8, "lsh": 256}.get(algorithm, 128))
    knnkit.Index(X, algorithm=algorithm, keys=range(count)).save(path)
    script = f"""
        exec({PRIVATE!r})
        knnkit.Index(X).search(X[:99])
        before = private()
        index = knnkit.Index.load({str(path)!r}, mmap=True)
        rows = index.rows(range(60))
        print(index.trace(rows)[0].algorithm, index.measure_recall(rows) > 0.9)
        index.add(rows, range(60))
        index.remove(range(0, {count}, 2))
        assert index.search(rows[1], 1).distances == 0
        index.save({str(path)!r})
        print((private() - before) // {count})
    """
    used, is_right, per_row = run(script)
    assert (used, is_right) == (algorithm, "True")
    assert int(per_row) <= 32
    assert len(knnkit.Index.load(path)) == count // 2 + 60


@pytest.mark.parametrize(("name", "algorithm"), CASES)
def test_an_index_built_from_batches_answers_as_any_other(name, algorithm, rng, tmp_path):
    kind = KINDS[name]
    X, Q = kind.draw(rng, 600), kind.draw(rng, 9)
    batches = [take(X, rows) for rows in np.split(np.arange(600), [400, 401, 401, 450])]
    labels = {"keys": (f"k{row // 2}" for row in range(600)), "groups": np.arange(600) % 3}
    built = knnkit.Index.build(
        iter(batches), tmp_path / "a", kind.metric, None, algorithm, **labels
    )
    added = knnkit.Index.empty(built.dim, kind.metric)
    for batch in batches[:2] + batches[3:]:
        added.add(batch)
    assert_table(built.search(Q, 5), added.search(Q, 5))
    found = built.search(Q, 5, group=1)
    assert_table(found, added.search(Q, 5, allow=np.arange(600) % 3 == 1))
    assert found.keys.tolist() == np.char.add("k", (found.indices // 2).astype(str)).tolist()
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([], {}, "no rows"),
        (5, {}, "array or an iterable"),
        ([np.eye(2), np.eye(3)], {}, "3 columns"),
        ([np.eye(2), [[0, 0], [0, np.nan]]], {}, "row 3, column 1 of X is NaN"),
        ([np.eye(2), np.eye(2)], {"keys": "abcd"}, "a key for each row"),
        ([np.eye(2), np.eye(2)], {"keys": range(3)}, "only 3 keys.* at least 4"),
        ([[0, 1], [2, 3]], {}, "single rows"),
        (["ab", "abc"], {"metric": "levenshtein"}, "single rows"),
        (np.eye(2), {"groups": pd.Series(range(3))}, "more groups than the 2 rows"),
    ],
)
def test_a_failed_build_leaves_the_older_file_whole(batches, options, message, tmp_path):
    (path := tmp_path / "index").write_bytes(b"older")
    with pytest.raises((TypeError, ValueError), match=message):
        knnkit.Index.build(batches, path, **options)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["index"], b"older")


def test_a_killed_build_leaves_the_older_file_whole(tmp_path):
    (path := tmp_path / "index").write_bytes(b"older")
    script = (
        "import os, sys, knnkit, numpy as np\n"
        "batches = (os._exit(9) if n == 4 else np.ones((20_000, 64)) for n in range(9))\n"
        "knnkit.Index.build(batches, sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert (os.listdir(tmp_path), path.read_bytes()) == (["index"], b"older")


@linux
@pytest.mark.parametrize("algorithm", ["brute", "ivf"])
def test_a_build_from_a_memmap_keeps_the_rows_on_disk(algorithm, rng, tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (200_000, 512))
    for part in np.array_split(rows, 10):
        part[:] = clustered(rng, len(part))
    script = f"""
        import threading
        exec({PRIVATE!r})
        rows, peaks, done = np.load({rows.filename.as_posix()!r}, "r"), [], threading.Event()

        def watch():
            while not done.wait(0.01):
                peaks.append(private())

        before, watcher = private(), threading.Thread(target=watch)
        watcher.start()
        index = knnkit.Index.build(rows, {str(tmp_path / "index")!r}, algorithm={algorithm!r})
        done.set()
        watcher.join()
        (step,) = index.trace(rows[-5:])
        share = (max(peaks) - before) / rows.nbytes
        print(step.algorithm, *index.search(rows[-1], 1).indices[0], share)
    """
    used, nearest, share = run(script)
    assert (used, nearest) == (algorithm, "199999")
    assert float(share) < 1 / 3


def test_a_build_from_an_arrow_column(tmp_path):
    rows = [[0, 1], [2, 3], [4, 5]]
    for column in (pa.array(rows), pa.chunked_array([rows[:1], rows[1:]])):
        assert knnkit.Index.build(column, tmp_path / "a").rows(range(3)).tolist() == rows


def test_a_build_reads_a_chunked_array_in_slices(rng, tmp_path, monkeypatch):
    X, sizes = rng.random((1000, 4)), []

    class Dataset:
        shape, chunks = X.shape, None

        def __getitem__(self, rows):
            sizes.append(X[rows].size)
            return X[rows]

    monkeypatch.setattr("knnkit.index.building._READ_VALUES", 400)
    for array in (Dataset(), dask.array.from_array(X, 300)):
        index = knnkit.Index.build(array, tmp_path / "a", keys=range(1000))
        assert np.array_equal(index.rows(index.ids), X)
    assert max(sizes) <= 400


def test_a_build_shows_its_progress(tmp_path, capsys):
    knnkit.Index.build(np.eye(7), tmp_path / "index", progress=True)
    shown = capsys.readouterr().err
    assert "read: 100%" in shown
    assert "build: 100%" in shown
