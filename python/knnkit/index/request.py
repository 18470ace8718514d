"""What a search asks for, checked, in the form that the core takes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .results import Floats, Ints, RaggedNeighbors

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

    def excluding(self, own: Ints) -> "Request":
        """Also leave out one id for each query."""
        if self.exclude is None:
            return self._replace(exclude=(np.arange(len(own) + 1), own))
        owners = np.concatenate([_owners(self.exclude[0]), np.arange(len(own))])
        return self._replace(
            exclude=_lists(owners, np.concatenate([self.exclude[1], own]), len(own))
        )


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
            f"allow has shape {mask.shape}; it needs an entry for each of the {issued} ids ever issued"
        )
    return np.ascontiguousarray(mask).view(np.uint8)


def ids_of(ids: Any, what: str, issued: int) -> Ints:
    """Return ids that have been issued, in the shape given."""
    array = np.asarray(list(ids) if isinstance(ids, set | frozenset) else ids)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{what} must hold integer ids, not {array.dtype}")
    if (unknown := (array < 0) | (array >= issued)).any():
        raise ValueError(f"{what} holds the unknown id {array[unknown][0]}; ids are below {issued}")
    return array.astype(np.int64)


def lists_of(exclude: Any, queries: int, issued: int) -> IdLists:
    """Return the ids that each query leaves out."""
    if isinstance(exclude, RaggedNeighbors):
        sizes, ids = exclude.counts, exclude.indices
    elif isinstance(exclude, np.ndarray) and exclude.ndim in (1, 2) and exclude.dtype != object:
        sizes, ids = np.full(len(exclude), exclude[:1].size), exclude.ravel()
    elif hasattr(exclude, "__len__"):
        lists = [list(own) if hasattr(own, "__iter__") else [own] for own in exclude]
        sizes, ids = (
            np.array([len(own) for own in lists], int),
            np.array([x for own in lists for x in own]),
        )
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
    order = np.lexsort((ids, owners))
    owners, ids = owners[order], ids[order]
    fresh = (np.diff(owners, prepend=-1) != 0) | (np.diff(ids, prepend=-1) != 0)
    return owners[fresh].searchsorted(np.arange(queries + 1)), ids[fresh]
