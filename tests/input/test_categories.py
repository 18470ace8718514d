"""Strings and categories under Hamming."""

import knnkit
import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from checks import assert_every_search
from knnkit._input import Accepts, Schema, Table

STRINGS = {
    "list": list,
    "tuple": tuple,
    "array": np.array,
    "objects": lambda strings: np.array(strings, object),
    "pandas": pd.Series,
    "pandas categorical": pd.Categorical,
    "polars": pl.Series,
    "Arrow": pa.array,
    "lists of letters": lambda strings: [list(string) for string in strings],
    "array of letters": lambda strings: np.array([list(string) for string in strings]),
}


def test_karolin():
    assert knnkit.pairwise_distances(["KAROLIN"], ["KATHRIN"], "hamming_count") == 3
    assert knnkit.Index(["KAROLIN"], "hamming").search("KATHRIN", 1).distances == 3 / 7
    assert knnkit.Index(["KAROLIN"], "hamming").search(list("KATHRIN"), 1).distances == 3 / 7


@pytest.mark.parametrize("alphabet", ["ACGT", "aäŁ中😀 "])
@pytest.mark.parametrize("form", STRINGS)
def test_strings(form, alphabet, rng):
    codes = rng.integers(0, len(alphabet), (130, 9))
    codes[10:] %= len(alphabet) - 1  # the queries alone have the last letter
    strings = ["".join(alphabet[code] for code in row) for row in codes]
    matrix, hold = oracle.distances(codes[:10], codes[10:], "hamming_count"), STRINGS[form]
    for rows in (hold(strings[10:]), strings[10:]):
        assert_every_search(knnkit.Index(rows, "hamming_count"), hold(strings[:10]), matrix, 4)


def test_bytes_are_letters():
    for rows in ([b"AC\xff", b"AGT"], np.array([b"AC\xff", b"AGT"])):
        found = knnkit.Index(rows, "hamming_count").search(["ACT", "AC\xff"], 2)
        assert found.distances.tolist() == [[1, 1], [0, 2]]
    letters = np.array([[b"A", b"C"], [b"A", b"G"]])
    assert knnkit.pairwise_distances([["A", "G"]], letters, "hamming_count").tolist() == [[1, 0]]


def test_strings_of_one_letter():
    assert knnkit.Index(list("abc"), "hamming").search(["c", "a"], 1).indices.tolist() == [[2], [0]]
    index = knnkit.Index.empty(1, "hamming")
    assert index.rows(index.add(["A", "C"])).tolist() == ["A", "C"]


def test_strings_come_back_and_may_widen():
    index = knnkit.Index(["abc", "abd"], "hamming_count")
    index.add("ab中")
    assert index.rows([2, 0]).tolist() == ["ab中", "abc"]
    assert index.search("ab中", 3).distances.tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("levels", [3, 255, 256, 257, 900])
def test_columns_of_categories(levels, rng):
    codes = np.column_stack([np.arange(1000) % levels, rng.integers(0, levels, (1000, 2))])
    queries = np.vstack([codes[[0, levels - 1]], [levels, levels + 1, 0]])
    matrix = oracle.distances(queries, codes, "hamming_count")
    for name in (lambda x: x - 7, lambda x: x / 3, lambda x: x.astype(str), lambda x: x + 2**62):
        assert_every_search(knnkit.Index(name(codes), "hamming_count"), name(queries), matrix, 3)


def test_a_number_is_not_its_spelling():
    rows = [["1", 1, "a"], [1, 1.0, "b"]]
    assert knnkit.pairwise_distances(rows, metric="hamming_count")[0, 1] == 2


def test_text_beside_numbers_is_one_row():
    index = knnkit.Index.empty(2, "hamming")
    index.add(["red", 4])
    assert index.search(["red", 5], 1).distances == 0.5


def test_categories_that_come_later(rng):
    table = np.char.add("c", rng.integers(0, 400, (600, 3)).astype(str))
    index = knnkit.Index(table[:5], "hamming_count")
    for part in np.array_split(table[5:], 6):
        index.add(part)
    matrix = (table[:8, None] != table).sum(-1).astype(float)
    assert_every_search(index, table[:8], matrix, 3)
    assert index.rows(index.ids).tolist() == table.tolist()


def test_unused_categories_are_forgotten():
    def batch(number):
        return Table.of([[f"u{number}.{at}", "a"] for at in range(100)], "X", text=True)

    schema = first = Schema.of(batch(0), Accepts("metric", text=True))
    live = [schema.rows(batch(number), to_store=True) for number in range(10)]
    oldest = live[0]
    for number in range(10, 100):
        live = [*live[1:], schema.rows(batch(number), to_store=True)]
        schema = schema.after_removal(100, 1000, live)
        assert len(schema.vocabularies[0].categories) <= 1250
    assert schema.original(live[-1])[7].tolist() == ["u99.7", "a"]
    assert not np.isin(schema.rows(batch(0))[:, 0], np.vstack(live)[:, 0]).any()
    # A search that began before the removals still reads its rows.
    np.testing.assert_array_equal(first.rows(batch(0)), oldest)


@pytest.mark.parametrize(
    ("rows", "queries", "message"),
    [
        (["abc", "abd", "ab", "a"], None, "row 2 has length 2.*pad or trim"),
        (["abc", None], None, "row 1 of X is None"),
        (pd.Series(["abc", None]), None, "row 1 of X is nan|row 1 of X is None"),
        (["", ""], None, "no columns"),
        (["abc"], ["abcd"], "length 4.*length 3; pad or trim"),
        (["abc"], ["abc", "ab"], "row 1 has length 2"),
        (["abc"], [[1, 2, 3]], "row 0, column 0 of Q is 1.*stored rows are strings"),
        (["abc"], [["a", "bb", "c"]], "column 1 of Q is 'bb'"),
        ([[1, 2, 3]], ["abc"], "holds strings, but the stored rows are numbers"),
        ([[1, "a"]], [["b", "a"]], "row 0, column 0 of Q is text.*numbers there"),
        ([["a", "b"], ["a", None]], None, "row 1, column 1 of X is NaN"),
        ([["a", "b"], ["a"]], None, "ragged: row 1"),
    ],
)
def test_bad_text(rows, queries, message):
    with pytest.raises((TypeError, ValueError), match=message):
        knnkit.Index(rows, "hamming").search(queries, 1)
