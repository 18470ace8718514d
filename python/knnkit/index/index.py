"""The index that users hold."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays import Ints
from .._input import Schema
from .._messages import whole_number
from .._threads import threads
from ..metrics import FittedMetric, Metric
from . import building, file, labels, saved
from .labels import Label, LabelsLike
from .lock import ProcessLocks
from .progress import bar
from .request import ids_of
from .settings import Settings
from .state import Blank, State, Write, unknown_key
from .view import Readable

MetricLike = str | Metric | Callable[..., float]
_Next = TypeVar("_Next", bound=State | Blank)


class Index(Readable):
    """Rows that can be searched for their nearest neighbours, updated and saved.

    The index keeps its own copy of the rows. Threads may search it while another updates it.

    Parameters
    ----------
    X : array_like
        Rows: an array, a data frame, a sparse matrix, `PackedBits`, strings, or series.
        Row i gets the id i.
    metric : str, Metric or callable
        A name from `knnkit.plugins.metrics`, a description, or a function of two rows.
    metric_params : dict, optional
        The metric's parameters.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree", "ivf", "lsh"}
        The first four are exact, and give the same answers bit for bit.
    n_jobs : int, optional
        Threads. By default every core, within ``OMP_NUM_THREADS`` and threadpoolctl's limits.
    keys : array_like of str, int or UUID, optional
        Your own id for each row. Several rows may share one, as the chunks of a document do.
    groups : array_like of str, int or UUID, optional
        For each row, a label that a search can be confined to, such as its tenant.
    dtype : {"float64", "float32", "float16", "bfloat16", "int8", "uint8"}, optional
        The type to store every row in. Floats are rounded to it, and a value that it cannot hold is
        refused. By default rows are stored as they are.
    recall : float, optional
        For ``"ivf"`` and ``"lsh"``: the share of the true neighbours to find, by default 0.95.
    random_state : int
        The seed of an approximate index.
    progress : bool
        Whether to show a progress bar.

    Examples
    --------
    >>> import knnkit
    >>> index = knnkit.Index([[0, 0], [3, 4], [6, 8]])
    >>> distances, indices = index.search([[3, 0]], k=2)
    >>> distances.tolist(), indices.tolist()
    ([[3.0, 4.0]], [[0, 1]])
    """

    def __init__(
        self,
        X: object,
        metric: MetricLike = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        keys: LabelsLike | None = None,
        groups: LabelsLike | None = None,
        dtype: DTypeLike | None = None,
        recall: float | None = None,
        random_state: int | None = 0,
        progress: bool = False,
    ) -> None:
        settings = Settings.of(
            metric, metric_params, algorithm, n_jobs, recall, random_state, dtype
        )
        table = settings.choice.accepts.table(X, "X").filled()
        with bar(progress, "build", table.shape[0], "row") as report:
            self._begin(State.first(settings, table, keys, groups, Write(progress=report)))

    def _begin(self, state: State | Blank) -> None:
        self._backend = state
        self._writing, self._saving = ProcessLocks(), ProcessLocks()

    @classmethod
    def _from_state(cls, state: State | Blank) -> Self:
        index = cls.__new__(cls)
        index._begin(state)
        return index

    @classmethod
    def empty(
        cls,
        dim: int,
        metric: MetricLike = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        dtype: DTypeLike | None = None,
        recall: float | None = None,
        random_state: int | None = 0,
    ) -> Self:
        """Make an index with no rows yet. A metric that learns does so from the first `add`.

        Parameters
        ----------
        dim : int
            The number of columns.
        metric, metric_params, algorithm, n_jobs, dtype, recall, random_state
            As for `Index`.

        Returns
        -------
        Index

        Examples
        --------
        >>> import knnkit
        >>> len(knnkit.Index.empty(384, "cosine"))
        0
        """
        settings = Settings.of(
            metric, metric_params, algorithm, n_jobs, recall, random_state, dtype
        )
        return cls._from_state(Blank(settings, whole_number(dim, "dim")))

    @classmethod
    def build(
        cls,
        batches: object,
        path: str | os.PathLike[str],
        metric: MetricLike = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        keys: Iterable[Label] | None = None,
        groups: Iterable[Label] | None = None,
        dtype: DTypeLike | None = None,
        recall: float | None = None,
        random_state: int | None = 0,
        progress: bool = False,
    ) -> Self:
        """Build an index in a file, from more rows than memory holds, and return it mapped.

        An older file stays whole until the new one is. The folder needs room for twice the index.

        Parameters
        ----------
        batches : iterable of array_like, or array_like
            Batches of rows as for `add`, or all the rows in one array, such as a memmap or an
            HDF5, Zarr or Dask array. A metric that learns does so from the first batch, or from
            rows spread over the one array.
        path : str or path-like
            Where to write.
        metric, metric_params, algorithm, n_jobs
            As for `Index`.
        keys, groups : iterable of str, int or UUID, optional
            One for each row of all the batches, in order. They are read as the batches are.
        dtype, recall, random_state, progress
            As for `Index`.

        Returns
        -------
        Index
            As ``Index.load(path, mmap=True)`` returns it.

        Examples
        --------
        >>> import knnkit, numpy as np, tempfile
        >>> batches = (np.full((1000, 8), number) for number in range(5))
        >>> with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        ...     len(knnkit.Index.build(batches, f"{folder}/rows.knn", dtype="int8"))
        5000
        """
        settings = Settings.of(
            metric, metric_params, algorithm, n_jobs, recall, random_state, dtype
        )
        building.build(settings, batches, keys, groups, file.writable(path), progress)
        return cls._loaded(path, True, settings.metrics, n_jobs)

    def _commit(self, change: Callable[[State | Blank], _Next]) -> _Next:
        """Replace the state by what `change` makes of it. Searches see one state or the other."""
        with self._writing.current:
            while True:
                before = self._backend
                after = change(before)
                # A signal handler or a metric may have made an update meanwhile, on this thread.
                if self._backend is before:
                    self._backend = after
                    return after

    @property
    def n_jobs(self) -> int | None:
        """The threads that it uses. It may be set."""
        return self._backend.settings.n_jobs

    @n_jobs.setter
    def n_jobs(self, n_jobs: int | None) -> None:
        threads(n_jobs)
        self._commit(lambda state: state.with_settings(state.settings._replace(n_jobs=n_jobs)))

    def add(
        self,
        X: object,
        keys: LabelsLike | None = None,
        groups: LabelsLike | None = None,
        *,
        progress: bool = False,
    ) -> Ints:
        """Add rows. If that fails, the index stays as it was.

        Parameters
        ----------
        X : array_like
            Rows like the stored ones; 1-D is one row.
        keys : array_like of str, int or UUID, optional
            One for each row. Needed if, and only if, the index has keys.
        groups : label or array_like of labels, optional
            One for all the rows, or one for each. Needed if, and only if, the index has groups.
        progress : bool
            Whether to show a progress bar.

        Returns
        -------
        ndarray of int64
            The new rows' ids. Ids never shift, and are never used twice.

        Examples
        --------
        >>> import knnkit
        >>> knnkit.Index([[0, 0]]).add([[1, 1], [2, 2]]).tolist()
        [1, 2]
        """
        return self._add(X, keys, groups, False, progress)

    def upsert(
        self,
        X: object,
        keys: LabelsLike,
        groups: LabelsLike | None = None,
        *,
        progress: bool = False,
    ) -> Ints:
        """Add rows in place of all that have their keys, in one step that no search can split.

        Parameters
        ----------
        X : array_like
            Rows like the stored ones; 1-D is one row.
        keys : array_like of str, int or UUID
            One for each row. Rows that share a key here are all kept, and a new key is just added.
        groups, progress
            As for `add`.

        Returns
        -------
        ndarray of int64
            The new rows' ids.

        Examples
        --------
        >>> import knnkit
        >>> index = knnkit.Index([[0], [1], [5]], keys=["a", "a", "b"])
        >>> index.upsert([[9]], keys=["a"]).tolist()
        [3]
        >>> index.search([0], k=2).keys.tolist()
        [['b', 'a']]
        """
        if keys is None:
            raise TypeError("upsert needs a key for each row; add takes rows without keys")
        return self._add(X, keys, groups, True, progress)

    def _add(self, X: object, keys: object, groups: object, replace: bool, progress: bool) -> Ints:
        count = 0

        def change(state: State | Blank) -> State | Blank:
            nonlocal count
            table = None if isinstance(X, list | tuple) and not X else state.table(X)
            if table is None or not (count := table.shape[0]):
                labels.one_for_each([] if keys is None else keys, 0, "key")
                return state
            with bar(progress, "build", count, "row") as report:
                return state.added(table, keys, groups, Write(replace, report))

        issued = self._commit(change).catalog.issued
        return np.arange(issued - count, issued, dtype=np.int64)

    def remove(self, ids: ArrayLike | None = None, *, keys: LabelsLike | None = None) -> None:
        """Remove rows, by id or by key. If any is unknown or already removed, nothing changes.

        Parameters
        ----------
        ids : int or array_like of int, optional
            The rows to remove.
        keys : key or array_like of keys, optional
            In place of `ids`: every row with one of these keys is removed.

        Examples
        --------
        >>> import knnkit
        >>> index = knnkit.Index([[0], [1], [5], [7]], keys=["a", "a", "b", "c"])
        >>> index.remove(keys=["a"])
        >>> index.remove(3)
        >>> index.ids.tolist()
        [2]
        """
        if (ids is None) == (keys is None):
            raise TypeError("remove takes either ids or keys=")

        def by_id(state: State | Blank) -> State | Blank:
            removed = ids_of(ids, "ids", state.catalog.issued).ravel()
            return state.without_ids(removed) if isinstance(state, State) else state

        def by_key(state: State | Blank) -> State | Blank:
            removed = labels.listed(keys.ravel() if isinstance(keys, np.ndarray) else keys, "key")
            if isinstance(state, State) and not state.has_keys:
                raise ValueError("this index has no keys; remove its rows by id")
            if isinstance(state, Blank) and len(removed):
                raise unknown_key(removed, 0)
            return state.without_keys(removed) if isinstance(state, State) else state

        self._commit(by_id if keys is None else by_key)

    def compact(self) -> None:
        """Merge the index's segments, and free what is left of removed rows.

        Updates do this bit by bit. Calling it after many makes searches a little faster. Ids stay
        as they are, and searches go on meanwhile.

        Examples
        --------
        >>> import knnkit
        >>> index = knnkit.Index([[0], [1], [2], [3], [4]])
        >>> index.remove(1)
        >>> index.compact()
        >>> index.trace([0], k=1)[0].rows
        4
        """
        self._commit(lambda state: state.compacted() if isinstance(state, State) else state)

    def calibrate(self, queries: object, k: int = 10) -> float:
        """Have an approximate index calibrate on your queries too, from now on.

        It reaches its recall without this. Up to 3,000 queries are kept, and saved with the index.

        Parameters
        ----------
        queries : array_like
            Typical queries.
        k : int
            The calibration covers every k, so this changes nothing.

        Returns
        -------
        float
            The new `estimated_recall`.

        Examples
        --------
        >>> import knnkit
        >>> knnkit.Index([[0], [2], [5]], algorithm="ivf").calibrate([[1], [4]])
        1.0
        """
        whole_number(k, "k")

        def change(state: State | Blank) -> State:
            if not isinstance(state, State):
                raise ValueError("the index has no rows to calibrate on; add some first")
            return state.calibrated(queries)

        self._commit(change)
        return self.estimated_recall

    def save(self, path: file.Target) -> None:
        """Write the index to one file. An older file stays whole until the new one is.

        It changes nothing in the index, and updates go on meanwhile.

        Parameters
        ----------
        path : str, path-like or binary stream
            Where to write. A stream is left open.

        Examples
        --------
        >>> import io, knnkit
        >>> stream = io.BytesIO()
        >>> knnkit.Index([[0], [2], [5]]).save(stream)
        """
        # Saves take turns, so that an earlier state never replaces a later one.
        with self._saving.current:
            is_path = isinstance(path, str | os.PathLike)
            folder = file.writable(path).parent if is_path else None  # type: ignore[arg-type]
            file.write(path, *saved.describe(self._backend, folder))

    @classmethod
    def load(
        cls,
        path: file.Target,
        mmap: bool = False,
        *,
        metric: MetricLike | None = None,
        n_jobs: int | None = None,
    ) -> Self:
        """Read a file that `save` wrote. No code in the file is run.

        Parameters
        ----------
        path : str, path-like or binary stream
            What to read. A stream is read from where it stands to the end of the index.
        mmap : bool
            Whether to leave the file on disk, and read it as searches need it.
        metric : Metric or callable, optional
            The index's metric, if it is not registered under its name.
        n_jobs : int, optional
            As for `Index`.

        Returns
        -------
        Index

        Raises
        ------
        ValueError
            If the file is damaged or from a later knnkit, or its metric is missing or of another
            version.

        Examples
        --------
        >>> import io, knnkit
        >>> stream = io.BytesIO()
        >>> knnkit.Index([[0], [2], [5]]).save(stream)
        >>> len(knnkit.Index.load(io.BytesIO(stream.getvalue())))
        3
        """
        return cls._loaded(path, mmap, [] if metric is None else [metric], n_jobs)

    @classmethod
    def _loaded(cls, path: file.Target, mmap: bool, metrics: list[Any], n_jobs: int | None) -> Self:
        with file.opened(path, mmap) as (header, arrays):
            return cls._from_state(saved.restore(header, arrays, metrics, n_jobs, mmap))

    def __getstate__(self) -> dict[str, Any]:
        state = self._backend
        header, arrays = saved.describe(state)
        metrics = state.settings.metrics
        return {"header": header, "arrays": arrays, "metrics": metrics, "n_jobs": self.n_jobs}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        self._begin(saved.restore(**pickled))


def fitted(index: Index) -> tuple[Schema, FittedMetric]:
    """Return the form of an index's rows, and what its metric learned from them."""
    state = index._backend
    assert isinstance(state, State), "the index has never had rows"
    return state.schema, state.metric
