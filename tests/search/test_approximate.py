"""Approximate indexes reach the recall that was asked for, whatever the queries are like."""

import functools
import io

import knnkit
import numba
import numpy as np
import pytest
from checks import assert_lists, assert_table

approximate = pytest.mark.parametrize("algorithm", ["ivf", "lsh"])

ROWS, QUERIES = 30_000, 600


def clusters(seed, size, dim, count=200, spread=0.7, rank=32):
    """Overlapping clusters near a subspace, and the cluster of each row."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(count, size=size)
    points = rng.standard_normal((count, rank))[labels] + spread * rng.standard_normal((size, rank))
    rows = points @ rng.standard_normal((rank, dim)) + rng.standard_normal((size, dim))
    return rows.astype(np.float32), labels


@functools.cache
def data(metric="euclidean"):
    # Medoids are faster than the scan only where clusters are large.
    rows, labels = clusters(0, ROWS + 6000, 256, count=200 if metric == "manhattan" else 2000)
    return rows[:ROWS], rows[ROWS:][:QUERIES], labels[:ROWS]


@functools.cache
def built(algorithm, metric="euclidean"):
    return knnkit.Index(data(metric)[0], metric, algorithm=algorithm)


def assert_recall(index, exact, queries, k=10, recall=0.95, **filters):
    """Hold an index against an exact one, where a tie is a hit, and see that it approximated."""
    assert index.trace(queries, k, recall=recall, **filters)[0].algorithm in ("ivf", "lsh")
    found = index.search(queries, k, recall=recall, **filters).distances
    hits = (found <= exact.search(queries, k, **filters).distances[:, -1:]).mean(axis=1)
    assert hits.mean() >= recall - 2 * hits.std() / np.sqrt(len(hits))


def visited(index, queries, k=10, **options):
    """The share of the rows that a query meets, on average."""
    steps = index.trace(queries, k, **options)
    return sum(step.visited for step in steps) / len(queries) / len(index)


STRANGE = {
    "like the rows": lambda X, Q, rng: Q,
    "between two rows": lambda X, Q, rng: 0.5 * X[:QUERIES] + 0.5 * X[-QUERIES:],
    "means of fifty rows": lambda X, Q, rng: X.reshape(QUERIES, 50, -1).mean(axis=1),
    "noisy": lambda X, Q, rng: Q + 10 * rng.standard_normal(Q.shape),
    "shifted": lambda X, Q, rng: Q + 10 * rng.standard_normal(Q.shape[1]),
    "opposite": lambda X, Q, rng: -Q,
    "far outside": lambda X, Q, rng: 300 * Q,
    "mostly zeros": lambda X, Q, rng: Q * (rng.random(Q.shape) < 0.05),
}


@pytest.mark.parametrize("kind", STRANGE)
@pytest.mark.parametrize(
    ("algorithm", "metric"),
    [("ivf", "euclidean"), ("ivf", "cosine"), ("ivf", "inner_product"), ("lsh", "euclidean")],
)
def test_recall_for_any_kind_of_query(algorithm, metric, kind, rng):
    queries = STRANGE[kind](*data()[:2], rng)[:300]
    for k, recall in [(1, 0.95), (10, 0.9), (10, 0.99), (40, 0.95), (100, 0.95)]:
        assert_recall(built(algorithm, metric), built("brute", metric), queries, k, recall)


@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
def test_recall_for_a_rare_topic_whose_rows_mostly_lie_under_other_topics(metric):
    rng = np.random.default_rng(0)
    topics = rng.standard_normal((500, 256), np.float32)
    popularity = np.arange(1, 501) ** -0.7
    own = rng.choice(500, (60_000, 6), p=popularity / popularity.sum())
    shares = rng.dirichlet(np.ones(6), len(own)).astype(np.float32)
    rows = sum(topics[own[:, at]] * shares[:, [at]] for at in range(6))
    pair = [knnkit.Index(rows, metric, algorithm=name) for name in ("ivf", "brute")]
    assert_recall(*pair, topics[250:], k=100)


def test_effort_follows_the_query_and_the_recall():
    index, Q = built("ivf"), data()[1]
    assert visited(index, Q, recall=0.8) < visited(index, Q) < visited(index, Q, recall=0.99) < 0.5
    assert visited(index, -Q) > 1.5 * visited(index, Q)


@approximate
def test_codes_leave_few_rows_to_score(algorithm):
    (step,) = built(algorithm).trace(data()[1], 10)
    assert step.filter == "signs"
    assert step.scored < 20 * QUERIES


@approximate
def test_the_estimate_is_that_of_ordinary_queries_and_never_changes(algorithm):
    index, Q = built(algorithm), data()[1]
    before = index.estimated_recall
    assert before == pytest.approx(index.measure_recall(Q, 10), abs=0.015)
    index.search(-Q, 3, allow=np.arange(ROWS) % 2 == 0, recall=0.5)
    assert index.estimated_recall == before


@approximate
def test_rows_are_distinct_ordered_and_at_their_exact_distances(algorithm):
    X, Q, _ = data()
    queries = np.concatenate([Q[:20], -Q[:20]])
    distances, indices = built(algorithm).search(queries, 150, recall=0.01)
    matrix = knnkit.pairwise_distances(queries, X)
    np.testing.assert_array_equal(distances, np.take_along_axis(matrix, indices, axis=1))
    assert (np.diff(distances) > 0).all()


@pytest.mark.parametrize(
    ("algorithm", "metric"), [("ivf", "euclidean"), ("ivf", "manhattan"), ("lsh", "cosine")]
)
def test_one_seed_gives_one_answer_on_any_threads_batch_and_cpu(algorithm, metric, monkeypatch):
    X, Q, _ = data(metric)
    Q = np.concatenate([Q[:150], -Q[:50]])
    whole = built(algorithm, metric).search(Q, 10, recall=0.7)
    other = knnkit.Index(X, metric, algorithm=algorithm, random_state=1)
    assert (other.search(Q, 10, recall=0.7).indices != whole.indices).any()
    monkeypatch.setenv("KNNKIT_SIMD", "avx2")
    again = knnkit.Index(X, metric, algorithm=algorithm, n_jobs=1, recall=0.7)
    assert_table(again.search(Q[::-1], 10), [part[::-1] for part in whole])
    for at in range(0, len(Q), 7):
        assert_table(again.search(Q[at], 10), [part[at : at + 1] for part in whole])


@approximate
def test_recall_where_the_queries_region_is_masked_out_or_removed(algorithm):
    X, Q, _ = data()
    kept, queries = X[:, 0] < np.quantile(X[:, 0], 0.8), Q[np.argsort(Q[:, 0])[-100:]]
    assert_recall(built(algorithm), built("brute"), queries, allow=kept)
    index, exact = (knnkit.Index(X, algorithm=name) for name in (algorithm, "brute"))
    for each in (index, exact):
        each.remove(np.flatnonzero(~kept))
    assert_recall(index, exact, queries)
    index.compact()
    assert_recall(index, exact, queries)


@approximate
def test_a_selective_mask_is_searched_exactly(algorithm):
    Q, allow = data()[1], np.arange(ROWS) % 30 == 0
    assert_table(built(algorithm).search(Q, allow=allow), built("brute").search(Q, allow=allow))


@approximate
def test_recall_without_the_rows_already_seen(algorithm):
    Q = data()[1][:200]
    seen = built("brute").search(Q, 200).indices
    assert_recall(built(algorithm), built("brute"), Q, exclude=seen)


@approximate
def test_recall_where_each_document_has_many_chunks(algorithm, rng):
    documents = rng.standard_normal((1700, 64)) @ rng.standard_normal((64, 384))
    chunks = documents[:1500].repeat(20, axis=0)
    chunks = (chunks + 0.6 * chunks.std() * rng.standard_normal(chunks.shape)).astype(np.float32)
    keys = np.arange(len(chunks)) // 20
    pair = [knnkit.Index(chunks, "cosine", algorithm=a, keys=keys) for a in (algorithm, "brute")]
    assert_recall(*pair, documents[1500:])
    assert_recall(*pair, documents[1500:], distinct=True)


@approximate
def test_recall_for_a_rare_keyword_whose_rows_lie_anywhere(algorithm, rng):
    X = data()[0]
    keywords = 0.4 * X.std() * rng.standard_normal((800, X.shape[1]), np.float32)
    rows = X + keywords[rng.integers(len(keywords), size=ROWS)]
    pair = [knnkit.Index(rows, "cosine", algorithm=name) for name in (algorithm, "brute")]
    for recall in (0.8, 0.9, 0.95):
        assert_recall(*pair, keywords[:300], recall=recall)
    assert_recall(*pair, keywords[:300] + data()[1][:300] / 5, k=100)


def test_recall_for_user_profiles_against_items_of_uneven_length(rng):
    items = data()[0] * rng.lognormal(0, 0.3, (ROWS, 1)).astype(np.float32)
    users = items[rng.integers(ROWS, size=(300, 12))].mean(axis=1)
    pair = [knnkit.Index(items, "inner_product", algorithm=name) for name in ("ivf", "brute")]
    assert_recall(*pair, users)
    assert_recall(*pair, users, k=1)


AWKWARD = {
    "far from the origin": lambda X, rng: X + 1e4,
    "tiny": lambda X, rng: X.astype(float) * 1e-100,
    "with outliers": lambda X, rng: X * np.where(rng.random((len(X), 1)) < 0.002, 1e4, 1),
    "with copies": lambda X, rng: X[rng.integers(len(X) * 2 // 3, size=len(X))],
    "in distant groups": lambda X, rng: X + 30 * X[rng.integers(2, size=len(X))],
    "of an odd width": lambda X, rng: X[:, :203],
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_recall_on_awkward_rows(kind, rng):
    rows = AWKWARD[kind](data()[0], rng)
    pair = [knnkit.Index(rows[300:], algorithm=name) for name in ("ivf", "brute")]
    assert_recall(*pair, rows[:300])


def test_rows_and_queries_of_zeros_under_cosine():
    X, Q, _ = data()
    X = np.abs(X) * (np.arange(ROWS) % 1000 > 0)[:, None]
    index, exact = (knnkit.Index(X, "cosine", algorithm=name) for name in ("ivf", "brute"))
    assert index.estimated_recall < 1
    queries = np.stack([0 * Q[0], -np.abs(Q[0])])
    assert_table(index.search(queries, 10), exact.search(queries, 10))


@numba.njit
def chi_squared(a, b):
    total = 0.0
    for at in range(len(a)):
        total += (a[at] - b[at]) ** 2 / (a[at] + b[at])
    return total


CHI_SQUARED = knnkit.Metric.from_compiled("chi_squared", chi_squared)


@pytest.mark.parametrize(
    ("metric", "size", "convert"),
    [
        ("manhattan", 20_000, lambda rows: rows),
        ("canberra", 16_000, lambda rows: rows[:, :24]),
        ("gower", 20_000, lambda rows: rows[:, :64]),
        ("hamming", 30_000, lambda rows: np.tile(rows > 0, 4)),
        ("jaccard", 20_000, lambda rows: rows > 2),
        (CHI_SQUARED, 8000, lambda rows: np.exp(rows[:, :24] / 10)),
    ],
)
def test_recall_under_any_metric(metric, size, convert):
    rows, labels = clusters(1, size + 3000, 256, spread=0.5)
    X, Q, region = convert(rows[:size]), convert(rows[size:]), labels < 20
    index, exact = (knnkit.Index(X, metric, algorithm=name) for name in ("ivf", "brute"))
    assert visited(index, Q[:200]) < 0.25
    assert_recall(index, exact, Q[:200])
    assert_recall(index, exact, Q[region[size:]][:200], allow=~region[:size])
    assert_recall(index, exact, convert((rows[:200] + rows[200:400]) / 2), k=3)


@pytest.mark.parametrize("raises", [False, True])
def test_a_plugin_may_refuse_rows_that_it_was_never_given(raises):
    rows = np.exp(clusters(1, 12_000, 16, spread=0.3)[0].astype(float) / 10)
    rows /= rows.sum(axis=1, keepdims=True)

    @numba.njit
    def strict(a, b):
        if abs(a.sum() - 1) < 1e-9:
            return np.abs(a - b).sum()
        if raises:
            raise ValueError("not a distribution")
        return np.nan

    metric = knnkit.Metric.from_compiled("strict", strict)
    pair = [knnkit.Index(rows[200:], metric, algorithm=name) for name in ("ivf", "brute")]
    assert_recall(*pair, rows[:200])
    with pytest.raises(ValueError, match="not a distribution" if raises else "NaN"):
        pair[0].search(2 * rows[0], 10)


def test_an_error_that_is_not_about_a_made_up_row_ends_the_build():
    rows = clusters(1, 5000, 4)[0].astype(float)
    known, pending = {row.tobytes() for row in rows}, [TimeoutError("the task is overdue")]

    def interrupted(queries, others):
        if pending and queries[0].tobytes() not in known:
            raise pending.pop()
        return np.abs(queries[:, None] - others).sum(axis=2)

    metric = knnkit.Metric.from_batch("interrupted", interrupted)
    with pytest.raises(TimeoutError, match="overdue"):
        knnkit.Index(rows, metric, algorithm="ivf", n_jobs=1)


@pytest.mark.parametrize(
    ("algorithm", "metric"), [("ivf", "cosine"), ("ivf", "manhattan"), ("lsh", "euclidean")]
)
def test_rows_on_new_topics_join_without_loss_of_recall(algorithm, metric):
    X, Q, _ = data(metric)
    new = clusters(2, 5300, 256, count=30 if metric == "manhattan" else 300)[0]
    index, exact = (knnkit.Index(X, metric, algorithm=name) for name in (algorithm, "brute"))
    for each in (index, exact):
        each.add(new[300:])
        each.remove(np.arange(0, ROWS, 9))
    for _ in ("apart", "merged"):
        assert_recall(index, exact, new[:300])
        assert_recall(index, exact, Q[:300])
        index.compact()


@pytest.mark.parametrize(
    ("algorithm", "metric"), [("ivf", "inner_product"), ("ivf", "manhattan"), ("lsh", "cosine")]
)
def test_dropping_removed_rows_changes_no_answer(algorithm, metric):
    X, Q, _ = data(metric)
    index, stream = knnkit.Index(X, metric, algorithm=algorithm, recall=0.7), io.BytesIO()
    index.remove(np.arange(0, ROWS, 7))
    index.save(stream)
    stream.seek(0)
    loaded = knnkit.Index.load(stream)
    assert loaded.estimated_recall == index.estimated_recall < 1
    assert_table(loaded.search(Q, 10), index.search(Q, 10))


def test_a_large_group_keeps_its_partitions_when_removed_rows_are_dropped():
    X, Q, _ = data()
    index = knnkit.Index(X, algorithm="ivf", recall=0.7, groups=np.arange(ROWS) % 2)
    index.remove(np.arange(0, ROWS, 7))
    before = index.search(Q, 10, group=1)
    index.compact()
    assert index.trace(Q, 10, group=1)[0].algorithm == "ivf"
    assert_table(index.search(Q, 10, group=1), before)


def test_codes_take_three_quarters_of_a_byte_for_each_value():
    X, stream = data()[0], io.BytesIO()
    built("ivf").save(stream)
    assert stream.tell() - X.nbytes <= 0.75 * X.size + 32 * ROWS


@approximate
def test_neighbour_graph(algorithm):
    found = built(algorithm).search(None, 10)
    assert (found.indices != np.arange(ROWS)[:, None]).all()
    truth = built("brute").search(data()[0][:2000], 11).distances
    assert (found.distances[:2000] <= truth[:, -1:]).mean() >= 0.95


def test_calibrating_helps_queries_made_to_be_missed():
    X, Q, _ = data()
    index = knnkit.Index(X, algorithm="ivf")
    many = clusters(0, ROWS + 6000, 256, count=2000)[0][ROWS:]
    missed = index.search(many, 10).distances[:, -1] > built("brute").search(many, 10)[0][:, -1]
    before = index.measure_recall(many[missed], 10)
    assert before < 0.9
    assert index.calibrate(many[missed]) >= 0.95
    assert index.measure_recall(many[missed], 10) >= 0.95
    assert visited(index, Q) > visited(built("ivf"), Q)


@approximate
def test_a_radius_alone_is_searched_exactly_and_with_k_cuts_the_answer(algorithm):
    index, exact, Q = built(algorithm), built("brute"), data()[1][:100]
    radii = exact.search(Q, 20).distances[:, -1]
    assert_lists(index.search_radius(Q, radii), list(exact.search_radius(Q, radii)))
    distances, indices = index.search(Q, 10)
    found = index.search_radius(Q, distances[:, 4], 10)
    np.testing.assert_array_equal(found.indices, indices[:, :5].ravel())


@approximate
@pytest.mark.parametrize("shape", [(50, 16), (20_000, 64), (20_000, 3)])
def test_it_is_exact_where_approximation_would_not_be_faster(algorithm, shape, rng):
    X = rng.standard_normal(shape)
    index = knnkit.Index(X, algorithm=algorithm)
    assert_table(index.search(X[:99] + 1, 10), knnkit.Index(X).search(X[:99] + 1, 10))
    assert (index.algorithm, index.estimated_recall) == (algorithm, 1)


@approximate
@pytest.mark.parametrize("recall", [0, -0.5, 1.01, np.nan, "high", True])
def test_a_bad_recall(algorithm, recall):
    with pytest.raises((TypeError, ValueError), match=r"recall must be .*\(0, 1\]"):
        knnkit.Index(np.eye(3), algorithm=algorithm, recall=recall)


@pytest.mark.parametrize("metric", ["inner_product", "canberra"])
def test_a_metric_that_lsh_cannot_serve(metric):
    with pytest.raises(ValueError, match=f"lsh.*Euclidean.*{metric}"):
        knnkit.Index(np.eye(3), metric, algorithm="lsh")


def walks(rng, count):
    """Series of 40 to 60 steps and two channels, each near one of some shapes."""
    shapes = np.random.default_rng(0).standard_normal((100, 60, 2)).cumsum(axis=1)
    return [
        shapes[shape, :length] + 0.5 * rng.standard_normal((length, 2))
        for shape, length in rng.integers([0, 40], [100, 61], (count, 2))
    ]


def reads(rng, count):
    """Strings of up to 40 letters, each a damaged copy of one of some originals."""
    letters = np.array(list("ACGTé𝄞"))
    originals = np.random.default_rng(0).choice(letters, (100, 40))
    copies = originals[rng.integers(100, size=count)]
    copies = np.where(rng.random(copies.shape) < 0.1, rng.choice(letters, copies.shape), copies)
    return ["".join(copy[rng.random(40) < 0.95]) for copy in copies[1:]] + [""]


@pytest.mark.parametrize(("metric", "draw"), [("dtw", walks), ("levenshtein", reads)])
def test_recall_on_sequences_also_after_updates_and_loading(metric, draw, rng):
    X, Q, stream = draw(rng, 5000), draw(rng, 100), io.BytesIO()
    index, exact = (knnkit.Index(X, metric, algorithm=name) for name in ("ivf", "brute"))
    assert visited(index, Q) < 0.25
    for queries in (Q, [query[10:] if len(query) > 10 else query for query in Q]):
        assert_recall(index, exact, queries)
    assert_recall(index, exact, [query[::-1] for query in Q], k=1)
    more = draw(rng, 500)
    for each in (index, exact):
        each.add(more)
        each.remove(np.arange(0, 5000, 11))
        each.compact()
    assert_recall(index, exact, Q)
    index.save(stream)
    stream.seek(0)
    assert_table(knnkit.Index.load(stream).search(Q, 10), index.search(Q, 10))


def test_a_function_of_strings_gets_only_the_lengths_and_letters_that_occur(rng):
    words = [read.ljust(40, "A")[:20] for read in reads(rng, 12_000)]
    seen = set()

    def mismatches(queries, rows):
        seen.update(queries, rows)
        a, b = (np.array(side).view(np.uint32).reshape(-1, 20) for side in (queries, rows))
        return (a[:, None] != b) @ np.linspace(1, 2, 20)

    metric = knnkit.Metric.from_batch("mismatches", mismatches, sequences=True)
    pair = [knnkit.Index(words[100:], metric, algorithm=name) for name in ("ivf", "brute")]
    assert_recall(*pair, words[:100])
    assert seen > set(words)
    assert {len(word) for word in seen} == {20}
    assert set("".join(seen)) == set("".join(words))


def test_a_metric_with_a_lower_bound_is_searched_exactly():
    X, Q, _ = data()
    metric = knnkit.Metric.from_formula(
        "sum", lambda a, b: np.abs(a - b).sum(), lower_bound="euclidean"
    )
    index = knnkit.Index(X[:5000], metric, algorithm="ivf")
    assert index.estimated_recall == 1
    assert_table(index.search(Q[:20], 10), knnkit.Index(X[:5000], metric).search(Q[:20], 10))


def test_lsh_refuses_sequences():
    with pytest.raises(ValueError, match=r"lsh.*Euclidean.*levenshtein"):
        knnkit.Index(["one", "three"], "levenshtein", algorithm="lsh")
