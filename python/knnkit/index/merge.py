"""Answering a request from distances that are already known."""

from collections.abc import Sequence

import numpy as np

from .. import _knnkit
from .._arrays import Array, Floats, Ints
from .request import COUNTS, LISTS, Request

# Offsets as in a CSR matrix, distances, and their ids. None numbers each query's from zero.
Scored = tuple[Ints, Floats, Ints | None]


def merge(
    parts: Sequence[Scored], queries: int, request: Request, threads: int, first: int = 0
) -> tuple[Array, ...]:
    """Choose each query's neighbours among those in all the parts.

    `first` is the number of the first query, for messages.
    """
    # Arrays that came through a pickle may be unaligned.
    aligned = [
        (_aligned(offsets), _aligned(distances), None if ids is None else _aligned(ids))
        for offsets, distances, ids in parts
    ]
    try:
        return _knnkit.merge(aligned, queries, request, threads)
    except _knnkit.TooFew as error:
        raise _knnkit.TooFew(first + error.args[0], error.args[1]) from None


def _aligned(array: Array) -> Array:
    return np.require(array, None, ["C", "A"])


def join(answers: list[tuple[Array, ...]], form: int) -> tuple[Array, ...]:
    """Put the answers to consecutive queries together. It empties `answers`, to free them early."""
    if len(answers) == 1:
        return answers.pop()
    offsets = []
    if form == LISTS:
        offsets = [np.concatenate([[0], *(np.diff(answer[0]) for answer in answers)]).cumsum()]
        answers[:] = [answer[1:] for answer in answers]
    end = sum(len(answer[0]) for answer in answers)
    _knnkit.ensure_room(end * (8 if form == COUNTS else 16))
    joined = [np.empty((end, *array.shape[1:]), array.dtype) for array in answers[0]]
    while answers:
        answer = answers.pop()
        start = end - len(answer[0])
        for whole, array in zip(joined, answer, strict=True):
            whole[start:end] = array
        end = start
    return (*offsets, *joined)
