"""A header and arrays as one safetensors file with a checksum."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from .. import _knnkit
from .state import Arrays, Header, check_version

# The format's names for the types that an index can hold.
_DTYPES = {"BOOL": "?"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "UIF" for size in (1, 2, 4, 8)
}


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
    partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex}.partial")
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


def read(path: str | os.PathLike[str], mmap: bool) -> tuple[Header, Arrays]:
    """Read a file, and check that it is whole."""
    # safetensors' own reader copies every array, and cannot leave one on disk.
    with open(path, "rb") as file:
        size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
        try:
            if not 0 < length <= min(size - 8, 100_000_000):
                raise ValueError("its header is cut short")
            entries = json.loads(file.read(length))
            metadata = entries.pop("__metadata__")
            if metadata["format"] != "knnkit":
                raise ValueError("it was not written by knnkit")
            version = int(metadata["version"])
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a knnkit index, or is damaged: {error!r}") from error
        check_version(version)
        if mmap:
            data = np.asarray(np.memmap(file, np.uint8, "r"))[8 + length :]
        else:
            _knnkit.ensure_room(size)
            data = np.fromfile(file, np.uint8)
    try:
        arrays = {
            name: data[slice(*entry["data_offsets"])]
            .view(_DTYPES[entry["dtype"]])
            .reshape(entry["shape"])
            for name, entry in entries.items()
        }
        if sum(array.nbytes for array in arrays.values()) != len(data):
            raise ValueError("it has the wrong length")
        if _checksum(metadata["index"], arrays) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
        return json.loads(metadata["index"]), arrays
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error!r}") from error
