"""A header and arrays as one safetensors file with a checksum."""

import contextlib
import json
import mmap
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import _knnkit
from .state import Arrays, Header, check_version

# The format's names for the types that an index can hold.
_DTYPES = {"BOOL": "?"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "UIF" for size in (1, 2, 4, 8)
}
# What malformed JSON can raise on its way to becoming arrays.
_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)
# The format's own limit on the header's length.
_LONGEST_HEADER = 100_000_000


def _checksum(header: str, arrays: Arrays) -> str:
    crc = _knnkit.crc32(np.frombuffer(header.encode(), np.uint8), 0)
    for name, array in sorted(arrays.items()):
        label = f"{name} {array.dtype.str} {list(array.shape)}".encode()
        crc = _knnkit.crc32(np.frombuffer(label, np.uint8), crc)
        crc = _knnkit.crc32(array.reshape(-1).view(np.uint8), crc)
    return f"{crc:08x}"


def _unsavable(value: Any) -> None:
    raise TypeError(
        f"a file cannot hold the metric parameter {value!r}, only numbers, strings and arrays; "
        "pickle the index instead"
    )


def write(path: str | os.PathLike[str], header: Header, arrays: Arrays) -> None:
    """Write beside the target and rename, so that no one sees half a file."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    text = json.dumps(header, default=_unsavable)
    arrays = {name: np.require(a, a.dtype.newbyteorder("<"), "C") for name, a in arrays.items()}
    metadata = {"format": "knnkit", "version": str(header["version"]), "index": text}
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its directory does not exist")
    partial = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex}.partial")
    partial.touch(exist_ok=False)
    try:
        mode = (target if target.exists() else partial).stat().st_mode
        save_file(arrays, partial, metadata | {"crc32": _checksum(text, arrays)})
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.chmod(mode)
        partial.replace(target)
    except SafetensorError as error:
        raise OSError(f"cannot write {target}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def opened(
    path: str | os.PathLike[str], mapped: bool, threads: int
) -> Iterator[tuple[Header, Arrays]]:
    """Read a file, and check that it is whole. The arrays outlive the block."""
    # safetensors' own reader copies every array, and cannot leave one on disk.
    with open(path, "rb") as file:

        def first(size: int) -> bytes:
            file.seek(0)
            return file.read(size)

        _read_header(path, first, os.fstat(file.fileno()).st_size)  # refuses a wrong file unread
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else None
    # The header again, as the file may have been replaced meanwhile.
    whole = (
        np.frombuffer(mapping, np.uint8) if mapping else _knnkit.read(os.fsdecode(path), threads)
    )
    metadata, entries, start = _read_header(path, lambda size: whole[:size].tobytes(), len(whole))
    data = whole[start:]
    try:
        spans = (entry["data_offsets"] for entry in entries.values())
        if sum(stop - start for start, stop in spans) != len(data):
            raise ValueError("it has the wrong length")
        arrays = {name: _array(data, entry) for name, entry in entries.items()}
        if _checksum(metadata["index"], arrays) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
        header = json.loads(metadata["index"])
    except _MALFORMED as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from error
    yield header, arrays
    if mapping and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)  # loading has touched every page; searches need few


def _read_header(
    path: object, first: Callable[[int], bytes], size: int
) -> tuple[dict[str, str], dict[str, Any], int]:
    """Return a file's metadata, its arrays' entries, and where they start, from its first bytes."""
    try:
        length = int.from_bytes(first(8), "little")
        if not 0 < length <= min(size - 8, _LONGEST_HEADER):
            raise ValueError("its header is cut short")
        entries = json.loads(first(8 + length)[8:])
        metadata = entries.pop("__metadata__")
        if metadata["format"] != "knnkit":
            raise ValueError("it was not written by knnkit")
        version = int(metadata["version"])
    except _MALFORMED as error:
        raise ValueError(f"{path} is not a knnkit index, or is damaged: {error}") from error
    check_version(version)
    return metadata, entries, 8 + length


def _array(data: Any, entry: dict[str, Any]) -> Any:
    start, stop = entry["data_offsets"]
    return data[start:stop].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
