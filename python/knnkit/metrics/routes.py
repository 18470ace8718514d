"""The ways from a plugin's function to a routine that the core can run.

Each ``Metric.from_`` method has one `Route`. Pickles refer to these classes by name.
"""

import abc
import contextlib
import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays import Floats
from .._cached import cached_property
from .._description import Keywords
from .._input import Matrix, PackedBits, Rows, Schema, Sequences
from .._knnkit import Routine, pairwise
from .._messages import blame
from . import pointers, tracer
from .parameters import for_plugin
from .tape import Untraceable

# A traced formula is verified on random rows. Sparse and packed ones fill about this many columns.
_TRIAL_COLUMNS = 1024

Takes = Literal["never", "if needed", "always"]


class Context(NamedTuple):
    """What a route needs to know to build its routine."""

    name: str
    label: str
    tolerance: float
    schema: Schema
    params: Mapping[str, Any]
    # The core refers to a Python function weakly, since the garbage collector cannot see into it.
    # Whoever uses the routine keeps this list.
    callbacks: list[Callable[..., Any]]

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self.schema.dim

    @property
    def narrow(self) -> bool:
        """Whether the rows were given as float32."""
        return self.schema.dtype == "float32"


@dataclasses.dataclass(frozen=True)
class Route:
    """A plugin's function, and the parameters that it takes."""

    function: Any
    # How many of the function's first arguments are data, and not parameters.
    data_arguments = 2

    @cached_property
    def keywords(self) -> Keywords:
        """The function's parameters."""
        return Keywords.of(self.function, self.data_arguments)

    @property
    def takes_sequences(self) -> Takes:
        """When the rows that it gets are sequences."""
        return "never"

    def with_params(self, params: Mapping[str, Any]) -> functools.partial[Any]:
        """Return the function with its parameters in place."""
        return functools.partial(self.function, **for_plugin(self.keywords.pick(params)))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


class Direct(Route, abc.ABC):
    """A route that leads straight to a routine."""

    @abc.abstractmethod
    def routine(self, context: Context) -> Routine:
        """Build the routine."""


@dataclasses.dataclass(frozen=True)
class Kernel(Direct):
    """One of the core's own routines. The function maps parameters to its options."""

    kernel: str
    data_arguments = 0

    @property
    def takes_sequences(self) -> Takes:
        return "always" if self.kernel in ("levenshtein", "dtw") else "never"

    def routine(self, context: Context) -> Routine:
        with blame(context.label):
            options = dict(self.with_params(context.params)())
            if self.kernel == "levenshtein":
                if context.dim > 1:
                    raise ValueError(f"it compares one channel, and the rows have {context.dim}")
                return Routine.levenshtein(context.name, **options)
            if self.kernel == "dtw":
                if context.schema.from_strings:
                    raise TypeError("it compares series of numbers; use 'levenshtein' for strings")
                return Routine.dtw(context.name, **options)
            if (period := options.get("boxsize")) is not None and not np.ndim(period):
                options["boxsize"] = np.full(context.dim, period)
            for name in ("scale", "weights", "boxsize"):
                if options.get(name) is not None:
                    options[name] = per_column(options[name], name, context.dim)
            if self.kernel == "gower":
                return Routine.gower(context.name, **options)
            return Routine.native(context.name, self.kernel, context.dim, **options)


def per_column(values: object, name: str, dim: int) -> Floats:
    """Return a parameter that must hold a finite, non-negative number for each column."""
    array = np.array(values, np.float64, order="C")
    if array.shape != (dim,):
        raise ValueError(f"{name} needs one value for each of {dim} columns, not {array.shape}")
    if (bad := ~((array >= 0) & (array < np.inf))).any():
        raise ValueError(
            f"{name} is {array[bad][0]} for column {bad.argmax()}; it must be 0 or more"
        )
    return array


class Formula(Direct):
    """NumPy code on two rows, traced into a program."""

    def routine(self, context: Context) -> Routine:
        function = self.with_params(context.params)
        with blame(context.label), np.errstate(all="ignore"):
            steps = tracer.trace(context.label, function, context.dim)
        routine = Routine.formula(context.name, context.tolerance, steps, context.dim)
        rng = np.random.default_rng(0)
        rows = rng.uniform(0.1, 0.9, (4, context.dim))
        if is_sparse := context.schema.layout == "sparse":
            rows[:, rng.random(context.dim) * context.dim > _TRIAL_COLUMNS] = 0
        pairs = ((rows[0].copy(), row.copy()) for row in rows[1:])
        _verify(context.label, routine, function, _csr(rows) if is_sparse else rows, pairs)
        return routine


class NanEuclidean(Formula):
    """The formula of the Euclidean distance with missing values, which the core can prune by."""

    def routine(self, context: Context) -> Routine:
        params, routine = {**self.keywords.defaults, **context.params}, super().routine(context)
        with blame(context.label):
            return routine.as_nan_euclidean(bool(params["squared"]), params["missing_values"])


class Counts(Direct):
    """NumPy code on the four bit counts of two boolean rows."""

    data_arguments = 4

    def routine(self, context: Context) -> Routine:
        function = self.with_params(context.params)
        with blame(context.label), np.errstate(all="ignore"):
            steps = tracer.trace(context.label, function, None)
        routine = functools.partial(Routine.counts, context.name, context.tolerance, steps)
        dim = min(context.dim, _TRIAL_COLUMNS)
        bits = np.random.default_rng(0).random((4, dim)) < 0.5
        a, b = bits[0], bits[1:]
        counts = np.array([a & b, a & ~b, ~a & b, ~a & ~b], np.float64).sum(axis=2).T
        rows = PackedBits(np.packbits(bits, axis=1), dim)
        _verify(context.label, routine(dim), function, rows, counts)
        return routine(context.dim)


def _csr(*arguments: object) -> Matrix:
    from scipy.sparse import csr_matrix

    return csr_matrix(*arguments)


def _verify(
    label: str,
    routine: Routine,
    function: Callable[..., Any],
    rows: Rows,
    arguments: Iterable[Iterable[object]],
) -> None:
    """Catch a function that treats stand-ins unlike arrays, or that has a state of its own.

    `arguments` are what the function gets for the first of `rows` and each later one. Equal rows
    are not tried, since there a root can magnify a difference in rounding.
    """
    for row, pair in enumerate(arguments, 1):
        called = np.nan
        with blame(label), np.errstate(all="ignore"), contextlib.suppress(IndexError):
            called = np.asarray(function(*pair), np.float64).item()
        if np.isnan(called):  # these rows are outside its domain
            continue
        traced = pairwise(routine, rows[:1], rows[row : row + 1], 1).item()
        if not math.isclose(traced, called, rel_tol=1e-6, abs_tol=1e-6):
            raise Untraceable(
                f"{label} cannot be traced: it gives {called} when called, and {traced} "
                "when traced, so it depends on more than the rows' values; write it with "
                "Metric.from_compiled (numba) or Metric.from_batch"
            )


class Batch(Direct):
    """A Python function from two blocks of rows to their distances."""

    @property
    def takes_sequences(self) -> Takes:
        return "if needed"

    def routine(self, context: Context) -> Routine:
        function, label, schema = self.with_params(context.params), context.label, context.schema

        def score(queries: Any, rows: Any) -> Floats:
            if schema.layout == "sequences":
                queries, rows = (
                    schema.for_plugin(Sequences(x[0], x[1], schema.dim)) for x in (queries, rows)
                )
            elif isinstance(rows, tuple):
                queries, rows = _csr(*queries), _csr(*rows)
            shape = tuple(len(x) if isinstance(x, list) else x.shape[0] for x in (queries, rows))
            with blame(label):
                result = self.distances(function, queries, rows)
                if np.iscomplexobj(result):
                    raise TypeError("it returned complex numbers")
                distances = np.require(result, np.float64, ("C", "A", "E"))
            if distances.shape != shape:
                raise ValueError(f"{label} returned shape {distances.shape}; expected {shape}")
            return distances

        context.callbacks.append(score)
        return Routine.callback(context.name, context.tolerance, weakref.proxy(score))

    def distances(self, function: Callable[..., Any], queries: object, rows: object) -> Any:
        """Call the function on a block."""
        return function(queries, rows)


class Pairs(Batch):
    """A Python function of two rows, as scikit-learn takes."""

    def distances(self, function: Callable[..., Any], queries: Any, rows: Any) -> Any:
        # Iterating over a sparse matrix is slow, so it is done once.
        rows = list(rows)
        if isinstance(rows[0], str):
            distances = np.array([[function(query, row) for row in rows] for query in queries])
        else:  # each row is used many times, and the function may change its arguments
            distances = np.array([[function(q.copy(), r.copy()) for r in rows] for q in queries])
        if distances.dtype == object or distances[0, 0].size != 1:
            raise TypeError(f"it returned {distances[0, 0]!r}; a distance is one number")
        return distances.reshape(distances.shape[:2])


@dataclasses.dataclass(frozen=True)
class Block(Direct):
    """A native function over the block ABI, which gets its parameters as one array."""

    params: Mapping[str, Any]
    abi: int = 1

    @property
    def takes_sequences(self) -> Takes:
        return "always" if self.abi == 2 else "never"

    @cached_property
    def keywords(self) -> Keywords:
        required = Keywords.REQUIRED
        return Keywords({k: required if v is None else v for k, v in self.params.items()}, False)

    def routine(self, context: Context) -> Routine:
        with blame(context.label):
            values = [np.ravel(context.params.get(k, v)) for k, v in self.params.items()]
            flat = np.concatenate([np.empty(0), *values], dtype=np.float64)
        address = pointers.address_of(self.function, self.abi)
        return Routine.compiled(
            context.name, context.tolerance, address, self.abi, self.function, flat, context.narrow
        )


class Numba(Direct):
    """A function of two rows that numba compiles into a block function."""

    @property
    def takes_sequences(self) -> Takes:
        return "if needed"

    @cached_property
    def keywords(self) -> Keywords:
        named = Keywords.of(getattr(self.function, "py_func", self.function), 2).defaults
        return Keywords({name: value for name, value in named.items() if name != "cutoff"}, False)

    def routine(self, context: Context) -> Routine:
        params = {**self.keywords.defaults, **self.keywords.pick(context.params)}
        with blame(context.label):
            from .numba_block import NumbaBlock, RowForm

            schema = context.schema
            axes = 1 + schema.channel_axis if schema.layout == "sequences" else None
            # A function that was written for rows of one length would read beyond the shorter.
            form = RowForm(context.dim, axes, bool(axes) and schema.accepts.sequences != "always")
            block = NumbaBlock(context.label, self.function, params, form, context.narrow)
        return Routine.compiled(
            context.name,
            context.tolerance,
            block.address,
            block.abi,
            block,
            block.params,
            block.narrow,
        )


@dataclasses.dataclass(frozen=True)
class Transform(Route):
    """A function of rows, whose results another metric compares."""

    base: Any  # a Metric, or the name of one
    base_params: Mapping[str, Any]
    data_arguments = 1

    @property
    def takes_sequences(self) -> Takes:
        return "if needed"
