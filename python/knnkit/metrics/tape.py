"""The steps of a formula, as they are recorded."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._knnkit import MAX_FORMULA_STEPS

_NO_VALUES: NDArray[np.float64] = np.empty(0)
# Each fold, and the operation that it repeats.
FOLDS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
# Operations whose result in one column depends on other columns of their argument.
_ACROSS_COLUMNS = ("cumsum", "take")


class Untraceable(TypeError):
    """A formula does something that the interpreter cannot."""


class Step(NamedTuple):
    """An operation on earlier steps. `values` are a constant's or a table's, or column numbers."""

    op: str
    args: tuple[int, ...]
    values: NDArray[np.float64]


class Tape:
    """Steps in order, each recorded once."""

    def __init__(self, label: str, dim: int) -> None:
        self.label, self.dim = label, dim
        self.steps: list[Step] = []
        self.widths: list[int] = []
        self.refusal: Untraceable | None = None  # kept, in case the formula catches it
        self.indexed = False  # whether NumPy has tried to use the data as an index
        self.conditions: list[int] = []  # steps that must be true, or the result is NaN
        self._numbers: dict[tuple[str, tuple[int, ...], bytes], int] = {}

    def refuse(self, reason: str, instead: str = "") -> NoReturn:
        """Give up, saying why and what to do."""
        route = "write it with Metric.from_compiled (numba) or Metric.from_batch"
        advice = f"{instead}, or {route}" if instead else route
        self.refusal = Untraceable(f"{self.label} cannot be traced: {reason}; {advice}")
        raise self.refusal

    def record(self, op: str, *args: int, values: NDArray[np.float64] = _NO_VALUES) -> int:
        """Return the number of this step."""
        key = (op, args, values.tobytes())
        if key not in self._numbers:
            if len(self.steps) >= MAX_FORMULA_STEPS:
                self.refuse(f"it has more than {MAX_FORMULA_STEPS} steps", "work on whole rows")
            self._numbers[key] = len(self.steps)
            self.steps.append(Step(op, args, values))
            by_values = not args or op == "take"
            width = len(values) if by_values else max(self.widths[arg] for arg in args)
            self.widths.append(1 if op in FOLDS else width)
        return self._numbers[key]

    def select(self, step: int, columns: NDArray[np.intp]) -> int:
        """Return the step for some columns of a vector, by redoing it on those of its inputs."""
        selected: dict[int, int] = {}
        for number in self._ancestors(step, vectors_only=True):
            op, args, values = self.steps[number]
            if op == "cumsum":
                op, args, values = "take", (number,), columns.astype(np.float64)
            elif op == "take" or not args:
                values = values[columns]
            else:
                args = tuple(selected.get(arg, arg) for arg in args)
            branch = self._known_branch(*args) if op == "where" else None
            selected[number] = self.record(op, *args, values=values) if branch is None else branch
        return selected.get(step, step)

    def _known_branch(self, condition: int, if_true: int, if_false: int) -> int | None:
        """Return the one branch that a choice takes, as in a part of what was concatenated."""
        op, _, truth = self.steps[condition]
        if op != "constant" or truth.any() != truth.all():
            return None
        return if_true if truth.all() else if_false

    def finish(self, result: int, keep: Sequence[int] = ()) -> list[Step]:
        """Return the steps to `keep` and those that the result needs, with the result last."""
        if self.refusal:
            raise self.refusal
        # The result must be the last step. If it is a bare count, a step that changes nothing
        # copies it.
        if result in keep:
            result = self.record("absolute", result)
        numbers = sorted({*keep, *self._ancestors(result, vectors_only=False)})
        place = {number: at for at, number in enumerate(numbers)}
        steps = (self.steps[number] for number in numbers)
        return [Step(op, tuple(place[arg] for arg in args), values) for op, args, values in steps]

    def _ancestors(self, step: int, *, vectors_only: bool) -> list[int]:
        found, pending = set(), [step]
        while pending:
            number = pending.pop()
            if number not in found and not (vectors_only and self.widths[number] == 1):
                found.add(number)
                op, args, _ = self.steps[number]
                pending.extend(() if vectors_only and op in _ACROSS_COLUMNS else args)
        return sorted(found)
