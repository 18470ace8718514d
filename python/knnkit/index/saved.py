"""An index as a header of plain values and a dict of arrays: what files and pickles both hold.

docs/files.md specifies it. A change needs a new `FORMAT_VERSION`, and a step in `migration`.
"""

import itertools
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from .. import _knnkit, plugins
from .._arrays import Array
from .._input import CoreRows, Rows, Schema, from_core
from .._input import saved as saved_schema
from .._input.saved import Header, intact
from .._messages import whole_number
from .._threads import threads
from ..metrics import Metric
from ..metrics.builtin import METRICS
from ..metrics.parameters import pack, unpack
from . import migration
from .migration import Arrays
from .settings import Settings
from .state import Blank, State

FORMAT_VERSION = 2

# The arrays of the layouts that have several.
_PARTS = {"sparse": ("data", "indices", "indptr"), "sequences": ("data", "offsets")}


def describe(state: State | Blank, folder: Path | None = None) -> tuple[Header, Arrays]:
    """Describe the live rows of a state. Any copy of mapped rows is made in `folder`."""
    settings = state.settings
    arrays: Arrays = {}
    header = {
        "version": FORMAT_VERSION,
        "metrics": identities(settings),
        "params": pack(dict(settings.choice.params), "params", arrays),
        **{name: getattr(settings, name) for name in ("algorithm", "recall", "seed")},
        "pinned": settings.dtype,
        "dim": state.dim,
    }
    if isinstance(state, Blank):
        return header, arrays
    segments, stored, saves_points = [], [], not state.metric.is_bounded
    for number, (rows, points, others) in enumerate(state.snapshot.save(folder, state.threads)):
        prefix = f"segment.{number}."
        matrices = {"rows": rows} | ({"points": points} if points and saves_points else {})
        segments.append({name: _put(m, prefix + name, arrays) for name, m in matrices.items()})
        arrays |= {prefix + name: array for name, array in others.items()}
        stored.append(rows)
    header |= saved_schema.describe(state.schema.pruned(map(from_core, stored))) | {
        "learned": pack(state.metric.learned, "learned", arrays),
        "issued": state.catalog.issued,
        "has_keys": state.has_keys,
        "has_groups": state.has_groups,
        "segments": segments,
    }
    if calibration := state.snapshot.calibration():
        header["calibration"] = _put(calibration, "calibration", arrays)
    # These grow with the data, and a header has a limit.
    lists = {name: header.pop(name) for name in ("names", "categories")}
    arrays["columns"] = np.frombuffer(json.dumps(lists).encode(), np.uint8)
    return header, arrays


def identities(settings: Settings) -> list[Header]:
    """Name an index's metric, then its base if it is a transform, and so on."""
    return [_identity(choice.metric) for choice in settings.choices]


def _identity(metric: Metric) -> Header:
    # A user's function may be called "cosine" too, and the built-in one must not stand in for it.
    return {"name": metric.name, "version": metric.version, "built_in": metric in METRICS}


def _put(matrix: CoreRows, name: str, arrays: Arrays) -> Header:
    """Move a matrix to `arrays`, and return what else there is to know about it."""
    layout, shape, parts = matrix
    if layout in _PARTS:
        arrays |= {f"{name}.{part}": a for part, a in zip(_PARTS[layout], parts, strict=True)}
    else:
        arrays[name] = parts[0].reshape(shape[0], -1)
    return {"layout": layout, "shape": list(shape)}


def _get(described: Header, name: str, arrays: Arrays, may_be_nan: bool, cores: int) -> Rows:
    """Undo `_put`."""
    layout, (count, dim) = described["layout"], described["shape"]
    names = [f"{name}.{part}" for part in _PARTS[layout]] if layout in _PARTS else [name]
    parts = [arrays[name] for name in names]
    width = (dim + 7) // 8 if layout == "bits" else dim
    intact(layout in _PARTS or parts[0].shape == (count, width), "its rows are misshapen")
    intact(layout != "sequences" or len(parts[1]) == count + 1, "its rows are misshapen")
    is_finite = not parts[0].size or math.isfinite(_knnkit.magnitude(parts[0], cores))
    intact(is_finite or may_be_nan, "its rows are not finite")
    return from_core((layout, (count, dim), parts))


def restore(
    header: Header, arrays: Arrays, metrics: list[Any], n_jobs: int | None, mapped: bool = False
) -> State | Blank:
    """Undo `describe`. `metrics` are the first few of `Settings.metrics`, or stand in for them."""
    threads(n_jobs)  # the caller's mistakes are not the file's
    given = [plugins.find_metric(metric) for metric in metrics]
    try:
        check_version(header["version"])
        if header["version"] == 1:
            header, arrays = migration.from_version_1(header, arrays)
        intact(bool(header["metrics"]), "it names no metric")
        found = iter(find_metrics(header["metrics"], given))
        params = unpack(header["params"], arrays)
        options = header["algorithm"], n_jobs, header["recall"], header["seed"]
        bounds = given[len(header["metrics"]) :]

        def find(name: Any) -> Metric:
            # A lower bound is not among the saved metrics, and is asked for after them.
            carried = (own for own in bounds if name in own.names)
            return next(found, None) or next(carried, None) or plugins.find_metric(name)

        settings = Settings.of(None, params, *options, header.get("pinned"), find=find)
        dim = whole_number(header["dim"], "dim")
        if "segments" not in header:
            return Blank(settings, dim)
        return _restore_rows(settings, header, arrays, mapped)
    except (AttributeError, LookupError, OverflowError, StopIteration, TypeError) as error:
        raise ValueError(f"the saved index is damaged: {error!r}") from error


def find_metrics(named: list[Header], given: list[Metric]) -> list[Metric]:
    """Undo `identities`. Those `given` stand in for the first few."""
    pairs = zip(named, itertools.chain(given, itertools.repeat(None)), strict=False)
    return [_metric(*pair) for pair in pairs]


def _metric(identity: Header, metric: Metric | None) -> Metric:
    """Return the metric with this identity: the one given, or else a registered one."""
    name, version = identity["name"], identity["version"]
    needs = (
        f"the index needs the metric {name!r}: install or register its plugin, or pass it to load "
        "as metric="
    )
    try:
        metric = metric or (plugins.built_in(str(name)) if identity["built_in"] else None)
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
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"the index has format version {version}, and this knnkit reads up to "
            f"{FORMAT_VERSION}; a newer knnkit may read it"
        )


def _restore_rows(settings: Settings, header: Header, arrays: Arrays, mapped: bool) -> State:
    columns = json.loads(arrays["columns"].tobytes()) if "columns" in arrays else {}
    schema = saved_schema.restore(header | columns, settings.choice.accepts)
    state = State.knowing(settings, schema, unpack(header["learned"], arrays))
    state.has_keys, state.has_groups = bool(header["has_keys"]), bool(header["has_groups"])
    arrays = {name: _plain(array) for name, array in arrays.items()}

    def matrix(described: Header, name: str, like: Schema) -> Rows:
        form = described["layout"], described["shape"][1]
        intact(form == (like.layout, like.dim), "its rows do not match its columns")
        return _get(described, name, arrays, like.accepts.nan, state.threads)

    segments, of_points = [], state.metric.point_schema(schema)
    for number, described in enumerate(header["segments"]):
        prefix, points = f"segment.{number}.", None
        rows = matrix(described["rows"], prefix + "rows", schema)
        if state.metric.base and "points" in described:
            points = matrix(described["points"], prefix + "points", of_points)
        elif state.metric.transforms:
            points = state.metric.points(rows)
        others = {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}
        for name, expected in ("keys.", state.has_keys), ("groups.", state.has_groups):
            intact(any(n.startswith(name) for n in others) == expected, "it lacks keys or groups")
        segments.append((rows, points, others))
    if segments and schema.layout != "bits":
        state.dtype = max((rows.dtype for rows, _, _ in segments), key=lambda d: d.itemsize)
    calibration = header.get("calibration") and matrix(
        header["calibration"], "calibration", of_points
    )
    issued = whole_number(header["issued"], "issued", least=0)
    return state.hold(state.snapshot.loaded(segments, issued, calibration, mapped, state.threads))


def _plain(array: Array) -> Array:
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])
