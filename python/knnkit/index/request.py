"""What a search asks for, checked, in the form that the core takes."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Final, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Floats, Ints
from .._input import is_sparse
from .._messages import unknown
from .labels import Labels
from .results import Neighbors, RaggedNeighbors

if TYPE_CHECKING:
    from scipy.sparse import sparray

# Offsets as in a CSR matrix, and each query's ids, in any order.
IdLists: TypeAlias = tuple[Ints, Ints]
Mask: TypeAlias = NDArray[np.uint8]
ExcludeLike: TypeAlias = (
    "ArrayLike | Iterable[Iterable[int]] | Mapping[int, Iterable[int]] | RaggedNeighbors | sparray"
)

# The forms of an answer: distances and ids; offsets, distances and ids; counts.
TABLE: Final = 0
LISTS: Final = 1
COUNTS: Final = 2

_KERNELS = ("gaussian", "exponential", "tophat", "epanechnikov", "linear", "cosine")


@dataclasses.dataclass(slots=True)
class Filters:
    """Which rows each query may have."""

    allow: Mask | None = None
    exclude: IdLists | None = None
    group: Hashable = None  # for all queries
    groups: Labels | None = None  # for each
    distinct: bool = False
    pairs: bool = False  # the queries are the stored rows, and each takes only higher ids


@dataclasses.dataclass(slots=True)
class Request:
    """Which neighbours each query wants. The core reads its fields by name."""

    form: int
    k: int | None = None
    ties: bool = False
    radii: Floats | None = None
    filters: Filters | None = None
    recall: float | None = None  # by default the index's

    def part(self, start: int, stop: int) -> "Request":
        """Return the request of some consecutive queries."""
        radii, filters = self.radii, self.filters and dataclasses.replace(self.filters)
        if radii is not None and len(radii) > 1:
            radii = radii[start:stop]
        if filters and filters.groups is not None:
            filters.groups = filters.groups[start:stop]
        if filters and filters.exclude:
            offsets = filters.exclude[0][start : stop + 1]
            filters.exclude = offsets - offsets[0], filters.exclude[1][offsets[0] : offsets[-1]]
        return dataclasses.replace(self, radii=radii, filters=filters)

    def excluding(self, ids: Ints) -> "Request":
        """Return the request that also leaves out one id for each query."""
        filters, steps = self.filters or Filters(), np.arange(len(ids) + 1)
        offsets, others = filters.exclude or (np.zeros_like(steps), ids[:0])
        exclude = offsets + steps, np.insert(others, offsets[1:], ids)
        return dataclasses.replace(self, filters=dataclasses.replace(filters, exclude=exclude))


def radii_of(radius: object, queries: int, allow_negative: bool) -> Floats:
    """Return one radius, or one for each query."""
    least = -np.inf if allow_negative else 0
    if isinstance(radius, float) and radius >= least:
        return np.array([radius])
    given = np.asarray(radius)
    if given.dtype.kind not in "fiu":
        raise TypeError(f"radius must be a number, or one for each query, not {radius!r}")
    if given.shape not in ((), (1,), (queries,)):
        raise ValueError(
            f"radius has shape {given.shape}; give one, or one for each of {queries} queries"
        )
    radii = np.array(given, np.float64, ndmin=1)
    valid = radii >= least
    if not valid.all():
        whose = f" of query {valid.argmin()}" if given.ndim else ""
        bad = radii[valid.argmin()]
        raise ValueError(
            f"the radius{whose} is {'NaN' if bad != bad else bad}; it must be 0 or more"
        )
    return radii


def check_kernel(kernel: object, bandwidth: object) -> None:
    """Refuse what is not a kernel's name, or not a bandwidth."""
    if not isinstance(kernel, str) or kernel not in _KERNELS:
        raise ValueError(unknown("kernel", kernel, _KERNELS))
    if not isinstance(bandwidth, int | float | np.number) or not 0 < float(bandwidth) < np.inf:
        raise ValueError(f"the bandwidth must be a number above 0, not {bandwidth!r}")


def weights_of(weights: ArrayLike, issued: int) -> Floats:
    """Return a weight for each id."""
    array = np.require(weights, np.float64, ["C", "A"])
    if array.shape != (issued,):
        raise ValueError(
            f"weights has shape {array.shape}; it needs an entry for each of the {issued} ids ever "
            "issued"
        )
    if not (valid := (array >= 0) & (array < np.inf)).all():
        raise ValueError(
            f"the weight of id {valid.argmin()} is {array[valid.argmin()]}; it must be a finite "
            "number, 0 or more"
        )
    return array


def mask_of(allow: object, what: str, issued: int) -> Mask:
    """Return a mask over ids."""
    mask = np.asarray(allow)
    if mask.dtype != np.bool_:
        raise TypeError(f"{what} must be a boolean mask over the ids, not an array of {mask.dtype}")
    if mask.shape != (issued,):
        raise ValueError(
            f"{what} has shape {mask.shape}; it needs an entry for each of the {issued} ids ever "
            "issued. While others add rows, make and use the mask on one index.view()"
        )
    return np.ascontiguousarray(mask).view(np.uint8)


def as_array(values: object) -> NDArray[Any]:
    """Return an array of any container's items, also a set's or an iterator's."""
    needs_listing = isinstance(values, Iterable) and not hasattr(values, "__array__")
    return np.asarray(list(values) if needs_listing else values)  # type: ignore[call-overload]


def ids_of(ids: object, what: str, issued: int) -> Ints:
    """Return ids that have been issued, in the shape given."""
    array = as_array(ids)
    if array.size and array.dtype.kind not in "iu":
        hint = "; keys are not ids, and only remove(keys=...) takes them"
        raise TypeError(
            f"{what} must hold integer ids, not {array.dtype}"
            + (hint if array.dtype.kind in "UO" else "")
        )
    if array.size and not 0 <= array.min() <= array.max() < issued:
        unknown_id = array[(array < 0) | (array >= issued)][0]
        raise ValueError(f"{what} holds the unknown id {unknown_id}; ids are below {issued}")
    return np.require(array, np.int64, ["C", "A"])


def lists_of(exclude: Any, queries: int, issued: int) -> IdLists:
    """Return the ids that each query leaves out. A lone query may have them as one flat list."""
    if isinstance(exclude, Neighbors):
        exclude = exclude.indices
    if is_sparse(exclude):
        offsets, ids = _stored_entries(exclude)
    elif isinstance(exclude, RaggedNeighbors):
        offsets, ids = exclude.offsets, exclude.indices
    elif hasattr(exclude, "__array__") and (table := np.asarray(exclude)).dtype != object:
        if table.ndim not in (1, 2):
            raise ValueError(f"exclude has shape {table.shape}; it needs a row for each query")
        zeros = table.size - np.count_nonzero(table)
        if table.shape[-1] == issued and zeros > max(table.size / 2, queries):
            raise ValueError(
                "exclude has a column for each id and is mostly 0, but a dense array must list "
                "ids; to leave out its non-zero entries, pass scipy.sparse.csr_array(exclude)"
            )
        lists = 1 if table.ndim == 1 and queries == 1 else len(table)
        offsets, ids = np.arange(lists + 1) * (table.size // max(lists, 1)), table.ravel()
    else:
        each = [list(x) if isinstance(x, Iterable) else [x] for x in _each(exclude, queries)]
        offsets, ids = np.cumsum([0, *map(len, each)]), np.array([*itertools.chain(*each)])
    if len(offsets) - 1 != queries:
        raise ValueError(
            f"exclude has {len(offsets) - 1} lists of ids; it needs one for each of {queries} "
            "queries"
        )
    return np.require(offsets, np.int64, ["C", "A"]), ids_of(ids, "exclude", issued)


def _stored_entries(matrix: Any) -> IdLists:
    """Return each row's columns. A stored 0 counts, as a rating or a distance; False does not."""
    rows = (matrix if matrix.ndim == 2 else matrix.reshape(1, -1)).tocsr()
    if rows.dtype == np.bool_ and not rows.data.all():
        rows = rows.copy()
        rows.eliminate_zeros()
    return rows.indptr, rows.indices[: rows.indptr[-1]]


def _each(exclude: Any, queries: int) -> list[Any]:
    """Return each query's ids, or id."""
    if isinstance(exclude, Mapping):
        for query in exclude:
            if not isinstance(query, int | np.integer) or not 0 <= query < queries:
                raise ValueError(
                    f"exclude has the key {query!r}; a mapping's keys must be the numbers of "
                    f"queries, below {queries}"
                )
        return [exclude.get(query, ()) for query in range(queries)]
    if not isinstance(exclude, Iterable):
        raise TypeError(f"exclude must hold a list of ids for each query, not {exclude!r}")
    given = list(np.asarray(exclude) if hasattr(exclude, "__array__") else exclude)
    if queries == 1 and not any(isinstance(item, Iterable) for item in given):
        return [given]
    if isinstance(exclude, set | frozenset):
        raise TypeError("exclude is a set; it must hold a list of ids for each query, in order")
    return given
