"""An index as a header of plain values and a dict of arrays: what files and pickles both hold.

docs/files.md specifies it. A change needs a new `FORMAT_VERSION`, and a migration in `restore`.
"""

import dataclasses
import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _knnkit, plugins
from .._input import PackedBits, Rows, Schema
from ..metrics import Choice, FittedMetric
from .recall import Approximation, Effort, Task
from .segment import Recipe, Segment
from .settings import Settings
from .snapshot import Snapshot

FORMAT_VERSION = 1

Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]

_STRUCTURE = ("order", "sizes", "values")
_SPARSE = ("data", "indices", "indptr")


def describe(settings: Settings, snapshot: Snapshot | None) -> tuple[Header, Arrays]:
    """Describe an index that holds no removed rows."""
    arrays: Arrays = {}
    header = {
        "version": FORMAT_VERSION,
        "metrics": [[c.metric.name, c.metric.version] for c in _chain(settings.choice)],
        "params": _pack(dict(settings.choice.params), "params", arrays),
        **{name: getattr(settings, name) for name in ("algorithm", "recall", "seed", "dim")},
    }
    if snapshot is None:
        return header, arrays
    schema = snapshot.schema
    header |= {
        "dim": schema.dim,
        **{name: getattr(schema, name) for name in ("layout", "dtype", "names", "from_strings")},
        "vocabularies": [[column, _in_use(snapshot, column)] for column in schema.vocabularies],
        "learned": _pack(snapshot.metric.learned, "learned", arrays),
        "issued": snapshot.issued,
        "segments": [
            _describe_segment(s, f"segment.{n}.", arrays) for n, s in enumerate(snapshot.segments)
        ],
    }
    if snapshot.calibration is not None:
        arrays["calibration"] = snapshot.calibration
    if snapshot.keys is not None:
        keys = snapshot.keys[snapshot.ids]
        if keys.dtype == object:
            keys = np.frombuffer(json.dumps(keys.tolist()).encode(), np.uint8)
        arrays["keys"] = keys
    return header, arrays


def _chain(choice: Choice | None) -> list[Choice]:
    return [choice, *_chain(choice.base)] if choice else []


def _in_use(snapshot: Snapshot, column: int) -> list[Any]:
    """Return a column's categories, with None for those that only removed rows had."""
    used = {code for s in snapshot.segments for code in np.unique(s.rows[:, column]).tolist()}
    categories = list(snapshot.schema.vocabularies[column])
    return [category if code in used else None for code, category in enumerate(categories)]


def _describe_segment(segment: Segment, prefix: str, arrays: Arrays) -> Header:
    # The exact searcher beside an approximate one is a scan, which has no structure to save.
    approximation = segment.approximation
    grouped, *structure = (approximation or segment).searcher.structure()
    own: dict[str, Any] = dict(zip(_STRUCTURE, structure, strict=True))
    rows = segment.rows
    if isinstance(rows, np.ndarray | PackedBits):
        own["rows"] = np.asarray(getattr(rows, "codes", rows))
    else:
        own |= {name: getattr(rows, name) for name in _SPARSE}
    if not isinstance(segment.ids, range):
        own["ids"] = segment.ids
    arrays |= {prefix + name: array for name, array in own.items()}
    described = {"algorithm": segment.algorithm, "reason": segment.reason, "grouped": grouped}
    if approximation:
        known = approximation.known.items()
        described["efforts"] = [[*task[:2], *effort] for task, effort in known if task.mask is None]
        described["latest"] = list(approximation.latest)
    return described | {"first": int(segment.ids[0]), "count": len(segment.ids)}


def _pack(value: Any, name: str, arrays: Arrays) -> Any:
    """Move the arrays in a parameter to `arrays`. Containers are tagged, so that none is ambiguous."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[name] = value
        return {"array": name}
    if isinstance(value, np.ndarray | np.generic):
        return _pack(value.tolist(), name, arrays)
    if isinstance(value, dict):
        return {"dict": _pack([[key, item] for key, item in value.items()], name, arrays)}
    if isinstance(value, list | tuple):
        items = [_pack(item, f"{name}.{at}", arrays) for at, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    return value


def _unpack(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return [_unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, inner),) = value.items()
    return (
        np.array(arrays[inner])
        if tag == "array"
        else {"dict": dict, "tuple": tuple}[tag](_unpack(inner, arrays))
    )


def restore(
    header: Header, arrays: Arrays, metric: Any, n_jobs: int | None
) -> tuple[Settings, Snapshot | None]:
    """Undo `describe`. `metric` stands in for the one that the header names."""
    try:
        check_version(header["version"])
        name, params = header["metrics"][0][0], _unpack(header["params"], arrays)
        try:
            metric = plugins.find_metric(str(name) if metric is None else metric)
        except ValueError as error:
            raise ValueError(
                f"the index needs the metric {name!r}: install or register its plugin, or pass it "
                f"to load as metric= ({error})"
            ) from None
        settings = Settings.of(
            metric, params, header["algorithm"], n_jobs, header["recall"], header["seed"]
        )
        for choice, (name, version) in zip(_chain(settings.choice), header["metrics"], strict=True):
            if name not in choice.metric.names or version != choice.metric.version:
                raise ValueError(
                    f"the index was made with version {version!r} of metric {name!r}, but this is "
                    f"version {choice.metric.version!r} of {choice.metric.label}; rebuild the index"
                )
        settings = dataclasses.replace(settings, dim=int(header["dim"]))
        return settings, _restore_snapshot(
            settings, header, arrays
        ) if "segments" in header else None
    except (AttributeError, LookupError, OverflowError, TypeError) as error:
        raise ValueError(f"the saved index is damaged: {error!r}") from error


def check_version(version: int) -> None:
    """Refuse what a later knnkit wrote."""
    if version != FORMAT_VERSION:
        raise ValueError(
            f"the index has format version {version}, and this knnkit reads up to "
            f"{FORMAT_VERSION}; a newer knnkit may read it"
        )


def _restore_snapshot(settings: Settings, header: Header, arrays: Arrays) -> Snapshot:
    # A category that is gone keeps its code, under a key that no value equals.
    vocabularies = {
        column: {
            (code,) if category is None else category: code
            for code, category in enumerate(categories)
        }
        for column, categories in header["vocabularies"]
    }
    names = header["names"] and tuple(header["names"])
    form = header["layout"], header["dtype"], names, header["from_strings"], vocabularies
    schema = Schema(settings.choice.accepts(), settings.dim, *form)
    metric = FittedMetric(
        settings.choice, schema, np.empty((0, schema.dim)), _unpack(header["learned"], arrays)
    )
    segments, issued = [], int(header["issued"])
    calibration = np.array(arrays["calibration"], order="C") if "calibration" in arrays else None
    snapshot = Snapshot(settings, schema, metric, issued=issued, calibration=calibration)
    for number, described in enumerate(header["segments"]):
        prefix = f"segment.{number}."
        own = {
            name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)
        }
        segments.append(_restore_segment(described, own, schema, snapshot.recipe()))
    ends = [-1, *(int(segment.ids[at]) for segment in segments for at in (0, -1)), issued]
    _require(all(a < b for a, b in zip(ends[::2], ends[1::2], strict=True)), "its ids overlap")
    snapshot = dataclasses.replace(snapshot, segments=tuple(segments))
    if "keys" not in arrays:
        return snapshot
    live = arrays["keys"]
    if live.dtype == np.uint8:
        live = np.array(json.loads(live.tobytes()), object)
    _require(live.shape == (snapshot.count,), "its keys do not match its rows")
    _knnkit.ensure_room(8 * issued)
    keys = np.full(issued, None if live.dtype == object else 0, live.dtype)
    keys[snapshot.ids] = live
    return dataclasses.replace(snapshot, keys=keys)


def _restore_segment(described: Header, arrays: Arrays, schema: Schema, recipe: Recipe) -> Segment:
    count, first, metric, cores = (
        described["count"],
        described["first"],
        recipe.metric,
        recipe.threads,
    )
    rows: Rows
    if schema.layout == "sparse":
        from scipy.sparse import csr_array

        rows = csr_array(tuple(_plain(arrays[name]) for name in _SPARSE), (count, schema.dim))
    else:
        rows = _plain(arrays["rows"])
        rows = PackedBits(rows, schema.dim) if schema.layout == "bits" else rows
    ids = np.array(arrays["ids"], np.int64) if "ids" in arrays else range(first, first + count)
    _require(
        rows.shape == (count, schema.dim) and len(ids) == count > 0, "its rows have the wrong shape"
    )
    _require(isinstance(ids, range) or bool((np.diff(ids) > 0).all()), "its ids are out of order")
    _require(
        schema.accepts.nan or math.isfinite(_knnkit.magnitude(rows, cores)),
        "its rows are not finite",
    )
    points, algorithm = metric.points(rows), described["algorithm"]
    order, sizes, values = (_plain(arrays[name]) for name in _STRUCTURE)
    structure, reason = (described["grouped"], order, sizes, values), str(described["reason"])
    if "efforts" not in described:
        searcher = _knnkit.Searcher(points, metric.routine, algorithm, cores, structure)
        return Segment(rows, points, ids, searcher, algorithm, reason)
    exact = _knnkit.Searcher(points, metric.routine, algorithm, cores)
    searcher = _knnkit.Searcher(points, metric.routine, recipe.algorithm, cores, structure)
    known = {Task(k, skipped): Effort(*effort) for k, skipped, *effort in described["efforts"]}
    latest = Effort(*described["latest"])
    approximation = Approximation(
        searcher, exact, points, recipe.recall, recipe.calibration, known, latest
    )
    return Segment(rows, points, ids, exact, algorithm, reason, approximation)


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    return np.require(array, array.dtype.newbyteorder("="), "CAE")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(f"the saved index is damaged: {problem}")
