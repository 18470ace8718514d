"""Building an index in a file, batch by batch."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._input import Table, is_frame, pinned
from ..metrics import learn
from . import file, labels, saved
from .progress import bar, counter
from .settings import Settings
from .state import State, Write

# Values that are converted at once. It bounds the memory for that, however large a batch is.
_BATCH_VALUES = 1 << 21


class _Labels:
    """The keys or groups of all the rows, handed out in order."""

    def __init__(self, values: Any, what: str) -> None:
        self.what, self.used = what, 0
        self.rest: Any = values
        if isinstance(values, set | frozenset):
            raise TypeError(f"the {what}s are a set; give one for each of the rows, in order")
        if values is not None and labels.is_lone(values):
            raise TypeError(f"{what}s must hold a {what} for each row, not {values!r}")
        if values is not None and not hasattr(values, "__array__"):
            self.rest = iter(values)

    def take(self, count: int) -> Any:
        """Return those of the next `count` rows, or as many as are left."""
        self.used += count
        if isinstance(self.rest, Iterator):
            return list(itertools.islice(self.rest, count))
        rows = slice(self.used - count, self.used)
        return None if self.rest is None else getattr(self.rest, "iloc", self.rest)[rows]

    def finish(self) -> None:
        """Refuse any that are left over."""
        rows = self.used
        if (extra := self.take(1)) is not None and len(extra):
            raise ValueError(f"there are more {self.what}s than the {rows:,} rows")


def build(
    settings: Settings, batches: Any, keys: object, groups: object, target: Path, progress: bool
) -> None:
    """Write the index of some batches, or of one array, to a file."""
    is_whole = hasattr(batches, "shape") or is_frame(batches)
    if not is_whole and (isinstance(batches, str | bytes) or not isinstance(batches, Iterable)):
        raise TypeError(f"batches must be an array or an iterable of them, not {batches!r}")
    state, write = None, Write(folder=target.parent)
    named = _Labels(keys, "key"), _Labels(groups, "group")
    with counter(progress, "read", batches.shape[0] if is_whole else None) as count:
        for batch in [batches] if is_whole else batches:
            if _is_empty(batch):
                continue
            state = state or _learned(settings, batch)
            for table in _parts(state, batch):
                rows = table.shape[0]
                state = state.added(table, named[0].take(rows), named[1].take(rows), write)
                count(rows)
    if state is None:
        raise ValueError("the batches hold no rows")
    for each in named:
        each.finish()
    with bar(progress, "build", state.count, "row") as report:
        state.hold(state.snapshot.finished(target.parent, state.threads, report))
        file.write(target, *saved.describe(state))


def _is_empty(batch: Any) -> bool:
    """Tell whether a batch has no rows. One that is a flat list would also have no columns."""
    return (isinstance(batch, list | tuple) and not batch) or getattr(batch, "shape", ())[:1] == (
        0,
    )


def _learned(settings: Settings, batch: object) -> State:
    """Return a state without rows that has learned from a batch."""
    table = settings.choice.accepts.table(batch, "X")
    count, dim = table.shape
    if isinstance(table.values, np.ndarray) and count * dim > 4 * _BATCH_VALUES:
        spread = table.values[:: count * dim // (4 * _BATCH_VALUES) + 1]
        table = dataclasses.replace(table, what="a sample of X", values=spread, shape=spread.shape)
    schema, _, metric = learn(
        settings.choice, pinned(table, settings.dtype), own=True, bounded=True
    )
    return State(settings, schema, metric)


def _parts(state: State, batch: object) -> Iterator[Table]:
    """Yield a batch in parts, whose messages count rows from the start of the first batch."""
    table = dataclasses.replace(state.table(batch), first=state.count)
    step = state.metric.step(state.schema, table) // 4 + 1
    for start in range(0, table.shape[0], step):
        yield table.part(start, start + step)
