"""Rows of any length: strings, and series with one or more channels."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array, Ints

# The most steps in one row. The distances between sequences take the square of this.
MAX_STEPS = 100_000


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Row i is ``data[offsets[i]:offsets[i + 1]]``: step by step, a value for each channel."""

    data: Array
    offsets: Ints
    channels: int = 1

    @classmethod
    def of_lengths(cls, data: Array, lengths: Ints, channels: int = 1) -> "Sequences":
        """Divide values into rows of so many values."""
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.add.accumulate(lengths, out=offsets[1:])
        return cls(data, offsets, channels)

    @classmethod
    def of_strings(cls, strings: Sequence[str]) -> "Sequences":
        """Return the strings' code points."""
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls.of_lengths(code_points("".join(strings)), lengths)

    @classmethod
    def joined(cls, parts: Sequence["Sequences"]) -> "Sequences":
        """Stack rows with equally many channels."""
        data, lengths = zip(*((part.data, part.lengths) for part in parts), strict=True)
        return cls.of_lengths(np.concatenate(data), np.concatenate(lengths), parts[0].channels)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and channels."""
        return len(self), self.channels

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.data.dtype

    @property
    def lengths(self) -> Ints:
        """The number of values in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def astype(self, dtype: Any) -> "Sequences":
        """Return a copy whose values have this type."""
        return Sequences(self.data.astype(dtype), self.offsets.copy(), self.channels)

    def copy(self) -> "Sequences":
        """Return a copy that shares no memory."""
        return self.astype(self.dtype)

    def strings(self) -> list[str]:
        """Return rows of code points as strings."""
        text = self.data.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
        return [text[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def arrays(self, channel_axis: bool) -> list[Array]:
        """Return a view of each row."""
        steps = self.data.reshape(-1, self.channels) if channel_axis else self.data
        ends = itertools.pairwise((self.offsets // self.channels).tolist())
        return [steps[start:stop] for start, stop in ends]

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Array:
        raise TypeError("this needs a table with columns, and the rows are sequences")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice | Array | list[int]) -> "Sequences":
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            data = self.data[offsets[0] : offsets[-1]]
            return Sequences(data, offsets - offsets[0], self.channels)
        lengths = self.lengths[rows]
        shifts = self.offsets[:-1][rows] - (lengths.cumsum() - lengths)
        data = self.data[np.arange(lengths.sum()) + shifts.repeat(lengths)]
        return Sequences.of_lengths(data, lengths, self.channels)


def code_points(text: str) -> Array:
    """Return a string's code points: as bytes if they fit, or else as float32, which is exact."""
    try:
        return np.frombuffer(text.encode("latin-1"), np.uint8)
    except UnicodeEncodeError:
        return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(np.float32)
