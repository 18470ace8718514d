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

from .._input import Rows, Schema, Table, concatenate, is_sparse
from .._threads import threads
from ..metrics import FittedMetric
from .keys import Keys, appended
from .progress import Progress
from .query import Query
from .recall import MOST_QUERIES
from .request import Out, Request
from .results import Ints, RaggedNeighbors
from .searchable import Plan
from .segment import Recipe, Segment, as_array
from .settings import Settings

# Values of queries that are converted at once, and neighbours that are merged at once.
_QUERY_VALUES = 1 << 23
_MERGED_NEIGHBORS = 1 << 21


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

    @property
    def allow_negative(self) -> bool:
        """Whether distances can be negative."""
        return self.metric.allow_negative

    def recipe(self) -> Recipe:
        """Return how to build a segment."""
        asked = self.settings
        return Recipe(
            self.metric,
            asked.algorithm,
            threads(asked.n_jobs),
            asked.recall,
            asked.seed,
            self.calibration,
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

    def added(self, rows: Rows, points: Rows, keys: Keys | None, progress: Progress) -> "Snapshot":
        """Return the state with more rows."""
        ids = range(self.issued, self.issued + rows.shape[0])
        kept, parts, size, widens = list(self.segments), [], len(ids), False
        if kept and self.schema.layout != "bits":
            # All rows have one type, as they would in a fresh index.
            dtype = np.result_type(rows.dtype, kept[0].rows.dtype)
            rows, widens = rows.astype(dtype, copy=False), dtype != kept[0].rows.dtype
        while kept and (widens or kept[-1].count <= 2 * size):
            segment = kept.pop()
            parts.insert(0, segment.select(segment.live(self.version)))
            size += segment.count
        merged = self._built([*parts, (rows, points, ids)], progress)
        keys = None if keys is None else appended(self.keys, self.issued, keys)
        return dataclasses.replace(self, segments=(*kept, merged), issued=ids.stop, keys=keys)

    def _built(self, parts: Sequence[tuple[Rows, Rows, Any]], progress: Progress = None) -> Segment:
        rows, points, ids = zip(*parts, strict=True)
        all_rows, all_ids = (
            concatenate(rows),
            concatenate([*map(as_array, ids)] if ids[1:] else ids),
        )
        if all_ids[-1] - all_ids[0] + 1 == len(all_ids):
            all_ids = range(int(all_ids[0]), int(all_ids[-1]) + 1)
        all_points = concatenate(points) if self.metric.base else all_rows
        return Segment.build(self.recipe(), all_rows, all_points, all_ids, progress)

    def _rebuilt(self, segment: Segment, live: Any) -> list[Segment]:
        return [self._built([segment.select(live)])] if live.any() else []

    def removed(self, ids: Ints) -> "Snapshot":
        """Return the state without some live rows. It must become the current one."""
        segments, stamped, version = [], [], self.version + 1
        for segment, places, _ in self._find(ids):
            if not len(places):
                segments.append(segment)
                continue
            stamps = (
                np.zeros(len(segment.ids), np.uint32) if segment.stamps is None else segment.stamps
            )
            segment = dataclasses.replace(
                segment, stamps=stamps, removed=segment.removed + len(places)
            )
            if segment.removed <= segment.most_removed * len(segment.ids):
                segments.append(segment)
                stamped.append((stamps, places))
            else:
                live = stamps == 0
                live[places] = False
                segments += self._rebuilt(segment, live)
        following = dataclasses.replace(self, segments=tuple(segments), version=version)
        for stamps, places in stamped:  # last, as nothing after this can fail
            stamps[places] = version
        return following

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
            query.restrict(
                self.recipe(), request.allow, self.count if queries is None else queries.shape[0]
            )

        def answer(
            start: int, stop: int, request: Request, out: Out, progress: Progress
        ) -> RaggedNeighbors | None:
            if queries is None:
                points, request = (
                    self._own_points(start, stop),
                    request.excluding(self.ids[start:stop]),
                )
            else:
                points = self.metric.queries(self.schema, queries.part(start, stop))
            return query.answer(points, request, out, progress)

        stays_sparse = self.schema.layout == "sparse" and (
            queries is None or is_sparse(queries.values)
        )
        step = _QUERY_VALUES // (64 if stays_sparse else max(self.schema.dim, 8))
        if len(targets) > 1:
            step = min(step, _MERGED_NEIGHBORS // (len(targets) * (request.k or 64)))
        return Plan(max(step, 1), answer)

    def _own_points(self, start: int, stop: int) -> Rows:
        first = self.segments[0]
        if first.stamps is None and stop <= first.count:
            return first.points[start:stop]
        return self.take(self.ids[start:stop], "points")
