from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "MAX_FORMULA_STEPS",
    "Routine",
    "Searcher",
    "TooFew",
    "__version__",
    "ambient_threads",
    "copy",
    "cores",
    "crc32",
    "ensure_room",
    "magnitude",
    "merge",
    "pairwise",
    "read",
    "simd_level",
    "simd_levels",
]

_Floats: TypeAlias = NDArray[np.float64]
_Ints: TypeAlias = NDArray[np.int64]
_Rows: TypeAlias = Any  # a C-ordered array, PackedBits, or a canonical CSR matrix
_Steps: TypeAlias = Sequence[tuple[str, Sequence[int], _Floats]]
_Request: TypeAlias = tuple[
    int | None,
    bool,
    _Floats | None,
    NDArray[np.uint8] | None,
    tuple[_Ints, _Ints] | None,
    tuple[NDArray[np.uint32], int] | None,
]
_Out: TypeAlias = tuple[_Floats | None, _Ints] | None
_Structure: TypeAlias = tuple[bool, NDArray[np.uint32], NDArray[np.uint32], _Floats]
_Progress: TypeAlias = Callable[[float], object] | None

__version__: str
MAX_FORMULA_STEPS: int

class TooFew(ValueError): ...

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
    ) -> Routine: ...
    @staticmethod
    def formula(name: str, tolerance: float, steps: _Steps, dim: int) -> Routine: ...
    @staticmethod
    def counts(name: str, tolerance: float, steps: _Steps, dim: int) -> Routine: ...
    @staticmethod
    def compiled(
        name: str, tolerance: float, address: int, owner: object, params: _Floats, narrow: bool
    ) -> Routine: ...
    @staticmethod
    def callback(
        name: str, tolerance: float, function: Callable[[Any, Any], _Floats]
    ) -> Routine: ...
    @property
    def calls_python(self) -> bool: ...
    @property
    def norm(self) -> str | None: ...
    @property
    def is_euclidean(self) -> bool: ...

@final
class Searcher:
    def __new__(
        cls,
        rows: _Rows,
        routine: Routine,
        algorithm: str,
        threads: int,
        structure: _Structure | None = None,
        progress: _Progress = None,
        seed: int = 0,
    ) -> Searcher: ...
    @property
    def most_effort(self) -> int: ...
    @staticmethod
    def held_out(len: int) -> _Ints: ...
    def structure(self) -> _Structure: ...
    def search(
        self,
        queries: _Rows,
        request: _Request,
        out: _Out,
        threads: int,
        efforts: NDArray[np.uint32] | None = None,
        progress: _Progress = None,
    ) -> Any: ...
    def nearest(
        self, queries: NDArray[Any], k: int, threads: int, efforts: NDArray[np.uint32] | None
    ) -> tuple[_Floats, _Ints] | None: ...
    def visited(self, queries: _Rows, request: _Request, effort: int = 0) -> float: ...

def merge(
    parts: Sequence[tuple[_Ints, _Floats, _Ints | None]],
    queries: int,
    request: _Request,
    out: _Out,
    threads: int,
) -> Any: ...
def pairwise(routine: Routine, queries: _Rows, rows: _Rows, out: _Floats, threads: int) -> None: ...
def copy(source: NDArray[np.uint8], out: NDArray[np.uint8], threads: int) -> None: ...
def read(path: str, threads: int) -> NDArray[np.uint8]: ...
def cholesky(matrix: _Floats, independent: _Floats, shared: _Floats) -> list[_Floats]: ...
def cores() -> int: ...
def ambient_threads() -> int: ...
def simd_level() -> str: ...
def simd_levels() -> list[str]: ...
def ensure_room(bytes: int) -> None: ...
def crc32(bytes: NDArray[np.uint8], so_far: int) -> int: ...
def magnitude(rows: _Rows, threads: int) -> float: ...
