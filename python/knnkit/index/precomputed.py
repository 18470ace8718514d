"""Search over distances that the user has worked out."""

from typing import Any

import numpy as np

from .._arrays import Floats, Ints
from .._input import Accepts, Schema, Table, is_sparse
from .._threads import threads
from .progress import Progress
from .request import Out, Request
from .results import RaggedNeighbors, merge
from .searchable import Plan, Searchable

_ACCEPTS = Accepts(
    "metric 'precomputed'",
    ordered=False,
    nan_remedy="give a distance, or leave it out of a sparse graph",
)
# Distances that are converted at once.
_VALUES = 1 << 23


class Precomputed(Searchable):
    """Rows known only by their distances. A query is a row of distances to each of them.

    In a sparse matrix, only stored entries are neighbours, explicit zeros included.
    """

    allow_negative = False

    def __init__(self, distances: Any, n_jobs: int | None = None) -> None:
        matrix = _matrix(distances, "X")
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, but X has shape {matrix.shape}")
        self.matrix, self.n_jobs = matrix.copy(), n_jobs
        self.count = self.issued = matrix.shape[0]

    def _view(self) -> "Precomputed":
        return self

    def read(self, Q: Any) -> Any:
        """Return the queries' distances, checked."""
        matrix = _matrix(Q, "Q")
        if matrix.shape[1] != self.count:
            raise ValueError(
                f"Q has {matrix.shape[1]} columns; it needs a distance to each of {self.count} rows"
            )
        return matrix

    def plan(self, queries: Any, request: Request) -> Plan:
        """Get ready to pick neighbours out of the distances."""
        matrix = self.matrix if queries is None else queries
        if request.allow is not None:
            raise ValueError("precomputed distances cannot be masked; select their columns instead")
        if is_sparse(matrix) and request.k and request.radii is None:
            _check_stored(np.diff(matrix.indptr), request.k)

        def answer(
            start: int, stop: int, request: Request, out: Out, _: Progress
        ) -> RaggedNeighbors | None:
            block = matrix if stop - start == matrix.shape[0] else matrix[start:stop]
            part: tuple[Ints, Floats, Ints | None]
            if is_sparse(block):
                offsets, ids = block.indptr.astype(np.int64), block.indices.astype(np.int64)
                part = offsets, block.data.astype(np.float64), ids
            else:
                part = np.arange(stop - start + 1) * self.count, np.asarray(block, np.float64), None
            request = request.excluding(np.arange(start, stop)) if queries is None else request
            return merge([part], stop - start, request, out, threads(self.n_jobs))

        return Plan(max(_VALUES * matrix.shape[0] // max(matrix.size, 1), 1), answer)


def _check_stored(counts: Ints, k: int) -> None:
    if (short := counts < k).any():
        raise ValueError(
            f"k is {k}, but query {short.argmax()} has only {counts[short][0]} distances in the "
            "sparse graph; store more neighbours in the graph, or lower k"
        )


def _matrix(distances: Any, what: str) -> Any:
    if is_sparse(distances) and distances.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"Sparse matrix in {distances.format!r} format is not supported due to its handling of "
            "explicit zeros; convert it to CSR"
        )
    table = Table.of(distances, what, text=False)
    matrix = Schema.of(table, _ACCEPTS).rows(table)
    if (matrix.data if is_sparse(matrix) else matrix).min(initial=0) < 0:
        row = (matrix < 0).nonzero()[0][0]
        raise ValueError(
            f"Negative values in data passed as precomputed distances, first in row {row}"
        )
    return matrix
