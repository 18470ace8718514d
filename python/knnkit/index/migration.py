"""Older formats of a saved index, as the current one."""

import json

import numpy as np

from .. import _knnkit
from .._arrays import Array
from .._input.saved import Header

Arrays = dict[str, Array]


def from_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Convert format 1. Trees keep their structure, and approximate indexes are built afresh."""
    if "segments" not in header:
        return header, arrays
    converted = {name: a for name, a in arrays.items() if not name.startswith(("segment.", "keys"))}
    keys = arrays.get("keys")
    if keys is not None:
        keys = json.loads(keys.tobytes()) if keys.dtype == np.uint8 else keys.astype(np.int64)
    segments, done = [], 0
    for number, segment in enumerate(header["segments"]):
        prefix, count = f"segment.{number}.", segment["count"]
        old = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
        new: Arrays = {name: old[name] for name in ("rows", "ids") if name in old}
        new |= {f"rows.{name}": old[name] for name in ("data", "indices", "indptr") if name in old}
        new["first_id"] = np.array([segment["first"]], np.int64)
        if keys is not None:
            own = _knnkit.saved_labels(keys[done : done + count])
            new |= {f"keys.{name}": array for name, array in own.items()}
        if "efforts" not in segment:
            new |= {f"search.{name}": array for name, array in _searcher(segment, old).items()}
        converted |= {prefix + name: array for name, array in new.items()}
        segments.append({"rows": {"layout": header["layout"], "shape": [count, header["dim"]]}})
        done += count
    header = header | {"segments": segments, "has_keys": keys is not None, "has_groups": False}
    if "calibration" in arrays:
        header["calibration"] = {"layout": "dense", "shape": list(arrays["calibration"].shape)}
    return header, converted


def _searcher(segment: Header, arrays: Arrays) -> Arrays:
    texts = {name: segment[name].encode() for name in ("algorithm", "reason")}
    return {name: np.frombuffer(text, np.uint8) for name, text in texts.items()} | {
        "deduplicated": np.array([segment["grouped"]], np.uint8),
        "order": arrays["order"],
        "leaf": arrays["sizes"],
        "nodes": arrays["values"],
    }
