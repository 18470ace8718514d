"""What a column means in a mixed table: numbers, categories, ranks or times, and never a guess."""

import datetime
import io
import pickle

import knnkit
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from knnkit import Index, pairwise_distances

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]
SIZES = ["S", "M", "L", "XL"]


def gower(Q, X, **params):
    return pairwise_distances(Q, X, "gower", params)


@pytest.mark.parametrize("make", FRAMES)
@pytest.mark.parametrize("repeats", [1, 200])
@pytest.mark.parametrize("cell", ["?", "3,750", "#N/A", "", "1 200", "$5", "12%", "ten", "2,5"])
def test_text_among_numbers_is_refused(make, cell, repeats):
    X = make({"mass": ["100", "101", cell, "900"] * repeats})
    entries = [
        lambda: Index(X, "gower"),
        lambda: Index.empty(1, "gower").add(X),
        lambda: gower(X, X),
        lambda: knnkit.KNeighborsClassifier(1, metric="gower").fit(X, [0, 1, 0, 1] * repeats),
    ]
    for entry in entries:
        with pytest.raises(ValueError, match=r"row 2, column 'mass'.*mostly numbers") as error:
            entry()
        assert repr(cell) in str(error.value)
    assert gower(X, X, categorical=["mass"])[0, :4].tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("cells", "row", "holds"),
    [
        ([100, 101, 900, "?"], 3, "numbers"),
        (["?", "?", "?", 5.5], 0, "numbers"),
        (["1", "2", "3"], 0, "numbers"),
        ([1, 2, "3"], 2, "numbers"),
        (["1,5", "2,25", "-3,0"], 0, "numbers"),
        (["1.234,50 €", "(12,00 €)"], 0, "numbers"),
        (["37.6 mm", "40mm", "5 g"], 0, "numbers"),
        (["3750g", "21 \u00b0C"], 0, "numbers"),
        ([b"1", b"2", b"x"], 2, "numbers"),
        (["0"] * 9 + ["low", "high"], 9, "numbers"),
        (["none"] * 9 + ["7", "8"], 0, "numbers"),
        (["2020-01-31", "2020-02-01 10:30:00", "unknown"], 2, "dates"),
        (["31/01/2020", "1/2/20", "3 Feb 2020"], 0, "dates"),
        ([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2), "?"], 2, "dates"),
    ],
)
def test_the_first_cell_at_fault_is_named(cells, row, holds):
    for X in ([[cell] for cell in cells], pd.DataFrame({"x": pd.Series(cells, dtype=object)})):
        with pytest.raises(ValueError, match=f"row {row}, .*mostly {holds}"):
            Index(X, "gower")


@pytest.mark.parametrize(
    "cells",
    [
        ["red", "blue", "7"],
        ["1st", "2nd", "3rd"],
        ["3G", "4G", "5G"],
        ["18-25", "26-35", "65+"],
        ["?", "", "a"],
    ],
)
def test_words_are_categories(cells):
    assert gower([[cells[0]]], [[cell] for cell in cells]).tolist() == [[0, 1, 1]]


def test_any_metric_names_the_cell_that_is_no_number():
    X = pd.read_csv(io.StringIO("mass\n100\n101\n?\n900"))
    for call in (Index, Index([[1.0]]).add, Index([[1.0], [2.0]], "gower").add):
        with pytest.raises(
            ValueError, match=r"row 2, column 'mass' of X is text \('\?'\).*na_values"
        ):
            call(X)


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize("metric", ["gower", "hamming", "euclidean"])
def test_lines_that_were_not_split_are_refused(separator, metric):
    X = pd.read_csv(io.StringIO("kind,mass\nant,1\nbee,2".replace(",", separator)))
    with pytest.raises(ValueError, match=r"whole lines of a file; read it with sep="):
        Index(X, metric)


@pytest.mark.parametrize("make", [lambda X: X, pl.from_pandas, pa.table])
def test_a_categorical_type_declares_categories(make):
    X = make(pd.DataFrame({"zip": pd.Categorical(["10001", "10002", "90210"])}))
    assert gower(X, X)[0].tolist() == [0, 1, 1]


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    ("metric", "params"),
    [("gower", {"categorical": "zip"}), ("hamming", {}), ("hamming", {"w": [2]})],
)
def test_a_file_that_parses_as_another_type_is_refused(read, metric, params):
    texts, numbers = (read(io.StringIO(x)) for x in ("zip\n10001\n10002\nK1A", "zip\n10002"))
    index = Index(texts, metric, params)
    for call in (index.add, lambda Q: index.search(Q, 1)):
        with pytest.raises(ValueError, match=r"row 0, column 'zip'.* is 10002, .*have text there"):
            call(numbers)
    assert index.search(pd.DataFrame({"zip": ["10002"]}), 1).indices.tolist() == [[1]]
    with pytest.raises(ValueError, match=r"'K1A'.*have numbers there"):
        Index(numbers, metric, params).search(texts, 1)


@pytest.mark.parametrize(
    ("stored", "query"),
    [(pd.Categorical([1, 2]), ["1"]), ([True, False], ["True"]), (["True", "maybe"], [True])],
)
def test_categories_of_another_type_are_refused(stored, query):
    X, Q = (pd.DataFrame({"kind": kinds, "x": 0.5}) for kinds in (stored, query))
    for metric in ("gower", "hamming"):
        with pytest.raises(ValueError, match=r"row 0, column 'kind' of A .*the stored rows have"):
            pairwise_distances(Q, X, metric)


def ordered(values, levels=SIZES):
    return pd.DataFrame({"size": pd.Categorical(values, levels, ordered=True)})


ORDERED = {
    "pandas": ordered,
    "polars": lambda values: pl.DataFrame({"size": pl.Series(values, dtype=pl.Enum(SIZES))}),
    "Arrow": lambda values: pa.table(ordered(values)),
    "Arrow in chunks": lambda values: pa.concat_tables(
        pa.table(ordered(part)) for part in (values[:1], values[1:])
    ),
    "pandas Arrow": lambda values: pa.table(ordered(values)).to_pandas(
        types_mapper=pd.ArrowDtype, ignore_metadata=True
    ),
}


@pytest.mark.parametrize("repeats", [1, 200])
@pytest.mark.parametrize("make", ORDERED.values(), ids=ORDERED)
def test_ordered_categories_go_by_rank(make, repeats):
    X = make(["XL", "S", "M"] * repeats)
    for Q in (make(["S", "L"]), ordered(["S", "L"], SIZES[::-1]), [["S"], ["L"]]):
        np.testing.assert_allclose(gower(Q, X)[:, :3], np.array([[3, 0, 1], [1, 2, 1]]) / 3)
    assert gower([["S"]], X, categorical="size")[0, :3].tolist() == [1, 0, 1]
    assert pairwise_distances([["S"]], X, "hamming")[0, :3].tolist() == [1, 0, 1]


def test_ranks_survive_updates_and_saving():
    index = Index(ordered(["S", "XL", None]), "gower")
    index.remove(1)
    index = pickle.loads(pickle.dumps(index))
    index.add([["L"]])
    assert index.rows(index.ids).tolist() == [["S"], [None], ["L"]]
    np.testing.assert_allclose(index.search(["XL"], 3).distances, [[1 / 3, 1, 1]])
    for call in (index.add, lambda Q: index.search(Q, 1)):
        with pytest.raises(ValueError, match=r"row 1.*'XXL', which is not among the ordered"):
            call([["S"], ["XXL"]])


@pytest.mark.parametrize(
    ("metric", "X"),
    [
        ("gower", ordered(["S", "XL", "M"]).assign(zip=pd.Categorical(["1", "2", "9"]))),
        ("gower", ordered([1, 10, 100], [100, 1, 10]).assign(code=pd.Categorical([1, 2, 9]))),
        ("great_circle", pd.DataFrame({"lon": [0, 10, 70], "lat": [60, 65, 0]})),
    ],
)
def test_an_estimator_hands_over_its_rows_with_their_meaning(metric, X):
    first = knnkit.NearestNeighbors(n_neighbors=2, metric=metric).fit(X)
    second = knnkit.NearestNeighbors(n_neighbors=2, metric=metric).fit(first)
    np.testing.assert_array_equal(second.kneighbors()[0], first.kneighbors()[0])


def test_bins_go_by_rank():
    X = pd.DataFrame({"age": pd.cut([5, 15, 35], [0, 10, 20, 30, 40])})
    np.testing.assert_allclose(gower(X, X)[0], [0, 1 / 3, 1])


DAYS = np.array([0, 10, 40, "NaT"], "m8[D]")
DATES = np.datetime64("2020-02-25") + DAYS
TIMES = {
    **{unit: DATES.astype(f"M8[{unit}]") for unit in ("ms", "us", "ns")},
    **{f"durations in {unit}": DAYS.astype(f"m8[{unit}]") for unit in ("ms", "ns")},
    "dates": DATES.tolist(),
    "datetimes": DATES.astype("M8[s]").tolist(),
    "timedeltas": DAYS.tolist(),
    "times of day": [*(datetime.time(9, minute) for minute in (0, 10, 40)), None],
    "zoned": [d and d.replace(tzinfo=datetime.UTC) for d in DATES.astype("M8[s]").tolist()],
}


@pytest.mark.parametrize(
    "make",
    [
        *FRAMES,
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        lambda columns: pd.DataFrame(columns).to_numpy(object),
    ],
)
@pytest.mark.parametrize("column", TIMES.values(), ids=TIMES)
def test_dates_and_durations_are_numbers(make, column):
    X = make({"when": column, "kind": ["a", "a", "b", "b"]})
    expected = gower(*[[[0, "a"], [10, "a"], [40, "b"], [None, "b"]]] * 2)
    np.testing.assert_allclose(matrix := gower(X, X), expected, 1e-15)
    index = pickle.loads(pickle.dumps(Index(X, "gower")))
    rows = pd.DataFrame({"when": column, "kind": ["a", "a", "b", "b"]})
    for Q in (X, index.rows(index.ids)):
        np.testing.assert_array_equal(index.search(Q, 4).distances, np.sort(matrix))
    for row in range(4):
        np.testing.assert_array_equal(index.search(rows.iloc[row], 4)[0][0], np.sort(matrix[row]))


def test_units_and_zones_do_not_matter():
    X = pd.DataFrame({"when": DATES[:3].astype("M8[s]")})
    periods = X.assign(when=X["when"].dt.to_period("D"))
    for Q in (X.astype("M8[ns]"), periods, DATES[:3, None], [[day] for day in DATES[:3]]):
        np.testing.assert_array_equal(gower(Q, X), gower(X, X))
    utc = X.assign(when=X["when"].dt.tz_localize("UTC"))
    tokyo = utc.assign(when=utc["when"].dt.tz_convert("Asia/Tokyo"))
    for Q in (tokyo, pl.from_pandas(tokyo), pa.table(tokyo), tokyo.to_numpy(object)):
        np.testing.assert_array_equal(gower(Q, utc), gower(X, X))
    nanoseconds = np.array([[0], [100], [400]], "m8[ns]")
    np.testing.assert_allclose(gower(nanoseconds, nanoseconds)[0], [0, 0.25, 1])


@pytest.mark.parametrize("query", [5.0, "2020-02-25", datetime.timedelta(1), TIMES["zoned"][0]])
def test_dates_are_compared_only_with_dates(query):
    with pytest.raises(ValueError, match=r"row 0, column 0 of A .*stored rows have dates there"):
        gower([[query]], DATES[:, None])
    with pytest.raises(ValueError, match=r"stored rows have numbers there"):
        gower(DATES[:, None], [[1.0], [2.0]])
    with pytest.raises(TypeError, match=r"row 1, column 0 of X is 3, among dates"):
        Index([[DATES[0].item()], [3]], "gower")
