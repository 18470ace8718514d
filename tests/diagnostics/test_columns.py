"""Findings on what single columns hold, and how a report is shown."""

from html.parser import HTMLParser

import knnkit
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest


@pytest.fixture
def customers(rng):
    count = 200
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, count), "D")
    income = rng.integers(10, 99, count).astype(str)
    income[17] = "?"
    return pd.DataFrame(
        {
            "row": rng.permutation(count),
            "customer_id": rng.choice(10**8, count, replace=False),
            "name": [f"person {number}" for number in range(count)],
            "joined": days,
            "born": days.strftime("%d/%m/%Y"),
            "income": income,
            "town": rng.choice(["Ayr", "Ely"], count),
            "age": np.where(np.arange(count) == 5, np.nan, rng.random(count)),
            "ratio": np.where(np.arange(count) == 9, np.inf, rng.random(count)),
            "price": rng.choice(10**8, count, replace=False),
            "size": rng.random(count),
            "tags": [[1, 2]] * count,
        }
    )


@pytest.mark.parametrize("hold", [lambda X: X, pl.from_pandas, pa.table])
@pytest.mark.parametrize(
    ("metric", "causes"),
    [
        ("euclidean", {"name": "text", "joined": "dates", "town": "text", "age": "missing values"}),
        ("gower", {}),
    ],
)
def test_every_column_is_reported_at_once(customers, hold, metric, causes):
    causes = causes | {
        "born": "dates read as text",
        "income": "numbers read as text",
        "ratio": "infinite values",
        "tags": "neither numbers nor text",
    }
    report = knnkit.diagnose(hold(customers), metric=metric)
    assert report["unusable"].columns == [name for name in customers if name in causes]
    assert all(f"{name!r} ({why})" in report["unusable"].problem for name, why in causes.items())
    assert report["text"].columns == ["income"]
    assert "'?' in row 17" in report["text"].problem
    assert report["dates"].columns == ["joined", "born"]
    assert report["identifiers"].columns == ["row", "customer_id", "name"]
    assert not report.skipped
    if metric == "euclidean":
        assert set(report["scale"].columns) == {"customer_id", "price"}


def test_declared_codes_are_not_misread(customers):
    X = customers[["income", "size"]]
    assert not knnkit.diagnose(X, None, "gower", {"categorical": ["income"]})
    assert not knnkit.diagnose(X.astype({"income": "category"}), metric="gower")
    assert "text" not in knnkit.diagnose(X, metric="hamming")


@pytest.mark.parametrize(
    "other", ["orl\u00e9ans", "Orl\u00e9ans ", "Orle\u0301ans", "Orl\u00e9ans."]
)
def test_two_spellings_of_a_category(other):
    X = pd.DataFrame({"town": ["Orl\u00e9ans", "Ayr", other], "grade": ["a", "A", "b"]})
    finding = knnkit.diagnose(X, metric="gower")["spellings"]
    assert finding.columns == ["town"]
    assert repr(other) in finding.problem


def test_columns_are_matched_by_name(rng):
    X = pd.DataFrame({"lon": rng.random(300), "lat": rng.random(300)})
    assert knnkit.diagnose(X, X["lon"], "great_circle")["irrelevant"].columns == ["lat"]
    w = pd.Series({"lat": 1e-4, "lon": 1})
    assert not knnkit.diagnose(X * [1, 100], None, "euclidean", {"w": w})
    assert "scale" in knnkit.diagnose(X * [1, 100], None, "euclidean", {"w": w.to_numpy()})


def test_checks_wait_if_the_metric_needs_every_column():
    report = knnkit.diagnose([[np.nan, 1, np.nan], [2, 3, 4]], metric_params={"w": [1, 2, 3]})
    assert report["unusable"].columns == [0, 2]
    assert len(report.skipped) == 6
    assert str(report).count("Not checked") == 1


def test_in_html_the_users_text_stays_text(customers):
    name = "<img src=x onerror=alert(1)> &amp; $x$"
    report = knnkit.diagnose(customers.rename(columns={"name": name}))
    for shown in (report, report["identifiers"]):
        parser, tags, texts = HTMLParser(), set(), []
        parser.handle_starttag = lambda tag, _, tags=tags: tags.add(tag)
        parser.handle_data = texts.append
        parser.feed(shown._repr_html_())
        assert tags <= {"div", "p", "table", "tr", "th", "td"}
        assert name in report["identifiers"].problem
        assert report["identifiers"].problem in texts
