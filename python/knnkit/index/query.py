"""One search across an index's segments."""

import dataclasses
from typing import Any

import numpy as np

from .. import _knnkit
from .._arrays import Floats, Ints
from .._input import Rows
from .masks import narrowed
from .progress import Progress, share
from .request import Out, Request
from .results import RaggedNeighbors, merge
from .segment import Recipe, Segment


@dataclasses.dataclass(slots=True)
class Query:
    """The segments to search, each with its own part of the mask."""

    targets: list[tuple[Segment, Any]]
    version: int
    threads: int
    own: bool  # each query is a stored row, and excludes itself

    def restrict(self, recipe: Recipe, request: Request, queries: int) -> None:
        """Apply a mask over ids. Where it pays, a segment gives way to one of its allowed rows."""
        segments, self.targets = [segment for segment, _ in self.targets], []
        for segment in segments:
            mask = segment.local_mask(request.allow)
            narrow = narrowed(segment, mask, queries, request.k, recipe, self.version)
            self.targets += [(segment, mask)] if narrow is None else [(s, None) for s in narrow]

    def answer(
        self, points: Rows, request: Request, out: Out, progress: Progress
    ) -> RaggedNeighbors | None:
        """Search each segment, and merge the answers."""
        if len(self.targets) == 1:
            return self._search(*self.targets[0], points, request, out, progress)
        counts = out[1] if out is not None and out[0] is None else None
        parts, done, total = [], 0, sum(segment.count for segment, _ in self.targets)
        for segment, mask in self.targets:
            own = None if counts is None else (None, np.empty_like(counts))
            report = share(progress, done, done := done + segment.count, total)
            found = self._search(segment, mask, points, request, own, report)
            if found is not None:
                parts.append((found.offsets, found.distances, found.indices))
            elif own is not None and counts is not None:
                counts += own[1]
        if counts is not None:
            return None
        return merge(parts, points.shape[0], Request(request.k, request.ties), out, self.threads)

    def _search(
        self,
        segment: Segment,
        mask: Any,
        points: Rows,
        request: Request,
        out: Out,
        progress: Progress,
    ) -> RaggedNeighbors | None:
        k, ties, radii, _, exclude, _ = request
        renumbered = not isinstance(segment.ids, range) or segment.ids.start > 0
        local = segment.local_lists(exclude) if exclude and renumbered else exclude
        removed = None if segment.stamps is None else (segment.stamps, self.version)
        request = Request(k, ties, radii, mask, local, removed)
        excluded = np.diff(exclude[0]) - self.own if exclude and segment.approximation else None
        searcher, efforts = segment.searcher(points.shape[0], k, self.threads, mask, excluded)
        if efforts is None or efforts.all():
            lists = searcher.search(points, request, out, self.threads, efforts, progress)
        else:
            hard = efforts == 0
            exact = segment.exact.chosen(self.threads).searcher
            parts = [
                self._some(searcher, points, request, ~hard, efforts),
                self._some(exact, points, request, hard, efforts),
            ]
            lists = _knnkit.merge(parts, len(hard), Request(k, ties), out, self.threads)
        if out is None:
            return RaggedNeighbors(lists[0], lists[1], segment.id_of(lists[2]))
        if renumbered and out[0] is not None:
            out[1][...] = segment.id_of(out[1])
        return None

    def _some(
        self, searcher: _knnkit.Searcher, points: Rows, request: Request, some: Any, efforts: Any
    ) -> tuple[Ints, Floats, Ints]:
        """Return lists for the queries that are marked, and empty ones for the others."""
        own = request.only(some)
        offsets, *found = searcher.search(points[some], own, None, self.threads, efforts[some])
        return offsets[np.append(0, some.cumsum())], *found
