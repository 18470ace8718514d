"""The ``scale`` parameter."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from .._arrays import Floats
from .._input import Accepts, Schema, Sequences, Table, dense, is_sparse, to_floats
from .._messages import unknown
from ..metrics import Choice, routes

# Columns within this many powers of two of 1 can be squared and summed as they are.
_SAFE_EXPONENT = 400


def _standard(rows: object) -> tuple[Any, Any]:
    scaler = StandardScaler(with_mean=not is_sparse(rows)).fit(rows)
    return scaler.mean_, scaler.scale_


def _minmax(rows: object) -> tuple[Any, Any]:
    if is_sparse(rows):
        rows = np.vstack([rows.min(axis=0).toarray(), rows.max(axis=0).toarray()])
    scaler = MinMaxScaler().fit(rows)
    return scaler.data_min_, np.where(scaler.scale_ == 1, 1, scaler.data_range_)


def _robust(rows: object) -> tuple[Any, Any]:
    scaler = RobustScaler(with_centering=not is_sparse(rows)).fit(rows)
    return scaler.center_, scaler.scale_


_SCALERS = {"standard": _standard, "minmax": _minmax, "robust": _robust}


def apply(scale: object, table: Table, choice: Choice) -> tuple[Table, dict[str, Any], Any, Any]:
    """Return the rows and metric parameters to index, and the centre and spread, if any."""
    params = dict(choice.params)
    if scale is None:
        return table, params, None, None
    center, spread = _learn(scale, table, choice)
    if center is None:
        given = choice.aligned(table.names, table.shape[1]).get("scale")
        params["scale"] = np.divide(1 if given is None else given, spread)
    else:
        table = scaled(scale, table, center, spread, choice.accepts)
    return table, params, center, spread


def _learn(scale: object, table: Table, choice: Choice) -> tuple[Any, Floats]:
    """Return each column's centre and spread. A metric that scales differences needs no centre."""
    if not isinstance(scale, str) or scale not in _SCALERS:
        raise ValueError(unknown("scale", scale, _SCALERS))
    metric, accepts = choice.metric, choice.accepts
    if isinstance(table.values, Sequences):
        raise ValueError(f"scale={scale!r} needs columns, and X holds sequences; scale them first")
    if reason := _fixed_meaning(choice):
        raise ValueError(
            f"{metric.label} {reason}, which scale={scale!r} would spoil; use scale=None"
        )
    if is_sparse(table.values) and not metric.takes_scale:
        raise ValueError(
            f"scale={scale!r} would fill a sparse X with non-zeros under {metric.label}; use a "
            "Minkowski metric, or put MaxAbsScaler in a Pipeline"
        )
    rows = _numbers(table, accepts)
    units = _units(rows) if rows.dtype == np.float64 else np.ones(table.shape[1])
    rows = to_floats(rows) if (units == 1).all() else rows / units
    center, spread = _SCALERS[scale](rows)
    # A column that has only missing values has no centre or spread.
    spread = np.nan_to_num(spread, nan=1) * units
    return None if metric.takes_scale else np.nan_to_num(center) * units, spread


def _fixed_meaning(choice: Choice) -> str | None:
    """Say why the values that a metric compares must stay as they are, if they must."""
    if choice.accepts.bits == "always":
        return "compares true and false values"
    placeholder = choice.params.get("missing_values", np.nan)
    if choice.metric.name == "nan_euclidean" and placeholder == placeholder:  # not NaN
        return f"takes {placeholder!r} for a missing value"
    while choice.base is not None:
        choice = choice.base
    route = choice.variant.route
    is_on_globe = isinstance(route, routes.Kernel) and route.kernel == "haversine"
    return "compares latitudes and longitudes" if is_on_globe else None


def _units(rows: Any) -> Floats:
    """Return 1 for each column, or a power of two near its size if its squares are out of range."""
    sizes = (
        abs(rows).max(axis=0).toarray().ravel() if is_sparse(rows) else np.fmax.reduce(abs(rows))
    )
    exponents = np.frexp(sizes)[1]
    return np.ldexp(1.0, np.where(abs(exponents) > _SAFE_EXPONENT, exponents - 1, 0))


def scaled(scale: object, table: Table, center: Floats, spread: Floats, accepts: Accepts) -> Table:
    """Return the table with its columns scaled, and named so: errors will quote its values."""
    rows = _numbers(table, accepts)
    with np.errstate(over="ignore"):  # the index reports an infinity, with its place
        rows = np.asarray(dense(rows)) - center
        rows /= spread
    what = f"{table.what} (after scale={scale!r})"
    return dataclasses.replace(table, what=what, values=rows, categories={})


def _numbers(table: Table, accepts: Accepts) -> Any:
    schema = Schema.of(table, accepts._replace(bits="never"))
    if schema.from_strings or schema.vocabularies or schema.times:
        at = min([*schema.vocabularies, *schema.times], default=0)
        held = "times" if at in schema.times else "categories"
        raise ValueError(
            f"{table.column(at)} of X holds {held}, which have no scale; use scale=None"
        )
    return schema.rows(table)
