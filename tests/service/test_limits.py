"""Limits that a process is put under: on threads, and on memory."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl
from knnkit._threads import threads


@pytest.mark.parametrize("first_is_main", [False, True])
def test_limits_that_overlap_in_two_threads_leave_none_behind(first_is_main):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:

        def first(call, *args):
            return call(*args) if first_is_main else one.submit(call, *args).result()

        def second(call, *args):
            return other.submit(call, *args).result()

        every = threads()
        outer = first(threadpoolctl.threadpool_limits, 1, "openmp")
        assert (first(threads), second(threads)) == (1, 1 if first_is_main else every)
        inner = second(threadpoolctl.threadpool_limits, 1, "openmp")
        first(outer.restore_original_limits)
        assert (first(threads), second(threads)) == (every, 1)
        second(inner.restore_original_limits)
        assert first(threads) == second(threads) == threads() == every


UNDER_A_LIMIT = """
import os, resource
import numpy as np, scipy.sparse, knnkit

def outcome(megabytes, work):
    if not (child := os.fork()):
        held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (held + (megabytes << 20),) * 2)
        try:
            work()
        except MemoryError:
            os._exit(3)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


def under_a_limit(script):
    return subprocess.check_output([sys.executable, "-c", UNDER_A_LIMIT + script], text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_running_out_of_address_space_is_a_memory_error():
    outcomes = under_a_limit("""
X = np.random.default_rng(0).random((20000, 200), "f4")
search = lambda: knnkit.Index(X, algorithm="brute").search(X[:200], 1000)
print(*(outcome(megabytes, search) for megabytes in (*range(10, 50, 3), 400)))
""").split()
    assert (outcomes[0], outcomes[-1], set(outcomes)) == ("3", "0", {"0", "3"})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_formula_does_not_expand_wide_sparse_rows():
    outcome = under_a_limit("""
X = scipy.sparse.random_array((100, 2**20), density=1e-5, format="csr", rng=0)
index = knnkit.Index(X, "canberra", n_jobs=1)
print(outcome(30, lambda: index.search(X, 1)))
""")
    assert outcome.strip() == "0"
