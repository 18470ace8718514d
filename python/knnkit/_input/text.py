"""Recognising numbers and dates that were read as text, as one "?" in a file's column causes."""

import datetime
import numbers
import re
from typing import Literal, NamedTuple

import numpy as np

from .table import Table

_CURRENCY = r"(?:[$\u00a2-\u00a5\u20a0-\u20bf]|[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY)"
_UNIT = (
    r"[kcm\u00b5\u03bcn]?m[23\u00b2\u00b3]?|[km\u00b5\u03bc]g|[mcd]l|[kmgt]b|[kmg]?hz|k?wh?|k?cal|cc|hp"
    r"|lbs?|oz|ft|in|mi|mph|km/h|m/s|ms|secs?|mins?|hrs?|yrs?|(?:hour|day|week|month|year)s?"
    r"|\u00b0[cf]?|(?<!^\d)[ghklstv]"  # "4G" is more likely a name than 4 grams
)
_SIGN = r"[-+\u2212]"
# A number as people and spreadsheets write it: "3,750", "(1 200,50 €)", "45%", "<0.5", "12 kg".
_NUMBER = (
    rf"['=\"]*[<>~]?\(?{_SIGN}?(?:{_CURRENCY}\s?)?{_SIGN}?"
    r"(?:\d+(?:[,.'\u2019_\s]\d{2,3})*(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
    rf"(?:\s?(?:%|{_CURRENCY}|{_UNIT}))?[-)\"]?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}"
    rf"|\d\d?[-\s]{_MONTH}[-\s,]+\d{{2,4}}|{_MONTH}\s\d\d?,?\s\d{{4}}"
)
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[ap]m)?(?:\s?(?:z|utc|[-+]\d\d:?\d\d))?"
_DATE = rf"(?:{_DAY})(?:[T\s]{_CLOCK})?|{_CLOCK}"
# A mark for a missing value: "?", "--", "#N/A". It says nothing about the rest of the column.
_BLANK = r"\W*|n\.?/?a\.?|nan|null|missing|#\S+[!?]|#n/a"
_PATTERN = re.compile(rf"(?P<dates>{_DATE})|(?P<numbers>{_NUMBER})|(?P<blank>{_BLANK})", re.I)
# Distinct values that stand for all of a column's.
_SAMPLE = 200
# Longer text is no number or date.
_LONGEST = 48


class Misread(NamedTuple):
    """A column of text that mostly spells numbers or dates, and the cell most likely at fault."""

    holds: Literal["numbers", "dates"]
    row: int
    cell: object

    @property
    def remedy(self) -> str:
        """How to convert such a column."""
        if self.holds == "dates":
            return "convert it with pandas.to_datetime, or read_csv's parse_dates="
        return "convert it with pandas.to_numeric, or read_csv's na_values=, thousands= or decimal="


def misread(table: Table, column: int) -> Misread | None:
    """Tell whether most cells, or most distinct values, of a text column are numbers or dates."""
    places, items = table.listed(column)
    counts = np.bincount(places, minlength=len(items))
    present = np.flatnonzero(counts)
    sample = present[:: len(present) // _SAMPLE + 1]
    looks = np.array([_looks_like(items[at]) for at in sample.tolist()], str)
    if (looks == "text").all():
        return None
    known, cells = looks != "blank", counts[sample]
    for holds in ("numbers", "dates"):
        alike = looks == holds
        if 2 * alike.sum() > known.sum() or 2 * cells[alike].sum() > cells[known].sum():
            suspicion = np.array([_suspicion(item, holds) for item in items])
            row = int(suspicion[places].argmax())
            return Misread(holds, row, items[places[row]]) if suspicion[places[row]] else None
    return None


def check_split(table: Table) -> None:
    """Refuse a frame whose only column holds whole lines of a file."""
    if table.shape[1] != 1 or not table.names or not table.categories:
        return
    for separator in ";\t|":
        if separator in table.names[0] and any(separator in str(x) for x in table.categories[0]):
            raise ValueError(
                f"the only column of {table.what}, {table.names[0]!r}, holds whole lines of a "
                f"file; read it with sep={separator!r}"
            )


def _looks_like(item: object) -> str:
    if isinstance(item, bytes):
        item = item.decode("latin-1")
    if isinstance(item, str):
        match = len(item := item.strip()) <= _LONGEST and _PATTERN.fullmatch(item)
        return str(match.lastgroup) if match else "text"
    if item is None:
        return "blank"
    if isinstance(item, datetime.date | datetime.time | datetime.timedelta):
        return "dates"
    return "numbers" if isinstance(item, numbers.Number) and not isinstance(item, bool) else "text"


def _suspicion(item: object, holds: str) -> int:
    """Return 2 for text that no parser would read as it stands, 1 for other text, and else 0."""
    if not isinstance(item, str | bytes):
        return 0
    if holds == "dates":
        return 1 if _looks_like(item) == holds else 2
    try:
        float(item)
    except ValueError:
        return 2
    return 1
