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
    raise ImportError("knnkit.dask needs Dask: pip install 'dask[array,distributed]'") from error

from ._arrays import Array, Ints
from ._input import Schema, Table, concatenate
from ._messages import whole_number
from ._threads import threads
from .index import EXACT, Index
from .index.labels import Catalog
from .index.merge import join, merge
from .index.progress import Progress, bar
from .index.request import COUNTS, LISTS, Request
from .index.results import Excerpt
from .index.searchable import Searchable
from .index.settings import Settings
from .index.state import State
from .metrics import learn

__all__ = ["ShardedIndex"]

# Tasks in flight for each shard. More hide the scheduler's delays, and hold more memory.
_TASKS_PER_SHARD = 8
# Neighbours from all shards that may wait to be merged.
_WAITING_NEIGHBORS = 1 << 22
# With fewer queries, waiting for one shard's answer costs more than it saves the others.
_LEAST_TO_STAGGER = 2000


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
        chunks, learns = _chunks(client, rows), settings.choice.learns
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
        self._backend: _Cluster = _Cluster(client, rows, form, shards)

    def __repr__(self) -> str:
        schema = self._backend.form.schema
        kind = "sequences" if schema.layout == "sequences" else f"rows of {schema.dim:,} columns"
        rows = f"{len(self):,} {kind}"
        return f"<ShardedIndex: {rows} in {len(self._backend.shards):,} shards>"


@dataclasses.dataclass(frozen=True)
class _Form:
    """What all shards have in common."""

    settings: Settings
    schema: Schema
    learned: list[dict[str, Any]]
    allow_negative: bool


def _learn(settings: Settings, *chunks: Any) -> _Form:
    try:
        table = settings.choice.accepts.table(concatenate(chunks), "X")
        schema, _, metric = learn(settings.choice, table, own=True, bounded=True)
    except MemoryError as error:
        raise MemoryError(
            f"one worker cannot hold the rows that {settings.choice.metric.label} learns from; "
            "pass sample= to learn from fewer"
        ) from error
    return _Form(settings, schema, metric.learned, metric.allow_negative)


class _Cluster:
    """The `Backend` of shards on workers."""

    has_keys = has_groups = False

    def __init__(self, client: Any, rows: Any, form: _Form, shards: dict[range, Any]) -> None:
        self.client, self.rows, self.form, self.shards = client, rows, form, shards
        self.count = len(rows)
        self.catalog: Catalog = Excerpt(self.count, np.empty(0, np.int64), None)
        self.allow_negative = form.allow_negative

    def read(self, Q: Any) -> tuple[Any, int]:
        """Return a table, or a Dask array of rows for the workers to read, and its length."""
        schema = self.form.schema
        if not isinstance(Q, dask.array.Array):
            queries = schema.table(Q, "Q")
        elif _is_one_row(Q, schema):
            queries = schema.table(Q.compute(), "Q")
        else:
            queries = _by_rows(Q)
        return queries, queries.shape[0]

    def answer(self, queries: Any, request: Request, progress: Progress) -> tuple[Array, ...]:
        """Send each block of queries to every shard, and merge their answers."""
        source, settings = self.rows if queries is None else queries, self.form.settings
        count, shards = source.shape[0], len(self.shards)
        request = request.excluding(np.arange(count)) if queries is None else request
        staggered = bool(request.k) and count >= _LEAST_TO_STAGGER and settings.algorithm in EXACT
        converted = self.form.schema.step(source if isinstance(source, Table) else None)
        waiting = _WAITING_NEIGHBORS // (shards * (request.k or 64))
        largest = min(converted, waiting) // _TASKS_PER_SHARD + 1
        # Blocks come in rounds that give every thread a task, and every shard a turn to go first.
        turns = min(shards, _TASKS_PER_SHARD) if staggered else 1
        round_ = max(math.ceil(sum(self.client.nthreads().values()) / shards), turns)
        size = count // (round_ * (count // (round_ * largest) + 1)) + 1
        wave = size * max(round_, _TASKS_PER_SHARD)
        answers: list[tuple[Array, ...]] = []
        goal = Request(request.form, request.k, request.ties)
        for start in range(0, count, wave):
            stop = min(start + wave, count)
            homes, futures = self.client.who_has(list(self.shards.values())), []
            for block, rows in self._blocks(source, start, stop, size).items():
                first = start + block.start
                task = _Task(request.part(first, start + block.stop), first)
                leader = first // size % shards if staggered else None
                futures.append(self._ask_all(task, rows, homes, leader))
            form = COUNTS if request.form == COUNTS else LISTS
            parts: Any = [
                join([*own], form) for own in zip(*self.client.gather(futures), strict=True)
            ]
            if form == COUNTS:
                answers.append((np.sum([counts for (counts,) in parts], axis=0),))
            else:
                answers.append(merge(parts, stop - start, goal, threads(settings.n_jobs), start))
            if progress:
                progress(stop / count)
        return join(answers or [merge([], 0, goal, 1)], request.form)

    def _ask_all(self, task: "_Task", rows: Any, homes: Any, leader: int | None) -> list[Any]:
        """Return each shard's future. The leader goes first, and its answer lets the rest prune."""

        def ask(ids: range, shard: Any, *earlier: Any) -> Any:
            own = dataclasses.replace(task, request=_within(task.request, ids))
            return _submit(self.client, homes.get(shard.key), own.search, shard, rows, *earlier)

        pairs = list(self.shards.items())
        earlier = [] if leader is None else [ask(*pairs[leader])]
        return [
            earlier[0] if at == leader else ask(*pair, *earlier) for at, pair in enumerate(pairs)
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
        blank = State.knowing(form.settings, form.schema, form.learned)
        state = blank.added(_read(blank, chunk, "X", first), None, None)
        index = Index._from_state(state)
        index.prepare()
        return cls(index, first, sizeof(chunk))

    def __sizeof__(self) -> int:  # what Dask weighs before it moves or spills a shard
        return self.size


def _is_one_row(queries: Any, schema: Schema) -> bool:
    holds_rows = schema.from_strings or (schema.layout == "sequences" and queries.dtype == object)
    return bool(queries.ndim == 1 + schema.channel_axis) and not holds_rows


def _read(state: State, chunk: Any, what: str, first: int) -> Table:
    return dataclasses.replace(state.schema.table(chunk, what, single=False), first=first)


def _within(request: Request, ids: range) -> Request:
    """Return the request for some consecutive ids alone, numbered from 0."""
    if request.filters is None:
        return request
    filters = dataclasses.replace(request.filters)
    if filters.allow is not None:
        filters.allow = filters.allow[ids.start : ids.stop]
    if filters.exclude is not None:
        offsets, excluded = filters.exclude
        here = (excluded >= ids.start) & (excluded < ids.stop)
        filters.exclude = np.append(0, here.cumsum())[offsets], excluded[here] - ids.start
    return dataclasses.replace(request, filters=filters)


@dataclasses.dataclass(frozen=True)
class _Task:
    """What a block of queries asks of one shard."""

    request: Request
    first: int  # the number of its first query

    def search(
        self, shard: _Shard, rows: Any, earlier: tuple[Ints, Array, Ints] | None = None
    ) -> tuple[Array, ...]:
        """Return counts or lists. No row beyond the k-th of an `earlier` answer is of use."""
        request = copy.deepcopy(self.request)  # Dask delivers arrays unaligned
        state = shard.index._backend
        assert isinstance(state, State)
        queries, count = state.read(_read(state, rows, "Q", self.first))
        if request.form == COUNTS:
            return state.answer(queries, request, None)
        request.form = LISTS
        if earlier is not None and request.k:
            radii = np.full(count, np.inf if request.radii is None else request.radii)
            full = np.diff(earlier[0]) >= request.k
            radii[full] = earlier[1][earlier[0][1:][full] - 1]
            request.radii = radii
        offsets, distances, ids = state.answer(queries, request, None)
        return offsets, distances, ids + shard.first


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
