"""How many threads a call may use."""

import contextlib
import threading
import types
from collections.abc import Iterator

import threadpoolctl

from . import _knnkit
from ._messages import whole_number

_CORES = _knnkit.cores()
# What threadpoolctl has set. It restores the value that it saw on entry, so each thread needs a
# limit of its own. The main thread's also holds for threads that have none.
_main = types.SimpleNamespace(limit=None)


class _Local(threading.local):
    limit: int | None = None


_local = _Local()
_UNCHANGED = contextlib.nullcontext()


def threads(n_jobs: int | None = None) -> int:
    """Return the threads that `n_jobs` stands for. Negative values count back from all cores."""
    if n_jobs is None:
        return _local.limit or _main.limit or _knnkit.ambient_threads(_CORES)
    n_jobs = whole_number(n_jobs, "n_jobs", least=None)
    if n_jobs == 0:
        raise ValueError("n_jobs is 0; use a positive number, -1 or None")
    return min(n_jobs, _CORES) if n_jobs > 0 else max(_CORES + 1 + n_jobs, 1)


def limited(n_jobs: int | None) -> contextlib.AbstractContextManager[None]:
    """Return a context in which `n_jobs` also binds code that is not passed it."""
    return _UNCHANGED if n_jobs is None else _limit(threads(n_jobs))


@contextlib.contextmanager
def _limit(count: int) -> Iterator[None]:
    before, _local.limit = _local.limit, count
    try:
        yield
    finally:
        _local.limit = before


class _Controller(threadpoolctl.LibController):
    # Programs limit scikit-learn's neighbours as OpenMP, so the same call must limit these.
    user_api = "openmp"
    internal_api = "knnkit"
    filename_prefixes = ("_knnkit",)
    check_symbols = ("PyInit__knnkit",)

    def get_num_threads(self) -> int:
        return _local.limit or _knnkit.ambient_threads(_CORES)

    def set_num_threads(self, num_threads: int) -> None:
        limit = max(min(num_threads, _CORES), 1)
        _local.limit = None if limit == _knnkit.ambient_threads(_CORES) else limit
        if threading.current_thread() is threading.main_thread():
            _main.limit = _local.limit

    def get_version(self) -> str:
        return _knnkit.__version__


threadpoolctl.register(_Controller)
