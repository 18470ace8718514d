"""One state of an index: the core's snapshot, and how users' data becomes its rows.

A state never changes. An update makes a new one, so searches need no lock.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _knnkit
from .._arrays import Array, Ints
from .._input import Rows, Schema, Table, from_core, pinned, promoted
from .._threads import limited, threads
from ..metrics import FittedMetric, learn
from . import labels
from .labels import Catalog, Labels
from .merge import merge
from .progress import Progress
from .request import Request
from .results import Excerpt
from .settings import APPROXIMATE, Settings

# The most of a user's queries that an approximate index keeps, to calibrate on.
_CALIBRATION_QUERIES = 3000


class Added(NamedTuple):
    """Rows for the core to add. It reads these fields by name."""

    rows: Rows
    transformed: Rows | None
    keys: Labels | None
    groups: Labels | None


class Write(NamedTuple):
    """How rows are added."""

    replace: bool = False  # whether older rows with their keys go
    progress: Progress = None
    folder: Path | None = None  # where they wait, for an index that is being built on disk


ADD = Write()


class State:
    """The `Backend` of an index that has had rows."""

    __slots__ = (
        "_ids",
        "_plain_dim",
        "allow_negative",
        "catalog",
        "count",
        "dtype",
        "has_groups",
        "has_keys",
        "metric",
        "schema",
        "settings",
        "snapshot",
    )

    def __init__(self, settings: Settings, schema: Schema, metric: FittedMetric) -> None:
        """Make a state without rows, for a metric that has learned what it needs."""
        self.settings, self.schema, self.metric = settings, schema, metric
        self.allow_negative, self.has_keys, self.has_groups = metric.allow_negative, False, False
        self.dtype: np.dtype[Any] | None = None  # the widest of the stored rows
        # The width of arrays that are points as they stand, or 0 if none are.
        is_plain = schema.is_plain and not (metric.transforms or metric.metric.check)
        self._plain_dim = schema.dim if is_plain else 0
        label = ("the lower bound of " if metric.is_bounded else "") + metric.metric.label
        asked = label, metric.indexed.triangle, settings.algorithm, settings.seed
        self.hold(_knnkit.Snapshot(metric.routine, *asked))

    @classmethod
    def knowing(cls, settings: Settings, schema: Schema, learned: list[dict[str, Any]]) -> Self:
        """Make a state without rows, given what another's metric has learned."""
        no_rows = np.empty((0, schema.dim))
        return cls(settings, schema, FittedMetric(settings.choice, schema, no_rows, learned))

    @classmethod
    def first(
        cls, settings: Settings, table: Table, keys: object, groups: object, write: Write
    ) -> Self:
        """Make the state of an index's first rows, which its metric learns from."""
        with limited(settings.n_jobs):
            table = pinned(table, settings.dtype)
            schema, rows, metric = learn(settings.choice, table, to_store=True, bounded=True)
            state = cls(settings, schema, metric)
            state._add(rows, keys, groups, write)
        return state

    def _copy(self) -> Self:
        """Return what `copy.copy` does, in a quarter of the time."""
        state = object.__new__(type(self))
        for name in State.__slots__:
            setattr(state, name, getattr(self, name))
        return state

    def hold(self, snapshot: _knnkit.Snapshot) -> Self:
        """Take a snapshot's rows. This is only for a state that no one has seen yet."""
        self.snapshot, self.count = snapshot, snapshot.live
        self.catalog: Catalog = snapshot.catalog(self.has_keys)
        self._ids: Ints | None = None
        return self

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self.schema.dim

    @property
    def threads(self) -> int:
        """The threads that a call may use now."""
        return threads(self.settings.n_jobs)

    @property
    def ids(self) -> Ints:
        """The live rows' ids."""
        if self._ids is None:
            ids = self.snapshot.ids()
            ids.flags.writeable = False
            self._ids = ids
        return self._ids

    def rows(self, ids: Ints) -> Rows:
        """Return some live rows, as the core holds them."""
        return from_core(self.snapshot.rows(ids, self.threads))

    # Searches.

    def read(self, Q: object) -> tuple[Any, int]:
        """Return the queries as the core takes them, and their number."""
        if type(Q) is np.ndarray and (count := _knnkit.ready_queries(Q, self._plain_dim)):
            return Q, count
        table, schema = self.schema.table(Q, "Q"), self.schema
        if self._plain_dim and (count := schema.ready_queries(table)):
            return table.values, count
        count, step = table.shape[0], self.metric.step(schema, table)
        if count <= step:
            return self._points(table), count
        return (count, step, lambda start, stop: self._points(table.part(start, stop))), count

    def _points(self, queries: Table) -> Rows:
        with limited(self.settings.n_jobs):
            return self.metric.queries(self.schema, queries)

    def answer(self, queries: Any, request: Request, progress: Progress) -> tuple[Array, ...]:
        """Search, in one call of the core."""
        settings = self.settings
        cores = threads(settings.n_jobs)
        return self.snapshot.search(queries, request, settings.recall, cores, progress)

    # Updates.

    def table(self, X: object) -> Table:
        """Read rows that are to be added."""
        return self.schema.table(X, "X")

    def added(self, table: Table, keys: object, groups: object, write: Write = ADD) -> Self:
        """Return the state with more rows."""
        for what, given, has in ("keys", keys, self.has_keys), ("groups", groups, self.has_groups):
            if self.catalog.issued and has and given is None:
                raise ValueError(f"this index has {what}, so new rows need them too")
            if self.catalog.issued and not has and given is not None:
                raise ValueError(
                    f"this index was built without {what}, so new rows cannot have any"
                )
        with limited(self.settings.n_jobs), self.schema.tentatively():
            rows = self.schema.rows(pinned(table, self.settings.dtype), to_store=True)
            self.metric.check(rows, table.what, table.first)
            state = self._copy()
            state._add(rows, keys, groups, write)
        return state._after_removal(self.count + table.shape[0])

    def _add(self, rows: Rows, keys: object, groups: object, write: Write) -> None:
        count = rows.shape[0]
        if self.schema.layout != "bits":
            rows = rows if self.dtype is None else promoted(rows, self.dtype)
            self.dtype = rows.dtype
        if groups is not None and labels.is_lone(groups):
            groups = [groups] * count
        added = Added(
            rows,
            self.metric.points(rows) if self.metric.transforms else None,
            None if keys is None else labels.one_for_each(keys, count, "key"),
            None if groups is None else labels.one_for_each(groups, count, "group"),
        )
        self.has_keys, self.has_groups = keys is not None, groups is not None
        if write.folder:
            self.hold(self.snapshot.staged(added, write.folder, self.threads))
            return
        # The build is eager, not lazy, if it has a progress bar. So is the first build of an
        # algorithm that was asked for by name, whose errors should come now.
        is_named = not self.catalog.issued and self.settings.algorithm != "auto"
        eager = is_named or write.progress is not None
        self.hold(self.snapshot.added(added, write.replace, eager, self.threads, write.progress))

    def with_snapshot(self, snapshot: _knnkit.Snapshot) -> Self:
        """Return the state with another snapshot of the same rows, or of some of them."""
        return self._copy().hold(snapshot)

    def with_settings(self, settings: Settings) -> Self:
        """Return the state with other settings that leave its rows and answers alone."""
        state = self._copy()
        state.settings = settings
        return state

    def without_ids(self, ids: Ints) -> Self:
        """Return the state without some live rows."""
        snapshot = self.snapshot.without_ids(ids, self.threads)
        return self.with_snapshot(snapshot)._after_removal(self.count)

    def without_keys(self, keys: Labels) -> Self:
        """Return the state without any row that has one of these keys."""
        try:
            snapshot = self.snapshot.without_keys(keys, self.threads)
        except _knnkit.UnknownKey as error:
            raise unknown_key(keys, error.args[0]) from None
        return self.with_snapshot(snapshot)._after_removal(self.count)

    def _after_removal(self, before: int) -> Self:
        """Let the schema forget removed rows' categories. Only for a state not yet in use."""
        if self.schema.vocabularies and before > self.count:
            self.schema = self.schema.after_removal(before - self.count, self.count, self._stored())
        return self

    def _stored(self) -> Iterator[Rows]:
        yield from map(from_core, self.snapshot.stored_rows())

    def compacted(self) -> Self:
        """Return the state as one segment, with nothing left of removed rows."""
        state = self.with_snapshot(self.snapshot.compacted(self.threads))
        state.schema = self.schema.pruned(state._stored())
        return state

    def calibrated(self, queries: object) -> Self:
        """Return the state whose approximate searchers are calibrated on these queries too."""
        table = self.schema.table(queries, "queries").filled()
        if self.settings.algorithm not in APPROXIMATE:
            return self
        points, count = self._points(table), table.shape[0]
        spread = np.linspace(0, count - 1, min(count, _CALIBRATION_QUERIES)).astype(np.intp)
        return self.with_snapshot(self.snapshot.calibrated(points[spread], self.threads))


class Blank:
    """The `Backend` of an index that has never had rows, and so knows only their width."""

    count, has_keys, has_groups = 0, False, False

    def __init__(self, settings: Settings, dim: int) -> None:
        self.settings, self.dim = settings, dim
        self.allow_negative = settings.choice.declares("allow_negative", settings.choice.params)
        self.ids = np.empty(0, np.int64)
        self.catalog: Catalog = Excerpt(0, self.ids, None)

    def table(self, X: object, what: str = "X") -> Table:
        """Read rows of the right width."""
        return self.settings.choice.accepts.first_rows(X, what, self.dim)

    def read(self, Q: object) -> tuple[int, int]:
        """Return the number of queries, which is all that it needs of them."""
        count = self.table(Q, "Q").shape[0]
        return count, count

    def answer(self, queries: int | None, request: Request, _: Progress) -> tuple[Array, ...]:
        """Find nothing."""
        return merge([], queries or 0, request, 1)

    def added(self, table: Table, keys: object, groups: object, write: Write = ADD) -> State:
        """Return the state of the first rows."""
        return State.first(self.settings, table, keys, groups, write)

    def with_settings(self, settings: Settings) -> "Blank":
        """Return the state with other settings."""
        return Blank(settings, self.dim)


def unknown_key(keys: Labels, place: int) -> ValueError:
    """Return the error for a key that no row has."""
    key = keys[place]
    key = key.item() if isinstance(key, np.generic) else key
    return ValueError(f"key {key!r} is unknown: no live row has it")
