"""Any sequence of updates, views, saves and filtered searches, against plain arrays."""

import dataclasses
import pickle
import uuid

import knnkit
import numpy as np
import oracle
import pytest
from checks import assert_every_search, assert_lists
from service.kinds import APPROXIMATE, CASES, KINDS, Kind, clustered, take

LABELS = {
    "int": lambda number: int(number) - 5,
    "str": lambda number: f"ü{number}",
    "uuid": lambda number: uuid.UUID(int=int(number)),
    "mixed": lambda number: int(number) if number % 2 else str(number),
}
QUERIES = 6


@dataclasses.dataclass
class Model:
    """What an index should hold. Each array has an entry for each id."""

    source: np.ndarray  # the row of the pool
    key: np.ndarray
    group: np.ndarray
    live: np.ndarray

    def added(self, source, key, group):
        new = source, key, group, np.ones(len(source), bool)
        return Model(*map(np.append, dataclasses.astuple(self), new))

    def only(self, keep):
        return dataclasses.replace(self, live=self.live & keep)


class Service:
    """An index and its views beside their models. Rows come from a fixed pool."""

    def __init__(self, kind, algorithm, size, path):
        self.kind, self.algorithm, self.path = kind, algorithm, path
        self.size, self.seen, self.views = size, set(), []
        self.pool = kind.draw(np.random.default_rng(0), size)
        # The first rows of the pool are the queries. A metric that learns does so from all of it.
        asked = take(self.pool, np.arange(min(size, 150)))
        self.matrix = knnkit.pairwise_distances(asked, self.pool, kind.metric)

    def labels(self, numbers):
        return [self.label(number) for number in numbers]

    def draw(self, rng, count):
        """Return keys, which about three rows share, and groups of very different sizes."""
        return rng.integers(0, self.size // 3, count), rng.geometric(0.5, count).clip(max=5)

    def build(self, rng, label):
        self.label, (key, group), self.views = label, self.draw(rng, self.size), []
        self.model = Model(np.arange(self.size), key, group, np.ones(self.size, bool))
        named = {"keys": self.labels(key), "groups": self.labels(group)}
        self.index = knnkit.Index(self.pool, self.kind.metric, None, self.algorithm, **named)

    def add(self, rng):
        share, replace, model = rng.choice([0, 0.02, 0.5]), rng.random() < 0.5, self.model
        source = rng.integers(0, self.size, int(share * self.size) + 1)
        key, group = self.draw(rng, len(source))
        write = self.index.upsert if replace else self.index.add
        ids = write(take(self.pool, source), self.labels(key), self.labels(group))
        assert ids.tolist() == list(range(len(model.live), len(model.live) + len(source)))
        self.model = model.only(~np.isin(model.key, key) | (not replace)).added(source, key, group)

    def remove(self, rng):
        share, model = rng.choice([0.01, 0.1, 0.4, 1], p=[0.35, 0.35, 0.2, 0.1]), self.model
        doomed = model.live & (rng.random(len(model.live)) < share)
        if rng.random() < 0.5:
            self.index.remove(keys=self.labels(model.key[doomed]))
            doomed = np.isin(model.key, model.key[doomed])
        else:
            self.index.remove(np.flatnonzero(doomed)[::-1])
        self.model = model.only(~doomed)

    def fail_to_remove(self, rng):
        live = self.model.live
        unknown = np.append(np.flatnonzero(~live), len(live))[0]
        with pytest.raises(ValueError, match=f"{unknown}"):
            self.index.remove([*np.flatnonzero(live)[:3], unknown])
        with pytest.raises(ValueError, match="key 'absent' is unknown"):
            self.index.remove(keys=[*self.labels(self.model.key[live][:3]), "absent"])

    def maintain(self, rng):
        how = rng.choice(["load", "mmap", "pickle", "save", "prepare", "compact"])
        if how in ("prepare", "compact"):
            getattr(self.index, how)()
        elif how == "pickle":
            self.index = pickle.loads(pickle.dumps(self.index))
        else:
            self.index.save(self.path)
            if how != "save":
                self.index = knnkit.Index.load(self.path, mmap=how == "mmap")

    def view(self, rng):
        share, by_id = rng.choice([1, 0.9, 0.4, 0.03]), rng.random() < 0.5
        subject, model = self.subject(rng)
        keep = rng.random(len(model.live)) < share
        rows = rng.permutation(np.flatnonzero(keep & model.live)) if by_id else keep
        self.views.append((subject.view(None if share == 1 else rows), model.only(keep)))

    def subject(self, rng):
        """Return the index or one of its views, with its model."""
        if self.views and rng.random() < 0.5:
            return self.views[rng.integers(len(self.views))]
        return self.index, self.model

    def filters(self, rng, model, queries):
        """Return a random choice of filters, and the ids that they leave each query."""
        filters, issued = {}, len(model.live)
        permitted = np.tile(model.live, (queries, 1))
        if share := rng.choice([0, 0, 0.03, 0.7]):
            filters["allow"] = rng.random(issued) < share
            permitted &= filters["allow"]
        if rng.random() < 0.4:
            filters["exclude"] = rng.integers(0, issued, (queries, 20))
            np.put_along_axis(permitted, filters["exclude"], False, 1)
        if count := rng.choice([0, 0, 1, queries]):
            groups = rng.integers(1, 4, count)
            filters["group"] = self.labels(groups) if count == queries else self.label(groups[0])
            permitted &= model.group == groups[:, None]
        return filters, permitted

    def search(self, rng):
        distinct = rng.random() < 0.4
        subject, model = self.subject(rng)
        ids = np.flatnonzero(model.live)
        own = len(self.matrix) == self.size and len(ids) > 0 and rng.random() < 0.3
        picks = model.source[ids] if own else rng.integers(0, len(self.matrix), QUERIES)
        filters, permitted = self.filters(rng, model, len(picks))
        if own:
            permitted[np.arange(len(ids)), ids] = False
        Q, keys = None if own else take(self.pool, picks), model.key if distinct else None
        matrix = self.matrix[picks][:, model.source]
        k = min(len(rows) for _, rows in oracle.select(matrix, 5, permitted=permitted, keys=keys))
        if not k:
            with pytest.raises(ValueError, match=r"only 0 (rows|keys)"):
                subject.search(Q, 1, distinct=distinct, **filters)
            return
        assert_every_search(subject, Q, matrix, k, permitted, keys, recall=1, **filters)
        self.seen |= {step.algorithm for step in subject.trace(Q, k, **filters)}

        # At the index's own recall, a result is right in all but which rows it may have missed.
        found = subject.search(Q, k, distinct=distinct, **filters)
        assert np.take_along_axis(permitted, found.indices, 1).all()
        assert (found.distances == np.take_along_axis(matrix, found.indices, 1)).all()
        assert (np.diff(found.distances) >= 0).all()
        assert found.keys.tolist() == [self.labels(row) for row in model.key[found.indices]]
        unique = model.key[found.indices] if distinct else found.indices
        assert all(len(set(row)) == k for row in unique)

    def pairs(self, rng):
        subject, model = self.subject(rng)
        if len(self.matrix) == self.size and len(ids := np.flatnonzero(model.live)):
            matrix, radius = (
                self.matrix[model.source[ids]][:, model.source],
                rng.choice(self.matrix[0]),
            )
            allow = rng.random(len(model.live)) < 0.8
            later = model.live & (np.arange(len(allow)) > ids[:, None])
            assert_lists(subject.pairs(radius), oracle.select(matrix, None, radius, False, later))
            later &= allow & allow[ids, None] & (model.group == 1) & (model.group[ids, None] == 1)
            found = subject.pairs(radius, allow=allow, group=self.label(1))
            assert_lists(found, oracle.select(matrix, None, radius, False, later))

    def holds_the_live_rows(self):
        for subject, model in [(self.index, self.model), *self.views[-1:]]:
            ids = np.flatnonzero(model.live)
            assert (len(subject), subject.issued) == (len(ids), len(model.live))
            np.testing.assert_array_equal(subject.ids, ids)
            assert subject.keys[ids[:50]].tolist() == self.labels(model.key[ids[:50]])
            found = subject.search_radius(take(self.pool, [0]), np.inf)
            assert_lists(found, oracle.select(self.matrix[:1, model.source], permitted=model.live))

    def run(self, seed, label, steps):
        rng = np.random.default_rng(seed)
        self.build(rng, LABELS[label])
        rare = [self.remove, self.fail_to_remove, self.view, self.pairs]
        for _ in range(steps):
            rng.choice([*rare, self.add, self.add, self.maintain, self.maintain])(rng)
            self.holds_the_live_rows()
            self.search(rng)


@pytest.mark.parametrize(("kind", "algorithm"), CASES)
def test_every_kind_of_row(kind, algorithm, tmp_path):
    service = Service(KINDS[kind], algorithm, 150, tmp_path / "index")
    for number, label in enumerate(LABELS):
        service.run([CASES.index((kind, algorithm)), number], label, 12)
    assert algorithm == "auto" or algorithm in service.seen


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree", *APPROXIMATE])
def test_every_algorithm_at_a_size_where_it_runs(algorithm, tmp_path):
    dim = 256 if algorithm in APPROXIMATE else 12
    kind = Kind("euclidean", (), lambda rng, count: clustered(rng, count, dim))
    service = Service(kind, algorithm, 12_000, tmp_path / "index")
    for number, label in enumerate(["int", "str"]):
        service.run([len(algorithm), number], label, 20)
    assert algorithm in service.seen
