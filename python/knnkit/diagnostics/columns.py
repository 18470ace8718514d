"""Checks on what single columns hold."""

import re
import unicodedata

import numpy as np

from .._arrays import Array
from .._input import dense
from .._input.times import Time
from .report import Finding, listed
from .survey import Survey

# With fewer rows, any column may be all different by chance.
_FEWEST_ROWS = 10
# The share of different values from which a text column holds names, and not categories.
_UNIQUE = 0.9
# Whole numbers differ by design if, drawn at random from their range, this many pairs would match.
_EXPECTED_MATCHES = 5
# Rows that rule out most columns as identifiers, at a fraction of the cost.
_SCREENED_ROWS = 1000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|no|nr)\W*$|^unnamed)|[a-z](Id|ID)$")

_REMEDIES = {
    "text": "Encode text as numbers, or use metric='gower'.",
    "missing values": "Impute missing values, or use metric='gower' or 'nan_euclidean'.",
    "infinite values": "Replace infinite values.",
}


def unusable(survey: Survey) -> Finding | None:
    """List every column that the metric refuses."""
    if not survey.unusable:
        return None
    causes = ", ".join(f"{survey.names[at]!r} ({why})" for at, why in survey.unusable.items())
    remedies = [remedy for why, remedy in _REMEDIES.items() if why in survey.unusable.values()]
    return _finding(
        survey,
        "unusable",
        list(survey.unusable),
        f"The {survey.accepts.label} cannot take these columns: {causes}.",
        " ".join(["Convert or drop them.", *remedies]),
    )


def text(survey: Survey) -> Finding | None:
    """Find numbers that were read as text."""
    found = {at: cell for at, cell in survey.misread.items() if cell.holds == "numbers"}
    if not found or (survey.accepts.text and not survey.accepts.mixed):
        return None  # a metric that only asks whether values are equal can take them so
    cells = (f"{survey.names[at]!r} has {x.cell!r} in row {x.row}" for at, x in found.items())
    return _finding(
        survey,
        "text",
        list(found),
        f"Numbers were read as text: {', '.join(cells)}.",
        f"For each column, {next(iter(found.values())).remedy}. If it holds codes, give it a "
        "categorical type.",
    )


def spellings(survey: Survey) -> Finding | None:
    """Find categories that differ only in case, spaces, a final full stop or Unicode form."""
    pairs = {at: _same_word(items) for at, items in sorted(survey.table.categories.items())}
    if not (columns := [at for at, pair in pairs.items() if pair]):
        return None
    cells = (f"{survey.names[at]!r} has {listed(pairs[at])}" for at in columns)
    return _finding(
        survey,
        "spellings",
        columns,
        f"One category may be spelt in two ways, which count as different: {', '.join(cells)}.",
        "If they mean the same, make them equal, as with str.strip() and str.casefold().",
    )


def _same_word(items: list[object]) -> list[str]:
    """Return the first two spellings of one word, if there are any. Single letters are codes."""
    seen: dict[str, str] = {}
    for item in items:
        if isinstance(item, str):
            word = unicodedata.normalize("NFKC", item).strip().removesuffix(".").casefold()
            if len(word) > 1 and seen.setdefault(word, item) != item:
                return [seen[word], item]
    return []


def dates(survey: Survey) -> Finding | None:
    """Find dates, whether they are typed as such or are text."""
    typed = [at for at, kind in survey.table.times.items() if kind is not Time.DURATIONS]
    spelled = [at for at, cell in survey.misread.items() if cell.holds == "dates"]
    if not (columns := sorted(typed + spelled)):
        return None
    return _finding(
        survey,
        "dates",
        columns,
        f"There are dates in {listed([survey.names[at] for at in columns])}. Rows are then near "
        "for being close in time, and later rows lie outside the range of all earlier ones.",
        "Unless that is what you want, drop them or derive numbers such as an age or the month."
        + (" To keep a date that is text, convert it with pandas.to_datetime." if spelled else ""),
    )


def identifiers(survey: Survey) -> Finding | None:
    """Find row ids, and columns of unique names."""
    table = survey.table
    if not survey.has_columns or table.shape[0] < _FEWEST_ROWS or table.shape[1] == 1:
        return None
    values = dense(table.values)
    head = np.sort(values[:_SCREENED_ROWS], axis=0)
    differ = (head[1:] != head[:-1]).all(axis=0) & (head == np.rint(head)).all(axis=0)
    plain = set(np.flatnonzero(differ).tolist()) - {*table.categories, *table.times}
    ids = [at for at in plain if _are_ids(values[:, at], str(survey.names[at]))]
    texts = table.categories.keys() - survey.misread.keys()
    names = [at for at in texts if _are_names(*table.listed(at))]
    if not (columns := sorted(ids + names)):
        return None
    return _finding(
        survey,
        "identifiers",
        columns,
        f"There are row ids or unique names in {listed([survey.names[at] for at in columns])}. "
        "They say nothing about new rows, and ids of rows that were sorted by y leak it.",
        "Drop them from X. An Index can hold them as keys=.",
    )


def _are_ids(values: Array, name: str) -> bool:
    """Tell whether these are whole numbers that differ by design, and not by chance."""
    ascending = np.sort(values).astype(np.float64)
    is_whole = np.isfinite(ascending) & (ascending == np.rint(ascending))
    if not (is_whole.all() and (np.diff(ascending) > 0).all()):
        return False
    matches = len(values) ** 2 / 2 / (ascending[-1] - ascending[0] + 1)
    return bool(matches >= _EXPECTED_MATCHES or _ID_NAME.search(name))


def _are_names(places: Array, items: list[object]) -> bool:
    counts = np.bincount(places, minlength=len(items))[[item is not None for item in items]]
    return bool(np.count_nonzero(counts) >= max(_UNIQUE * counts.sum(), _FEWEST_ROWS))


def _finding(survey: Survey, check: str, columns: list[int], problem: str, advice: str) -> Finding:
    names = [survey.names[at] for at in columns]
    return Finding(check, problem, advice, len(columns) / len(survey.names), names)
