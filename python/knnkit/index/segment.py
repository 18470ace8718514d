"""An immutable run of rows with its own core index. An `Index` is a few of these."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import Rows
from .._knnkit import Searcher
from ..metrics import FittedMetric
from . import choice
from .progress import Progress
from .request import IdLists, Out, Request
from .results import Ints, RaggedNeighbors


class Recipe(NamedTuple):
    """How to index rows."""

    metric: FittedMetric
    algorithm: str
    threads: int


def as_array(ids: range | Ints) -> Ints:
    """Return ids as an array."""
    return np.arange(ids.start, ids.stop) if isinstance(ids, range) else ids


@dataclasses.dataclass(frozen=True, eq=False)
class Segment:
    """Rows in order of id."""

    rows: Rows
    points: Rows  # what the metric's routine compares: the rows, or their transforms
    ids: range | Ints
    searcher: Searcher
    algorithm: str
    reason: str
    # Per row, 0 or the version of the index at which it was removed. All versions share the array,
    # so a removal costs no copy, and each version reads past the stamps of later ones.
    stamps: NDArray[np.uint32] | None = None
    removed: int = 0

    @classmethod
    def build(
        cls, recipe: Recipe, rows: Rows, points: Rows, ids: range | Ints, progress: Progress = None
    ) -> "Segment":
        """Index rows."""
        metric, algorithm, threads = recipe
        if algorithm == "auto":
            return cls(rows, points, ids, *choice.choose(metric, points, threads, progress))
        searcher = Searcher(points, metric.routine, algorithm, threads, None, progress)
        return cls(rows, points, ids, searcher, algorithm, "as asked")

    @property
    def count(self) -> int:
        """The number of live rows."""
        return len(self.ids) - self.removed

    def live(self, version: int) -> NDArray[np.bool_] | None:
        """Return which rows are live, or None if all are."""
        if self.stamps is None:
            return None
        return self.stamps - np.uint32(1) >= version  # 0 wraps round to the largest

    def select(self, keep: NDArray[np.bool_] | None) -> tuple[Rows, Rows, range | Ints]:
        """Return the rows, points and ids where `keep` is true, or all of them."""
        if keep is None:
            return self.rows, self.points, self.ids
        places = np.flatnonzero(keep)
        rows = self.rows[places]
        return rows, rows if self.points is self.rows else self.points[places], self.id_of(places)

    def id_of(self, places: Ints) -> Ints:
        """Return the ids of rows by their places here."""
        if isinstance(self.ids, range):
            return places + self.ids.start if self.ids.start else places
        return self.ids[places]

    def locate(self, ids: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        """Return the places of ids, and whether each is here at all."""
        if isinstance(self.ids, range):
            return ids - self.ids.start, (ids >= self.ids.start) & (ids < self.ids.stop)
        places = np.minimum(self.ids.searchsorted(ids), len(self.ids) - 1)
        return places, self.ids[places] == ids

    def local_mask(self, allow: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return a mask over ids as one over places."""
        ids = self.ids
        return allow[ids.start : ids.stop] if isinstance(ids, range) else allow[ids]

    def _local_lists(self, lists: IdLists) -> IdLists:
        places, here = self.locate(lists[1])
        return np.concatenate([[0], here.cumsum()])[lists[0]], places[here]

    def search(
        self,
        queries: Rows,
        request: Request,
        out: Out,
        version: int,
        threads: int,
        progress: Progress,
    ) -> RaggedNeighbors | None:
        """Answer a request whose mask is already local, in ids."""
        renumbered = not isinstance(self.ids, range) or self.ids.start > 0
        if renumbered and request.exclude is not None:
            request = request._replace(exclude=self._local_lists(request.exclude))
        if self.stamps is not None:
            request = request._replace(removed=(self.stamps, version))
        lists = self.searcher.search(queries, request, out, threads, 0, progress)
        if out is None:
            return RaggedNeighbors(lists[0], lists[1], self.id_of(lists[2]))
        if renumbered and out[0] is not None:
            out[1][...] = self.id_of(out[1])
        return None
