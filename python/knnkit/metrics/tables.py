"""Lookups in a formula's constant tables.

NumPy gives a stand-in no say when it is the index of a real array. So for a formula that indexes by
the data, its arrays are replaced by views that record the lookup.
"""

import contextlib
import functools
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from .traced import Traced


class _Table(np.ndarray[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        indices = key if isinstance(key, tuple) else (key,)
        traced = next((index for index in indices if isinstance(index, Traced)), None)
        if traced is None:
            return super().__getitem__(key)
        return _look_up(np.asarray(self), indices, traced)

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
        if isinstance(indices, Traced) and axis in (None, 0) and out is None and mode == "raise":
            return (self.ravel() if axis is None else self)[indices]
        return super().take(indices, axis, out, mode)


def _look_up(table: np.ndarray[Any, Any], indices: tuple[Any, ...], traced: Traced) -> Traced:
    """Record ``table[indices]``. An index out of range makes the distance NaN."""
    tape = traced.tape
    if any(index is None or index is ... or isinstance(index, slice) for index in indices):
        tape.refuse("it slices a table as it looks values up", "index the first axes by integers")
    lifted: list[Any] = [traced.lift(index) for index in indices]
    if any(index.dtype.kind not in "iu" for index in lifted):
        tape.refuse("it indexes a table by other than integers", "convert with astype(int)")
    like = table[tuple(np.zeros(index.shape, np.intp) for index in lifted)]
    place: Any = 0
    for index, length in zip(lifted, table.shape, strict=False):
        tape.conditions.append(((index >= -length) & (index < length)).all().step)
        number = index.astype(np.float64)
        place = place * length + np.where(number < 0, number + length, number)
    if rest := table.shape[len(lifted) :]:
        offsets = np.arange(np.prod(rest)).reshape(rest)
        place = place[(..., *[None] * len(rest))] * offsets.size + offsets
    found = Traced(tape, 0, like)
    found.step = tape.record("lookup", place.step, values=table.astype(np.float64).ravel())
    return found


class _Copier:
    """Copies functions, with tables for the arrays that they and their helpers can see."""

    def __init__(self) -> None:
        self._functions: dict[types.FunctionType, types.FunctionType] = {}
        self._modules: dict[int, dict[str, Any]] = {}

    def copy(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            return self._functions.get(value) or self._function(value)
        return value.view(_Table) if type(value) is np.ndarray else value

    def each(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.copy(value) for name, value in values.items()}

    def _function(self, old: types.FunctionType) -> types.FunctionType:
        is_new_module = id(old.__globals__) not in self._modules
        names = self._modules.setdefault(id(old.__globals__), dict(old.__globals__))
        cells = tuple(types.CellType() for _ in old.__closure__ or ())
        # It is made first and filled in afterwards, since functions may refer to each other.
        new = self._functions[old] = types.FunctionType(old.__code__, names, closure=cells)
        new.__defaults__ = tuple(map(self.copy, old.__defaults__ or ()))
        new.__kwdefaults__ = self.each(old.__kwdefaults__ or {})
        for cell, source in zip(cells, old.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                cell.cell_contents = self.copy(source.cell_contents)
        for name, value in old.__globals__.items() if is_new_module else ():
            if not isinstance(value, types.FunctionType) or value.__globals__ is old.__globals__:
                names[name] = self.copy(value)
        return new


def with_tables(bound: functools.partial[Any]) -> functools.partial[Any]:
    """Return a copy of a formula in which parameters, defaults and outer variables are tables."""
    copier = _Copier()
    return functools.partial(copier.copy(bound.func), *bound.args, **copier.each(bound.keywords))
