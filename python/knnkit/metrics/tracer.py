"""Runs a formula on stand-ins for rows, to learn its steps."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .tables import with_tables
from .tape import Step, Tape, Untraceable
from .traced import Traced


def trace(label: str, function: functools.partial[Any], dim: int | None) -> list[Step]:
    """Run `function` on two rows of `dim` columns or, without `dim`, on four counts."""
    tape = Tape(label, dim or 0)
    try:
        return _record(tape, function)
    except Untraceable:
        if not tape.indexed:
            raise
    return _record(Tape(label, dim or 0), with_tables(function))


def _record(tape: Tape, function: Callable[..., Any]) -> list[Step]:
    if tape.dim:
        columns = np.arange(tape.dim, dtype=np.float64)
        inputs = [Traced(tape, tape.record(op, values=columns), columns) for op in ("query", "row")]
    else:
        tape.steps, tape.widths = [Step("count", (), np.empty(0))] * 4, [1] * 4
        inputs = [Traced(tape, step, 1.0) for step in range(4)]
    try:
        result = function(*inputs)
        if not isinstance(result, Traced | np.ndarray | np.generic | int | float):
            tape.refuse(f"it returns {type(result).__name__}, not a distance")
        result = inputs[0].lift(result)
    except Exception:
        if tape.refusal:  # NumPy may have wrapped it in an error of its own
            raise tape.refusal from None
        raise
    if result.size != 1:
        tape.refuse(f"it returns {result.size} values, not one distance", "end with a sum")
    if not tape.dim and max(tape.widths) > 1:
        tape.refuse("it makes an array of the counts", "combine them two at a time")
    for condition in dict.fromkeys(tape.conditions):
        result = result.apply("where", Traced(tape, condition, True), result, np.nan)
    return tape.finish(result.step, keep=() if tape.dim else range(4))
