"""An index as a header of plain values and a dict of arrays: what files and pickles both hold.

docs/files.md specifies it. A change needs a new `FORMAT_VERSION`, and a migration in `restore`.
"""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _knnkit, plugins
from .._input import PackedBits, Rows, Schema
from .._input import saved as saved_schema
from .._messages import whole_number
from .._threads import threads
from ..metrics import Metric
from ..metrics.builtin import METRICS
from ..metrics.parameters import pack, unpack
from . import keys as user_keys
from .choice import Chosen
from .exact import Exact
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
        "metrics": [_identity(choice.metric) for choice in settings.choices],
        "params": pack(dict(settings.choice.params), "params", arrays),
        **{name: getattr(settings, name) for name in ("algorithm", "recall", "seed", "dim")},
    }
    if snapshot is None:
        return header, arrays
    schema = snapshot.schema
    header |= {
        **saved_schema.describe(schema.pruned(segment.rows for segment in snapshot.segments)),
        "learned": pack(snapshot.metric.learned, "learned", arrays),
        "issued": snapshot.issued,
        "segments": [
            _describe_segment(segment, f"segment.{n}.", arrays, threads(settings.n_jobs))
            for n, segment in enumerate(snapshot.segments)
        ],
    }
    if snapshot.calibration is not None:
        arrays["calibration"] = snapshot.calibration
    if snapshot.keys is not None:
        arrays["keys"] = user_keys.saved(snapshot.keys[snapshot.ids])
    return header, arrays


def _identity(metric: Metric) -> Header:
    # A user's function may be called "cosine" too, and the built-in one must not stand in for it.
    return {"name": metric.name, "version": metric.version, "built_in": metric in METRICS}


def _describe_segment(segment: Segment, prefix: str, arrays: Arrays, cores: int) -> Header:
    # The exact searcher beside an approximate one is a scan, which has no structure to save.
    approximation, chosen = segment.approximation, segment.exact.chosen(cores)
    grouped, *structure = (approximation or chosen).searcher.structure()
    own: dict[str, Any] = dict(zip(_STRUCTURE, structure, strict=True))
    rows = segment.rows
    if isinstance(rows, np.ndarray | PackedBits):
        own["rows"] = np.asarray(getattr(rows, "codes", rows))
    else:
        own |= {name: getattr(rows, name) for name in _SPARSE}
    if not isinstance(segment.ids, range):
        own["ids"] = segment.ids
    arrays |= {prefix + name: array for name, array in own.items()}
    described = {"algorithm": chosen.algorithm, "reason": chosen.reason, "grouped": grouped}
    if approximation:
        known = approximation.known.items()
        described["efforts"] = [[*task[:2], *effort] for task, effort in known if task.mask is None]
        described["latest"] = list(approximation.latest)
    return described | {"first": int(segment.ids[0]), "count": len(segment.ids)}


def restore(
    header: Header, arrays: Arrays, metrics: list[Any], n_jobs: int | None
) -> tuple[Settings, Snapshot | None]:
    """Undo `describe`. `metrics` stand in for the first few of those that the header names."""
    threads(n_jobs)  # the caller's mistakes are not the file's
    given = [plugins.find_metric(metric) for metric in metrics]
    try:
        check_version(header["version"])
        expected = zip(
            header["metrics"], itertools.chain(given, itertools.repeat(None)), strict=False
        )
        found = iter([_metric(*pair) for pair in expected])
        params = unpack(header["params"], arrays)
        options = header["algorithm"], n_jobs, header["recall"], header["seed"]
        settings = Settings.of(None, params, *options, find=lambda _: next(found))
        settings = dataclasses.replace(settings, dim=whole_number(header["dim"], "dim"))
        has_rows = "segments" in header
        return settings, _restore_snapshot(settings, header, arrays) if has_rows else None
    except (AttributeError, LookupError, OverflowError, StopIteration, TypeError) as error:
        raise ValueError(f"the saved index is damaged: {error!r}") from error


def _metric(identity: Header, metric: Metric | None) -> Metric:
    """Return the metric with this identity: the one given, or else a registered one."""
    name, version = identity["name"], identity["version"]
    needs = (
        f"the index needs the metric {name!r}: install or register its plugin, or pass it to load "
        "as metric="
    )
    try:
        metric = metric or plugins.find_metric(str(name))
    except ValueError as error:
        raise ValueError(f"{needs} ({error})") from None
    if name not in metric.names or identity["built_in"] != (metric in METRICS):
        raise ValueError(f"{needs} (this {metric.label} is another one)")
    if version != metric.version:
        raise ValueError(
            f"the index was made with version {version!r} of metric {name!r}, but this is version "
            f"{metric.version!r}; install that version, or rebuild the index"
        )
    return metric


def check_version(version: int) -> None:
    """Refuse what a later knnkit wrote."""
    if version != FORMAT_VERSION:
        raise ValueError(
            f"the index has format version {version}, and this knnkit reads up to "
            f"{FORMAT_VERSION}; a newer knnkit may read it"
        )


def _restore_snapshot(settings: Settings, header: Header, arrays: Arrays) -> Snapshot:
    schema = saved_schema.restore(header, settings.choice.accepts)
    snapshot = Snapshot.knowing(settings, schema, unpack(header["learned"], arrays))
    issued = whole_number(header["issued"], "issued", least=0)
    calibration = np.array(arrays["calibration"], order="C") if "calibration" in arrays else None
    snapshot = dataclasses.replace(snapshot, issued=issued, calibration=calibration)
    segments = []
    for number, described in enumerate(header["segments"]):
        prefix = f"segment.{number}."
        own = {n.removeprefix(prefix): _plain(a) for n, a in arrays.items() if n.startswith(prefix)}
        segments.append(_restore_segment(described, own, schema, snapshot.recipe()))
    ends = [-1, *(int(segment.ids[at]) for segment in segments for at in (0, -1)), issued]
    _require(all(a < b for a, b in zip(ends[::2], ends[1::2], strict=True)), "its ids overlap")
    snapshot = dataclasses.replace(snapshot, segments=tuple(segments))
    if "keys" not in arrays:
        return snapshot
    return dataclasses.replace(
        snapshot, keys=user_keys.restored(arrays["keys"], snapshot.ids, issued)
    )


def _restore_segment(described: Header, arrays: Arrays, schema: Schema, recipe: Recipe) -> Segment:
    count, first = described["count"], described["first"]
    metric, cores = recipe.metric, recipe.threads
    rows: Rows
    if schema.layout == "sparse":
        from scipy.sparse import csr_array

        rows = csr_array(tuple(arrays[name] for name in _SPARSE), (count, schema.dim))
    else:
        rows = PackedBits(arrays["rows"], schema.dim) if schema.layout == "bits" else arrays["rows"]
    ids = np.array(arrays["ids"], np.int64) if "ids" in arrays else range(first, first + count)
    fits = rows.shape == (count, schema.dim) and len(ids) == count > 0
    _require(fits, "its rows have the wrong shape")
    _require(isinstance(ids, range) or bool((np.diff(ids) > 0).all()), "its ids are out of order")
    values = arrays["data" if schema.layout == "sparse" else "rows"]
    is_finite = not values.size or math.isfinite(_knnkit.magnitude(values, cores))
    _require(is_finite or schema.accepts.nan, "its rows are not finite")
    points, algorithm = metric.points(rows), described["algorithm"]
    order, sizes, values = (arrays[name] for name in _STRUCTURE)
    structure, reason = (described["grouped"], order, sizes, values), str(described["reason"])
    is_approximate = "efforts" in described
    own = None if is_approximate else structure
    scan = _knnkit.Searcher(points, metric.routine, algorithm, cores, own)
    exact = Exact(metric, points, Chosen(scan, algorithm, reason))
    if not is_approximate:
        return Segment(rows, points, ids, exact)
    searcher = _knnkit.Searcher(points, metric.routine, recipe.algorithm, cores, structure)
    known = {Task(k, skipped): Effort(*effort) for k, skipped, *effort in described["efforts"]}
    latest = Effort(*described["latest"])
    approximation = Approximation(
        searcher, scan, points, recipe.recall, recipe.calibration, known, latest
    )
    return Segment(rows, points, ids, exact, approximation)


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(f"the saved index is damaged: {problem}")
