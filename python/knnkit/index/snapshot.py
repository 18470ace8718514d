"""One state of an index. An update makes a new one, so searches need no lock.

Added rows form a segment of their own, and merge with the segments before them once those are no
more than twice as large. So there are at most log n segments, and a row is rebuilt log n times.
Removed rows are stamped, and dropped once they make up a fixed share of their segment.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Ints
from .._input import Rows, Schema, Table, concatenate, promoted
from .._threads import threads
from ..metrics import FittedMetric, learn
from .choice import UnsuitableAlgorithm, obstacle
from .exact import MOST_PUT_OFF, MOST_PUT_OFF_IN_USE
from .keys import Keys, appended
from .progress import Progress
from .query import Query
from .recall import MOST_QUERIES
from .request import Out, Request
from .results import RaggedNeighbors
from .searchable import Plan
from .segment import Recipe, Segment, as_array
from .settings import Settings

# Neighbours from all segments that are merged at once.
_MERGED_NEIGHBORS = 1 << 21
# Neighbours that are written at once. Touching more fresh memory at random would delay Ctrl-C.
_WRITTEN_NEIGHBORS = 1 << 24
# Queries that are answered at once, each with some tens of bytes of bookkeeping.
_QUERIES_AT_ONCE = 1 << 20


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    """Segments in order of id."""

    settings: Settings
    schema: Schema
    metric: FittedMetric
    segments: tuple[Segment, ...] = ()
    issued: int = 0
    keys: Keys | None = None
    version: int = 0  # the number of removals so far
    calibration: Rows | None = None  # the user's own queries, as points
    # The stamps of a removal from this state, in case it is interrupted before it takes effect.
    attempted: list[tuple[Any, Ints]] = dataclasses.field(default_factory=list)

    @classmethod
    def learn(cls, settings: Settings, table: Table) -> tuple["Snapshot", Rows]:
        """Return a state without rows that has learned from a table, and the table's rows."""
        schema, rows, metric = learn(settings.choice, table, own=True)
        return cls(settings, schema, metric), rows

    @classmethod
    def knowing(cls, settings: Settings, schema: Schema, learned: Any) -> "Snapshot":
        """Return a state without rows, given what another has learned."""
        no_rows = np.empty((0, schema.dim))
        return cls(settings, schema, FittedMetric(settings.choice, schema, no_rows, learned))

    @functools.cached_property
    def count(self) -> int:
        """The number of live rows."""
        return sum(segment.count for segment in self.segments)

    @functools.cached_property
    def ids(self) -> Ints:
        """The live rows' ids."""
        parts = [np.empty(0, np.int64)]
        for segment in self.segments:
            live = segment.live(self.version)
            parts.append(
                as_array(segment.ids) if live is None else segment.id_of(np.flatnonzero(live))
            )
        ids = np.concatenate(parts)
        ids.flags.writeable = False
        return ids

    @functools.cached_property
    def sole_segment(self) -> Segment | None:
        """The one segment, if arrays can go to it as they are and its answers need no work."""
        schema, metric, segments = self.schema, self.metric, self.segments
        plain_rows = schema.layout == "dense" and not (schema.vocabularies or schema.from_strings)
        if not plain_rows or metric.base or metric.metric.check or len(segments) != 1:
            return None
        (only,) = segments
        is_whole = isinstance(only.ids, range) and only.ids.start == 0 and only.stamps is None
        return only if is_whole else None

    @property
    def allow_negative(self) -> bool:
        """Whether distances can be negative."""
        return self.metric.allow_negative

    def recipe(self) -> Recipe:
        """Return how to build a segment."""
        asked, cores = self.settings, threads(self.settings.n_jobs)
        most = MOST_PUT_OFF_IN_USE if self.segments else MOST_PUT_OFF
        return Recipe(
            self.metric, asked.algorithm, cores, asked.recall, asked.seed, self.calibration, most
        )

    @property
    def estimated_recall(self) -> float:
        """The recall measured for the latest search, over all segments."""
        missed = (
            s.count * (1 - s.approximation.latest.recall) for s in self.segments if s.approximation
        )
        return 1 - sum(missed) / max(self.count, 1)

    def calibrated(self, queries: Table, k: int) -> "Snapshot":
        """Return the state that measures its recall on these queries."""
        points = self.metric.queries(self.schema, queries)
        if not isinstance(points, np.ndarray):
            return self
        spread = np.linspace(0, len(points) - 1, min(len(points), MOST_QUERIES)).astype(np.intp)
        state = dataclasses.replace(self, calibration=points[spread])
        segments = (
            s.approximated(s.approximation.searcher, state.recipe(), k) if s.approximation else s
            for s in self.segments
        )
        return dataclasses.replace(state, segments=tuple(segments))

    def extended(self, table: Table, keys: Keys | None, progress: Progress) -> "Snapshot":
        """Return the state with a table's rows too."""
        with self.schema.tentatively():
            rows = self.schema.rows(table, own=True)
            self.metric.check(rows, table.what, table.first)
            return self.added(rows, keys, progress)

    def added(self, rows: Rows, keys: Keys | None, progress: Progress) -> "Snapshot":
        """Return the state with more rows, which have been checked."""
        ids = range(self.issued, self.issued + rows.shape[0])
        kept, size, widens = list(self.segments), len(ids), False
        if kept and self.schema.layout != "bits":  # all segments hold one type
            rows = promoted(rows, kept[0].rows.dtype)
            widens = rows.dtype != kept[0].rows.dtype
        points, algorithm = self.metric.points(rows), self.settings.algorithm
        if reason := obstacle(algorithm, self.metric, points):
            raise UnsuitableAlgorithm(f"algorithm {algorithm!r} cannot be used: {reason}")
        parts: list[tuple[Rows, Rows, Any]] = [(rows, points, ids)]
        while kept and (widens or kept[-1].count <= 2 * size):
            segment = kept.pop()
            parts.insert(0, segment.select(segment.live(self.version)))
            size += segment.count
        merged = self._built(parts, progress)
        keys = None if keys is None else appended(self.keys, self.issued, keys)
        return dataclasses.replace(self, segments=(*kept, merged), issued=ids.stop, keys=keys)

    def _built(self, parts: Sequence[tuple[Rows, Rows, Any]], progress: Progress = None) -> Segment:
        rows, points, ids = zip(*parts, strict=True)
        all_rows = concatenate(rows)
        all_ids = np.concatenate([*map(as_array, ids)]) if ids[1:] else ids[0]
        if all_ids[-1] - all_ids[0] + 1 == len(all_ids):
            all_ids = range(int(all_ids[0]), int(all_ids[-1]) + 1)
        all_points = concatenate(points) if self.metric.base else all_rows
        return Segment.build(self.recipe(), all_rows, all_points, all_ids, progress)

    def _rebuilt(self, segment: Segment, live: Any) -> list[Segment]:
        return [self._built([segment.select(live)])] if live.any() else []

    def removed(self, ids: Ints) -> "Snapshot":
        """Return the state without some live rows. Only the current state may be asked."""
        for stamps, places in self.attempted:
            stamps[places] = 0
        self.attempted.clear()
        segments, version = [], self.version + 1
        for segment, places, _ in self._find(ids):
            if not len(places):
                segments.append(segment)
                continue
            stamps = segment.stamps
            stamps = np.zeros(len(segment.ids), np.uint32) if stamps is None else stamps
            self.attempted.append((stamps, places))
            stamps[places] = version
            segment = dataclasses.replace(
                segment, stamps=stamps, removed=segment.removed + len(places)
            )
            is_worn = segment.removed > segment.most_removed * len(segment.ids)
            segments += self._rebuilt(segment, stamps == 0) if is_worn else [segment]
        return dataclasses.replace(self, segments=tuple(segments), version=version, attempted=[])

    def compacted(self) -> "Snapshot":
        """Return the state with no removed rows left in it."""
        segments: list[Segment] = []
        for segment in self.segments:
            live = segment.live(self.version)
            segments += [segment] if live is None else self._rebuilt(segment, live)
        return dataclasses.replace(self, segments=tuple(segments))

    def _find(self, ids: Ints) -> list[tuple[Segment, Ints, Any]]:
        """Return each segment, the places of the ids that it holds, and which those are."""
        found, live = [], np.zeros(len(ids), np.bool_)
        for segment in self.segments:
            places, here = segment.locate(ids)
            places = places[here]
            stamps = segment.stamps
            live[here] = True if stamps is None else stamps[places] - np.uint32(1) >= self.version
            found.append((segment, places, here))
        if not live.all():
            raise ValueError(f"id {ids[live.argmin()]} is unknown: it has been removed")
        return found

    def take(self, ids: Ints, field: str) -> Rows:
        """Return a copy of the rows, or the points, with these ids."""
        found = self._find(ids)
        parts = concatenate([getattr(segment, field)[places] for segment, places, _ in found])
        if len(found) == 1:
            return parts
        return parts[np.concatenate([np.flatnonzero(here) for *_, here in found]).argsort()]

    def read(self, Q: Any) -> Table:
        """Return the queries, not yet converted."""
        return self.schema.table(Q, "Q")

    def plan(self, queries: Table | None, request: Request) -> Plan:
        """Get ready to search."""
        targets = [(segment, None) for segment in self.segments]
        query = Query(targets, self.version, threads(self.settings.n_jobs), queries is None)
        if request.allow is not None:
            count = self.count if queries is None else queries.shape[0]
            query.restrict(self.recipe(), request, count)

        def answer(
            start: int, stop: int, request: Request, out: Out, progress: Progress
        ) -> RaggedNeighbors | None:
            if queries is None:
                points = self._own_points(start, stop)
                request = request.excluding(self.ids[start:stop])
            else:
                points = self.metric.queries(self.schema, queries.part(start, stop))
            return query.answer(points, request, out, progress)

        neighbors = _MERGED_NEIGHBORS // len(targets) if targets[1:] else _WRITTEN_NEIGHBORS
        step = min(neighbors // (request.k or 64), _QUERIES_AT_ONCE)
        if not (self.sole_segment and self.schema.reads_in_place(queries)):
            step = min(step, self.schema.step(queries))
        return Plan(max(step, 1), answer)

    def _own_points(self, start: int, stop: int) -> Rows:
        first = self.segments[0]
        if first.stamps is None and stop <= first.count:
            return first.points[start:stop]
        return self.take(self.ids[start:stop], "points")
