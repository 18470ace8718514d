"""Life inside other programs: fork, thread limits, Ctrl-C, lack of memory, progress bars."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import threading

import knnkit
import numpy as np
import pytest
import threadpoolctl
from checks import assert_table
from knnkit import _knnkit
from knnkit._threads import threads
from service.kinds import APPROXIMATE, clustered

ALGORITHMS = ["brute", "kd_tree", "ball_tree", *APPROXIMATE]
CORES = _knnkit.cores()

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import glob, os, knnkit, numpy as np
X = np.random.default_rng(0).random((20_000, 32), np.float32)

def helpers():
    names = (open(path).read() for path in glob.glob("/proc/self/task/*/comm"))
    return sum(name.startswith("knnkit") for name in names)
"""


def run(script, **environment):
    """Return what a script prints in a new process."""
    env = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"} | environment
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@linux
def test_a_forked_child_searches_in_parallel():
    script = """
        index = knnkit.Index(X)
        expected = index.search(X[:2000])
        if os.fork() == 0:
            print(helpers(), np.array_equal(index.search(X[:2000]), expected))
            print(helpers(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run(script) == ["0", "True", str(CORES - 1)]


@linux
def test_a_child_can_update_though_a_thread_was_updating_at_the_fork():
    script = """
        import threading
        index, inside, forked = knnkit.Index(X), threading.Event(), threading.Event()

        class Slow:
            def __array__(self, dtype=None, copy=None):
                inside.set()
                forked.wait()
                return X[:5]

        threading.Thread(target=index.add, args=[Slow()]).start()
        inside.wait()
        if os.fork() == 0:
            print(*index.add(X[0]), flush=True)
            os._exit(0)
        forked.set()
        os.wait()
    """
    assert run(script) == ["20000"]


@linux
@pytest.mark.parametrize(
    ("limit", "options", "environment"),
    [
        ("threadpoolctl.threadpool_limits(1)", "", {}),
        ("threadpoolctl.threadpool_limits(1, user_api='openmp')", "", {}),
        ("", "", {"OMP_NUM_THREADS": "1"}),
        ("", "n_jobs=1", {}),
    ],
)
def test_a_limit_of_one_starts_no_thread(limit, options, environment):
    script = f"""
        import threadpoolctl
        {limit}
        for algorithm in {ALGORITHMS}:
            index = knnkit.Index(np.tile(X, 3), algorithm=algorithm, {options})
            index.add(np.tile(X[:9], 3))
            index.search(np.tile(X[:200], 3))
        large = np.tile(X, 3)  # enough to be checked, copied and transformed by several threads
        for metric in ("euclidean", "mahalanobis"):
            knnkit.pairwise_distances(large, large[:200], metric, {options})
            small = knnkit.Index(large[:200], metric, dtype="float16", {options})
            small.search(np.asfortranarray(large), 1)
            small.add(large)
        model = knnkit.KNeighborsRegressor(scale="standard", {options})
        model.fit(large, X[:, 0]).predict(large)
        print(helpers())
        index.n_jobs = -1
        index.search(np.tile(X[:2000], 3))
        print(helpers())
    """
    assert run(script, **environment) == ["0", str(CORES - 1)]


def test_threadpoolctl_lists_limits_and_restores(monkeypatch):
    def listed():
        pools = threadpoolctl.threadpool_info()
        return [pool["num_threads"] for pool in pools if pool["internal_api"] == "knnkit"]

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpoolctl.threadpool_limits(1):
        assert listed() == [1]
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert listed() == [CORES]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert listed() == [1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("1", 1), ("1,8", 1), ("9999", CORES), ("0", CORES), ("", CORES), ("x", CORES)],
)
def test_values_of_omp_num_threads(value, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert threads() == expected


def interrupted(call):
    """Press Ctrl-C soon after `call` has begun."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            call()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_ctrl_c_ends_a_search_and_the_index_still_works(algorithm, rng):
    X = rng.random((20_000, 32), np.float32)
    index = knnkit.Index(X, algorithm=algorithm)
    expected = index.search(X[:50])
    endless = np.broadcast_to(X[0], (10_000_000, 32))
    interrupted(lambda: index.search(endless, 1))
    interrupted(lambda: index.count_radius(endless, 2))
    assert_table(index.search(X[:50]), expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS[1:])
def test_ctrl_c_ends_an_add_and_changes_nothing(algorithm, rng):
    X = rng.integers(0, 256, (1_000_000, 64), np.uint8)
    index = knnkit.Index(X[:100], algorithm=algorithm)
    interrupted(lambda: index.add(X))
    assert index.add(X[100]).tolist() == [100]
    assert index.search(X[100], 1).indices == 100


def test_what_cannot_fit_is_a_memory_error(rng):
    X = rng.random((1_000_000, 1))
    index = knnkit.Index(X)
    for call in (
        lambda: index.search(X, 1_000_000),
        lambda: knnkit.pairwise_distances(X),
        lambda: knnkit.Index(np.broadcast_to(1.0, (10**9, 10**4))),
        lambda: index.add(np.broadcast_to(1.0, (10**13, 1))),
    ):
        with pytest.raises(MemoryError):
            call()
    assert len(index) == index.count_radius(X[:1], 1) == 1_000_000


@linux
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_a_radius_that_takes_in_everything(algorithm):
    script = f"""
        import resource
        rows = np.random.default_rng(0).random((40_000, 2))
        index = knnkit.Index(rows, algorithm="{algorithm}")
        index.search(rows)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 200_000_000,) * 2)
        for search in (lambda: index.search_radius(rows, 2), lambda: index.search(rows, 30_000)):
            try:
                search()
            except MemoryError:
                print("MemoryError")
        print(index.count_radius(rows[:1000], 2).min())
    """
    assert run(script) == ["MemoryError", "MemoryError", "40000"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_progress_bars(algorithm, rng, capsys):
    X = clustered(rng, 5000, 48)
    quiet = knnkit.Index(X, algorithm=algorithm).search(X[:70])
    assert capsys.readouterr() == ("", "")
    index = knnkit.Index(X, algorithm=algorithm, progress=True)
    assert_table(index.search(X[:70], progress=True), quiet)
    index.add(X[:9], progress=True)
    index.search_with_ties(X[:71], progress=True)
    index.search_radius(X[:72], 1, progress=True)
    index.count_radius(X[:73], 1, progress=True)
    finished = re.findall(r"(\w+): 100%\|[^|]*\| (\d+)/\2 ", capsys.readouterr().err)
    expected = {("build", "5000"), ("build", "9"), *(("search", str(n)) for n in range(70, 74))}
    assert set(finished) == expected


@linux
def test_a_child_works_though_a_thread_was_in_a_cached_property_at_the_fork():
    script = """
        import signal, threading
        from knnkit._cached import cached_property
        inside, forked = threading.Event(), threading.Event()

        class Slow:
            @cached_property
            def value(self):
                inside.set()
                return os.getpid() != parent or forked.wait()

        parent = os.getpid()
        threading.Thread(target=lambda: Slow().value).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(20)
            print(Slow().value, *knnkit.Index(X[:2]).ids, flush=True)
            os._exit(0)
        forked.set()
        os.wait()
    """
    assert run(script) == ["True", "0", "1"]


@pytest.mark.parametrize(
    "work",
    [
        "index.search(X[:5000], 3)",
        "index.search(np.asfortranarray(X.repeat(20, 0)), 1)",
        "index.remove(index.add(X[:2000]))",
        "slow.search(X[:50], 3)",
    ],
)
def test_a_program_can_end_while_a_daemon_thread_works(work):
    script = f"""
        import threading, time
        index, slow = knnkit.Index(X), knnkit.Index(X[:99], lambda a, b: abs(a - b).sum())

        def work():
            while True:
                {work}

        class Lingering:  # keeps the interpreter ending for long enough that the thread notices
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        np.lingering = Lingering()
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert run(script) == ["done"]


@linux
@pytest.mark.parametrize("segments", [1, 2])
def test_a_large_radius_result_is_held_once(segments):
    script = f"""
        def megabytes(field):
            return int(open("/proc/self/status").read().split(field)[1].split()[0]) // 1000

        rows = np.arange(200_000, dtype=np.float32)[:, None]
        index = knnkit.Index(rows, algorithm="brute")
        index.add(rows[: 1000 * ({segments} - 1)])
        before = megabytes("VmRSS:")
        found = index.search_radius(np.zeros((160, 1)), np.inf)
        assert (found.counts == len(index)).all() and found[159].indices[-1] == 199_999
        print(megabytes("VmHWM:") - before - 16 * len(found.indices) // 10**6)
    """
    assert int(*run(script)) < 256
