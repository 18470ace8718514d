"""A metric with its parameters, and with what it has learned from the rows."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._description import Keywords
from .._input import Accepts, PackedBits, Rows, Schema, Sequences, Table, concatenate, is_sparse
from .._knnkit import Routine, simd_level
from .._messages import blame
from . import routes
from .bounds import BoundedPoints, Points
from .choice import Choice, fit_keywords
from .description import Refusal
from .parameters import for_plugin, frozen_copy

# Values that a transform gets at once: bounds its temporaries, and the wait for Ctrl-C.
_TRANSFORM_VALUES = 1 << 21
# Two keys that files hold among what a metric learned. The first has the form of a transform's
# output, so that loading need not call it on invented rows.
_BASE_FORM = "base rows"
# The second has the lower bound's name, its version, and what it learned.
_BOUND = "lower bound"

Check = Callable[[Any], Refusal]


def _read_only(rows: Rows, schema: Schema) -> object:
    if isinstance(rows, Sequences):
        return schema.for_plugin(rows)
    if is_sparse(rows):
        return rows.copy()
    view = np.asarray(rows).view()
    if view.itemsize <= 2 and view.dtype not in (np.uint8, np.bool_):
        view = view.astype(np.float32)  # in these types, a check's own sums would overflow
    view.flags.writeable = False
    return view


class FittedMetric:
    """A metric, ready to compare rows of one schema.

    It turns rows into *points*, which its `routine` compares. The points are the rows themselves,
    unless the metric is a transform (then `base` takes over) or has a lower bound (then `bound`
    makes a second set of points, which searches run on).

    Without `learned`, it learns from `rows`, and uses a lower bound if `bounded`. With `learned` it
    is restored instead: that has what `fit` returned for this metric and then for each base, and
    records whether a lower bound was used. `is_bound` says that this is another's lower bound.
    """

    def __init__(
        self,
        choice: Choice,
        schema: Schema,
        rows: Rows,
        learned: list[dict[str, Any]] | None = None,
        what: str = "X",
        *,
        bounded: bool = True,
        is_bound: bool = False,
    ) -> None:
        self.choice, self.metric, self._schema = choice, choice.variant, schema
        metric, route = self.metric, self.metric.route
        self._check(metric.check, rows, what, 0)
        with blame(metric.label):
            given = choice.aligned(schema.names, schema.dim)
        self.learned = [frozen_copy(learned[0] if learned else self._learn(schema, rows, given))]
        self.params = {**given, **self.learned[0]}
        form, saved_bound = self.params.pop(_BASE_FORM, None), self.params.pop(_BOUND, None)
        if missing := route.keywords.missing(self.params):
            raise ValueError(f"{metric.label} needs metric_params for: {', '.join(missing)}")
        self._check_added = metric.check_added and functools.partial(
            metric.check_added, **metric._keywords["check_added"].pick(self.params)
        )
        self.triangle = choice.declares("triangle", self.params)
        self.allow_negative = choice.declares("allow_negative", self.params)
        self.base: FittedMetric | None = None
        self.bound: FittedMetric | None = None
        self.routine: Routine
        if choice.base is None:
            assert isinstance(route, routes.Direct)
            identity = metric.name, metric.label, metric.tolerance
            self._context = routes.Context(*identity, schema, self.params, callbacks=[])
            self.routine = route.routine(self._context)
        else:
            # A lower bound may return NaN, for a row of which it can say nothing.
            accepts = choice.base.accepts._replace(nan=True) if is_bound else choice.base.accepts
            base_rows = self._find_base_schema(accepts, rows, form)
            options = {"bounded": bounded, "is_bound": is_bound}
            self.base = FittedMetric(
                choice.base, self._base_schema, base_rows, learned and learned[1:], what, **options
            )
            self.routine = self.base.routine
            self.learned += self.base.learned
            self.triangle |= self.base.triangle
            self.allow_negative |= self.base.allow_negative
        if saved_bound or (bounded and choice.bound and not learned):
            self._add_bound(rows, saved_bound, what)

    def _find_base_schema(self, accepts: Accepts, rows: Rows, form: list[Any] | None) -> Rows:
        """Set the form of the transformed rows, and return those that the base needs to see."""
        if form is not None:
            self._base_schema = Schema(accepts, *form[:3], **dict(form[3:]))
            return np.empty((0, self._base_schema.dim))
        assert self.choice.base is not None
        # One row may not show whether the results are sequences.
        needs_all = self.choice.base.learns or (
            isinstance(rows, Sequences) and accepts.sequences != "never"
        )
        table = self._transform(rows if needs_all else rows[:1], accepts)
        self._base_schema = base = Schema.of(table, accepts)
        flags = [(name, True) for name in ("from_strings", "channel_axis") if getattr(base, name)]
        self.learned[0] = {
            **self.learned[0],
            _BASE_FORM: [base.dim, base.layout, base.dtype, *flags],
        }
        return base.rows(table, to_store=True)

    def _add_bound(self, rows: Rows, saved: list[Any] | None, what: str) -> None:
        choice, label = self.choice.bound, self.metric.label
        identity = choice and [choice.metric.name, choice.metric.version]
        if choice is None or (saved and saved[:2] != identity):
            raise ValueError(
                f"the index was made with another lower bound for {label} (name and version "
                f"{saved and saved[:2]}); restore that one, or rebuild the index"
            )
        takes, is_sequences = choice.accepts.sequences, self._schema.layout == "sequences"
        if takes == ("never" if is_sequences else "always"):
            raise TypeError(
                f"{label} and its lower bound, {choice.metric.label}, must both take sequences, or "
                "neither; Metric.from_transform can turn the one kind of row into the other"
            )
        with blame(label):
            self.bound = bound = FittedMetric(
                choice.given(self.params),
                self._schema,
                rows,
                saved and saved[2],
                what,
                bounded=False,
                is_bound=True,
            )
        self.routine = self.routine.with_lower_bound(bound.routine, self.metric.tolerance)
        self.learned[0] = {**self.learned[0], _BOUND: [*(identity or ()), bound.learned]}

    def _learn(self, schema: Schema, rows: Rows, given: dict[str, Any]) -> dict[str, Any]:
        metric = self.metric
        if metric.fit is None:
            return {}
        keywords = fit_keywords(metric)
        arguments = for_plugin(keywords.pick(given))
        if "y" in keywords.defaults and self.choice.labels is not None:
            arguments["y"] = self.choice.labels
        elif keywords.defaults.get("y") is Keywords.REQUIRED:
            raise ValueError(
                f"{metric.label} learns from labels: use it in a classifier or regressor, or pass "
                "them as metric_params={'y': labels}"
            )
        if "columns" in keywords.defaults:
            arguments["columns"] = schema.names
        if "source_dtype" in keywords.defaults:
            arguments["source_dtype"] = np.dtype(schema.dtype)
        if "categorical" in keywords.defaults:
            arguments["categorical"] = schema.categorical
        with blame(metric.label):
            learned = metric.fit(schema.for_plugin(rows), **arguments)
        if not isinstance(learned, Mapping):
            raise TypeError(f"{metric.label}: fit must return a dict, not {type(learned).__name__}")
        # The user's value stands, unless `fit` asked to see it.
        kept = (name for name in learned if name not in given or name in keywords.defaults)
        return {name: learned[name] for name in kept}

    def check(self, rows: Rows, what: str, first: int = 0) -> None:
        """Refuse rows that cannot be stored: outside the metric's domain, or what it learned."""
        self._check(self.metric.check, rows, what, first)
        self._check(self._check_added, rows, what, first)
        if self.base and self.base.checks_added:
            self.base.check(self._base_rows(rows, first), what, first)

    @property
    def checks_added(self) -> bool:
        """Whether `check` asks more of rows than `queries` does."""
        return bool(self._check_added or (self.base and self.base.checks_added))

    def _check(self, check: Check | None, rows: Rows, what: str, first: int) -> None:
        if check is None or rows.shape[0] == 0:
            return
        with blame(self.metric.label):
            problem = check(_read_only(rows, self._schema))
        match problem or None:
            case None:
                return
            case (int() | np.integer() as row, reason):
                label = self.metric.label
                raise ValueError(f"row {first + row} of {what} does not suit {label}: {reason}")
        raise TypeError(
            f"{self.metric.label}: check must return None or (row number, reason), not {problem!r}"
        )

    def queries(self, schema: Schema, table: Table) -> Points:
        """Return the points of a table that is not to be stored."""
        rows = schema.rows(table)
        self._check(self.metric.check, rows, table.what, table.first)
        return self.points(rows, table.first)

    def step(self, schema: Schema, queries: Table | None) -> int:
        """Return how many queries, or stored rows, to turn into points at once."""
        step = self.bound.step(schema, queries) if self.bound else schema.step(queries)
        return min(step, self.base.step(self._base_schema, None)) if self.base else step

    @property
    def is_bounded(self) -> bool:
        """Whether searches run on a lower bound."""
        return bool(self.bound or (self.base and self.base.is_bounded))

    @property
    def transforms(self) -> bool:
        """Whether its points are other than the rows."""
        return bool(self.base or self.bound)

    @property
    def indexed(self) -> "FittedMetric":
        """The metric between the points that an index arranges: this one, or a lower bound."""
        return self.bound or (self.base.indexed if self.base and self.is_bounded else self)

    def point_schema(self, schema: Schema) -> Schema:
        """Return the form of the points, given that of the rows."""
        return self.base.point_schema(self._base_schema) if self.base else schema

    def points(self, rows: Rows, first: int = 0) -> Points:
        """Return what the routine compares: the rows themselves, or their transforms."""
        points = self.base.points(self._base_rows(rows, first), first) if self.base else rows
        if self.bound is None:
            return points
        rows = self.bound._laid_out(rows)
        self.bound._check(self.bound.metric.check, rows, "the rows", first)
        return BoundedPoints.of(self.bound.points(rows, first), points)

    def _laid_out(self, rows: Rows) -> Rows:
        """Return another metric's rows as this one needs them, which only differs for bits."""
        if isinstance(self.metric.route, routes.Counts) and isinstance(rows, np.ndarray):
            return PackedBits(np.packbits(rows != 0, axis=1), rows.shape[1])
        return rows

    def _base_rows(self, rows: Rows, first: int) -> Rows:
        """Return the transformed rows, in the form that the base takes."""
        assert self.base is not None
        count, schema = rows.shape[0], self._base_schema
        if count == 0:
            return schema.rows(schema.table(np.empty((0, schema.dim)), "", single=False))
        width = max(rows.shape[1], schema.dim)
        if is_sparse(rows) and schema.layout == "sparse":
            width = rows.nnz // count + 1
        elif isinstance(rows, Sequences):
            width += rows.data.size // count
        step = max(_TRANSFORM_VALUES // width, 1)
        parts = []
        for start in range(0, count, step):
            table = self._transform(
                rows if count <= step else rows[start : start + step], schema.accepts
            )
            table.first = first + start
            parts.append(schema.rows(schema.conforming(table), to_store=True))
            self.base._check(self.base.metric.check, parts[-1], table.what, table.first)
        return concatenate(parts)

    def _transform(self, rows: Rows, accepts: Accepts) -> Table:
        label = self.metric.label
        with blame(label):
            result = self.metric.route.with_params(self.params)(self._schema.for_plugin(rows))
        table = accepts._replace(text=False).table(result, f"the output of {label}")
        if table.shape[0] != rows.shape[0]:
            raise ValueError(f"{label} returned {table.shape[0]} rows for {rows.shape[0]}")
        return table


def learn(
    choice: Choice, table: Table, *, to_store: bool, bounded: bool = False
) -> tuple[Schema, Rows, FittedMetric]:
    """Return a table's form, its rows (with `to_store`, a copy), and the metric fitted to them.

    With `bounded` the metric is for searches, and uses its lower bound.
    """
    values, dim = table.values, table.shape[1]
    if choice.is_fixed and dim and table.is_plain:
        schema, metric = _fixed(choice, dim, values.dtype, simd_level())
        rows = schema.rows(table, to_store=to_store)
        metric.check(rows, table.what)
        return schema, rows, metric
    schema = Schema.of(table, choice.accepts)
    rows = schema.rows(table, to_store=to_store or bool(schema.vocabularies))
    return schema, rows, FittedMetric(choice, schema, rows, what=table.what, bounded=bounded)


@functools.lru_cache(64)
def _fixed(choice: Choice, dim: int, dtype: DTypeLike, _level: str) -> tuple[Schema, FittedMetric]:
    """Fit a metric that has nothing to learn, once for each width, type and SIMD level.

    That takes longer than a small search, and tracing a formula takes much longer.
    """
    no_rows = np.empty((0, dim), dtype)
    schema = Schema.of(Table.of(no_rows, "X", text=False), choice.accepts)
    return schema, FittedMetric(choice, schema, no_rows)
