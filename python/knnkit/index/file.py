"""A header and arrays as one safetensors file with a checksum.

The safetensors library can neither write to a stream, nor align an array for vector loads, nor
leave one on disk. So its format, a JSON table and then the arrays, is written and read here.
"""

import contextlib
import io
import json
import mmap
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from .. import _knnkit
from .._arrays import Array, dtype_named
from .._input.saved import Header
from .migration import Arrays
from .saved import check_version

Target: TypeAlias = str | os.PathLike[str] | IO[bytes]

# The format's names for the types that an index can hold.
_DTYPES = {"BOOL": "|b1"} | {
    f"{kind}{8 * size}": np.dtype(f"<{kind.lower()}{size}").str
    for kind, sizes in (("U", (1, 2, 4, 8)), ("I", (1, 2, 4, 8)), ("F", (2, 4, 8)))
    for size in sizes
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()} | {"<V2": "BF16"}
# What malformed JSON can raise on its way to becoming arrays.
_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
# The format's own limit on the table's length.
_LONGEST_TABLE = 100_000_000
# Arrays of whole cache lines start on one.
_LINE = 64
# Bytes that go to or from a stream at once, which bounds its temporaries and the wait for Ctrl-C.
_CHUNK = 1 << 24


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _checksum(header: str, arrays: Arrays) -> str:
    crc = _knnkit.crc32(np.frombuffer(header.encode(), np.uint8), 0)
    for name, array in sorted(arrays.items()):
        label = f"{name} {array.dtype.str} {list(array.shape)}".encode()
        crc = _knnkit.crc32(np.frombuffer(label, np.uint8), crc)
        crc = _knnkit.crc32(_bytes_of(array), crc)
    return f"{crc:08x}"


def _unsavable(value: object) -> None:
    raise TypeError(
        f"a file cannot hold the metric parameter {value!r}, only numbers, strings and arrays; "
        "pickle the index instead"
    )


def write(target: Target, header: Header, arrays: Arrays) -> None:
    """Write to a stream, or replace a file."""
    text = json.dumps(header, default=_unsavable)
    arrays = {name: np.require(a, a.dtype.newbyteorder("<"), "C") for name, a in arrays.items()}
    metadata = {"format": "knnkit", "version": str(header["version"]), "index": text}
    table: dict[str, Any] = {"__metadata__": metadata | {"crc32": _checksum(text, arrays)}}
    # The format allows no gaps, so the arrays whose sizes keep the most alignment go first.
    order, end = sorted(arrays, key=lambda name: (-np.gcd(arrays[name].nbytes, _LINE), name)), 0
    for name in order:
        array, start = arrays[name], end
        end += array.nbytes
        dtype = _NAMES[array.dtype.str]
        table[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    listing = json.dumps(table, separators=(",", ":")).encode()
    listing += b" " * (-(8 + len(listing)) % _LINE)
    if len(listing) > _LONGEST_TABLE:
        raise ValueError(
            f"the metric's parameters take {len(text):,} bytes of text, and a file holds at most "
            f"{_LONGEST_TABLE:,}; pass them as arrays of numbers, or pickle the index"
        )
    with _writer(target) as stream:
        _write_all(stream, memoryview(len(listing).to_bytes(8, "little") + listing))
        for name in order:
            _write_all(stream, _bytes_of(arrays[name]).data)


def _write_all(stream: IO[bytes], data: memoryview) -> None:
    while data:
        chunk = data[:_CHUNK]
        written = stream.write(chunk)  # a raw stream may take only some
        data = data[len(chunk) if written is None else written :]


def writable(path: str | os.PathLike[str]) -> Path:
    """Return the file that a path stands for, unless it is clear that none can be written there."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its directory does not exist")
    return target


def _writer(target: Target) -> contextlib.AbstractContextManager[IO[bytes]]:
    if isinstance(target, str | os.PathLike):
        return replacing(target)
    _check_stream(target, "write")
    return contextlib.nullcontext(target)


def _check_stream(stream: object, method: str) -> None:
    if isinstance(stream, io.TextIOBase) or not hasattr(stream, method):
        raise TypeError(
            f"expected a path or a binary stream, such as io.BytesIO, not {type(stream).__name__}"
        )


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Write beside the target and rename, so that no one sees half a file, even after a crash."""
    target = writable(path)
    partial = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as stream:
            _inherit(partial, target)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # Windows cannot open a directory
        directory = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def _inherit(new: Path, old: Path) -> None:
    """Give a file the mode of the one that it replaces and, as far as is allowed, its owners."""
    with contextlib.suppress(FileNotFoundError):
        status = old.stat()
        for owners in ((-1, status.st_gid), (status.st_uid, -1)) if os.name == "posix" else ():
            with contextlib.suppress(OSError):
                os.chown(new, *owners)
        new.chmod(status.st_mode)


@contextlib.contextmanager
def opened(source: Target, mapped: bool) -> Iterator[tuple[Header, Arrays]]:
    """Read a file, and check that it is whole. The arrays outlive the block."""
    mapping = None
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        with open(source, "rb") as stream:
            metadata, entries = _read_table(name, stream.read)
            start, size = stream.tell(), os.fstat(stream.fileno()).st_size
            if size - start != _length(name, entries):
                raise ValueError(f"{name} is truncated or damaged: it has the wrong length")
            if mapped:
                mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                data = np.frombuffer(mapping, np.uint8)[start:]
            else:
                data = _aligned(size - start)
                _fill(name, stream.readinto, data)
    elif mapped:
        raise ValueError("a stream cannot be mapped; pass the file's path, or mmap=False")
    else:
        name = "the stream"
        _check_stream(source, "read")
        metadata, entries = _read_table(name, lambda size: _read(source, size))
        data = _aligned(_length(name, entries))
        _fill(name, lambda room: _read_into(source, room), data)
    try:
        arrays = {key: _array(data, entry) for key, entry in entries.items()}
        if _checksum(metadata["index"], arrays) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
        header = json.loads(metadata["index"])
    except _MALFORMED as error:
        raise ValueError(f"{name} is truncated or damaged: {error}") from error
    yield header, arrays
    if mapping and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)  # loading has touched every page; searches need few


def checksum(path: str | os.PathLike[str]) -> str:
    """Return the checksum that a file states, which identifies it. `opened` verifies it."""
    with open(path, "rb") as stream:
        return _read_table(os.fspath(path), stream.read)[0].get("crc32", "")


def _read(stream: IO[bytes], size: int) -> bytes:
    """Read `size` bytes, or as many as there are. A raw stream may give fewer at a time."""
    parts = []
    while size and (part := stream.read(size)):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _read_into(stream: IO[bytes], room: memoryview) -> int:
    """Fill the start of `room`. An object store's stream may have no `readinto` of its own."""
    part = _read(stream, len(room))
    room[: len(part)] = part
    return len(part)


def _aligned(size: int) -> Array:
    _knnkit.ensure_room(size)
    room = np.empty(size + _LINE, np.uint8)
    return room[-room.ctypes.data % _LINE :][:size]


def _fill(name: str, read_into: Callable[[memoryview], int], data: Array) -> None:
    rest = data.data
    while rest:
        if not (count := read_into(rest[:_CHUNK])):
            raise ValueError(f"{name} is truncated or damaged: it has the wrong length")
        rest = rest[count:]


def _read_table(name: str, read: Callable[[int], bytes]) -> tuple[dict[str, str], dict[str, Any]]:
    """Return a file's metadata and its arrays' entries, from its first bytes."""
    try:
        length = int.from_bytes(read(8), "little")
        if not 0 < length <= _LONGEST_TABLE or len(listing := read(length)) < length:
            raise ValueError("its header is cut short")
        entries = json.loads(listing)
        metadata = entries.pop("__metadata__")
        if metadata["format"] != "knnkit":
            raise ValueError("it was not written by knnkit")
        version = int(metadata["version"])
    except _MALFORMED as error:
        raise ValueError(f"{name} is not a knnkit index, or is damaged: {error}") from error
    check_version(version)
    return metadata, entries


def _length(name: str, entries: dict[str, Any]) -> int:
    """Return the bytes of all the arrays, which must follow one another."""
    try:
        end = 0
        for start, stop in sorted(entry["data_offsets"] for entry in entries.values()):
            if start != end or type(stop) is not int or stop < start:
                raise ValueError("its arrays overlap")
            end = stop
    except _MALFORMED as error:
        raise ValueError(f"{name} is truncated or damaged: {error}") from error
    return end


def _array(data: Array, entry: dict[str, Any]) -> Array:
    start, stop = entry["data_offsets"]
    dtype = dtype_named("bfloat16") if entry["dtype"] == "BF16" else _DTYPES[entry["dtype"]]
    return data[start:stop].view(dtype).reshape(entry["shape"])
