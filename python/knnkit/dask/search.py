"""A search of all shards: each block of queries goes to every one, and the client merges."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
from distributed import Future

from .._arrays import Array, Ints
from .._input import Schema, Table
from .._threads import threads
from ..index import EXACT
from ..index.labels import Catalog
from ..index.merge import Scored, join, merge
from ..index.progress import Progress
from ..index.request import COUNTS, LISTS, Filters, Request
from ..index.results import Excerpt
from .chunks import Collection, LazyChunks, is_collection, overlap
from .cluster import Cluster, Runner
from .order import require_fixed_order
from .shard import Answer, Shard
from .tasks import send

# Tasks in flight for each shard. More hide the scheduler's delays, and hold more memory.
_TASKS_PER_SHARD = 8
# Neighbours from all shards that may wait to be merged.
_WAITING_NEIGHBORS = 1 << 22
# Assumed for each query and shard, in a search that has no k.
_USUAL_NEIGHBORS = 64
# In a *staggered* search each block goes to one shard first, whose answer lets the others prune.
# With fewer queries than this, the wait costs more than it saves.
_LEAST_TO_STAGGER = 2000

# On the client, on the workers, or the stored rows themselves.
Queries: TypeAlias = Table | LazyChunks | None
Blocks: TypeAlias = "dict[range, Future[object]]"


class Search:
    """The `Backend` of one call. Afterwards, its `catalog` has the keys of the rows found."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.count = cluster, cluster.issued
        self.allow_negative = cluster.template.allow_negative
        self._no_keys = Excerpt(self.count, np.empty(0, np.int64), cluster.no_keys)
        self.catalog: Catalog = self._no_keys
        self.has_keys = self._no_keys.values is not None
        self.has_groups = cluster.summaries[0].has_groups

    @property
    def ids(self) -> Ints:
        """The rows' ids."""
        return np.arange(self.count)

    def read(self, Q: object) -> tuple[Queries, int]:
        """Return a table, or chunks for the workers to read, and the number of queries."""
        schema = self.cluster.template.schema
        if is_collection(Q):
            if not _may_be_one_row(Q, schema):
                chunks = LazyChunks.of(self.cluster.client, Q)
                return chunks, len(chunks)
            Q = self.cluster.client.compute(Q).result()
        table = schema.table(Q, "Q")
        return table, table.shape[0]

    def answer(self, queries: Queries, request: Request, progress: Progress) -> tuple[Array, ...]:
        """Answer the queries in waves, so that few answers wait to be merged."""
        if queries is None:
            count, request = self.count, request.excluding(np.arange(self.count))
        else:
            count = queries.shape[0] if isinstance(queries, Table) else len(queries)
        if isinstance(queries, LazyChunks) and _differs_by_query(request):
            require_fixed_order(queries.source, "Q", "a group, radius or exclusion for each query")
        is_exact = self.cluster.template.settings.algorithm in EXACT or request.recall == 1
        staggered = bool(request.k) and count >= _LEAST_TO_STAGGER and is_exact
        size, step = self._sizes(queries, count, request.k, staggered)
        leaders = itertools.cycle(self.cluster.shards) if staggered else itertools.repeat(None)
        answers, excerpts = [], [self._no_keys]
        for start in range(0, count, step):
            wave, run = range(start, min(start + step, count)), self.cluster.runner()
            blocks = self._blocks(run, queries, wave, size)
            # A key may have rows in several shards, so distinct keys are counted from lists.
            if request.form == COUNTS and not (request.filters and request.filters.distinct):
                answers.append(self._count(run, blocks, request))
            else:
                parts = self._list(run, blocks, request, leaders)
                answer, excerpt = self._merge(parts, request, wave)
                answers.append(answer)
                excerpts.append(excerpt)
            if progress:
                progress(wave.stop / count)
        self.catalog = _united(excerpts)
        return join(answers or [merge([], 0, _goal(request), 1)], request.form)

    def _sizes(
        self, queries: Queries, count: int, k: int | None, staggered: bool
    ) -> tuple[int, int]:
        """Return the number of queries in a block, and in a wave."""
        cluster, shards = self.cluster, len(self.cluster.shards)
        converted = cluster.template.schema.step(queries if isinstance(queries, Table) else None)
        waiting = _WAITING_NEIGHBORS // (shards * (k or _USUAL_NEIGHBORS))
        largest = min(converted, waiting) // _TASKS_PER_SHARD + 1
        # Blocks come in rounds that give every thread a task, and every shard a turn to go first.
        turns = min(shards, _TASKS_PER_SHARD) if staggered else 1
        per_round = max(math.ceil(sum(cluster.client.nthreads().values()) / shards), turns)
        rounds = count // (per_round * largest) + 1
        size = count // (per_round * rounds) + 1
        return size, size * max(per_round, _TASKS_PER_SHARD)

    def _blocks(self, run: Runner, queries: Queries, wave: range, size: int) -> Blocks:
        """Put a wave's queries on the workers, and return them by their numbers."""
        blocks = [wave[at : at + size] for at in range(0, len(wave), size)]
        if isinstance(queries, Table):
            return {own: send(run.client, queries.part(own.start, own.stop)) for own in blocks}
        if isinstance(queries, LazyChunks):
            chunks = queries.compute(wave)
            return {own: chunks.take(own) for own in blocks}
        return {
            own: run(ids, partial(Shard.rows, ids=own))
            for block in blocks
            for ids in run.shards
            if (own := overlap(block, ids))
        }

    def _count(self, run: Runner, blocks: Blocks, request: Request) -> tuple[Array, ...]:
        """Add up the shards' counts."""
        futures = [
            run(ids, partial(Shard.answer, request=_part(request, own, ids), first=own.start), rows)
            for ids in run.shards
            for own, rows in blocks.items()
        ]
        (counts,) = join(self.cluster.gather(futures), COUNTS)
        return (counts.reshape(len(run.shards), -1).sum(axis=0),)

    def _list(
        self, run: Runner, blocks: Blocks, request: Request, leaders: Iterator[range | None]
    ) -> list[list[Answer]]:
        """Return each shard's answer to each block.

        A block's leader, if it has one, gets it first, and its answer lets the other shards prune.
        """

        def ask(ids: range, own: range, *earlier: "Future[Answer]") -> "Future[Answer]":
            task = partial(Shard.search, request=_part(request, own, ids), first=own.start)
            return run(ids, task, blocks[own], *earlier)

        shards, futures = list(run.shards), []
        for own, leader in zip(blocks, leaders, strict=False):
            earlier = [] if leader is None else [ask(leader, own)]
            futures += [earlier[0] if ids == leader else ask(ids, own, *earlier) for ids in shards]
        answers = self.cluster.gather(futures)
        return [answers[at :: len(shards)] for at in range(len(shards))]

    def _merge(
        self, answers: list[list[Answer]], request: Request, wave: range
    ) -> tuple[tuple[Array, ...], Excerpt]:
        """Choose among the shards' neighbours. Return those, and their keys."""
        cores = threads(self.cluster.template.settings.n_jobs)
        known = _united([self._no_keys, *(a.excerpt for own in answers for a in own if a.excerpt)])
        joined = (join([answer[:3] for answer in own], LISTS) for own in answers)
        parts: list[Scored] = [(offsets, distances, ids) for offsets, distances, ids in joined]
        if request.filters and request.filters.distinct:
            parts = [_nearest_of_each_key(merge(parts, len(wave), Request(LISTS), cores), known)]
        answer = merge(parts, len(wave), _goal(request), cores, wave.start)
        if known.values is None or request.form == COUNTS:
            return answer, self._no_keys
        found = np.unique(answer[-1])
        return answer, Excerpt(self.count, found, known.keys(found))


def _may_be_one_row(queries: Collection, schema: Schema) -> bool:
    """Tell whether these could be the cells of a single query, which must be read together."""
    holds_sequences = schema.layout == "sequences" and getattr(queries, "dtype", None) == np.object_
    return bool(queries.ndim == 1 + schema.channel_axis) and not (
        schema.from_strings or holds_sequences
    )


def _goal(request: Request) -> Request:
    """Return what is left to do once the shards have applied the radii and filters."""
    return Request(request.form, request.k, request.ties)


def _differs_by_query(request: Request) -> bool:
    filters = request.filters or Filters()
    has_radii = request.radii is not None and len(request.radii) > 1
    return has_radii or filters.groups is not None or filters.exclude is not None


def _part(request: Request, queries: range, ids: range) -> Request:
    """Return the request of some queries to the shard that has these ids."""
    request = request.part(queries.start, queries.stop)
    if (filters := request.filters) is None:
        return request
    if filters.allow is not None:
        filters.allow = filters.allow[ids.start : ids.stop]
    if filters.exclude is not None:
        offsets, excluded = filters.exclude
        here = (excluded >= ids.start) & (excluded < ids.stop)
        filters.exclude = np.append(0, here.cumsum())[offsets], excluded[here] - ids.start
    return request


def _united(excerpts: list[Excerpt]) -> Excerpt:
    """Return the first excerpt, with the keys of the others too."""
    if excerpts[0].values is None:
        return excerpts[0]
    ids, places = np.unique(np.concatenate([each.ids for each in excerpts]), return_index=True)
    keys = np.concatenate([each.values for each in excerpts if each.values is not None])
    return Excerpt(excerpts[0].issued, ids, keys[places])


def _nearest_of_each_key(lists: tuple[Array, ...], known: Excerpt) -> Scored:
    """Keep the first row of each key, in lists that are in order of distance and id."""
    offsets, distances, ids = lists
    assert known.values is not None
    numbers: dict[object, int] = {}  # keys of different types cannot be sorted
    codes: Ints = np.array(
        [numbers.setdefault(x, len(numbers)) for x in known.values.tolist()], int
    )
    queries = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    pairs = queries * len(numbers) + codes[known.ids.searchsorted(ids)]
    kept = np.sort(np.unique(pairs, return_index=True)[1])
    return kept.searchsorted(offsets), distances[kept], ids[kept]
