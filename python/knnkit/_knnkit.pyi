from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from .index.request import Request
from .index.state import Added

__all__ = [
    "MAX_FORMULA_STEPS",
    "Catalog",
    "Routine",
    "Snapshot",
    "TooFew",
    "UnknownKey",
    "UnsuitableAlgorithm",
    "__version__",
    "ambient_threads",
    "cholesky",
    "condensed",
    "copy",
    "cores",
    "crc32",
    "ensure_room",
    "magnitude",
    "merge",
    "pairwise",
    "ready_queries",
    "round_to",
    "saved_labels",
    "simd_level",
    "simd_levels",
]

_Floats: TypeAlias = NDArray[np.float64]
_Ints: TypeAlias = NDArray[np.int64]
_Rows: TypeAlias = Any  # a C-ordered array, PackedBits, or a canonical CSR matrix
_Steps: TypeAlias = Sequence[tuple[str, Sequence[int], _Floats]]
_Array: TypeAlias = NDArray[Any]
_CoreRows: TypeAlias = tuple[str, tuple[int, int], list[_Array]]
_Archive: TypeAlias = dict[str, _Array]
_Labels: TypeAlias = _Ints | Sequence[Hashable]
# The number of queries, how many to convert at once, and a function of `start` and `stop`.
_Converter: TypeAlias = tuple[int, int, Callable[[int, int], _Rows]]
_Progress: TypeAlias = Callable[[float], object] | None

__version__: str
MAX_FORMULA_STEPS: int

class TooFew(ValueError): ...
class UnknownKey(ValueError): ...
class UnsuitableAlgorithm(ValueError): ...

@final
class Routine:
    @staticmethod
    def native(
        name: str,
        kind: str,
        dim: int,
        p: float = 2.0,
        scale: _Floats | None = None,
        weights: _Floats | None = None,
        radius: float = 1.0,
        degrees: bool = False,
        boxsize: _Floats | None = None,
    ) -> Routine: ...
    def as_nan_euclidean(self, squared: bool, missing: float) -> Routine: ...
    @staticmethod
    def gower(
        name: str,
        categorical: list[bool],
        half_ranges: _Floats,
        weights: _Floats,
        means: _Floats,
        whole: float | None,
    ) -> Routine: ...
    @staticmethod
    def levenshtein(name: str, normalize: bool = False) -> Routine: ...
    @staticmethod
    def dtw(name: str, window: int | None = None) -> Routine: ...
    def with_lower_bound(self, bound: Routine, tolerance: float) -> Routine: ...
    @staticmethod
    def formula(name: str, tolerance: float, steps: _Steps, dim: int) -> Routine: ...
    @staticmethod
    def counts(name: str, tolerance: float, steps: _Steps, dim: int) -> Routine: ...
    @staticmethod
    def compiled(
        name: str,
        tolerance: float,
        address: int,
        abi: int,
        owner: object,
        params: _Floats,
        narrow: bool,
    ) -> Routine: ...
    @staticmethod
    def callback(
        name: str, tolerance: float, function: Callable[[Any, Any], _Floats]
    ) -> Routine: ...
    @property
    def calls_python(self) -> bool: ...

@final
class Catalog:
    @property
    def issued(self) -> int: ...
    def keys(self, ids: _Ints) -> _Array | None: ...

@final
class Snapshot:
    def __new__(
        cls, routine: Routine, label: str, triangle: bool, algorithm: str, seed: int
    ) -> Snapshot: ...
    @property
    def live(self) -> int: ...
    @property
    def issued(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def ids(self) -> _Ints: ...
    def catalog(self, has_keys: bool) -> Catalog: ...
    def rows(self, ids: _Ints, threads: int) -> _CoreRows: ...
    def stored_rows(self) -> list[_CoreRows]: ...
    def calibration(self) -> _CoreRows | None: ...
    def decision(self, threads: int) -> tuple[str, str] | None: ...
    def estimated_recall(self, recall: float) -> float: ...
    def prepare(self, threads: int) -> None: ...
    def added(
        self, added: Added, replace: bool, eager: bool, threads: int, progress: _Progress
    ) -> Snapshot: ...
    def staged(self, added: Added, folder: Path, threads: int) -> Snapshot: ...
    def finished(self, folder: Path, threads: int, progress: _Progress) -> Snapshot: ...
    def without_ids(self, ids: _Ints, threads: int) -> Snapshot: ...
    def without_keys(self, keys: _Labels, threads: int) -> Snapshot: ...
    def compacted(self, threads: int) -> Snapshot: ...
    def calibrated(self, queries: _Rows, threads: int) -> Snapshot: ...
    def view(self, rows: NDArray[np.uint8] | _Ints, threads: int) -> Snapshot: ...
    def save(
        self, folder: Path | None, threads: int
    ) -> list[tuple[_CoreRows, _CoreRows | None, _Archive]]: ...
    def loaded(
        self,
        segments: Sequence[tuple[_Rows, _Rows | None, _Archive]],
        issued: int,
        calibration: _Rows | None,
        mapped: bool,
        threads: int,
    ) -> Snapshot: ...
    def pairs(self, radius: float, threads: int) -> NDArray[np.int64] | None: ...
    def log_kernel_sums(
        self,
        queries: _Rows | _Converter,
        kernel: str,
        bandwidth: float,
        weights: _Floats | None,
        threads: int,
    ) -> _Floats: ...
    def search(
        self,
        queries: _Rows | _Converter | None,
        request: Request,
        recall: float,
        threads: int,
        progress: _Progress = None,
        trace: list[tuple[Any, ...]] | None = None,
    ) -> tuple[_Array, ...]: ...

def ready_queries(queries: _Array, dim: int) -> int | None: ...
def saved_labels(values: _Labels) -> _Archive: ...
def merge(
    parts: Sequence[tuple[_Ints, _Floats, _Ints | None]],
    queries: int,
    request: Request,
    threads: int,
) -> tuple[_Array, ...]: ...
def pairwise(
    routine: Routine, queries: _Rows | _Converter, rows: _Rows, threads: int
) -> _Floats: ...
def condensed(routine: Routine, rows: _Rows, threads: int) -> _Floats: ...
def copy(rows: _Rows, threads: int) -> _CoreRows: ...
def round_to(rows: _Array, dtype: str, threads: int) -> tuple[_CoreRows, int | None]: ...
def cholesky(matrix: _Floats, independent: _Floats, shared: _Floats) -> list[_Floats]: ...
def cores() -> int: ...
def ambient_threads(cores: int) -> int: ...
def simd_level() -> str: ...
def simd_levels() -> list[str]: ...
def ensure_room(bytes: int) -> None: ...
def crc32(bytes: NDArray[np.uint8], so_far: int) -> int: ...
def magnitude(rows: _Rows, threads: int) -> float: ...
