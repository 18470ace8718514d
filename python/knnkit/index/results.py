"""What searches return."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .. import _knnkit

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


class Neighbors(NamedTuple):
    """Neighbours in order of distance, and of id among equal distances.

    Attributes
    ----------
    distances : ndarray of float64
    indices : ndarray of int64
        The rows' ids, in the same shape.
    """

    distances: Floats
    indices: Ints


@dataclasses.dataclass(frozen=True, eq=False)
class RaggedNeighbors:
    """Any number of neighbours for each query. ``result[i]`` is query i's `Neighbors`.

    Attributes
    ----------
    offsets : ndarray of int64, shape (queries + 1,)
        Query i owns ``offsets[i]:offsets[i + 1]`` of the other two arrays, as in a CSR matrix.
    distances : ndarray of float64
    indices : ndarray of int64
    """

    offsets: Ints
    distances: Floats
    indices: Ints

    @property
    def counts(self) -> Ints:
        """The number of neighbours of each query."""
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, query: SupportsIndex) -> Neighbors:
        query = range(len(self))[operator.index(query)]
        own = slice(self.offsets[query], self.offsets[query + 1])
        return Neighbors(self.distances[own], self.indices[own])

    def __iter__(self) -> Iterator[Neighbors]:
        return map(self.__getitem__, range(len(self)))


def join(parts: list[RaggedNeighbors]) -> RaggedNeighbors:
    """Put the answers to consecutive queries together. It empties `parts`, to free them early."""
    if len(parts) == 1:
        return parts.pop()
    counts = np.concatenate([[0], *(part.counts for part in parts)], dtype=np.int64)
    end = int(counts.sum())
    whole = RaggedNeighbors(counts.cumsum(), np.empty(end), np.empty(end, np.int64))
    while parts:
        part = parts.pop()
        own = slice(end - len(part.indices), end)
        _knnkit.ensure_room(16 * len(part.indices))
        whole.distances[own], whole.indices[own], end = part.distances, part.indices, own.start
    return whole
