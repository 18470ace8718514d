"""What a search asks for, checked, in the form that the core takes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import Floats, Ints
from .._input import is_sparse
from .results import RaggedNeighbors

# Offsets, and for each query some ids: ascending, without repeats.
IdLists = tuple[Ints, Ints]
# Arrays for the core to fill: a table's distances and ids, or counts alone. None asks for lists.
Out = tuple[Floats | None, Ints] | None


class Request(NamedTuple):
    """Which neighbours each query wants, and which it may have."""

    k: int | None = None
    ties: bool = False
    radii: Floats | None = None
    allow: NDArray[np.uint8] | None = None
    exclude: IdLists | None = None
    removed: tuple[NDArray[np.uint32], int] | None = None

    def part(self, start: int, stop: int) -> "Request":
        """Return the request of some consecutive queries."""
        radii, exclude = self.radii, self.exclude
        if radii is not None and len(radii) > 1:
            radii = radii[start:stop]
        if exclude is not None:
            offsets = exclude[0][start : stop + 1]
            exclude = offsets - offsets[0], exclude[1][offsets[0] : offsets[-1]]
        return self._replace(radii=radii, exclude=exclude)

    def only(self, queries: NDArray[np.bool_]) -> "Request":
        """Return the request of the queries that are marked."""
        radii, exclude = self.radii, self.exclude
        if radii is not None and len(radii) > 1:
            radii = radii[queries]
        if exclude is not None:
            offsets, ids = kept(*exclude, queries[_owners(exclude[0])])
            exclude = offsets[np.append(queries, True)], ids
        return self._replace(radii=radii, exclude=exclude)

    def excluding(self, own: Ints) -> "Request":
        """Also leave out one id for each query."""
        if self.exclude is None:
            return self._replace(exclude=(np.arange(len(own) + 1), own))
        owners = np.concatenate([_owners(self.exclude[0]), np.arange(len(own))])
        ids = np.concatenate([self.exclude[1], own])
        return self._replace(exclude=_lists(owners, ids, len(own)))

    def within(self, ids: range) -> "Request":
        """Return the request for some consecutive ids alone, numbered from 0."""
        allow, exclude = self.allow, self.exclude
        if allow is not None:
            allow = allow[ids.start : ids.stop]
        if exclude is not None:
            here = (exclude[1] >= ids.start) & (exclude[1] < ids.stop)
            exclude = kept(exclude[0], exclude[1] - ids.start, here)
        return self._replace(allow=allow, exclude=exclude)


def part_of(out: Out, start: int, stop: int) -> Out:
    """Return the arrays that some consecutive queries fill."""
    return out and (None if out[0] is None else out[0][start:stop], out[1][start:stop])


def kept(offsets: Ints, ids: Ints, keep: NDArray[np.bool_]) -> IdLists:
    """Return lists with only the ids where `keep` is true."""
    return np.concatenate([[0], keep.cumsum()])[offsets], ids[keep]


def radii_of(radius: Any, queries: int, allow_negative: bool) -> Floats:
    """Return one radius, or one for each query."""
    given = np.asarray(radius)
    if given.dtype.kind not in "fiu":
        raise TypeError(f"radius must be a number, or one for each query, not {radius!r}")
    if given.shape not in ((), (1,), (queries,)):
        raise ValueError(
            f"radius has shape {given.shape}; give one, or one for each of {queries} queries"
        )
    radii = np.array(given, np.float64, ndmin=1)
    valid = radii >= (-np.inf if allow_negative else 0)
    if not valid.all():
        whose = f" of query {valid.argmin()}" if given.ndim else ""
        bad = radii[valid.argmin()]
        raise ValueError(
            f"the radius{whose} is {'NaN' if bad != bad else bad}; it must be 0 or more"
        )
    return radii


def mask_of(allow: Any, issued: int) -> NDArray[np.uint8]:
    """Return a mask over ids."""
    mask = np.asarray(allow)
    if mask.dtype != np.bool_:
        raise TypeError(f"allow must be a boolean mask over the ids, not an array of {mask.dtype}")
    if mask.shape != (issued,):
        raise ValueError(
            f"allow has shape {mask.shape}; it needs an entry for each of the {issued} ids ever "
            "issued"
        )
    return np.ascontiguousarray(mask).view(np.uint8)


def ids_of(ids: Any, what: str, issued: int) -> Ints:
    """Return ids that have been issued, in the shape given."""
    listed = isinstance(ids, Iterable) and not hasattr(ids, "__array__")
    array = np.asarray(list(ids) if listed else ids)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{what} must hold integer ids, not {array.dtype}")
    if (unknown := (array < 0) | (array >= issued)).any():
        raise ValueError(f"{what} holds the unknown id {array[unknown][0]}; ids are below {issued}")
    return array.astype(np.int64)


def lists_of(exclude: Any, queries: int, issued: int) -> IdLists:
    """Return the ids that each query leaves out. A lone query may have them as one flat list."""
    if hasattr(exclude, "__array__"):
        exclude = np.asarray(exclude)
        if exclude.shape[:1] == (queries,) and exclude.ndim == 2 and exclude.dtype.kind in "iu":
            table = ids_of(exclude, "exclude", issued)
            table.sort(axis=1)
            if table.size and (table[:, 1:] != table[:, :-1]).all():  # spares several copies
                return np.arange(0, table.size + 1, table.shape[1]), table.ravel()
    if isinstance(exclude, RaggedNeighbors):
        sizes, ids = exclude.counts, exclude.indices
    elif isinstance(exclude, np.ndarray) and exclude.ndim in (1, 2) and exclude.dtype != object:
        flat = exclude.ndim == 1
        sizes, ids = np.full(len(exclude), exclude[:1].size), exclude.ravel()
        sizes = np.array([len(ids)]) if flat and queries == 1 else sizes
    elif isinstance(exclude, Iterable) and not is_sparse(exclude):
        given = list(exclude)
        if queries == 1 and not any(isinstance(own, Iterable) for own in given):
            given = [given]
        elif isinstance(exclude, set | frozenset):
            raise TypeError("exclude is a set; it must hold a list of ids for each query, in order")
        lists = [list(own) if isinstance(own, Iterable) else [own] for own in given]
        sizes, ids = np.array(list(map(len, lists)), int), np.array([x for y in lists for x in y])
    else:
        raise TypeError(f"exclude must hold a list of ids for each query, not {exclude!r}")
    if len(sizes) != queries:
        raise ValueError(
            f"exclude has {len(sizes)} lists of ids; it needs one for each of {queries} queries"
        )
    return _lists(np.repeat(np.arange(queries), sizes), ids_of(ids, "exclude", issued), queries)


def _owners(offsets: Ints) -> Ints:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _lists(owners: Ints, ids: Ints, queries: int) -> IdLists:
    span = ids.max(initial=0) + 1
    pairs = np.sort(owners * span + ids)
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    return pairs.searchsorted(np.arange(queries + 1) * span), pairs % span
