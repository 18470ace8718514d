"""Search over a Dask array, with one index for each chunk on a cluster's workers."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

try:
    import dask.array
    import distributed
    from dask.sizeof import sizeof
except ImportError as error:
    raise ImportError("knnkit.dask needs Dask: pip install 'knnkit[dask]'") from error

from ._input import Schema, Table, concatenate
from ._messages import whole_number
from ._threads import threads
from .index import Index
from .index.choice import EXACT
from .index.progress import Progress, bar
from .index.request import Out, Request
from .index.results import RaggedNeighbors, join, merge
from .index.searchable import Plan, Searchable, run
from .index.settings import Settings
from .index.snapshot import Snapshot

__all__ = ["ShardedIndex"]

# Tasks in flight for each shard. More hide the scheduler's delays, and hold more memory.
_TASKS_PER_SHARD = 8
# Neighbours from all shards that may wait to be merged.
_WAITING_NEIGHBORS = 1 << 22
# With fewer queries, waiting for one shard's answer costs more than it saves the others.
_LEAST_TO_SCOUT = 2000


class ShardedIndex(Searchable):
    """One index for each chunk of a Dask array, built once and kept on a cluster's workers.

    It has the four searches of `knnkit.Index`, with the same answers. Queries may also be Dask
    arrays. If a worker dies, Dask builds its shards again from their chunks.

    Parameters
    ----------
    X : dask.array.Array
        Rows. Row i gets the id i.
    metric, metric_params, algorithm, recall, random_state, progress
        As for `knnkit.Index`.
    n_jobs : int, optional
        Threads for each task. By default as many as the worker's ``OMP_NUM_THREADS``, which Dask
        sets to 1.
    client : distributed.Client, optional
        By default the current one.
    sample : int, optional
        For a metric that learns from data: learn from about this many evenly spaced rows. By
        default it learns from all of them, which must then fit on one worker.
    """

    def __init__(
        self,
        X: Any,
        metric: Any = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        client: Any = None,
        sample: int | None = None,
        recall: float | None = None,
        random_state: int | None = 0,
        progress: bool = False,
    ) -> None:
        if not isinstance(X, dask.array.Array):
            raise TypeError(
                f"X must be a Dask array, not {type(X).__name__}; use dask.array.from_array, or "
                "knnkit.Index for rows that one machine holds"
            )
        settings = Settings.of(metric, metric_params, algorithm, n_jobs, recall, random_state)
        client, rows = client or _current_client(), _by_rows(X)
        if not len(rows):
            raise ValueError(f"X is empty: it has no rows (shape {rows.shape})")
        chunks, learns = _chunks(client, rows), any(c.variant.fit for c in settings.choices)
        if sample is not None:
            teachers = _chunks(client, rows[:: max(len(rows) // whole_number(sample, "sample"), 1)])
        else:
            teachers = chunks if learns else dict([*chunks.items()][:1])
        form = _submit(client, None, partial(_learn, settings), *teachers.values()).result()
        # Dask knows nothing of the searches to come, and would not spread the shards evenly.
        homes = itertools.cycle([[worker] for worker in client.nthreads()] or [[]])
        shards = {
            ids: _submit(client, next(homes), partial(_Shard.build, form, ids.start), chunk)
            for ids, chunk in chunks.items()
        }
        del chunks, teachers  # so that Dask frees each chunk once its shard is built
        with bar(progress, "build", len(rows), "row") as report:
            for ids, shard in shards.items():
                if error := shard.exception():
                    raise error
                if report:
                    report(ids.stop / len(rows))
        self._cluster = _Cluster(client, rows, form, shards)

    def _view(self) -> "_Cluster":
        return self._cluster

    def __repr__(self) -> str:
        rows = f"{len(self):,} rows of {self._cluster.form.schema.dim:,} columns"
        return f"<ShardedIndex: {rows} in {len(self._cluster.shards):,} shards>"


@dataclasses.dataclass(frozen=True)
class _Form:
    """What all shards have in common."""

    settings: Settings
    schema: Schema
    learned: list[dict[str, Any]]
    allow_negative: bool


def _learn(settings: Settings, *chunks: Any) -> _Form:
    try:
        table = Table.of(concatenate(chunks), "X", text=settings.choice.accepts.text)
        taught = Snapshot.learn(settings, table)[0]
    except MemoryError as error:
        raise MemoryError(
            f"one worker cannot hold the rows that {settings.choice.metric.label} learns from; "
            "pass sample= to learn from fewer"
        ) from error
    return _Form(settings, taught.schema, taught.metric.learned, taught.allow_negative)


class _Cluster:
    """The `View` of shards on workers."""

    def __init__(self, client: Any, rows: Any, form: _Form, shards: dict[range, Any]) -> None:
        self.client, self.rows, self.form, self.shards = client, rows, form, shards
        self.count = self.issued = len(rows)
        self.allow_negative = form.allow_negative

    def read(self, Q: Any) -> Any:
        """Return a table, or a Dask array of rows, which the workers will read."""
        schema = self.form.schema
        if not isinstance(Q, dask.array.Array):
            return schema.table(Q, "Q")
        is_one_query = Q.ndim == 1 and not schema.from_strings
        return schema.table(Q.compute(), "Q") if is_one_query else _by_rows(Q)

    def plan(self, queries: Any, request: Request) -> Plan:
        """Get ready to send each block of queries to every shard."""
        source, settings = self.rows if queries is None else queries, self.form.settings
        count, shards = source.shape[0], len(self.shards)
        scouting = bool(request.k) and count >= _LEAST_TO_SCOUT and settings.algorithm in EXACT
        converted = self.form.schema.step(source if isinstance(source, Table) else None)
        waiting = _WAITING_NEIGHBORS // (shards * (request.k or 64))
        largest = min(converted, waiting) // _TASKS_PER_SHARD + 1
        # Blocks come in rounds that give every thread a task, and every shard a turn to scout.
        turns = min(shards, _TASKS_PER_SHARD) if scouting else 1
        round_ = max(math.ceil(sum(self.client.nthreads().values()) / shards), turns)
        size = count // (round_ * (count // (round_ * largest) + 1)) + 1

        def answer(
            start: int, stop: int, request: Request, out: Out, progress: Progress
        ) -> RaggedNeighbors | None:
            counting = out is not None and out[0] is None
            request = request.excluding(np.arange(start, stop)) if queries is None else request
            homes, futures = self.client.who_has(list(self.shards.values())), []
            for block, rows in self._blocks(source, start, stop, size).items():
                first = start + block.start
                task = _Task(request.part(block.start, block.stop), counting, first)
                scout = first // size % shards if scouting else None
                futures.append(self._ask_all(task, rows, homes, scout))
            by_shard = zip(*self.client.gather(futures), strict=True)
            if out and counting:
                out[1][...] = sum(map(np.concatenate, by_shard))
                return None
            parts = [(x.offsets, x.distances, x.indices) for x in map(join, map(list, by_shard))]
            goal = Request(request.k, request.ties)
            return merge(parts, stop - start, goal, out, threads(settings.n_jobs))

        return Plan(size * max(round_, _TASKS_PER_SHARD), answer)

    def _ask_all(self, task: "_Task", rows: Any, homes: Any, scout: int | None) -> list[Any]:
        """Return each shard's future. The scout goes first, and its answer lets the rest prune."""

        def ask(ids: range, shard: Any, *scouted: Any) -> Any:
            own = dataclasses.replace(task, request=task.request.within(ids))
            return _submit(self.client, homes.get(shard.key), own.search, shard, rows, *scouted)

        pairs = list(self.shards.items())
        scouted = [] if scout is None else [ask(*pairs[scout])]
        return [
            scouted[0] if at == scout else ask(*pair, *scouted) for at, pair in enumerate(pairs)
        ]

    def _blocks(self, queries: Any, start: int, stop: int, size: int) -> dict[range, Any]:
        """Return futures of some queries, by their numbers from `start`."""
        if not isinstance(queries, Table):
            return _chunks(self.client, queries[start:stop].rechunk({0: size}))
        futures, table = {}, queries.part(start, stop)
        for at in range(0, stop - start, size):
            part = table.part(at, at + size)
            # Unlike scattered data, a task's result comes back if its worker dies.
            future = _submit(self.client, None, partial(copy.copy, part))
            futures[range(at, at + part.shape[0])] = future
        return futures


@dataclasses.dataclass(frozen=True)
class _Shard:
    """An index on a worker. Its id 0 is the whole's id `first`."""

    index: Index
    first: int
    size: int

    @classmethod
    def build(cls, form: _Form, first: int, chunk: Any) -> "_Shard":
        form = copy.deepcopy(form)  # a shard may learn categories of its own
        blank = Snapshot.knowing(form.settings, form.schema, form.learned)
        filled = blank.extended(_read(blank, chunk, "X", first), None, None)
        return cls(Index.__new__(Index)._begin(form.settings, filled), first, sizeof(chunk))

    def __sizeof__(self) -> int:  # what Dask weighs before it moves or spills a shard
        return self.size


def _read(view: Any, chunk: Any, what: str, first: int) -> Table:
    table: Table = view.schema.table(chunk, what, single=False)
    return dataclasses.replace(table, first=first)


@dataclasses.dataclass(frozen=True)
class _Task:
    """What a block of queries asks of one shard."""

    request: Request
    counting: bool
    first: int  # the number of its first query

    def search(self, shard: _Shard, rows: Any, scouted: RaggedNeighbors | None = None) -> Any:
        """Return counts or neighbours. None beyond the k-th that was `scouted` is of use."""
        request = copy.deepcopy(self.request)  # Dask delivers arrays unaligned
        view = shard.index._view()
        queries = _read(view, rows, "Q", self.first)
        count = queries.shape[0]
        if self.counting:
            counts = np.zeros(count, np.int64)
            run(view, queries, count, request, (None, counts), False)
            return counts
        if scouted is not None and request.k:
            radii = np.full(count, np.inf if request.radii is None else request.radii)
            full = scouted.counts >= request.k
            radii[full] = scouted.distances[scouted.offsets[1:][full] - 1]
            request = request._replace(radii=radii)
        found = join(run(view, queries, count, request, None, False))
        return dataclasses.replace(found, indices=found.indices + shard.first)


def _current_client() -> Any:
    try:
        return distributed.get_client()
    except ValueError:
        raise ValueError(
            "ShardedIndex needs a cluster; create a dask.distributed.Client first"
        ) from None


def _by_rows(array: Any) -> Any:
    """Return the array in chunks of whole rows, of known sizes."""
    if math.isnan(sum(array.shape)):
        array = array.copy().compute_chunk_sizes()
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def _chunks(client: Any, rows: Any) -> dict[range, Any]:
    """Start on the chunks of an array, and return their futures by their row numbers."""
    ends = itertools.pairwise(itertools.accumulate(rows.chunks[0], initial=0))
    futures = client.compute(rows.to_delayed().ravel().tolist())
    return {range(*pair): f for pair, f in zip(ends, futures, strict=True) if pair[0] < pair[1]}


def _submit(client: Any, workers: list[str] | None, function: Any, *futures: Any) -> Any:
    """Run a task on one of `workers` or, if those are gone, anywhere."""
    placing = {"workers": list(workers), "allow_other_workers": True} if workers else {}
    return client.submit(function, *futures, pure=False, **placing)
