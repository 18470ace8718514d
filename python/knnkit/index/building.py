"""Building an index in a file, batch by batch."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._input import Table, is_frame, pinned
from .._threads import limited
from ..metrics import learn
from . import file, labels, saved
from .progress import bar, counter
from .settings import Settings
from .state import State, Write

# Values that are read at once from one large array, and that a metric learns from.
_READ_VALUES = 1 << 23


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

    def _next(self, count: int) -> Any:
        """Return those of the next `count` rows, or as many as are left."""
        if isinstance(self.rest, Iterator):
            return list(itertools.islice(self.rest, count))
        rows = slice(self.used, self.used + count)
        return None if self.rest is None else getattr(self.rest, "iloc", self.rest)[rows]

    def take(self, count: int) -> Any:
        """Return those of the next `count` rows."""
        if (taken := self._next(count)) is not None and len(taken) < count:
            raise ValueError(
                f"there are only {self.used + len(taken):,} {self.what}s; give one {self.what} for "
                f"each row, of which there are at least {self.used + count:,}"
            )
        self.used += count
        return taken

    def finish(self) -> None:
        """Refuse any that are left over."""
        if (extra := self._next(1)) is not None and len(extra):
            raise ValueError(f"there are more {self.what}s than the {self.used:,} rows")


def build(
    settings: Settings, batches: Any, keys: object, groups: object, target: Path, progress: bool
) -> None:
    """Write the index of some batches, or of one array, to a file."""
    is_whole = hasattr(batches, "shape") or hasattr(batches, "__array__") or is_frame(batches)
    if not is_whole and (isinstance(batches, str | bytes) or not isinstance(batches, Iterable)):
        raise TypeError(f"batches must be an array or an iterable of them, not {batches!r}")
    state, write = None, Write(folder=target.parent)
    named = _Labels(keys, "key"), _Labels(groups, "group")
    shape: tuple[int, ...] = getattr(batches, "shape", ())
    if hasattr(batches, "chunks") and len(shape) > 1 and shape[0]:
        # HDF5, Zarr and Dask would read all of their array to hand it to NumPy.
        state, batches = _learned(settings, _spread(batches)), _slices(batches)
    elif is_whole:
        batches = [batches]
    with counter(progress, "read", shape[0] if shape else None) as count:
        for batch in batches:
            if _is_empty(batch):
                continue
            if state is None and not is_whole and _is_row(batch):
                raise TypeError(
                    "batches yields single rows; pass one array, or batches of rows, such as lists "
                    "of a thousand"
                )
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
    shape = getattr(batch, "shape", ())
    return (isinstance(batch, list | tuple) and not batch) or shape[:1] == (0,)


def _is_row(batch: Any) -> bool:
    """Tell whether it is a string or a flat run of numbers, where a batch of those should be."""
    is_listed = isinstance(batch, list | tuple | np.ndarray)
    return isinstance(batch, str | bytes) or (is_listed and isinstance(batch[0], numbers.Number))


def _spread(array: Any) -> Any:
    """Return as many rows as a metric learns from, spread over an array."""
    return array[:: math.prod(array.shape) // _READ_VALUES + 1]


def _slices(array: Any) -> Iterator[object]:
    step = _READ_VALUES * array.shape[0] // (math.prod(array.shape) + 1) + 1
    return (array[start : start + step] for start in range(0, array.shape[0], step))


def _learned(settings: Settings, batch: object) -> State:
    """Return a state without rows that has learned from a batch."""
    table = settings.choice.accepts.table(batch, "X")
    if isinstance(table.values, np.ndarray) and table.values.size > _READ_VALUES:
        spread = _spread(table.values)
        table = dataclasses.replace(table, what="a sample of X", values=spread, shape=spread.shape)
    with limited(settings.n_jobs):
        table = pinned(table, settings.dtype)
        schema, _, metric = learn(settings.choice, table, to_store=True, bounded=True)
    return State(settings, schema, metric)


def _parts(state: State, batch: object) -> Iterator[Table]:
    """Yield a batch in parts, whose messages count rows from the start of the first batch."""
    table = dataclasses.replace(state.table(batch), first=state.count)
    step = state.metric.step(state.schema, table) // 4 + 1
    for start in range(0, table.shape[0], step):
        yield table.part(start, start + step)
