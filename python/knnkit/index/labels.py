"""Keys and groups, from the containers that users hold them in. The core checks each value."""

import uuid
from collections.abc import Hashable, Iterable, Iterator, Set
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from .._arrays import Array, Ints

Label: TypeAlias = str | int | float | uuid.UUID
LabelsLike: TypeAlias = Label | Iterable[Label] | ArrayLike
# What the core takes.
Labels: TypeAlias = Ints | list[Hashable]


def is_lone(value: object) -> bool:
    """Tell one label from a container of them."""
    is_container = isinstance(value, Iterable) or hasattr(value, "__array__")
    return isinstance(value, str | bytes | np.generic) or not is_container


def listed(values: Any, what: str) -> Labels:
    """Return one label, or a container of them, as the core takes them."""
    if is_lone(values):
        return [values]
    if not hasattr(values, "__array__"):
        return list(values)
    array = np.atleast_1d(np.asanyarray(values))
    if array.ndim > 1:
        raise ValueError(f"{what}s have shape {array.shape}; they must be a flat list")
    if array.dtype.kind in "mM":
        raise TypeError(f"{what}s have type {array.dtype}; they must be strings, numbers or UUIDs")
    if np.can_cast(array.dtype, np.int64) and type(array) is np.ndarray:
        return np.require(array, np.int64, ["C", "A"])
    # Only Arrow itself, and pandas over it, know that its UUIDs are more than bytes.
    own = getattr(values, "to_pylist", None) or getattr(values, "to_list", array.tolist)
    items: list[Hashable] = own()
    return items


def one_for_each(values: object, count: int, what: str, owners: str = "rows") -> Labels:
    """Return a label for each of `count` rows or queries."""
    if isinstance(values, Set) and not hasattr(values, "mapping"):  # a dict's keys are in order
        raise TypeError(f"the {what}s are a set; give one for each of the {owners}, in order")
    labels = listed(values, what)
    if len(labels) != count:
        raise ValueError(
            f"there are {len(labels)} {what}s; give one {what} for each of {count} {owners}"
        )
    return labels


class Catalog(Protocol):
    """The ids and keys of one state of an index."""

    @property
    def issued(self) -> int:
        """The number of ids ever issued."""

    def keys(self, ids: Ints) -> Array | None:
        """Return the keys of some ids, if there are keys."""


class KeysById(NDArrayOperatorsMixin):
    """A read-only array with the key of each id ever issued, which stores only the live ones.

    Indexing it with ids or a slice takes time for those alone. Other uses make the whole array.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def __len__(self) -> int:
        return self._catalog.issued

    @property
    def shape(self) -> tuple[int]:
        """The number of ids ever issued."""
        return (len(self),)

    def _of(self, ids: Array) -> Array:
        keys = self._catalog.keys(np.require(ids, np.int64, ["C", "A"]))
        assert keys is not None
        return keys

    def __getitem__(self, where: Any) -> Any:
        count = len(self)
        if isinstance(where, slice):
            return self._of(np.arange(*where.indices(count)))
        ids = None if isinstance(where, tuple) else np.asarray(where)
        if ids is None or ids.dtype.kind not in "iu" or ((ids < -count) | (ids >= count)).any():
            return np.asarray(self)[where]
        return self._of(np.asarray(ids.astype(np.int64) % count))[()]

    def __setitem__(self, where: object, keys: object) -> None:
        raise ValueError("an index's keys are read-only")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self._of(np.arange(len(self))), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(x) if isinstance(x, KeysById) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __iter__(self) -> Iterator[Label]:
        return iter(np.asarray(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)

    def __repr__(self) -> str:
        return repr(np.asarray(self))
