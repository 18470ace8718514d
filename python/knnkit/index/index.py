"""The index that users hold."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._arrays import Floats, Ints
from .._input import Table
from .._messages import whole_number
from .._threads import threads
from . import file, state
from . import keys as user_keys
from .choice import APPROXIMATE
from .lock import Locks
from .progress import bar
from .request import ids_of
from .searchable import Searchable, View
from .settings import Settings
from .snapshot import Snapshot

# Up to this many values in the queries, and in the answer, a search takes the short way.
_FEW_VALUES = 1 << 16


class Index(Searchable):
    """Rows that can be searched for their nearest neighbours, updated and saved.

    The index keeps its own copy of the rows. Threads may search it while another updates it.

    Parameters
    ----------
    X : array_like
        Rows: an array, a data frame, a sparse matrix, `PackedBits`, or equal-length strings.
        Row i gets the id i.
    metric : str, Metric or callable
        A name from `knnkit.plugins.metrics`, a description, or a function of two rows.
    metric_params : dict, optional
    algorithm : {"auto", "brute", "kd_tree", "ball_tree", "ivf", "lsh"}
        The first four are exact, and give the same answers bit for bit.
    n_jobs : int, optional
        Threads. By default every core, within ``OMP_NUM_THREADS`` and threadpoolctl's limits.
    keys : array_like of str or int, optional
        Your own id for each row: see `keys`.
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
        X: Any,
        metric: Any = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        keys: Any = None,
        recall: float | None = None,
        random_state: int | None = 0,
        progress: bool = False,
    ) -> None:
        self._begin(Settings.of(metric, metric_params, algorithm, n_jobs, recall, random_state))
        text = self._settings.choice.accepts.text
        self._add(Table.of(X, "X", text=text).filled(), keys, progress)

    def _begin(self, settings: Settings, snapshot: Snapshot | None = None) -> Self:
        self._settings, self._snapshot = settings, snapshot
        self._writing = Locks()
        return self

    @classmethod
    def empty(
        cls,
        dim: int,
        metric: Any = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        recall: float | None = None,
        random_state: int | None = 0,
    ) -> Self:
        """Make an index with no rows yet. A metric that learns does so from the first `add`.

        Parameters
        ----------
        dim : int
            The number of columns.
        metric, metric_params, algorithm, n_jobs, recall, random_state
            As for `Index`.
        """
        settings = Settings.of(metric, metric_params, algorithm, n_jobs, recall, random_state)
        return cls.__new__(cls)._begin(dataclasses.replace(settings, dim=whole_number(dim, "dim")))

    def _shortcut(self, Q: NDArray[Any], k: int) -> tuple[Floats, Ints] | None:
        segment = self._snapshot and self._snapshot.sole_segment
        count = len(Q) if Q.ndim > 1 else 1
        if not segment or not 0 < count * k <= _FEW_VALUES or Q.size > _FEW_VALUES:
            return None
        cores = threads(self._settings.n_jobs)
        searcher, efforts = segment.searcher(count, k, cores)
        return searcher.nearest(Q, k, cores, efforts)

    def _view(self) -> View:
        return self._snapshot or self._settings

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self._snapshot.schema.dim if self._snapshot else self._settings.dim

    @property
    def algorithm(self) -> str:
        """The algorithm in use. ``repr(index)`` also says why."""
        return self._decision()[0]

    def _decision(self) -> tuple[str, str]:
        asked, snapshot = self._settings.algorithm, self._snapshot
        segments = snapshot.segments if snapshot else ()
        if not segments:
            return "brute" if asked == "auto" else asked, "no rows yet"
        largest = max(segments, key=lambda segment: segment.count)
        _, algorithm, reason = largest.exact.chosen(threads(self.n_jobs))
        if asked == "auto":
            return algorithm, reason
        is_exact = asked in APPROXIMATE and self.estimated_recall == 1
        return asked, "as asked" + f", but {algorithm!r} is as fast here, and exact" * is_exact

    def __repr__(self) -> str:
        algorithm, reason = self._decision()
        rows, metric = f"{len(self):,} rows of {self.dim:,} columns", self._settings.choice.metric
        return f"<Index: {rows}, {metric.label}, algorithm {algorithm!r} ({reason})>"

    @property
    def n_jobs(self) -> int | None:
        """The threads that it uses. It may be set."""
        return self._settings.n_jobs

    @n_jobs.setter
    def n_jobs(self, n_jobs: int | None) -> None:
        with self._writing.own:
            self._settings = dataclasses.replace(self._settings, n_jobs=n_jobs)
            if self._snapshot:
                self._snapshot = dataclasses.replace(self._snapshot, settings=self._settings)

    @property
    def estimated_recall(self) -> float:
        """The share of the true neighbours that it finds; 1.0 where it searches exactly.

        An approximate index measures this for each k that it is asked for. This is the figure for
        the latest search, or for k = 10 before any.
        """
        return self._snapshot.estimated_recall if self._snapshot else 1.0

    def calibrate(self, queries: Any, k: int = 10) -> float:
        """Have an approximate index set its effort on your queries from now on, not on its rows.

        Do this if the queries differ in kind from the rows, as questions do from documents. Up to
        3,000 of them are kept, and saved with the index.

        Parameters
        ----------
        queries : array_like
            Typical queries. With fewer than about a thousand, it errs on the side of effort.
        k : int
            The k to measure now. Any other is measured when it is first asked for.

        Returns
        -------
        float
            The new `estimated_recall`.
        """
        k = whole_number(k, "k")
        with self._writing.own:
            if self._snapshot is None:
                raise ValueError("the index has no rows to calibrate on; add some first")
            table = self._snapshot.schema.table(queries, "queries").filled()
            if self._settings.algorithm in APPROXIMATE:
                self._snapshot = self._snapshot.calibrated(table, k)
        return self.estimated_recall

    @property
    def ids(self) -> Ints:
        """The live rows' ids, ascending. ``search(None)`` answers in this order."""
        return self._snapshot.ids if self._snapshot else np.empty(0, np.int64)

    @property
    def keys(self) -> user_keys.Keys | None:
        """Your own ids, if you gave any: ``index.keys[indices]`` are those of a result."""
        snapshot = self._snapshot
        if snapshot is None or snapshot.keys is None:
            return None
        keys = snapshot.keys[: snapshot.issued]
        keys.flags.writeable = False
        return keys

    def rows(self, ids: Any) -> Any:
        """Return a copy of some live rows.

        Parameters
        ----------
        ids : array_like of int

        Returns
        -------
        ndarray or sparse array
            A row for each id. Bits come back as booleans, and strings and categories as given.
        """
        snapshot = self._snapshot
        wanted = ids_of(ids, "ids", snapshot.issued if snapshot else 0)
        if snapshot is None or not (snapshot.segments or wanted.size):
            return np.empty((0, self.dim))
        rows = snapshot.schema.original(snapshot.take(wanted.ravel(), "rows"))
        return rows.reshape(wanted.shape + rows.shape[1:]) if isinstance(rows, np.ndarray) else rows

    def add(self, X: Any, keys: Any = None, *, progress: bool = False) -> Ints:
        """Add rows. If that fails, the index stays as it was.

        Parameters
        ----------
        X : array_like
            Rows like the stored ones; 1-D is one row.
        keys : array_like of str or int, optional
            Needed if, and only if, the index has keys.
        progress : bool
            Whether to show a progress bar.

        Returns
        -------
        ndarray of int64
            The new rows' ids. Ids never shift, and are never used twice.
        """
        with self._writing.own:
            snapshot = self._snapshot
            table = snapshot.schema.table(X, "X") if snapshot else self._settings.read(X, "X")
            first = snapshot.issued if snapshot else 0
            if table.shape[0]:
                self._add(table, keys, progress)
            return np.arange(first, first + table.shape[0], dtype=np.int64)

    def _add(self, table: Table, keys: Any, progress: bool) -> None:
        snapshot = self._snapshot
        if snapshot and keys is None and snapshot.keys is not None:
            raise ValueError("this index has keys, so new rows need them too")
        if snapshot and keys is not None and snapshot.keys is None:
            raise ValueError("this index was built without keys, so new rows cannot have any")
        keys = None if keys is None else user_keys.checked(keys, table.shape[0])
        with bar(progress, "build", table.shape[0], "row") as report:
            if snapshot is None:
                snapshot, rows = Snapshot.learn(self._settings, table)
                snapshot = snapshot.added(rows, keys, report)
            else:
                snapshot = snapshot.extended(table, keys, report)
        self._snapshot = snapshot

    def remove(self, ids: Any) -> None:
        """Remove rows. If any id is unknown or already removed, nothing changes.

        Parameters
        ----------
        ids : int or array_like of int
        """
        with self._writing.own:
            snapshot = self._snapshot
            doomed = np.unique(ids_of(ids, "ids", snapshot.issued if snapshot else 0))
            if snapshot and len(doomed):
                self._snapshot = snapshot.removed(doomed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to one file. An older file stays whole until the new one is.

        Parameters
        ----------
        path : str or path-like
        """
        file.write(path, *state.describe(self._settings, self._compacted()))

    def _compacted(self) -> Snapshot | None:
        # The index goes on from this state too, so that it answers as its saved copy does.
        with self._writing.own:
            self._snapshot = self._snapshot and self._snapshot.compacted()
            return self._snapshot

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        mmap: bool = False,
        *,
        metric: Any = None,
        n_jobs: int | None = None,
    ) -> Self:
        """Read a file that `save` wrote. No code in the file is run.

        Parameters
        ----------
        path : str or path-like
        mmap : bool
            Whether to leave the original rows on disk, and read them as searches need them.
        metric : Metric or callable, optional
            The index's metric, if it is not registered under its name.
        n_jobs : int, optional
            As for `Index`.

        Raises
        ------
        ValueError
            If the file is damaged or from a later knnkit, or its metric is missing or of another
            version.
        """
        with file.opened(path, mmap, threads(n_jobs)) as (header, arrays):
            metrics = [] if metric is None else [metric]
            return cls.__new__(cls)._begin(*state.restore(header, arrays, metrics, n_jobs))

    def __getstate__(self) -> dict[str, Any]:
        header, arrays = state.describe(self._settings, self._compacted())
        metrics = [choice.metric for choice in self._settings.choices]
        return {"header": header, "arrays": arrays, "metrics": metrics, "n_jobs": self.n_jobs}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        self._begin(*state.restore(**pickled))
