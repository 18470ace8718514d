"""What searches return."""

import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from .. import _knnkit
from .._arrays import Floats, Ints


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
    last, end = sum(map(len, parts)), sum(len(part.indices) for part in parts)
    whole = RaggedNeighbors(np.zeros(last + 1, np.int64), np.empty(end), np.empty(end, np.int64))
    while parts:
        part = parts.pop()
        first, start = last - len(part), end - len(part.indices)
        _knnkit.ensure_room(16 * len(part.indices))
        whole.offsets[first : last + 1] = part.offsets + start
        whole.distances[start:end], whole.indices[start:end] = part.distances, part.indices
        last, end = first, start
    return whole


def merge(
    parts: Sequence[tuple[Ints, Floats, Ints | None]],
    queries: int,
    request: Any,
    out: Any,
    threads: int,
) -> RaggedNeighbors | None:
    """Answer a request from known distances: per part, offsets, distances and their ids."""
    # Arrays that came through a pickle may be unaligned.
    aligned: Any = [
        [a if a is None else np.require(a, None, ["C", "A"]) for a in part] for part in parts
    ]
    lists = _knnkit.merge([*map(tuple, aligned)], queries, request, out, threads)
    return None if lists is None else RaggedNeighbors(*lists)
