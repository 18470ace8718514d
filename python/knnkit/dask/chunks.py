"""Dask arrays, frames and series as runs of whole rows."""

import dataclasses
import itertools
import math
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeGuard

import dask.array
from dask.base import is_dask_collection
from dask.delayed import Delayed, delayed
from distributed import Client, Future

from .tasks import submit

if TYPE_CHECKING:
    import dask.dataframe

Collection: TypeAlias = "dask.array.Array | dask.dataframe.DataFrame | dask.dataframe.Series"
# Whatever a collection is made of: a NumPy array, a sparse matrix, or a frame or series.
Chunk: TypeAlias = Any


def is_collection(data: object) -> TypeGuard[Collection]:
    """Tell whether this is a Dask array, frame or series."""
    return is_dask_collection(data) and hasattr(data, "partitions") and hasattr(data, "ndim")


def spans(lengths: Iterable[int]) -> list[range]:
    """Return the row numbers of consecutive chunks."""
    ends = itertools.accumulate(lengths, initial=0)
    return [range(*pair) for pair in itertools.pairwise(ends)]


def overlap(a: range, b: range) -> range:
    """Return the rows that two runs share."""
    return range(max(a.start, b.start), min(a.stop, b.stop))


@dataclasses.dataclass(frozen=True)
class LazyChunks:
    """A collection's chunks by their row numbers, yet to be computed."""

    client: Client
    source: Collection
    chunks: dict[range, Delayed]

    @classmethod
    def of(cls, client: Client, data: Collection) -> Self:
        """Split a collection. If its chunks' lengths are unknown, they are computed."""
        if not data.ndim:
            raise ValueError("a Dask array of shape () has no rows; reshape it, or compute it")
        if isinstance(data, dask.array.Array):
            array = data
            if math.isnan(sum(array.shape)):
                with client.as_current():
                    array = array.copy().compute_chunk_sizes()
            array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
            chunks, lengths = array.to_delayed().ravel().tolist(), array.chunks[0]
        else:
            chunks = data.to_delayed()  # type: ignore[no-untyped-call]
            lengths = client.gather(client.compute([*map(delayed(len), chunks)]))
        pairs = zip(spans(lengths), chunks, strict=True)
        return cls(client, data, {rows: chunk for rows, chunk in pairs if rows})

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    def compute(self, wanted: range) -> "Chunks":
        """Start on the chunks that hold some rows."""
        needed = [rows for rows in self.chunks if overlap(rows, wanted)]
        futures = self.client.compute([self.chunks[rows] for rows in needed])
        return Chunks(self.client, dict(zip(needed, futures, strict=True)))


@dataclasses.dataclass(frozen=True)
class Chunks:
    """Chunks on the workers, by their row numbers. Dask frees them once nothing refers to them."""

    client: Client
    futures: "dict[range, Future[Chunk]]"

    def take(self, wanted: range) -> "Future[Chunk]":
        """Return some rows as one chunk. The range may have a step."""
        pieces = []
        for rows, chunk in self.futures.items():
            shared = overlap(rows, wanted)
            shared = shared[(wanted.start - shared.start) % wanted.step :: wanted.step]
            if shared == rows:
                pieces.append(chunk)
            elif shared:
                where = slice(shared.start - rows.start, shared.stop - rows.start, shared.step)
                pieces.append(submit(self.client, partial(_slice, where), chunk))
        return pieces[0] if len(pieces) == 1 else submit(self.client, _stack, *pieces)


def _slice(where: slice, chunk: Chunk) -> Chunk:
    return chunk.iloc[where] if hasattr(chunk, "iloc") else chunk[where]


def _stack(*chunks: Chunk) -> Chunk:
    """Join chunks as Dask's `compute` does, which keeps masks and unites categories."""
    if hasattr(chunks[0], "iloc"):
        from dask.dataframe.dispatch import concat

        return concat(list(chunks), uniform=True)
    leading = max(chunks, key=lambda chunk: getattr(chunk, "__array_priority__", 0))
    return dask.array.dispatch.concatenate_lookup.dispatch(type(leading))(chunks, axis=0)
