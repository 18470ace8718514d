"""An immutable run of rows with its own core index. An `Index` is a few of these."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import Ints
from .._input import Rows
from .._knnkit import Searcher
from ..metrics import FittedMetric
from . import choice
from .choice import Chosen
from .exact import Exact
from .progress import Progress
from .recall import USUAL_K, Approximation
from .request import IdLists, kept

# With fewer rows, choosing partitions or candidates takes as long as the scan.
_LEAST_TO_APPROXIMATE = 4000


class Recipe(NamedTuple):
    """How to index rows."""

    metric: FittedMetric
    algorithm: str
    threads: int
    recall: float
    seed: int
    calibration: Rows | None  # the user's own queries, as points
    most_put_off: tuple[int, int]


class Masked(NamedTuple):
    """A mask, the queries that have come under it, and the index of its rows once that pays."""

    mask: bytes
    queries: int
    narrowed: "list[Segment] | None"


def as_array(ids: range | Ints) -> Ints:
    """Return ids as an array."""
    return np.arange(ids.start, ids.stop) if isinstance(ids, range) else ids


@dataclasses.dataclass(frozen=True, eq=False)
class Segment:
    """Rows in order of id."""

    rows: Rows
    points: Rows  # what the metric's routine compares: the rows, or their transforms
    ids: range | Ints
    exact: Exact
    approximation: Approximation | None = None
    # Per row, 0 or the version of the index at which it was removed. All versions share the array,
    # so a removal costs no copy, and each version reads past the stamps of later ones.
    stamps: NDArray[np.uint32] | None = None
    removed: int = 0
    # The latest selective mask, as one item. A copy of the segment starts without one.
    recent: list["Masked"] = dataclasses.field(default_factory=list, init=False)

    @classmethod
    def build(
        cls, recipe: Recipe, rows: Rows, points: Rows, ids: range | Ints, progress: Progress = None
    ) -> "Segment":
        """Index rows."""
        metric, algorithm, threads = recipe[:3]
        if algorithm not in ("auto", *choice.APPROXIMATE):
            searcher = Searcher(points, metric.routine, algorithm, threads, None, progress)
            asked = Chosen(searcher, algorithm, "as asked")
            return cls(rows, points, ids, Exact(metric, points, asked))
        if algorithm == "auto" or len(ids) < _LEAST_TO_APPROXIMATE or recipe.recall == 1:
            return cls(
                rows, points, ids, Exact.of(metric, points, recipe.most_put_off, threads, progress)
            )
        segment = cls(rows, points, ids, Exact(metric, points))
        if segment.exact.chosen(threads).algorithm != "brute":  # a tree that prunes is as fast
            return segment
        searcher = Searcher(points, metric.routine, algorithm, threads, None, progress, recipe.seed)
        return segment.approximated(searcher, recipe)

    def approximated(self, searcher: Searcher, recipe: Recipe, k: int = USUAL_K) -> "Segment":
        """Return the segment with an approximate searcher, calibrated for `k`."""
        exact = self.exact.chosen(recipe.threads).searcher
        approximation = Approximation(
            searcher, exact, self.points, recipe.recall, recipe.calibration
        )
        approximation.efforts(k, None, None, recipe.threads)
        return dataclasses.replace(self, approximation=approximation)

    def searcher(
        self,
        queries: int,
        k: int | None,
        threads: int,
        mask: Any = None,
        excluded: Ints | None = None,
    ) -> tuple[Searcher, NDArray[np.uint32] | None]:
        """Return what should answer queries that exclude so many rows each, and its efforts."""
        efforts = self.efforts(k, threads, mask, excluded)
        if self.approximation and efforts is not None:
            return self.approximation.searcher, efforts
        return self.exact.searcher(queries, threads), None

    def efforts(
        self, k: int | None, threads: int, mask: Any, excluded: Ints | None = None
    ) -> NDArray[np.uint32] | None:
        """Return how hard queries that exclude so many rows must try, or None for exact search."""
        if not self.approximation or k is None:
            return None
        # Removed rows make a search reach further, as a larger k would.
        k = k if self.stamps is None else math.ceil(k / (1 - self.most_removed))
        return self.approximation.efforts(k, mask, excluded, threads)

    @property
    def most_removed(self) -> float:
        """The share of removed rows at which it is rebuilt. Calibration cannot see them."""
        return 1 / 8 if self.approximation else 1 / 2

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

    def local_mask(self, allow: Any) -> Any:
        """Return a mask over ids as one over places."""
        ids = self.ids
        return allow[ids.start : ids.stop] if isinstance(ids, range) else allow[ids]

    def local_lists(self, lists: IdLists) -> IdLists:
        """Return lists of ids as lists of places."""
        return kept(lists[0], *self.locate(lists[1]))
