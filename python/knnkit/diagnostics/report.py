"""What `diagnose` returns."""

import dataclasses
import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from .._messages import unknown

_WIDTH = 88
# Columns, rows or labels that a sentence names. A finding's attributes hold them all.
_NAMED = 6


class CannotCheck(Exception):
    """A check does not apply to this data. The message says why."""


def listed(items: Sequence[object]) -> str:
    """Name the first few items."""
    named = [*map(repr, items[:_NAMED])]
    named += [f"{len(items) - _NAMED:,} more"] if len(items) > _NAMED else []
    return " and ".join(filter(None, [", ".join(named[:-1]), named[-1]]))


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=indent, subsequent_indent="  ", break_on_hyphens=False
    )


def _element(tag: str, text: str) -> str:
    return f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>'


def _html(title: str, findings: "Sequence[Finding]", notes: Sequence[str]) -> str:
    """Return a table of findings, in which no text is read as markup or as mathematics."""
    rows = [("th", "Check", "Problem", "What to do")] if findings else []
    rows += [("td", finding.check, finding.problem, finding.advice) for finding in findings]
    cells = ("".join(_element(tag, text) for text in texts) for tag, *texts in rows)
    table = f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>" if rows else ""
    body = [_element("p", title) if title else "", table, *(_element("p", note) for note in notes)]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(body)}</div>'


@dataclasses.dataclass(frozen=True)
class Finding:
    """One problem, and what to do about it.

    Attributes
    ----------
    check : str
        ``"unusable"``, ``"text"``, ``"spellings"``, ``"dates"``, ``"identifiers"``, ``"scale"``,
        ``"concentration"``, ``"irrelevant"``, ``"conflicts"``, ``"imbalance"`` or ``"ties"``.
    problem, advice : str
    value : float
        The check's measure of the problem. Larger is worse.
    columns : list of str or int
        The columns at fault: a frame's names, or else numbers.
    rows : list of int
        The positions of the rows at fault.
    """

    check: str
    problem: str
    advice: str
    value: float
    columns: list[object] = dataclasses.field(default_factory=list)
    rows: list[int] = dataclasses.field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return f"{_wrapped(f'[{self.check}] {self.problem}')}\n{_wrapped(self.advice, '  -> ')}"

    def _repr_html_(self) -> str:
        return _html("", [self], [])


@dataclasses.dataclass(frozen=True, repr=False)
class Diagnosis:
    """The findings on a data set. Print it, loop over it, or look a finding up by its check.

    It is false if there are no findings.

    Attributes
    ----------
    subject : str
        The size of the data, the metric and the task.
    task : {"classification", "regression"} or None
        How y was read.
    findings : tuple of Finding
    skipped : dict
        The checks that could not be made, and why.
    """

    subject: str
    task: str | None
    findings: tuple[Finding, ...]
    skipped: Mapping[str, str]

    def __len__(self) -> int:
        return len(self.findings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __contains__(self, check: object) -> bool:
        return any(check in (finding.check, finding) for finding in self)

    def __getitem__(self, check: str | int) -> Finding:
        if not isinstance(check, str):
            return self.findings[check]
        found = {finding.check: finding for finding in self}
        if check not in found:
            raise KeyError(unknown("finding", check, found))
        return found[check]

    def _title(self) -> str:
        count = {0: "no problems", 1: "1 problem"}.get(len(self), f"{len(self)} problems")
        return f"{self.subject}: {count} found"

    def _notes(self) -> list[str]:
        checks: dict[str, list[str]] = {}
        for check, why in self.skipped.items():
            checks.setdefault(why, []).append(check)
        return [f"Not checked: {', '.join(names)}, as {why}." for why, names in checks.items()]

    def __repr__(self) -> str:
        parts = [self._title(), *map(str, self), "\n".join(map(_wrapped, self._notes()))]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        return _html(self._title(), self.findings, self._notes())
