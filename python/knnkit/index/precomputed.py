"""Search over distances that the user has worked out."""

from typing import Any

import numpy as np

from .._arrays import Array, Ints
from .._input import Accepts, Schema, Table, dense, is_sparse
from .._threads import threads
from .labels import Catalog
from .merge import Scored, join, merge
from .progress import Progress
from .request import Request
from .results import Excerpt
from .searchable import Searchable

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

    def __init__(self, distances: object, n_jobs: int | None = None) -> None:
        matrix = _matrix(distances, "X")
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, but X has shape {matrix.shape}")
        self.matrix, self.n_jobs = matrix.copy(), n_jobs

    @property
    def _backend(self) -> "_Distances":  # type: ignore[override]
        return _Distances(self.matrix, self.n_jobs)

    def read(self, Q: object) -> Any:
        """Return the queries' distances, checked."""
        return self._backend.read(Q)[0]


class _Distances:
    """The `Backend` of a matrix of distances."""

    allow_negative = has_keys = has_groups = False

    def __init__(self, matrix: Any, n_jobs: int | None) -> None:
        self.matrix, self.n_jobs, self.count = matrix, n_jobs, matrix.shape[0]
        self.catalog: Catalog = Excerpt(self.count, np.empty(0, np.int64), None)

    @property
    def ids(self) -> Ints:
        """The rows' ids."""
        return np.arange(self.count)

    def read(self, Q: object) -> tuple[Any, int]:
        """Return the queries' distances, and their number."""
        matrix = _matrix(Q, "Q")
        if matrix.shape[1] != self.count:
            raise ValueError(
                f"Q has {matrix.shape[1]} columns; it needs a distance to each of {self.count} rows"
            )
        return matrix, matrix.shape[0]

    def answer(self, queries: Any, request: Request, _: Progress) -> tuple[Array, ...]:
        """Pick neighbours out of the distances."""
        matrix = self.matrix if queries is None else queries
        if request.filters and request.filters.allow is not None:
            raise ValueError("precomputed distances cannot be masked; select their columns instead")
        if is_sparse(matrix) and request.k and request.radii is None:
            _check_stored(np.diff(matrix.indptr), request.k)
        count, answers = matrix.shape[0], []
        request = request.excluding(np.arange(count)) if queries is None else request
        step = max(_VALUES * count // max(matrix.size, 1), 1)
        for start in range(0, max(count, 1), step):
            block = matrix if step >= count else matrix[start : start + step]
            part = request.part(start, start + block.shape[0])
            answers.append(
                merge([_scored(block)], block.shape[0], part, threads(self.n_jobs), start)
            )
        return join(answers, request.form)


def _scored(block: Any) -> Scored:
    if is_sparse(block):
        offsets, ids = block.indptr.astype(np.int64), block.indices.astype(np.int64)
        return offsets, block.data.astype(np.float64), ids
    return np.arange(len(block) + 1) * block.shape[1], np.asarray(block, np.float64), None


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
    rows = Schema.of(table, _ACCEPTS).rows(table)
    matrix = rows if is_sparse(rows) else dense(rows)
    if (matrix.data if is_sparse(matrix) else matrix).min(initial=0) < 0:
        row = (matrix < 0).nonzero()[0][0]
        raise ValueError(
            f"Negative values in data passed as precomputed distances, first in row {row}"
        )
    return matrix
