"""One state of an index. An update makes a new one, so searches need no lock.

Added rows form a segment of their own, and merge with the segments before them once those are no
more than twice as large. So there are at most log n segments, and a row is rebuilt log n times.
Removed rows are stamped, and dropped once they make up half of their segment.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _knnkit
from .._input import Rows, Schema, Table, concatenate, is_sparse
from .._threads import threads
from ..metrics import FittedMetric
from .keys import Keys, appended
from .progress import Progress, share
from .request import Out, Request
from .results import Ints, RaggedNeighbors
from .searchable import Plan
from .segment import Recipe, Segment, as_array
from .settings import Settings

# Values of queries that are converted at once, and neighbours that are merged at once.
_QUERY_VALUES = 1 << 23
_MERGED_NEIGHBORS = 1 << 21
# Indexing a row takes about as long as this many queries spend on it in a scan.
_QUERIES_PER_BUILD = 200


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

    def recipe(self, algorithm: str | None = None) -> Recipe:
        """Return how to build a segment."""
        return Recipe(
            self.metric, algorithm or self.settings.algorithm, threads(self.settings.n_jobs)
        )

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
            if segment.removed <= segment.count:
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
        cores = threads(self.settings.n_jobs)
        count = self.count if queries is None else queries.shape[0]
        targets = [self._masked(segment, request.allow, count) for segment in self.segments]
        if request.allow is not None:
            targets = [target for target in targets if target[0] is not None]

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
            if len(targets) == 1 and request.allow is None:
                return targets[0][0].search(points, request, out, self.version, cores, progress)
            return self._merged(targets, points, request, out, cores, progress)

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

    def _masked(self, segment: Segment, allow: Any, queries: int) -> tuple[Any, Any]:
        """Return the segment and its mask or, where that is faster, a segment of the allowed rows."""
        if allow is None:
            return segment, None
        mask = segment.local_mask(allow)
        allowed, size = np.count_nonzero(mask), len(mask)
        if segment.algorithm == "brute":
            narrows = allowed * _QUERIES_PER_BUILD < (size - allowed) * (queries + 3)
        else:  # each query walks past size / allowed rows for every one that it can take
            narrows = allowed * allowed < (size - 2 * allowed) * queries
        if not narrows and allowed:
            return segment, mask
        live = segment.live(self.version)
        places = np.flatnonzero(mask.view(np.bool_) if live is None else live & mask.view(np.bool_))
        if not len(places):
            return None, None
        points, recipe = (
            segment.points[places],
            self.recipe("brute" if segment.algorithm == "brute" else "auto"),
        )
        return Segment.build(recipe, points, points, segment.id_of(places)), None

    def _merged(
        self,
        targets: list[Any],
        points: Rows,
        request: Request,
        out: Out,
        cores: int,
        progress: Progress,
    ) -> RaggedNeighbors | None:
        counting = out is not None and out[0] is None
        parts, done, total = [], 0, sum(segment.count for segment, _ in targets)
        for segment, mask in targets:
            own_request, report = (
                request._replace(allow=mask),
                share(progress, done, done + segment.count, total),
            )
            if len(targets) == 1:
                return segment.search(points, own_request, out, self.version, cores, report)  # type: ignore[no-any-return]
            own = (None, np.empty(points.shape[0], np.int64)) if counting else None
            found = segment.search(points, own_request, own, self.version, cores, report)
            if out and own:
                out[1][...] += own[1]
            else:
                parts.append((found.offsets, found.distances, found.indices))
            done += segment.count
        if counting:
            return None
        lists = _knnkit.merge(parts, points.shape[0], Request(request.k, request.ties), out, cores)
        return lists and RaggedNeighbors(*lists)  # type: ignore[no-any-return]
