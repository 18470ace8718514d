"""Saving, loading and pickling."""

import contextlib
import copy
import json
import os
import pickle
import stat
import subprocess
import sys

import joblib
import knnkit
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.spatial.distance
from checks import assert_every_search, assert_table
from knnkit.index import file
from service.kinds import APPROXIMATE, CASES, KINDS, clustered, take


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.knn"


def copies(index, path):
    """Yield the index after each way of storing it."""
    index.save(path)
    yield knnkit.Index.load(str(path))
    yield knnkit.Index.load(path, mmap=True)
    yield copy.deepcopy(index)
    joblib.dump(index, path.with_suffix(".joblib"))
    yield joblib.load(path.with_suffix(".joblib"), mmap_mode="r")
    buffers = []
    pickled = pickle.dumps(index, 5, buffer_callback=buffers.append)
    yield pickle.loads(pickled, buffers=[memoryview(b"-" + b.raw())[1:] for b in buffers])


def worn(name, algorithm, rng, count=60):
    """An index with keys, removed rows and several segments."""
    kind = KINDS[name]
    keys = [f"k{row}" for row in range(count)]
    index = knnkit.Index(kind.draw(rng, count), kind.metric, None, algorithm, keys=keys)
    index.add(kind.draw(rng, 5), keys=list("abcde"))
    index.remove([3, 20, count + 4])
    return index


@pytest.mark.parametrize(("name", "algorithm"), CASES)
def test_every_kind_comes_back(name, algorithm, rng, path):
    kind = KINDS[name]
    X, Q = kind.draw(rng, 2500), kind.draw(rng, 10)
    index = knnkit.Index(X, kind.metric, algorithm=algorithm)
    matrix = knnkit.pairwise_distances(Q, X, kind.metric)
    for loaded in copies(index, path):
        assert_every_search(loaded, Q, matrix, 5)
        assert repr(loaded) == repr(index)
        assert repr(loaded.rows([7, 1])) == repr(index.rows([7, 1]))
        assert loaded.add(take(Q, [0])).tolist() == [2500]
        loaded.remove(0)
    assert len(index) == 2500


@pytest.mark.parametrize("algorithm", APPROXIMATE)
def test_an_approximate_index_answers_as_before(algorithm, rng, path):
    index = knnkit.Index(clustered(rng, 12_000), algorithm=algorithm, recall=0.8, random_state=5)
    Q = clustered(rng, 400)
    assert index.calibrate(Q + 1) < 1
    index.remove(range(0, 12_000, 50))
    for loaded in copies(index, path):
        assert (loaded.algorithm, loaded.estimated_recall) == (algorithm, index.estimated_recall)
        for k in (3, 10):
            assert_table(loaded.search(Q, k), index.search(Q, k))


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree", *APPROXIMATE])
def test_a_file_does_not_depend_on_the_cpu(algorithm, rng, path, monkeypatch):
    X = clustered(rng, 6000, 48)
    index = knnkit.Index(X, algorithm=algorithm, recall=0.8)
    index.save(path)
    expected = index.search(X[:50] + 1)
    monkeypatch.setenv("KNNKIT_SIMD", "portable")
    assert_table(knnkit.Index.load(path, n_jobs=1).search(X[:50] + 1), expected)


def test_it_is_a_safetensors_file(rng, path):
    X = rng.random((20, 3), np.float32)
    knnkit.Index(X).save(path)
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["segment.0.rows"], X)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("minkowski", {"p": np.inf}),
        ("minkowski", {"p": np.float32(1.5), "w": (1, 2, 0)}),
        ("mahalanobis", {"VI": np.asfortranarray(np.eye(3, dtype=">f4") + 0.5)}),
        ("nan_euclidean", {"missing_values": np.nan}),
        ("gower", {"weights": {1: 3}, "missing": "skip"}),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_parameters_come_back(metric, params, rng, path):
    index = knnkit.Index(rng.random((30, 3)), metric, params)
    for loaded in copies(index, path):
        assert_table(loaded.search(None), index.search(None))


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree", *APPROXIMATE])
def test_removed_rows_and_their_keys_are_absent(algorithm, rng, path):
    X = clustered(rng, 5000, 48).astype(np.float64)
    X[77] = 1000 + rng.random(48)  # an outlier, which would also bound a tree's nodes
    index = knnkit.Index(X, algorithm=algorithm, keys=[f"<{row}>" for row in range(5000)])
    index.remove(77)
    index.save(path)
    for stored in (path.read_bytes(), pickle.dumps(index)):
        assert X[78].tobytes() in stored
        assert b"<78>" in stored
        assert not any(value.tobytes() in stored for value in X[77])
        assert b"<77>" not in stored


def test_categories_of_removed_rows_are_absent(path):
    index = knnkit.Index([["public", "a"], ["secret", "a"], ["common", "a"]], "hamming_count")
    index.remove(1)
    index.save(path)
    assert b"secret" not in path.read_bytes()
    loaded = knnkit.Index.load(path)
    loaded.add([["fresh", "a"], ["secret", "a"]])
    assert_table(loaded.search(["secret", "a"], 2), ([[0, 1]], [[4, 0]]))


def test_column_names_come_back(path):
    frame = pd.DataFrame({"a": [1.0], "b": [2.0]})
    for loaded in copies(knnkit.Index(frame), path):
        with pytest.raises(ValueError, match="another order"):
            loaded.search(frame[["b", "a"]], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mmap_leaves_the_rows_on_disk(rng, path):
    X = rng.random((20_000, 128))
    knnkit.Index(X).save(path)
    index = knnkit.Index.load(path, mmap=True)
    with open("/proc/self/smaps") as maps:
        resident_kb = int(maps.read().split(str(path))[1].split("Rss:")[1].split()[0])
    assert 1024 * resident_kb < X.nbytes / 10
    index.add(X[0] + 1)
    index.save(path)  # over the file that it reads from
    for copy_ in (index, knnkit.Index.load(path)):
        assert copy_.search([X[5], X[0] + 1], 1).indices.tolist() == [[5], [20_000]]


class Plugin:
    def __init__(self, version):
        self.metric = knnkit.Metric.from_formula(
            "stretched",
            lambda a, b, spans, power=1: (abs(a - b) ** power / spans).sum(),
            fit=lambda X: {"spans": np.ptp(X, axis=0)},
            version=version,
        )

    @knnkit.hookimpl
    def knnkit_metrics(self):
        return [self.metric]


@contextlib.contextmanager
def registered(version):
    knnkit.plugins.register(plugin := Plugin(version))
    try:
        yield plugin.metric
    finally:
        knnkit.plugins.unregister(plugin)


def test_a_plugin_is_stored_by_name_version_parameters_and_state(rng, path):
    with registered("1.0") as metric:
        index = knnkit.Index(rng.random((30, 3)), "stretched", {"power": 3})
        index.add(100 * rng.random((30, 3)))
        index.save(path)
        pickled, expected = pickle.dumps(index), index.search(None)
        assert_table(knnkit.Index.load(path).search(None), expected)
    with pytest.raises(ValueError, match="needs the metric 'stretched'"):
        knnkit.Index.load(path)
    with registered("2.0"), pytest.raises(ValueError, match=r"'1.0' of metric 'stretched'.*'2.0'"):
        knnkit.Index.load(path)
    with pytest.raises(ValueError, match="needs the metric 'stretched'"):
        knnkit.Index.load(path, metric="manhattan")
    assert_table(knnkit.Index.load(path, metric=metric).search(None), expected)
    assert_table(pickle.loads(pickled).search(None), expected)


def test_a_built_in_does_not_stand_in_for_a_function_of_its_name(path):
    def cosine(a, b):
        return 2 * scipy.spatial.distance.cosine(a, b)

    knnkit.Index(np.eye(2), cosine).save(path)
    with pytest.raises(ValueError, match=r"needs the metric 'cosine'.*another one"):
        knnkit.Index.load(path)
    assert knnkit.Index.load(path, metric=cosine).search(None, 1).distances.tolist() == [[2], [2]]


def test_a_failed_save_leaves_things_as_they_were(path):
    knnkit.Index(np.eye(2)).save(path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="pickle the index instead"):
        knnkit.Index(np.eye(2), lambda a, b, f: f(a - b), {"f": np.linalg.norm}).save(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        knnkit.Index(np.eye(2)).save(path.parent / "absent" / "index")
    with pytest.raises(OSError, match="not a regular file"):
        knnkit.Index(np.eye(2)).save(path.parent)
    with pytest.raises(FileNotFoundError):
        knnkit.Index.load(path.parent / "absent")
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], before)


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_saving_keeps_modes_and_links(path):
    index, plain, link = knnkit.Index(np.eye(2)), path.with_name("plain"), path.with_name("link")
    plain.touch()
    index.save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    index.add([1, 1])
    index.save(link)
    assert (stat.S_IMODE(path.stat().st_mode), len(knnkit.Index.load(path))) == (0o640, 3)


def test_a_process_killed_during_save_leaves_the_old_file_whole(path):
    knnkit.Index(np.eye(3)).save(path)
    script = (
        "import sys, knnkit, numpy as np\n"
        "index = knnkit.Index(np.ones((50_000, 64)))\n"
        "while True: index.save(sys.argv[1])"
    )
    caught_writing = 0
    for _ in range(3):
        with subprocess.Popen([sys.executable, "-c", script, path]) as process:
            while len(os.listdir(path.parent)) < 2 and process.poll() is None:
                pass
            process.kill()
        leftovers = set(path.parent.iterdir()) - {path}
        caught_writing += bool(leftovers)
        for leftover in leftovers:
            leftover.unlink()
        assert len(knnkit.Index.load(path)) in (3, 50_000)
    assert caught_writing


def damaged(data, rng):
    data, at = bytearray(data), rng.integers(len(data))
    match rng.integers(6):
        case 0:
            del data[at:]
        case 1:
            data += rng.bytes(rng.integers(1, 9))
        case 2:
            del data[at : at + rng.integers(1, 9)]
        case 3:
            data[at : at + 64] = bytes(len(data[at : at + 64]))
        case 4:  # a digit of the header, which leaves it valid JSON
            digits = [i for i, byte in enumerate(data[:2000]) if chr(byte) in "0123456789"]
            data[rng.choice(digits)] = ord("0") + rng.integers(10)
        case _:
            data[at] ^= 1 << rng.integers(8)
    return bytes(data)


@pytest.mark.parametrize(("name", "algorithm"), [(n, k.algorithms[-1]) for n, k in KINDS.items()])
def test_damage_is_refused(name, algorithm, rng, path):
    index = worn(name, algorithm, rng)
    index.save(path)
    whole = path.read_bytes()
    for trial in range(250):
        if (data := damaged(whole, rng)) != whole:
            (broken := path.with_name(f"{trial}")).write_bytes(data)
            try:
                loaded = knnkit.Index.load(broken, mmap=trial % 2 == 0)
            except ValueError:
                continue
            # Only the offsets of an empty array, or white space, can change without harm.
            assert pickle.dumps(loaded.search(None)) == pickle.dumps(index.search(None))
            assert data[-len(data) // 4 :] == whole[-len(data) // 4 :]


ODDITIES = [
    None,
    -1,
    0,
    1,
    7,
    2**40,
    2**70,
    0.5,
    "",
    "ivf",
    "bits",
    True,
    [],
    [[]],
    {},
    {"array": "keys"},
]


def forge(header, arrays, rng):
    """Change one value, as a faulty writer might."""
    if rng.random() < 0.5:
        name = rng.choice(sorted(arrays))
        array = arrays[name] = arrays[name].copy()
        match rng.integers(4) if array.size else rng.integers(1, 4):
            case 0:
                odd = [np.nan, np.inf, -1e300] if array.dtype.kind == "f" else [-1, 0, 2**30, 5]
                with np.errstate(over="ignore"):
                    array.flat[rng.integers(array.size)] = rng.choice(odd).astype(array.dtype)
            case 1:
                arrays[name] = array[:-1] if array.size else np.ones(3, array.dtype)
            case 2:
                arrays[name] = array.astype(np.int16)
            case _:
                del arrays[name]
        return
    parent, key = header, rng.choice(sorted(header.keys() - {"version"}))
    while isinstance(child := parent[key], dict | list) and child and rng.random() < 0.85:
        parent, keys = child, list(child) if isinstance(child, dict) else range(len(child))
        key = keys[rng.integers(len(keys))]
    parent[key] = ODDITIES[rng.integers(len(ODDITIES))]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "algorithm"),
    [*((n, k.algorithms[-1]) for n, k in KINDS.items()), *((None, a) for a in APPROXIMATE)],
)
def test_a_wrong_structure_under_a_right_checksum_does_not_crash(name, algorithm, rng, path):
    if name:
        index, Q = worn(name, algorithm, rng, 300), KINDS[name].draw(rng, 3)
    else:
        index, Q = (
            knnkit.Index(clustered(rng, 4500, 48), algorithm=algorithm, recall=0.5),
            clustered(rng, 3, 48),
        )
    index.save(path)
    with file.opened(path, False) as (header, arrays):
        refused = 0
        for _ in range(120):
            forged = copy.deepcopy(header), dict(arrays)
            forge(*forged, rng)
            file.write(path, *forged)
            try:
                loaded = knnkit.Index.load(path)
            except (ValueError, MemoryError):
                refused += 1
                continue
            with contextlib.suppress(TypeError, ValueError):
                assert np.isin(loaded.search(Q, 3).indices, loaded.ids).all()
    assert refused > 30


def test_other_files_are_refused(path):
    safetensors.numpy.save_file({"weights": np.eye(2)}, path)
    for data in (path.read_bytes(), b"", b"x,y\n1,2\n3,4\n", pickle.dumps(knnkit.Index(np.eye(2)))):
        path.write_bytes(data)
        with pytest.raises(ValueError, match="not a knnkit index"):
            knnkit.Index.load(path)


def test_a_later_format_is_refused(path):
    index = knnkit.Index(np.eye(2))
    index.save(path)
    with safetensors.safe_open(path, "numpy") as saved:
        metadata = saved.metadata()
    assert json.loads(metadata["index"])["version"] == int(metadata["version"])
    safetensors.numpy.save_file({"new": np.eye(2)}, path, metadata | {"version": "99"})
    with pytest.raises(ValueError, match=r"format version 99.*newer knnkit"):
        knnkit.Index.load(path)
    state = index.__getstate__()
    state["header"]["version"] = 99
    with pytest.raises(ValueError, match="format version 99"):
        index.__setstate__(state)
