"""Masks, views, groups, exclusions, distinct keys, radii and pairs.

A peer that lacks a filter gets what its users write: an index for each group, a new index of the
allowed rows, or a search for more neighbours, of which some are dropped.
"""

import itertools
from functools import partial

import data
import numpy as np
from harness import Row

from .peers import TABLES, K, against, nearest


def under_masks(contender, share, queries):
    """Give each call the next of eight masks. One query at a time gets each in turn."""

    def prepare(X, Q):
        masks = np.random.default_rng(0).random((8, len(X))) < share
        search = contender(X)
        if queries == 1:
            return lambda: np.vstack([search(Q[at : at + 1], m) for at, m in enumerate(masks)])
        turns = itertools.cycle(masks)
        return lambda: search(Q, next(turns))

    return prepare


def knnkit_masked(X):
    import knnkit

    index = knnkit.Index(X)
    index.prepare()
    return lambda Q, mask: index.search(Q, K, allow=mask).distances


def pykdtree_masked(X):
    search = nearest("pykdtree", X)
    return lambda Q, mask: search(Q, K, mask=~mask)[0]


def faiss_masked(X):
    import faiss

    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)

    def search(Q, mask):
        allowed = faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))
        return index.search(Q, K, params=faiss.SearchParameters(sel=allowed))[0] ** 0.5

    return search


def rebuilt(library, X):
    return lambda Q, mask: nearest(library, X.compress(mask, axis=0))(Q, K)[0]


def masks():
    for (name, (rows, libraries)), share, queries in itertools.product(
        TABLES.items(), (0.001, 0.03, 0.3, 0.95), (1, None)
    ):
        if name == "1,000 x 4" and share != 0.3:
            continue
        library = libraries[0]
        contenders = {
            "knnkit": knnkit_masked,
            library: {"pykdtree": pykdtree_masked, "faiss": faiss_masked}[library],
            f"{library} on a copy": partial(rebuilt, library),
        }
        yield Row(
            f"sweep/a new mask of {share:.1%}, {'one query' if queries else 'batch'}, {name}",
            rows,
            {who: under_masks(x, share, queries) for who, x in contenders.items()},
        )


def knnkit_view(X, Q):
    import knnkit

    index = knnkit.Index(X)
    index.prepare()
    mask = X[:, 0] > 0.5
    return lambda: index.view(mask).search(Q, K).distances


def peer_view(library, X, Q):
    return partial(rebuilt(library, X), Q, X[:, 0] > 0.5)


def knnkit_groups(X, Q, count):
    import knnkit

    index, wanted = knnkit.Index(X, groups=np.arange(len(X)) % count), np.arange(len(Q)) % count
    index.prepare()
    return lambda: index.search(Q, K, group=wanted).distances


def peer_groups(library, X, Q, count):
    searches = [nearest(library, X[group::count].copy()) for group in range(min(count, len(Q)))]

    def search():
        distances = np.empty((len(Q), K))
        for group, own in enumerate(searches):
            distances[group::count] = own(Q[group::count].copy(), K)[0]
        return distances

    return search


def knnkit_excluding(X, Q, count):
    import knnkit

    index = knnkit.Index(X)
    seen = index.search(Q, 2 * count).indices[:, ::2].copy()
    return lambda: index.search(Q, K, exclude=seen).distances


def first_kept(distances, kept):
    return distances[kept & (kept.cumsum(axis=1) <= K)].reshape(-1, K)


def peer_excluding(library, X, Q, count):
    search = nearest(library, X)
    seen = search(Q, 2 * count)[1][:, ::2]

    def excluding():
        distances, rows = search(Q, K + count)
        return first_kept(distances, (rows[:, :, None] != seen[:, None]).all(axis=2))

    return excluding


def documents(X, Q):
    """Five rows to a key."""
    return np.arange(len(X)) // 5, Q


def one_large_key(X, Q):
    """The 900 rows nearest to one point share a key, and the queries are near that point."""
    distances = np.linalg.norm(X - Q[0], axis=1)
    keys = np.where(distances < np.sort(distances)[900], -1, np.arange(len(X)))
    return keys, Q[0] + np.float32(0.01) * Q[:100]


def knnkit_distinct(X, Q, keyed):
    import knnkit

    keys, Q = keyed(X, Q)
    index = knnkit.Index(X, keys=keys)
    return lambda: index.search(Q, K, distinct=True).distances


def peer_distinct(library, X, Q, keyed):
    """It knows how many neighbours are enough."""
    (keys, Q), search = keyed(X, Q), nearest(library, X)

    def firsts(k):
        distances, rows = search(Q, k)
        order = keys[rows].argsort(axis=1, kind="stable")
        ordered, is_first = np.take_along_axis(keys[rows], order, 1), np.empty(rows.shape, bool)
        np.put_along_axis(is_first, order, np.diff(ordered, prepend=-2) != 0, 1)
        return distances, is_first

    k = int((firsts(1000)[1].cumsum(axis=1) < K).sum(axis=1).max()) + 1
    return lambda: first_kept(*firsts(k))


def restricted():
    for name, (rows, libraries) in TABLES.items():

        def row(what, ours, theirs, name=name, rows=rows, libraries=libraries, **options):
            contenders = against(libraries, partial(ours, **options), partial(theirs, **options))
            return Row(f"sweep/{what}, {name}", rows, contenders)

        yield row("a new view of one side", knnkit_view, peer_view)
        for count in (4, 50):
            yield row(
                f"a group for each query, of {count}", knnkit_groups, peer_groups, count=count
            )
        for count in (3, 40):
            yield row(f"{count} near rows excluded", knnkit_excluding, peer_excluding, count=count)
        yield row("distinct, 5 rows to a key", knnkit_distinct, peer_distinct, keyed=documents)
        yield row("distinct, one large key", knnkit_distinct, peer_distinct, keyed=one_large_key)


def radius_for(X, Q, count):
    """The radius that takes in about so many rows."""
    return float(np.quantile(np.linalg.norm(X[:2000] - Q[:20, None], axis=2), count / len(X)))


def faiss_within(X, radius):
    import faiss

    flat = faiss.IndexFlatL2(X.shape[1])
    flat.add(X)
    return lambda Q: np.diff(flat.range_search(Q, radius**2)[0])


def within(library, X, Q, count):
    radius = radius_for(X, Q, count)
    if library == "knnkit":
        import knnkit

        index = knnkit.Index(X)
        return lambda: index.search_radius(Q, radius).counts
    if library == "faiss":
        return partial(faiss_within(X, radius), Q)
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(radius=radius, n_jobs=-1).fit(X)
    return lambda: np.fromiter(map(len, model.radius_neighbors(Q)[0]), int)


def pairs(library, X, Q, count):
    """The number of partners of each row, with the build."""
    radius = radius_for(X, Q, count)
    if library == "faiss":
        return lambda: faiss_within(X, radius)(X) - 1
    if library == "knnkit":
        import knnkit

        return lambda: np.bincount(knnkit.Index(X).pair_ids(radius).ravel(), minlength=len(X))
    from scipy.spatial import cKDTree

    def found():
        return cKDTree(X).query_pairs(radius, output_type="ndarray")

    return lambda: np.bincount(found().ravel(), minlength=len(X))


def radii():
    for count, dim, queries, found in (
        (1000, 20, 2000, 50),
        (50_000, 10, 500, 50),
        (50_000, 150, 500, 50),
        (1000, 3, 500, 500),
        (50_000, 3, 100, 10_000),
        (20_000, 100, 100, 5000),
    ):
        yield Row(
            f"sweep/a radius that finds {found:,}, {count:,} x {dim}",
            partial(data.gaussian, count, dim, queries),
            {name: partial(within, name, count=found) for name in ("knnkit", "faiss", "sklearn")},
        )
    for count, dim, found, peer in (
        (200, 2, 5, "scipy"),
        (20_000, 2, 200, "scipy"),
        (10_000, 7, 5, "scipy"),
        (8000, 128, 5, "faiss"),
    ):
        yield Row(
            f"sweep/pairs, {found} to a row, {count:,} x {dim}",
            partial(data.gaussian, count, dim, 20),
            {name: partial(pairs, name, count=found) for name in ("knnkit", peer)},
        )


ROWS = [row for group in (masks, restricted, radii) for row in group()]
