"""What runs on a worker: an `Index` of some consecutive rows. Nothing here knows of Dask."""

import contextlib
import copy
import dataclasses
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from .. import plugins
from .._arrays import Array, Floats, Ints
from .._input import Schema, Table, pinned
from ..index import Index, fitted
from ..index.request import LISTS, Request
from ..index.results import Excerpt
from ..index.settings import Settings
from ..index.state import State
from ..metrics import Metric, learn

# The row numbers in error messages that count from the start of a chunk, and so must be shifted:
# any while the chunk is being read, and afterwards those about a key or a group.
_ANY_ROW = r"(\brow )(\d+)"
_ROW_OF_LABEL = r"^(the \w+ of row )(\d+)"


class ScriptPlugins:
    """The script's metrics that others name, as a lower bound may. Unpickling makes them known."""

    def __init__(self, metrics: list[Metric]) -> None:
        self._pickled = plugins.carried(metrics)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        plugins.adopt(self._pickled)


@dataclasses.dataclass(frozen=True)
class Template:
    """What all shards have in common: the settings, the columns, and what the metric learned."""

    settings: Settings
    schema: Schema
    learned: list[dict[str, Any]]
    allow_negative: bool

    @classmethod
    def learn(cls, settings: Settings, rows: object) -> Self:
        """Learn from some rows, as an index does from its first."""
        try:
            table = pinned(settings.choice.accepts.table(rows, "X"), settings.dtype)
            schema, _, metric = learn(settings.choice, table, to_store=True, bounded=True)
        except MemoryError as error:
            raise MemoryError(
                f"one worker cannot hold the rows that {settings.choice.metric.label} learns from; "
                "pass sample= to learn from fewer"
            ) from error
        return cls(settings, schema, metric.learned, metric.allow_negative)


class Summary(NamedTuple):
    """What a client needs to know of a shard."""

    rows: int
    nbytes: int
    estimated_recall: float
    key_dtype: "np.dtype[Any] | None"
    has_groups: bool


class Answer(NamedTuple):
    """A shard's neighbours for some queries, as in `RaggedNeighbors`, with global ids."""

    offsets: Ints
    distances: Floats
    ids: Ints
    excerpt: Excerpt | None  # their keys


class Shard:
    """An index of some rows, whose id 0 is the global id `first`.

    A mapped one can `reopen` its file, and so moves to another worker without its rows.
    """

    def __init__(
        self,
        index: Index,
        first: int,
        named: ScriptPlugins,
        reopen: Callable[[], Index] | None = None,
    ) -> None:
        index.prepare()
        self._named = named  # first, so that it is unpickled before the index that needs it
        self._index: Index | None = index
        self.first, self._reopen = first, reopen
        self._in_memory = index.nbytes

    @classmethod
    def build(
        cls,
        template: Template,
        named: ScriptPlugins,
        first: int,
        chunk: object,
        keys: object,
        groups: object,
    ) -> Self:
        """Index a chunk."""
        schema = copy.deepcopy(template.schema)  # a shard may meet categories of its own
        empty = State.knowing(template.settings, schema, template.learned)
        table = _read(schema, chunk, "X", first)
        with _counting_from(first, _ROW_OF_LABEL):
            state = empty.added(table, keys, groups)
        return cls(Index._from_state(state), first, named)

    @classmethod
    def load(
        cls,
        path: Callable[[], Path],
        first: int,
        mmap: bool,
        metrics: list[Metric],
        named: ScriptPlugins,
        n_jobs: int | None,
    ) -> Self:
        """Read the file that `path` finds and checks."""
        read = partial(_load, path, mmap, metrics, n_jobs)
        shard = cls(read(), first, named, read if mmap else None)
        if mmap:  # the file's pages are the system's to evict, and no reason for Dask to spill
            shard._in_memory = max(shard._in_memory - path().stat().st_size, 0)
        return shard

    def __sizeof__(self) -> int:
        """Tell Dask what to weigh before it moves or spills the shard."""
        return self._in_memory

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | ({"_index": None} if self._reopen else {})

    @property
    def index(self) -> Index:
        """Its rows."""
        if self._index is None:
            assert self._reopen is not None
            self._index = self._reopen()
        return self._index

    @property
    def _state(self) -> State:
        state = self.index._backend
        assert isinstance(state, State)
        return state

    def template(self) -> Template:
        """Return what it shares with the other shards."""
        schema, metric = fitted(self.index)
        return Template(self._state.settings, schema, metric.learned, metric.allow_negative)

    def summary(self) -> Summary:
        """Describe it."""
        index = self.index
        key_dtype = None if index.keys is None else index.keys[np.arange(0)].dtype
        recall = index.estimated_recall
        return Summary(len(index), index.nbytes, recall, key_dtype, self._state.has_groups)

    def rows(self, ids: range) -> object:
        """Return some of its rows, as queries for any shard."""
        return self.index.rows(np.arange(ids.start, ids.stop) - self.first)

    def keys(self, ids: Ints) -> Array | None:
        """Return the keys of some of its rows."""
        return self._state.catalog.keys(ids - self.first)

    def answer(self, rows: object, request: Request, first: int) -> tuple[Array, ...]:
        """Answer as one index would. `first` is the number of the first query, for messages."""
        state = self._state
        queries, _ = state.read(_read(state.schema, rows, "Q", first))
        with _counting_from(first, _ROW_OF_LABEL):
            # A copy, as Dask delivers arrays unaligned.
            return state.answer(queries, copy.deepcopy(request), None)

    def search(
        self, rows: object, earlier: Answer | None = None, *, request: Request, first: int
    ) -> Answer:
        """List neighbours. No row beyond the k-th of another shard's `earlier` answer is of use."""
        request = dataclasses.replace(request, form=LISTS)
        if earlier is not None and request.k:
            is_full = np.diff(earlier.offsets) >= request.k
            radii = np.full(len(is_full), np.inf if request.radii is None else request.radii)
            radii[is_full] = earlier.distances[earlier.offsets[1:][is_full] - 1]
            request.radii = radii
        offsets, distances, ids = self.answer(rows, request, first)
        ids, excerpt = ids + self.first, None
        if self._state.has_keys:
            found = np.unique(ids)
            excerpt = Excerpt(self.first + len(self.index), found, self.keys(found))
        return Answer(offsets, distances, ids, excerpt)


def _load(path: Callable[[], Path], mmap: bool, metrics: list[Metric], n_jobs: int | None) -> Index:
    return Index._loaded(path(), mmap, metrics, n_jobs)


def _read(schema: Schema, chunk: object, what: str, first: int) -> Table:
    with _counting_from(first, _ANY_ROW):
        return dataclasses.replace(schema.table(chunk, what, single=False), first=first)


@contextlib.contextmanager
def _counting_from(first: int, pattern: str) -> Iterator[None]:
    """Have an error name a row by its global number, where it knows only the chunk."""
    try:
        yield
    except (TypeError, ValueError) as error:
        message, found = re.subn(pattern, lambda m: f"{m[1]}{first + int(m[2])}", str(error))
        if found:
            error.args = (message,)
        raise
