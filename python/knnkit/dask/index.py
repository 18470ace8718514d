"""The sharded index that users hold."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from distributed import Client, Future
from numpy.typing import DTypeLike

from .. import plugins
from .._messages import whole_number
from .._threads import threads
from ..index.index import MetricLike
from ..index.labels import KeysById, LabelsLike, is_lone
from ..index.searchable import Searchable, size_in_words
from ..index.settings import Settings
from . import folder
from .chunks import Collection, LazyChunks, is_collection
from .cluster import Cluster
from .order import require_fixed_order
from .search import Search
from .shard import Shard
from .tasks import current_client


class _Source(NamedTuple):
    """Where a loaded index came from."""

    directory: str
    mmap: bool


class ShardedIndex(Searchable):
    """One index for each chunk of a Dask array or frame, kept on a cluster's workers.

    It has the searches of `knnkit.Index`, with the same answers. Queries may also be Dask arrays or
    frames. If a worker dies, Dask builds or loads its shards again. To share it with other clients,
    pass it to ``client.publish_dataset``.

    Parameters
    ----------
    X : dask.array.Array, dask.dataframe.DataFrame or dask.dataframe.Series
        Rows. Row i gets the id i.
    metric, metric_params, algorithm
        As for `knnkit.Index`.
    n_jobs : int, optional
        Threads for each task. By default as many as the worker's ``OMP_NUM_THREADS``, which Dask
        sets to 1.
    keys, groups : array_like, dask.array.Array or dask.dataframe.Series, optional
        As for `knnkit.Index`. They are matched to the rows by position, and chunked in any way.
        A frame that comes from a shuffle, merge or sort must be persisted first.
    client : distributed.Client, optional
        By default the current one.
    sample : int, optional
        For a metric that learns from data: learn from about this many evenly spaced rows. By
        default it learns from all of them, which must then fit on one worker.
    dtype, recall, random_state, progress
        As for `knnkit.Index`.

    Examples
    --------
    >>> import dask.array as da, distributed
    >>> from knnkit.dask import ShardedIndex
    >>> local = {"host": "tcp://127.0.0.1", "processes": False, "dashboard_address": None}
    >>> with distributed.Client(**local):
    ...     index = ShardedIndex(da.arange(4, chunks=2)[:, None], keys=["a", "b", "b", "c"])
    ...     index.search([1.6], k=2, distinct=True).keys.tolist()
    [['b', 'c']]
    """

    _source: _Source | None = None

    def __init__(
        self,
        X: Collection,
        metric: MetricLike = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        keys: "LabelsLike | Collection | None" = None,
        groups: "LabelsLike | Collection | None" = None,
        client: Client | None = None,
        sample: int | None = None,
        dtype: DTypeLike | None = None,
        recall: float | None = None,
        random_state: int | None = 0,
        progress: bool = False,
    ) -> None:
        if not is_collection(X):
            raise TypeError(
                f"X must be a Dask array or frame, not {type(X).__name__}; use "
                "dask.array.from_array, or knnkit.Index for rows that one machine holds"
            )
        settings = Settings.of(
            metric, metric_params, algorithm, n_jobs, recall, random_state, dtype
        )
        sample = None if sample is None else whole_number(sample, "sample")
        for name, values in {"keys": keys, "groups": groups}.items():
            if values is not None and (is_collection(values) or not is_lone(values)):
                require_fixed_order(X, "X", name)
                require_fixed_order(values, name, "X")
        rows = LazyChunks.of(client or current_client(), X)
        if not len(rows):
            raise ValueError("X is empty: it has no rows")
        self._cluster = Cluster.build(settings, rows, keys, groups, sample, progress)

    @property
    def _backend(self) -> Search:  # type: ignore[override]
        return Search(self._cluster)

    def __repr__(self) -> str:
        rows = size_in_words(len(self), self.dim, self._cluster.template.schema)
        return f"<ShardedIndex: {rows} in {len(self._cluster.shards):,} shards>"

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self._cluster.template.schema.dim

    @property
    def keys(self) -> KeysById | None:
        """Your own ids, if you gave any, as a read-only array that asks the workers for them."""
        return None if self._cluster.no_keys is None else KeysById(self._cluster)

    @property
    def nbytes(self) -> int:
        """The sum of the shards' `knnkit.Index.nbytes`, when they were built or loaded."""
        return sum(summary.nbytes for summary in self._cluster.summaries)

    @property
    def estimated_recall(self) -> float:
        """The share of the ten nearest rows that it finds: the shards' mean, weighted by rows."""
        missed = sum(each.rows * (1 - each.estimated_recall) for each in self._cluster.summaries)
        return 1 - missed / len(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index to a folder. An older index there stays whole until the new one is.

        Parameters
        ----------
        path : str or path-like
            A folder that every worker sees at this path. It is made if need be.

        Examples
        --------
        >>> import dask.array as da, distributed, tempfile
        >>> from knnkit.dask import ShardedIndex
        >>> local = {"host": "tcp://127.0.0.1", "processes": False, "dashboard_address": None}
        >>> with distributed.Client(**local), tempfile.TemporaryDirectory() as shared:
        ...     ShardedIndex(da.eye(4, chunks=2)).save(shared)
        """
        target, cluster = folder.absolute(path), self._cluster
        replaced = folder.save(cluster, target)
        if self._source and self._source.directory == replaced:
            # The files that it would load again after a worker's death are gone: use the new ones.
            settings, mmap = cluster.template.settings, self._source.mmap
            self._cluster, directory = folder.load(
                cluster.client, target, mmap, settings.metrics, settings.n_jobs, False
            )
            self._source = _Source(directory, mmap)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        mmap: bool = False,
        *,
        metric: MetricLike | None = None,
        n_jobs: int | None = None,
        client: Client | None = None,
        progress: bool = False,
    ) -> Self:
        """Have the workers read a folder that `save` wrote. No code in it is run.

        Parameters
        ----------
        path : str or path-like
            A folder that every worker sees at this path. It is read again if a worker dies.
        mmap, metric
            As for `knnkit.Index.load`.
        n_jobs, client, progress
            As for `ShardedIndex`.

        Returns
        -------
        ShardedIndex

        Raises
        ------
        FileNotFoundError
            If the folder holds no index, or a shard is missing.
        ValueError
            If a file is damaged or from a later knnkit, or the metric is missing or of another
            version.

        Examples
        --------
        >>> import dask.array as da, distributed, tempfile
        >>> from knnkit.dask import ShardedIndex
        >>> local = {"host": "tcp://127.0.0.1", "processes": False, "dashboard_address": None}
        >>> with distributed.Client(**local), tempfile.TemporaryDirectory() as shared:
        ...     ShardedIndex(da.eye(4, chunks=2)).save(shared)
        ...     ShardedIndex.load(shared)
        <ShardedIndex: 4 rows of 4 columns in 2 shards>
        """
        threads(n_jobs)
        given = [] if metric is None else [plugins.find_metric(metric)]
        index = cls.__new__(cls)
        index._cluster, directory = folder.load(
            client or current_client(), folder.absolute(path), mmap, given, n_jobs, progress
        )
        index._source = _Source(directory, mmap)
        return index

    # Dask's protocol for collections. Through the graph, `publish_dataset` finds the shards to keep
    # alive, and `get_dataset` gives them their new client. There is nothing to compute.

    __dask_optimize__ = None

    def __dask_graph__(self) -> "dict[object, Future[Shard]]":
        return {shard.key: shard for shard in self._cluster.shards.values()}

    def __dask_keys__(self) -> list[object]:
        return []

    def __dask_postcompute__(self) -> tuple[Callable[..., Self], tuple[Self]]:
        return (lambda _, index: index), (self,)

    def __dask_tokenize__(self) -> list[object]:
        return list(self.__dask_graph__())
