"""Bit vectors, eight to a byte."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._arrays import Array
from .._messages import whole_number


class PackedBits:
    """Rows from `numpy.packbits`, marked as bit vectors.

    Parameters
    ----------
    codes : array_like of uint8, shape (rows, bytes)
        The first bit of a row is the highest bit of its first byte. A 1-D array is one row.
    n_bits : int, optional
        The bits in a row; by default eight per byte. Later bits in the last byte are ignored.

    Examples
    --------
    >>> import knnkit, numpy as np
    >>> codes = knnkit.PackedBits(np.packbits([[1, 0, 1], [1, 1, 0]], axis=1), n_bits=3)
    >>> knnkit.pairwise_distances(codes, metric="hamming_count").tolist()
    [[0.0, 2.0], [2.0, 0.0]]
    """

    __slots__ = ("codes", "n_bits")

    def __init__(self, codes: ArrayLike, n_bits: int | None = None) -> None:
        array = np.atleast_2d(np.asarray(codes))
        if array.dtype != np.uint8:
            raise TypeError(
                f"PackedBits takes uint8 rows from numpy.packbits, not {array.dtype}; pass "
                "booleans as they are, and view wider words as bytes with .view(numpy.uint8)"
            )
        if array.ndim != 2 or array.shape[1] == 0:
            raise ValueError(f"PackedBits takes rows of bytes, not an array of shape {array.shape}")
        width = array.shape[1]
        n_bits = 8 * width if n_bits is None else whole_number(n_bits, "n_bits")
        if (n_bits + 7) // 8 != width:
            raise ValueError(
                f"n_bits is {n_bits}, but rows of {width} bytes hold {8 * width - 7} to "
                f"{8 * width} bits"
            )
        array = np.ascontiguousarray(array)
        spare = np.uint8((1 << -n_bits % 8) - 1)
        if spare and (array[:, -1] & spare).any():
            array = array.copy()
            array[:, -1] &= ~spare
        self.codes: NDArray[np.uint8] = array
        self.n_bits = n_bits

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and bits."""
        return len(self.codes), self.n_bits

    @property
    def dtype(self) -> np.dtype[np.bool_]:
        """The type of its values."""
        return np.dtype(np.bool_)

    def unpack(self) -> NDArray[np.bool_]:
        """Return the rows as booleans.

        Examples
        --------
        >>> import knnkit, numpy as np
        >>> knnkit.PackedBits(np.packbits([[1, 0, 1]], axis=1), n_bits=3).unpack().tolist()
        [[True, False, True]]
        """
        return np.unpackbits(self.codes, axis=1, count=self.n_bits).view(np.bool_)

    def copy(self) -> "PackedBits":
        """Return a copy that shares no memory.

        Examples
        --------
        >>> import knnkit, numpy as np
        >>> bits = knnkit.PackedBits(np.packbits([[1, 0, 1]], axis=1), n_bits=3)
        >>> np.shares_memory(bits.copy().codes, bits.codes)
        False
        """
        return PackedBits(self.codes.copy(), self.n_bits)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "PackedBits":
        # scikit-learn's splitters index as X[rows, ...].
        if isinstance(rows, tuple) and rows[1:] not in ((), (...,), (slice(None),)):
            raise IndexError("PackedBits can be indexed by row only")
        if isinstance(rows, np.ndarray) and rows.dtype.kind == "i":  # several times as fast
            return PackedBits(self.codes.take(rows, axis=0), self.n_bits)
        return PackedBits(self.codes[rows], self.n_bits)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.unpack(), dtype=dtype)

    def __reduce__(self) -> tuple[object, ...]:
        return PackedBits, (self.codes, self.n_bits)

    def __repr__(self) -> str:
        return f"<PackedBits: {len(self)} rows of {self.n_bits} bits>"
